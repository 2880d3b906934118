"""A state folder of format 1 opens in every release, and one from a later release is refused."""

import json
import math
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from plantgate.config.site import ServiceSpec, Site
from plantgate.core.records import Mode
from plantgate.history.reading import Reader
from plantgate.history.scorecard import scorecards
from plantgate.opcua.namespace_pins import load_ties, ties_path
from plantgate.storage.accounts.logins import Sessions
from plantgate.storage.accounts.store import LiveAccounts
from plantgate.storage.journal import retention, schema
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from plantgate.storage.trends.store import Trends
from plantgate_common.problems import ProblemError
from support.journals import (
    FORMAT_1,
    World,
    bench_on,
    command,
    copy_format_1,
    prune,
    records,
    replayed,
    sql,
    timed_site,
)
from support.sites import pump_site

RELEASED = FORMAT_1.with_name("release-0.1.0")  # as `plantgate run` of that release left it

KILLED_HALF_WAY = """
import os, sqlite3, sys
from pathlib import Path
from plantgate.storage.journal import migration, schema
from plantgate.storage.journal.writer import SqliteJournal

def connect(*arguments, **options):
    db = real(*arguments, **options)
    db.set_trace_callback(lambda statement: sys.argv[2] in statement and os._exit(9))
    return db

real, sqlite3.connect, migration.LINK_DECISIONS = sqlite3.connect, connect, 10
SqliteJournal(Path(sys.argv[1]))
"""


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def migrate(state):
    SqliteJournal(state).close()


def test_a_backup_in_format_1_is_read_as_it_is_and_left_unchanged(state, tmp_path):
    before = {file.name: file.read_bytes() for file in state.iterdir()}
    ((count,),) = sql(state, "SELECT count(*) FROM decisions")
    done = command("replay", state)
    assert done.stdout.splitlines() == [
        f"{count} records verified, with {count} decisions that other logic made, which are not decided again.",
        "0 decisions replayed, no difference",
    ]
    assert len(command("export", state).stdout.splitlines()) == count + 1
    assert command("report", state, "--out", tmp_path / "report.html").exit_code == done.exit_code == 0
    assert {file.name: file.read_bytes() for file in state.iterdir()} == before


async def test_its_accounts_still_log_in(state):
    logins, accounts = json.loads(FORMAT_1.with_suffix(".json").read_text(encoding="utf-8")), LiveAccounts(state)
    assert accounts.verify(logins["user"], logins["password"]).role == "operator"
    assert accounts.token(logins["token"]).role == "engineer"


async def test_a_gateway_carries_on_from_it(state, tmp_path):
    before = command("export", state).stdout
    async with bench_on(timed_site(tmp_path), World(1.9e9)) as bench:
        assert (bench.state.mode, bench.state.trip.condition) == (Mode.OFF, "link_down")
        assert bench.gateway.loops["pump"].kept.inputs == {"target": 15}
    result = replayed(state)
    assert (result.first, result.foreign, result.decisions > 0) == (None, len(before.splitlines()) - 1, True)
    assert command("export", state).stdout.startswith(before)


async def test_the_released_state_folder_starts_with_its_trips_tokens_history_and_trends(tmp_path):
    state = shutil.copytree(RELEASED, tmp_path / "state")
    made = json.loads(RELEASED.with_name(f"{RELEASED.name}.json").read_text(encoding="utf-8"))
    ((count,),) = sql(state, "SELECT count(*) FROM decisions")
    async with bench_on(timed_site(tmp_path, pumps=2), World(made["ended_at"], pumps=2)) as bench:
        pump, pump2 = bench.gateway.loops.values()
        assert (pump.state.trip.condition, pump.kept.inputs, pump2.state.mode) == ("bad_status", {"target": 22}, "off")
    assert (command("replay", tmp_path / "site.toml").exit_code, replayed(state).foreign) == (0, count)

    accounts = LiveAccounts(state)
    assert accounts.token(made["token"]).role == "engineer"
    with closing(Sessions(state, accounts, lambda: made["ended_at"])) as sessions:
        assert sessions.user(made["cookie"]) == accounts.verify(made["user"], made["password"]) is not None
    assert list(load_ties(ties_path(state, "rig"))) == [2]
    trends = Trends(state, Site.model_validate(pump_site(pumps=2)))
    ((_, _, lines),) = trends.read(["pump"], made["ended_at"], 300, 300)
    trends.close().result(60)
    assert 22 in lines["input", "target", "kPa"][0]


