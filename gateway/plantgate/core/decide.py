"""One loop, one scan: conditions > mode > limits > approval > guard.

Live running, simulation and replay all call `decide`.
"""

from typing import NamedTuple

from msgspec.structs import replace

from plantgate.core import guard
from plantgate.core.authority import handshake, modes, recommendations
from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.limits import moves
from plantgate.core.records import (
    WRITING_MODES,
    Decision,
    EventKind,
    Mode,
    Phase,
    Proposal,
    Scan,
    State,
    Verdict,
    Writes,
)
from plantgate.core.sensing import readings as detect
from plantgate.core.setup import Setup
from plantgate.core.turn import Turn

_NOTHING = Writes()


class Outcome(NamedTuple):
    state: State
    decision: Decision
    findings: list[Finding]  # all that is wrong on this scan, worst first


def is_due(setup: Setup, state: State, now: float) -> bool:
    """Whether `decide` would use a proposal now. An approved move restarts the interval."""
    if state.mode is Mode.OFF or (state.mode in WRITING_MODES and state.phase is not Phase.ENGAGED):
        return False
    return state.decided_at is None or now - state.decided_at >= setup.spec.interval_s - setup.jitter_s


def decide(setup: Setup, state: State, scan: Scan) -> Outcome:
    turn = Turn(setup, replace(state), scan)
    handshake.settle(turn)
    if detect.examine(turn):
        handshake.watch(turn)
    modes.react(turn)
    recommendations.review(turn)
    if scan.commands:
        modes.obey(turn)
    if turn.state.mode in WRITING_MODES:
        handshake.advance(turn)

    # A proposal made for one mode or phase is not acted on in another.
    settled = turn.state.revision == state.revision + turn.repeats and turn.state.phase is state.phase
    due = settled and is_due(setup, turn.state, scan.now)
    if due and scan.proposal and not (turn.findings or turn.wait):
        _act_on(turn, scan.proposal)
    _show_hold(turn, turn.findings[0] if turn.findings else (turn.wait if due else None) or turn.state.idle)
    _limit_hold(turn)
    _guard(turn)

    if turn.state.phase is Phase.RELEASING:
        handshake.release(turn)
    if turn.writes != _NOTHING:
        turn.decision.writes = turn.state.sent = turn.writes
    return Outcome(turn.state, turn.decision, turn.findings)


def _act_on(turn: Turn, proposal: Proposal) -> None:
    state, decision = turn.state, turn.decision
    wanted = moves.observe(turn) or moves.as_setpoints(turn, proposal)
    state.decided_at = turn.scan.now
    if isinstance(wanted, Finding):
        _give_nothing(turn, wanted)
        return
    decision.proposed = wanted
    move = moves.filtered(turn, wanted)
    if isinstance(move, Finding):
        _give_nothing(turn, move)
        return

    decision.values, decision.limits = move
    state.idle, state.bad_decisions, state.steered_at = None, 0, turn.scan.now
    if state.mode is Mode.SHADOW:
        decision.verdict = Verdict.SHADOW
    elif state.mode is Mode.ADVISORY:
        decision.verdict = recommendations.offer(turn, move)
    elif moves.is_move(turn, move.values):
        decision.verdict, turn.writes.setpoints = Verdict.MOVE, move.values
    else:
        decision.verdict = Verdict.STAY


def _give_nothing(turn: Turn, why: Finding) -> None:
    state = turn.state
    state.idle, turn.decision.verdict = why, Verdict.HOLD
    if why.consequence is not Consequence.HOLD:
        state.bad_decisions += 1
        if why.consequence is Consequence.TRIP or state.bad_decisions >= turn.setup.spec.bad_scans:
            modes.trip(turn, why)


def _show_hold(turn: Turn, hold: Finding | None) -> None:
    """Tell of a hold when it begins and when it ends, not on every scan between."""
    before = turn.state.hold
    turn.state.hold = turn.decision.hold = hold
    if hold and not (before and before.condition is hold.condition):
        turn.note(EventKind.HOLD, hold.condition, hold.message)
        if turn.decision.verdict is Verdict.NONE:
            turn.decision.verdict = Verdict.HOLD
    elif before and not hold:
        turn.note(EventKind.RESUME)


def _limit_hold(turn: Turn) -> None:
    """A setpoint that nothing steers must not hide behind a live heartbeat."""
    state, max_hold_s = turn.state, turn.setup.max_hold_s
    if state.mode is Mode.AUTO and state.phase is not Phase.ENGAGING and turn.scan.now - state.steered_at > max_hold_s:
        cause = f". {state.hold.message}" if state.hold else ""
        modes.trip(turn, Finding(Condition.HELD_TOO_LONG, f"nothing to act on for {max_hold_s:g} s{cause}"))


def _guard(turn: Turn) -> None:
    if not (setpoints := turn.writes.setpoints):
        return
    if reason := guard.veto(turn.setup, turn.state, turn.scan, setpoints):
        turn.decision.verdict, turn.decision.hold = Verdict.HOLD, Finding(Condition.GUARD_VETO, reason)
        turn.writes.setpoints = None
        modes.trip(turn, turn.decision.hold)
    elif turn.state.phase is Phase.ENGAGED:
        moves.count_travel(turn, setpoints)
