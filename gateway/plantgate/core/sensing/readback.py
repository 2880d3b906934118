"""Did the last write land, and do the working setpoints follow it?"""

from collections.abc import Sequence

from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.limits.outputs import Position, stay
from plantgate.core.records import Phase, Scan, Writes, Written
from plantgate.core.setup import Setup
from plantgate.core.state import Following, Handshake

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
    return Finding(Condition.SCAN_LATE, f"{setup.spec.bad_scans} moves in a row were too late to be made")


def confirm(
    setup: Setup, handshake: Handshake, positions: Sequence[Position], now: float, findings: list[Finding]
) -> Handshake:
    following = handshake.following
    if handshake.phase is not Phase.ENGAGED:
        if all(finding.consequence is Consequence.HOLD for finding in findings):
            findings += _uncopyable(setup, positions)
        return handshake
    if not following.expected or len(positions) < len(following.expected):
        return handshake  # an unreadable read-back is a finding already
    for output, at, value in zip(setup.outputs, positions, following.expected, strict=True):
        if abs(at.readback - value) > output.tolerance:
            since = now - setup.scan_s if following.differs_since is None else following.differs_since
            overdue = now - since >= setup.readback_wait_s - setup.jitter_s
            detail = f"{output.name} is {at.readback:g} {output.spec.unit}, and {value:g} was written"
            findings.append(Finding(Condition.READBACK_DIFFERS if overdue else Condition.READBACK_PENDING, detail))
            return handshake.but(following=Following(following.expected, since))
    return handshake if following.differs_since is None else handshake.but(following=Following(following.expected))


def _uncopyable(setup: Setup, positions: Sequence[Position]) -> list[Finding]:
    """Engaging begins by copying each working setpoint to the remote one."""
    return [
        Finding(Condition.NO_ALLOWED_VALUE, f"the node of {output.name} cannot hold {at.readback:g}")
        for output, at in zip(setup.outputs, positions, strict=True)
        if stay(output, at) is None
    ]
