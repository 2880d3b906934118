import re
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from plantgate.core.records import Event, EventKind, Mode, TrialPlan
from plantgate.history.report import page as report
from plantgate.history.report.timeline import MAX_ROWS
from plantgate.history.report.trend import BUCKETS
from plantgate.history.report.wording import title_of
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Table
from plantgate.runtime.journal_reading import SHUTTING_DOWN, EventFacts
from plantgate.runtime.ports import Entry
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from support.journals import World, a_move, append, bench_on, command, copy_format_1, sql, timed_site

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


def test_a_short_gap_in_a_long_range_is_drawn_as_one(tmp_path):
    setup, move = a_move()
    bad = msgspec.structs.replace(move, scan=msgspec.structs.replace(move.scan, inputs=("Bad", 20)))
    numbers, every_s = [*range(1000), *range(1003, 5000)], setup.spec.interval_s
    append(tmp_path, [Entry(setup, LATER + every_s * n, bad if n == 3000 else move) for n in numbers])
    found = sections(tmp_path)
    for name, gaps in (("pressure", [1000, 3000]), ("target", [1000]), ("mode", [1000])):
        drawn = curve(found, name)
        assert (drawn.x[np.isnan(drawn.y)] - LATER) / every_s == pytest.approx(gaps, abs=15)


async def test_one_command_or_cause_has_one_row_in_plain_words(tmp_path):
    site, world = timed_site(tmp_path, pumps=4), World(1.7e9, pumps=4)
    async with bench_on(site, world) as bench:
        gateway = bench.gateway
        for name in gateway.loops:
            await bench.ask(gateway.set_mode(name, Mode.AUTO, "ada"))
        await bench.run(10)
        await bench.ask(gateway.start_experiment("pump", TrialPlan(20, 4, 5), "grace"))
        await bench.run(90)
        world.connected = False
        await bench.run(10)
        world.connected = True
        await bench.linked()
        await bench.ask(gateway.resume(dict.fromkeys(gateway.loops), "ada"))
        await bench.run(10)
        await bench.ask(gateway.stop_all("ada", "Leak"))
    found = sections(bench.state_dir)
    rows = [[" ".join(row[1].split()), *row[2:4]] for row in table(found["Timeline"], "Time").rows]
    assert [row for row in rows if not re.search("Hold|turn|Took", row[1])] == [
        ["all 4 loops", "Gateway started", ""],
        ["all 4 loops", "Mode set to auto", "ada"],
        ["pump", "Trial started", "grace"],
        ["pump", "Trial finished", ""],
        ["all 4 loops", "▲ Trip", ""],
        ["all 4 loops", "Trip acknowledged", "ada"],
        ["all 4 loops", "Mode set to auto", "ada"],
        ["all 4 loops", "Stop all", "ada"],
        ["all 4 loops", "Gateway shut down", ""],
    ]
    assert rows[1][1] == "Mode set to auto"  # and no hold while it connects
    assert re.match(r"One trip\. It was at .*, in all.4.loops\. The link", found["Summary"][1].text)
    who = table(found["Who did what"], "Who")
    assert who.rows[0][who.header.index("Stop all")] == 1
    assert len(curve(found, "the DCS's turn in a trial").x) >= 6


def test_no_kind_of_event_is_told_in_the_journals_own_terms():
    assert [kind for kind in EventKind if title_of(EventFacts(kind, "raw_word")).endswith("raw word")] == []


def test_starts_and_stops_do_not_crowd_out_a_trip(tmp_path):
    setup, runs = a_move()[0], [Event(EventKind.START, "shadow"), Event(EventKind.STOP, "", SHUTTING_DOWN)]
    restarts = [Entry(setup, LATER + 60 * n, None, runs) for n in range(1, MAX_ROWS)]
    append(tmp_path, [Entry(setup, LATER, None, [Event(EventKind.TRIP, "trip_limit")]), *restarts])
    rows = table(sections(tmp_path)["Timeline"], "Time").rows
    assert (len(rows), rows[0][2:]) == (MAX_ROWS, ["▲ Trip", "", "An input has passed its trip limit."])


def test_the_file_keeps_users_text_as_text_and_says_what_is_damaged(state, tmp_path):
    sql(state, "UPDATE decisions SET record = x'00' WHERE id = 20")
    sql(state, "UPDATE events SET subject = 'manual' WHERE kind = 'mode' AND subject = 'advisory'")
    command("report", state, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;too large" in page
    assert "<b>too large" not in page
    assert re.findall('href="#(.*?)"', page) == re.findall('<section id="(.*?)"', page) != []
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
    assert timeline[0][2:] == ["▲ Trip", "", "An input has frozen."]
    assert table(found["Who did what"], "Who").rows == [["ada", 5999]]


def test_of_many_loops_those_that_tripped_get_the_sections(state):
    (setup, move), trip = a_move(), [Event(EventKind.TRIP, "frozen")]
    append(state, [Entry(replace(setup, name=f"p{n:03}"), LATER, move, trip * (n == 222)) for n in range(250)])
    found = sections(state, Span(LATER))
    detailed = [title for title in found if title.startswith("Loop")]
    assert (len(detailed), detailed[0]) == (report.MAX_DETAILED, "Loop p222")
    assert len(table(found["Summary"], "Loop").rows) == report.MAX_ROWS
    assert "Of 251 loops" in found["Summary"][-1]