def test_the_units_of_held_inputs_and_the_policys_digest_are_taken_from_the_last_settings(state):
    with closing(SqliteJournal(state)) as journal:
        kept = journal.kept("pump")
    assert (kept.units, kept.policy_digest) == ({"target": "kPa"}, records(state)[-1].setup.policy_digest)


def test_a_challenger_and_a_candidate_are_put_through_the_limits_of_old_records(state, tmp_path):
    with History(state) as history:
        card = next(card for card in scorecards(Reader(history), "pump", -math.inf, math.inf) if card.as_challenger)
    own = sum(stored.facts.asked for stored in records(state) if stored.setup.policy_digest == card.digest)
    assert (card.policy, card.judged - own >= card.as_challenger - 2 > 0) == ("greedy", True)
    timed_site(tmp_path)
    told = command("replay", state, "--until", "2026-03-14T08:03:30Z", "--policy", tmp_path / "policies/pump").stdout
    assert "would have acted differently in 0 of 4" in told


@pytest.mark.parametrize(
    "at", ["PRAGMA user_version = 2", "INSERT INTO chain VALUES (0", "INSERT INTO chain VALUES (-5"]
)
def test_a_migration_that_is_killed_half_way_loses_nothing_and_is_finished_later(state, monkeypatch, at):
    monkeypatch.setattr("plantgate.storage.journal.migration.LINK_DECISIONS", 10)
    before = command("export", state).stdout
    assert subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, state, at], check=False).returncode == 9
    assert replayed(state).first is None
    prune(state, 0)
    assert (replayed(state).first, command("export", state).stdout) == (None, before)
    assert sql(state, "SELECT count(*) FROM chain WHERE id < 0") == [(len(records(state)) // 10 + 1,)]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE decisions SET at = at + 1 WHERE id = 3", "checksum"),
        ("DELETE FROM decisions WHERE id = 3", "decision 3 is missing"),
        ("DELETE FROM decisions WHERE id > 90", "decision 91 is missing"),
        ("UPDATE events SET who = 'mallory' WHERE kind = 'approve'", "differs from what decision"),
        ("UPDATE events SET who = 'mallory' WHERE kind = 'policy'", "changed after it was written"),
        ("DELETE FROM events WHERE kind = 'trip'", "3 event(s) are missing"),
        ("UPDATE setups SET json = replace(json, '\"max_move\":6', '\"max_move\":9')", "settings"),
    ],
)
def test_what_was_wrong_in_format_1_is_still_found_after_the_migration(state, statement, cause):
    sql(state, statement)
    assert cause in replayed(state).first.cause
    migrate(state)
    assert cause in replayed(state).first.cause


def test_retention_makes_room_while_a_large_journal_is_still_being_sealed(state, monkeypatch):
    monkeypatch.setattr("plantgate.storage.journal.migration.LINK_DECISIONS", 10)
    monkeypatch.setattr("plantgate.storage.journal.opening.SEAL_FOR_S", 0)
    monkeypatch.setattr("plantgate.storage.journal.retention.ALWAYS_KEPT", 25)
    with closing(SqliteJournal(state)) as journal:
        for step in range(1, 6):
            journal.maintain(lambda link: retention.step(link, ServiceSpec(), -1e9)).result(60)
            assert (replayed(state).first, records(state)[0].id) == (None, 10 * step + 1)


@pytest.mark.parametrize("opener", [History, SqliteJournal])
def test_a_newer_format_is_refused_and_left_as_it_is(state, opener):
    sql(state, f"PRAGMA user_version = {schema.FORMAT + 1}")
    before = (state / schema.FILE).read_bytes()
    with pytest.raises(ProblemError, match="from a newer plantgate"):
        opener(state)
    assert (state / schema.FILE).read_bytes() == before
