"""What happened in a range of time, and how each policy did. Its size has a bound, however long the range."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice

from plantgate.charts.figure import Figure
from plantgate.core.conditions import MEANINGS, Condition
from plantgate.core.records import EventKind, Mode, Steering, Verdict, Written
from plantgate.history.reading import Progress, Reader
from plantgate.history.report.trend import BUCKETS, LoopTrend
from plantgate.history.scorecard import Budget, Scorecard, scorecards
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Section, Table
from plantgate.runtime.journal_reading import EventFacts, Past, StoredDecision, StoredEvent

MAX_DETAILED = 10  # loops
MAX_ROWS = 200  # in a table
MAX_POLICIES = 6  # of one loop
BEFORE_TRIP = 12  # decisions
DEFAULT_S = 86400
_MAX_INPUTS = 8  # columns
_DIGEST = 12
_TEXT = 400
_UNBROKEN = str.maketrans({" ": "\N{NO-BREAK SPACE}", "-": "\N{NON-BREAKING HYPHEN}"})

# When not all events fit, the timeline keeps the newest of each rank before any of the next.
_ROUTINE = (EventKind.RECOMMEND, EventKind.WITHDRAW, EventKind.EXPIRE)
_MINOR = (EventKind.HOLD, EventKind.RESUME, EventKind.APPROVE, EventKind.ENGAGE, EventKind.HAND_BACK)
_ROOM = (1, 2, 2, 2)  # of each rank, in MAX_ROWS: trips leave half of the timeline to people's actions
_RUN, _RUN_PAGE = (EventKind.START, EventKind.STOP), 2
_STEERERS: dict[str | None, str] = {
    Steering.POLICY: "the policy",
    Steering.FALLBACK: "the fallback",
    Steering.FILTER: "the constraints alone",
}
_DEEDS = {
    EventKind.MODE: "Mode changes",
    EventKind.STOP: "Stops",
    EventKind.ACKNOWLEDGE: "Trips acknowledged",
    EventKind.INPUT: "Inputs set",
    EventKind.APPROVE: "Approved",
    EventKind.REJECT: "Rejected",
    EventKind.POLICY: "Policy changes",
    EventKind.CHALLENGER: "Challengers",
    EventKind.REFUSE: "Refused",
}


def closed_span(past: Past, loop: str | None, span: Span) -> Span | None:
    """An open end becomes the last record, and an open start a day earlier. None if the range holds nothing."""
    reader = Reader(past)
    last = reader.end(loop, *span, newest=True)
    # A clock that was once ahead has left events in the future, so the latest need not be the last that was stored.
    ends = (span.until, min(span.until, last.at + DEFAULT_S)) if last else (span.until,)
    latest = (next(past.events(loop, span.since, end, newest_first=True), None) for end in ends)
    event = max(filter(None, latest), key=lambda stored: stored.id, default=None)
    if not (times := [found.at for found in (last, event) if found]):
        return None
    until = span.until if math.isfinite(span.until) else max(times) + 0.001
    if math.isfinite(span.since):
        return Span(span.since, until)
    since = max(times) - DEFAULT_S
    first, event = reader.end(loop, since, until, newest=False), next(past.events(loop, since, until), None)
    return Span(min(found.at for found in (first, event) if found), until)


class Report:
    """Reads the events when it is made, and the decisions in `sections`."""

    def __init__(self, past: Past, loop: str | None, span: Span) -> None:
        self._past, self._span, self._reader = past, span, Reader(past)
        self._ranks: list[deque[StoredEvent]] = [deque(maxlen=MAX_ROWS * share) for share in _ROOM]
        self._listed = 0
        self._deeds: dict[str, Counter[str]] = defaultdict(Counter)
        self._trips: Counter[str | None] = Counter()
        self._last_trip: dict[str | None, StoredEvent] = {}
        self._holds: dict[str | None, Counter[str]] = defaultdict(Counter)
        self._running: dict[str | None, bool] = {}  # whether each loop's last start still lacks its shutdown
        self._crashes: dict[int, StoredEvent] = {}  # each start that followed no shutdown, by id
        for stored in past.events(loop, *span):
            self._note(stored)
        self._counts = {name: n for name in ([loop] if loop else past.loops()) if (n := past.count(name, *span))}
        # A range far wider than the journal would squeeze the trends into a corner.
        first, last = (self._reader.end(loop, *span, newest=newest) for newest in (False, True))
        self._drawn = Span(first.at, last.at) if first and last and first.at < last.at else span
        self._loops = sorted(self._counts, key=lambda name: -self._trips[name])

    @property
    def reads(self) -> int:
        """About how often `sections` will call `progress`."""
        return sum(self._counts.values()) + sum(self._counts[name] for name in self._loops[:MAX_DETAILED])

    def sections(self, progress: Progress = lambda: None) -> list[Section]:
        overview, details = [], []
        for number, name in enumerate(self._loops):
            cards = scorecards(self._reader, name, *self._span, budget=Budget(on_record=progress))
            overview.append(self._overview_row(name, cards))
            if number < MAX_DETAILED:
                details.append(Section(f"Loop {name}", list(self._detail(name, cards, progress))))
        summary = Section("Summary", list(self._summary(overview)))
        return [summary, *details, Section("Who did what", self._who()), Section("Timeline", self._timeline())]

    def _note(self, stored: StoredEvent) -> None:
        event = stored.event
        if event.who:
            self._deeds[event.who][event.kind] += 1
        if event.kind == EventKind.TRIP:
            self._trips[stored.loop] += 1
            self._last_trip[stored.loop] = stored
        elif event.kind == EventKind.HOLD:
            self._holds[stored.loop][event.subject] += 1
        elif _starts_or_ends_a_run(stored):
            if event.kind == EventKind.START and self._was_running(stored):
                self._crashes[stored.id] = stored
            self._running[stored.loop] = event.kind == EventKind.START
        if event.kind not in _ROUTINE:
            self._listed += 1
            rank = 3 if event.kind in _MINOR else 0 if event.kind == EventKind.TRIP else 1 if event.who else 2
            self._ranks[rank].append(stored)

    def _was_running(self, start: StoredEvent) -> bool:
        if start.loop in self._running:
            return self._running[start.loop]
        earlier = self._past.events(start.loop, until=start.at, kinds=_RUN, newest_first=True, page=_RUN_PAGE)
        last = next(filter(_starts_or_ends_a_run, earlier), None)
        return last is not None and last.event.kind == EventKind.START

    def _crash_notice(self) -> Notice:
        start = max(self._crashes.values(), key=lambda stored: stored.at)
        count = max(Counter(stored.loop for stored in self._crashes.values()).values())
        text = "The gateway ended without shutting down, as in a crash or a power cut"
        text += ". It" if count == 1 else f", {count:,} times. The last time, it"
        if last := self._reader.end(None, -math.inf, start.at, newest=True):
            text += f" made its last record at {self._span.show(last.at)} and"
        return Notice(f"{text} started again at {self._span.show(start.at)}.")

    def _overview_row(self, name: str, cards: Sequence[Scorecard]) -> list[object]:
        return [
            name,
            self._counts[name],
            *(_duration(sum(card.seconds[mode] for card in cards)) for mode in reversed(Mode)),
            self._trips[name],
            self._holds[name].total(),
            *([cards[0].policy, _percent(cards[0].limited_share)] if cards else [None, None]),
        ]

    def _summary(self, overview: list[list[object]]) -> Iterator[str | Notice | Table]:
        if self._last_trip:
            trip = max(self._last_trip.values(), key=lambda stored: stored.at)
            which = "One trip" if self._trips.total() == 1 else f"{self._trips.total():,} trips. The last"
            yield Notice(f"{which}: {trip.loop}, at {self._span.show(trip.at)}. {trip.event.text:.{_TEXT}}")
        if self._crashes:
            yield self._crash_notice()
        if self._reader.damaged:
            yield Notice("Damaged or altered records are left out. Run plantgate replay to find them.")
        first = self._reader.end(None, -math.inf, math.inf, newest=False)
        if self._past.pruned_through() and (not first or first.at > self._span.since):
            kept = f"before {self._span.show(first.at)}" if first else "of this range"
            yield Notice(f"Retention has removed the decisions {kept}. Trips and what people did are still listed.")
        if overview:
            modes = [mode.capitalize() for mode in reversed(Mode)]
            yield Table(["Loop", "Records", *modes, "Trips", "Holds", "Latest policy", "Limited"], overview[:MAX_ROWS])
        if len(overview) > MAX_DETAILED:
            yield (
                f"Of {len(overview):,} loops, this table has {min(len(overview), MAX_ROWS)} and the sections below "
                f"have {MAX_DETAILED}, those with most trips first. For another, make a report with --loop."
            )

    def _detail(self, name: str, cards: Sequence[Scorecard], progress: Progress) -> Iterator[str | Table | Figure]:
        trend, steered, moved = LoopTrend(self._drawn), Counter[str](), Counter[str]()
        for stored in self._reader.decisions(name, *self._span):
            trend.add(stored)
            if by := _STEERERS.get(stored.facts.steering):
                steered[by] += 1
                moved[by] += stored.facts.verdict in (Verdict.MOVE, Verdict.RECOMMEND)
            progress()
        if not trend.lines:
            return
        yield trend.figure()
        if self._counts[name] > BUCKETS:
            slice_s = (self._drawn.until - self._drawn.since) / BUCKETS
            yield f"Each line shows the lowest and the highest value recorded in every {_duration(slice_s)}."
        if trend.crowded:
            yield "This loop has more signals than fit here. For all of them, run plantgate export."
        if steered:
            rows = [[by.capitalize(), n, _percent(n / steered.total()), moved[by]] for by, n in steered.most_common()]
            yield Table(["Who steered", "Decisions", "Share", "Moves made or recommended"], rows)
        yield _scorecard_table(cards[:MAX_POLICIES])
        if len(cards) > MAX_POLICIES:
            yield f"These are the latest {MAX_POLICIES} of {len(cards)} policies. An earlier range has the others."
        limits = [
            [limit, _name(card), n, _percent(n / card.judged)] for card in cards for limit, n in _top(card.limits)
        ]
        holds = [[_meaning(condition), count] for condition, count in self._holds[name].most_common()]
        reasons = [[f"{why:.{_TEXT}}", _name(card), n] for card in cards for why, n in _top(card.reasons)]
        for header, rows in (
            (["Limit that bit", "Policy", "Decisions", "Share"], limits),
            (["Why it held", "Times"], holds),
            (["Reason for rejection", "Policy", "Times"], reasons),
        ):
            if rows:
                yield Table(header, rows[:MAX_ROWS])
        if trip := self._last_trip.get(name):
            yield from self._lead_up(name, trip)

    def _lead_up(self, name: str, trip: StoredEvent) -> Iterator[str | Table]:
        until = math.nextafter(trip.at, math.inf)
        records = Reader(self._past).decisions(name, -math.inf, until, newest_first=True, page=BEFORE_TRIP)
        if not (last := list(islice(records, BEFORE_TRIP))):
            return
        setup = last[0].setup
        header = [f"{name}, {spec.unit}" for name, spec in islice(setup.inputs.items(), _MAX_INPUTS)]
        header += [f"{output} {stage}" for output in setup.outputs for stage in ("working", "proposed", "allowed")]
        rows = [
            [self._span.show(stored.at)[11:], stored.facts.mode, *_numbers(stored), _story(stored)]
            for stored in reversed(last)
            if list(stored.setup.units) == list(setup.units)
        ]
        yield f"The last records before the trip at {self._span.show(trip.at)}:"
        yield Table(["Time", "Mode", *header, "What happened"], rows)

    def _who(self) -> list[str | Table]:
        if not self._deeds:
            return ["Nobody acted in this range."]
        kinds = [kind for kind in _DEEDS if any(deeds[kind] for deeds in self._deeds.values())]
        busiest = sorted(self._deeds.items(), key=lambda item: -item[1].total())[:MAX_ROWS]
        rows = [[who, *(deeds[kind] for kind in kinds)] for who, deeds in busiest]
        return [Table(["Who", *(_DEEDS[kind] for kind in kinds)], rows)]

    def _timeline(self) -> list[str | Table]:
        by_rank = (stored for rank in self._ranks for stored in reversed(rank))
        shown = sorted(islice(by_rank, 2 * MAX_ROWS), key=lambda stored: (stored.at, stored.id))
        rows = [
            [
                self._span.show(at).translate(_UNBROKEN),
                loop or "",
                _title(event),
                event.who,
                ("The run before did not shut down. " if row in self._crashes else "") + _text(event),
            ]
            for row, at, loop, _, event in shown
        ]
        note = "A recommendation is listed only if somebody answered it."
        if len(shown) < self._listed:
            note += f" Of the other {self._listed:,} events, these are the {len(shown)} that matter most: the newest"
            note += " trips and people's actions first."
        table = [Table(["Time", "Loop", "Event", "Who", "Detail"], rows)] if rows else []
        return [f"{note} For every event, run plantgate export --events.", *table]


def _starts_or_ends_a_run(stored: StoredEvent) -> bool:
    """A stop by nobody is the gateway's own, as it shuts down."""
    return stored.event.kind in _RUN and not stored.event.who


