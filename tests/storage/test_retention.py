import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from plantgate.config.site import ServiceSpec
from plantgate.core.records import EventKind, Mode
from plantgate.runtime.ports import Entry
from plantgate.service.upkeep import keeping_up
from plantgate.storage.journal import retention, schema
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.retention import Backlog
from support.journals import (
    World,
    a_move,
    append,
    bench_on,
    command,
    copy_format_1,
    eventful_run,
    prune,
    records,
    replayed,
    sql,
    timed_site,
)
from support.waiting import eventually

DAY_S = 86400


@pytest.fixture
def state(tmp_path):
    return asyncio.run(eventful_run(timed_site(tmp_path), World(1.8e9)))


def grow(state, count):
    setup, record = a_move()
    append(state, [Entry(setup, 1.9e9 + n, record) for n in range(count)])


def test_what_is_kept_replays_wherever_the_cut_falls_and_who_did_what_stays(state):
    lasting = "SELECT * FROM events WHERE who != '' OR kind IN ('trip', 'start', 'mode')"
    before, counts = sql(state, lasting), [len(records(state))]
    for keep_s in (70, 50, 30, 10):
        prune(state, 0, journal_keep_days=keep_s / DAY_S)
        result = replayed(state)
        assert (result.first, 0 < result.verified < counts[-1]) == (None, True)
        counts.append(result.verified)
    prune(state, 2 * DAY_S, journal_keep_days=1)
    assert (replayed(state).first, records(state), sql(state, lasting)) == (None, [], before)
    assert sql(state, "SELECT count(*) FROM results") == [(0,)]
    assert sql(state, "SELECT count(*) FROM events WHERE kind IN ('hold', 'recommend')") == [(0,)]


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(
    "statement", ["UPDATE events SET who = 'mallory' WHERE kind = 'approve'", "DELETE FROM events WHERE kind = 'trip'"]
)
def test_an_edit_to_who_did_what_is_found_whether_it_comes_before_retention_or_after(state, statement, before):
    if before:
        sql(state, statement)
    prune(state, 2 * DAY_S, journal_keep_days=1)
    sql(state, statement)
    assert "changed, removed or added" in replayed(state).first.cause


def test_the_file_shrinks_to_its_limit_and_keeps_as_much_as_fits(state):
    grow(state, 16000)
    assert (state / schema.FILE).stat().st_size > 0.6e6
    assert prune(state, 0, journal_max_mb=0.5).outcome is Backlog.DONE
    assert 0.4e6 < (state / schema.FILE).stat().st_size <= 0.5e6
    assert replayed(state).first is None
    assert sql(state, "SELECT count(*) FROM events WHERE kind = 'prune'") == [(1,)]


def test_a_limit_that_cannot_be_met_spares_the_newest_decisions(state):
    grow(state, 200)
    assert prune(state, 0, journal_max_mb=0.01).outcome is Backlog.OVERSIZE
    assert len(records(state)) == retention.ALWAYS_KEPT


def test_retention_that_overtakes_a_replay_is_no_difference(state):
    grow(state, 2500)
    read = iter(range(9999))
    result = replayed(state, progress=lambda: next(read) == 500 and prune(state, 0, journal_max_mb=0.01))
    assert (result.first, result.decisions < 2500) == (None, True)


def keeping_a_day(site):
    site["service"]["journal_keep_days"] = 1


@pytest.mark.parametrize("years", [3, -30])
async def test_a_wrong_clock_deletes_nothing_and_the_time_that_the_gateway_runs_does(tmp_path, monkeypatch, years):
    state, world = copy_format_1(tmp_path / "state"), World(time.time() + years * 365 * DAY_S)
    monkeypatch.setattr(time, "time", world.wall)
    async with bench_on(timed_site(tmp_path, keeping_a_day), world) as bench:
        journal, steps = bench.gateway.journal, []
        service = ServiceSpec(journal_keep_days=1)
        await asyncio.wrap_future(journal.maintain(lambda link: steps.append(retention.step(link, service, 1e9))))
        assert (steps[0].outcome, records(state)[0].id) == (Backlog.DONE, 1)
        world.advance(2 * DAY_S)
        async with keeping_up(bench.gateway, journal):
            await eventually(lambda: not records(state), "the old decisions to go")
        with History(state) as history:
            (pruned,) = history.events(kinds=[EventKind.PRUNE])
    assert "older than 1 days" in pruned.event.text
    assert (replayed(state).first, journal.removed_early) == (None, {})


async def test_the_log_and_a_count_say_when_the_size_cuts_history_short(tmp_path, caplog):
    (state := tmp_path / "state").mkdir()
    grow(state, 3000)
    site = timed_site(tmp_path, lambda site: site["service"].update(journal_max_mb=0.2))
    async with bench_on(site, World(2e9)) as bench, keeping_up(bench.gateway, journal := bench.gateway.journal):
        await eventually(lambda: journal.removed_early["size"] == records(state)[0].id - 1 > 0, "early removals")
    assert "removed before journal_keep_days = 365. Raise journal_max_mb." in caplog.text


def test_check_says_how_long_the_size_will_really_keep(tmp_path):
    assert "holds all 365 days" in command("check", "--offline", timed_site(tmp_path)).stdout
    site = timed_site(tmp_path / "small", lambda site: site["service"].update(journal_max_mb=2))
    assert "holds only about 10.3 hours. For journal_keep_days = 365" in command("check", "--offline", site).stdout


async def test_a_failure_of_retention_changes_nothing_and_trips_no_loop(tmp_path, caplog):
    async with bench_on(timed_site(tmp_path, keeping_a_day), World(1e9)) as bench:
        bench.world.advance(2 * DAY_S)
        await bench.run(3)
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(10)
        with closing(sqlite3.connect(bench.state_dir / schema.FILE)) as db:
            db.execute("CREATE TRIGGER broken BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'bad page'); END")
        async with keeping_up(bench.gateway, bench.gateway.journal):
            await asyncio.gather(bench.run(10), eventually(lambda: "could not be removed (bad page)" in caplog.text))
        assert (bench.state.mode, bench.gateway.journal.failures, records(bench.state_dir)[0].id) == (Mode.AUTO, 0, 1)
    assert replayed(bench.state_dir).first is None
