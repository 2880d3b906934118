import pytest
from pydantic import ValidationError

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.misfits import misfits, unit_misfits
from plantgate.core.constraints.model import Model, Path
from plantgate.core.constraints.responses import settling_steps
from support.models import LAG, LEVEL, STATIC, document, model, of_paths, output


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
        ({"outputs": {"y": output({})}}, "no setpoint has an effect"),
        ({"outputs": {"y": output({"u": 1}, noise=[0, 1])}}, "greater than 0"),
    ],
)
def test_a_broken_model_is_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        Model.model_validate(document({"y": output({"u": 1})}) | changes)


def test_noise_keeps_growing_above_the_range_and_never_shrinks_below_it():
    noisy = model({"y": output({"u": 1}, noise=[1, 2])}).outputs["y"]
    assert [noisy.noise_at(level) for level in (-500, 50, 200)] == [1, 1.5, 3]


def test_the_horizon_covers_the_response():
    assert settling_steps(Dynamics(STATIC)) == 3
    assert settling_steps(Dynamics(LAG)) == 29  # 0.9 ** 29 is the first power under 5%
    assert settling_steps(Dynamics(of_paths({"u": {"gain": 1, "lags_s": [10], "dead_time_s": 200}}))) == 230


def test_a_load_must_be_an_input_of_the_loop_and_format_2_suits_any_interval():
    assert causes(LEVEL, measured=["y", "d"]) == []
    assert causes(LEVEL) == ["the model's load d is not an input of the loop"]
    assert "too many decisions" in causes(of_paths({"u": {"gain": 1, "dead_time_s": 900}}), interval_s=0.5)[0]


@pytest.mark.parametrize(
    ("path", "changes", "message"),
    [
        ({"gain": 0}, {}, "the gain is 0"),
        ({"gain_bounds": [2, 3]}, {}, "gain is outside its bounds"),
        ({"dead_time_bounds_s": [2, 3]}, {}, "dead_time_s is outside its bounds"),
        ({"damping": 0.5}, {}, "exactly one lag"),
        ({"lead_s": 2}, {}, "a lead needs a lag"),
        ({"dead_time_s": 1e9}, {}, "over 1,000 periods"),
        ({}, {"drift_per_s": 1}, "no path to it integrates"),
        ({}, {"constant": 1}, "has constant, which format 2 does not"),
        ({}, {"loads": ["y"]}, "the load y has another role"),
    ],
)
def test_a_broken_path_is_refused(path, changes, message):
    with pytest.raises(ValidationError, match=message):
        of_paths({"u": {"gain": 1} | path, "y": {"gain": 1}}, **changes)


def test_a_paths_lags_add_up_to_one_time_constant():
    assert Path(gain=1, lags_s=(10, 4)).total_lag_s == 14
    assert Path(gain=1, lags_s=(10,), damping=0.3).total_lag_s == 6
