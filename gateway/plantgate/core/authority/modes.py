"""Who may change a loop's mode, and when.

Only a person's `SetMode` raises it, and only on a scan with nothing wrong and no trip latched. Anything may lower it,
and a lowering is never refused. A command is void if a later one in the same scan takes away the authority it needs.
"""

from collections.abc import Iterable

from plantgate.core.authority import recommendations
from plantgate.core.authority.handshake import hand_back
from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.records import (
    WRITING_MODES,
    Acknowledge,
    AnyCommand,
    Approve,
    EventKind,
    Mode,
    Phase,
    Reject,
    SetMode,
    Stop,
)
from plantgate.core.turn import Turn

_VOID = "A later command lowered the mode first."


def lowers(commands: Iterable[AnyCommand], mode: Mode) -> bool:
    """Whether any of the commands would take a loop out of `mode`, downwards."""
    return any(
        Mode.SHADOW.below(mode) if isinstance(command, Stop) else command.mode.below(mode)
        for command in commands
        if isinstance(command, Stop | SetMode)
    )


def react(turn: Turn) -> None:
    """Trip on a finding that calls for it, at once or after enough bad scans."""
    state = turn.state
    state.bad_scans = state.bad_scans + 1 if turn.findings else 0
    if turn.findings:
        turn.findings.sort(key=lambda finding: finding.consequence is not Consequence.TRIP)
        worst = turn.findings[0]
        if worst.consequence is Consequence.TRIP or state.bad_scans >= turn.setup.spec.bad_scans:
            trip(turn, worst)
    # The scans between moves are quicker, and would end each run of bad scans while no move ever landed.
    if state.lost_moves >= turn.setup.spec.bad_scans:
        trip(turn, Finding(Condition.SCAN_LATE, f"{state.lost_moves} moves in a row were too late to be made"))


def trip(turn: Turn, finding: Finding) -> None:
    if turn.state.mode in WRITING_MODES:
        turn.state.trip = finding
        turn.note(EventKind.TRIP, finding.condition, finding.message)
        _enter(turn, Mode.SHADOW, "The loop tripped.")


def obey(turn: Turn) -> None:
    commands = turn.scan.commands
    for place, command in enumerate(commands):
        later = commands[place + 1 :]
        if isinstance(command, SetMode):
            refusal = _set_mode(turn, command, later)
        elif isinstance(command, Stop):
            refusal = _stop(turn, command)
        elif isinstance(command, Acknowledge):
            refusal = _acknowledge(turn, command)
        elif isinstance(command, Approve):
            refusal = _VOID if lowers(later, Mode.ADVISORY) else recommendations.approve(turn, command)
        elif isinstance(command, Reject):
            refusal = recommendations.reject(turn, command)
        else:
            refusal = _forget_policy(turn)
        turn.decision.refusals += (refusal,)
        if refusal:
            turn.note(EventKind.REFUSE, str(command.__struct_config__.tag), refusal, command.who)


def _set_mode(turn: Turn, command: SetMode, later: Iterable[AnyCommand]) -> str:
    state = turn.state
    if state.mode.below(command.mode):
        if lowers(later, command.mode):
            return _VOID
        if command.expected_revision not in (None, state.revision):
            return f"The loop has changed since revision {command.expected_revision}. Look at it again."
        if command.mode in WRITING_MODES and (obstacle := _obstacle(turn)):
            return obstacle
    if command.mode is not state.mode:
        _enter(turn, command.mode, command.reason, command.who)
    else:
        state.revision += 1  # which voids a raise prepared before this command
        turn.repeats += 1
    return ""


def _obstacle(turn: Turn) -> str:
    if turn.state.trip:
        return f"The loop has tripped. {turn.state.trip.message} Acknowledge the trip first."
    if turn.findings:
        return f"{turn.findings[0].message} {turn.findings[0].remedy}"
    if turn.state.phase is Phase.IDLE and turn.scan.in_control:
        other = Finding(Condition.OTHER_WRITER, "in_control is already true")
        return f"{other.message} {other.remedy}"
    return ""


def _stop(turn: Turn, command: Stop) -> str:
    turn.note(EventKind.STOP, text=command.reason, who=command.who)
    if turn.state.mode in WRITING_MODES:
        _enter(turn, Mode.SHADOW, command.reason or "Stop all.", command.who)
    else:
        turn.state.revision += 1  # which voids a raise prepared before the stop
    return ""


def _acknowledge(turn: Turn, command: Acknowledge) -> str:
    state = turn.state
    if not state.trip:
        return "There is no trip to acknowledge."
    if any(event.kind is EventKind.TRIP for event in turn.decision.events):
        return f"The loop has only just tripped. {state.trip.message}"
    if unrecorded := next((f for f in turn.findings if f.condition is Condition.JOURNAL_FAILED), None):
        return f"{unrecorded.message} {unrecorded.remedy}"
    turn.note(EventKind.ACKNOWLEDGE, state.trip.condition, who=command.who)
    state.trip = state.tracking = None
    state.revision += 1
    return ""


def _forget_policy(turn: Turn) -> str:
    recommendations.withdraw(turn, "The policy changed.")
    turn.state.idle, turn.state.bad_decisions = None, 0
    turn.state.revision += 1
    return ""


def _enter(turn: Turn, mode: Mode, reason: str, who: str = "") -> None:
    state = turn.state
    state.mode, state.steered_at, state.bad_decisions, state.lost_moves = mode, turn.scan.now, 0, 0
    state.revision += 1
    turn.note(EventKind.MODE, mode, reason, who)
    recommendations.withdraw(turn, f"The mode changed to {mode}.")
    if mode not in WRITING_MODES:
        hand_back(turn)
    if mode is Mode.OFF:
        state.idle = None
