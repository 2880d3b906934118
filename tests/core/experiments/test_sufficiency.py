import numpy as np
import pytest
from scipy.signal import lfilter

from plantgate.core.experiments.step_test import levels_at
from plantgate.core.experiments.sufficiency import judge
from plantgate.core.records import StepTestPlan

STEPS = np.array([levels_at(StepTestPlan((1, 1), 170, 10, alone=True), at) for at in range(170)]).T
STEPS[:, 0] = 0  # as in the journal, whose first record was read before the first step
SHAPES = {
    "static": ([1], [1]),
    "late": ([0] * 17 + [0.2], [1, -0.8]),
    "ringing": ([0.2], [1, -1.5, 0.7]),
    "inverse": ([-0.2, 0.3], [1, -0.9]),
    "integrating": ([0, 0, 0.1], [1, -1]),
}


def noise(size, memory=0.0, seed=0):
    return lfilter([size], [1, -memory], np.random.default_rng(seed).standard_normal(STEPS.shape[1]))


def judged(answer):
    return judge({"u": STEPS[0], "y": answer}, ["u"], [], ["y"])


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_steps_are_enough_with_a_quiet_sensor_and_not_with_a_noisy_one(shape):
    answer = lfilter(*SHAPES[shape], STEPS[0])
    assert [judged(answer + noise(size)).enough for size in (0, 0.05, 2)] == [True, True, False]


def test_a_wandering_load_is_not_taken_for_an_answer():
    assert not any(judged(noise(1, memory=1, seed=seed)).enough for seed in range(10))
    assert "does not yet stand out" in judged(0 * STEPS[0]).detail


def test_the_doubt_is_about_three_standard_errors():
    assert judged(STEPS[0] + noise(0.3)).doubt == pytest.approx(3 * 0.3 / 160**0.5, rel=0.3)
    assert "must be known to within 15%" in judged(STEPS[0] + noise(1)).detail


def test_each_stepped_output_must_show_and_each_measurement_must_answer():
    columns = {"u": STEPS[0], "v": STEPS[1], "y": STEPS[0] + noise(0.05), "z": STEPS[1] + noise(0.05)}
    assert judge(columns, ["u", "v"], [], []).enough
    assert "gain of v" in judge(columns, ["u", "v"], [], ["y"]).detail
    assert "gain to z" in judge(columns, ["u"], ["v"], ["y", "z"]).detail


def test_time_alone_is_not_enough():
    assert "39 of the 40" in judge({"u": STEPS[0, :39], "y": STEPS[0, :39]}, ["u"], [], ["y"]).detail
    assert "No step has been made in u" in judge({"u": np.ones(900), "y": np.ones(900)}, ["u"], [], ["y"]).detail
