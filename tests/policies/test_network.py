import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from support.policies import ERROR, PRESSURE, SAMPLES, SPEED, ask_one, copy_policy, document, edit_manifest

CLIPPED = {**SPEED, "clip": [-10, 10]}
IDENTITY = "(float[N, 2] x) => (float[N, 2] y) { y = Identity(x) }"
FIRST = "(float[N, 2] x) => (float[N, 1] y, float[N, 1] z) { y, z = Split <axis = 1> (x) }"


def network(graph, actions, **keys):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {graph}')
    observations = [{"name": name, "input": name, "unit": ""} for name in "ab"]
    keys = document("onnx", observations, actions, file="m.onnx", **keys)
    return build_policy(keys, {"m.onnx": model.SerializeToString()})


def expected(name):
    rows = np.loadtxt(SAMPLES / name / "expected.csv", delimiter=",", skiprows=1)
    return [{"pressure": pressure, "target": pressure - error} for error, pressure, _ in rows], rows[:, 2]


@pytest.mark.parametrize("name", ["ppo", "dqn", "lstm"])
def test_the_samples_give_their_trainers_answers(name):
    policy, (samples, speeds) = load_policy(SAMPLES / name), expected(name)
    memory, proposed = None, []
    for sample in samples:
        (answer,) = policy.ask([Question([sample], memory)])
        memory = answer.memory
        proposed += answer.actions
    np.testing.assert_allclose(proposed, speeds, atol=1e-4, rtol=0)


def test_without_its_normaliser_the_ppo_sample_does_not_load(tmp_path):
    folder = copy_policy(tmp_path / "ppo", SAMPLES / "ppo")
    edit_manifest(folder, r"^(mean|std) = .*\n", "")
    with pytest.raises(ProblemError, match=r"line 2: at error -12\.4506998, .* the known answer is speed 9\.02899647"):
        load_policy(folder)


@pytest.mark.parametrize("name", ["ppo", "dqn", "lstm"])
def test_with_two_observations_swapped_a_sample_does_not_load(tmp_path, name):
    folder = copy_policy(tmp_path / name, SAMPLES / name)
    edit_manifest(folder, r"(?s)(\[\[observations.*?)(\[\[observations.*?)(?=\[\[actions)", r"\2\1")
    with pytest.raises(ProblemError, match="known answers differ"):
        load_policy(folder)


def test_crossed_recurrent_states_do_not_load(tmp_path):
    folder = copy_policy(tmp_path / "lstm", SAMPLES / "lstm")
    edit_manifest(folder, "^file", 'memory = { h = "c_out", c = "h_out" }\nfile')
    with pytest.raises(ProblemError, match="known answers differ"):
        load_policy(folder)


def test_loops_on_several_threads_keep_their_own_memory_through_a_hold():
    policy, (samples, speeds) = load_policy(SAMPLES / "lstm"), expected("lstm")
    memory = policy.ask([Question(samples[:1])])[0].memory
    bad = {"pressure": math.nan, "target": 0}
    questions = [Question([bad], memory), Question(samples[1:2], memory), Question(samples[:1])]
    with ThreadPoolExecutor(4) as pool:
        for held, carried, fresh in pool.map(policy.ask, [questions] * 20):
            assert held.memory is memory
            assert (*carried.actions, *fresh.actions) == pytest.approx([speeds[1], speeds[0]], abs=1e-7)


@pytest.mark.parametrize("pressure", [math.nan, math.inf, 1e39])
def test_the_dqn_sample_never_sees_what_it_would_answer_with_a_full_move(pressure):
    answer = ask_one(load_policy(SAMPLES / "dqn"), pressure=pressure, target=20)
    assert (answer.actions, answer.why_not) == (None, "invalid")


def test_squashed_and_clipped_actions_side_by_side():
    scaled = {**SPEED, "output": "valve", "scale": {"from": [-1, 1], "to": [0, 100]}}
    policy = network(IDENTITY, [CLIPPED, scaled])
    assert [ask_one(policy, a=a, b=b).actions for a, b in [(3, 0.5), (-30, 7)]] == [(3, 75), (-10, 100)]


def test_scores_choose_a_value_and_the_best_score_can_be_the_states_value():
    policy = network(IDENTITY, [{**SPEED, "values": [-1, 1]}], value_output="y")
    answer = ask_one(policy, a=3, b=4)
    assert (answer.actions, answer.value) == ((1,), 4)


def test_the_manifest_can_name_another_output_for_the_action():
    answer = ask_one(network(FIRST, [CLIPPED], action_output="z", value_output="y"), a=3, b=4)
    assert (answer.actions, answer.value) == ((4,), 3)


def test_one_index_can_stand_for_several_discrete_actions():
    policy = network(FIRST, [{**SPEED, "values": [-1, 1]}, {**SPEED, "output": "valve", "values": [0, 5, 9]}])
    proposed = [ask_one(policy, a=index, b=0).actions for index in (0, 2, 4, 6, -1, 0.5)]
    assert proposed == [(-1, 0), (-1, 9), (1, 5), None, None, None]


@pytest.mark.parametrize("index", [-1, 3, 0.5])
def test_a_bad_index_proposes_nothing(index):
    assert ask_one(network(FIRST, [{**SPEED, "values": [-1, 0, 1]}]), a=index, b=0).why_not == "invalid"


