"""A full disk, a damaged file, and the log that a backup leaves."""

import asyncio
import itertools
import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from plantgate.core.records import Event, EventKind, Mode
from plantgate.runtime.ports import Entry
from plantgate.service.upkeep import keeping_up
from plantgate.storage.accounts.store import AccountStore
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.problems import ProblemError
from support.journals import World, a_move, append, bench_on, records, replayed, sql, timed_site
from support.waiting import eventually
from support.web import PUMP, served


@pytest.fixture
def small_disk(tmp_path):
    """The state folder, on 8 MB of its own."""
    (state := tmp_path / "state").mkdir()
    root = ["sudo", "-n"] if os.environ.get("CI") and os.geteuid() else []
    with suppress(FileNotFoundError):
        if not subprocess.run([*root, "mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", state], check=False).returncode:
            yield state
            subprocess.run([*root, "umount", "--lazy", state], check=True)
            return
    pytest.skip("it needs the right to mount a tmpfs")


def fill(state):
    with (state / "somebody-elses.log").open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        file.writelines(itertools.repeat(bytes(4096)))


async def test_a_full_disk_trips_nothing_at_first_and_loses_no_trip_or_off_at_last(tmp_path, small_disk):
    site, world = timed_site(tmp_path, pumps=2), World(1.8e9, pumps=2)
    async with bench_on(site, world, crash=True) as bench:
        gateway = bench.gateway
        gateway.journal.reserve.fill()
        await bench.ask(gateway.set_mode("pump", Mode.AUTO, "ada"))
        fill(small_disk)
        await bench.run(20)
        assert (bench.state.mode, gateway.journal.failures) == (Mode.AUTO, 0)

        for _ in range(2000):  # what people did is never removed, so this uses up the reserve
            if not gateway.journal.failure:
                lasting = Event(EventKind.INPUT, text="x" * 3000, who="ada")
                gateway.journal.append([Entry(gateway.loops["pump"].setup, world.wall(), None, [lasting])])
                await asyncio.wrap_future(gateway.journal.maintain(lambda _: None))
                fill(small_disk)
        await bench.run(20)
        assert "the disk is full" in bench.state.trip.detail
        await bench.ask(gateway.set_mode("pump2", Mode.OFF, "ada"))
    fill(small_disk)
    async with bench_on(site, world) as bench:
        assert (bench.state.trip.condition, bench.gateway.loops["pump2"].state.mode) == ("journal_failed", Mode.OFF)
        (small_disk / "somebody-elses.log").unlink()
        await eventually(lambda: not bench.gateway.journal.failure, "the journal to recover")
    assert replayed(small_disk).first is None


async def test_on_a_full_disk_new_decisions_replace_the_oldest(tmp_path, small_disk, caplog, monkeypatch):
    monkeypatch.setattr("plantgate.service.upkeep._IDLE_S", 0.01)
    setup, record = a_move()
    append(small_disk, [Entry(setup, 1e9 + n, record) for n in range(20_000)], 1000)
    async with bench_on(timed_site(tmp_path), World(1.8e9)) as bench:
        journal = bench.gateway.journal
        async with keeping_up(bench.gateway, journal):
            await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
            for _ in range(60):
                fill(small_disk)
                await journal.commit([Entry(setup, 1.7e9, record) for _ in range(500)], 60)
                await bench.run(1)
                await eventually(lambda: journal.spare_bytes >= 0, "retention to make room")
        assert (bench.state.mode, journal.failures) == (Mode.AUTO, 0)
    assert journal.removed_early["disk"] > 0
    assert "Free space on the state folder's disk" in caplog.text
    assert sql(small_disk, "SELECT count(*) FROM decisions")[0][0] > 20_000
    assert replayed(small_disk).first is None


def test_an_emptied_or_missing_journal_is_refused_but_a_first_start_with_accounts_is_not(tmp_path):
    AccountStore(tmp_path).add_token("ada", "operator")
    SqliteJournal(tmp_path).close()
    (tmp_path / "journal.db").write_bytes(b"")
    with pytest.raises(ProblemError, match=r"has been emptied\. Restore a backup"):
        SqliteJournal(tmp_path)
    (tmp_path / "journal.db").unlink()
    (tmp_path / "trends.db").touch()
    with pytest.raises(ProblemError, match="is missing, but a gateway has run here before"):
        SqliteJournal(tmp_path)


def spoil_a_page_of_decisions(state):
    ((record,),) = sql(state, "SELECT record FROM decisions WHERE id = 1")
    sql(state, "PRAGMA wal_checkpoint(TRUNCATE)")
    place = (state / "journal.db").read_bytes().index(record)
    with (state / "journal.db").open("r+b") as file:
        file.seek(place - place % 4096)
        file.write(b"garbage!" * 512)


def some_history(state):
    setup, record = a_move()
    state.mkdir()
    append(state, [Entry(setup, 1e9 + n, record) for n in range(2000)], 1000)
    return state


def test_a_garbage_page_is_refused_at_the_start(tmp_path):
    spoil_a_page_of_decisions(state := some_history(tmp_path / "state"))
    with pytest.raises(ProblemError, match=r"(damaged|malformed).* Restore a backup"):
        SqliteJournal(state)


async def test_a_garbage_page_met_while_running_refuses_auto_and_trips_no_loop(tmp_path, monkeypatch):
    spoil_a_page_of_decisions(some_history(tmp_path / "state"))
    monkeypatch.setattr("plantgate.storage.journal.opening.CHECK_UP_TO_BYTES", 0)
    async with served(tmp_path, pumps=2) as web:
        await web.rig.engage(loop="pump2")
        read = await web.viewer.get(f"{PUMP}/decisions", params={"until": 1e9 + 50})
        raised = await web.operator.put(f"{PUMP}/mode", json={"mode": "auto"})
        assert (read.status_code, raised.status_code) == (409, 409)
        assert "The journal is damaged" in raised.json()["detail"]
        await web.rig.scans(5)
        assert web.rig.state("pump2").mode is Mode.AUTO


async def test_the_log_that_a_backup_held_up_is_copied_by_no_commit_and_then_shrinks(tmp_path):
    setup, record = a_move()
    big, log = [Event(EventKind.INPUT, text="x" * 1_000_000)], tmp_path / "journal.db-wal"
    with closing(SqliteJournal(tmp_path)) as journal, closing(sqlite3.connect(journal.path)) as backup:
        backup.executescript("BEGIN; SELECT * FROM loops")
        for _ in range(20):
            await journal.commit([Entry(setup, 1e9, None, big)], 60)
        backup.rollback()
        await eventually(lambda: journal.path.stat().st_size > 20e6, "a checkpoint with no commit")
        async with asyncio.timeout(60):
            while log.stat().st_size > 16e6:
                await journal.commit([Entry(setup, 1e9, record)], 60)
        automatic = []
        journal.maintain(lambda link: automatic.extend(link.db.execute("PRAGMA wal_autocheckpoint"))).result(60)
    assert (automatic, bool(records(tmp_path))) == ([(0,)], True)
