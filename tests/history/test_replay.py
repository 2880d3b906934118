"""Replay agrees with a true journal, and finds each way in which one can be false."""

import asyncio
import dataclasses
import math
import random
import shutil
from contextlib import suppress

import pytest
from msgspec.structs import replace

from plantgate.core.records import Event, EventKind, Mode, Verdict
from plantgate.history.timespan import Span
from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.ports import Entry, JournalError
from plantgate_common.problems import ProblemError
from plantgate_sim.faults import Fault
from support.journals import World, a_move, append, bench_on, command, eventful_run, records, replayed, sql, timed_site
from support.policies import SAMPLES, copy_policy


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return asyncio.run(eventful_run(timed_site(tmp_path_factory.mktemp("site")), World(1.8e9)))


@pytest.fixture
def state(made, tmp_path):
    return shutil.copytree(made, tmp_path / "state")


def first_with(state, verdict):
    return next(stored for stored in records(state) if stored.facts.verdict == verdict)


def test_it_prints_the_head_and_both_counts_and_leaves_readings_out_of_the_last(state):
    stored, done = records(state), command("replay", state)
    decided = sum(not each.facts.readings_only for each in stored)
    ((link, digest),) = sql(state, "SELECT id, hash FROM chain ORDER BY id DESC LIMIT 1")
    assert (done.exit_code, 0 < decided < len(stored)) == (0, True)
    assert done.stdout.splitlines() == [
        f"Chain head: {link}:{digest.hex()}",
        f"{len(stored)} records verified.",
        f"{decided} decisions replayed, no difference",
    ]


@pytest.mark.parametrize("setpoint", [59.0, math.nan])
def test_a_decision_that_comes_out_otherwise_is_found_although_the_chain_is_whole(state, setpoint):
    setup, record = a_move()
    decision = replace(record.decision, writes=replace(record.decision.writes, setpoints=(setpoint,)))
    append(state, [Entry(setup, 1.9e9, replace(record, decision=decision))])
    done = command("replay", state)
    *_, first, last = done.stdout.splitlines()
    assert (done.exit_code, last.endswith("1 difference")) == (1, True)
    assert f"Decision {records(state)[-1].id}, of loop pump" in first
    assert f"writes.setpoints[0] was recorded as {setpoint}, and comes out as {decision.values[0]}" in first


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE decisions SET at = at + 1 WHERE id = ?", "checksum"),
        ("UPDATE decisions SET setup = 99 WHERE id = ?", "damaged"),
        ("UPDATE decisions SET record = substr(record, 1, 4) WHERE id = ?", "damaged"),
        ("UPDATE decisions SET record = 'text' WHERE id = ?", "damaged"),
        ("UPDATE decisions SET at = 'noon' WHERE id = ?", "decision {}"),
        ("UPDATE events SET text = x'ff' WHERE decision = ?", "decision {}"),
        ("UPDATE events SET who = 'mallory' WHERE decision = ?", "decision {}"),
        ("DELETE FROM decisions WHERE id = ?", "decision {}"),
        ("UPDATE results SET result = 'refused' WHERE decision = ?", "at link"),
    ],
)
def test_an_edited_or_removed_row_is_placed_and_counted_once_also_in_a_range(state, statement, cause):
    approved = first_with(state, Verdict.APPROVED)
    sql(state, statement, approved.id)
    for result in (replayed(state), replayed(state, "pump", Span(approved.at - 6, approved.at + 6))):
        assert result.differences == 1
        assert cause.format(approved.id) in result.first.cause
    assert replayed(state, None, Span(approved.at + 30)).first is None


def test_users_text_cannot_steer_the_terminal_or_forge_the_last_line(state):
    setup, record = a_move()
    event = Event(EventKind.REJECT, text="\x1b[2J\n9 decisions replayed, no difference")
    named = dataclasses.replace(setup, name=event.text)
    append(state, [Entry(named, 1.9e9, replace(record, decision=replace(record.decision, events=(event,))))])
    done = command("replay", state)
    assert (done.exit_code, "\x1b" in done.stdout, len(done.stdout.splitlines())) == (1, False, 4)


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
        assert (bench.gateway.loops["pump"].tally.holds["journal_failed"], bench.state.trip) == (1, None)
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
    asked = sum(stored.facts.proposed is not None for stored in records(bench.state_dir))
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


def test_several_processes_find_just_what_one_finds(tmp_path, monkeypatch):
    monkeypatch.setattr("plantgate.history.replay.parallel.PART", 7)
    state = asyncio.run(eventful_run(timed_site(tmp_path), World(1.8e9)))
    sql(state, "DELETE FROM results WHERE decision % 2")
    sql(state, "UPDATE decisions SET at = at + 0.5 WHERE id IN (12, 25)")
    sql(state, "UPDATE decisions SET record = x'00' WHERE id = 20")
    one, many = (command("replay", state, "--jobs", jobs) for jobs in (1, 2))
    assert (many.exit_code, many.stdout) == (1, one.stdout)
    assert "Decision 12" in one.stdout
    assert "before it could record the result" in one.stdout