@pytest.mark.parametrize("actions", [[{**SPEED, "values": [-1, 1]}], [CLIPPED, {**CLIPPED, "output": "valve"}]])
def test_an_output_that_is_not_finite_is_neither_clipped_nor_ranked(actions):
    policy = network("(float[N, 2] x) => (float[N, 2] y) { y = Log(x) }", actions)
    answers = policy.ask([Question([{"a": a, "b": 1}]) for a in (0, 1, -1)])
    assert [answer.why_not for answer in answers] == ["invalid", "", "invalid"]


def test_a_row_that_the_model_fails_on_spoils_no_other_loop():
    graph = """(float[N, 2] x) => (float[N, 2] y) <float[2] table = {4, 5}> {
        index = Cast <to = 7> (x)
        y = Gather(table, index)
    }"""
    policy = network(graph, [CLIPPED, {**CLIPPED, "output": "valve"}])
    answers = policy.ask([Question([{"a": a, "b": 0}]) for a in (1, 99)])
    assert [(answer.actions, answer.why_not) for answer in answers] == [((5, 4), ""), (None, "invalid")]


def test_a_free_batch_axis_takes_one_call(monkeypatch):
    policy = network(FIRST, [CLIPPED])
    calls, run = [], policy.rule._session.run
    monkeypatch.setattr(policy.rule._session, "run", lambda *arguments: calls.append(1) or run(*arguments))
    answers = policy.ask([Question([{"a": a, "b": 0}]) for a in range(5)])
    assert ([answer.actions[0] for answer in answers], len(calls)) == ([0, 1, 2, 3, 4], 1)


def test_a_model_that_mixes_the_rows_of_a_batch_never_mixes_loops():
    graph = "(float[N, 2] x) => (float[N, 2] y) { top = ReduceMax <axes = [0]> (x)\n y = Add(x, top) }"
    policy = network(graph, [CLIPPED, {**CLIPPED, "output": "valve"}])
    assert [answer.actions[0] for answer in policy.ask([Question([{"a": a, "b": 0}]) for a in (1, 3)])] == [2, 6]


@pytest.mark.parametrize(
    ("graph", "keys", "message"),
    [
        (IDENTITY, {}, "output y has 2 numbers, and the actions need 1"),
        (IDENTITY.replace("2", "3"), {}, "the model takes 3 .* and the manifest lists 2"),
        (IDENTITY.replace("float", "int64"), {}, "inputs of floats only"),
        (IDENTITY.replace("Identity", "my.Python"), {}, "onnxruntime cannot load"),
        (IDENTITY.replace("Identity", "Loop"), {}, "has a Loop node"),
        (FIRST, {"action_output": "mean"}, "has no output 'mean'. Use one of: y, z"),
        (FIRST.replace("x)", "x, float[1, 1] state)", 1), {}, "which output is the next value of .* state"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(graph, keys, message):
    with pytest.raises(ProblemError, match=message):
        network(graph, [CLIPPED], **keys)


@pytest.mark.parametrize(
    "body",
    [
        "y = RandomUniformLike <seed = 1.0> (a)",
        "index = Multinomial(x)\n y = Cast <to = 1> (index)",
        "y = If (on) <then_branch = t () => (float[N, 1] p) { p = RandomNormalLike(a) },"
        " else_branch = e () => (float[N, 1] q) { q = Identity(a) }>",
        "wide = Expand(a, size)\n kept, mask = Dropout(wide, half, on)\n ones = Cast <to = 1> (mask)\n"
        "y = ReduceMean <axes = [1]> (ones)",
    ],
)
def test_an_action_that_rests_on_random_numbers_is_refused_and_another_output_may(body):
    graph = f"""(float[N, 2] x) => (float[N, 1] y, float[N, 1] z)
        <bool on = {{1}}, float half = {{0.5}}, int64[2] size = {{1, 99}}> {{ a, z = Split <axis = 1> (x)\n {body} }}"""
    with pytest.raises(ProblemError, match="rests on random numbers"):
        network(graph, [CLIPPED])
    assert ask_one(network(graph, [CLIPPED], action_output="z"), a=3, b=4).actions == (4,)


def test_a_checkpoint_is_not_a_model():
    with pytest.raises(ProblemError, match="is not an ONNX model"):
        build_policy(document("onnx", [ERROR, PRESSURE], [CLIPPED], file="m.onnx"), {"m.onnx": b"PK\x03\x04 a zip"})


def test_external_data_is_in_the_digest_and_must_be_whole(tmp_path):
    folder = copy_policy(tmp_path / "ppo", SAMPLES / "ppo")
    data = folder / "model.onnx.data"
    data.write_bytes(data.read_bytes() + b"\0")
    assert load_policy(folder).digest != load_policy(SAMPLES / "ppo").digest
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(ProblemError, match="does not hold the tensor"):
        load_policy(folder)


def test_external_data_cannot_lie_outside_the_folder(tmp_path):
    folder = copy_policy(tmp_path / "ppo", SAMPLES / "ppo")
    (folder / "model.onnx.data").rename(tmp_path / "model.onnx.data")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = "../model.onnx.data"
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ProblemError, match="leads outside the policy's folder"):
        load_policy(folder)
