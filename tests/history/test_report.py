from dataclasses import replace

import msgspec
import numpy as np
import pytest

from plantgate.core.records import Event, EventKind
from plantgate.history.report import page as report
from plantgate.history.report.timeline import MAX_ROWS
from plantgate.history.report.trend import BUCKETS
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Table
from plantgate.runtime.ports import Entry
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from support.journals import a_move, append, command, copy_format_1, sql

LATER = 1.9e9


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def sections(state, span=None):
    with History(state) as history:
        made = report.Report(history, None, report.closed_span(history, None, span or Span()))
        return {section.title: section.parts for section in made.sections()}


def table(parts, heading):
    return next(part for part in parts if isinstance(part, Table) and part.header[0] == heading)


def curve(found, name):
    (charts,) = found["Loop pump"][0].columns
    (one,) = (curve for chart in charts for curve in chart.curves if curve.name == name)
    return one


def test_it_tells_the_limits_the_trips_and_who_did_what(state):
    found = sections(state)
    assert "3 trips" in found["Summary"][1].text
    assert {row[0] for row in table(found["Loop pump"], "Limit that bit").rows} >= {"pressure.max", "speed.max_move"}
    assert "link to the plant is down" in table(found["Loop pump"], "Time").rows[-1][-1]
    assert [name.split()[0] for name in table(found["Loop pump"], "Scorecard").header[1:]] == ["greedy", "pump"]
    who = table(found["Who did what"], "Who")
    approved = {row[0]: row[who.header.index("Approved")] for row in who.rows}
    assert approved == {"ada": 2, "Zoë": 0, "grace": 0}
    assert ["Mode set to auto", "ada", "Transmitter replaced"] in [
        row[2:] for row in table(found["Timeline"], "Time").rows
    ]


def test_a_start_that_followed_no_shutdown_is_told_as_a_crash(state):
    def told(span):
        found = sections(state, span)
        starts = [row[-1] for row in table(found["Timeline"], "Time").rows if row[2] == "Gateway started"]
        notices = [part.text for part in found["Summary"] if isinstance(part, Notice)]
        return ["did not shut down" in text for text in starts], any("without shutting down" in n for n in notices)

    _, (restart,) = sql(state, "SELECT at FROM events WHERE kind = 'start'")
    assert told(Span()) == ([False, True], True)
    assert told(Span(restart - 1)) == ([True], True)
    append(state, [Entry(a_move()[0], LATER, None, [Event(EventKind.START, "shadow")])])
    assert told(Span(LATER)) == told(Span(restart + 1)) == ([False], False)


def test_people_fill_the_timeline_before_routine_events_do(state):
    events = [Event(EventKind.HOLD, "frozen"), Event(EventKind.INPUT, "target", who="ada")]
    append(state, [Entry(a_move()[0], LATER, None, events * 300)])
    assert [row[3] for row in table(sections(state, Span(LATER))["Timeline"], "Time").rows].count("ada") == 300


def test_the_mode_is_not_drawn_through_a_time_when_the_gateway_was_dead(state):
    assert np.isnan(curve(sections(state), "mode").y).sum() == 1


def test_the_file_keeps_users_text_as_text_and_says_what_is_damaged(state, tmp_path):
    sql(state, "UPDATE decisions SET record = x'00' WHERE id = 20")
    sql(state, "UPDATE events SET subject = 'manual' WHERE kind = 'mode' AND subject = 'advisory'")
    command("report", state, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;too large" in page
    assert "<b>too large" not in page
    assert "Damaged or altered records are left out" in page


def test_an_empty_range_is_refused(state):
    with pytest.raises(ProblemError, match="holds nothing from 2020-01-01"):
        command("report", state, "--since", "2020-01-01", "--until", "2020-01-02")


def test_a_long_range_has_a_bounded_trend_and_timeline_that_keep_the_spike_and_the_trip(state):
    setup, move = a_move()

    def entry(number):
        pressure = {3333: 43.5, 3334: 1.5}.get(number, 20 + number % 7)
        record = msgspec.structs.replace(move, scan=msgspec.structs.replace(move.scan, inputs=(pressure, 20)))
        event = Event(EventKind.TRIP, "frozen") if number == 0 else Event(EventKind.APPROVE, who="ada")
        return Entry(setup, LATER + 5 * number, record, [event])

    append(state, [entry(number) for number in range(6000)])
    found = sections(state, Span(LATER))
    pressure = curve(found, "pressure")
    assert len(pressure.y) <= 2 * (BUCKETS + 1)
    assert (min(pressure.y), max(pressure.y)) == (1.5, 43.5)
    assert pressure.x[pressure.y.argmax()] == LATER + 5 * 3333
    timeline = table(found["Timeline"], "Time").rows
    assert len(timeline) <= MAX_ROWS
    assert timeline[0][2:] == ["Trip", "", "An input has frozen."]
    assert table(found["Who did what"], "Who").rows == [["ada", 5999]]


def test_of_many_loops_those_that_tripped_get_the_sections(state):
    (setup, move), trip = a_move(), [Event(EventKind.TRIP, "frozen")]
    append(state, [Entry(replace(setup, name=f"p{n:03}"), LATER, move, trip * (n == 222)) for n in range(250)])
    found = sections(state, Span(LATER))
    detailed = [title for title in found if title.startswith("Loop")]
    assert (len(detailed), detailed[0]) == (report.MAX_DETAILED, "Loop p222")
    assert len(table(found["Summary"], "Loop").rows) == report.MAX_ROWS
    assert "Of 251 loops" in found["Summary"][-1]
