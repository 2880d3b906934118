"""A policy in a loop: whether it fits, what it is asked, and what its answer means."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from msgspec.structs import replace

from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.constraints.model import Model
from plantgate.core.records import Feedback, Proposal, Reading
from plantgate.core.setup import Setup
from plantgate_common.units import same_unit
from plantgate_policies.policy import Answer, Policy, Question

Sample = Mapping[str, float]

_READBACK = attrgetter("readback")
_WHY_NOT = {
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
            cause = f"is {given[tag].unit}, but {theirs} expects {unit}"
            yield Breach(f"{key}.{table}.{tag}.unit", cause, "Units are never converted: make the two agree.")
    for output in sorted(loop.outputs.keys() - driven.keys()):
        yield Breach(f"{key}.outputs.{output}", f"has no action in {theirs}", "Remove it, or use another policy.")


def make_setup(name: str, loop: LoopSpec, scan_s: float, policy: Policy, model: Model | None = None) -> Setup:
    """Its nodes count as Doubles until a server says otherwise."""
    deltas = {action.output: action.type == "delta" for action in policy.manifest.actions}
    compared = [(item.source, item.minus) for item in policy.manifest.observations if item.minus]
    return Setup(
        name,
        loop,
        scan_s,
        policy.folder.name,
        policy.digest,
        tuple(deltas[output] for output in loop.outputs),
        (("Double", "Double"),) * len(loop.outputs),
        model,
        tuple(loop.targets.items() or dict.fromkeys(compared)),
    )


def take_sample(setup: Setup, inputs: Sequence[Reading], outputs: Sequence[Feedback]) -> Sample | None:
    """Inputs and read-backs by name, if all are Good and finite: given NaN, a network answers without complaint."""
    sample = {}
    for place, reading in enumerate((*inputs, *map(_READBACK, outputs))):
        if isinstance(reading, str) or not math.isfinite(reading):
            return None
        sample[setup.names[place]] = reading
    return sample


class Seat:
    """One policy's place in one loop, with its history and recurrent state."""

    def __init__(self, policy: Policy, setup: Setup) -> None:
        self.policy = policy
        outputs = [action.output for action in policy.manifest.actions]
        self._order = [outputs.index(name) for name in setup.spec.outputs]
        self._past: deque[Sample] = deque(maxlen=policy.history - 1)
        self._memory: object = None
        self._sampled_at = -math.inf
        self._period_s = setup.spec.interval_s - setup.jitter_s
        # An approval can put a decision off by up to one interval. A longer gap is a break in the history.
        self._max_gap_s = 2 * setup.spec.interval_s + setup.scan_s

    def question(self, sample: Sample, now: float) -> Question:
        self._mind_gap(now)
        return Question((*self._past, sample), self._memory)

    def is_spaced(self, now: float) -> bool:
        """Whether a sample taken now would stand one interval after the last in the history."""
        return not self._past or now - self._sampled_at >= self._period_s

    def keep_up(self, sample: Sample, now: float) -> None:
        """While the loop engages and makes no decisions, its history goes on."""
        if now - self._sampled_at >= self._period_s:
            self._mind_gap(now)
            self._past.append(sample)
            self._sampled_at = now

    def proposal(self, answer: Answer | Finding) -> Proposal:
        if isinstance(answer, Finding):
            return Proposal((), hold=answer)
        try:
            observations = tuple(map(float, answer.observations))
            if answer.actions is None:
                condition = _WHY_NOT.get(answer.why_not, Condition.POLICY_INVALID)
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

    def advance(self, sample: Sample, answer: Answer | Finding, now: float) -> None:
        """Call once `decide` has used the proposal. A question that it set aside leaves no trace."""
        self._past.append(sample)
        self._memory = answer.memory if isinstance(answer, Answer) else None
        self._sampled_at = now

    def reset_memory(self) -> None:
        """On engaging: what a recurrent policy remembers of moves that were never made would mislead it."""
        self._memory = None

    def _mind_gap(self, now: float) -> None:
        if now - self._sampled_at > self._max_gap_s:
            self._past.clear()
            self._memory = None
