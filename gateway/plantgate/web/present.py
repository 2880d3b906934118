"""Views and journal records as the API shows them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import PurePath

from plantgate.config.site import LoopSpec
from plantgate.core.authority.grant import is_granted
from plantgate.core.conditions import MEANINGS, Condition, Finding
from plantgate.core.experiments import step_test
from plantgate.core.records import Arm, Decision, Event, Phase, Proposal, Reading, Substitute, Written
from plantgate.core.sensing.words import matches
from plantgate.core.state import RunningStepTest
from plantgate.runtime.closing import Closing
from plantgate.runtime.journal_reading import Cause, EventFacts, Facts, ProposalFacts, StoredDecision, StoredEvent
from plantgate.runtime.views import LoopView, Moment
from plantgate.web import schemas
from plantgate.web.schemas import Numbers, time_text
from plantgate_policies.policy import Policy


def number(reading: Reading | None) -> float | None:
    return reading if isinstance(reading, float | int) and math.isfinite(reading) else None


def readings(moment: Moment) -> tuple[list[Reading], list[Reading]]:
    """Inputs and read-backs. A server goes on calling its last values Good after the controller behind it stops."""
    scan = moment.scan
    inputs, readbacks = list(scan.seen or scan.inputs), [output.readback for output in scan.outputs]
    if moment.is_stale:
        specs = moment.setup.spec.inputs.values()
        inputs = ["Stale" if spec.initial is None else value for spec, value in zip(specs, inputs, strict=True)]
        readbacks = ["Stale"] * len(readbacks)
    return inputs, readbacks


def as_setpoints(
    deltas: Mapping[str, bool], readbacks: Sequence[Reading], proposal: Proposal | ProposalFacts | None
) -> Numbers | None:
    if not proposal or len(proposal.actions) != len(readbacks):
        return None
    starts = [number(readback) if delta else 0 for readback, delta in zip(readbacks, deltas.values(), strict=True)]
    values = [None if at is None else at + action for at, action in zip(starts, proposal.actions, strict=True)]
    return named(deltas, values)


def named(names: Iterable[str], values: Sequence[Reading | None]) -> Numbers:
    return {name: number(value) for name, value in zip(names, values, strict=True)}


def loop_state(view: LoopView) -> schemas.LoopState:
    latest, decided = view.latest, view.decided
    state, spec = latest.state, latest.setup.spec
    inputs, readbacks = readings(latest)
    tripped_at = time_text(view.kept.tripped_at) if view.kept.tripped_at else None
    return {
        "name": latest.setup.name,
        "plant": spec.plant,
        "at": time_text(latest.at),
        "mode": state.mode,
        "resume_mode": state.resume_mode,
        "revision": state.revision,
        "in_control": view.in_control,
        "phase": "releasing" if state.phase is Phase.RELEASED else state.phase,
        "handshake": handshake_kind(spec),
        "watchdog": latest.setup.watchdog,
        "operator_switches": bool(spec.handshake and not spec.handshake.engage),
        "left_in_remote": view.left_in_remote,
        "permit": permit(latest),
        "scan_s": latest.setup.scan_s,
        "interval_s": spec.interval_s,
        "trip": {**trouble(state.trip), "at": tripped_at, "cause": view.trip_cause} if state.trip else None,
        "hold": trouble(state.hold) if state.hold else None,
        "riding_through": _ride_through(latest),
        "conditions": [trouble(finding) for finding in view.findings],
        "warning": view.warning or None,
        "steering": state.steering,
        "inputs": _inputs(latest, inputs),
        "outputs": _outputs(latest, readbacks),
        "decision": _last_choice(decided) if decided else None,
        "recommendation": _recommendation(view.recommended),
        "last_recommendation": _closed(view.closed, spec.outputs) if view.closed else None,
        "policy": _policy(policy_name(view), latest.policy),
        "challenger": _challenger(view),
        "fallback": _fallback(view),
        "experiment": _experiment(view),
    }


def loop_outline(view: LoopView) -> dict[str, object]:
    """The few fields of `loop_state` that a question about a thousand loops needs."""
    state, setup = view.latest.state, view.latest.setup
    return {
        "name": setup.name,
        "mode": state.mode,
        "resume_mode": state.resume_mode,
        "revision": state.revision,
        "handshake": handshake_kind(setup.spec),
        "permit": permit(view.latest),
        "trip": state.trip and trouble(state.trip),
    }


def seen_with_dcs(view: LoopView, now: float) -> bool:
    """Only a fresh reading of the DCS's own `in_control` shows it, so a loop with no handshake never is."""
    latest, spec = view.latest, view.latest.setup.spec.handshake
    if not spec or latest.state.phase is not Phase.IDLE or now - latest.at > max(3, 3 * latest.setup.scan_s):
        return False
    return not latest.is_stale and is_granted(spec, latest.scan.in_control) is False


