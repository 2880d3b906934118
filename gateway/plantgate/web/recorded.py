"""The journal's own readings, each at its true time, for a stretch whose trends are kept only in wide buckets."""

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress

from plantgate.core.conditions import Condition
from plantgate.core.records import Verdict, Written
from plantgate.runtime.journal_reading import DamagedRecordError, Past, StoredDecision
from plantgate.web import present
from plantgate.web.schemas import Numbers, RecordedSeries

MAX_RECORDS = 2000
_GAP_INTERVALS = 2.5

Key = tuple[str, str, str]  # kind, name, unit


def recorded(past: Past, loop: str, since: float, until: float, keys: Container[Key]) -> list[RecordedSeries]:
    """Of `keys` only, since a unit may have changed. Nothing if there are too many records to wait for."""
    if past.count(loop, since, until) > MAX_RECORDS:
        return []
    lines: dict[Key, list[tuple[float, float | None]]] = defaultdict(list)
    with suppress(DamagedRecordError):  # the buckets still show what follows it
        for stored in past.decisions(loop, since, until):
            interval_s = stored.setup.interval_s
            for kind, values in _values(stored) if stored.intact else ():
                for name, value in (values or {}).items():
                    line = lines[kind, name, stored.setup.units.get(name, "")]
                    if line and stored.at - line[-1][0] > _GAP_INTERVALS * interval_s:
                        line.append((line[-1][0] + interval_s, None))
                    line.append((stored.at, value))
    return [
        RecordedSeries(kind=kind, name=name, unit=unit, times=[at for at, _ in line], values=[y for _, y in line])
        for (kind, name, unit), line in lines.items()
        if (kind, name, unit) in keys
    ]


def _values(stored: StoredDecision) -> Iterator[tuple[str, Numbers | None]]:
    if Condition.PLANT_STALE in stored.facts.faults:  # its values only look Good
        return
    made = present.decision(stored)
    yield "input", made["seen"]
    yield "readback", made["readbacks"]
    yield "proposal", made["proposed"]
    yield "challenger", made["challenger_proposed"]
    if made["verdict"] in (Verdict.MOVE, Verdict.APPROVED) and made["written"] == Written.OK:
        yield "move", made["values"]
    if stored.facts.proposal:
        yield "value", {"value": made["value"]}
