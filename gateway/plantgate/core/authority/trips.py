"""The one place where a finding becomes a trip. Until then, it holds the loop."""

from enum import IntEnum

from plantgate.core.authority import modes
from plantgate.core.conditions import Consequence, Finding
from plantgate.core.records import Event, EventKind
from plantgate.core.setup import Setup
from plantgate.core.state import Authority


class Attempt(IntEnum):
    """Each kind counts its own failures in a row. Else the good scans between them would hide every failed move."""

    SCAN = 0
    DECISION = 1
    MOVE = 2


def judge(setup: Setup, authority: Authority, attempt: Attempt, finding: Finding | None) -> Authority:
    """Take in how an attempt went: None if it went well. Trip at once, or at the `bad_scans`-th failure in a row."""
    if not finding:
        return _with_failures(authority, attempt, 0) if authority.failures[attempt] else authority
    if finding.consequence is Consequence.HOLD:
        return authority
    authority = _with_failures(authority, attempt, authority.failures[attempt] + 1)
    grave = finding.consequence is Consequence.TRIP or authority.failures[attempt] >= setup.spec.bad_scans
    if not (grave and modes.TRIP in modes.TRANSITIONS[authority.mode]):
        return authority
    tripped = authority.after(Event(EventKind.TRIP, finding.condition, finding.message), trip=finding)
    return modes.change(tripped, modes.TRIP, "The loop tripped.")


def _with_failures(authority: Authority, attempt: Attempt, count: int) -> Authority:
    return authority.but(failures=tuple(count if kind is attempt else authority.failures[kind] for kind in Attempt))
