"""The policies of a loop: whether one fits, what it is asked, and what its answer means."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import Any, Self

from msgspec.structs import replace

from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.constraints.model import Model
from plantgate.core.decide import Outcome, is_due
from plantgate.core.records import Arm, EventKind, Feedback, Phase, Proposal, Reading, Steering, Verdict
from plantgate.core.setup import Setup
from plantgate.core.state import State
from plantgate_common.units import same_unit
from plantgate_policies.history import PolicyHistory, Sample
from plantgate_policies.policy import Answer, Policy, Question

_READBACK = attrgetter("readback")
_HOLDS = {
    "history": Condition.HISTORY_SHORT,
    "untrained": Condition.POLICY_UNTRAINED,
    "outside_trained": Condition.OUTSIDE_TRAINED,
}


def misfits(name: str, loop: LoopSpec, policy: Policy) -> Iterator[Breach]:
    """Where the site file and the policy disagree."""
    key, manifest, theirs = f"loops.{name}", policy.manifest, f"policy {policy.folder.name}"
    if not math.isclose(loop.interval_s, manifest.interval_s):
        cause = f"is {loop.interval_s:g} s, but {theirs} was made for {manifest.interval_s:g} s"
        yield Breach(f"{key}.interval_s", cause, "Use the policy's interval, or train one for this interval.")
    driven = {action.output: action.unit for action in manifest.actions}
    needs = {("inputs" if kind == "input" else "outputs", tag, unit) for _, kind, tag, unit in policy.needs}
    for table, tag, unit in sorted(needs | {("outputs", tag, unit) for tag, unit in driven.items()}):
        given = loop.inputs if table == "inputs" else loop.outputs
        if tag not in given:
            remedy = f"Add it, or use one name in both files (the loop has {', '.join(given)})."
            yield Breach(f"{key}.{table}", f"has no {tag}, which {theirs} needs", remedy)
        elif not same_unit(given[tag].unit, unit):
            cause = f"is {given[tag].unit or 'not given'}, but {theirs} expects {unit or 'no unit'}"
            yield Breach(f"{key}.{table}.{tag}.unit", cause, "Units are never converted: make the two agree.")
    for output in sorted(loop.outputs.keys() - driven.keys()):
        yield Breach(f"{key}.outputs.{output}", f"has no action in {theirs}", "Remove it, or use another policy.")


def deltas_of(policy: Policy, loop: LoopSpec) -> tuple[bool, ...]:
    """For each of the loop's outputs, whether the policy gives a move, and not a setpoint."""
    types = {action.output: action.type for action in policy.manifest.actions}
    return tuple(types[output] == "delta" for output in loop.outputs)


def make_setup(
    name: str, loop: LoopSpec, scan_s: float, policy: Policy, model: Model | None = None, fallback: Policy | None = None
) -> Setup:
    """Its nodes count as Doubles until a server says otherwise."""

    compared = [(item.input, item.minus) for item in policy.manifest.observations if item.input and item.minus]
    held_last = [sorted(pair, key=lambda each: loop.inputs[each].initial is not None) for pair in compared]
    return Setup(
        name,
        loop,
        scan_s,
        policy.folder.name,
        policy.digest,
        deltas_of(policy, loop),
        (("Double", "Double"),) * len(loop.outputs),
        model,
        tuple(loop.targets.items() or dict.fromkeys((first, second) for first, second in held_last)),
        fallback.digest if fallback else "",
        deltas_of(fallback, loop) if fallback else (),
    )


def take_sample(setup: Setup, inputs: Sequence[Reading], outputs: Sequence[Feedback]) -> Sample | None:
    """Inputs and read-backs by name, if all are Good and finite: given NaN, a network answers without complaint."""
    readings: tuple[Any, ...] = (*inputs, *map(_READBACK, outputs))
    if str in map(type, readings) or not all(map(math.isfinite, readings)):
        return None
    return dict(zip(setup.names, readings, strict=True))


class PolicyRunner:
    """One policy in one loop."""

    def __init__(self, policy: Policy, setup: Setup) -> None:
        discrete = frozenset(setup.spec.discrete)
        self.policy, self.history = policy, PolicyHistory(policy, setup.scan_s, setup.outage_s, discrete)
        outputs = [action.output for action in policy.manifest.actions]
        self._order = [outputs.index(name) for name in setup.spec.outputs]

    def proposal(self, answer: Answer | Finding) -> Proposal:
        if isinstance(answer, Finding):
            return Proposal((), hold=answer)
        try:
            observations = tuple(map(float, answer.observations))
            if answer.actions is None:
                condition = _HOLDS.get(answer.why_not, Condition.POLICY_INVALID)
                return Proposal(observations, hold=Finding(condition, str(answer.detail)))
            if len(answer.actions) != len(self._order):
                raise ValueError(f"{len(answer.actions)} actions for {len(self._order)} outputs")
            actions = tuple([float(answer.actions[place]) for place in self._order])
            return Proposal(observations, actions, None if answer.value is None else float(answer.value))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            return Proposal((), hold=Finding(Condition.POLICY_INVALID, str(error)))

    def restated(self, proposal: Proposal, active: Setup, sample: Sample) -> Proposal:
        """A challenger's proposal as moves or setpoints, whichever the active policy gives, so both read alike."""
        if not proposal.actions:
            return proposal
        actions = []
        for output, action, place in zip(active.outputs, proposal.actions, self._order, strict=True):
            if (self.policy.manifest.actions[place].type == "delta") != output.delta:
                action += -sample[output.name] if output.delta else sample[output.name]
            actions.append(action)
        return replace(proposal, actions=tuple(actions))