def _numbers(stored: StoredDecision) -> list[float | str]:
    facts = stored.facts
    values = list(facts.inputs[:_MAX_INPUTS])
    for index, readback in enumerate(facts.readbacks):
        values += [readback, *(stage[index] if stage else "" for stage in (facts.proposed, facts.values))]
    return ["" if isinstance(value, str) else value for value in values]


def _story(stored: StoredDecision) -> str:
    decision = stored.facts
    told = [] if decision.verdict in (Verdict.NONE, Verdict.HOLD) else [decision.verdict]
    told += [f"steered by {_STEERERS[by]}"] if (by := decision.steering) in (Steering.FALLBACK, Steering.FILTER) else []
    told += [f"limited by {', '.join(decision.limits)}"] if decision.limits else []
    events = [event for event in decision.events if event.kind != EventKind.HOLD]
    told += [_title(event) + (event.who and f" by {event.who}") for event in events]
    told += [f"write {stored.written}"] if stored.written not in (None, Written.OK) else []
    return "; ".join([*told, decision.hold.message] if decision.hold else told)


def _scorecard_table(cards: Sequence[Scorecard]) -> Table:
    rows: dict[str, list[object]] = defaultdict(lambda: [None] * len(cards))
    for column, card in enumerate(cards):
        cells = {f"Time in {mode}": _duration(card.seconds[mode]) for mode in reversed(Mode)}
        cells["Time as challenger"] = _duration(card.seconds["challenger"])
        cells["Decisions"] = f"{card.decisions:,}"
        cells["Limited"] = _percent(card.limited_share)
        cells["Outside the trained range"] = _percent(card.outside_trained_share)
        if card.untrained:
            cells["Outside the trained range"] += f", {_duration(card.untrained_s)}"
        cells["Policy failed or was late"] = f"{card.failed:,}"
        cells["Trips"] = f"{card.trips.total():,}"
        answers = (card.events[kind] for kind in (EventKind.APPROVE, EventKind.REJECT, EventKind.EXPIRE))
        cells["Approved / rejected / expired"] = " / ".join(f"{count:,}" for count in answers)
        cells["Approval rate"] = _percent(card.approval_rate)
        for pair, mode, error in card.tracking:
            figures = f"{error.mean:.3g} / {error.rms:.3g} / {error.worst:.3g} {pair.unit}"
            cells[f"Error of {pair.input} in {mode} (mean / RMS / worst)"] = figures
        for title, cell in cells.items():
            rows[title][column] = cell
    header = ["Scorecard", *map(_name, cards)]
    return Table(header, [[title, *cells] for title, cells in rows.items() if set(cells) - {None, "–"}])


