"""A loop in auto on a simulated process, through the same `decide` as live running, with no clock to wait for."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from plantgate.config.derived import formulas_of, with_formulas
from plantgate.config.site import LoopSpec
from plantgate.core.constraints.model import Model
from plantgate.core.decide import decide
from plantgate.core.records import AnyCommand, Decision, Feedback, Mode, Scan, SetMode, Written
from plantgate.core.sensing.conditioning import Conditioned, SignalConditioner
from plantgate.core.sensing.watch import Watch
from plantgate.core.state import Record, State
from plantgate.runtime.inference import answer
from plantgate.runtime.policy_runner import Lineup, Role, make_setup, take_sample
from plantgate_common.problems import BadValueError
from plantgate_policies.policy import Policy, Question
from plantgate_sim.twin import Twin


class Beat(NamedTuple):
    """One decision."""

    time_s: float
    true: Mapping[str, float]  # the process's inputs without noise, before the move
    record: Record
    state: State  # after it

    @property
    def decision(self) -> Decision:
        return self.record.decision


class ClosedLoop:
    """Scans once a decision. The DCS is ideal: it needs no handshake and follows every write.

    A loop input is its formula, or the process's input of that name, or else comes from `held`. The caller may change
    that between decisions, as it may the process's gain. After a trip the setpoints stay where they are.
    """

    def __init__(
        self,
        spec: LoopSpec,
        policy: Policy,
        process: Twin,
        held: Mapping[str, float],
        model: Model | None = None,
        *,
        shadow_decisions: int = 0,
        fallback: Policy | None = None,
    ) -> None:
        """The loop is in auto at time 0. `shadow_decisions` before that fill the policy's and the model's history."""
        inputs = {name: given.model_copy(update={"frozen_after_s": None}) for name, given in spec.inputs.items()}
        ideal = spec.model_copy(update={"handshake": None, "permissives": (), "inputs": inputs})
        self.setup = make_setup("simulated", ideal, spec.interval_s, policy, model, fallback)
        self.process, self.held, self.time_s = process, dict(held), -shadow_decisions * spec.interval_s
        self._read: tuple[Conditioned, tuple[Feedback, ...]] | None = None
        self._formulas, self._conditioner = formulas_of(spec), SignalConditioner(spec, spec.interval_s)
        self._lineup = Lineup.of(self.setup, {Role.POLICY: policy, Role.FALLBACK: fallback})
        self.state, self.watch = State(), Watch(self.setup)
        for _ in range(shadow_decisions):
            self.step()
        self.time_s = 0.0
        read, outputs = self._sense()
        engage = Scan(-spec.interval_s, 0, read.inputs, outputs, commands=(SetMode("simulation", Mode.AUTO),))
        self.state, decision, _ = outcome = decide(self.setup, self.state, engage)
        if refusal := decision.refusals[0]:
            obstacle = self.state.trip or decision.hold
            raise BadValueError(obstacle.message if obstacle else refusal, "Start inside the loop's limits.")
        self._lineup.advance(outcome, None, {}, engage.now)

    def __iter__(self) -> Iterator[Beat]:
        while True:
            yield self.step()

    def step(self) -> Beat:
        """Decide, then let one interval pass."""
        beat = self.scan()
        self.wait(self.setup.spec.interval_s)
        return beat

    def next_question(self) -> Question | None:
        """Read the sensors for the next scan, and give what it will ask the policy."""
        self._read = self._read or self._sense()
        read, outputs = self._read
        sample = take_sample(self.setup, read.seen or read.inputs, outputs)
        return self._lineup.questions(self.state, sample, self.time_s).get(Role.POLICY) if sample else None

    def scan(self, *commands: AnyCommand) -> Beat:
        """Read, decide and write, in no time."""
        now, before, true = self.time_s, self.state, self.process.true_values()
        ((inputs, seen, substitutes, _), outputs), self._read = self._read or self._sense(), None
        self.watch.see(before, inputs, outputs, now, substitutes)
        sample = None if self.watch.findings else take_sample(self.setup, seen or inputs, outputs)
        questions = self._lineup.questions(before, sample, now) if sample else {}
        answers = {role: answer(self._lineup[role].policy, [question])[0] for role, question in questions.items()}
        proposals = self._lineup.proposals(answers)
        scan = Scan(
            now,
            0,
            inputs,
            outputs,
            proposal=proposals.get(Role.POLICY),
            written=Written.OK if before.handshake.sent else None,
            faults=self.watch.findings,
            commands=commands,
            fallback=proposals.get(Role.FALLBACK),
            cycling=bool(self.watch.cycling),
            seen=seen,
            substitutes=substitutes,
        )
        self.state, decision, _ = outcome = decide(self.setup, before, scan)
        self._lineup.advance(outcome, sample, answers, now)
        if decision.writes and decision.writes.setpoints:
            self.process.set_setpoints(dict(zip(self.setup.spec.outputs, decision.writes.setpoints, strict=True)))
        return Beat(now, true, Record(before, scan, decision), self.state)

    def wait(self, duration_s: float) -> None:
        self.process.advance(duration_s)
        self.time_s, self._read = self.time_s + duration_s, None

    def true_values(self) -> dict[str, float]:
        """Every input and setpoint of the loop, with no noise and no filter."""
        return with_formulas(self._formulas, self.held | self.process.true_values() | self.process.setpoints)

    def _sense(self) -> tuple[Conditioned, tuple[Feedback, ...]]:
        values = dict.fromkeys(self._formulas, math.nan) | self.held | self.process.measure()
        inputs = tuple(float(values[name]) for name in self.setup.spec.inputs)
        outputs = tuple(Feedback(float(self.process.setpoints[name])) for name in self.setup.spec.outputs)
        conditioner = self._conditioner
        return conditioner.see(inputs, outputs, self.time_s) if conditioner.is_needed else Conditioned(inputs), outputs
