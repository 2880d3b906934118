"""The tuned-gains example. benchmarks/gains.py has the comparison at full size."""

import runpy
from itertools import product
from types import SimpleNamespace

import pytest

from plantgate.demo.starter import EXAMPLES
from plantgate_policies.loading import load_policy
from plantgate_policies.training import Schedule
from plantgate_sim.pump_pi import PumpPI
from support.machine import ROOT

bench = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/gains.py")))


def test_tuned_gains_beat_the_best_fixed_ones():
    seeds = range(1000, 1004)
    best = bench.best_fixed(60, product((0, 0.15), (0.65, 0.95, 1.1)), seeds)
    assert bench.iae(bench.POLICY, 60, seeds) < 0.95 * bench.iae(best, 60, seeds)


@pytest.mark.parametrize(("kp", "ki"), list(product(*(output.range for output in bench.SPEC.outputs.values()))))
def test_the_controller_is_stable_at_each_corner_of_the_sites_limits(kp, ki):
    pump = PumpPI({"kp": kp, "ki": ki}, noise=False)
    pump.targets["pressure"] = 40
    pump.advance(200)
    assert pump.pressure_kpa == pytest.approx(40, abs=0.01)


def test_the_training_script_repeats_itself_and_describes_the_shipped_policy(tmp_path):
    main = runpy.run_path(str(EXAMPLES / "pump-pi/train.py"))["main"]
    main.__globals__["SCHEDULE"] = Schedule(4000, 20, lambda done: 1, lambda done, visits: 1 / visits)
    for name in ("one", "two"):
        main(tmp_path / name)
    one, two = load_policy(tmp_path / "one"), load_policy(tmp_path / "two")
    assert one.digest == two.digest
    assert one.manifest == bench.POLICY.manifest
