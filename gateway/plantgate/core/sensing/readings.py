"""Find what is wrong with a scan's readings. What follows from it is for `authority.consequences` to say.

Each function returns the values that it could use, and adds what it could not to the scan's list of findings.
"""

import math
from collections.abc import Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.limits import stages, travel
from plantgate.core.limits.outputs import Position, allowed
from plantgate.core.records import Feedback, Reading, Scan, Values, with_substitutes
from plantgate.core.sensing import words
from plantgate.core.setup import Output, Setup
from plantgate.core.state import Following, Motion

_NO_NUMBER = 1e30  # some systems mark a missing value so, and its powers would overflow
_UNREAD = (Condition.LINK_DOWN, Condition.CHECK_FAILED, Condition.INTERNAL_ERROR)


class Survey(Struct, frozen=True):
    """What one scan shows of the plant. The values are complete only while there is no fault."""

    faults: Sequence[Finding]  # worst first
    fault: Finding | None  # the worst
    hold: Finding | None  # why this is no scan to move on: that fault, or else something to wait for
    inputs: Values
    positions: tuple[Position, ...]
    setpoints: Values  # as well as they are known: a read-back may be rounded

    @classmethod
    def of(
        cls, findings: list[Finding], inputs: Values = (), positions: tuple[Position, ...] = (), setpoints: Values = ()
    ) -> Self:
        if not findings:
            return cls((), None, None, inputs, positions, setpoints)
        faults = [finding for finding in findings if finding.consequence is not Consequence.HOLD]
        faults.sort(key=lambda finding: not finding.is_grave)
        fault = faults[0] if faults else None
        return cls(faults, fault, fault or findings[-1], inputs, positions, setpoints)

    @property
    def readbacks(self) -> Values:
        return tuple([at.readback for at in self.positions])


def is_unread(scan: Scan) -> bool:
    return bool(scan.faults) and any(fault.condition in _UNREAD for fault in scan.faults)


def number(name: str, reading: Reading | None, findings: list[Finding]) -> float | None:
    """The reading, if it is Good and finite."""
    if reading is None or isinstance(reading, str):
        findings.append(Finding(Condition.BAD_STATUS, f"{name} reads {reading}"))
    elif not abs(reading) < _NO_NUMBER:
        findings.append(Finding(Condition.NOT_FINITE, f"{name} reads {reading}"))
    else:
        return reading
    return None


def inputs(setup: Setup, scan: Scan, findings: list[Finding]) -> Values:
    """As read, or as substituted, and never as filtered."""
    values: Values = ()
    judged = with_substitutes(scan.inputs, scan.substitutes) if scan.substitutes else scan.inputs
    for (name, spec), reading in zip(setup.inputs, judged, strict=True):
        if (value := number(name, reading, findings)) is None:
            continue
        values += (value,)
        if spec.trip_above is not None and value > spec.trip_above:
            condition, where = Condition.TRIP_LIMIT, f"above {spec.trip_above:g}"
        elif spec.trip_below is not None and value < spec.trip_below:
            condition, where = Condition.TRIP_LIMIT, f"below {spec.trip_below:g}"
        elif not spec.valid[0] <= value <= spec.valid[1]:
            condition, where = Condition.OUT_OF_RANGE, f"outside {spec.valid[0]:g} to {spec.valid[1]:g}"
        else:
            continue
        findings.append(Finding(condition, f"{name} is {value:g} {spec.unit}, {where}"))
    if scan.seen and len(values) == len(judged):  # a formula may have no result over filtered values alone
        for name, reading in zip(setup.spec.inputs, scan.seen, strict=True):
            number(name, reading, findings)
    return values


def positions(
    setup: Setup, motion: Motion, following: Following, scan: Scan, findings: list[Finding]
) -> tuple[Position, ...]:
    """Where each output stands, and whether the permissives let it move at all."""
    for permissive, reading in zip(setup.spec.permissives, scan.permissives, strict=True):
        if not words.matches(reading, permissive.accepted) and words.is_good(permissive.node, reading, findings):
            findings.append(Finding(Condition.PERMISSIVE, words.failure(permissive, reading)))
    found: tuple[Position, ...] = ()
    for index, (output, feedback) in enumerate(zip(setup.outputs, scan.outputs, strict=True)):
        if (readback := number(output.name, feedback.readback, findings)) is None:
            continue
        at = _position(output, readback, feedback, travel.left(output, index, motion.travel, scan.now), findings)
        if output.stages:
            stage = stages.shown(output, readback)
            at = replace(at, readback=stage, timers=stages.timers(setup, index, motion, following, stage, scan.now))
        found += (at,)
    return found


def _position(
    output: Output, readback: float, feedback: Feedback, travel_left: float, findings: list[Finding]
) -> Position:
    def live(what: str, reading: Reading | None, absent: float) -> float:
        value = None if reading is None else number(f"the {what} of {output.name}", reading, findings)
        return absent if value is None else value

    if feedback.low_limit is feedback.high_limit is feedback.windup_low is feedback.windup_high is None:
        return Position(readback, travel_left=travel_left)
    windup = (
        bool(live("low windup flag", feedback.windup_low, 0)),
        bool(live("high windup flag", feedback.windup_high, 0)),
    )
    low, high = live("low limit", feedback.low_limit, -math.inf), live("high limit", feedback.high_limit, math.inf)
    at = Position(readback, low, high, *windup, travel_left)
    if not allowed(output, at):
        detail = f"the operator's limits on {output.name} are {low:g} to {output.with_unit(f'{high:g}')}"
        findings.append(Finding(Condition.NO_ALLOWED_VALUE, detail))
    return at
