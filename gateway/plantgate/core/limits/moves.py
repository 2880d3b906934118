"""From a proposal to setpoints that every limit and constraint allows."""

import math

from plantgate.core.conditions import Condition, Finding
from plantgate.core.constraints.observer import Tracking
from plantgate.core.limits.outputs import choices, limit, stay
from plantgate.core.records import Decision, Mode, Phase, Proposal, Scan, Values, Verdict
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Handshake, Motion

_VERDICTS = {Mode.SHADOW: Verdict.SHADOW, Mode.ADVISORY: Verdict.RECOMMEND, Mode.AUTO: Verdict.MOVE}


def track(setup: Setup, survey: Survey) -> Decision:
    """Copy the working setpoints to the remote ones, so that the grant makes no bump."""
    copies = map(stay, setup.outputs, survey.positions)
    return Decision(Verdict.TRACK, values=tuple(value for value in copies if value is not None))


def steer(
    setup: Setup, mode: Mode, handshake: Handshake, motion: Motion, survey: Survey, scan: Scan
) -> tuple[Motion, Decision]:
    """One decision, on a scan that has a proposal and nothing wrong."""
    assert scan.proposal
    tracking, mismatch = _observe(setup, handshake, motion, survey, scan.now)
    wanted = mismatch or _as_setpoints(setup, survey, scan.proposal)
    if isinstance(wanted, Finding):
        decision = Decision(Verdict.HOLD, hold=wanted)
    else:
        decision = limited(setup, tracking, survey, wanted, _VERDICTS[mode])
    if decision.verdict is Verdict.MOVE and not is_move(setup, survey, decision.values):
        decision = Decision(Verdict.STAY, None, decision.proposed, decision.values, decision.limits)
    steered_at = motion.steered_at if decision.hold else scan.now
    return motion.but(
        decided_at=scan.now, steered_at=steered_at, decision_hold=decision.hold, tracking=tracking
    ), decision


def limited(setup: Setup, tracking: Tracking | None, survey: Survey, wanted: Values, verdict: Verdict) -> Decision:
    """The allowed setpoints nearest to the wanted ones, under this verdict, or else a hold."""
    values: Values = ()
    limits: tuple[str, ...] = ()
    for output, at, setpoint in zip(setup.outputs, survey.positions, wanted, strict=True):
        value, bit = limit(output, at, setpoint)
        if value is None:
            hold = Finding(Condition.NO_ALLOWED_VALUE, f"the node of {output.name} can hold no value within reach")
            return Decision(Verdict.HOLD, proposed=wanted, hold=hold)
        values += (value,)
        if bit:
            limits += tuple(f"{output.name}.{name}" for name in bit)
    if not setup.lookahead:
        return Decision(verdict, None, wanted, values, limits)
    safe = setup.lookahead.restrain(
        tracking or Tracking(),
        _measured(setup, survey),
        survey.readbacks,
        values,
        [choices(output, at) for output, at in zip(setup.outputs, survey.positions, strict=True)],
        [output.encoding.around for output in setup.outputs],
    )
    if safe.values is None:
        hold = Finding(Condition.HISTORY_SHORT if safe.wait else Condition.NO_SAFE_MOVE, safe.why_not)
        return Decision(Verdict.HOLD, proposed=wanted, hold=hold)
    return Decision(verdict, None, wanted, safe.values, limits + safe.bit)


def is_move(setup: Setup, survey: Survey, values: Values | None) -> bool:
    return values != tuple(map(stay, setup.outputs, survey.positions))


def _as_setpoints(setup: Setup, survey: Survey, proposal: Proposal) -> Values | Finding:
    if proposal.hold:
        return proposal.hold
    outputs = setup.outputs
    if len(proposal.actions) != len(outputs):
        return Finding(Condition.POLICY_INVALID, f"it gave {len(proposal.actions)} actions for {len(outputs)} outputs")
    wanted = []
    for output, at, action in zip(outputs, survey.positions, proposal.actions, strict=True):
        wanted.append(at.readback + action if output.delta else action)
        # Before any comparison: min and max turn NaN into a full move.
        if not math.isfinite(wanted[-1]):
            return Finding(Condition.POLICY_INVALID, f"it gave {action} for {output.name}")
    return tuple(wanted)


def _observe(
    setup: Setup, handshake: Handshake, motion: Motion, survey: Survey, now: float
) -> tuple[Tracking | None, Finding | None]:
    """Show this decision's measurements to the constraint model, which may find that it no longer fits."""
    if not (lookahead := setup.lookahead):
        return None, None
    own_moves = (
        handshake.phase is Phase.ENGAGED
        and motion.decided_at is not None
        and motion.decided_at > handshake.requested_at
    )
    measured = _measured(setup, survey)
    tracking, mismatch = lookahead.observe(motion.tracking or Tracking(), now, measured, survey.readbacks, own_moves)
    return tracking, Finding(Condition.MODEL_MISMATCH, mismatch) if mismatch else None


def _measured(setup: Setup, survey: Survey) -> dict[str, float]:
    return dict(zip(setup.spec.inputs, survey.inputs, strict=True))
