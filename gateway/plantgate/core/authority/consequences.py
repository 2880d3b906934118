"""The one place where a finding becomes a fallback or a trip. Any other finding holds the loop."""

from enum import IntEnum

from plantgate.core.authority import modes
from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.records import Event, EventKind
from plantgate.core.sensing.cycling import SWINGS
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Standby

_FIRST_PROBATION, _LONGEST_PROBATION = 3, 48  # decisions
_SETTLED = 10  # probations without a relapse
_CYCLING = Finding(Condition.CYCLING)


class Attempt(IntEnum):
    """Each kind counts its own failures in a row. Else the good scans between them would hide every failed move."""

    SCAN = 0
    DECISION = 1
    MOVE = 2


def judge(setup: Setup, authority: Authority, attempt: Attempt, finding: Finding | None) -> Authority:
    """Take in how an attempt went: None if it went well. Trip at once, or at the `bad_scans`-th failure in a row."""
    if not finding:
        return _with_failures(authority, attempt, 0) if authority.failures[attempt] else authority
    if finding.consequence in (Consequence.HOLD, Consequence.NO_ANSWER):
        return authority
    authority = _with_failures(authority, attempt, authority.failures[attempt] + 1)
    grave = finding.is_grave or authority.failures[attempt] >= setup.spec.bad_scans
    if not (grave and modes.TRIP in modes.TRANSITIONS[authority.mode]):
        return authority
    tripped = authority.after(Event(EventKind.TRIP, finding.condition, finding.message), trip=finding)
    return modes.change(tripped, modes.TRIP, "The loop tripped.")


def fall_back(standby: Standby, failure: Finding | None, cycling: bool) -> Standby:
    """Whose turn it is at this decision, in a loop that has a fallback. `failure` is why the policy has no answer.

    The policy gets the loop back after a run of answers, twice as long a run after each relapse, so the two never
    chatter. After cycling it stays away until a person changes the mode or the policy.
    """
    answers = 0 if failure else min(standby.answers + 1, _SETTLED * _LONGEST_PROBATION)
    if standby.cause:
        proven = answers >= standby.needed and standby.cause != _CYCLING
        return standby.but(cause=None if proven else standby.cause, answers=answers)
    if failure or (cycling and answers > standby.needed + SWINGS):  # the swings must be the policy's own
        relapse = standby.answers < _SETTLED * standby.needed
        needed = min(2 * standby.needed, _LONGEST_PROBATION) if relapse else _FIRST_PROBATION
        return standby.but(cause=failure or _CYCLING, answers=answers, needed=needed)
    return standby.but(answers=answers)


def _with_failures(authority: Authority, attempt: Attempt, count: int) -> Authority:
    return authority.but(failures=tuple(count if kind is attempt else authority.failures[kind] for kind in Attempt))
