"""The service factor, on journals that a real gateway wrote."""

import asyncio
import math
import time
from itertools import pairwise

import pytest
from msgspec.structs import replace

from plantgate.core.records import Event, EventKind, Mode, TrialPlan
from plantgate.history.service_factor.figures import by_loop, of_site
from plantgate.history.service_factor.ledger import Ledger
from plantgate.runtime.journal_reading import DRILL
from plantgate.runtime.ports import Entry
from plantgate.storage.journal.reader import History
from plantgate_sim.faults import Fault
from support.handshakes import WATCHDOG_S
from support.journals import (
    World,
    a_move,
    append,
    bench_on,
    copy_format_1,
    prune,
    records,
    replayed,
    sql,
    tally,
    timed_site,
)
from support.simulation.shift import ScriptedDay
from support.simulation.site import INTERVAL_S

BEGAN = 1.8e9
approx = pytest.approx


def factors(state, until, since=0, most=math.inf):
    with History(state) as past:
        (ledger := Ledger()).catch_up(past)
        return by_loop(ledger, past, None, since, until, most)


def causes(ranked):
    """But for the few seconds that starting and engaging take."""
    return {str(cause): seconds for cause, seconds in ranked if seconds > 10}


async def to_auto(bench, who="ada"):
    for name in bench.gateway.loops:
        await bench.ask(bench.gateway.set_mode(name, Mode.AUTO, who))


def test_a_scripted_day_agrees_with_the_record_of_the_dcs(tmp_path):
    day = ScriptedDay(tmp_path, ("bare",), day_s=4000).play()
    ours, (factor, takeovers) = day.by_the_gateway()["bare"], day.by_the_dcs()["bare"]
    # A dead or paused gateway steers nothing, but the DCS waits for its watchdog. And the gateway sees
    # each of the nine grants up to a scan late. benchmarks/service_factor.py plays a whole day.
    assert 2 * WATCHDOG_S - 1 < (factor - ours.factor) * ours.possible_s < 2 * (WATCHDOG_S + INTERVAL_S) + 9
    assert ours.interventions == {"takeover": takeovers, "stop_all": 1, "lowered": 1}
    lost = {"gateway_down": 520, "trip:control_lost": 140, "trip:bad_status": 120, "trip:link_down": 75}
    assert causes(ours.lost) == approx(lost | {"restart": 60, "stop_all": 60, "trip:gateway_paused": 20}, abs=10)
    assert [seconds for _, seconds in ours.lost] == sorted((seconds for _, seconds in ours.lost), reverse=True)
    assert causes(ours.left_out) == approx({"off": 200, "not_commissioned": 80}, abs=3)
    assert ours.share_of_all_time == approx(ours.in_control_s / 4000, rel=0.001)


def test_the_figures_outlive_the_decisions(tmp_path, monkeypatch):
    monkeypatch.setattr("plantgate.storage.journal.tallies.PERIOD_S", 70)
    site, world = (
        timed_site(tmp_path, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(range=[0, 48])),
        World(BEGAN),
    )

    async def runs():
        async with bench_on(site, world, crash=True) as bench:
            await to_auto(bench)
            await bench.run(100)  # at its limit
            await bench.ask(bench.gateway.set_input("pump", "target", 20, "ada"))
            await bench.run(100)
        world.advance(1000)
        async with bench_on(site, world):
            return bench.state_dir

    state = asyncio.run(runs())
    before = factors(state, world.wall())["pump"]
    assert (before.free_share, causes(before.lost)) == (approx(0.5, abs=0.1), approx({"gateway_down": 1000}, abs=6))
    tally(state)
    early, late = (factors(state, BEGAN + end, BEGAN + end - 60)["pump"] for end in (95, 200))
    assert (early.free_share, late.free_share) == (0, 1)
    prune(state, 1e9)
    assert (records(state), replayed(state).first) == ([], None)
    assert factors(state, world.wall())["pump"] == before


async def test_a_crash_whose_time_retention_has_taken_is_left_out(tmp_path):
    site, world = timed_site(tmp_path), World(BEGAN)
    for crash in (True, False):
        async with bench_on(site, world, crash=crash) as bench:
            await to_auto(bench)
            await bench.run(50)
        world.advance(8)
    await asyncio.to_thread(prune, bench.state_dir, 1e9)
    pump = factors(bench.state_dir, world.wall())["pump"]
    assert (causes(pump.lost), causes(pump.left_out)) == ({}, approx({"unknown": 58}, abs=3))


async def test_a_permissive_excuses_only_the_time_for_which_it_was_not_met(tmp_path):
    world = World(BEGAN)
    async with bench_on(timed_site(tmp_path), world) as bench:
        await to_auto(bench)
        await bench.run(30)
        for _ in range(10):
            world.unit.faults.add(Fault.PUMP_STOPPED)
            await bench.run(3)
            world.unit.faults.clear()
            await bench.run(3)
        await bench.run(100)
    pump = factors(bench.state_dir, world.wall())["pump"]
    assert causes(pump.left_out) == approx({"permissive": 57}, abs=2)
    assert causes(pump.lost) == approx({"trip:permissive": 103}, abs=2)
    assert sql(bench.state_dir, "SELECT subject FROM events WHERE kind = 'permissive'") == [("unmet",), ("",)]


