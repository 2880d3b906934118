"""Replay agrees with a true journal, and finds each way in which one can be false."""

import math
import random
from contextlib import suppress

import msgspec
import pytest

from plantgate.core.records import Event, EventKind, Mode, Verdict
from plantgate.history.replay.verify import replay
from plantgate.history.timespan import Span
from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.ports import JournalError
from plantgate.storage.journal import schema
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from plantgate_sim.faults import Fault
from support.journals import World, bench_on, command, copy_format_1, records, sql, timed_site
from support.policies import SAMPLES, copy_policy


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def replayed(state, loop=None, span=None):
    with History(state) as history:
        return replay(history, loop, span or Span())


def first_with(state, verdict):
    return next(stored for stored in records(state) if stored.record.decision.verdict is verdict)


def rewrite(state, stored, *, with_checksum):
    blob = msgspec.msgpack.encode(stored.record)
    ((loop, setup, checksum),) = sql(state, "SELECT loop, setup, checksum FROM decisions WHERE id = ?", stored.id)
    checksum = schema.checksum(stored.id, loop, stored.at, setup, blob) if with_checksum else checksum
    sql(state, "UPDATE decisions SET record = ?, checksum = ? WHERE id = ?", blob, checksum, stored.id)


def test_the_last_line_is_the_count(state):
    done = command("replay", state)
    assert (done.exit_code, done.stdout) == (0, f"{len(records(state))} decisions replayed, no difference\n")


@pytest.mark.parametrize("with_checksum", [False, True])
@pytest.mark.parametrize("setpoint", [59.0, math.nan])
def test_one_altered_setpoint_is_found_even_with_a_fresh_checksum(state, with_checksum, setpoint):
    move = first_with(state, Verdict.MOVE)
    move.record.decision.writes.setpoints = (setpoint,)
    rewrite(state, move, with_checksum=with_checksum)
    done = command("replay", state)
    first, last = done.stdout.splitlines()
    assert done.exit_code == 1
    assert f"Decision {move.id}, of loop pump" in first
    assert f"writes.setpoints[0] was recorded as {setpoint}, and comes out as {move.record.decision.values[0]}" in first
    assert last == f"{len(records(state))} decisions replayed, 1 difference"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE decisions SET at = at + 1 WHERE id = ?", "checksum"),
        ("UPDATE decisions SET setup = 1 WHERE id = ?", "checksum"),
        ("UPDATE decisions SET setup = 99 WHERE id = ?", "damaged"),
        ("UPDATE decisions SET record = substr(record, 1, 40) WHERE id = ?", "damaged"),
        ("UPDATE decisions SET record = 'text' WHERE id = ?", "damaged"),
        ("UPDATE decisions SET record = replace(record, 'ada', 'eve') WHERE id = ?", "damaged"),
        ("UPDATE events SET text = x'ff' WHERE decision = ?", "the journal lists"),
        ("UPDATE decisions SET at = 'noon' WHERE id = ?", "missing"),
        ("UPDATE decisions SET block = 7 WHERE id = ?", "missing"),
        ("DELETE FROM decisions WHERE id = ?", "missing"),
        ("DELETE FROM decisions WHERE id >= ?", "missing, with all up to"),
        ("UPDATE events SET who = 'mallory' WHERE decision = ?", "by mallory"),
        ("DELETE FROM events WHERE decision = ?", "lists no event"),
        ("UPDATE results SET result = 'fine' WHERE decision = ?", "damaged"),
    ],
)
def test_an_edited_or_removed_row_is_found_and_counted_once(state, statement, cause):
    approved = first_with(state, Verdict.APPROVED).id
    sql(state, statement, approved)
    result = replayed(state)
    assert (result.first.decision, result.differences) == (approved, 1)
    assert cause in result.first.cause


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DELETE FROM decisions WHERE id = 1", "missing"),
        ("DELETE FROM blocks", "missing"),
        ("UPDATE setups SET json = replace(json, '\"max_move\":6', '\"max_move\":9')", "settings"),
        ("DELETE FROM events WHERE kind = 'policy'", "1 event(s) are missing"),
        ("UPDATE results SET result = 'ok' WHERE result = 'refused'", "write result"),
        ("UPDATE results SET result = 'refused' WHERE decision = {move}", "write result"),
        ("UPDATE results SET detail = 'a glitch' WHERE result = 'refused'", "write result"),
        ("UPDATE events SET loop = NULL WHERE kind = 'policy'", "changed after it was written"),
        ("INSERT INTO events VALUES (NULL, 1, 1e9, {move}, 'mode', 'auto', '', 'eve', NULL)", "was added"),
        ("DELETE FROM results WHERE decision = {move}", "write result"),
    ],
)
def test_an_edit_around_the_records_is_found(state, statement, cause):
    sql(state, statement.format(move=first_with(state, Verdict.MOVE).id))
    assert cause in replayed(state).first.cause


def test_a_record_that_agrees_with_itself_must_still_follow_from_the_one_before(state):
    move = first_with(state, Verdict.MOVE)
    move.record.state.revision += 5
    rewrite(state, move, with_checksum=True)
    assert "its revision is" in replayed(state).first.cause


def test_a_message_reworded_by_a_later_release_is_no_difference(state):
    approved = first_with(state, Verdict.APPROVED)
    (event,) = approved.record.decision.events
    approved.record.decision.events = (Event(EventKind.APPROVE, event.subject, "older words", event.who),)
    rewrite(state, approved, with_checksum=True)
    sql(state, "UPDATE events SET text = 'older words' WHERE decision = ?", approved.id)
    assert replayed(state).first is None


