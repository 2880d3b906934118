import numpy as np
import pytest
from pydantic import ValidationError

from plantgate.core.constraints.arx import Dynamics
from plantgate.core.constraints.misfits import misfits, unit_misfits
from plantgate.core.constraints.model import Model
from support.models import LAG, STATIC, document, model, output


def causes(fitted=STATIC, **changes):
    loop = {"interval_s": 5, "ranges": {"u": (15, 60)}, "measured": ["y", "target"], "limited": ["y"]}
    return [cause for cause, _ in misfits(fitted, **loop | changes)]


def test_a_model_that_suits_its_loop_has_no_misfit():
    assert causes() == []
    assert causes(ranges={"u": (90, 500)}) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"interval_s": 1}, ["period is 5 s"]),
        ({"ranges": {"u": (100, 200)}}, ["misses the loop's range"]),
        ({"ranges": {"u": (-9, 0)}}, ["misses the loop's range"]),
        ({"ranges": {"valve": (0, 9)}}, ["u is not an output of the loop", "does not know what valve does"]),
        ({"measured": ["flow"], "limited": ["flow"]}, ["y is not an input of the loop", "does not predict flow"]),
    ],
)
def test_every_misfit_is_named(changes, expected):
    for cause, words in zip(causes(**changes), expected, strict=True):
        assert words in cause


def test_a_unit_must_be_the_loop_s_where_both_state_one():
    ((cause, _),) = unit_misfits(STATIC.outputs, {"y": "bar"})
    assert cause == "the model has y in kPa, but the loop has it in bar"
    assert unit_misfits(STATIC.outputs | STATIC.inputs, {"y": "kPa", "u": "Hz"}) == []
    assert unit_misfits(STATIC.outputs, {}) == []


def test_an_integrator_is_accepted_and_a_runaway_is_not():
    assert causes(model({"y": output({"u": 1}, {"y": [1.0]})})) == []
    assert "unstable" in causes(model({"y": output({"u": 1}, {"y": [1.1]})}))[0]


def test_a_model_survives_the_journal():
    assert Model.model_validate_json(LAG.model_dump_json()) == LAG


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "should be 1 or 2"),
        ({"period": 5}, "Extra inputs"),
        ({"period_s": float("inf")}, "finite"),
        ({"inputs": {"u": {"range": [60, 15]}}}, "not below"),
        ({"outputs": {"y": output({"v": 1})}}, "refers to v"),
        ({"outputs": {"y": output({"u": 1}, {"z": [0.5]})}}, "refers to z"),
        ({"outputs": {"y": output({})}}, "no input has an effect"),
        ({"outputs": {"y": output({"u": 1}, noise=[0, 1])}}, "greater than 0"),
    ],
)
def test_a_broken_model_is_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        Model.model_validate(document({"y": output({"u": 1})}) | changes)


def test_noise_keeps_growing_above_the_range_and_never_shrinks_below_it():
    noisy = model({"y": output({"u": 1}, noise=[1, 2])}).outputs["y"]
    assert [noisy.noise_at(level) for level in (-500, 50, 200)] == [1, 1.5, 3]


def test_the_matrices_follow_the_equation_in_the_file():
    curved = {"delay": 1, "coefficients": [[0.3, 0.01], [0.2]]}
    outputs = {"a": output({"u": curved}, {"a": [0.5, 0.1], "b": [0.2]}, constant=1), "b": output({"v": 2, "u": -1})}
    dynamics = Dynamics(model(outputs), ["v", "u"])
    history = np.random.default_rng(0).uniform(0, 9, (dynamics.depth, 4))
    a, b, _, u = (list(column[::-1]) for column in history.T)
    for _ in range(6):
        u.append(7)
        a.append(1 + 0.5 * a[-1] + 0.1 * a[-2] + 0.2 * b[-1] + 0.3 * u[-2] + 0.01 * u[-2] ** 2 + 0.2 * u[-3])
        b.append(2 * 4 - 7)

    held, responses = np.array([4.0, 7.0]), dynamics.responses(6)
    path = responses.to_history @ dynamics.state(history) + responses.to_bias @ dynamics.constant
    path += responses.to_setpoints @ dynamics.powers(held).ravel()
    assert path == pytest.approx(np.transpose([a[-6:], b[-6:]]))
    assert np.add(*dynamics.parts(history, held)) == pytest.approx(path[0])


def test_the_horizon_covers_the_response():
    assert Dynamics(STATIC, ["u"]).settling_steps() == 3
    assert Dynamics(LAG, ["u"]).settling_steps() == 29  # 0.9 ** 29 is the first power under 5%
