import json

import numpy as np
import pytest

from plantgate.design.inspect.findings import findings_of
from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.neural import Weights
from plantgate_policies.policy import Batch
from plantgate_policies.saving import build_policy, save_policy

DOCUMENT = {
    "format": 1,
    "kind": "neural",
    "file": "weights.json",
    "interval_s": 5,
    "depth": 3,
    "observations": [
        {"name": "error", "input": "y", "minus": "wanted", "unit": "K", "std": 2, "trained": [-20, 20]},
        {"name": "move", "readback": "u", "change": 1, "unit": "%", "std": 1},
        {"name": "u_setpoint", "readback": "u", "unit": "%", "mean": 50, "std": 50, "clip": 1},
    ],
    "actions": [{"output": "u", "unit": "%", "type": "delta", "clip": [-10, 10]}],
}
SHAPES = Weights((5, 1), (5, 4), (1, 4), (4,), (4, 1), (0, 1))
RANDOM = Weights(*map(np.random.default_rng(0).standard_normal, SHAPES))


def policy_of(weights, **keys):
    return build_policy(DOCUMENT | keys, {"weights.json": weights.to_json()})


def moves(policy, rows):
    return [answer.actions[0] for answer in policy.act(np.array(rows, float))]


def test_rest_is_rest_in_any_context_whatever_the_weights():
    assert moves(policy_of(RANDOM), [[0, 0, setpoint] for setpoint in (-500, 3, 50, 97)]) == [0] * 4


def test_with_no_fading_the_memory_is_the_last_changes():
    weights = Weights(*map(np.zeros, SHAPES))._replace(linear=np.array([[0, 1, 2, 3, 4.0]]).T)
    assert moves(policy_of(weights), [[0, 1, 50]] + [[0, 0, 50]] * 4) == [1, 2, 3, 4, 0]


def test_a_fading_memory_keeps_the_energy_of_a_change_in_each_filter():
    for place in (2, 3, 4):
        weights = Weights(*map(np.zeros, SHAPES))._replace(linear=np.eye(5)[:, [place]])
        response = moves(policy_of(weights, fading=0.8), [[0, 1, 50]] + [[0, 0, 50]] * 150)
        assert np.square(response).sum() == pytest.approx(1)


def test_loops_in_one_batch_keep_their_own_memories():
    policy, rows = policy_of(RANDOM), np.array([[1.0, 2, 40], [-1, 0.5, 60]])
    first = policy.answer(Batch(rows[:1], [None]))[0]
    together = policy.answer(Batch(rows[[1, 1]], [first.memory, None]))
    assert [each.actions[0] for each in together] == pytest.approx([moves(policy, rows)[1], *moves(policy, rows[1:])])


def test_known_answers_catch_a_changed_weight_and_inspect_reads_it(tmp_path):
    policy = save_policy(tmp_path, DOCUMENT, {"weights.json": RANDOM.to_json()})
    assert not {"Flat", "No action", "No known answers"} & {found.topic for found in findings_of(policy)}
    (tmp_path / "weights.json").write_bytes(RANDOM._replace(bias=RANDOM.bias + 0.1).to_json())
    with pytest.raises(ProblemError, match="known answers differ"):
        load_policy(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a JSON object"),
        (b"[1]", "is not a JSON object"),
        (b"\xff\xfe\x00", "is not a JSON object"),
        ({"bias": [[1], [1, 2]]}, "is not a JSON object"),
        ({"linear": [[1]]}, r"has shape \(1, 1\), and the manifest needs \(5, 1\)"),
        ({"bias": [1, 2, 3, None]}, "not a finite number"),
    ],
)
def test_broken_weights_are_refused(content, cause):
    if isinstance(content, dict):
        content = json.dumps(json.loads(RANDOM.to_json()) | content).encode()
    with pytest.raises(ProblemError, match=cause):
        build_policy(DOCUMENT, {"weights.json": content})
