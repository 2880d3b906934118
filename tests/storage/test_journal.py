import asyncio
import math
import sqlite3
import threading
from contextlib import closing

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Event, EventKind, Written
from plantgate.core.state import Record, State
from plantgate.runtime.ports import Entry, JournalError, Kept
from plantgate.runtime.recording import setup_of
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from plantgate.storage.state_dir import exclusive
from plantgate_common.problems import ProblemError
from support.desk import Desk
from support.waiting import eventually


def entry(move=1.0, **more):
    desk = Desk()
    decision = desk.scan(move=move)
    return Entry(desk.setup, 1e9, Record(State(), desk.last_scan, decision), **more)


def stored(state_dir):
    with History(state_dir) as history:
        return list(history.decisions())


@pytest.fixture
def journal(tmp_path):
    with closing(SqliteJournal(tmp_path)) as journal:
        yield journal


async def test_a_commit_is_readable_as_soon_as_it_returns_with_its_settings_and_nan(journal, tmp_path):
    made = entry(math.nan)
    await journal.commit([made], 30)
    (found,) = stored(tmp_path)
    assert (setup_of(found.setup), found.intact, found.written) == (made.setup, True, None)
    assert math.isnan(found.facts.proposal.actions[0])
    journal.record_results([(made, Written.REFUSED, "BadNotWritable")])
    await eventually(lambda: stored(tmp_path)[0].write_detail == "BadNotWritable")


async def test_commits_wait_for_the_disk(journal):
    settings = []
    await asyncio.wrap_future(
        journal.maintain(
            lambda link: settings.extend(link.db.execute("SELECT * FROM pragma_synchronous, pragma_journal_mode"))
        )
    )
    assert settings == [(2, "wal")]


def test_what_a_loop_keeps_is_there_after_a_restart(tmp_path):
    kept = Kept(True, 7, Finding(Condition.FROZEN, "pressure"), 1e9, {"target": 12.5})
    with closing(SqliteJournal(tmp_path)) as journal:
        journal.append([entry(kept=kept)])
    with closing(SqliteJournal(tmp_path)) as journal:
        assert (journal.kept("pump"), journal.kept("new")) == (kept, Kept())


async def test_a_failed_commit_is_dropped_and_what_was_appended_waits_for_the_disk(journal, tmp_path):
    with closing(sqlite3.connect(journal.path, isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        with pytest.raises(JournalError, match="locked"):
            await journal.commit([entry(1.0)], 30)
        assert "locked" in journal.failure
        journal.append([entry(2.0)])
    await eventually(lambda: not journal.failure)
    assert [(found.id, found.facts.proposal.actions) for found in await eventually(lambda: stored(tmp_path))] == [
        (1, (2.0,))
    ]


async def test_a_full_disk_fails_the_commit_and_damages_nothing(journal, tmp_path):
    await journal.commit([entry()], 30)
    await asyncio.wrap_future(journal.maintain(lambda link: link.db.execute("PRAGMA max_page_count = 1")))
    with pytest.raises(JournalError, match="full"):
        await journal.commit([entry(events=[Event(EventKind.MODE, text="x" * 100_000)])], 30)
    assert [found.intact for found in stored(tmp_path)] == [True]


async def test_a_stuck_disk_fails_the_commit_at_its_deadline(journal, tmp_path):
    stuck, unstuck = threading.Event(), threading.Event()
    journal.maintain(lambda _: (stuck.set(), unstuck.wait(60)))
    await eventually(stuck.is_set)
    with pytest.raises(JournalError, match="no commit within"):
        await journal.commit([entry()], 0.05)
    assert journal.failure
    unstuck.set()
    await eventually(lambda: not journal.failure)
    assert stored(tmp_path) == []


def test_a_file_that_is_no_journal_is_refused_and_left_alone(tmp_path):
    (tmp_path / "journal.db").write_bytes(b"notes" * 1000)
    with pytest.raises(ProblemError, match="cannot be opened"):
        SqliteJournal(tmp_path)
    assert (tmp_path / "journal.db").read_bytes() == b"notes" * 1000


def test_one_process_at_a_time_has_the_state_folder(tmp_path):
    with exclusive(tmp_path), pytest.raises(ProblemError, match="already using"), exclusive(tmp_path):
        pass
    (tmp_path / "file").touch()
    with pytest.raises(ProblemError, match="cannot serve as the state folder"), exclusive(tmp_path / "file"):
        pass


@pytest.mark.parametrize("name", ["journal.db", "journal.db-wal"])
async def test_a_journal_removed_from_under_the_gateway_fails_every_commit(journal, tmp_path, name):
    await journal.commit([entry()], 30)
    (tmp_path / name).unlink()
    for _ in range(2):
        with pytest.raises(JournalError, match="removed or replaced"):
            await journal.commit([entry()], 30)
