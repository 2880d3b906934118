import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from plantgate.config.site import Site
from plantgate.storage.trends import database
from plantgate.storage.trends.store import Trends
from plantgate_common.problems import ProblemError
from support.sites import pump_site

START, WEEK_S = 1_800_000_000, 7 * 86400
PRESSURE = ("input", "pressure", "kPa")


def site(scan_s=1, unit="kPa"):
    document = pump_site(pumps=2)
    document["plants"]["rig"]["scan_s"] = scan_s
    document["loops"]["pump2"]["inputs"]["pressure"]["unit"] = unit
    return Site.model_validate(document)


def record(folder, pressures, **options):
    """One run of a gateway, with the second pump's pressure by time. Its target is 30."""
    trends = Trends(folder, site(**options))
    for at, pressure in pressures.items():
        trends.add("rig", START + at, np.array([0] * 7 + [pressure, 30] + [np.nan] * 5, np.float32))
    trends.close().result()
    return trends


def read(folder, until, span_s, points=1100, **options):
    ((_, times, lines),) = Trends(folder, site(**options)).read(["pump2"], START + until, span_s, points)
    return [time - START for time in times], lines


@pytest.mark.parametrize(("span_s", "points"), [(300, 1100), (300, 10), (3600, 500), (86400, 1100), (WEEK_S, 50)])
def test_a_spike_of_one_scan_survives_a_restart_at_every_span(tmp_path, span_s, points):
    record(tmp_path, dict.fromkeys(range(30), 20.1) | {7: 43, 8: -1})
    times, lines = read(tmp_path, 30, span_s, points)
    lows, highs = lines[PRESSURE]
    assert (min(lows), max(highs)) == (-1, 43)
    assert len(times) <= points


def test_two_runs_in_one_bucket_are_both_kept(tmp_path):
    record(tmp_path, {0: 5})
    record(tmp_path, {20: 9})
    assert read(tmp_path, 30, WEEK_S)[1][PRESSURE] == ([5], [9])


def test_a_bad_reading_and_an_outage_are_gaps_but_the_wait_for_a_slow_scan_is_not(tmp_path):
    record(tmp_path, {0: 1, 5: np.nan, 10: 2, 15: 3, 50: 4}, scan_s=5)
    times, lines = read(tmp_path, 60, 300, scan_s=5)
    assert dict(zip(times, lines[PRESSURE][0], strict=True)) == {0: 1, 5: None, 10: 2, 15: 3, 16: None, 50: 4}


def test_values_in_an_old_unit_are_not_shown_in_the_new_one(tmp_path):
    record(tmp_path, {0: 20})
    lines = read(tmp_path, 1, 300, unit="bar")[1]
    assert (lines["input", "pressure", "bar"], lines["input", "target", "kPa"]) == (([None], [None]), ([30], [30]))


def run_for(folder, since, seconds):
    """One run of a gateway whose clock is right, with a pressure of 2 at its start and of 3 at its end."""
    now = [since]
    trends = Trends(folder, site(), monotonic=lambda: now[0])
    for at, pressure in ((since, 2), (since + seconds, 3)):
        now[0] = at
        trends.add("rig", START + at, np.array([0] * 7 + [pressure, 30] + [np.nan] * 5, np.float32))
        trends._writer.submit(lambda: None).result()
    trends.close().result()


def strips(folder):
    with closing(sqlite3.connect(folder / database.FILE)) as db:
        return set(db.execute("SELECT step_s, start, loop, source, keys, extremes FROM strips"))


def test_what_is_older_than_its_tier_keeps_is_dropped_however_many_runs_that_takes(tmp_path):
    record(tmp_path, {0: 1})
    run_for(tmp_path, 86400, 4 * 86400)
    assert read(tmp_path, 5 * 86400, WEEK_S)[1][PRESSURE][0] == [1, None, 2, None, 3]
    assert read(tmp_path, 1, 300)[0] == []
    run_for(tmp_path, 6 * 86400, 4 * 86400)
    assert min(start for _, start, *_ in strips(tmp_path)) > START + 86400 - 36000


@pytest.mark.parametrize("leap_s", [4, -4, 3600, -3600, 3 * 365 * 86400, -3 * 365 * 86400])
def test_a_wrong_clock_deletes_nothing(tmp_path, leap_s):
    record(tmp_path, {0: 1, 50: 2})
    before = strips(tmp_path)
    record(tmp_path, {100 + leap_s: 3})
    record(tmp_path, {120: 4, 121 + leap_s: 5, 125 + leap_s: 6, 140: 7})
    assert before < strips(tmp_path)
    assert set(read(tmp_path, 150, 300)[1][PRESSURE][0]) >= {1, 2, 4, 7}


def test_a_file_of_format_1_opens_whole(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures/trends-format-1.db", tmp_path / database.FILE)
    before = strips(tmp_path)
    record(tmp_path, {3 * 365 * 86400: 9})
    assert before < strips(tmp_path)
    assert read(tmp_path, 2, 300)[1][PRESSURE] == ([20, 43], [20, 43])
    assert read(tmp_path, 2, WEEK_S)[1][PRESSURE] == ([20], [43])


def test_a_damaged_file_costs_only_the_older_trends_and_is_reported_once(tmp_path, caplog):
    (tmp_path / database.FILE).write_text("not a database" * 100)
    trends = record(tmp_path, {0: 20, 1: 21})
    assert trends.read(["pump2"], START + 2, 300, 1100)[0][2][PRESSURE][0] == [20, 21]
    assert caplog.text.count("trends are not being saved") == 1


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / database.FILE)) as db:
        db.execute(f"PRAGMA user_version = {database.FORMAT + 1}")
    with pytest.raises(ProblemError, match="newer plantgate"):
        Trends(tmp_path, site())
