"""What differs between two site files, and what each difference costs.

The keys that may change under a running loop are listed, and any other restarts it. A new key is thus safe by default.
"""

import json
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec, PlantSpec, ServiceSpec

Key = tuple[str, ...]
Differences = Mapping[Key, tuple[object, object]]

_LIVE_IN_A_PLANT = {"scan_s", "stale_after_s", "timeout_s", "policy_deadline_s"}
_LIVE_IN_A_LOOP = {
    *("policy", "fallback", "constraints", "objective", "require_for_auto", "bad_scans"),
    *("interval_s", "recommendation_ttl_s", "max_hold_s", "readback_wait_s", "engage_timeout_s"),
}
_LIVE_IN_THE_HANDSHAKE = {"watchdog_s", "engage_timeout_s"}
_LIVE_IN_EACH = {
    "permissives": {"equals", "one_of", "message"},
    "inputs": {
        *("initial", "valid", "target", "entered", "trip_above", "trip_below"),
        *("frozen_after_s", "filter_s", "on_bad", "recommendation_drift"),
    },
    "outputs": {
        *("range", "max_move", "max_travel_per_min", "deadband", "skip_bands"),
        *("readback_tolerance", "min_recommended_move", "max_stages", "min_dwell_s", "max_starts_per_hour"),
    },
}


class ReloadEffect(StrEnum):
    UPDATED = "updated"  # between two scans, with no hand-back
    RESTARTED = "restarted"  # handed back, and started again in shadow
    ADDED = "added"
    REMOVED = "removed"


class SiteChange(NamedTuple):
    kind: Literal["service", "plant", "loop"]
    name: str
    effect: ReloadEffect
    details: tuple[str, ...] = ()  # such as "outputs.speed.max_move: 10 to 5"

    def __str__(self) -> str:
        details = f" ({'; '.join(self.details)})" if self.details else ""
        return " ".join(filter(None, (self.kind, self.name, self.effect))) + details


def service_change(old: ServiceSpec, new: ServiceSpec, others: tuple[str, ...]) -> SiteChange | None:
    details = (*_told(_differences(old, new)), *others)
    return SiteChange("service", "", ReloadEffect.UPDATED, details) if details else None


def needing_a_restart(old: ServiceSpec, new: ServiceSpec) -> Iterator[Breach]:
    remedy = "Put it back, or restart the gateway, which hands every loop back."
    for key in ("listen", "state_dir"):
        if getattr(old, key) != getattr(new, key):
            yield Breach(f"service.{key}", f"cannot change from {getattr(old, key)} while the gateway runs", remedy)
    if bool(old.tls_certificate) != bool(new.tls_certificate):
        yield Breach("service.tls_certificate", "cannot switch HTTPS on or off while the gateway runs", remedy)


def plant_change(name: str, old: PlantSpec | None, new: PlantSpec | None) -> SiteChange | None:
    if not (old and new):
        return SiteChange("plant", name, ReloadEffect.ADDED if new else ReloadEffect.REMOVED)
    if not (found := _differences(old, new)):
        return None
    live = all(key[0] in _LIVE_IN_A_PLANT for key in found)
    return SiteChange("plant", name, ReloadEffect.UPDATED if live else ReloadEffect.RESTARTED, _told(found))


def loop_change(
    name: str, old: LoopSpec | None, new: LoopSpec | None, others: tuple[str, ...] = (), *, reconnected: bool = False
) -> SiteChange | None:
    """`others` are the changes that its own table does not show. `reconnected`: a plant that it uses is restarted."""
    if not (old and new):
        return SiteChange("loop", name, ReloadEffect.ADDED if new else ReloadEffect.REMOVED)
    found = _differences(old, new) if old != new else {}
    details = (*_told(found), *others, *(["its plant's connection has changed"] if reconnected else []))
    live = not reconnected and all(map(_is_live, found))
    return (
        SiteChange("loop", name, ReloadEffect.UPDATED if live else ReloadEffect.RESTARTED, details) if details else None
    )


def lost_safeguards(old: LoopSpec, new: LoopSpec) -> bool:
    """Whether the file no longer has a key that bears on how the loop moves."""
    before, after = (dict(_flattened(table.model_dump(mode="json", exclude_unset=True))) for table in (old, new))
    return any(key[0] not in ("objective", "require_for_auto") for key in before.keys() - after.keys())


def in_running_order(old: LoopSpec | None, new: LoopSpec) -> LoopSpec:
    """A loop's state runs in the order of its signals, and moving a table within the file is no change."""
    if not old or (old.inputs.keys(), old.outputs.keys()) != (new.inputs.keys(), new.outputs.keys()):
        return new
    inputs, outputs = {key: new.inputs[key] for key in old.inputs}, {key: new.outputs[key] for key in old.outputs}
    return new.model_copy(update={"inputs": inputs, "outputs": outputs})


def _is_live(key: Key) -> bool:
    match key:
        case ("handshake", setting):
            return setting in _LIVE_IN_THE_HANDSHAKE
        case (table, _, setting, *_) if table in _LIVE_IN_EACH:
            return setting in _LIVE_IN_EACH[table]
    return key[0] in _LIVE_IN_A_LOOP


def _differences(old: BaseModel, new: BaseModel) -> Differences:
    before, after = (dict(_flattened(table.model_dump(mode="json"))) for table in (old, new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def _flattened(value: Any, key: Key = ()) -> Iterator[tuple[Key, object]]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = {str(place): item for place, item in enumerate(value)}
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flattened(item, (*key, name))
    else:
        yield key, value


def _told(found: Differences) -> tuple[str, ...]:
    return tuple(f"{'.'.join(key)}: {_shown(old)} to {_shown(new)}" for key, (old, new) in found.items())


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, float):
        return f"{value:.15g}"
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
