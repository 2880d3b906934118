"""What happened in a range of time, and how each policy did. Its size has a bound, however long the range."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from plantgate.charts.figure import Figure
from plantgate.core.records import Arm, EventKind, Mode, Steering, Verdict, Written
from plantgate.history.reading import Progress, Reader
from plantgate.history.report import service
from plantgate.history.report.timeline import Timeline
from plantgate.history.report.trend import BUCKETS, LoopTrend
from plantgate.history.report.wording import DIGEST, STEERERS, duration, percent, shortened, title_of
from plantgate.history.scorecard import Budget, Scorecard, scorecards
from plantgate.history.service_factor.figures import ServiceFactor, by_loop, of_site
from plantgate.history.service_factor.ledger import Ledger
from plantgate.history.service_factor.spells import meaning_of
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Section, Table
from plantgate.runtime.journal_reading import Facts, Past, StoredDecision, StoredEvent

MAX_DETAILED = 10  # loops
MAX_ROWS = 200  # in a table
MAX_POLICIES = 6  # of one loop
BEFORE_TRIP = 12  # decisions
DEFAULT_S = 86400
_MAX_INPUTS = 8  # columns
_VERDICTS: dict[str, str] = {
    Verdict.SHADOW: "Proposed, and not written",
    Verdict.STAY: "No move needed",
    Verdict.WAIT: "Waited",
    Verdict.MOVE: "Moved",
    Verdict.TRACK: "Copied the working setpoint",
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
        self._ledger = Ledger()
        self._ledger.catch_up(past)
        self._timeline = Timeline(self._ledger, span, past.events(loop, *span))
        # A range far wider than the journal would squeeze the trends into a corner.
        first, last = (self._reader.end(loop, *span, newest=newest) for newest in (False, True))
        self._drawn = Span(first.at, last.at) if first and last and first.at < last.at else span
        self._counted = Span(span.since, min(span.until, max(time.time(), self._drawn.until + 0.001)))
        self._silent = self._ledger.end_if_silent(past, self._counted.until)
        self._service = defaultdict(ServiceFactor, by_loop(self._ledger, past, loop, *self._counted))
        self._total = of_site(self._service.values())
        names = [loop] if loop else past.loops()
        names = [name for name in names if name in self._service or self._reader.end(name, *span, newest=True)]
        self._loops = sorted(names, key=lambda name: (-self._timeline.trips[name], -self._service[name].lost_s))
        self._counts = dict(islice(((name, n) for name in self._loops if (n := past.count(name, *span))), MAX_DETAILED))

    @property
    def reads(self) -> int:
        """About how often `sections` will call `progress`."""
        return 2 * sum(self._counts.values())

    def sections(self, progress: Progress = lambda: None) -> list[Section]:
        details = [Section(f"Loop {name}", list(self._detail(name, progress))) for name in self._counts]
        ledgers = [self._ledger.loops[name] for name in self._loops]
        shown = Span(
            max(self._counted.since, min((own.starts[0] for own in ledgers if own.starts), default=0)),
            self._counted.until,
        )
        factor = Section(
            "Service factor", list(service.parts(self._total, ledgers, shown)) if self._total.seconds else []
        )
        return [
            Section("Summary", list(self._summary())),
            *([factor] if factor.parts else []),
            Section("Timeline", self._timeline.parts()),
            Section("Who did what", self._timeline.who_did_what()),
            *details,
        ]

    def _summary(self) -> Iterator[str | Notice | Table]:
        yield service.headline(self._total)
        yield from self._timeline.notices()
        if self._silent and (last_at := self._silent.last_record_at):
            yield Notice(f"The journal ends at {self._span.show(last_at)}. The gateway counts as down from then on.")
        if self._reader.damaged:
            yield Notice("Damaged or altered records are left out. Run plantgate replay to find them.")
        first = self._reader.end(None, -math.inf, math.inf, newest=False)
        if self._past.pruned_through() and (not first or first.at > self._span.since):
            kept = f"before {self._span.show(first.at)}" if first else "of this range"
            yield Notice(f"Retention has removed the decisions {kept}. Trips and what people did are still listed.")
        if self._loops:
            trips, holds = self._timeline.trips, self._timeline.holds
            rows = [
                [name, trips[name], holds[name].total(), *service.cells(self._service[name])]
                for name in self._loops[:MAX_ROWS]
            ]
            yield Table(["Loop", "Trips", "Holds", *service.HEADER], rows)
        if len(self._loops) > MAX_DETAILED:
            yield (
                f"Of {len(self._loops):,} loops, this table has {min(len(self._loops), MAX_ROWS)} and "
                f"{len(self._counts)} have a section below: those with most trips, and then most lost time. "
                "For another, make a report with --loop."
            )

    def _detail(self, name: str, progress: Progress) -> Iterator[str | Table | Figure]:
        cards = scorecards(self._reader, name, *self._span, budget=Budget(on_record=progress))
        trend, steered, moved = (
            LoopTrend(self._drawn, self._ledger.loops[name].spell_at),
            Counter[str](),
            Counter[str](),
        )
        for stored in self._reader.decisions(name, *self._span):
            trend.add(stored)
            if by := _steerer(stored.facts):
                steered[by] += 1
                moved[by] += stored.facts.verdict in (Verdict.MOVE, Verdict.RECOMMEND)
            progress()
        if not trend.lines:
            return
        yield trend.figure()
        if self._counts[name] > BUCKETS:
            slice_s = (self._drawn.until - self._drawn.since) / BUCKETS
            yield f"Each line shows the lowest and the highest value recorded in every {duration(slice_s)}."
        if trend.crowded:
            yield "This loop has more signals than fit here. For all of them, run plantgate export."
        if steered:
            rows = [[by.capitalize(), n, percent(n / steered.total()), moved[by]] for by, n in steered.most_common()]
            yield Table(["Who steered", "Decisions", "Share", "Moves made or recommended"], rows)
        if len(self._loops) > 1:
            yield from service.losses(self._service[name])
        if cards:
            yield _scorecard_table(cards[:MAX_POLICIES])
        if len(cards) > MAX_POLICIES:
            yield f"These are the latest {MAX_POLICIES} of {len(cards)} policies. An earlier range has the others."
        limits = [[limit, _name(card), n, percent(n / card.judged)] for card in cards for limit, n in _top(card.limits)]
        holds = [[meaning_of(condition), count] for condition, count in self._timeline.holds[name].most_common()]
        reasons = [[shortened(why), _name(card), n] for card in cards for why, n in _top(card.reasons)]
        for header, rows in (
            (["Limit that bit", "Policy", "Decisions", "Share"], limits),
            (["Why it held", "Times"], holds),
            (["Reason for rejection", "Policy", "Times"], reasons),
        ):
            if rows:
                yield Table(header, rows[:MAX_ROWS])
        if trip := self._timeline.last_trip.get(name):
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


def _numbers(stored: StoredDecision) -> list[float | str]:
    facts = stored.facts
    values = list(facts.inputs[:_MAX_INPUTS])
    for index, readback in enumerate(facts.readbacks):
        values += [readback, *(stage[index] if stage else "" for stage in (facts.proposed, facts.values))]
    return ["" if isinstance(value, str) else value for value in values]


def _steerer(facts: Facts) -> str | None:
    if facts.steering == Steering.POLICY and facts.arm == Arm.RIVAL:
        return "the other policy of a trial"
    return STEERERS.get(facts.steering)


def _story(stored: StoredDecision) -> str:
    decision = stored.facts
    told = [_VERDICTS[decision.verdict]] if decision.verdict in _VERDICTS else []
    if (by := _steerer(decision)) not in (None, STEERERS[Steering.POLICY]):
        told.append(f"Steered by {by}")
    told += [f"Limited by {', '.join(decision.limits)}"] if decision.limits else []
    events = [event for event in decision.events if event.kind != EventKind.HOLD]
    told += [title_of(event) + (event.who and f" by {event.who}") for event in events]
    told += [f"Result of the write: {stored.written}"] if stored.written not in (None, Written.OK) else []
    return " ".join([*(f"{each}." for each in told), *([decision.hold.message] if decision.hold else [])])


def _scorecard_table(cards: Sequence[Scorecard]) -> Table:
    rows: dict[str, list[object]] = defaultdict(lambda: [None] * len(cards))
    for column, card in enumerate(cards):
        cells = {f"Time in {mode}": duration(card.seconds[mode]) for mode in reversed(Mode)}
        cells["Time as challenger"] = duration(card.seconds["challenger"])
        cells["Decisions"] = f"{card.decisions:,}"
        cells["Limited"] = percent(card.limited_share)
        cells["Outside the trained range"] = percent(card.outside_trained_share)
        if card.untrained:
            cells["Outside the trained range"] += f", {duration(card.untrained_s)}"
        cells["Policy failed or was late"] = f"{card.failed:,}"
        cells["Trips"] = f"{card.trips.total():,}"
        answers = (card.events[kind] for kind in (EventKind.APPROVE, EventKind.REJECT, EventKind.EXPIRE))
        cells["Approved / rejected / expired"] = " / ".join(f"{count:,}" for count in answers)
        cells["Approval rate"] = percent(card.approval_rate)
        for pair, mode, error in card.tracking:
            figures = f"{error.mean:.3g} / {error.rms:.3g} / {error.worst:.3g} {pair.unit}"
            cells[f"Error of {pair.input} in {mode} (mean / RMS / worst)"] = figures
        for title, cell in cells.items():
            rows[title][column] = cell
    header = ["Scorecard", *map(_name, cards)]
    return Table(header, [[title, *cells] for title, cells in rows.items() if set(cells) - {None, "–"}])


def _name(card: Scorecard) -> str:
    return f"{card.policy} ({card.digest[:DIGEST]})"


def _top(counts: Counter[str]) -> list[tuple[str, int]]:
    return counts.most_common(20)
