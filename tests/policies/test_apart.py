"""Loading beside a running gateway: once, and in a process of its own where it could cost much."""

import os
import shutil
import sys

import numpy as np
import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies import apart, sharing
from plantgate_policies.apart import load_apart
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.sharing import load_shared


@pytest.fixture
def pump(tmp_path):
    return shutil.copytree(PUMP, tmp_path / "pump")


def padded(folder):
    with (folder / "q.txt").open("a") as table:
        table.write("# a note\n" * 20_000)
    return folder


def network(folder, side):
    """It spreads its input over a square, and answers with the largest number in that."""
    import onnx

    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1])] for name in "xy"]
    nodes = [onnx.helper.make_node("Expand", ["x", "shape"], ["m"]), onnx.helper.make_node("ReduceMax", ["m"], ["y"])]
    graph = onnx.helper.make_graph(nodes, "g", *ports, [onnx.numpy_helper.from_array(np.array([side, side]), "shape")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "net.onnx")
    (folder / "policy.toml").write_text(
        'format = 1\nkind = "onnx"\ninterval_s = 5\nfile = "net.onnx"\n'
        'observations = [{ name = "p", input = "p", unit = "kPa" }]\n'
        'actions = [{ output = "speed", unit = "Hz", type = "delta", clip = [-9, 9] }]\n'
    )
    return folder


def test_a_small_policy_needs_no_process(pump, monkeypatch):
    monkeypatch.delattr(apart.subprocess, "Popen")
    assert load_apart(pump).digest == load_policy(PUMP).digest


def test_a_large_table_is_parsed_elsewhere_and_answers_the_same(pump, monkeypatch):
    here = load_policy(padded(pump))
    monkeypatch.setattr("plantgate_policies.qtable.read_table", None)
    there = load_apart(pump)
    assert (there.digest, there.act(here.known_observations)) == (here.digest, here.act(here.known_observations))
    assert there.reward([1, 2], [3]) == here.reward([1, 2], [3])


def test_a_refusal_comes_back_in_its_own_words(pump):
    (padded(pump) / "expected.csv").unlink()
    with pytest.raises(ProblemError, match=r"known_answers: expected\.csv cannot be read"):
        load_apart(pump)


def test_a_network_runs_here_after_its_trial_elsewhere(tmp_path):
    assert load_apart(network(tmp_path, 2)).act(np.array([[3.0]]))[0].actions == (3,)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_a_small_network_that_wants_much_memory_is_refused(tmp_path):
    with pytest.raises(ProblemError, match="within 400 MB of memory"):
        load_apart(network(tmp_path, 11_000))


def test_a_load_that_takes_too_long_is_ended(pump, monkeypatch):
    monkeypatch.setattr(apart, "MAX_WAIT_S", 0.01)
    with pytest.raises(ProblemError, match="cannot be loaded within"):
        load_apart(padded(pump))


@pytest.mark.parametrize("clock_s", [2, -1], ids=["just written", "settled"])
def test_a_policy_is_loaded_once_until_its_files_change(pump, monkeypatch, clock_s):
    monkeypatch.setattr(sharing, "_COARSEST_CLOCK_S", clock_s)
    first = load_shared(pump)
    assert load_shared(pump) is load_shared(pump / ".." / "pump") is first
    before, manifest = (pump / "policy.toml").stat(), (pump / "policy.toml").read_bytes()
    (pump / "new").write_bytes(manifest.replace(b"interval_s = 5", b"interval_s = 6"))
    os.utime(pump / "new", ns=(before.st_atime_ns, before.st_mtime_ns))
    (pump / "new").replace(pump / "policy.toml")
    assert load_shared(pump).manifest.interval_s == 6
