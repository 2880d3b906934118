"""One loop, one scan. Live running, simulation and replay all call `decide`."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from plantgate.core import guard, steering
from plantgate.core.authority import commands, recommendations, ride_through
from plantgate.core.authority import handshake as handshakes
from plantgate.core.authority.consequences import Attempt, judge
from plantgate.core.conditions import Condition, Finding
from plantgate.core.experiments import life, trial
from plantgate.core.limits import moves, stages, travel
from plantgate.core.records import (
    WRITING_MODES,
    Arm,
    Decision,
    Event,
    EventKind,
    Mode,
    Phase,
    PolicyChanged,
    Scan,
    Verdict,
)
from plantgate.core.sensing import readback, readings
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Handshake, Motion, RunningTrial, Standby, State

_NOTHING = Decision()
_WRITTEN = (Verdict.MOVE, Verdict.APPROVED, Verdict.TRACK)
_OUTDATING = (EventKind.MODE, EventKind.STOP, EventKind.ACKNOWLEDGE, EventKind.APPROVE, EventKind.EXPERIMENT)


class Outcome(NamedTuple):
    state: State
    decision: Decision
    findings: Sequence[Finding]  # all that is wrong on this scan, worst first


def is_due(setup: Setup, state: State, now: float) -> bool:
    """Whether `decide` would use a proposal now. An approved move restarts the interval."""
    mode, decided_at = state.authority.acting_mode, state.motion.decided_at
    if mode is Mode.OFF or (mode in WRITING_MODES and state.handshake.phase is not Phase.ENGAGED):
        return False
    return decided_at is None or now - decided_at >= setup.spec.interval_s - setup.jitter_s


def decide(setup: Setup, state: State, scan: Scan) -> Outcome:
    # 1. Find what is wrong with the plant, and trip if that calls for it.
    if setup.discrete:
        state = state.but(motion=guard.after_scan(setup, stages.after_scan(setup, state.motion, scan), scan))
    survey, handshake = _sense(setup, state, scan)
    handshake, fault = ride_through.assess(setup, handshake, survey, scan)
    if isinstance(running := state.experiment, RunningTrial) and running.rests:
        fault = trial.fault_at_rest(setup, running, handshake, survey, scan)
    authority = judge(setup, state.authority, Attempt.SCAN, fault)
    if readback.settles_a_move(state.handshake.sent, scan):
        authority = judge(setup, authority, Attempt.MOVE, readback.lost_move(setup, scan))

    # 2. Do what people have asked, and take or keep the loop if the mode allows it.
    authority = recommendations.review(setup, authority, state.motion, survey, scan)
    authority, refusals = commands.obey(setup, authority, handshake.phase, survey, scan)
    authority = life.advance(setup, authority, handshake.phase, survey, scan)
    handshake = handshakes.advance(setup, handshake, authority, survey, scan)
    motion, outdated = _catch_up(state.motion, authority.events + handshake.events, scan)
    if authority is not state.authority and authority.arm is not state.authority.arm:
        motion = trial.change_over(motion, state.authority.arm, authority.arm, scan.now)
        outdated |= state.authority.arm is Arm.DCS

    # 3. Choose the setpoints: a copy of the working ones, an approved move, or a new decision inside every limit.
    decision, due = _NOTHING, not outdated and is_due(setup, state, scan.now)
    if handshake.phase is Phase.ENGAGING and not survey.hold:
        decision = moves.track(setup, survey)
    elif approved := recommendations.approved(state.authority, authority):
        decision = Decision(Verdict.APPROVED, proposed=approved, values=approved)
    elif due and (steered := steering.steer(setup, authority, handshake, motion, survey, scan)):
        motion, decision = steered
        authority = judge(setup, authority, Attempt.DECISION, None if authority.arm is Arm.DCS else decision.hold)
        if authority.mode is Mode.ADVISORY:
            authority, decision = recommendations.offer(setup, authority, motion, survey, decision, scan)
    hold = survey.fault or (survey.hold if due else None) or motion.decision_hold

    # 4. Trip if nothing steers, or if the guard says no.
    if fault := _unsteered(setup, authority, handshake, motion, survey, hold, scan.now):
        authority = judge(setup, authority, Attempt.DECISION, fault)
    setpoints = decision.values if decision.verdict in _WRITTEN and not authority.trip else None
    if setpoints and (reason := guard.veto(setup, state, authority, handshake, scan, setpoints)):
        hold, setpoints = Finding(Condition.GUARD_VETO, reason), None
        authority = judge(setup, authority, Attempt.DECISION, hold)

    # 5. Say what is to be written. With no authority left, that is at most the hand-back.
    handshake = handshakes.send(setup, handshake, authority, setpoints, scan)
    if setpoints and handshake.phase is Phase.ENGAGED:
        motion = travel.after_move(setup, motion, survey.readbacks, setpoints, scan.now)
    return _outcome(state, State(authority, handshake, motion), decision, hold, refusals, survey)


def _sense(setup: Setup, state: State, scan: Scan) -> tuple[Survey, Handshake]:
    handshake = handshakes.settle(state.handshake, scan)
    findings = [*readback.failed_write(state.handshake.sent, scan), *scan.faults]
    if readings.is_unread(scan):
        return Survey.of(findings), handshake
    inputs = readings.inputs(setup, scan, findings)
    positions = readings.positions(setup, state.motion, handshake.following, scan, findings)
    findings += handshakes.examine(setup, handshake, state.authority, scan)
    handshake, setpoints = readback.confirm(setup, handshake, positions, scan.now, findings)
    return Survey.of(findings, inputs, positions, setpoints), handshake


def _catch_up(motion: Motion, events: Sequence[Event], scan: Scan) -> tuple[Motion, bool]:
    """The motion after this scan's events, and whether they outdate a proposal that was made before them."""
    if not (events or scan.commands):
        return motion, False
    kinds, new_policy = {event.kind for event in events}, any(isinstance(c, PolicyChanged) for c in scan.commands)
    if kinds & {EventKind.MODE, EventKind.ENGAGE}:
        motion = motion.but(steered_at=scan.now)
    if new_policy or EventKind.MODE in kinds:
        motion = motion.but(steering=None, standby=Standby(), aims={})
    if motion.stepping and EventKind.EXPERIMENT_END in kinds:
        motion = motion.but(stepping=None, standby=motion.standby.but(new_turn=True))
    if EventKind.APPROVE in kinds:
        motion = motion.but(decided_at=scan.now)
    if EventKind.ACKNOWLEDGE in kinds:
        motion = motion.but(tracking=None)
    if new_policy or any((event.kind, event.subject) == (EventKind.MODE, Mode.OFF) for event in events):
        motion = motion.but(decision_hold=None)
    return motion, new_policy or not kinds.isdisjoint(_OUTDATING)


