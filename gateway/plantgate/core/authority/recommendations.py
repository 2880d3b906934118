"""Advisory mode: a recommendation stands unchanged until it is answered, expires, or the plant makes it wrong."""

from msgspec.structs import replace

from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits import moves
from plantgate.core.records import (
    Approve,
    Decision,
    Event,
    EventKind,
    Recommendation,
    Reject,
    Scan,
    Steering,
    Values,
    Verdict,
)
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Motion

_DRIFT_SHARE = 0.05  # of an input's valid range
_REVERSAL = 3  # trivial moves; less than that, the other way, is noise
_INTERVALS_TO_ANSWER = 2
FOR_A_TEST = "Step test: "
GONE = "That recommendation is no longer open: it was answered, expired or withdrawn."


def offer(
    setup: Setup, authority: Authority, motion: Motion, survey: Survey, decision: Decision, scan: Scan
) -> tuple[Authority, Decision]:
    """Recommend the decision's values, unless an earlier recommendation stands or the move is not worth asking for."""
    # Any move is worth asking for if staying would cross a constraint.
    urgent = bool(setup.lookahead) and moves.must_move(setup, motion.tracking, survey)
    since = scan.now if authority.unanswered_since is None else authority.unanswered_since
    authority = authority.but(unanswered_since=since if urgent else None)
    if decision.verdict is not Verdict.RECOMMEND:
        return authority, decision
    values, for_test = decision.values or (), decision.steering is Steering.TEST
    steps = [value - now for value, now in zip(values, survey.setpoints, strict=True)]
    if standing := authority.recommendation:
        if _is_reversed(setup, standing, steps):
            authority = withdraw(
                authority, f"The {'step test' if for_test else 'policy'} now asks for a move the other way."
            )
        elif urgent and _falls_short(setup, motion, survey, standing):
            authority = withdraw(authority, "A constraint now needs another move.")
        else:
            return authority, replace(decision, verdict=Verdict.WAIT)
    worthwhile = any(abs(step) >= output.trivial for output, step in zip(setup.outputs, steps, strict=True))
    if not (moves.is_move(setup, survey, decision) and (worthwhile or moves.is_returning(decision) or urgent)):
        return authority, replace(decision, verdict=Verdict.STAY)
    name, expires_at = f"{setup.name}.{scan.nonce:012x}", scan.now + setup.spec.recommendation_ttl_s
    raised = Recommendation(name, values, survey.readbacks, survey.inputs, scan.now, expires_at, for_test)
    return authority.after(Event(EventKind.RECOMMEND, name, _describe(setup, raised)), recommendation=raised), decision


def ignored(setup: Setup, authority: Authority, survey: Survey, now: float) -> Finding | None:
    """A constraint has really been crossed, and the person who was to steer has had time to answer."""
    since, constraints = authority.unanswered_since, setup.spec.constraints
    if since is None or not constraints or survey.fault or now - since < _INTERVALS_TO_ANSWER * setup.spec.interval_s:
        return None
    for (name, spec), value in zip(setup.inputs, survey.inputs, strict=True):
        if (bounds := constraints.limits.get(name)) and not bounds.admit(value):
            return Finding(Condition.CONSTRAINT_CROSSED, f"{name} is {value:.4g} {spec.unit}")
    return None


def review(setup: Setup, authority: Authority, motion: Motion, survey: Survey, scan: Scan) -> Authority:
    """Every scan, before any answer: drop a recommendation that has had its time or lost its grounds."""
    if not (standing := authority.recommendation):
        return authority
    if scan.now >= standing.expires_at:
        return authority.after(Event(EventKind.EXPIRE, standing.id, "Nobody answered in time."), recommendation=None)
    reason = "" if survey.fault else _overtaken(setup, standing, survey)
    # Only an approval is held against the limits: those that flicker with noise must not take it from a reader's eyes.
    if not (reason or survey.fault) and any(isinstance(c, Approve) and c.id == standing.id for c in scan.commands):
        again = moves.limited(setup, motion.tracking, survey, standing.values)
        if again.values != standing.values:
            reason = again.hold.message if again.hold else f"The limits no longer allow it ({', '.join(again.limits)})."
    return withdraw(authority, reason) if reason else authority


def withdraw(authority: Authority, reason: str) -> Authority:
    if not (standing := authority.recommendation):
        return authority
    return authority.after(Event(EventKind.WITHDRAW, standing.id, reason), recommendation=None)


def answer(setup: Setup, authority: Authority, command: Approve | Reject, survey: Survey) -> Authority | str:
    """Or why that cannot be done."""
    standing = authority.recommendation
    if not standing or standing.id != command.id:
        ended = (
            e for e in authority.events if e.subject == command.id and e.kind in (EventKind.WITHDRAW, EventKind.EXPIRE)
        )
        return next((f"That recommendation is no longer open. {event.text}" for event in ended), GONE)
    authority = authority.but(unanswered_since=None)
    if isinstance(command, Reject):
        return authority.after(Event(EventKind.REJECT, standing.id, command.reason, command.who), recommendation=None)
    if survey.hold:
        return survey.hold.message
    event = Event(EventKind.APPROVE, standing.id, _describe(setup, standing), command.who)
    return authority.after(event, recommendation=None)


def approved(before: Authority, after: Authority) -> Values | None:
    """Exactly the values that a person approved on this scan, if any."""
    if before.recommendation and any(event.kind is EventKind.APPROVE for event in after.events):
        return before.recommendation.values
    return None


def _is_reversed(setup: Setup, standing: Recommendation, steps: list[float]) -> bool:
    return any(
        step * (value - before) < 0 and abs(step) >= min(_REVERSAL * output.trivial, output.spec.max_move / 2)
        for output, step, value, before in zip(setup.outputs, steps, standing.values, standing.readbacks, strict=True)
    )


def _falls_short(setup: Setup, motion: Motion, survey: Survey, standing: Recommendation) -> bool:
    needed = moves.limited(setup, motion.tracking, survey, standing.values).values or standing.values
    return any(
        abs(a - b) >= output.trivial for output, a, b in zip(setup.outputs, needed, standing.values, strict=True)
    )


def _overtaken(setup: Setup, standing: Recommendation, survey: Survey) -> str:
    for (name, spec), before, now in zip(setup.inputs, standing.inputs, survey.inputs, strict=True):
        # A value that the gateway holds has no noise: any change to it is meant.
        usual = _DRIFT_SHARE * (spec.valid[1] - spec.valid[0]) if spec.initial is None else 0
        if abs(now - before) > (spec.recommendation_drift or usual):
            return f"{name} moved from {before:.4g} to {now:.4g} {spec.unit}."
    for output, before, now in zip(setup.outputs, standing.readbacks, survey.readbacks, strict=True):
        if abs(now - before) > output.tolerance:
            return f"{output.name} moved from {before:.4g} to {output.with_unit(f'{now:.4g}')}."
    return ""


def _describe(setup: Setup, standing: Recommendation) -> str:
    return FOR_A_TEST * standing.for_test + ", ".join(
        f"{output.name} {before:.4g} to {output.with_unit(f'{value:.4g}')}"
        for output, before, value in zip(setup.outputs, standing.readbacks, standing.values, strict=True)
    )
