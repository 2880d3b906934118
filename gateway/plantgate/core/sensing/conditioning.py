"""From a loop's readings to what it sees: formulas, filters, and substitutes for inputs that have failed.

It remembers earlier scans, and most scans are not recorded. So it stands beside `decide`, and its results go in with
the scan. Each input comes out twice. `inputs` has passed through no filter, even by way of a formula, and is what the
safety checks judge. `seen` is what policies and people see.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from plantgate.config.derived import formulas_of, sources_of
from plantgate.config.formulas import Formula
from plantgate.config.site import InputSpec, LoopSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Event, EventKind, Feedback, Reading, Substitute


class Conditioned(NamedTuple):
    inputs: tuple[Reading, ...]
    seen: tuple[Reading, ...] = ()  # empty where it is the same
    substitutes: tuple[Substitute, ...] = ()
    events: tuple[Event, ...] = ()


@dataclass(slots=True)
class _Memory:
    """Of one input."""

    good: float | None = None  # its last usable reading
    since: float | None = None  # when that was read, or with none, when it was first missed
    substituted: bool = False
    filter_in: Any = None
    filter_out: Any = None
    filtered_at: float = -math.inf


class SignalConditioner:
    """One loop. Show it every scan."""

    def __init__(self, spec: LoopSpec, scan_s: float, before: Self | None = None) -> None:
        """An input that `before` took from the same source keeps its filter, and its substitute's time runs on."""
        self._spec: LoopSpec = spec
        self._formulas = formulas = formulas_of(spec)
        plain = [name for name, item in spec.inputs.items() if (item.filter_s or item.on_bad) and not item.formula]
        self._memories: dict[str, _Memory] = {name: _Memory() for name in (*plain, *formulas)}
        for name in self._memories.keys() & (before._memories if before else ()):
            if before and _source(before._spec.inputs[name]) == _source(spec.inputs[name]):
                self._memories[name] = before._memories[name]
        self._sources = {name: sources_of(spec, [name]) - {name} for name in self._memories}
        self._places = {name: place for place, name in enumerate(spec.inputs)}
        self._max_gap_s = 2 * spec.interval_s + scan_s  # as for a policy's history

    @property
    def is_needed(self) -> bool:
        return bool(self._memories)

    def see(
        self, inputs: Sequence[Reading], outputs: Sequence[Feedback], now: float, plant_fault: Finding | None = None
    ) -> Conditioned:
        """What `inputs` holds in the place of a formula does not matter. Nothing is learned during a plant's fault."""
        spec, substitutes, events = self._spec, [], []
        read = dict(zip(spec.inputs, inputs, strict=True))
        judged = read | {name: output.readback for name, output in zip(spec.outputs, outputs, strict=True)}
        seen = dict(judged)
        # The loss of the loop's own plant is no failure of an input, and no substitute would help.
        lost = plant_fault is not None and plant_fault.condition is not Condition.PLANT_PAUSED
        for name, memory in self._memories.items():
            item = spec.inputs[name]
            if formula := self._formulas.get(name):
                read[name] = judged[name] = _result(formula, judged)
                same = all(seen[source] is judged[source] for source in formula.names)
                seen[name] = judged[name] if same else _result(formula, seen)
            sound = not plant_fault and self._are_valid(self._sources[name], judged)
            if item.on_bad:
                real = sound and self._are_valid(self._sources[name], read)
                standing = _stand_in(item, self._places[name], memory, read[name], now, learn=real, may_begin=not lost)
                if (standing is not None) != memory.substituted:
                    memory.substituted = standing is not None
                    events.append(_told(name, item, read[name], standing))
                if standing is not None:
                    judged[name] = seen[name] = standing.value
                    substitutes.append(standing)
            if item.filter_s and _is_valid(item, judged[name]) and _is_number(seen[name]):
                if sound:
                    self._filter(memory, item.filter_s, seen[name], now)
                if now - memory.filtered_at <= self._max_gap_s:
                    seen[name] = memory.filter_out
        raw, shown = tuple(read.values()), tuple([seen[name] for name in read])
        return Conditioned(raw, () if shown == raw else shown, tuple(substitutes), tuple(events))

    def see_batch(self, values: Mapping[str, Any], now: float) -> dict[str, Any]:
        """For the copies of a twin, whose readings never fail. Inputs and outputs go by name, and may be arrays."""
        seen = dict(values)
        for name, memory in self._memories.items():
            if formula := self._formulas.get(name):
                seen[name] = formula(seen)
            if filter_s := self._spec.inputs[name].filter_s:
                self._filter(memory, filter_s, seen[name], now)
                seen[name] = memory.filter_out
        return seen

    def _are_valid(self, names: Collection[str], values: Mapping[str, Reading]) -> bool:
        inputs = self._spec.inputs
        return all(_is_valid(inputs[name], values[name]) for name in names if name in inputs)

    def _filter(self, memory: _Memory, filter_s: float, value: Any, now: float) -> None:
        """A first-order lag, solved for a straight line between readings, so that it lags alike at any scan rate."""
        if not 0 <= (step_s := now - memory.filtered_at) <= self._max_gap_s:
            memory.filter_out = value
        elif step_s:
            share, last = -math.expm1(-step_s / filter_s), memory.filter_in
            ramp = (1 - share * filter_s / step_s) * (value - last)
            memory.filter_out = memory.filter_out + share * (last - memory.filter_out) + ramp
        memory.filter_in, memory.filtered_at = value, now


def _source(item: InputSpec) -> object:
    return item.plant, item.node, item.formula, item.scale, item.unit, item.valid


def _is_number(reading: Reading) -> bool:
    return not isinstance(reading, str) and math.isfinite(reading)


def _is_valid(item: InputSpec, reading: Reading) -> bool:
    return not isinstance(reading, str) and item.valid[0] <= reading <= item.valid[1]


def _result(formula: Formula, values: Mapping[str, Reading]) -> Reading:
    """It takes the status of a value that is not Good. Arithmetic could hide one that is not finite, as in 1 / x."""
    for name in formula.names:
        if not _is_number(value := values[name]):
            return value if isinstance(value, str) else math.nan
    return float(formula(values))


def _stand_in(
    item: InputSpec, place: int, memory: _Memory, reading: Reading, now: float, *, learn: bool, may_begin: bool
) -> Substitute | None:
    if _is_valid(item, reading):
        if learn:
            memory.good, memory.since = float(reading), now
        return None
    if not (item.on_bad and (may_begin or memory.substituted)):
        return None
    memory.since = now if memory.since is None else memory.since
    value = memory.good if item.on_bad.value is None else item.on_bad.value
    return (
        Substitute(place, value, memory.since)
        if value is not None and now - memory.since < item.on_bad.limit_s
        else None
    )


def _told(name: str, item: InputSpec, reading: Reading, standing: Substitute | None) -> Event:
    reads = f"{name} reads {reading}" if isinstance(reading, str) else f"{name} reads {reading:g} {item.unit}"
    if standing and item.on_bad:
        what = "Its last Good value" if item.on_bad.value is None else "The site file's value"
        text = f"{reads}. {what}, {standing.value:g} {item.unit}, stands in for up to {item.on_bad.limit_s:g} s."
        return Event(EventKind.SUBSTITUTE, name, text)
    text = f"{reads}, and is Good again." if _is_valid(item, reading) else f"{reads}, and its substitute's time is up."
    return Event(EventKind.SUBSTITUTE_END, name, text)
