"""The journal as steps: what the policy would have seen, the move that was really made, and what followed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plantgate.core.records import WRITING_MODES, EventKind, Phase, Verdict, Written
from plantgate.history.reading import Found
from plantgate.runtime.journal_reading import StoredDecision
from plantgate.runtime.policy_runner import misfits
from plantgate.runtime.recording import setup_of
from plantgate_policies.history import PolicyHistory, Sample
from plantgate_policies.policy import Answer, Policy

_DECIDED = frozenset({Verdict.MOVE, Verdict.STAY, Verdict.RECOMMEND, Verdict.WAIT, Verdict.APPROVED})


class Transition(NamedTuple):
    """From one decision or approval to the next. A recommendation that nobody approved is a move of 0."""

    before: Sample
    after: Sample
    observed_before: tuple[float, ...]
    observed_after: tuple[float, ...]
    intervals: float  # its length


class _Point(NamedTuple):
    now: float
    sample: Sample
    observed: tuple[float, ...]


def steps_of(decisions: Iterable[Found], policy: Policy, skipped: Counter[str]) -> Iterator[Transition]:
    """Whichever policy made the decisions, they are seen through this one's observations. Counts into `skipped`."""
    manifest = policy.manifest
    history: PolicyHistory | None = None
    last: _Point | None = None
    setup, fits = None, False

    def break_chain(why: str) -> None:
        nonlocal last, history
        skipped[why] += 1
        last = history = None

    for stored in decisions:
        if not isinstance(stored, StoredDecision):
            break_chain("damaged")
            continue
        facts, verdict = stored.facts, stored.facts.verdict
        if stored.setup is not setup:
            setup, fits = stored.setup, not any(misfits(stored.setup.name, setup_of(stored.setup).spec, policy))
        flaw = _flaw(stored) if fits else "made with other units, names or interval"
        if not flaw and verdict not in _DECIDED:
            continue  # such as a rejection, between two decisions
        if flaw or not (sample := stored.sample):
            break_chain(flaw or "damaged")
            continue
        history = history or PolicyHistory(policy, stored.setup.scan_s)
        if len((question := history.question(sample, facts.now)).samples) < policy.history:
            last = None
        else:
            observed = tuple(policy.observe([question])[0].tolist())
            if last and 0 < (duration_s := facts.now - last.now) < math.inf:
                yield Transition(last.sample, sample, last.observed, observed, duration_s / manifest.interval_s)
            last = _Point(facts.now, sample, observed)
        if verdict != Verdict.APPROVED:
            history.advance(sample, Answer(last.observed if last else (), None), facts.now)


def _flaw(stored: StoredDecision) -> str:
    """Why no step may start at, end at or pass over this record."""
    facts = stored.facts
    if not stored.intact:
        return "damaged"
    # Out of our control, the DCS or an operator may move the output at any time, and the journal does not see when.
    if facts.mode not in WRITING_MODES or facts.phase != Phase.ENGAGED:
        return "not in control"
    if facts.hold or any(event.kind == EventKind.TRIP for event in facts.events):
        return "held or tripped"
    if facts.writes and facts.writes.setpoints and stored.written != Written.OK:
        return "write not confirmed"
    return ""