def _name(card: Scorecard) -> str:
    return f"{card.policy} ({card.digest[:_DIGEST]})"


def _top(counts: Counter[str]) -> list[tuple[str, int]]:
    return counts.most_common(20)


def _meaning(condition: str) -> str:
    return MEANINGS[Condition(condition)].message if condition in set(Condition) else condition


def _title(event: EventFacts) -> str:
    if event.kind == EventKind.FALLBACK:
        return "fallback took over" if event.subject else "policy steers again"
    unnamed = event.kind in (*_ROUTINE, EventKind.APPROVE, EventKind.REJECT, EventKind.PRUNE)
    subject = event.subject[:_DIGEST] if event.kind in (EventKind.POLICY, EventKind.CHALLENGER) else event.subject
    return f"{event.kind} {'' if unnamed else subject}".replace("_", " ").strip()


def _text(event: EventFacts) -> str:
    text = event.text
    if event.kind == EventKind.START:
        text = text[: text.rfind(" ") + 1 + _DIGEST]
    return text if len(text) <= _TEXT else f"{text[:_TEXT]}…"


def _percent(share: float | None) -> str:
    if share is None:
        return "–"
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _duration(seconds: float) -> str:
    if seconds <= 0:
        return "–"
    for unit, size_s, from_s in (("d", 86400, 172800), ("h", 3600, 7200), ("min", 60, 120)):
        if seconds >= from_s:
            return f"{seconds / size_s:.1f} {unit}"
    return f"{seconds:.3g} s"