def _unsteered(
    setup: Setup,
    authority: Authority,
    handshake: Handshake,
    motion: Motion,
    survey: Survey,
    hold: Finding | None,
    now: float,
) -> Finding | None:
    """A setpoint that nothing steers must not hide behind a live heartbeat."""
    if authority.acting_mode is not Mode.AUTO:
        return recommendations.ignored(setup, authority, survey, now)
    if handshake.phase is Phase.ENGAGING or now - motion.steered_at <= setup.max_hold_s:
        return None
    cause = f". {hold.message}" if hold else ""
    return Finding(Condition.HELD_TOO_LONG, f"nothing to act on for {setup.max_hold_s:g} s{cause}")


def _outcome(
    before: State, state: State, decision: Decision, hold: Finding | None, refusals: tuple[str, ...], survey: Survey
) -> Outcome:
    """Gathers the events. A hold is one when it begins and when it ends, and not on every scan between."""
    authority, handshake, motion = state.authority, state.handshake, state.motion
    events, verdict = authority.events + handshake.events, decision.verdict
    if verdict in _WRITTEN and not (handshake.sent and handshake.sent.setpoints):
        verdict = Verdict.HOLD  # a trip came after the choice
    if (cause := motion.standby.cause) is not before.motion.standby.cause and authority.mode is before.mode:
        events += (Event(EventKind.FALLBACK, cause.condition, cause.message) if cause else Event(EventKind.FALLBACK),)
    if hold and not (motion.hold and motion.hold.condition is hold.condition):
        events += (Event(EventKind.HOLD, hold.condition, hold.message),)
        verdict = Verdict.HOLD if verdict is Verdict.NONE else verdict
    elif motion.hold and not hold:
        events += (Event(EventKind.RESUME),)
    if events or hold is not motion.hold:
        state = State(authority.but(events=()), handshake.but(events=()), motion.but(hold=hold))
    decision = replace(
        decision,
        verdict=verdict,
        writes=handshake.sent,
        hold=hold,
        events=events,
        refusals=refusals,
        turn=authority.turn,
    )
    return Outcome(state, decision, survey.faults)
