"""The times that people type for a range."""

import os
import time
from datetime import datetime

import pytest

from plantgate.history.timespan import choose_span
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from support.journals import copy_format_1, sql


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-03-14T12:00+01:00")


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def span(since=None, until=None, around=None, window="15m", past=None):
    return choose_span(past, None, NOW, since, until, around, window)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14 09:30",
        " 2026-03-14T09:30:00.000 ",
        "2026-03-14T08:30Z",
        "2026-03-14 08:30 utc",
        "2026-03-14T03:30-05:00",
        "2026-03-14 14:00 UTC+0530",
        "2026/3/14 9:30",
        "14.03.2026 09:30",
        "3/14/2026 9:30 AM",
        "14-Mar-2026 09:30",
        "March 14, 2026, 9:30am",
        "09:30",
        "Today 09:30",
        "150m",
        "2.5h",
        "2h30m",
        "2 Hours 30 min ago",
        "-9000s",
    ],
)
def test_every_spelling_gives_the_same_moment(text):
    assert span(text).since == at("2026-03-14T08:30Z")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("01/02/2026", "2026-01-02 or 2026-02-01"),
        ("2026-10-25 02:30", "2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"),
        ("2026-03-29 02:30", "clocks went forward"),
        ("3M", "minutes or months"),
        ("25:00", "time of day"),
        ("09:30+25", "offset"),
        *(
            (text, "Write it like 2026-03-14")
            for text in ("", "2", "2 fortnights", "09:30 CST", "14/03/26", "2026-02-30")
        ),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_refused_with_the_fix(text, fix):
    with pytest.raises(ProblemError) as refusal:
        span(text)
    assert str(refusal.value).startswith("--since: ")
    assert fix in str(refusal.value)


def test_a_date_is_the_whole_day_however_long():
    assert span("2026-03-29", "2026-03-29") == (at("2026-03-29T00:00+01:00"), at("2026-03-30T00:00+02:00"))
    assert str(span("yesterday", "yesterday")) == "2026-03-13 00:00:00 to 2026-03-14 00:00:00 (UTC+01:00)"


def test_a_backward_range_is_refused():
    with pytest.raises(ProblemError, match="runs backwards"):
        span("1h", "2h")


def test_around_the_last_trip(tmp_path):
    state = copy_format_1(tmp_path / "state")
    ((trip_at,),) = sql(state, "SELECT max(at) FROM events WHERE kind = 'trip'")
    with History(state) as history:
        assert span(around="Last trip", window="2m", past=history) == pytest.approx(
            (trip_at - 120, trip_at + 120), abs=1e-3
        )
        sql(state, "DELETE FROM events WHERE kind = 'trip'")
        with pytest.raises(ProblemError, match="holds no trip"):
            span(around="last trip", past=history)
