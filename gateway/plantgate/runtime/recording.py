"""The one place that turns the core's types into the journal's, and back."""

import hashlib
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace
from pydantic import TypeAdapter

from plantgate.config.derived import sources_of
from plantgate.config.site import Bounds, ConstraintsSpec, InputSpec, LoopSpec, OutputSpec
from plantgate.config.values import Word
from plantgate.core.conditions import MEANINGS, Condition, Finding
from plantgate.core.constraints.model import Model
from plantgate.core.decide import decide
from plantgate.core.records import (
    Arm,
    Decision,
    Feedback,
    Proposal,
    Scan,
    StartExperiment,
    Steering,
    StepTestPlan,
    Text,
    Turn,
)
from plantgate.core.setup import Setup
from plantgate.core.state import State
from plantgate.runtime.journal_reading import (
    Cause,
    EventFacts,
    Facts,
    InputSummary,
    OutputSummary,
    ProposalFacts,
    StepTestFacts,
    StoredDecision,
    Summary,
    TurnFacts,
    WriteFacts,
)


def _digest_of_sources() -> str:
    """Any edit gives a new one, so nobody can forget to raise a number."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for pattern in ("core/**/*.py", "config/**/*.py", "runtime/recording.py", "runtime/journal_reading.py"):
        for file in sorted(package.glob(pattern), key=Path.as_posix):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()[:16]


LOGIC = _digest_of_sources()
_SETUP, _MODEL = TypeAdapter(Setup), TypeAdapter[Model | None](Model | None)
_GIVEN = msgspec.msgpack.Decoder(tuple[State, Scan])
_NO_LIVE_LIMITS = (None, None, None, None)
_OUTPUT_KEYS = [key for key in OutputSummary.__struct_fields__ if key != "delta"]  # named as in the site file


def cause_of(finding: Finding) -> Cause:
    return Cause(finding.condition, finding.detail, MEANINGS[finding.condition].message)


def with_words(cause: Cause) -> Cause:
    """Today's words, for a cause that was stored with none."""
    return cause_of(finding_of(cause)) if cause.condition in MEANINGS else cause


def finding_of(cause: Cause) -> Finding:
    """A condition that this release does not know keeps the words that it was stored with."""
    if cause.condition in MEANINGS:
        return Finding(Condition(cause.condition), cause.detail)
    return Finding(Condition.EARLIER_RELEASE, cause.message)


def facts_of(state: State, scan: Scan, decision: Decision, challenger: ProposalFacts | None = None) -> Facts:
    writes, events = decision.writes, decision.events
    live = [(read.low_limit, read.high_limit, read.windup_low, read.windup_high) for read in scan.outputs]
    return Facts(
        mode=state.mode,
        phase=state.phase,
        verdict=decision.verdict,
        now=scan.now,
        inputs=scan.inputs,
        readbacks=tuple([read.readback for read in scan.outputs]),
        proposal=proposal_facts(scan.proposal),
        proposed=decision.proposed,
        values=decision.values,
        writes=WriteFacts(writes.heartbeat, writes.setpoints, writes.request) if writes else None,
        limits=decision.limits,
        hold=cause_of(decision.hold) if decision.hold else None,
        events=tuple([EventFacts(e.kind, e.subject, e.text, e.who) for e in events]) if events else (),
        refused=tuple(map(bool, decision.refusals)),
        challenger=challenger,
        faults=tuple([fault.condition for fault in scan.faults]) if scan.faults else (),
        permissives=tuple([(r.text, r.number) if isinstance(r, Text) else r for r in scan.permissives]),
        live_limits=tuple(live) if live.count(_NO_LIVE_LIMITS) < len(live) else (),
        steering=decision.steering,
        fallback=proposal_facts(scan.fallback) if decision.steering is Steering.FALLBACK else None,
        seen=scan.seen,
        substituted=tuple([each.place for each in scan.substitutes]) if scan.substitutes else (),
        turn=_turn_facts(decision.turn, scan) if decision.turn else None,
        step_test=_step_test_facts(scan, decision) if scan.commands else None,
    )


def _step_test_facts(scan: Scan, decision: Decision) -> StepTestFacts | None:
    for command, refusal in zip(scan.commands[::-1], decision.refusals[::-1], strict=False):
        if not refusal and isinstance(command, StartExperiment) and isinstance(plan := command.plan, StepTestPlan):
            return StepTestFacts(plan.amplitudes, plan.duration_s, plan.beat_s, plan.alone)
    return None


def _turn_facts(turn: Turn, scan: Scan) -> TurnFacts:
    plan, rival = turn.plan, proposal_facts(scan.rival) if turn.arm is Arm.RIVAL else None
    planned = (plan.period_s, plan.periods, plan.settle_s, plan.against, plan.digest)
    return TurnFacts(turn.arm, turn.period, scan.now - turn.since, *planned, rival)


def proposal_facts(proposal: Proposal | None) -> ProposalFacts | None:
    if not proposal:
        return None
    hold = cause_of(proposal.hold) if proposal.hold else None
    return ProposalFacts(proposal.observations, proposal.actions, proposal.value, hold)