def policy_name(view: LoopView) -> str:
    return view.kept.policy or _folder_name(view.latest.setup.spec.policy)


@cache
def _folder_name(path: str) -> str:
    return PurePath(path).name


def trouble(finding: Finding) -> schemas.Trouble:
    return {"condition": finding.condition, "message": finding.message, "remedy": finding.remedy}


def happening(told: Event | EventFacts) -> schemas.Happening:
    return {"kind": told.kind, "subject": told.subject, "text": told.text, "who": told.who or None}


def event(stored: StoredEvent) -> schemas.Event:
    return {"id": stored.id, "at": time_text(stored.at), **happening(stored.event)}


def decision(stored: StoredDecision) -> schemas.Decision:
    setup, facts, proposal = stored.setup, stored.facts, stored.facts.proposal_in_turn
    deltas = {name: output.delta for name, output in setup.outputs.items()}
    return {
        "id": stored.id,
        **_choice(stored.at, setup.outputs, proposal, facts, stored.written),
        "mode": facts.mode,
        "inputs": named(setup.inputs, facts.inputs),
        "seen": named(setup.inputs, facts.seen or facts.inputs),
        "readbacks": named(setup.outputs, facts.readbacks),
        "steering": facts.steering,
        "observations": list(map(number, proposal.observations)) if proposal else None,
        "hold": _past_trouble(facts.hold) if facts.hold else None,
        "write_detail": stored.write_detail,
        "policy_digest": stored.digest_in_turn,
        "trial_arm": facts.turn.arm if facts.turn else None,
        "challenger_proposed": as_setpoints(deltas, facts.readbacks, facts.challenger),
        "events": list(map(happening, facts.events)),
    }


def _past_trouble(cause: Cause) -> schemas.Trouble:
    remedy = MEANINGS[Condition(cause.condition)].remedy if cause.condition in MEANINGS else ""
    return {"condition": cause.condition, "message": cause.message, "remedy": remedy}


def _status(reading: Reading) -> str:
    return reading if isinstance(reading, str) else "Good" if math.isfinite(reading) else "NotFinite"


def _inputs(moment: Moment, values: Sequence[Reading]) -> dict[str, schemas.Input]:
    constraints = moment.setup.spec.constraints
    limits = constraints.limits if constraints else {}
    targets = {target: controlled for controlled, target in moment.setup.spec.targets.items()}
    standing = {substitute.place: substitute for substitute in moment.scan.substitutes}
    return {
        name: {
            "value": number(value),
            "status": "Substitute" if place in standing and value != "Stale" else _status(value),
            "raw": None if value == "Stale" else number(moment.scan.inputs[place]),
            "substitute": _substitute(moment, standing[place]) if place in standing else None,
            "unit": spec.unit,
            "valid": spec.valid,
            "settable": spec.initial is not None,
            "target_for": targets.get(name),
            "trip_below": spec.trip_below,
            "trip_above": spec.trip_above,
            "min": limits[name].min if name in limits else None,
            "max": limits[name].max if name in limits else None,
        }
        for place, ((name, spec), value) in enumerate(zip(moment.setup.inputs, values, strict=True))
    }


def _substitute(moment: Moment, standing: Substitute) -> schemas.StandIn:
    on_bad, status = moment.setup.inputs[standing.place][1].on_bad, _status(moment.scan.inputs[standing.place])
    return {
        "cause": "OutOfRange" if status == "Good" else status,
        "until": time_text(moment.wall(standing.since + (on_bad.limit_s if on_bad else 0))),
    }


def _outputs(moment: Moment, values: Sequence[Reading]) -> dict[str, schemas.Output]:
    specs = moment.setup.spec.outputs.items()
    return {
        name: {
            "value": number(value),
            "status": _status(value),
            "unit": spec.unit,
            "range": spec.range,
            "max_move": spec.max_move,
            "values": spec.values,
            "low_limit": None if value == "Stale" else number(feedback.low_limit),
            "high_limit": None if value == "Stale" else number(feedback.high_limit),
        }
        for (name, spec), value, feedback in zip(specs, values, moment.scan.outputs, strict=True)
    }