def test_users_text_cannot_steer_the_terminal_or_forge_the_last_line(state):
    sql(state, "UPDATE events SET text = ? WHERE kind = 'reject'", "\x1b[2J\n9 decisions replayed, no difference")
    done = command("replay", state)
    assert "\x1b" not in done.stdout
    assert len(done.stdout.splitlines()) == 2


def test_a_range_replays_alone_and_says_what_it_did_not_look_for(state):
    done = command("replay", state, "--around", "last trip", "--window", "30s")
    assert done.exit_code == 0
    assert "Only a replay of the whole journal" in done.stdout
    assert 0 < int(done.stdout.splitlines()[-1].split()[0]) < len(records(state))


def test_an_unknown_loop_is_refused_with_the_known_ones(state):
    with pytest.raises(ProblemError, match=r"no loop 'pmup'\. Its loops are pump"):
        command("replay", state, "--loop", "pmup")


async def test_it_agrees_across_a_commit_that_timed_out_but_landed_and_a_clock_that_stepped_back(tmp_path):
    world = World(1.8e9, pumps=2)
    async with bench_on(timed_site(tmp_path, pumps=2), world) as bench:
        journal = bench.gateway.journal
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(12)
        world.starts_at -= 3600
        await bench.ask(bench.gateway.set_mode("pump2", Mode.ADVISORY, "ada"))
        await bench.run(6)
        world.starts_at += 3600

        async def too_late(entries, within_s):
            del journal.commit
            await journal.commit(entries, within_s)
            raise JournalError("no commit in time")

        journal.commit = too_late
        await bench.run(12)
        assert bench.state.trip.condition == "journal_failed"
        assert replayed(bench.state_dir).first is None  # beside the live gateway
    assert replayed(bench.state_dir).first is None
    assert replayed(bench.state_dir, "pump2", Span(1.8e9)).first is None


async def mishap(bench, chance):
    gateway, world, offered = bench.gateway, bench.world, bench.state.recommendation
    world.unit.faults = {chance.choice(list(Fault))} if chance.random() < 0.15 else set()
    if chance.random() < 0.05:
        world.advance(chance.choice([3, 100]))  # the gateway stood still
    calls = [
        lambda: gateway.set_mode("pump", chance.choice([*Mode, Mode.AUTO, Mode.AUTO, Mode.ADVISORY]), "ada"),
        lambda: gateway.set_input("pump", "target", chance.uniform(3, 40), "ada"),
        lambda: gateway.activate("pump", chance.choice(["pump", "greedy"]), "ada"),
        lambda: gateway.stop_all("ada"),
        lambda: gateway.acknowledge("pump", "ada"),
        lambda: gateway.approve(offered.id, "ada"),
    ]
    (call,) = chance.choices(calls, [6, 3, 0.3, 0.5, 20 * bool(bench.state.trip), 20 * bool(offered)])
    # An approval waits for the controller, so it cannot be asked of one that is stopped.
    if call is calls[-1]:
        world.unit.faults.discard(Fault.CONTROLLER_STOPPED)
    with suppress(RefusedError):
        await bench.ask(call())
    await bench.run(chance.randrange(8))


@pytest.mark.parametrize("seed", range(3))
async def test_random_faults_commands_and_crashes_raise_no_false_alarm(tmp_path, seed):
    def rig(site):
        site["loops"]["pump"] |= {"handshake": "none"} if seed % 3 == 0 else {}

    site, chance = timed_site(tmp_path, rig), random.Random(seed)
    world = World(1.8e9, handshake=seed % 3 != 0, readback_delay_s=seed % 2 * 1.5, seed=seed)
    for _ in range(3):
        async with bench_on(site, world, crash=chance.random() < 0.5) as bench:
            for _ in range(30):
                await mishap(bench, chance)
    result = replayed(bench.state_dir)
    assert (result.first, result.decisions > 100) == (None, True)


async def test_a_candidate_differs_only_where_it_is_another_policy(tmp_path):
    site = timed_site(tmp_path)
    async with bench_on(site, World(1.8e9)) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(60)
    asked = sum(stored.record.decision.proposed is not None for stored in records(bench.state_dir))
    same = command("replay", site, "--policy", tmp_path / "policies/pump")
    assert f"differently in 0 of {asked} decisions" in same.stdout

    other = command("replay", site, "--policy", SAMPLES / "ppo")
    assert other.exit_code == 0
    assert "differently in 0 of" not in other.stdout
    assert "    candidate  speed " in other.stdout
    assert "open-loop evidence" in other.stdout
    assert other.stdout.endswith("decisions replayed, no difference\n")


def test_a_candidate_that_fits_no_loop_fails_with_the_reason(state, tmp_path):
    done = command("replay", state, "--policy", copy_policy(tmp_path / "slow", interval_s=60))
    assert done.exit_code == 1
    assert "was made for 60 s" in done.stdout


def test_an_edit_to_an_event_of_no_decision_is_found_in_any_range_that_holds_it(state):
    ((at,),) = sql(state, "UPDATE events SET who = 'mallory' WHERE decision IS NULL AND kind = 'policy' RETURNING at")
    for loop, span in ((None, Span()), ("pump", Span()), (None, Span(at - 5, at + 5))):
        assert "changed after it was written" in replayed(state, loop, span).first.cause
    assert replayed(state, None, Span(at + 1)).first is None
