"""The early warning on the simulated pump. benchmarks/learning.py measures both rates at full size."""

import runpy
from types import SimpleNamespace

import pytest

from plantgate.core.records import EventKind, Mode
from plantgate.core.sensing.early_warning import LEARNING_STEPS
from support.machine import ROOT
from support.policies import copy_policy
from support.rigs import running_rig
from support.waiting import eventually

bench = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/learning.py")))


@pytest.mark.parametrize("stands_for", [6, 60])
def test_ordinary_target_changes_raise_no_warning(stands_for):
    assert bench.false_warnings(stands_for, hours=2, seed=0) == 0


def test_a_move_from_the_quiet_end_of_the_range_to_the_noisy_one_raises_no_warning():
    loop = bench.pump_loop(1, seed=0)

    def beats():
        for loop.held["target"] in (4, 40):
            yield from (loop.step() for _ in range(400))

    assert list(bench.warnings(loop, beats())) == []


def test_a_wearing_pump_warns_soon_after_it_can_no_longer_reach_its_target():
    assert 0.6 < bench.gain_at_warning(-0.5, None, seed=0) < 30 / 41


async def test_the_warning_is_shown_and_journaled_and_never_trips(tmp_path):
    def quicken(site):
        site["plants"]["rig"]["scan_s"] = site["loops"]["pump"]["interval_s"] = 0.03

    copy_policy(tmp_path / "policies/pump", interval_s=0.03)
    async with running_rig(tmp_path, quicken, time_scale=200) as rig:
        await rig.engage()
        # Late decisions teach it nothing, so on a busy machine a count of decisions would not do.
        watch = rig.gateway.loops["pump"]._warning
        await eventually(lambda: watch._surprise.steps >= LEARNING_STEPS, "the loop's history", within_s=90)
        rig.sim.set_gain(0.5)
        await eventually(lambda: rig.view().warning, "the warning")
        assert rig.state().mode is Mode.AUTO
        await eventually(lambda: EventKind.WARNING in [event.kind for event in rig.events()], "its event")
