"""Repeat every recorded decision, and check that the journal is as the gateway wrote it.

Each record holds the state before it, so each is repeated alone. The rest looks for what a damaged, edited or removed
row would leave behind: a wrong checksum, a gap in the ids, a state that does not follow from the loop's last record,
or a write result or an event that the records contradict.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec import Struct

from plantgate.core.conditions import Finding
from plantgate.core.decide import decide
from plantgate.core.records import WRITING_MODES, Decision, Event, Phase, State, Verdict, Written
from plantgate.history.reading import Found, Ledger, Progress, with_damage
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import DamagedRecordError, StoredDecision, StoredEvent

# The constraint filter's sums may round differently on another processor. Every other number must agree exactly.
MODEL_TOLERANCE = 1e-9
_CHUNK = 1000
_CARRIED = ("mode", "revision", "trip", "recommendation")  # these change only on a scan that is recorded

Watcher = Callable[[StoredDecision, State], None]
"""Shown each record that agrees, and the state after it."""


class Difference(NamedTuple):
    decision: int | None
    cause: str
    stored: StoredDecision | None = None


@dataclass
class Replayed:
    decisions: int = 0
    differences: int = 0
    first: Difference | None = None
    unconfirmed: int = 0  # the gateway ended between recording these writes and recording their result
    pruned: int = 0
    whole: bool = True  # nothing was left out, so gaps were looked for


def replay(
    ledger: Ledger, loop: str | None, span: Span, progress: Progress = lambda: None, watcher: Watcher | None = None
) -> Replayed:
    """Up to the newest decision when it starts, so that it ends beside a live gateway."""
    return _Replay(ledger, loop, span, watcher).run(progress)


class _Replay:
    def __init__(self, ledger: Ledger, loop: str | None, span: Span, watcher: Watcher | None) -> None:
        self._ledger, self._loop, self._span, self._watcher = ledger, loop, span, watcher
        self._result = Replayed(pruned=ledger.pruned_through(), whole=loop is None and span == Span())
        self._latest: dict[str, tuple[StoredDecision, State]] = {}  # of each loop, with the state after it

    def run(self, progress: Progress) -> Replayed:
        result, last_id = self._result, self._ledger.last_id()
        rows = takewhile(lambda row: _id(row) <= last_id, with_damage(self._ledger, self._loop, *self._span))
        previous = result.pruned
        while chunk := list(islice(rows, _CHUNK)):
            events = self._events(chunk)
            for row in chunk:
                self._check_gap(previous, _id(row))
                previous = _id(row)
                result.decisions += 1
                if isinstance(row, DamagedRecordError):
                    self._latest.clear()
                    self._differ(Difference(row.decision, f"it is damaged ({row})"))
                elif cause := self._check(row, events.get(row.id, [])):
                    self._latest.pop(row.setup.name, None)
                    self._differ(Difference(row.id, cause, row))
                progress()
        self._check_gap(previous, last_id + 1)
        if result.whole and not result.first and (missing := self._ledger.missing_events()):
            self._differ(Difference(None, f"{missing:,} event(s) are missing, and retention did not remove them"))
        # A decision that is altered or missing leaves its events with nothing to vouch for them, and counts once.
        if not result.first and (altered := self._ledger.altered_event(self._loop, *self._span)):
            cause = f"event {altered} was added, or changed after it was written, or its decision is gone"
            self._differ(Difference(None, cause))
        return result

    def _differ(self, difference: Difference) -> None:
        self._result.differences += 1
        self._result.first = self._result.first or difference

    def _is_pruned(self, decision: int) -> bool:
        """Retention may overtake a replay."""
        return decision <= self._ledger.pruned_through()

    def _check_gap(self, previous: int, following: int) -> None:
        if self._result.whole and following > previous + 1:
            self._latest.clear()
            if not self._is_pruned(following - 1):
                more = f", with all up to {following - 1}" if following > previous + 2 else ""
                self._differ(Difference(previous + 1, f"it is missing{more}, and retention did not remove it"))

    def _events(self, chunk: list[Found]) -> dict[int, list[StoredEvent]]:
        events = defaultdict(list)
        if times := [row.at for row in chunk if isinstance(row, StoredDecision) and row.intact]:
            first, last = _id(chunk[0]), _id(chunk[-1])
            for stored in self._ledger.events(self._loop, min(times), math.nextafter(max(times), math.inf)):
                if isinstance(stored.decision, int) and first <= stored.decision <= last:
                    events[stored.decision].append(stored)
        return events

    def _check(self, stored: StoredDecision, events: list[StoredEvent]) -> str:
        """What is wrong with one record; empty text if nothing."""
        record, name = stored.record, stored.setup.name
        try:
            after, decision, _ = decide(stored.setup, record.state, record.scan)
        except Exception as error:
            return f"it cannot be repeated ({error!r})"
        cause = ""
        if decision != record.decision:
            tolerance = MODEL_TOLERANCE if stored.setup.model else 0
            cause = next(_differences("", _substance(record.decision), _substance(decision), tolerance), "")
        if not stored.intact:
            return f"it was changed after it was written, as its checksum shows{cause and f'; {cause}'}"
        if cause:
            return cause
        listed = [(event.loop, event.at, event.event) for event in events]
        if listed != [(name, stored.at, event) for event in record.decision.events] and not self._is_pruned(stored.id):
            return f"it holds {_list(record.decision.events)}, but the journal lists {_list([e.event for e in events])}"
        if name in self._latest and (cause := self._check_succession(*self._latest[name], stored)):
            return cause
        self._latest[name] = stored, after
        if self._watcher:
            self._watcher(stored, after)
        return ""

    def _check_succession(self, earlier: StoredDecision, after: State, stored: StoredDecision) -> str:
        state, scan, writes = stored.record.state, stored.record.scan, earlier.record.decision.writes
        if state.mode not in WRITING_MODES and state == State(state.mode, state.revision, trip=state.trip):
            self._result.unconfirmed += bool(writes and writes.setpoints and not earlier.written)
            return ""  # the gateway started again
        if scan.now == earlier.record.scan.now and scan.nonce == earlier.record.scan.nonce:
            return ""  # a commit timed out, so the scan was decided again, and then both landed
        for key in _CARRIED:
            left, found = getattr(after, key), getattr(state, key)
            if left != found and next(_differences(key, left, found, MODEL_TOLERANCE), ""):
                missing = f"its {key} is {_show(found)}, but decision {earlier.id} left {_show(left)}"
                return "" if self._is_pruned(earlier.id) or self._was_left_out(earlier, stored) else missing
        if not (writes and writes.setpoints):
            return ""
        if state.sent == writes:
            agrees = (scan.written, scan.write_detail) == (earlier.written, earlier.write_detail)
        elif state.phase is Phase.ENGAGED and earlier.record.decision.verdict is not Verdict.TRACK:
            agrees = (earlier.written is Written.OK) == (state.expected == writes.setpoints)
        else:
            agrees = True
        if (agrees and earlier.written) or self._was_left_out(earlier, stored):
            return ""
        return f"it contradicts the write result of decision {earlier.id}, stored as {earlier.written or 'nothing'}"

    def _was_left_out(self, earlier: StoredDecision, stored: StoredDecision) -> bool:
        """If the wall clock stepped, a range of time can leave out records from the middle."""
        if self._span == Span():
            return False
        following = next(self._ledger.decisions(stored.setup.name, beyond=earlier.id, page=1), stored)
        return following.id != stored.id


def _id(row: Found) -> int:
    return row.decision if isinstance(row, DamagedRecordError) else row.id


def _substance(decision: Decision) -> dict[str, object]:
    """All but the wording of messages, which a later release may improve. The checksum covers that."""
    return {
        "verdict": decision.verdict,
        "proposed": decision.proposed,
        "values": decision.values,
        "limits": decision.limits,
        "writes": decision.writes,
        "hold": decision.hold,
        "events": tuple(Event(event.kind, event.subject, "", event.who) for event in decision.events),
        "refused": tuple(map(bool, decision.refusals)),
    }


def _differences(path: str, recorded: object, again: object, tolerance: float) -> Iterator[str]:
    if isinstance(recorded, Finding) and isinstance(again, Finding):
        recorded, again = recorded.condition, again.condition
    elif isinstance(recorded, Struct) and type(recorded) is type(again):
        recorded, again = (
            {key: getattr(item, key) for key in recorded.__struct_fields__} for item in (recorded, again)
        )
    if isinstance(recorded, dict) and isinstance(again, dict):
        for key, value in recorded.items():
            yield from _differences(f"{path}.{key}".lstrip("."), value, again[key], tolerance)
    elif isinstance(recorded, tuple) and isinstance(again, tuple) and len(recorded) == len(again):
        for place, pair in enumerate(zip(recorded, again, strict=True)):
            yield from _differences(f"{path}[{place}]", *pair, tolerance)
    elif not _same(recorded, again, tolerance):
        yield f"{path} was recorded as {_show(recorded)}, and comes out as {_show(again)}"


def _same(recorded: object, again: object, tolerance: float) -> bool:
    if isinstance(recorded, float) and isinstance(again, float):
        both_nan = math.isnan(recorded) and math.isnan(again)
        return both_nan or math.isclose(recorded, again, rel_tol=tolerance, abs_tol=tolerance)
    return recorded == again


def _show(value: object) -> str:
    if isinstance(value, Event):
        return " ".join(filter(None, (value.kind, value.subject, value.who and f"by {value.who}", value.text)))
    if isinstance(value, tuple):
        return f"({', '.join(map(_show, value))})"
    return "nothing" if value is None else str(value.condition if isinstance(value, Finding) else value)


def _list(events: list[Event] | tuple[Event, ...]) -> str:
    return f"the events {_show(tuple(events))}" if events else "no event"
