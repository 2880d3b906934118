import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from plantgate.core.records import EventKind, Mode
from plantgate.history.replay.verify import replay
from plantgate.history.timespan import Span
from plantgate.runtime.ports import Entry
from plantgate.service.upkeep import keeping_up
from plantgate.storage.journal import retention, schema
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.retention import Outcome
from plantgate.storage.journal.writer import SqliteJournal
from support.journals import World, bench_on, copy_format_1, records, sql, timed_site
from support.waiting import eventually

DAY_S = 86400


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def prune(state, now, keep_days=365, max_mb=1000):
    with closing(schema.connect(state / schema.FILE, writable=True)) as db, db:
        db.execute("BEGIN")
        while (outcome := retention.step(db, now, keep_days, max_mb)) is Outcome.MORE:
            pass
    return outcome


def replayed(state, progress=lambda: None):
    with History(state) as history:
        return replay(history, None, Span(), progress)


def grow(state, count):
    """With copies of a loop's first record, which follow from anything."""
    first = records(state)[0]
    with closing(SqliteJournal(state)) as journal:
        journal.append(
            [Entry(first.setup, 1.9e9 + n, first.record, first.record.decision.events) for n in range(count)]
        )


def test_what_is_kept_replays_wherever_the_cut_falls_and_who_did_what_stays(state):
    lasting = f"SELECT id, {schema.EVENT_COLUMNS} FROM events WHERE who != '' OR kind IN ('trip', 'start', 'mode')"
    stored, before = records(state), sql(state, lasting)
    for cut in [*stored[1::9], None]:
        now = (cut.at if cut else stored[-1].at + 1) + DAY_S
        prune(state, now, keep_days=1)
        result = replayed(state)
        assert (result.first, result.decisions) == (None, sum(record.at >= now - DAY_S for record in stored))
    assert sql(state, lasting) == before
    assert sql(state, "SELECT count(*) FROM results") == [(0,)]
    assert sql(state, "SELECT count(*) FROM events WHERE kind IN ('hold', 'recommend')") == [(0,)]
    assert sql(state, "SELECT subject FROM events WHERE kind = 'prune'") == [(str(stored[-1].id),)]


def test_each_day_of_pruning_has_one_event(state):
    stored = records(state)
    for days, cut in ((1, 10), (1, 20), (3, 30), (3, 40)):
        prune(state, stored[cut].at + days * DAY_S, keep_days=days)
    assert sql(state, "SELECT subject FROM events WHERE kind = 'prune'") == [("20",), ("40",)]


def test_a_row_removed_next_to_the_pruned_ones_is_still_found(state):
    prune(state, records(state)[20].at + DAY_S, keep_days=1)
    sql(state, "DELETE FROM decisions WHERE id = 21")
    assert replayed(state).first.decision == 21


def test_an_edit_to_who_did_what_is_found_after_its_decision_has_gone(state):
    prune(state, records(state)[-1].at + DAY_S, keep_days=1)
    sql(state, "UPDATE events SET who = 'mallory' WHERE kind = 'approve'")
    assert "changed after it was written" in replayed(state).first.cause


def test_the_file_shrinks_to_its_limit_and_keeps_as_much_as_fits(state):
    grow(state, 9000)
    assert (state / schema.FILE).stat().st_size > 2e6
    assert prune(state, 0, max_mb=1) is Outcome.DONE
    assert 0.8e6 < (state / schema.FILE).stat().st_size <= 1e6
    assert replayed(state).first is None


def test_a_limit_that_cannot_be_met_spares_the_newest_decisions(state):
    grow(state, 200)
    prune(state, 0, max_mb=0.01)
    assert prune(state, 0, max_mb=0.01) is Outcome.OVERSIZE
    assert len(records(state)) == retention.ALWAYS_KEPT


def test_retention_that_overtakes_a_replay_is_no_difference(state):
    grow(state, 2500)
    read = iter(range(9999))
    result = replayed(state, lambda: next(read) == 500 and prune(state, 1.9e9 + 2000 + DAY_S, keep_days=1))
    assert result.first is None
    assert result.decisions < 2500


def keeping_a_day(site):
    site["service"]["journal_keep_days"] = 1


async def test_a_running_gateway_prunes_by_itself(state, tmp_path):
    old = records(state)[-1].id
    async with (
        bench_on(timed_site(tmp_path, keeping_a_day), World(time.time())) as bench,
        keeping_up(bench.gateway, bench.gateway.journal),
    ):
        await eventually(lambda: records(state)[0].id == old + 1, "the old decisions to go")
        with History(state) as history:
            (pruned,) = history.events(kinds=[EventKind.PRUNE])
    assert "older than 1 days" in pruned.event.text


async def test_a_failure_of_retention_changes_nothing_and_trips_no_loop(tmp_path, caplog):
    async with bench_on(timed_site(tmp_path, keeping_a_day), World(1e9)) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(10)
        with closing(sqlite3.connect(bench.state_dir / schema.FILE)) as db:
            db.execute("CREATE TRIGGER broken BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'bad page'); END")
        async with keeping_up(bench.gateway, bench.gateway.journal):
            await asyncio.gather(bench.run(10), eventually(lambda: "could not be removed (bad page)" in caplog.text))
        assert (bench.state.mode, bench.gateway.journal.failures, records(bench.state_dir)[0].id) == (Mode.AUTO, 0, 1)
