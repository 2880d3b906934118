"""A range of time as people type it. What could mean two things is refused, with the way to write it."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import NamedTuple

from plantgate.core.records import EventKind
from plantgate.runtime.journal_reading import Past
from plantgate_common.dates import read_date, split_clock
from plantgate_common.problems import BadValueError, Problem, ProblemError

_FORMS = 'Write it like 2026-03-14, "2026-03-14 09:30", 2026-03-14T09:30+01:00, 09:30, 2h, yesterday or "last trip".'
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?([a-z]+) ?"


class Span(NamedTuple):
    """Unix times; `since` is included and `until` is not."""

    since: float = -math.inf
    until: float = math.inf

    @property
    def zone(self) -> timezone:
        """This computer's offset at the range's end. One offset throughout keeps a trend from doubling back."""
        ends = [at for at in self if math.isfinite(at)]
        moment = datetime.fromtimestamp(ends[-1], UTC) if ends else datetime.now(UTC)
        return timezone(moment.astimezone().utcoffset() or timedelta())

    def show(self, at: float) -> str:
        return f"{datetime.fromtimestamp(at, self.zone):%Y-%m-%d %H:%M:%S}"

    def __str__(self) -> str:
        since = self.show(self.since) if math.isfinite(self.since) else "the first record"
        until = self.show(self.until) if math.isfinite(self.until) else "the last record"
        return f"{since} to {until}" + ("" if self == Span() else f" ({self.zone})")


def choose_span(
    past: Past, loop: str | None, now: float, since: str | None, until: str | None, around: str | None, window: str
) -> Span:
    """A date alone stands for all of that day, so `until` includes it."""

    def moment(option: str, text: str) -> Span:
        try:
            return _moment(past, loop, now, text)
        except BadValueError as error:
            raise ProblemError(Problem("", option, f"{text!r:.80} {error.cause}", error.remedy)) from None

    if around is not None:
        if since is not None or until is not None:
            raise ProblemError(Problem("", "--around", "does not go with --since or --until", "Give one or the other."))
        if not (each_side_s := _duration_s(window)):
            raise ProblemError(Problem("", "--window", f"{window!r:.80} is no length of time", "Write it like 15m."))
        centre = moment("--around", around)
        return Span(max(0, centre.since - each_side_s), min(centre.until + each_side_s, max(now, centre.until)))
    span = Span(
        -math.inf if since is None else moment("--since", since).since,
        math.inf if until is None else moment("--until", until).until,
    )
    if span.since >= span.until:
        remedy = "Give --since the earlier time. A time with no date is today's."
        raise ProblemError(Problem("", "--since", f"the range runs backwards, from {span}", remedy))
    return span


def _moment(past: Past, loop: str | None, now: float, text: str) -> Span:
    words = " ".join(text.lower().split())
    if words == "now":
        return Span(now, now)
    if re.fullmatch(r"(last[ _-]?)?trip", words):
        if not (trip := next(past.events(loop, kinds=[EventKind.TRIP], newest_first=True, page=1), None)):
            cause = f"names no time, as the journal holds no trip{f' of {loop}' if loop else ''}"
            raise BadValueError(cause, "Give a time.")
        return Span(trip.at, math.nextafter(trip.at, math.inf))
    if re.fullmatch(r"-?[\d.]+ ?M( ago)?", text.strip()):
        raise BadValueError("could be minutes or months", "Write minutes like 30min, and months in days, like 90d.")
    if (ago_s := _duration_s(words.removeprefix("-").removeprefix("last ").removesuffix(" ago"))) is not None:
        return Span(max(0, now - ago_s), max(0, now - ago_s))

    rest, clock = split_clock(words)
    today = datetime.fromtimestamp(now, clock.tzinfo if clock else None).date()
    day = today if clock and not rest else _day(rest, today)
    if not clock:
        return Span(*(datetime.combine(day + timedelta(days), time()).timestamp() for days in (0, 1)))
    at = _timestamp(datetime.combine(day, clock))
    return Span(at, at)


def _duration_s(text: str) -> float | None:
    if not re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", words := text.strip().lower()):
        return None
    parts = re.findall(_AMOUNT, words)
    if any(unit not in _SECONDS for _, unit in parts):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def _day(text: str, today: date) -> date:
    if text in ("today", "yesterday"):
        return today - timedelta(text == "yesterday")
    readings = sorted({day for day_first in (True, False) if (day := read_date(text, day_first=day_first))})
    if not readings or str(readings[0].year) not in text or not 1971 <= readings[0].year <= 2999:
        raise BadValueError("is not a time that plantgate can read", _FORMS)
    if len(readings) > 1:
        first, second = readings
        raise BadValueError(f"could be {first:%d %B} or {second:%d %B}", f"Write the date as {first} or {second}.")
    return readings[0]


def _timestamp(moment: datetime) -> float:
    """With no zone, it is this computer's local time."""
    early, late = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    if early < late:
        choices = " or ".join(datetime.fromtimestamp(at, UTC).astimezone().isoformat() for at in (early, late))
        raise BadValueError("came twice, as the clocks went back", f"Write {choices}.")
    if early > late:
        raise BadValueError("never came, as the clocks went forward", "Add the offset that you mean, like +01:00.")
    return early