class Role(StrEnum):
    POLICY = "policy"
    FALLBACK = "fallback"  # steers while the policy has no answer
    CHALLENGER = "challenger"  # only shown and recorded
    RIVAL = "rival"  # takes turns with the policy, in a trial


Answers = Mapping[Role, Answer | Finding]


class Lineup(dict[Role, PolicyRunner]):
    """A loop's policies. Each is asked at every decision, whatever its role, so that any can take over at once."""

    @classmethod
    def of(cls, setup: Setup, policies: Mapping[Role, Policy | None]) -> Self:
        return cls({role: PolicyRunner(policy, setup) for role, policy in policies.items() if policy})

    def carry_on_from(self, before: "Lineup", setup: Setup) -> None:
        """Each policy that was running keeps its history, even in another role."""
        spare = {
            runner.policy: runner
            for role, runner in before.items()
            if role not in self or self[role].policy is not runner.policy
        }
        for role, runner in self.items():
            if role in before and before[role].policy is runner.policy:
                self[role] = before[role]
            elif runner.policy in spare:
                self[role] = spare.pop(runner.policy)
                self[role].history.reset_memory()
            self[role].history.pace(setup.scan_s, setup.outage_s)

    def seat_rival(self, policy: Policy, setup: Setup) -> None:
        """One that already runs in another role brings its history with it."""
        rival = PolicyRunner(policy, setup)
        if twin := next((runner for runner in self.values() if runner.policy.digest == policy.digest), None):
            rival.history = copy.deepcopy(twin.history)
            rival.history.reset_memory()
        self[Role.RIVAL] = rival

    def too_soon_for_auto(self, setup: Setup, now: float, policy: Policy | None = None) -> str:
        """Why auto would end in a trip for want of history, with `policy` in place of the active one. Or empty text."""
        digest = (policy or self[Role.POLICY].policy).digest
        able = [runner for role, runner in self.items() if runner.policy.digest == digest or role is Role.FALLBACK]
        able += [PolicyRunner(policy, setup)] if policy else []
        if (wait_s := min(runner.history.full_in_s(now) for runner in able)) <= setup.max_hold_s:
            return ""
        remedy = "Let it run as the challenger first." if policy else "Leave the loop in shadow until then."
        limit = f"in auto the loop would trip after {setup.max_hold_s:g} s"
        return f"The policy needs {wait_s:g} s more of history, and {limit}. {remedy}"

    def wants_sample(self, setup: Setup, state: State, now: float) -> bool:
        return state.phase is Phase.ENGAGING or (is_due(setup, state, now) and self[Role.POLICY].history.is_spaced(now))

    def questions(self, state: State, sample: Sample, now: float) -> dict[Role, Question]:
        if state.phase is not Phase.ENGAGING:
            return {role: runner.history.question(sample, now) for role, runner in self.items()}
        for runner in self.values():
            runner.history.keep_up(sample, now)
        return {}

    def proposals(self, answers: Answers) -> dict[Role, Proposal]:
        return {role: self[role].proposal(answer) for role, answer in answers.items()}

    def advance(self, outcome: Outcome, sample: Sample | None, answers: Answers, now: float) -> bool:
        """Take in a scan's outcome. Whether a decision was made on the sample."""
        state, decision, _ = outcome
        decided = sample is not None and state.motion.decided_at == now and decision.verdict is not Verdict.APPROVED
        for role, answer in answers.items() if decided else ():
            self[role].history.advance(sample or {}, answer if isinstance(answer, Answer) else None, now)
        if decision.events and any(event.kind is EventKind.ENGAGE for event in decision.events):
            self[Role.POLICY].history.reset_memory()
        set_aside = (test := state.authority.step_test) and test.plan.alone
        if decided and (len(self) > 1 or set_aside):
            in_turn = Role.RIVAL if state.authority.arm is Arm.RIVAL else Role.POLICY
            steered = Role.FALLBACK if decision.steering is Steering.FALLBACK else in_turn
            for role in self.keys() - {None if set_aside else steered, Role.CHALLENGER}:
                self[role].history.reset_memory()
        return decided
