import shutil
from pathlib import Path

import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from support.policies import SAMPLES, ask_one, edit_manifest

ERROR = "error input=pressure minus=target unit=kPa"
TABLE = [f"{ERROR} grid=-20:20:2", "pressure unit=kPa edges=10,20,30"]
MOVES = "speed unit=Hz type=delta values=-10:10:1"


@pytest.fixture
def import_(policy_command):
    def run(source, observations, action, *options):
        described = [f"--observation={text}" for text in observations]
        return policy_command("import", source, "--out=new", "--interval-s=5", *described, "--action", action, *options)

    return run


def test_an_imported_table_acts_like_the_original_and_later_changes_are_caught(import_):
    assert "Only the trainer's own answers" in import_(PUMP / "q.txt", TABLE, MOVES).stdout
    imported, original = (ask_one(load_policy(folder), pressure=25, target=22) for folder in (Path("new"), PUMP))
    assert imported == original
    edit_manifest(Path("new"), "start = -10, stop = 10", "start = -9, stop = 11")
    with pytest.raises(ProblemError, match="known answers differ"):
        load_policy(Path("new"))


def test_a_network_brings_its_external_data_and_is_refused_without_its_normaliser(import_):
    arguments = ["speed unit=Hz type=delta clip=-10,10", "--known-answers", SAMPLES / "ppo/expected.csv"]
    with pytest.raises(ProblemError, match=r"ppo.expected\.csv: line 2"):
        import_(SAMPLES / "ppo/model.onnx", [ERROR, "pressure unit=kPa"], *arguments)
    assert not Path("new").exists()
    normalised = [f"{ERROR} mean=-1.428193 std=7.0607314 clip=10", "pressure unit=kPa mean=20.136265 std=11.347168"]
    normalised[1] += " clip=10"
    assert "all 200 known answers" in import_(SAMPLES / "ppo/model.onnx", normalised, *arguments).stdout
    assert set(load_policy(Path("new")).file_names) == {"policy.toml", "model.onnx", "model.onnx.data", "expected.csv"}


def test_a_policy_says_when_its_known_answers_are_only_its_own(import_):
    import_(PUMP / "q.txt", TABLE, MOVES)
    assert "without the trainer's answers" in load_policy(Path("new")).manifest.origin


def test_a_table_named_like_the_known_answers_is_not_replaced_by_them(import_):
    import_(shutil.copyfile(PUMP / "q.txt", "expected.csv"), TABLE, MOVES)
    assert Path("new/expected.csv").read_bytes() == (PUMP / "q.txt").read_bytes()
    assert len(load_policy(Path("new")).known_observations) == 200


@pytest.mark.parametrize(
    ("source", "observations", "message"),
    [
        (PUMP / "q.txt", TABLE[:1], "q.txt: has shape 84 x 21, and the manifest describes 21 x 21"),
        (PUMP / "q.txt", [f"{ERROR} grid=-20..20"], "--observation: cannot read"),
        (PUMP / "q.txt", ["error grid=-20:20:2"], "^observations.0.unit: is missing"),
        (Path("agent.zip"), TABLE, "call export_sb3"),
        (Path("missing.csv"), TABLE, "missing.csv: is not a file"),
    ],
)
def test_a_refused_import_writes_nothing(import_, source, observations, message):
    with pytest.raises(ProblemError, match=message):
        import_(source, observations, MOVES)
    assert not Path("new").exists()
