"""The last word on a setpoint write. It shapes nothing, and shares no code with `limits` or `sensing`.

It only says no, and why.
"""

import math
from collections.abc import Collection

from plantgate.config.handshake import HandshakeSpec
from plantgate.config.values import Span, Word
from plantgate.core.records import (
    WRITING_MODES,
    Approve,
    Arm,
    Feedback,
    Mode,
    Phase,
    Reading,
    Scan,
    Substitute,
    Text,
    Values,
    WordReading,
    Written,
)
from plantgate.core.setup import Output, Setup
from plantgate.core.state import Authority, Handshake, Motion, State, Switching

_ROUNDING = 1e-9  # sums of travel are not exact, nor are the steps between stages
_PADDING = " \0"
_SPARE_STARTS = 20  # remembered beyond the limit, which a reload may raise


def veto(setup: Setup, before: State, authority: Authority, handshake: Handshake, scan: Scan, setpoints: Values) -> str:
    """Why these setpoints must not be written, or nothing. `before` is the state in which the scan began."""
    moving = handshake.phase is Phase.ENGAGED
    if authority.mode not in WRITING_MODES or authority.trip or not (moving or handshake.phase is Phase.ENGAGING):
        return "the loop has no authority"
    if authority.arm is Arm.DCS:
        return "a trial has given this period to the DCS"
    if (
        moving
        and setup.spec.handshake
        and (handshake.interruption or scan.now - handshake.heartbeat.landed_at >= setup.watchdog_s)
    ):
        return "the DCS may have let go"
    if reason := _veto_data(setup, scan) or (moving and _veto_move(setup, before, authority.mode, scan, setpoints)):
        return reason
    for index, (output, feedback, value) in enumerate(zip(setup.outputs, scan.outputs, setpoints, strict=True)):
        travelled = 0.0
        for which, at, far in before.motion.travel:
            travelled += far if which == index and scan.now - at < 60 else 0
        reason = _veto_value(output, feedback, value, travelled, may_move=moving)
        if output.spec.values and not reason:
            reason = _veto_switch(output, before.motion.guard_switchings.get(output.name), value, scan.now)
        if reason:
            return f"{output.name} = {value:g} {reason}"
    return ""


def after_scan(setup: Setup, motion: Motion, scan: Scan) -> Motion:
    """The guard counts the changes of discrete outputs for itself, so that it does not rest on the limits' count."""
    for output, feedback in zip(setup.outputs, scan.outputs, strict=True):
        known, stage = motion.guard_switchings.get(output.name), _stage_of(output, feedback.readback)
        if stage is None or (known and known.stage == stage):
            continue
        seen = Switching(stage)
        if known:
            starts = (*known.starts, scan.now) if stage > known.stage else known.starts
            starts = starts[-(output.spec.max_starts_per_hour or 0) - _SPARE_STARTS :]
            seen = Switching(stage, scan.now, tuple(at for at in starts if scan.now - at < 3600))
        motion = motion.but(guard_switchings=motion.guard_switchings | {output.name: seen})
    return motion


def _stage_of(output: Output, readback: Reading) -> float | None:
    for stage in output.spec.values or ():
        if not isinstance(readback, str) and abs(readback - stage) <= output.tolerance:
            return stage
    return None


def _veto_switch(output: Output, known: Switching | None, value: float, now: float) -> str:
    spec = output.spec
    if not known or value == known.stage:
        return ""
    if known.changed_at is not None and now - known.changed_at < (spec.min_dwell_s or 0):
        return "comes less than min_dwell_s after the last change"
    if value > known.stage and sum(now - at < 3600 for at in known.starts) >= (spec.max_starts_per_hour or math.inf):
        return "is a start beyond max_starts_per_hour"
    return ""


def _veto_data(setup: Setup, scan: Scan) -> str:
    if scan.faults:
        return "the plant's data is not fresh"
    if scan.written is Written.REFUSED or scan.written is Written.UNKNOWN:
        return "the last write failed"
    if (handshake := setup.spec.handshake) and (reason := _veto_handshake(handshake, scan)):
        return reason
    if scan.seen and any(isinstance(value, str) or not math.isfinite(value) for value in scan.seen):
        return "a filtered input is not a number"
    inputs = list(scan.inputs)
    for substitute in scan.substitutes:
        if not _is_named(setup, scan, substitute):
            return f"the site file names no such substitute for {setup.names[substitute.place]}"
        inputs[substitute.place] = substitute.value
    for (name, spec), reading in zip(setup.inputs, inputs, strict=True):
        if isinstance(reading, str) or not spec.valid[0] <= reading <= spec.valid[1]:
            return f"{name} is not Good and valid"
        if (spec.trip_above is not None and reading > spec.trip_above) or (
            spec.trip_below is not None and reading < spec.trip_below
        ):
            return f"{name} is past its trip limit"
    for permissive, state in zip(setup.spec.permissives, scan.permissives, strict=True):
        if not _is_one_of(state, permissive.accepted):
            return f"the permissive {permissive.node} is not met"
    return ""


