"""Follows the journal's events, and keeps each loop's time as a row of spells.

It needs only events that retention never removes, and it reads each of them once.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from plantgate.core.conditions import Condition
from plantgate.core.records import WRITING_MODES, Arm, Ending, EventKind, Mode, TrialPlan
from plantgate.history.reading import Progress, Reader
from plantgate.history.service_factor.spells import InControl, Intervention, LeftOut, Lost, Spell, Tripped
from plantgate.runtime.journal_reading import MET_FOR_S, SHUTTING_DOWN, Past, StoredEvent

ONE_ACTION_S = 5.0  # one Stop all reaches the loops of different plants within this time
_KINDS = (
    EventKind.START,
    EventKind.STOP,
    EventKind.MODE,
    EventKind.TRIP,
    EventKind.ENGAGE,
    EventKind.HAND_BACK,
    EventKind.FALLBACK,
    EventKind.RELOAD,
    EventKind.PERMISSIVE,
    EventKind.EXPERIMENT,
    EventKind.PERIOD,
    EventKind.EXPERIMENT_END,
)
_TAKEOVERS = ((EventKind.TRIP, Condition.CONTROL_LOST), (EventKind.TRIP, Condition.PERMIT_OFF))
_RANK: dict[str, int] = {mode: rank for rank, mode in enumerate(Mode)}


class Act(NamedTuple):
    """One intervention. The loops that one Stop all lowered share it."""

    at: float
    kind: Intervention
    event: int


class Crash(NamedTuple):
    last_record_at: float | None
    restarted_at: float
    starts: set[int]  # the events that followed it


@dataclass
class LoopLedger:
    starts: list[float] = field(default_factory=list)  # of the spells
    spells: list[Spell] = field(default_factory=list)
    acts: list[Act] = field(default_factory=list)
    site: str = ""  # the release and site file of its last start
    mode: str = Mode.SHADOW
    cause: Tripped | Lost = Lost.SHADOW  # why it is out of control, whenever it is
    in_site: bool = True
    running: bool = False
    commissioned: bool = False
    engaged: bool = False
    fallback: bool = False
    permitted: bool = True
    drilled: bool = False
    stepping: bool = False
    returning: int | None = 0  # the decision in which an experiment's end last gave the loop its mode back

    def between(self, since: float, until: float) -> Iterator[tuple[Spell, float, float]]:
        """Each spell, its start and its end."""
        starts = self.starts
        for place in range(max(0, bisect_right(starts, since) - 1), bisect_left(starts, until)):
            end = min(until, starts[place + 1]) if place + 1 < len(starts) else until
            yield self.spells[place], max(since, starts[place]), end

    def spell_at(self, at: float) -> Spell:
        return self.spells[place - 1] if (place := bisect_right(self.starts, at)) else None

    def note(self, at: float, spell: Spell = None) -> None:
        """Begin the spell that its state calls for. A clock that was set back takes away what now lies ahead."""
        spell, kept = spell or self._spell(), bisect_left(self.starts, at)
        del self.starts[kept:], self.spells[kept:]
        if not self.spells or self.spells[-1] != spell:
            self.starts.append(at)
            self.spells.append(spell)

    def end_run(self) -> None:
        if self.mode in WRITING_MODES:
            self.mode, self.cause = Mode.SHADOW, Lost.RESTART
        self.running = self.engaged = self.fallback = self.drilled = self.stepping = False
        self.permitted = True

    def _spell(self) -> Spell:
        if not self.in_site:
            return None
        for holds, spell in (
            (self.drilled, LeftOut.DRILL),
            (not self.commissioned, LeftOut.NOT_COMMISSIONED),
            (self.mode == Mode.OFF, LeftOut.OFF),
            (not self.running, Lost.DOWN),
            (self.stepping, Lost.STEP_TEST),
            (self.engaged, InControl(self.mode == Mode.ADVISORY, self.fallback)),
            (not self.permitted, LeftOut.PERMISSIVE),
        ):
            if holds:
                return spell
        return self.cause


class Ledger:
    def __init__(self) -> None:
        self.loops: dict[str, LoopLedger] = defaultdict(LoopLedger)
        self.crashes: list[Crash] = []
        self._read = 0  # the id of the last event
        self._last_at = -math.inf
        self._start: StoredEvent | None = None  # the first of the newest run
        self._starting: set[str] = set()  # the loops that have started, for as long as nothing else has happened
        self._left_site: list[LoopLedger] = []  # at that start
        self._stop_all: Act | None = None

    def catch_up(self, past: Past, progress: Progress = lambda: None) -> None:
        newest = past.last_event_id()
        for stored in past.events_by_id(self._read, newest, _KINDS):
            if stored.loop:
                self._follow_run(past, stored.loop, stored)
                self._take(past, self.loops[stored.loop], stored)
                self._last_at = stored.at
            self._read = stored.id
            progress()
        self._read = newest
        self._note_absent()  # a gateway stores all of its starts together

    def end_if_silent(self, past: Past, until: float) -> Crash | None:
        """For a reader outside the gateway, which cannot know otherwise whether it still runs."""
        last = Reader(past).end(None, -math.inf, math.inf, newest=True)
        silent = last and until > last.at + 2 * last.setup.interval_s + ONE_ACTION_S
        return self._crash(past, until) if silent else None

    def _follow_run(self, past: Past, name: str, stored: StoredEvent) -> None:
        event = stored.event
        if event.kind == EventKind.START and not event.who:
            if not (self._start and self._starting) or name in self._starting or event.text != self._start.event.text:
                self._note_absent()
                if crash := self._crash(past, stored.at):
                    self.crashes.append(crash)
                self._start = stored
            self._starting.add(name)
            if self.crashes and self.crashes[-1].restarted_at == self._start.at:
                self.crashes[-1].starts.add(stored.id)
        elif stored.decision is not None:
            self._note_absent()
        if event.by_drill and self._start:  # it starts one loop, and the others are down meanwhile
            for loop in self._left_site:
                loop.in_site = True
                loop.note(self._start.at)
            self._left_site = []

    def _note_absent(self) -> None:
        """Loops that a changed site file did not start."""
        if self._starting and (start := self._start):
            others = (loop for name, loop in self.loops.items() if name not in self._starting)
            self._left_site = [loop for loop in others if loop.in_site and loop.site != start.event.text]
            for loop in self._left_site:
                loop.in_site = False
                loop.note(start.at)
        self._starting = set()

    def _crash(self, past: Past, before: float) -> Crash | None:
        """End the run of each loop that had no stop, at the gateway's last sign of life."""
        if not (running := [loop for loop in self.loops.values() if loop.running and loop.in_site]):
            return None
        last = past.last_record_before(before)
        unknown = last is None and past.pruned_through()
        for loop in running:
            loop.end_run()
            counts = loop.commissioned and loop.mode != Mode.OFF
            loop.note(min(before, max(last or 0, self._last_at)), LeftOut.UNKNOWN if unknown and counts else None)
        return Crash(last, before, set())

    def _take(self, past: Past, loop: LoopLedger, stored: StoredEvent) -> None:
        event, at = stored.event, stored.at
        loop.drilled |= event.by_drill
        if event.kind == EventKind.START:
            loop.end_run()
            loop.running, loop.in_site, loop.mode, loop.site = True, True, event.subject, event.text
        elif event.kind == EventKind.STOP and not event.who and event.text == SHUTTING_DOWN:
            loop.end_run()
        elif event.kind == EventKind.RELOAD and event.subject == "removed":
            loop.in_site = False
        elif event.kind == EventKind.PERMISSIVE:
            loop.permitted = not event.subject
            at = max([at - MET_FOR_S, *loop.starts[-1:]]) if loop.permitted else at
        elif not loop.drilled:
            if (event.kind, event.subject) == (EventKind.TRIP, Condition.GATEWAY_PAUSED):  # which it finds as it wakes
                loop.note(max([past.last_record_before(at) or at, *loop.starts[-1:]]), Lost.DOWN)
            if act := self._intervention(loop, stored):
                loop.acts.append(act)
            _follow_control(loop, stored)
        loop.note(at)

    def _intervention(self, loop: LoopLedger, stored: StoredEvent) -> Act | None:
        event = stored.event
        if loop.mode not in WRITING_MODES or not loop.commissioned:
            return None
        if (event.kind, event.subject) in _TAKEOVERS:
            return Act(stored.at, Intervention.TAKEOVER, stored.id)
        if event.kind == EventKind.MODE and event.who and stored.decision != loop.returning:
            lowered = _RANK.get(event.subject, 0) < _RANK[loop.mode]
            return Act(stored.at, Intervention.LOWERED, stored.id) if lowered else None
        if event.kind == EventKind.STOP and event.who:
            if not self._stop_all or abs(stored.at - self._stop_all.at) > ONE_ACTION_S:
                self._stop_all = Act(stored.at, Intervention.STOP_ALL, stored.id)
            return self._stop_all
        return None


