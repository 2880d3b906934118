"""Advisory mode: a recommendation stands unchanged until it is answered, expires, or the plant makes it wrong."""

from plantgate.core.conditions import Finding
from plantgate.core.limits.moves import Filtered, filtered, is_move
from plantgate.core.records import Approve, EventKind, Recommendation, Reject, Verdict
from plantgate.core.turn import Turn

_DRIFT_SHARE = 0.05  # of an input's valid range
_REVERSAL = 3  # trivial moves; less than that, the other way, is noise
GONE = "That recommendation is no longer open: it was answered, expired or withdrawn."


def offer(turn: Turn, move: Filtered) -> Verdict:
    state, now, outputs = turn.state, turn.scan.now, turn.setup.outputs
    steps = [value - at.readback for value, at in zip(move.values, turn.positions, strict=True)]
    if standing := state.recommendation:
        if not any(
            step * (value - before) < 0 and abs(step) >= min(_REVERSAL * output.trivial, output.spec.max_move / 2)
            for output, step, value, before in zip(outputs, steps, standing.values, standing.readbacks, strict=True)
        ):
            return Verdict.WAIT
        withdraw(turn, "The policy now asks for a move the other way.")
    worthwhile = any(abs(step) >= output.trivial for output, step in zip(outputs, steps, strict=True))
    returning = any(name.endswith(".ramp_back") for name in move.limits)
    if not (is_move(turn, move.values) and (worthwhile or returning)):
        return Verdict.STAY
    name = f"{turn.setup.name}.{turn.scan.nonce:012x}"
    expires_at = now + turn.setup.spec.recommendation_ttl_s
    state.recommendation = Recommendation(name, move.values, turn.readbacks, turn.inputs, now, expires_at)
    turn.note(EventKind.RECOMMEND, name, _describe(turn, state.recommendation))
    return Verdict.RECOMMEND


def review(turn: Turn) -> None:
    """Every scan, before any answer: drop a recommendation that has had its time or lost its grounds."""
    if not (standing := turn.state.recommendation):
        return
    if turn.scan.now >= standing.expires_at:
        turn.state.recommendation = None
        turn.note(EventKind.EXPIRE, standing.id, "Nobody answered in time.")
    elif not turn.findings and (reason := _overtaken(turn, standing)):
        withdraw(turn, reason)


def withdraw(turn: Turn, reason: str) -> None:
    if standing := turn.state.recommendation:
        turn.state.recommendation = None
        turn.note(EventKind.WITHDRAW, standing.id, reason)


def approve(turn: Turn, command: Approve) -> str:
    """Write exactly the approved values, or say why not."""
    standing = turn.state.recommendation
    if not standing or standing.id != command.id:
        return _why_gone(turn, command.id)
    if obstacle := (turn.findings[0] if turn.findings else turn.wait):
        return obstacle.message
    turn.state.recommendation = None
    turn.state.decided_at = turn.scan.now
    turn.decision.verdict = Verdict.APPROVED
    turn.decision.proposed = turn.decision.values = turn.writes.setpoints = standing.values
    turn.note(EventKind.APPROVE, standing.id, _describe(turn, standing), command.who)
    return ""


def reject(turn: Turn, command: Reject) -> str:
    standing = turn.state.recommendation
    if not standing or standing.id != command.id:
        return _why_gone(turn, command.id)
    turn.state.recommendation = None
    turn.note(EventKind.REJECT, standing.id, command.reason, command.who)
    return ""


def _overtaken(turn: Turn, standing: Recommendation) -> str:
    for (name, spec), before, now in zip(turn.setup.inputs, standing.inputs, turn.inputs, strict=True):
        # A value that the gateway holds has no noise: any change to it is meant.
        usual = _DRIFT_SHARE * (spec.valid[1] - spec.valid[0]) if spec.node else 0
        if abs(now - before) > (spec.recommendation_drift or usual):
            return f"{name} moved from {before:.4g} to {now:.4g} {spec.unit}."
    for output, before, now in zip(turn.setup.outputs, standing.readbacks, turn.readbacks, strict=True):
        if abs(now - before) > output.tolerance:
            return f"{output.name} moved from {before:.4g} to {now:.4g} {output.spec.unit}."
    if not any(isinstance(command, Approve) and command.id == standing.id for command in turn.scan.commands):
        return ""  # limits that flicker with noise must not take it from under a reader's eyes
    again = filtered(turn, standing.values)
    if isinstance(again, Finding):
        return again.message
    return "" if again.values == standing.values else f"The limits no longer allow it ({', '.join(again.limits)})."


def _why_gone(turn: Turn, name: str) -> str:
    for event in turn.decision.events:
        if event.subject == name and event.kind in (EventKind.WITHDRAW, EventKind.EXPIRE):
            return f"That recommendation is no longer open. {event.text}"
    return GONE


def _describe(turn: Turn, standing: Recommendation) -> str:
    return ", ".join(
        f"{output.name} {before:.4g} to {value:.4g} {output.spec.unit}"
        for output, before, value in zip(turn.setup.outputs, standing.readbacks, standing.values, strict=True)
    )
