"""Whatever row is edited, deleted or inserted, in whatever table, replay finds it."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.problems import ProblemError
from support.journals import (
    World,
    bench_on,
    command,
    copy_format_1,
    eventful_run,
    prune,
    replayed,
    sql,
    tally,
    timed_site,
)


@pytest.fixture(scope="module", params=["new", "migrated", "pruned"])
def made(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    if request.param == "migrated":
        state = copy_format_1(folder / "state")
        sql(state, "UPDATE loops SET kept = NULL")  # it is off and tripped
    state = asyncio.run(eventful_run(timed_site(folder), World(1.8e9)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plantgate.storage.journal.tallies.PERIOD_S", 30)
        tally(state)
    if request.param == "pruned":
        prune(state, 0, journal_keep_days=50 / 86400)
    assert replayed(state).first is None
    return state


@pytest.fixture
def state(made, tmp_path):
    return shutil.copytree(made, tmp_path / "state")


def another(value, chance):
    if chance.random() < 0.2:
        return chance.choice([each for each in (None, 0, "text", b"\x01") if each != value])
    if isinstance(value, bytes | str) and value:
        place = chance.randrange(len(value))
        other = chr(ord(value[place]) ^ 1) if isinstance(value, str) else bytes([value[place] ^ 1])
        return value[:place] + other + value[place + 1 :]
    return value + chance.choice([-1, 1, 1000]) if isinstance(value, int | float) else chance.choice([1, "x"])


def tamper(db, table, chance):
    """One change to one row. False if SQLite's own constraints refuse it, or it changes nothing."""
    cursor = db.execute(f"SELECT rowid, * FROM {table} ORDER BY rowid")
    rows, columns = cursor.fetchall(), [column[0] for column in cursor.description[1:]]
    rowid, *row = chance.choice([rows[0], rows[-1], *chance.choices(rows, k=4)])
    place, action = chance.randrange(len(row)), chance.choice(["edit", "edit", "delete", "insert"])
    try:
        if action == "edit":
            db.execute(f"UPDATE {table} SET {columns[place]} = ? WHERE rowid = ?", [another(row[place], chance), rowid])
        elif action == "delete":
            db.execute(f"DELETE FROM {table} WHERE rowid = ?", [rowid])
        else:
            row[place] = another(row[place], chance)
            row[0] = chance.choice([None, rows[0][0] - 1, rows[-1][0] + 9, chance.randint(-3, rows[-1][0])])
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    except sqlite3.IntegrityError:
        return False
    return db.execute(f"SELECT rowid, * FROM {table} ORDER BY rowid").fetchall() != rows


@pytest.mark.long
def test_one_row_edited_deleted_or_inserted_in_any_table_is_found_every_time(made, tmp_path):
    tables = [name for (name,) in sql(made, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    assert len(tables) == 10
    missed = []
    for seed in range(25 * len(tables)):
        shutil.copy(made / "journal.db", tmp_path)
        chance, table = random.Random(seed), tables[seed % len(tables)]
        with closing(sqlite3.connect(tmp_path / "journal.db", isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("PRAGMA journal_mode = OFF")
            while not tamper(db, table, chance):
                pass
        if not replayed(tmp_path).differences:
            missed.append((seed, table))
    assert not missed


def test_a_forged_record_of_retention_excuses_no_removal(state):
    ((trip,),) = sql(state, "SELECT max(decision) FROM events WHERE kind = 'trip'")
    sql(state, "INSERT INTO events VALUES (NULL, NULL, 1.8e9, NULL, 'prune', ?, '', '', NULL)", trip)
    sql(state, "DELETE FROM events WHERE kind = 'trip'")
    assert command("replay", state).exit_code == 1


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE loops SET kept = replace(kept, '\"target\":20.0', '\"target\":39.0')", "held input .* was changed"),
        ("UPDATE loops SET kept = replace(kept, '\"trip\":', '\"was\":')", "latched trip, .* was changed"),
        ("UPDATE loops SET kept = substr(kept, 1, 30)", "loop pump: what it kept is damaged"),
        ("DELETE FROM loops", "was changed"),
        ("DELETE FROM chain", "has been emptied"),
        ("DELETE FROM events", "has been emptied"),
    ],
)
def test_an_edited_trip_or_target_is_refused_at_the_start(state, statement, cause):
    sql(state, statement)
    with pytest.raises(ProblemError, match=f"{cause}.* Restore a backup"):
        SqliteJournal(state)


def test_replay_finds_a_damaged_page_that_holds_none_of_the_chains_rows(state):
    ((page,),) = sql(state, "SELECT rootpage FROM sqlite_master WHERE type = 'index' AND tbl_name = 'setups'")
    with (state / "journal.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"garbage!" * 512)
    assert "a page of the file is damaged" in replayed(state).first.cause


async def test_the_gateways_own_change_does_not_carry_somebody_elses_into_the_chain(tmp_path):
    async with bench_on(timed_site(tmp_path, pumps=2), World(1.8e9, pumps=2), crash=True) as bench:
        sql(bench.state_dir, "UPDATE loops SET kept = replace(kept, '30.0', '39.0') WHERE name = 'pump2'")
        await bench.ask(bench.gateway.set_input("pump", "target", 12, "ada"))
    assert "held input" in replayed(bench.state_dir).first.cause


async def test_a_head_held_elsewhere_shows_a_journal_that_was_put_back(tmp_path):
    site, world = timed_site(tmp_path), World(1.8e9)
    async with bench_on(site, world) as bench:
        early = bench.gateway.journal.head
    backup = shutil.copytree(bench.state_dir, tmp_path / "backup")
    async with bench_on(site, world) as bench:
        await bench.run(10)
    late = bench.gateway.journal.head
    assert f"Chain head: {late}\n" in command("replay", site).stdout
    assert [command("replay", site, "--head", head).exit_code for head in (early, late)] == [0, 0]
    assert f"does not pass through {late}" in command("replay", backup, "--head", late).stdout
