"""A state folder of format 1 opens in every release, and one from a later release is refused."""

import json

import pytest

from plantgate.core.records import EventKind, Mode
from plantgate.history.replay.verify import replay
from plantgate.history.timespan import Span
from plantgate.storage.accounts.store import LiveAccounts
from plantgate.storage.journal import schema
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.problems import ProblemError
from support.journals import FORMAT_1, World, bench_on, copy_format_1, records, sql, timed_site


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def test_format_1_replays_and_holds_all_that_it_is_meant_to(state):
    with History(state) as history:
        result = replay(history, None, Span())
        kinds = {stored.event.kind for stored in history.events()}
    assert result.first is None
    assert result.foreign == sql(state, "SELECT count(*) FROM decisions")[0][0] > 50
    assert kinds == set(EventKind) - {EventKind.WARNING, EventKind.PRUNE}
    assert any("pressure.max" in stored.facts.limits for stored in records(state))


async def test_its_accounts_still_log_in(state):
    logins, accounts = json.loads(FORMAT_1.with_suffix(".json").read_text(encoding="utf-8")), LiveAccounts(state)
    assert accounts.verify(logins["user"], logins["password"]).role == "operator"
    assert accounts.token(logins["token"]).role == "engineer"


async def test_a_gateway_carries_on_from_it(state, tmp_path):
    before = len(records(state))
    async with bench_on(timed_site(tmp_path), World(1.9e9)) as bench:
        assert (bench.state.mode, bench.state.trip.condition) == (Mode.OFF, "link_down")
        assert bench.gateway.loops["pump"].kept.inputs == {"target": 15}
    with History(state) as history:
        result = replay(history, None, Span())
    assert (result.first, result.foreign, result.decisions > 0) == (None, before, True)


@pytest.mark.parametrize("opener", [History, SqliteJournal])
def test_a_newer_format_is_refused_and_left_as_it_is(state, opener):
    sql(state, f"PRAGMA user_version = {schema.FORMAT + 1}")
    before = (state / schema.FILE).read_bytes()
    with pytest.raises(ProblemError, match="from a newer plantgate"):
        opener(state)
    assert (state / schema.FILE).read_bytes() == before
