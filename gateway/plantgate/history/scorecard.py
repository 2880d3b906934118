"""What the journal shows of one policy in one loop, and whether that is what a site asks for before auto."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from plantgate.config.site import EvidenceSpec
from plantgate.core.authority.recommendations import FOR_A_TEST
from plantgate.core.conditions import Condition
from plantgate.core.records import Arm, EventKind, Mode, Steering
from plantgate.history.reading import Progress, Reader
from plantgate.runtime.journal_reading import Facts, Past, ProposalFacts, StoredDecision, StoredEvent
from plantgate.runtime.recording import WhatIf

_UNTRAINED = (Condition.OUTSIDE_TRAINED, Condition.POLICY_UNTRAINED)
_FAILED = (Condition.POLICY_ERROR, Condition.POLICY_TIMEOUT, Condition.POLICY_INVALID)
_BLOCKED = (Condition.NO_SAFE_MOVE, Condition.NO_ALLOWED_VALUE)
_LANDMARKS = (EventKind.START, EventKind.POLICY, EventKind.CHALLENGER)
_NOBODY = ("", "")
_MAX_REASONS = 200
_PAGE = 100


class Budget(NamedTuple):
    """The most that one scorecard may read, newest first."""

    decisions: float = math.inf
    events: int | None = None  # of each sort
    stints: int | None = None
    trials: int = 1000  # a challenger's proposals to put through the limits, which can take a millisecond each
    on_record: Progress = lambda: None


@dataclass
class Error:
    """How far an input stood from its target."""

    samples: int = 0
    total: float = 0.0
    squares: float = 0.0
    worst: float = 0.0

    def add(self, error: float) -> None:
        self.samples += 1
        self.total += abs(error)
        self.squares += error * error
        self.worst = max(self.worst, abs(error))

    @property
    def mean(self) -> float:
        return self.total / self.samples

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / self.samples)


class Pair(NamedTuple):
    input: str
    target: str
    unit: str


class TrackingErrors:
    """The error of each input that has a target, by mode."""

    def __init__(self) -> None:
        self._errors: dict[Pair, dict[str, Error]] = defaultdict(lambda: defaultdict(Error))

    def add(self, stored: StoredDecision) -> None:
        if read := stored.unfiltered_sample:
            for name, target in stored.setup.targets:
                self._errors[Pair(name, target, stored.setup.units[name])][stored.facts.mode].add(
                    read[name] - read[target]
                )

    def __iter__(self) -> Iterator[tuple[Pair, Mode, Error]]:
        for pair, errors in self._errors.items():
            yield from ((pair, mode, errors[mode]) for mode in Mode if mode in errors)


@dataclass
class Scorecard:
    loop: str
    digest: str
    policy: str = ""  # its folder
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys([*Mode, "challenger"], 0.0))
    decisions: int = 0  # in which it proposed something
    as_challenger: int = 0  # of those
    judged: int = 0  # of those, put through the limits
    limited: int = 0
    limits: Counter[str] = field(default_factory=Counter)
    untrained: int = 0  # times it was asked, and stood outside its trained range
    untrained_s: float = 0.0
    failed: int = 0  # times it was asked, and raised, timed out or gave no number
    tracking: TrackingErrors = field(default_factory=TrackingErrors)
    events: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)  # for rejections
    trips: Counter[str] = field(default_factory=Counter)
    read: int = 0  # records
    read_from: float | None = None  # the time of the oldest
    complete: bool = True  # no budget ran out

    @property
    def limited_share(self) -> float | None:
        return _share(self.limited, self.judged)

    @property
    def outside_trained_share(self) -> float | None:
        return _share(self.untrained, self.decisions + self.untrained + self.failed)

    @property
    def approval_rate(self) -> float | None:
        """Of those answered. A recommendation that nobody saw says nothing of the policy."""
        approved = self.events[EventKind.APPROVE]
        return _share(approved, approved + self.events[EventKind.REJECT])


class Stint(NamedTuple):
    """A stretch of one run with one active policy and at most one challenger."""

    first: StoredDecision
    last: StoredDecision
    challenger: tuple[str, str]  # its digest and folder; empty if there was none, or the journal cannot tell

    @property
    def span(self) -> tuple[float, float]:
        return self.first.at, math.nextafter(self.last.at, math.inf)


def scorecards(
    reader: Reader, loop: str, since: float, until: float, digest: str | None = None, budget: Budget | None = None
) -> list[Scorecard]:
    """Of each policy that was active or the challenger, the latest first; or of the one with this digest."""
    budget = budget or Budget()
    cards = {digest: Scorecard(loop, digest)} if digest else {}
    for number, stint in enumerate(_stints(reader, loop, since, until)):
        if number == budget.stints:
            for card in cards.values():
                card.complete = False
            break
        if not stint:
            continue
        active = stint.last.setup.policy_digest, stint.last.setup.policy
        for seated, folder in (active, stint.challenger) if stint.challenger[0] != active[0] else (active,):
            if seated and digest in (None, seated):
                card = cards.setdefault(seated, Scorecard(loop, seated))
                card.policy = card.policy or folder
                _read_decisions(card, reader, stint, budget, active=seated == active[0])
                if seated == active[0]:
                    _read_events(card, reader.past, stint, budget)
                else:
                    card.seconds["challenger"] += max(0, stint.last.at - stint.first.at)
    return list(cards.values())


def shortfalls(card: Scorecard, asked: EvidenceSpec) -> Iterator[str]:
    """A share of nothing meets no requirement: a policy that never ran has not kept inside its limits."""
    if card.decisions < asked.min_decisions:
        yield f"{card.decisions:,} decisions, and {asked.min_decisions:,} are required"
    if (approved := card.events[EventKind.APPROVE]) < asked.min_approvals:
        yield f"{approved:,} approvals, and {asked.min_approvals:,} are required"
    if asked.min_approval_rate > (card.approval_rate or 0):
        found = "no answered recommendation" if card.approval_rate is None else f"{card.approval_rate:.1%} approved"
        yield f"{found}, and an approval rate of {asked.min_approval_rate:.1%} is required"
    for share, most, what in (
        (card.limited_share, asked.max_limited_share, "limited"),
        (card.outside_trained_share, asked.max_outside_trained_share, "outside the trained range"),
    ):
        if most < (1 if share is None else share):
            found = "no decision to judge by" if share is None else f"{share:.1%} of decisions {what}"
            yield f"{found}, and at most {most:.1%} may be {what}"


def _stints(reader: Reader, loop: str, since: float, until: float) -> Iterator[Stint | None]:
    """Newest first; None for a drill, or a stretch with no record.

    A start loads the challenger's folder afresh, so it ends what is known of the challenger, and then names it again.
    """
    swaps: list[StoredEvent] = []  # since the start or challenger that is being looked for
    for stored in reader.past.events(loop, until=until, kinds=_LANDMARKS, newest_first=True, page=_PAGE):
        if stored.event.kind == EventKind.POLICY:
            swaps.append(stored)
            continue
        named = stored.event.kind == EventKind.CHALLENGER
        challenger = (stored.event.subject, stored.event.text) if named else _NOBODY
        yield from _split(reader, loop, max(since, stored.at), until, swaps, challenger)
        if stored.at <= since:
            return
        until, swaps = stored.at, []
    yield from _split(reader, loop, since, until, swaps, _NOBODY)


def _split(
    reader: Reader, loop: str, since: float, until: float, swaps: list[StoredEvent], challenger: tuple[str, str]
) -> Iterator[Stint | None]:
    promoted_at = min((swap.at for swap in swaps if swap.event.subject == challenger[0]), default=math.inf)
    for end, start in pairwise([until, *(swap.at for swap in swaps if swap.at > since), since]):
        first, last = (reader.end(loop, start, end, newest=newest) for newest in (False, True))
        if first and last and not _is_drill(reader.past, loop, start, end):
            yield Stint(first, last, challenger if start < promoted_at else _NOBODY)
        else:
            yield None


def _is_drill(past: Past, loop: str, since: float, until: float) -> bool:
    """Its trips are deliberate, and nobody answers its recommendations. The first event may be one of those trips."""
    events = past.events(loop, since, until, kinds=(EventKind.MODE, EventKind.ACKNOWLEDGE), page=2)
    return any(stored.event.by_drill for stored in islice(events, 2))


def _read_decisions(card: Scorecard, reader: Reader, stint: Stint, budget: Budget, *, active: bool) -> None:
    tried: list[tuple[StoredDecision, ProposalFacts]] = []
    for stored in reader.decisions(card.loop, *stint.span, newest_first=True, page=_PAGE, readings=False):
        # Advisory mode and holds add records in which the policy is not asked.
        if card.decisions >= budget.decisions or card.read >= 4 * budget.decisions:
            card.complete = False
            break
        budget.on_record()
        card.read, card.read_from, facts = card.read + 1, stored.at, stored.facts
        if not (facts.proposal and facts.asked):
            continue
        if active and stored.setup.policy_digest == card.digest:
            if facts.arm != Arm.POLICY or facts.steering == Steering.TEST:
                continue
            answered = _count(card, stored, facts.proposal)
            if facts.steering != Steering.FALLBACK:  # whose limits and errors are not this policy's
                card.tracking.add(stored)
                if answered:
                    _judge(card, facts)
        elif not active and facts.challenger and stint.first.id <= stored.id <= stint.last.id:
            answered = _count(card, stored, facts.challenger)
            card.as_challenger += answered
            if answered and card.as_challenger <= budget.trials:
                tried.append((stored, facts.challenger))
    what_if = WhatIf()
    for stored, proposal in reversed(tried):
        budget.on_record()
        _judge(card, what_if(stored, proposal))


def _count(card: Scorecard, stored: StoredDecision, proposal: ProposalFacts) -> bool:
    """Whether it proposed something."""
    if proposal.hold or not all(map(math.isfinite, proposal.actions)):
        condition = proposal.hold.condition if proposal.hold else Condition.POLICY_INVALID
        if condition in _UNTRAINED:
            card.untrained += 1
            card.untrained_s += stored.setup.interval_s
        card.failed += condition in _FAILED
        return False
    card.decisions += 1
    return True


def _judge(card: Scorecard, facts: Facts) -> None:
    if facts.values is not None:
        limits = facts.limits
    elif facts.hold and facts.hold.condition in _BLOCKED:
        limits = (str(facts.hold.condition),)
    else:
        return
    card.judged += 1
    if limits:
        card.limited += 1
        card.limits.update(limits)


def _read_events(card: Scorecard, past: Past, stint: Stint, budget: Budget) -> None:
    """Events are few and have an index of their own, so they reach back further than a budget's decisions."""
    mode_until = stint.last.at
    for kinds in ((EventKind.APPROVE, EventKind.REJECT), (EventKind.EXPIRE,), (EventKind.MODE, EventKind.TRIP)):
        room = None if budget.events is None else max(0, budget.events - sum(card.events[kind] for kind in kinds))
        events = past.events(card.loop, *stint.span, kinds=kinds, newest_first=True, page=_PAGE)
        for stored in islice(events, room):
            budget.on_record()
            event = stored.event
            if event.kind == EventKind.APPROVE and event.text.startswith(FOR_A_TEST):
                continue  # that is no vote for the policy
            card.events[event.kind] += 1
            if event.kind == EventKind.MODE and event.subject in card.seconds:
                card.seconds[event.subject] += mode_until - stored.at
                mode_until = stored.at
            elif event.kind == EventKind.TRIP:
                card.trips[event.subject] += 1
            elif event.kind == EventKind.REJECT:
                reason = " ".join(event.text.split()) or "(no reason given)"
                card.reasons[reason if reason in card.reasons or len(card.reasons) < _MAX_REASONS else "(other)"] += 1
        if cut_short := next(events, None):
            card.complete = False
    _leave_out_other_turns(card, past, stint, budget)
    if not cut_short:
        mode = stint.first.facts.mode
        card.seconds[mode] = card.seconds.get(mode, 0) + max(0, mode_until - stint.first.at)
    card.seconds[Mode.AUTO] = max(0, card.seconds[Mode.AUTO])


def _leave_out_other_turns(card: Scorecard, past: Past, stint: Stint, budget: Budget) -> None:
    """The time in which a trial let the rival or the DCS steer is not this policy's, and nor is a trip in it."""
    kinds = (EventKind.PERIOD, EventKind.EXPERIMENT_END, EventKind.TRIP)
    turn_until, trip = stint.last.at, None
    for stored in islice(
        past.events(card.loop, *stint.span, kinds=kinds, newest_first=True, page=_PAGE), budget.events
    ):
        budget.on_record()
        if stored.event.kind == EventKind.TRIP:
            trip = stored
            continue
        if stored.event.kind == EventKind.PERIOD and stored.event.subject in (Arm.RIVAL, Arm.DCS):
            card.seconds[Mode.AUTO] -= turn_until - stored.at
            if trip and trip.at == turn_until:
                card.trips -= Counter([trip.event.subject])
        turn_until = stored.at


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