def handshake_kind(spec: LoopSpec) -> schemas.HandshakeKind:
    return "watchdog" if spec.has_watchdog else "no_watchdog" if spec.handshake else "none"


def permit(moment: Moment) -> bool | None:
    spec, reading = moment.setup.spec, moment.scan.permit
    test = spec.handshake and spec.handshake.permit
    return matches(reading, test.accepted) if test and not isinstance(reading, str | None) else None


def _ride_through(moment: Moment) -> schemas.RideThrough | None:
    if not (interruption := moment.state.handshake.interruption):
        return None
    return {
        **trouble(interruption.cause),
        "until": time_text(moment.wall(interruption.since + moment.setup.watchdog_s)),
    }


def _last_choice(decided: Moment) -> schemas.Choice:
    return _choice(decided.at, decided.setup.spec.outputs, decided.scan.proposal, decided.decision, decided.written)


def _choice(
    at: float,
    outputs: Iterable[str],
    proposal: Proposal | ProposalFacts | None,
    made: Decision | Facts,
    written: str | None,
) -> schemas.Choice:
    return {
        "at": time_text(at),
        "verdict": made.verdict,
        "proposed": named(outputs, made.proposed) if made.proposed else None,
        "values": named(outputs, made.values) if made.values else None,
        "limits": list(made.limits),
        "value": number(proposal.value) if proposal else None,
        "written": (written or Written.UNKNOWN) if made.writes and made.writes.setpoints else None,
    }


def _recommendation(raised: Moment | None) -> schemas.Recommendation | None:
    if not (raised and (standing := raised.state.recommendation)):
        return None
    return {
        "id": standing.id,
        "values": named(raised.setup.spec.outputs, standing.values),
        "readbacks": named(raised.setup.spec.outputs, standing.readbacks),
        "proposed": named(raised.setup.spec.outputs, raised.decision.proposed) if raised.decision.proposed else None,
        "limits": list(raised.decision.limits),
        "step_test": standing.for_test,
        "raised_at": time_text(raised.at),
        "expires_at": time_text(raised.wall(standing.expires_at)),
    }


def _closed(closed: Closing, outputs: Iterable[str]) -> schemas.ClosedRecommendation:
    return {
        "id": closed.recommendation.id,
        "values": named(outputs, closed.recommendation.values),
        "at": time_text(closed.at),
        "outcome": closed.event.kind,
        "who": closed.event.who or None,
        "reason": closed.reason,
        "written": closed.written,
        "message": closed.message,
    }


def _policy(name: str, policy: Policy) -> schemas.PolicyInUse:
    return {"name": name, "kind": policy.manifest.kind, "digest": policy.digest}


def _fallback(view: LoopView) -> schemas.Fallback | None:
    if not view.fallback:
        return None
    cause = view.latest.state.motion.standby.cause
    return {**_policy(view.fallback.folder.name, view.fallback), "cause": trouble(cause) if cause else None}


def _experiment(view: LoopView) -> schemas.RunningExperiment | None:
    if not (running := view.latest.state.experiment):
        return None
    if isinstance(running, RunningStepTest):
        message = f"A step test is running. {step_test.describe(view.latest.setup, running.plan)}"
    else:
        name = policy_name(view) if running.arm is Arm.POLICY else running.plan.against
        steers = f"Policy {name} steers now" if name else "The DCS steers now, until the gateway takes the loop again"
        message = f"A trial is running, in period {running.period + 1} of {running.plan.periods}. {steers}."
    return {
        "kind": running.plan.kind,
        "started_by": running.who,
        "arm": view.latest.state.authority.arm,
        "ends_at": time_text(view.latest.wall(running.ends_at)),
        "message": message,
    }


def _challenger(view: LoopView) -> schemas.Challenger | None:
    if not view.challenger:
        return None
    proposal = proposed = None
    if decided := view.decided:
        proposal, deltas = decided.challenger, {output.name: output.delta for output in decided.setup.outputs}
        proposed = as_setpoints(deltas, [output.readback for output in decided.scan.outputs], proposal)
    return {
        **_policy(view.kept.challenger or view.challenger.folder.name, view.challenger),
        "proposed": proposed,
        "why_not": proposal.hold.message if proposal and proposal.hold else None,
    }
