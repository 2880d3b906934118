"""A model from a small step test, set beside the old one."""

from dataclasses import replace

import numpy as np
import pytest

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.design.identify.fit import identify
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.identify.renewal import changes, renew, with_paths
from support import models
from support.stepped_loops import SteppedLoop, pi


def test_it_shows_what_has_changed_and_keeps_what_the_test_could_not_show():
    loop = SteppedLoop("late", pi("late", -0.15, -0.04), gain=0.5, dead_time=2)
    loop.test(5, 200)
    found, old = renew(loop.recording(), loop.model, None, None), loop.model
    assert {figure: verdict for _, figure, _, _, verdict in changes(old, found)} == {
        "gain": "changed, to 0.5 times",
        "time constant": "no change shown",
        "dead time": "changed, to 2 times",
    }
    low, high = found.runs["y"].lag_bounds_s["u"]
    assert 8 < low < 12 < high < 16
    assert (found.model.inputs["u"].range, found.model.loads["d"].range) == ((0, 100), (30, 70))
    assert found.model.outputs["y"].paths["d"] == old.outputs["y"].paths["d"]
    assert "The path from d to y is the old model's" in " ".join(found.recording.notes)


def test_a_bent_gain_keeps_its_shape_far_from_the_test():
    loop = SteppedLoop("bent", pi("bent", 0.5, 0.12))
    loop.loop.held["y_target"] += 25
    loop.run(60)
    loop.test(3, 120, alone=True)
    new, true = Dynamics(renew(loop.recording(), loop.model, None, None).model), Dynamics(loop.model)
    for valve in (10, 50, 95):
        assert new.rest([valve]).outputs == pytest.approx(true.rest([valve]).outputs, abs=1.5)


def test_an_output_that_was_not_stepped_keeps_its_paths():
    loop = SteppedLoop("late", pi("late", -0.15, -0.04))
    loop.test(5, 120)
    old = models.of_paths({"u": {"gain": -1}, "v": {"gain": 3}})
    taken = loop.recording()
    setpoints = np.hstack([taken.setpoints, 0 * taken.setpoints + 20])
    taken = replace(taken, inputs=("u", "v"), setpoints=setpoints, units=taken.units | {"v": ""})
    new = renew(taken, old, None, None).model
    assert (new.outputs["y"].paths["v"].gain, new.inputs["v"].rest) == (3, 20)


def test_a_model_of_format_1_is_read_for_its_gain_lag_and_dead_time():
    old = models.model({"y": models.output({"u": {"delay": 3, "coefficients": [[0.1, 0.001]]}}, {"y": [0.9]})})
    path = with_paths(old).outputs["y"].paths["u"]
    assert (path.gain, *path.bend, path.total_lag_s, path.dead_time_s) == pytest.approx((2, 0.005, 47.5, 15), 0.01)


def test_the_level_that_a_test_leaves_at_once_is_no_evidence_of_a_bend():
    rows = [(40, 13.072)] * 2 + [(42, 14.531)] + [(42, 14.533)] * 15 + [(38, 11.698)] + [(38, 11.68)] * 22
    times_s, (setpoints, measured) = np.r_[0, 0.05 + 0.1 * np.arange(40)], np.hsplit(np.array(rows), 2)
    taken = Recording("test", ("u",), ("y",), times_s, setpoints, measured, Timing.BEFORE, {})
    output = identify(taken, 0.1).model.outputs["y"]
    assert (output.paths["u"].gain, output.paths["u"].bend, output.gain_error) == (pytest.approx(0.713, 0.01), (), 0.2)
