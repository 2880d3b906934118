import asyncio
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from plantgate.core.records import Mode
from plantgate.storage.accounts.store import AccountStore
from plantgate.storage.backup import back_up
from plantgate.storage.journal.schema import sqlite_uri
from plantgate.storage.state_dir import exclusive
from plantgate_common.problems import ProblemError
from support.journals import World, bench_on, command, copy_format_1, records, timed_site


async def test_a_backup_of_a_running_gateway_replays_and_restores(tmp_path):
    site, world, copy = timed_site(tmp_path), World(1.8e9), tmp_path / "backups/monday"
    async with bench_on(site, world) as bench:
        state = bench.state_dir
        AccountStore(state).add_token("ada", "operator")
        (state / "sessions.json").write_text("{}")
        (state / "pki/trusted").mkdir(parents=True)
        (state / "pki/client.key").write_text("key")
        await bench.ask(bench.gateway.set_input("pump", "target", 12, "ada"))
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        before = len(records(state))
        with exclusive(state):
            await asyncio.gather(bench.run(100), asyncio.to_thread(command, "backup", site, copy))
        assert bench.state.mode is Mode.AUTO

    assert command("replay", copy).exit_code == 0
    assert len(records(copy)) >= before
    names = {path.relative_to(copy).as_posix() for path in copy.rglob("*")}
    assert names == {"journal.db", "accounts.json", "pki", "pki/trusted", "pki/client.key"}
    assert stat.S_IMODE(copy.stat().st_mode) == 0o700
    assert list(copy.parent.iterdir()) == [copy]

    state.rename(tmp_path / "state.old")
    shutil.copytree(copy, state)
    async with bench_on(site, world) as bench:
        assert (bench.state.mode, bench.gateway.loops["pump"].kept.inputs) == (Mode.SHADOW, {"target": 12})
    assert command("replay", site).exit_code == 0


@pytest.mark.parametrize(("target", "cause"), [(".", "already exists"), ("state/copy", "inside the state folder")])
def test_it_goes_only_to_a_new_folder_elsewhere(tmp_path, target, cause):
    with pytest.raises(ProblemError, match=cause):
        back_up(copy_format_1(tmp_path / "state"), tmp_path / target)


def test_the_sites_folder_stands_for_its_site_file(tmp_path):
    state = copy_format_1(timed_site(tmp_path).parent / "state")
    command("backup", tmp_path, tmp_path / "copy")
    assert len(records(tmp_path / "copy")) == len(records(state))


def test_one_damaged_database_is_reported_and_costs_nothing_else(tmp_path):
    state = copy_format_1(tmp_path / "state")
    (state / "trends.db").write_text("not a database" * 100)
    (problem,) = back_up(state, tmp_path / "copy").damaged
    assert problem.file.endswith("trends.db")
    assert (tmp_path / "copy/trends.db").read_text() == "not a database" * 100
    assert len(records(tmp_path / "copy")) == len(records(state))


def test_a_backup_that_fails_leaves_nothing_that_looks_like_one(tmp_path):
    state = copy_format_1(tmp_path / "state")
    (state / "client.key").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ProblemError, match=r"the backup failed .*client\.key"):
        back_up(state, tmp_path / "backups/copy")
    assert not list((tmp_path / "backups").iterdir())


def test_a_database_opens_on_a_unc_path_with_odd_characters(tmp_path):
    """Linux reads //server/share/file as /server/share/file, so SQLite opens a real file."""
    file = tmp_path / "año #1 50%?.db"
    unc = PureWindowsPath(f"/{file}")
    assert unc.drive.startswith("\\\\")
    with closing(sqlite3.connect(sqlite_uri(unc, "rwc"), uri=True)) as db:
        db.execute("CREATE TABLE t (x)")
    assert list(tmp_path.iterdir()) == [file]
