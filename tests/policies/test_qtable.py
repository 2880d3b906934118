import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Neighbour, Question
from support.policies import ERROR, PRESSURE, SPEED, ask_one, rows_choosing, table_policy

MOVES = [-5, 0, 5]
BUNDLED = load_policy(PUMP)


def over_error(q, grid=(-10, 0, 10), values=MOVES, **keys):
    return table_policy(q, [{**ERROR, "grid": grid}], [{**SPEED, "values": values}], **keys)


def at_error(policy, error):
    return ask_one(policy, pressure=error, target=0)


def test_the_papers_example_of_interpolation_gives_minus_three():
    policy = over_error([[-2, 0, 3], [4, 1, -2], [-5, 2, 1]], grid=[-10, -5, 0])
    answer = at_error(policy, -3)
    assert answer.actions == pytest.approx([-3])
    assert answer.value == pytest.approx(0.6 * 4 + 0.4 * 2)
    assert policy.explain([-3]) == [Neighbour(("-5",), 0.6, (-5,)), Neighbour(("0",), 0.4, (0,))]


def test_a_discrete_output_gets_the_nearest_rows_action_while_another_loop_gets_the_blend():
    policy, staged = over_error(rows_choosing(MOVES, 5, -5, 0)), frozenset({"speed"})
    asked = [(-6, staged), (-6, frozenset()), (math.nan, staged), (-5, staged), (-4, staged), (99, staged)]
    answers = policy.ask([Question([{"pressure": error, "target": 0}], discrete=which) for error, which in asked])
    assert [answer.actions for answer in answers] == [(5,), pytest.approx([1]), None, (5,), (-5,), (0,)]


@pytest.mark.parametrize(("error", "move"), [(-5.1, 5), (-4.9, 0), (4.9, 0), (5.1, -5)])
def test_greedy_selection_takes_the_nearest_row(error, move):
    assert at_error(over_error(rows_choosing(MOVES, 5, 0, -5), selection="greedy"), error).actions == (move,)


@pytest.mark.parametrize(("error", "move"), [(-1e308, 5), (-10.5, 5), (11, -5)])
def test_beyond_the_grid_the_end_row_applies(error, move):
    assert at_error(over_error(rows_choosing(MOVES, 5, 0, -5)), error).actions == (move,)


@pytest.mark.parametrize(("pressure", "move"), [(10, -5), (10.001, 0), (20, 0), (20.001, 5)])
def test_an_edge_belongs_to_the_region_below_and_regions_are_not_blended(pressure, move):
    policy = table_policy(rows_choosing(MOVES, *MOVES), [{**PRESSURE, "edges": [10, 20]}], [{**SPEED, "values": MOVES}])
    assert ask_one(policy, pressure=pressure).actions == (move,)


def test_two_grids_and_two_actions_blend_multilinearly_with_the_last_running_fastest():
    observations = [{**ERROR, "grid": [0, 1]}, {**PRESSURE, "grid": [0, 10]}]
    actions = [{**SPEED, "values": [0, 1]}, {**SPEED, "output": "valve", "values": [0, 10]}]
    policy = table_policy(np.eye(4) - 2, observations, actions)
    assert ask_one(policy, pressure=7, target=6.75).actions == pytest.approx([0.25, 7])


def test_ties_go_to_the_smallest_move():
    policy = over_error([[-1, -1, -1, -2], [-2, -1, -2, -1]], grid=[0, 1], values=[-5, -3, 1, 2])
    assert [at_error(policy, error).actions for error in (0, 1)] == [(1,), (2,)]


def test_a_tie_between_setpoints_goes_to_the_one_nearest_the_read_back():
    action = {**SPEED, "type": "absolute", "values": [20, 40, 60]}
    policy = table_policy([[-1, -2, -1]] * 2, [{**PRESSURE, "grid": [0, 1]}], [action])
    assert ("actions.0.output", "readback", "speed", "Hz") in policy.needs
    assert [ask_one(policy, pressure=0, speed=speed).actions for speed in (35, 45)] == [(20,), (60,)]


def test_an_untrained_row_proposes_nothing_and_is_not_blended_into_its_neighbour():
    policy = over_error(rows_choosing(MOVES, None, 5, 0))
    assert at_error(policy, -4).actions == (5,)
    assert policy.explain([-4]) == [Neighbour(("0",), 1, (5,))]
    answer = at_error(policy, -6)
    assert (answer.actions, answer.why_not, answer.value) == (None, "untrained", None)
    assert "error -10" in answer.detail
    assert policy.explain([-6]) == []


def test_a_row_is_untrained_when_zero_is_its_maximum_in_several_columns():
    policy = over_error([[-140, 0, 0], [-1, 0, -1], [0, 0, 3]])
    assert [at_error(policy, error).actions for error in (-10, 0, 10)] == [None, (0,), (5,)]


@given(st.lists(st.tuples(st.floats(), st.floats(0, 45)), max_size=6))
def test_a_batch_gives_each_question_its_own_answer_and_only_finite_moves(pairs):
    questions = [Question([{"pressure": pressure, "target": target}]) for pressure, target in pairs]
    for question, answer in zip(questions, BUNDLED.ask(questions), strict=True):
        assert repr(answer) == repr(BUNDLED.ask([question])[0])
        if not math.isfinite(question.samples[0]["pressure"]):
            assert answer.why_not == "invalid"
        elif answer.actions:
            assert type(answer.actions[0]) is float
            blend = sum(part.weight * part.actions[0] for part in BUNDLED.explain(answer.observations))
            assert answer.actions[0] == pytest.approx(blend)
            assert abs(blend) <= 10 + 1e-9