def summary_of(setup: Setup) -> Summary:
    spec = setup.spec
    limits, inputs = spec.constraints.limits if spec.constraints else {}, {}
    for name, i in spec.inputs.items():
        bounds, sources = limits.get(name) or Bounds(), sources_of(spec, [name]) & spec.inputs.keys()
        inputs[name] = InputSummary(
            i.unit,
            i.valid,
            i.node,
            i.trip_above,
            i.trip_below,
            bounds.min,
            bounds.max,
            i.plant,
            i.formula,
            any(spec.inputs[each].filter_s or spec.inputs[each].on_bad for each in sources),
        )
    outputs = {
        name: OutputSummary(delta=delta, **{key: getattr(o, key) for key in _OUTPUT_KEYS})
        for (name, o), delta in zip(spec.outputs.items(), setup.deltas, strict=True)
    }
    times = ("watchdog_s", "engage_timeout_s", "max_hold_s", "readback_wait_s", "jitter_s")
    derived = {key: getattr(setup, key) for key in times}
    for output in setup.outputs:
        derived |= {f"{output.name}.tolerance": output.tolerance, f"{output.name}.trivial_move": output.trivial}
    return Summary(
        name=setup.name,
        interval_s=spec.interval_s,
        scan_s=setup.scan_s,
        policy=setup.policy,
        policy_digest=setup.policy_digest,
        inputs=inputs,
        outputs=outputs,
        targets=setup.targets,
        permissives=tuple(tuple(map(_stored_word, test.accepted)) for test in spec.permissives),
        model=_MODEL.dump_python(setup.model, mode="json"),
        horizon=spec.constraints.horizon if spec.constraints else None,
        derived=derived,
        logic=LOGIC,
        fallback_digest=setup.fallback_digest,
        cost_per_hour=spec.objective.cost_per_hour if spec.objective else "",
        cost_unit=spec.objective.unit if spec.objective else "",
        settings=msgspec.Raw(_SETUP.dump_json(setup)),
    )


def _stored_word(word: Word) -> float | str:
    return word if isinstance(word, str) else float(word)


@lru_cache(maxsize=8192)
def setup_of(summary: Summary) -> Setup:
    """As it was, under the same logic. Of another, its signals, limits and constraints, behind an ideal DCS."""
    if summary.logic == LOGIC:
        return _SETUP.validate_json(bytes(summary.settings))
    node, inputs, outputs = "i=1", summary.inputs.items(), summary.outputs.items()
    limits = {name: Bounds(min=i.min, max=i.max) for name, i in inputs if (i.min, i.max) != (None, None)}
    spec = LoopSpec(
        plant="",
        policy=summary.policy,
        interval_s=summary.interval_s,
        inputs={name: InputSpec(node=node, unit=i.unit, valid=i.valid) for name, i in inputs},
        outputs={
            name: OutputSpec(node=node, readback=node, **{key: getattr(o, key) for key in _OUTPUT_KEYS})
            for name, o in outputs
        },
        handshake=None,
        constraints=ConstraintsSpec(model="", limits=limits, horizon=summary.horizon) if limits else None,
    )
    return Setup(
        name=summary.name,
        spec=spec,
        scan_s=summary.scan_s,
        policy=summary.policy,
        policy_digest=summary.policy_digest,
        deltas=tuple(o.delta for _, o in outputs),
        data_types=(("Double", "Double"),) * len(outputs),
        model=_MODEL.validate_python(summary.model),
    )


def repeat(stored: StoredDecision) -> Facts:
    """Decide a record of this logic again."""
    state, scan = _GIVEN.decode(stored.given)
    return facts_of(state, scan, decide(setup_of(stored.setup), state, scan)[1], stored.facts.challenger)


class WhatIf:
    """Puts other proposals through the limits of one loop's records, which it must be given oldest first.

    A record of this logic holds the loop's state. Those of another go through a loop in shadow that is fed their
    readings, so the moves of the last minute do not count against its travel.
    """

    def __init__(self) -> None:
        self._state, self._now = State(), 0.0
        self._summary: Summary | None = None

    def __call__(self, stored: StoredDecision, proposal: Proposal | ProposalFacts, setup: Setup | None = None) -> Facts:
        facts = stored.facts
        if isinstance(proposal, ProposalFacts):
            hold = finding_of(proposal.hold) if proposal.hold else None
            proposal = Proposal(observations=proposal.observations, actions=proposal.actions, hold=hold)
        if stored.setup.logic == LOGIC:
            state, scan = _GIVEN.decode(stored.given)
            if state.authority.step_test or (facts.turn and facts.turn.against):  # or that would steer in its place
                state = state.but(authority=state.authority.but(experiment=None))
        else:
            state = self._state if stored.setup is self._summary and facts.now > self._now else State()
            live = facts.live_limits or [_NO_LIVE_LIMITS] * len(facts.readbacks)
            outputs = [
                Feedback(readback=readback, low_limit=low, high_limit=high, windup_low=down, windup_high=up)
                for readback, (low, high, down, up) in zip(facts.readbacks, live, strict=True)
            ]
            scan = Scan(now=facts.now, nonce=0, inputs=facts.unfiltered, outputs=tuple(outputs))
        self._state, decision, _ = decide(
            setup or setup_of(stored.setup), state, replace(scan, proposal=proposal, fallback=None)
        )
        self._summary, self._now = stored.setup, facts.now
        return facts_of(state, scan, decision)
