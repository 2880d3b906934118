import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from support.policies import ERROR, PRESSURE, SPEED, ask_one, document


def linear(observations, **action):
    return build_policy(document("linear", observations, [{**SPEED, **action}], gain=[[1] * len(observations)]))


def test_past_values_changes_and_read_backs():
    policy = linear(
        [
            {**ERROR, "name": "change", "change": 1},
            {**ERROR, "name": "bend", "change": 2},
            {**PRESSURE, "lag": 2},
            {"name": "last_move", "readback": "speed", "unit": "Hz", "change": 1},
        ]
    )
    samples = [{"pressure": p, "target": 1, "speed": u} for p, u in [(99, 0), (2, 40), (5, 41), (11, 45)]]
    short, full, empty = policy.ask([Question(samples[:2]), Question(samples), Question([])])
    assert policy.history == 3
    assert full.observations == (6, 3, 2, 4)
    assert (short.observations, short.actions, short.why_not, empty.why_not) == ((), None, "history", "history")
    assert ("observations.3.readback", "readback", "speed", "Hz") in policy.needs
    assert ("observations.0.minus", "input", "target", "kPa") in policy.needs


def test_outside_the_trained_range_nothing_is_proposed():
    policy = linear([{**PRESSURE, "trained": [0, 45]}])
    assert ask_one(policy, pressure=45).actions == (-45,)
    answer = ask_one(policy, pressure=45.5)
    assert (answer.actions, answer.why_not) == (None, "outside_trained")
    assert answer.detail == "pressure is 45.5 kPa, outside the trained 0 to 45"


def test_a_missing_value_or_an_overflow_is_invalid_and_never_a_clipped_move():
    policy = linear([ERROR, PRESSURE], clip=[-10, 10])
    assert ask_one(policy, pressure=20).why_not == "invalid"
    assert ask_one(policy, pressure=1e308, target=0).why_not == "invalid"
    assert ask_one(policy, pressure=100, target=0).actions == (-10,)


def test_a_linear_policy_moves_two_outputs_about_its_operating_point():
    actions = [{**SPEED, "output": name, "type": "absolute", "u0": u0} for name, u0 in [("a", 3), ("b", 4)]]
    policy = build_policy(document("linear", [ERROR, {**PRESSURE, "x0": 10}], actions, gain=[[1, 2], [0, -0.5]]))
    assert ask_one(policy, pressure=12, target=11).actions == (3 - 1 - 4, 4 + 1)


def test_a_gain_of_the_wrong_shape_names_both_shapes():
    with pytest.raises(ProblemError, match="gain: has shape 2 x 1, and the manifest describes 1 x 2"):
        build_policy(document("linear", [ERROR, PRESSURE], [SPEED], gain=[[1], [2]]))


def test_a_pid_follows_the_velocity_form():
    policy = build_policy(document("pid", [PRESSURE], [SPEED], ki=100, kp=10, kd=1))
    (answer,) = policy.ask([Question([{"pressure": value} for value in (1, 2, 5)])])
    assert [item.name for item in policy.manifest.observations] == ["pressure", "pressure_change", "pressure_change2"]
    assert (answer.observations, answer.actions) == ((5, 3, 2), (532,))
    assert policy.needs == [("observations.0.input", "input", "pressure", "kPa")]


def test_a_pid_waits_only_for_the_history_that_its_gains_use():
    gains = [{"ki": 1}, {"ki": 1, "kp": 1}, {"kd": 1}]
    assert [build_policy(document("pid", [ERROR], [SPEED], **each)).history for each in gains] == [1, 2, 3]


def test_a_pid_with_no_gains_and_absolute_actions_gets_both_problems():
    with pytest.raises(ProblemError) as raised:
        build_policy(document("pid", [ERROR], [{**SPEED, "type": "absolute"}]))
    assert [problem.key for problem in raised.value.problems] == ["actions.0.type", "ki"]
