"""Where another policy would have acted differently, asked in each recorded state and put through the same limits."""

import heapq
from bisect import bisect_right
from dataclasses import dataclass, field
from dataclasses import replace as copy_with
from typing import NamedTuple

from plantgate.core.records import Steering
from plantgate.core.setup import Setup
from plantgate.runtime.inference import answer
from plantgate.runtime.journal_reading import Facts, Past, StoredDecision, Summary
from plantgate.runtime.policy_runner import PolicyRunner, make_setup, misfits
from plantgate.runtime.recording import WhatIf, setup_of
from plantgate_policies.policy import Answer, Policy

SHOWN = 10


class Disagreement(NamedTuple):
    size: float  # the largest gap in any output, in shares of its max_move; 0 if one of the two held
    decision: int
    stored: StoredDecision
    candidate: Facts


@dataclass
class LoopComparison:
    """Of one loop."""

    compared: int = 0
    different: int = 0
    candidate_held: int = 0  # where the recorded policy had an answer
    recorded_held: int = 0  # where the candidate has one
    recorded_limited: int = 0
    candidate_limited: int = 0


@dataclass
class _Place:
    recorded: Summary
    run: int  # how many starts came before
    setup: Setup
    runner: PolicyRunner
    what_if: WhatIf


@dataclass
class Candidate:
    """`watch` is a `replay.Watcher`."""

    policy: Policy
    past: Past
    loops: dict[str, LoopComparison] = field(default_factory=dict)
    unfit: dict[str, str] = field(default_factory=dict)  # why, by loop
    _moves: list[Disagreement] = field(default_factory=list)  # a heap of the largest
    _holds: list[Disagreement] = field(default_factory=list)  # the first
    _places: dict[str, _Place | Summary] = field(default_factory=dict)  # settings alone: the policy does not fit them
    _starts: dict[str, list[float]] = field(default_factory=dict)  # by loop

    @property
    def examples(self) -> list[Disagreement]:
        return [*sorted(self._moves, key=lambda found: (-found.size, found.decision)), *self._holds]

    def watch(self, stored: StoredDecision) -> None:
        facts = stored.facts
        if not (place := self._place(stored)):
            return
        if facts.asked and (sample := stored.sample):
            (given,) = answer(self.policy, [place.runner.history.question(sample, facts.now)])
            place.runner.history.advance(sample, given if isinstance(given, Answer) else None, facts.now)
            if facts.steering != Steering.TEST:
                self._compare(stored, place.setup, place.what_if(stored, place.runner.proposal(given), place.setup))
        if any(event.kind == "engage" for event in facts.events):
            place.runner.history.reset_memory()

    def _place(self, stored: StoredDecision) -> _Place | None:
        name, place = stored.setup.name, self._places.get(stored.setup.name)
        if place is stored.setup:
            return None
        if name not in self._starts:
            self._starts[name] = [start.at for start in self.past.events(name, kinds=["start"])]
        run = bisect_right(self._starts[name], stored.at)
        if not isinstance(place, _Place) or place.recorded is not stored.setup or place.run != run:
            recorded = setup_of(stored.setup)
            if breach := next(misfits(name, recorded.spec, self.policy), None):
                self.unfit[name], self._places[name] = f"{breach.key} {breach.cause}", stored.setup
                return None
            deltas = make_setup(name, recorded.spec, recorded.scan_s, self.policy).deltas
            setup = recorded if deltas == recorded.deltas else copy_with(recorded, deltas=deltas)
            # A new run starts with no history, and after a reboot its clock starts again too.
            runner = (
                place.runner if isinstance(place, _Place) and place.run == run else PolicyRunner(self.policy, setup)
            )
            place = self._places[name] = _Place(stored.setup, run, setup, runner, WhatIf())
        return place

    def _compare(self, stored: StoredDecision, setup: Setup, candidate: Facts) -> None:
        recorded, tally = stored.facts, self.loops.setdefault(stored.setup.name, LoopComparison())
        tally.compared += 1
        tally.recorded_limited += bool(recorded.limits)
        tally.candidate_limited += bool(candidate.limits)
        if recorded.values and candidate.values:
            outputs = zip(setup.outputs, recorded.values, candidate.values, strict=True)
            # Noise in a setpoint's last digits is no disagreement: it must be a move worth an operator's time.
            if sizes := [abs(a - b) / output.spec.max_move for output, a, b in outputs if abs(a - b) >= output.trivial]:
                tally.different += 1
                keep = heapq.heappush if len(self._moves) < SHOWN else heapq.heappushpop
                keep(self._moves, Disagreement(max(sizes), stored.id, stored, candidate))
        elif recorded.values or candidate.values:
            tally.different += 1
            tally.candidate_held += not candidate.values
            tally.recorded_held += not recorded.values
            if len(self._holds) < SHOWN // 2:
                self._holds.append(Disagreement(0, stored.id, stored, candidate))
