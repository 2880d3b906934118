"""Did the last write land, and do the working setpoints follow it?"""

import math
from collections.abc import Sequence

from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.limits.outputs import Position, stay
from plantgate.core.records import Phase, Scan, Values, Writes, Written
from plantgate.core.setup import Output, Setup
from plantgate.core.state import Following, Handshake

_RAMP_PATIENCE = 3
_LEAST_PROGRESS = 0.25  # of the tolerance, unless the loop is slow
_FAILURES = {
    Written.LATE: Condition.SCAN_LATE,
    Written.REFUSED: Condition.WRITE_REFUSED,
    Written.UNKNOWN: Condition.WRITE_UNKNOWN,
    None: Condition.WRITE_UNKNOWN,
}


def failed_write(sent: Writes | None, scan: Scan) -> tuple[Finding, ...]:
    return (Finding(_FAILURES[scan.written], scan.write_detail),) if sent and scan.written in _FAILURES else ()


def settles_a_move(sent: Writes | None, scan: Scan) -> bool:
    """Whether this scan tells what became of a move. One that the gateway itself withheld was never tried."""
    return bool(sent and sent.setpoints) and scan.written is not Written.WITHHELD


def lost_move(setup: Setup, scan: Scan) -> Finding | None:
    if scan.written is Written.OK:
        return None
    return Finding(
        Condition.SCAN_LATE, f"{setup.spec.bad_scans} moves in a row were too late to be made, or got no answer"
    )


def confirm(
    setup: Setup, handshake: Handshake, positions: Sequence[Position], now: float, findings: list[Finding]
) -> tuple[Handshake, Values]:
    """Also gives the setpoints that the next move starts from: those written, once the read-backs agree with them.

    So small moves add up, whether a coarse read-back hides them or the DCS ignores them.
    """
    following, readbacks = handshake.following, tuple([at.readback for at in positions])
    if handshake.phase is not Phase.ENGAGED:
        if all(finding.consequence is Consequence.HOLD for finding in findings):
            findings += _uncopyable(setup, positions)
        return handshake, readbacks
    if not following.expected or len(positions) < len(following.expected):
        return handshake, readbacks  # an unreadable read-back is a finding already
    # A ramp passes round numbers on its way. Only a read-back that rests on one may have been rounded to it.
    passing = following.ramping and _is_nearer(setup, readbacks, following.nearest or readbacks, following.expected)
    difference = _difference(setup, readbacks, following.expected, rounded=not passing)
    unknown = following.unknown  # it has landed if the read-backs are nearer to it, and agree with it
    nearer = unknown and math.dist(readbacks, unknown) < math.dist(readbacks, following.expected)
    if unknown and nearer and not _difference(setup, readbacks, unknown):
        return handshake.but(following=Following(unknown)), unknown
    if not difference:
        settled = following.differs_since is None
        return handshake if settled else handshake.but(
            following=Following(following.expected, None, unknown)
        ), following.expected

    since = now - setup.scan_s if following.differs_since is None else following.differs_since
    following = following.but(differs_since=since, nearest=following.nearest or readbacks)
    for written in filter(None, (following.expected, unknown)):
        if _is_nearer(setup, readbacks, following.nearest or readbacks, written):
            return handshake.but(following=Following(written, now, None, readbacks, ramping=True)), readbacks
    # A ramp shows in steps, as coarse as the read-back is.
    if now - since >= setup.readback_wait_s * (_RAMP_PATIENCE if following.ramping else 1) - setup.jitter_s:
        findings.append(Finding(Condition.READBACK_DIFFERS, difference))
    elif not following.ramping:
        findings.append(Finding(Condition.READBACK_PENDING, difference))
    return handshake.but(following=following), readbacks


def _is_nearer(setup: Setup, readbacks: Values, before: Values, written: Values) -> bool:
    """Whether some read-back has come nearer to what was written, and none has gone away from it."""
    outputs = zip(setup.outputs, readbacks, before, written, strict=True)
    gains = [(output, abs(was - value) - abs(readback - value)) for output, readback, was, value in outputs]
    return any(gain > _least_progress(setup, output) for output, gain in gains) and all(
        gain > -output.tolerance for output, gain in gains
    )


def _least_progress(setup: Setup, output: Output) -> float:
    """A ramp that makes a full move within `max_hold_s` always counts, however wide the range is."""
    in_half_the_wait = output.spec.max_move * setup.readback_wait_s / 2 / setup.max_hold_s
    return min(_LEAST_PROGRESS * output.tolerance, in_half_the_wait)


def _difference(setup: Setup, readbacks: Values, written: Values, *, rounded: bool = True) -> str:
    for output, readback, value in zip(setup.outputs, readbacks, written, strict=True):
        if (gap := abs(readback - value)) > output.tolerance and not (rounded and gap < _grain(output, readback)):
            return f"{output.name} is {output.with_unit(f'{readback:g}')}, and {value:g} was written"
    return ""


def _grain(output: Output, readback: float) -> float:
    """The coarsest step to which the DCS may have rounded or cut this read-back: a Float can hold whole numbers."""
    fits = (
        step for step in output.grains if abs(math.remainder(readback, step)) <= min(abs(readback) * 1e-6, step / 100)
    )
    return next(fits, 0)


def _uncopyable(setup: Setup, positions: Sequence[Position]) -> list[Finding]:
    """Engaging begins by copying each working setpoint to the remote one."""
    return [
        Finding(
            Condition.NO_ALLOWED_VALUE,
            f"{output.name} is {at.readback:g}, which is none of its values"
            if output.stages
            else f"the node of {output.name} cannot hold {at.readback:g}",
        )
        for output, at in zip(setup.outputs, positions, strict=True)
        if stay(output, at) is None
    ]
