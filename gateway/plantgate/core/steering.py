"""One decision: whose proposal counts, and what becomes of it. Standing still is judged like any other proposal."""

import math

from msgspec.structs import replace

from plantgate.core.authority.consequences import fall_back
from plantgate.core.conditions import Condition, Finding
from plantgate.core.experiments import step_test
from plantgate.core.limits import moves, stages
from plantgate.core.records import WRITING_MODES, Arm, Decision, Mode, Phase, Proposal, Scan, Steering, Values, Verdict
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Handshake, Motion, Standby

_VERDICTS = {Mode.SHADOW: Verdict.SHADOW, Mode.ADVISORY: Verdict.RECOMMEND, Mode.AUTO: Verdict.MOVE}
_EASING = 0.8  # of the step between two policies' setpoints, what is left at each further decision
_UNASKED = Finding(Condition.POLICY_TIMEOUT, "it was not asked")


def steer(
    setup: Setup, authority: Authority, handshake: Handshake, motion: Motion, survey: Survey, scan: Scan
) -> tuple[Motion, Decision] | None:
    """Once a decision is due. None puts it off to a later scan."""
    mode, test = authority.acting_mode, authority.step_test
    ramping, guarded = handshake.following.ramping, setup.lookahead and mode in WRITING_MODES
    waiting = ramping or survey.hold or not scan.proposal
    if survey.fault or scan.faults or scan.deferred or handshake.interruption or (waiting and not (guarded or ramping)):
        return None
    own_moves = handshake.phase is Phase.ENGAGED and handshake.requested_at < _or_never(motion.decided_at)
    tracking, mismatch = moves.observe(setup, motion.tracking, survey, scan.now, own_moves, test is not None)
    standby = motion.standby
    if mismatch:
        decision = Decision(Verdict.HOLD, hold=mismatch)
    elif waiting:
        # The last write is on its way, or the proposal is a scan late. Only a constraint cannot wait for that.
        coming = handshake.following.expected or survey.setpoints
        decision = moves.limited(setup, tracking, survey, coming, Steering.FILTER)
        # The filter sees an output that is outside its limits as already on its way back, so that move must be made.
        pressed = moves.is_pressed(setup, decision) or (moves.is_returning(decision) and not ramping)
        crossing = guarded and (pressed or moves.must_move(setup, tracking, survey))
        if not (_is_stuck(decision) or (crossing and decision.values not in (None, coming))):
            if ramping:  # the last move is still being made, so this is no hold
                carried_on = motion.but(decided_at=scan.now, steered_at=scan.now, tracking=tracking)
                return carried_on, Decision(Verdict.WAIT, steering=motion.steering)
            late = scan.now - _or_never(motion.decided_at) >= 2 * setup.spec.interval_s - setup.jitter_s
            return (motion.but(decided_at=scan.now, tracking=tracking), Decision(Verdict.HOLD)) if late else None
    else:
        standby, steering, wanted = _choose(setup, authority, motion, survey, scan)
        if test:
            stepping, steering, wanted = step_test.wanted(setup, test, motion, survey, scan.now, steering, wanted)
        if not isinstance(wanted, Finding):
            decision = moves.limited(setup, tracking, survey, wanted, steering)
            motion = motion.but(aims=stages.aims(setup, wanted)) if setup.discrete else motion
        elif guarded:
            staying = moves.limited(setup, tracking, survey, survey.setpoints, Steering.FILTER)
            decision = replace(staying, proposed=None, hold=staying.hold if _is_stuck(staying) else wanted)
        else:
            decision = Decision(Verdict.HOLD, hold=wanted)
        if test:
            motion = motion.but(stepping=step_test.after(setup, test, stepping, decision))

    decision = _with_verdict(setup, mode, survey, decision)
    steered = decision.verdict is not Verdict.HOLD
    return motion.but(
        decided_at=scan.now,
        steered_at=scan.now if steered else motion.steered_at,
        decision_hold=decision.hold,
        steering=decision.steering,
        standby=standby,
        tracking=tracking,
    ), decision


