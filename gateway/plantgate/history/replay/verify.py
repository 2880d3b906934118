"""Check every record against the journal's chain, and decide again those that this release's logic made.

Each record holds the state before it, so each is repeated alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from plantgate.history.reading import Found, Progress, with_damage
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import Audit, Cause, DamagedRecordError, EventFacts, Past, StoredDecision
from plantgate.runtime.recording import LOGIC, repeat

# The constraint filter's sums may round differently on another processor. Every other number must agree exactly.
MODEL_TOLERANCE = 1e-9

Watcher = Callable[[StoredDecision], None]
"""Shown each record that agrees."""


class Difference(NamedTuple):
    decision: int | None
    cause: str
    stored: StoredDecision | None = None


@dataclass
class Replayed:
    pruned: int
    whole: bool  # no range of time was left out
    verified: int = 0  # records of any logic, with those that hold only readings
    decisions: int = 0  # decided again
    foreign: int = 0  # decisions of other logic
    differences: int = 0
    first: Difference | None = None
    unconfirmed: int = 0  # the gateway ended between recording these writes and recording their result
    head: str = ""
    ids: range = range(0)  # from the first record to the last
    loops: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)  # loops whose last record has setpoints, and no write result
    _differing: set[int] = field(default_factory=set)

    def extend(self, later: "Replayed") -> None:
        self.verified += later.verified
        self.decisions += later.decisions
        self.foreign += later.foreign
        self.differences += later.differences
        self.first = self.first or later.first
        self.unconfirmed += later.unconfirmed + len(self.awaited & later.loops)
        self.ids = range(self.ids.start, later.ids.stop) if self.ids and later.ids else self.ids or later.ids
        self.loops, self.awaited = self.loops | later.loops, (self.awaited - later.loops) | later.awaited
        self._differing |= later._differing

    def take(self, audit: Audit) -> None:
        self.head = audit.head
        for flaw in audit.flaws:
            self.differ(Difference(None, flaw.cause), flaw.decisions)

    def differ(self, difference: Difference, about: range = range(0)) -> None:
        """A record that differs also breaks its link of the chain, and counts once."""
        if self._differing.isdisjoint(about if len(about) < 1e6 else ()):
            self.differences += 1
            self.first = self.first or difference
            self._differing.add(difference.decision or 0)


def replay(
    past: Past,
    loop: str | None,
    span: Span,
    progress: Progress = lambda: None,
    watcher: Watcher | None = None,
    head: str = "",
) -> Replayed:
    """Up to the newest decision when it starts, so that it ends beside a live gateway."""
    result = replay_records(past, loop, span, range(1, past.last_id() + 1), progress, watcher)
    result.take(past.audit(None if result.whole or head else result.ids, head))
    return result


def replay_records(
    past: Past,
    loop: str | None,
    span: Span,
    ids: range,
    progress: Progress = lambda: None,
    watcher: Watcher | None = None,
) -> Replayed:
    """Those with these ids, but not their chain."""
    result, first, last = Replayed(past.pruned_through(), span == Span()), 0, -1
    awaited = result.awaited
    for stored in _read_ahead(with_damage(past, loop, *span, beyond=ids.start - 1)):
        if (number := stored.decision if isinstance(stored, DamagedRecordError) else stored.id) >= ids.stop:
            break
        first, last = first or number, number
        result.verified += 1
        progress()
        if isinstance(stored, DamagedRecordError):
            result.differ(Difference(number, f"it is damaged ({stored})"))
            continue
        facts, name, own = stored.facts, stored.setup.name, stored.setup.logic == LOGIC
        if not facts.readings_only:
            result.decisions += own
            result.foreign += not own
        result.loops.add(name)
        if name in awaited:
            awaited.remove(name)
            result.unconfirmed += 1
        if not stored.written and facts.writes and facts.writes.setpoints:
            awaited.add(name)
        cause = _decided_otherwise(stored) if own else ""
        if not stored.intact:
            cause = f"it was changed after it was written, as its checksum shows{cause and f'; {cause}'}"
        if cause:
            result.differ(Difference(number, cause, stored))
        elif watcher:
            watcher(stored)
    result.ids = range(first, last + 1)
    return result


def _read_ahead(records: Iterator[Found]) -> Iterator[Found]:
    """Reading many and then deciding many is quicker than taking turns, as each stays in the processor's cache."""
    while some := list(islice(records, 100)):
        yield from some


def _decided_otherwise(stored: StoredDecision) -> str:
    try:
        again = repeat(stored)
    except Exception as error:
        return f"it cannot be repeated ({error!r})"
    if again == stored.facts:
        return ""
    return next(_differences("", stored.facts, again, MODEL_TOLERANCE if stored.setup.model else 0), "")


def _differences(path: str, recorded: object, again: object, tolerance: float) -> Iterator[str]:
    if isinstance(recorded, Struct) and type(recorded) is type(again):
        worded = {Cause: "detail", EventFacts: "text"}.get(type(recorded)) if tolerance else None  # they quote numbers
        for key in (key for key in recorded.__struct_fields__ if key != worded):
            yield from _differences(f"{path}.{key}".lstrip("."), getattr(recorded, key), getattr(again, key), tolerance)
    elif isinstance(recorded, tuple) and isinstance(again, tuple) and len(recorded) == len(again):
        for place, pair in enumerate(zip(recorded, again, strict=True)):
            yield from _differences(f"{path}[{place}]", *pair, tolerance)
    elif not _same(recorded, again, tolerance):
        shown = ["nothing" if value is None else value for value in (recorded, again)]
        yield f"{path} was recorded as {shown[0]}, and comes out as {shown[1]}"


def _same(recorded: object, again: object, tolerance: float) -> bool:
    if isinstance(recorded, float) and isinstance(again, float):
        both_nan = math.isnan(recorded) and math.isnan(again)
        return both_nan or math.isclose(recorded, again, rel_tol=tolerance, abs_tol=tolerance)
    return recorded == again
