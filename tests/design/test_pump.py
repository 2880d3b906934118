"""The bundled policy on the simulated pump, through `decide`. benchmarks/pump.py has the comparison at full size."""

import runpy
import statistics
from dataclasses import replace
from itertools import islice, product
from types import SimpleNamespace

import pytest

from plantgate.config.site import LoopSpec
from plantgate.design.closed_loop import ClosedLoop
from plantgate_policies import bundled
from plantgate_policies.loading import load_policy
from plantgate_sim.pump import Pump, speed_for_hz
from support.machine import ROOT
from support.sites import pump_site

bench = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/pump.py")))
POLICY = load_policy(bundled.PUMP)
SPEC = LoopSpec.model_validate(pump_site(interval_s=5)["loops"]["pump"])
TARGETS = range(3, 41)


def errors(policy, target, decisions, speed_hz=None, **options):
    """The true error after each decision, from 5.5 kPa above the target unless a speed is given."""
    pump = Pump({"speed": speed_hz or speed_for_hz(target + 5.5)}, **options)
    return [pump.pressure_kpa - target for _ in islice(ClosedLoop(SPEC, policy, pump, {"target": target}), decisions)]


@pytest.mark.parametrize("speed_hz", [None, 15, 40, 60])
def test_with_no_noise_every_target_is_within_a_tenth_in_ten_decisions_and_stays(speed_hz):
    worst = {target: max(map(abs, errors(POLICY, target, 13, speed_hz, noise=False)[9:])) for target in TARGETS}
    assert {target: error for target, error in worst.items() if error >= 0.1} == {}


def test_with_noise_the_mean_error_over_300_decisions_is_under_a_fifth():
    means = {target: statistics.mean(errors(POLICY, target, 300, seed=target)) for target in TARGETS}
    assert {target: mean for target, mean in means.items() if abs(mean) >= 0.2} == {}


def test_greedy_selection_leaves_an_offset():
    greedy = bench.greedy(POLICY)
    offsets = [abs(errors(greedy, target, 15, noise=False)[-1]) for target in TARGETS]
    assert max(offsets) > 0.8
    assert statistics.median(offsets) > 0.1


def test_the_bundled_policy_beats_the_best_pi_by_15_percent():
    plan = replace(bench.PLAN, targets=range(3, 41, 3), seeds=range(1))
    gains = bench.best_pi(product((-0.1, 0), (0.5, 0.6, 0.7)), plan)
    evaluation = bench.compare({"bundled": POLICY, "pi": bench.pi(*gains)}, plan)
    assert evaluation.score("bundled").iae < 0.85 * evaluation.score("pi").iae
