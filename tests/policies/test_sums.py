"""Observations that are a sum or an average, in a loop and from a file."""

import math

import pytest

from plantgate.design.inspect.report import report_sections
from plantgate.design.inspect.sweeps import is_error, steady_sweep
from plantgate_common.problems import ProblemError
from plantgate_policies.history import PolicyHistory
from plantgate_policies.importing import import_policy
from plantgate_policies.observation_file import ObservationFile
from plantgate_policies.saving import build_policy
from support.policies import ERROR, SPEED, document

SUM = {**ERROR, "name": "total", "sum": {"clip": [-10, 10]}}
AVERAGE = {**ERROR, "name": "usual", "average": 3}


def linear(*observations, files=None, **keys):
    return build_policy(
        document("linear", list(observations), [SPEED], gain=[[1] * len(observations)], **keys), files or {}
    )


def decide(policy, history, error, now):
    sample = {"pressure": 30 + error, "target": 30}
    (answer,) = policy.ask([history.question(sample, now)])
    history.advance(sample, answer, now)
    return answer.observations


def test_a_loop_and_a_file_see_the_same_sums_and_averages(tmp_path):
    policy, errors = linear(ERROR, SUM, AVERAGE), [9, 3, 6, 6, -3, -30]
    history = PolicyHistory(policy, 1)
    seen = [decide(policy, history, error, 5 * step) for step, error in enumerate(errors)]
    assert seen == [(), (), (6, 6, 6), (6, 10, 5), (-3, 7, 3), (-30, -10, -9)]
    content = "\n".join(["error", *map(str, errors)]).encode()
    rows, warm_up = ObservationFile(tmp_path / "rows.csv", content, policy.manifest).observations()
    assert list(map(tuple, rows[warm_up:])) == seen[2:]


def test_a_sum_is_reset_with_the_memory_and_survives_a_question_set_aside_and_an_overflow():
    policy = linear(SUM)
    history = PolicyHistory(policy, 1)
    assert decide(policy, history, 2, 0) == (2,)
    policy.ask([history.question({"pressure": 99, "target": 0}, 4)])
    assert math.isnan(decide(policy, history, math.inf, 5)[0])
    assert decide(policy, history, 2, 10) == (4,)
    history.reset_memory()
    assert decide(policy, history, 2, 15) == (2,)
    assert decide(policy, history, 3, 27) == (3,)  # after a gap


def test_known_answers_hold_a_sum_to_its_clip():
    answers = {"expected.csv": b"pressure,target,speed\n38,30,-8\n38,30,-10\n29,30,-9\n"}
    assert len(linear(SUM, files=answers, known_answers="expected.csv").known_observations) == 3
    with pytest.raises(ProblemError, match="2 of 3 known answers differ"):
        linear(SUM | {"sum": {"clip": [-20, 20]}}, files=answers, known_answers="expected.csv")


def test_import_takes_both_and_inspect_sweeps_a_sum_apart_from_its_error(tmp_path):
    (tmp_path / "q.txt").write_text("-2 -1\n-2 -1\n-1 -2\n-1 -2\n")
    keys = "input=pressure minus=target unit=kPa grid=-5,5"
    observations, actions = (
        [f"usual {keys} average=3", f"total {keys} sum=-5,5"],
        ["speed unit=Hz type=delta values=-1,1"],
    )
    policy = import_policy(tmp_path / "q.txt", tmp_path / "p", interval_s=5, observations=observations, actions=actions)
    usual, total = policy.manifest.observations
    assert (usual.average, total.sum.clip, is_error(total)) == (3, (-5, 5), False)
    assert set(steady_sweep(policy, 0, policy.known_observations[:, 0] * 0 + 1).points[..., 1].flat) == {-5, 5}
    assert "sum of pressure - target, within -5 to 5" in str(report_sections(policy, []))


@pytest.mark.parametrize(
    ("kind", "observation", "words"),
    [("linear", SUM | {"average": 2}, "both sum and average"), ("pid", SUM, "add the error up already")],
)
def test_a_sum_that_makes_no_sense_is_refused(kind, observation, words):
    with pytest.raises(ProblemError, match=words):
        build_policy(document(kind, [observation], [SPEED], **({"ki": 1} if kind == "pid" else {"gain": [[1]]})))
