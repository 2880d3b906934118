"""Find what is wrong with a scan's readings. What follows from it is for `modes` to say."""

import math

from plantgate.core.conditions import Condition, Consequence
from plantgate.core.limits.outputs import Position, allowed
from plantgate.core.records import Feedback, Reading
from plantgate.core.setup import Output
from plantgate.core.turn import Turn

TRAVEL_WINDOW_S = 60
_UNREAD = (Condition.LINK_DOWN, Condition.CHECK_FAILED, Condition.INTERNAL_ERROR)


def examine(turn: Turn) -> bool:
    """Fill in the turn's findings, inputs and positions. False if the plant could not be read at all."""
    for fault in turn.scan.faults:
        if fault.consequence is Consequence.HOLD:
            turn.wait = fault
        else:
            turn.findings.append(fault)
    if turn.findings and any(finding.condition in _UNREAD for finding in turn.findings):
        turn.state.steady = ()
        return False

    _inputs(turn)
    if turn.setup.freezable:
        _freezing(turn)
    for place, permissive in enumerate(turn.setup.spec.permissives):
        reading = turn.scan.permissives[place]
        if (value := number(turn, permissive.node, reading)) is not None and value != permissive.equals:
            turn.find(Condition.PERMISSIVE, f"{permissive.node} is {value:g}, not {permissive.equals:g}")
    if turn.state.travel:
        turn.state.travel = tuple(leg for leg in turn.state.travel if turn.scan.now - leg[1] < TRAVEL_WINDOW_S)
    for index, output in enumerate(turn.setup.outputs):
        _position(turn, index, output, turn.scan.outputs[index])
    return True


def number(turn: Turn, name: str, reading: Reading | None) -> float | None:
    """The reading if it is Good and finite. Otherwise a finding, and None."""
    if reading is None or isinstance(reading, str):
        turn.find(Condition.BAD_STATUS, f"{name} reads {reading}")
    elif not math.isfinite(reading):
        turn.find(Condition.NOT_FINITE, f"{name} reads {reading}")
    else:
        return reading
    return None


def _inputs(turn: Turn) -> None:
    for (name, spec), reading in zip(turn.setup.inputs, turn.scan.inputs, strict=True):
        if (value := number(turn, name, reading)) is None:
            continue
        turn.inputs += (value,)
        if spec.trip_above is not None and value > spec.trip_above:
            turn.find(Condition.TRIP_LIMIT, f"{name} is {value:g} {spec.unit}, above {spec.trip_above:g}")
        elif spec.trip_below is not None and value < spec.trip_below:
            turn.find(Condition.TRIP_LIMIT, f"{name} is {value:g} {spec.unit}, below {spec.trip_below:g}")
        elif not spec.valid[0] <= value <= spec.valid[1]:
            detail = f"{name} is {value:g} {spec.unit}, outside {spec.valid[0]:g} to {spec.valid[1]:g}"
            turn.find(Condition.OUT_OF_RANGE, detail)


def _freezing(turn: Turn) -> None:
    now, before, steady = turn.scan.now, turn.state.steady, []
    for place, (index, after_s) in enumerate(turn.setup.freezable):
        reading = turn.scan.inputs[index]
        since = before[place][1] if before and before[place][0] == reading else now
        steady.append((reading, since))
        if now - since >= after_s:
            turn.find(Condition.FROZEN, f"{turn.setup.inputs[index][0]} has not changed at all for {after_s:g} s")
    turn.state.steady = tuple(steady)


def _position(turn: Turn, index: int, output: Output, feedback: Feedback) -> None:
    if (readback := number(turn, output.name, feedback.readback)) is None:
        return
    at = Position(readback)
    turn.positions += (at,)
    if budget := output.spec.max_travel_per_min:
        at.travel_left = max(0, budget - sum(far for which, _, far in turn.state.travel if which == index))
    if feedback.windup_low is not None:
        at.windup_low = bool(number(turn, f"the low windup flag of {output.name}", feedback.windup_low))
    if feedback.windup_high is not None:
        at.windup_high = bool(number(turn, f"the high windup flag of {output.name}", feedback.windup_high))
    if feedback.low_limit is None and feedback.high_limit is None:
        return
    at.low_limit = _live_limit(turn, f"the low limit of {output.name}", feedback.low_limit, -math.inf)
    at.high_limit = _live_limit(turn, f"the high limit of {output.name}", feedback.high_limit, math.inf)
    if not allowed(output, at):
        detail = f"the operator's limits on {output.name} are {at.low_limit:g} to {at.high_limit:g} {output.spec.unit}"
        turn.find(Condition.NO_ALLOWED_VALUE, detail)


def _live_limit(turn: Turn, name: str, reading: Reading | None, absent: float) -> float:
    value = None if reading is None else number(turn, name, reading)
    return absent if value is None else value
