"""A range's events as things that happened: one command or one cause is one, however many loops it reached."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from plantgate.core.conditions import Condition
from plantgate.core.records import EventKind
from plantgate.history.report.wording import detail_of, title_of
from plantgate.history.service_factor.ledger import ONE_ACTION_S, Ledger
from plantgate.history.service_factor.spells import LeftOut
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Table
from plantgate.runtime.journal_reading import EventFacts, StoredEvent

MAX_ROWS = 400
_NAMED = 3  # loops in one row
_CONNECT_S = 30
_CONNECTING = (Condition.LINK_DOWN, Condition.PLANT_STALE, Condition.PLANT_PAUSED)
_UNBROKEN = str.maketrans({" ": "\N{NO-BREAK SPACE}", "-": "\N{NON-BREAKING HYPHEN}"})

_ROUTINE = (EventKind.RECOMMEND, EventKind.WITHDRAW, EventKind.EXPIRE)  # these are not listed
_MINOR = (EventKind.HOLD, EventKind.RESUME, EventKind.APPROVE, EventKind.ENGAGE, EventKind.HAND_BACK, EventKind.PERIOD)
_OF_ONE_LOOP = (EventKind.APPROVE, EventKind.REJECT, EventKind.INPUT, EventKind.SUBSTITUTE, EventKind.WARNING)
# In one record, each of these says all that the others would.
_IMPLIED: dict[str, tuple[EventKind, ...]] = {
    EventKind.TRIP: (EventKind.MODE, EventKind.HAND_BACK, EventKind.HOLD),
    EventKind.STOP: (EventKind.MODE, EventKind.HAND_BACK),
    EventKind.MODE: (EventKind.HAND_BACK,),
    EventKind.PERIOD: (EventKind.HAND_BACK,),
}
_DEEDS = {
    EventKind.MODE: "Mode changes",
    EventKind.STOP: "Stop all",
    EventKind.ACKNOWLEDGE: "Acknowledged",
    EventKind.INPUT: "Inputs set",
    EventKind.APPROVE: "Approved",
    EventKind.REJECT: "Rejected",
    EventKind.POLICY: "Policy changes",
    EventKind.CHALLENGER: "Challengers",
    EventKind.EXPERIMENT: "Trials and step tests",
    EventKind.REFUSE: "Refused",
}


@dataclass
class Happening:
    first: StoredEvent
    title: str
    loops: dict[str | None, None]  # in the order in which it reached them
    last_at: float
    alike: bool = True  # their texts are the same


class Timeline:
    def __init__(self, ledger: Ledger, span: Span, events: Iterable[StoredEvent]) -> None:
        self._ledger, self._span = ledger, span
        self.trips: Counter[str | None] = Counter()
        self.last_trip: dict[str | None, StoredEvent] = {}
        self.holds: dict[str | None, Counter[str]] = defaultdict(Counter)
        # When not all fit, it keeps the newest of each rank before any of the next. Trips leave room for people.
        self._ranks = [deque[Happening](maxlen=room) for room in (MAX_ROWS * 3 // 4, *[MAX_ROWS] * 3)]
        self._counts = [0] * len(self._ranks)
        self._open: dict[object, Happening] = {}
        self._deeds: dict[str, Counter[str]] = defaultdict(Counter)
        self._implied: dict[str | None, tuple[int | None, tuple[EventKind, ...]]] = {}  # by the loop's last record
        self._experiments: dict[str | None, str] = {}
        for stored in _without_connecting(stored for stored in events if stored.event.kind not in _ROUTINE):
            self._add(stored)

    def _add(self, stored: StoredEvent) -> None:
        event, loop = stored.event, stored.loop
        drill = loop in self._ledger.loops and self._ledger.loops[loop].spell_at(stored.at) is LeftOut.DRILL
        if event.kind == EventKind.TRIP and not drill:
            self.trips[loop] += 1
            self.last_trip[loop] = stored
        elif event.kind == EventKind.HOLD and not drill:
            self.holds[loop][event.subject] += 1
        elif event.kind == EventKind.EXPERIMENT:
            self._experiments[loop] = title_of(event).removesuffix(" started")
        if not self._is_implied(stored):
            self._list(stored, drill)

    def notices(self) -> Iterator[Notice]:
        if trips := self._ranks[0]:
            last, count, total = trips[-1], self._counts[0], self.trips.total()
            which = "One trip" if count == 1 else f"{count:,} trips{f' ({total:,}, counted by loop)' * (total > count)}"
            when = f"{'It' if count == 1 else 'The last'} was at {self._span.show(last.first.at)}"
            yield Notice(f"{which}. {when}, in {self._loops(last)}. {self._detail(last)}")
        if crashes := [
            each for each in self._ledger.crashes if self._span.since <= each.restarted_at < self._span.until
        ]:
            text = "The gateway ended without shutting down, as in a crash or a power cut"
            text += ". It" if len(crashes) == 1 else f", {len(crashes):,} times. The last time, it"
            if last_at := crashes[-1].last_record_at:
                text += f" made its last record at {self._span.show(last_at)} and"
            yield Notice(f"{text} started again at {self._span.show(crashes[-1].restarted_at)}.")

    def who_did_what(self) -> list[str | Table]:
        if not self._deeds:
            return ["Nobody acted in this range."]
        kinds = [kind for kind in _DEEDS if any(deeds[kind] for deeds in self._deeds.values())]
        busiest = sorted(self._deeds.items(), key=lambda item: -item[1].total())[:MAX_ROWS]
        rows = [[who, *(deeds[kind] for kind in kinds)] for who, deeds in busiest]
        table = Table(["Who", *(_DEEDS[kind] for kind in kinds)], rows)
        return ["A command that went to many loops at once counts once.", table]

    def parts(self) -> list[str | Table]:
        by_rank = (happening for rank in self._ranks for happening in reversed(rank))
        shown = sorted(islice(by_rank, MAX_ROWS), key=lambda happening: (happening.first.at, happening.first.id))
        rows = [
            [
                self._span.show(each.first.at).translate(_UNBROKEN),
                self._loops(each),
                f"▲ {each.title}" if each.title == "Trip" else each.title,
                each.first.event.who,
                self._detail(each),
            ]
            for each in shown
        ]
        note = "One command or cause has one row, however many loops it reached."
        note += " A recommendation is listed only if somebody answered it."
        if len(shown) < sum(self._counts):
            note += f" Of {sum(self._counts):,} rows, these are the {len(shown)} that matter most: the newest"
            note += " trips and people's actions first."
        table = [Table(["Time", "Loop", "Event", "Who", "Detail"], rows)] if rows else []
        return [f"{note} For every event, run plantgate export --events.", *table]

    def _is_implied(self, stored: StoredEvent) -> bool:
        decision, implied = self._implied.get(stored.loop, (None, ()))
        if stored.decision is None or stored.decision != decision:
            implied = ()
        if more := _IMPLIED.get(stored.event.kind):
            self._implied[stored.loop] = (stored.decision, implied + more)
        return stored.event.kind in implied

    def _list(self, stored: StoredEvent, drill: bool) -> None:
        event = stored.event
        title = "Drill: " * drill + title_of(event, *filter(None, [self._experiments.get(stored.loop)]))
        key = (title, event.who, event.text if event.who else "" if event.kind == EventKind.START else event.subject)
        known = self._open.get(key)
        if known and abs(stored.at - known.last_at) <= ONE_ACTION_S and stored.loop not in known.loops:
            known.loops[stored.loop], known.last_at = None, stored.at
            known.alike &= detail_of(event) == detail_of(known.first.event)
            return
        happening, rank = Happening(stored, title, {stored.loop: None}, stored.at), 3 if drill else _rank(event)
        if event.kind not in _OF_ONE_LOOP:
            self._open[key] = happening
        if event.who:
            self._deeds[event.who][event.kind] += 1
        self._ranks[rank].append(happening)
        self._counts[rank] += 1

    def _loops(self, happening: Happening) -> str:
        named = [name for name in happening.loops if name]
        if len(named) <= _NAMED:
            return ", ".join(named)
        count = f"{len(named):,} loops"
        if len(named) == sum(loop.spell_at(happening.last_at) is not None for loop in self._ledger.loops.values()):
            return f"all {count}".translate(_UNBROKEN)
        return f"{count} ({', '.join(named[:_NAMED])} and others)"

    def _detail(self, happening: Happening) -> str:
        first = happening.first
        crashed = first.event.kind == EventKind.START and any(first.id in each.starts for each in self._ledger.crashes)
        whose = "" if happening.alike else f"In {first.loop}: "
        return "The run before did not shut down. " * crashed + whose + detail_of(first.event)


def _rank(event: EventFacts) -> int:
    return 3 if event.kind in _MINOR else 0 if event.kind == EventKind.TRIP else 1 if event.who else 2


def _without_connecting(events: Iterable[StoredEvent]) -> Iterator[StoredEvent]:
    """Every start holds until the plant answers. That is news only if it takes long."""
    waiting: dict[str | None, tuple[float, list[StoredEvent]]] = {}  # by loop: its start, and the holds since
    for stored in events:
        event, (started_at, holds) = stored.event, waiting.get(stored.loop, (-math.inf, []))
        soon = stored.at - started_at <= _CONNECT_S
        if soon and event.kind == EventKind.HOLD and event.subject in _CONNECTING:
            holds.append(stored)
            continue
        if not soon or event.kind in (EventKind.RESUME, EventKind.HOLD, EventKind.START):
            waiting.pop(stored.loop, None)
            yield from holds if not soon or event.kind == EventKind.START else ()
        if event.kind == EventKind.START:
            waiting[stored.loop] = (stored.at, [])
        if not (soon and holds and event.kind == EventKind.RESUME):
            yield stored
    for _, holds in waiting.values():
        yield from holds
