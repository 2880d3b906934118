"""Where another policy would have acted differently, asked in each recorded state and put through the same limits."""

import heapq
from dataclasses import dataclass, field
from dataclasses import replace as copy_with
from typing import NamedTuple

from msgspec.structs import replace

from plantgate.core.decide import decide
from plantgate.core.records import Decision, EventKind, State, Verdict
from plantgate.core.setup import Setup
from plantgate.runtime.inference import answer
from plantgate.runtime.journal_reading import StoredDecision
from plantgate.runtime.policy_runner import Seat, make_setup, misfits, take_sample
from plantgate_policies.policy import Policy

SHOWN = 10


class Disagreement(NamedTuple):
    size: float  # the largest gap in any output, in shares of its max_move; 0 if one of the two held
    decision: int
    stored: StoredDecision
    candidate: Decision


@dataclass
class Comparison:
    """Of one loop."""

    compared: int = 0
    different: int = 0
    candidate_held: int = 0  # where the recorded policy had an answer
    recorded_held: int = 0  # where the candidate has one
    recorded_limited: int = 0
    candidate_limited: int = 0


@dataclass
class _Place:
    recorded: Setup
    setup: Setup
    seat: Seat


@dataclass
class Candidate:
    """`watch` is a `replay.Watcher`."""

    policy: Policy
    loops: dict[str, Comparison] = field(default_factory=dict)
    unfit: dict[str, str] = field(default_factory=dict)  # why, by loop
    _moves: list[Disagreement] = field(default_factory=list)  # a heap of the largest
    _holds: list[Disagreement] = field(default_factory=list)  # the first
    _places: dict[str, _Place | Setup] = field(default_factory=dict)  # a setup alone: one that the policy does not fit

    @property
    def examples(self) -> list[Disagreement]:
        return [*sorted(self._moves, key=lambda found: (-found.size, found.decision)), *self._holds]

    def watch(self, stored: StoredDecision, after: State) -> None:
        record, scan = stored.record, stored.record.scan
        if not (place := self._place(stored)):
            return
        asked = after.decided_at == scan.now and record.decision.verdict is not Verdict.APPROVED
        if asked and (sample := take_sample(stored.setup, scan.inputs, scan.outputs)):
            (given,) = answer(self.policy, [place.seat.question(sample, scan.now)])
            place.seat.advance(sample, given, scan.now)
            trial = replace(scan, proposal=place.seat.proposal(given))
            self._compare(stored, decide(place.setup, record.state, trial).decision)
        if any(event.kind is EventKind.ENGAGE for event in record.decision.events):
            place.seat.reset_memory()

    def _place(self, stored: StoredDecision) -> _Place | None:
        recorded = stored.setup
        place = self._places.get(recorded.name)
        if place is recorded:
            return None
        # A new run starts with no history, and after a reboot its clock starts again too.
        restarted = stored.record.state.decided_at is None
        if not isinstance(place, _Place) or place.recorded is not recorded or restarted:
            if breach := next(misfits(recorded.name, recorded.spec, self.policy), None):
                self.unfit[recorded.name] = f"{breach.key} {breach.cause}"
                self._places[recorded.name] = recorded
                return None
            deltas = make_setup(recorded.name, recorded.spec, recorded.scan_s, self.policy).deltas
            setup = recorded if deltas == recorded.deltas else copy_with(recorded, deltas=deltas)
            seat = place.seat if isinstance(place, _Place) and not restarted else Seat(self.policy, setup)
            place = self._places[recorded.name] = _Place(recorded, setup, seat)
        return place

    def _compare(self, stored: StoredDecision, candidate: Decision) -> None:
        recorded, tally = stored.record.decision, self.loops.setdefault(stored.setup.name, Comparison())
        tally.compared += 1
        tally.recorded_limited += bool(recorded.limits)
        tally.candidate_limited += bool(candidate.limits)
        if recorded.values and candidate.values:
            outputs = zip(stored.setup.outputs, recorded.values, candidate.values, strict=True)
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