def _veto_handshake(spec: HandshakeSpec, scan: Scan) -> str:
    if any(isinstance(reading, str) for reading in (*scan.in_control, scan.heartbeat)):
        return "the handshake cannot be read"
    for tag, reading in zip(spec.mode_tags, scan.modes, strict=True):
        if not tag.is_flag if isinstance(reading, str) else tag.is_flag and not _is_one_of(reading, (0, 1)):
            return "the handshake cannot be read"
    return "the permit is off" if spec.permit and not _is_one_of(scan.permit, spec.permit.accepted) else ""


def _is_one_of(reading: WordReading | None, words: Collection[Word]) -> bool:
    """The sensing makes the same comparison. A fault in one of the two must not get past the other."""
    if not isinstance(reading, Text):
        return not isinstance(reading, str) and reading in words
    texts = [word.casefold().strip(_PADDING) for word in words if isinstance(word, str)]
    return reading.text.casefold().strip(_PADDING) in texts or reading.number in words


def _is_named(setup: Setup, scan: Scan, substitute: Substitute) -> bool:
    """Only for an input that has failed, with the value that is stated, and within the time that is stated."""
    spec, reading = setup.inputs[substitute.place][1], scan.inputs[substitute.place]
    if not spec.on_bad or (not isinstance(reading, str) and spec.valid[0] <= reading <= spec.valid[1]):
        return False
    age_s = scan.now - substitute.since
    if spec.on_bad.keep_last_s:
        return 0 <= age_s < spec.on_bad.keep_last_s
    return substitute.value == spec.on_bad.value and 0 <= age_s < (spec.on_bad.for_s or 0)


def _veto_move(setup: Setup, before: State, mode: Mode, scan: Scan, setpoints: Values) -> str:
    tests = setup.spec.handshake.in_control if setup.spec.handshake else ()
    if not all(_is_one_of(reading, test.accepted) for test, reading in zip(tests, scan.in_control, strict=True)):
        return "the DCS is not following"
    moved_at = before.motion.moved_at
    if moved_at is not None and scan.now - moved_at < setup.spec.interval_s - setup.jitter_s:
        return "the last move was less than an interval ago"
    if mode is Mode.ADVISORY and not (
        (offered := before.authority.recommendation)
        and offered.values == setpoints
        and scan.now < offered.expires_at
        and any(isinstance(command, Approve) and command.id == offered.id for command in scan.commands)
    ):
        return "nobody has approved these values"
    return ""


def _veto_value(output: Output, feedback: Feedback, value: float, travelled: float, *, may_move: bool) -> str:
    spec, working = output.spec, feedback.readback
    low = spec.range[0] if feedback.low_limit is None else feedback.low_limit
    high = spec.range[1] if feedback.high_limit is None else feedback.high_limit
    if isinstance(working, str) or isinstance(low, str) or isinstance(high, str):
        return "rests on feedback that is not Good"
    if any(
        isinstance(flag, str) or not math.isfinite(flag or 0) for flag in (feedback.windup_low, feedback.windup_high)
    ):
        return "rests on a windup flag that is not Good"
    if not (math.isfinite(value) and math.isfinite(working) and math.isfinite(low) and math.isfinite(high)):
        return "is not finite, or rests on feedback that is not"
    if spec.values:
        working = working if (stage := _stage_of(output, working)) is None else stage
        if why := _veto_stage(output, value, working):
            return why
    elif output.encoding.nearest(value) != value:
        return "does not fit the node's type"
    if abs(value - working) > spec.max_move * (1 + _ROUNDING if spec.values else 1):
        return "is more than max_move away"

    low, high = max(low, spec.range[0]), min(high, spec.range[1])
    if not _inside(value, low, high, spec.skip_bands) and (
        why := _veto_outside(value, working, low, high, spec.skip_bands)
    ):
        return why

    wound_up = feedback.windup_high if value > working else feedback.windup_low
    too_far = travelled + abs(value - working) > (spec.max_travel_per_min or math.inf) * (1 + _ROUNDING)
    if (wound_up or too_far or not may_move) and value not in (
        [working] if spec.values else output.encoding.around(working)
    ):
        return "pushes into windup" if wound_up else "travels too far" if too_far else "is a bump while engaging"
    return ""


def _veto_stage(output: Output, value: float, working: float) -> str:
    listed = output.spec.values or ()
    if value not in listed:
        return "is none of its values"
    if _stage_of(output, output.encoding.nearest(value)) != value:
        return "does not fit the node's type"
    if sum(working < stage <= value or value <= stage < working for stage in listed) > (
        output.spec.max_stages or math.inf
    ):
        return "is more than max_stages away"
    return ""


def _veto_outside(value: float, working: float, low: float, high: float, bands: tuple[Span, ...]) -> str:
    """A value outside its limits passes only on the way back from further outside."""
    edges = [edge for band in ((low, high), *bands) for edge in band if _inside(edge, low, high, bands)]
    if _inside(working, low, high, bands) or not edges:
        return "is outside its limits"
    if min(abs(value - edge) for edge in edges) > min(abs(working - edge) for edge in edges):
        return "is further outside its limits than the working setpoint"
    if any(start < value < end and not start < working < end for start, end in bands):
        return "enters a skip band"
    return ""


def _inside(value: float, low: float, high: float, bands: tuple[Span, ...]) -> bool:
    return low <= value <= high and not (bands and any(start < value < end for start, end in bands))