async def test_a_drill_neither_commissions_a_loop_nor_counts_against_it(tmp_path):
    site, world = timed_site(tmp_path), World(BEGAN)
    for who in (DRILL.format("ada"), "ada", DRILL.format("ada")):
        async with bench_on(site, world) as bench:
            await to_auto(bench, who)
            await bench.run(40)
            await bench.ask(bench.gateway.set_mode("pump", Mode.SHADOW, who))
        world.advance(100)
    pump = factors(bench.state_dir, world.wall())["pump"]
    assert (pump.in_control_s, len(pump.acts)) == (approx(40, abs=2), 1)
    assert causes(pump.lost) == approx({"gateway_down": 200}, abs=4)
    assert causes(pump.left_out) == approx({"drill": 84, "not_commissioned": 108}, abs=4)


async def test_one_stop_all_is_one_intervention_and_a_loop_that_left_the_site_is_not_down(tmp_path):
    world = World(BEGAN, pumps=2)
    async with bench_on(timed_site(tmp_path, pumps=2), world) as bench:
        await to_auto(bench)
        await bench.run(20)
        await bench.ask(bench.gateway.stop_all("ada"))
    site = tmp_path / "site.toml"
    site.write_text(site.read_text(encoding="utf-8").partition("[loops.pump2")[0], encoding="utf-8")
    async with bench_on(site, world) as bench:
        await bench.run(100)
    loops = factors(bench.state_dir, world.wall())
    assert [len(own.acts) for own in (*loops.values(), of_site(loops.values()))] == [1, 1, 1]
    assert [causes(own.lost) for own in loops.values()] == [approx({"stop_all": 104}, abs=3), {}]


async def test_the_turns_of_the_dcs_in_a_trial_are_their_own_cause_and_no_intervention(tmp_path):
    world = World(BEGAN)
    async with bench_on(timed_site(tmp_path), world) as bench:
        await to_auto(bench)
        await bench.run(10)
        await bench.ask(bench.gateway.start_experiment("pump", TrialPlan(40, 6, 5), "grace"))
        await bench.run(160)
        await bench.ask(bench.gateway.end_experiment("pump", "trial", "grace"))
    pump = factors(bench.state_dir, world.wall())["pump"]
    assert (causes(pump.lost), pump.acts) == (approx({"trial": 82}, abs=6), set())


def told(state, *events):
    """Each is seconds, a kind, and the rest of an event."""
    setup, move = a_move()
    start = [(0, "start", "shadow"), (0, "mode", "auto", "", "ada"), (0, "engage")]
    append(
        state,
        [Entry(setup, BEGAN + at, move, [Event(EventKind(kind), *rest)]) for at, kind, *rest in (*start, *events)],
    )
    return factors(state, BEGAN + 100)[setup.name]


def test_the_fallbacks_share_ends_with_a_change_of_mode(tmp_path):
    pump = told(
        tmp_path,
        (10, "fallback", "cycling"),
        (20, "fallback"),
        (50, "fallback", "cycling"),
        (60, "mode", "advisory", "", "ada"),
    )
    assert (pump.factor, pump.fallback_share, pump.advisory_share, len(pump.acts)) == (1, 0.2, 0.4, 1)


def test_a_step_test_is_its_own_cause(tmp_path):
    pump = told(
        tmp_path, (10, "experiment", "step_test", "", "grace"), (40, "experiment_end", "cancelled", "", "grace")
    )
    assert (causes(pump.lost), pump.acts) == ({"step_test": 30}, set())


def test_a_clock_that_was_once_far_ahead_does_not_freeze_the_figures(tmp_path):
    pump = told(tmp_path, (1e8, "fallback", "cycling"), (70, "trip", "frozen"))
    assert (pump.in_control_s, causes(pump.lost)) == (70, {"trip:frozen": 30})


@pytest.mark.parametrize("tallied", [False, True])
def test_a_released_journal_has_every_figure(tmp_path, tallied):
    state = copy_format_1(tmp_path / "state")
    steered = [stored.facts for stored in records(state) if stored.facts.phase == "engaged"]
    spans = sql(state, "SELECT at, kind FROM events WHERE kind IN ('engage', 'hand_back', 'start') ORDER BY id")
    ends = [
        at if kind == "hand_back" else max(s.at for s in records(state) if s.at < at)
        for (_, was), (at, kind) in pairwise(spans)
        if was == "engage"
    ]
    if tallied:
        tally(state)
        assert sql(state, "SELECT count(*) FROM tallies") == [(1,)]
    pump = factors(state, time.time())["pump"]
    assert pump.in_control_s == approx(sum(ends) - sum(at for at, kind in spans if kind == "engage"))
    free = [facts.free for facts in steered if facts.free is not None]
    assert 0 < pump.free_share == approx(sum(free) / len(free)) != 1
    assert {"gateway_down", "trip:bad_status"} <= {str(cause) for cause, _ in pump.lost}


def test_a_sample_stands_for_more_records_than_a_live_gateway_may_count(tmp_path, monkeypatch):
    monkeypatch.setattr("plantgate.storage.journal.schema.BLOCK_BITS", 4)
    setup, move = a_move()
    bound = replace(move, decision=replace(move.decision, limits=("speed.range",)))
    append(tmp_path, [Entry(setup, BEGAN + n, bound if n > 600 else move) for n in range(800)])
    with History(tmp_path) as past:
        assert past.freedom(0, math.inf)[setup.name] == (800, 601)
        assert past.freedom(0, math.inf, 200)[setup.name] == approx((800, 601), rel=0.1)
