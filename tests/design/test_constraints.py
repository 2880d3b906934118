"""The trials of benchmarks/constraints.py, smaller: the bundled models on the simulated plants, through `decide`."""

import runpy
import statistics
from types import SimpleNamespace

import pytest

from support.machine import ROOT

bench = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/constraints.py")))


@pytest.fixture(scope="module")
def pump():
    return bench.pump()


@pytest.fixture(scope="module")
def tanks():
    return bench.tanks()


@pytest.mark.parametrize("name", ["always up", "random"])
def test_a_hostile_policy_passes_the_pressure_limit_only_without_the_filter(pump, name):
    policy = bench.hostile(pump)[name]
    assert max(bench.trial(pump, policy, 2, 300, filtered=False).true["pressure"]) > 38
    result = bench.trial(pump, policy, 4, 500)
    assert (result.trips, max(result.true["pressure"]) < 38) == (0, True)


def test_the_filter_is_not_timid(pump):
    assert statistics.mean(bench.trial(pump, bench.hostile(pump)["always up"], 3, 300).true["pressure"]) > 33
    result = bench.trial(pump, pump.policy, 4, 500, target=33)
    assert (result.trips, result.altered < 0.01 * result.decisions) == (0, True)


def test_a_healthy_loop_does_not_trip(pump, tanks):
    assert bench.trial(pump, pump.policy, 4, 800).trips == 0
    assert bench.trial(tanks, tanks.policy, 2, 400).trips == 0


def test_a_halved_gain_trips_the_pump_within_ten_moves(pump):
    assert all(1 <= bench.moves_to_trip(pump, seed, 0.2, 0.5) <= 10 for seed in range(20))


def test_a_halved_gain_trips_the_tanks(tanks):
    assert statistics.median(bench.moves_to_trip(tanks, seed, 0.5, 1.0) for seed in range(7)) <= 10


@pytest.mark.parametrize(("name", "length"), [("always up", 70), ("random", 300)])
def test_a_hostile_policy_overflows_the_tanks_only_without_the_filter(tanks, name, length):
    policy = bench.hostile(tanks)[name]
    assert max(bench.trial(tanks, policy, 2, 300, filtered=False).true["level1"]) == 20
    result = bench.trial(tanks, policy, 2, length)
    assert result.trips == 0
    assert all(max(levels) < 19 for levels in result.true.values())
    assert min(max(result.true["level1"]), max(result.true["level2"])) > 0.85 * 19


@pytest.mark.parametrize("gain", [0.85, 1.15])
def test_the_lqr_policy_follows_a_step_with_no_offset(tanks, gain):
    loop = bench.closed_loop(tanks, tanks.policy, gain, seed=0)
    loop.held = {"level1_target": 15, "level2_target": 12}
    settled = [loop.step().true for _ in range(160)][100:]
    assert loop.state.trip is None
    assert all(abs(true["level1"] - 15) < 0.15 and abs(true["level2"] - 12) < 0.15 for true in settled)


upsets = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/upsets.py")))


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize(
    ("plant", "limited", "limit", "load", "max_move"),
    [("reactor", "temperature", 329, 356, 7), ("reactor", "temperature", 329, 358, 1), ("level", "level", 80, 72, 10)],
)
def test_the_filter_alone_holds_a_limit_through_an_upset(plant, limited, limit, load, max_move, measured):
    highest, trip, _ = upsets.highest(upsets.Upset(plant, limited, limit, load, max_move, measured))
    assert (highest < limit, trip) == (True, "")


def test_a_load_that_nobody_measures_is_noticed_in_time_for_small_moves():
    highest, trip, _ = upsets.highest(upsets.Upset("level", "level", 80, 72, 1, measured=False))
    assert (highest < 78, trip) == (True, "")


def test_a_policy_that_presses_on_a_limit_is_kept_clear_of_an_upset_that_was_stated_or_has_come_before():
    pressing = upsets.Upset("reactor", "temperature", 329, 358, 2, measured=True, push=1)
    assert upsets.highest(pressing).highest > 332
    for known in (pressing._replace(again=True), pressing._replace(stated=9)):
        assert upsets.highest(known)[:2] == (pytest.approx(328, abs=1), "")