def _is_stuck(decision: Decision) -> bool:
    """Whether no move is allowed, or none is safe. A policy's silence must not hide that."""
    hold = decision.hold
    return hold is not None and (hold.is_grave or hold.condition is Condition.NO_ALLOWED_VALUE)


def _with_verdict(setup: Setup, mode: Mode, survey: Survey, decision: Decision) -> Decision:
    if not decision.values:
        return decision
    if mode is Mode.SHADOW:
        return replace(decision, verdict=Verdict.SHADOW, steering=None)
    if (mode is Mode.ADVISORY and not decision.hold) or moves.is_move(setup, survey, decision):
        return replace(decision, verdict=_VERDICTS[mode])
    return (
        replace(decision, verdict=Verdict.HOLD, values=None)
        if decision.hold
        else replace(decision, verdict=Verdict.STAY)
    )


def _choose(
    setup: Setup, authority: Authority, motion: Motion, survey: Survey, scan: Scan
) -> tuple[Standby, Steering, Values | Finding]:
    standby, steering, proposal, deltas = motion.standby, Steering.POLICY, scan.proposal, setup.deltas
    if (turn := authority.turn) and turn.arm is Arm.RIVAL:
        proposal, deltas = scan.rival, turn.plan.deltas
    wanted = _as_setpoints(setup, motion, survey, proposal, deltas)
    if not (authority.wants_the_loop and (setup.fallback_deltas or standby.new_turn or standby.offsets)):
        return standby, steering, wanted
    if setup.fallback_deltas:
        standby = fall_back(standby, wanted if isinstance(wanted, Finding) else None, scan.cycling)
    if standby.cause and isinstance(
        spare := _as_setpoints(setup, motion, survey, scan.fallback, setup.fallback_deltas), tuple
    ):
        steering, deltas, wanted = Steering.FALLBACK, setup.fallback_deltas, spare
    if isinstance(wanted, Finding):
        return standby.but(offsets=(), new_turn=standby.new_turn or bool(standby.offsets)), steering, wanted
    standby = standby.but(new_turn=False)
    if all(deltas):
        return standby.but(offsets=()), steering, wanted
    # A policy that gives setpoints takes over from where the other left them, and eases towards its own.
    last = Steering.POLICY if motion.steering is Steering.TEST else motion.steering
    if last in (steering, None) and not motion.standby.new_turn:
        offsets = tuple(offset * _EASING for offset in standby.offsets)
    else:
        steps = zip(setup.outputs, deltas, survey.setpoints, wanted, strict=True)
        offsets = tuple(0 if delta or output.stages else now - value for output, delta, now, value in steps)
    if all(abs(offset) <= output.tolerance for offset, output in zip(offsets, setup.outputs, strict=False)):
        return standby.but(offsets=()), steering, wanted
    eased = tuple(value + offset for value, offset in zip(wanted, offsets, strict=True))
    return standby.but(offsets=offsets), steering, eased


def _as_setpoints(
    setup: Setup, motion: Motion, survey: Survey, proposal: Proposal | None, deltas: tuple[bool, ...]
) -> Values | Finding:
    if not proposal or proposal.hold:
        return (proposal and proposal.hold) or _UNASKED
    if len(proposal.actions) != len(deltas):
        return Finding(Condition.POLICY_INVALID, f"it gave {len(proposal.actions)} actions for {len(deltas)} outputs")
    wanted = []
    for output, setpoint, action, delta in zip(setup.outputs, survey.setpoints, proposal.actions, deltas, strict=True):
        if delta and output.stages:
            wanted.append(stages.moved(output, setpoint, action, motion))
        else:
            wanted.append(setpoint + action if delta else action)
        # Before any comparison: min and max turn NaN into a full move.
        if not math.isfinite(wanted[-1]):
            return Finding(Condition.POLICY_INVALID, f"it gave {action} for {output.name}")
    return tuple(wanted)


def _or_never(at: float | None) -> float:
    return -math.inf if at is None else at