def _follow_control(loop: LoopLedger, stored: StoredEvent) -> None:
    event = stored.event
    match event.kind:
        case EventKind.TRIP:
            loop.mode, loop.cause = Mode.SHADOW if loop.mode in WRITING_MODES else loop.mode, Tripped(event.subject)
        case EventKind.STOP if loop.mode in WRITING_MODES:
            loop.mode, loop.cause = Mode.SHADOW, Lost.STOP_ALL if event.who else Lost.RELOAD
        case EventKind.MODE if event.subject != loop.mode:
            loop.mode, loop.fallback = event.subject, False
            loop.cause = Lost.ENGAGING if event.subject in WRITING_MODES else Lost.SHADOW
        case EventKind.ENGAGE:
            loop.engaged = loop.commissioned = True
        case EventKind.HAND_BACK:
            loop.engaged = False
        case EventKind.FALLBACK:
            loop.fallback = bool(event.subject)
        case EventKind.EXPERIMENT:
            loop.stepping = event.subject != TrialPlan.kind
        case EventKind.PERIOD if event.subject == Arm.DCS:
            loop.cause = Lost.TRIAL
        case EventKind.EXPERIMENT_END:
            loop.stepping, loop.returning = False, None if event.subject == Ending.MODE else stored.decision
    loop.engaged &= loop.mode in WRITING_MODES
