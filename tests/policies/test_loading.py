import os

import numpy as np
import pytest

from plantgate_common.files import MAX_FILE_BYTES
from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.saving import save_policy
from support.policies import ERROR, SPEED, ask_one, copy_policy, document, edit_manifest


@pytest.fixture
def folder(tmp_path):
    return copy_policy(tmp_path / "pump")


def problems_of(folder):
    with pytest.raises(ProblemError) as raised:
        load_policy(folder)
    return raised.value


def test_a_manifest_written_by_hand_needs_few_keys(folder):
    (folder / "policy.toml").write_text(
        """\ufeffformat = 1
        kind = "qtable"
        file = "q.txt"
        interval_s = 5
        [[observations]]
        name = "error"
        input = "pressure"
        minus = "target"
        unit = "kPa"
        grid = { start = -20, stop = 20, step = 2 }
        [[observations]]
        name = "pressure"
        input = "pressure"
        unit = "kPa"
        edges = [10, 20, 30]
        [[actions]]
        output = "speed"
        unit = "Hz"
        type = "delta"
        values = { start = -10, stop = 10, step = 1 }
        """,
        encoding="utf-8",
    )
    policy = load_policy(folder)
    assert ask_one(policy, pressure=25, target=22) == ask_one(load_policy(PUMP), pressure=25, target=22)
    assert policy.reward([0, 0], [0]) is None


def test_every_problem_of_a_manifest_comes_at_once(folder):
    edit_manifest(folder, "^interval_s", "intervall_s")
    edit_manifest(folder, "step = 2", "step = 3")
    edit_manifest(folder, r"edges = .*", "edges = [20, 10]\nmean = 3")
    edit_manifest(folder, r"^values = .*", "")
    error = problems_of(folder)
    assert {problem.key for problem in error.problems} == {
        "interval_s",
        "intervall_s",
        "observations.0.grid",
        "observations.1.edges",
        "observations.1.mean",
        "actions.0.values",
    }
    assert all(problem.remedy and problem.file.endswith("policy.toml") for problem in error.problems)
    assert "Did you mean interval_s?" in str(error)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("format = 1", "format = 2", "Upgrade plantgate"),
        ('"qtable"', '"pickle"', "kind: 'pickle' does not fit"),
        ("interval_s = 5", "interval_s = nan", "interval_s: nan does not fit"),
        ("step = 2", "step = 1e-9", "more than 10,000 points"),
        ("step = 2", "step = 0", "never lead from"),
        (r"step = [12]", "step = 0.005", "more than 4,000,000 values"),
        ('name = "pressure"', 'name = "Error"', "error appears 2 times"),
        ('minus = "target"', 'readback = "speed"', "needs one source"),
        ("squared = { error", "squared = { eror", "reward.squared.eror: is not in this policy"),
        ('"q.txt"', '"Q-table.txt"', "file: Q-table.txt cannot be read"),
        ('"q.txt"', '"."', "not an ordinary file"),
        (r"edges = .*", "edges = [10, 20]", "has shape 84 x 21, and the manifest describes 63 x 21"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(folder, pattern, replacement, message):
    edit_manifest(folder, pattern, replacement)
    assert message in str(problems_of(folder))


def test_no_name_or_link_reaches_outside_the_folder(folder):
    outside = (folder / "q.txt").rename(folder.parent / "q.txt")
    (folder / "link.txt").symlink_to(outside)
    for name in ("../q.txt", outside.as_posix(), "link.txt", "C:q.txt"):
        edit_manifest(folder, "^file = .*", f'file = "{name}"')
        assert "leads outside the policy's folder" in str(problems_of(folder))


def test_links_inside_the_folder_work_as_in_a_mounted_config_map(tmp_path):
    for file in copy_policy(tmp_path / "..data").iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert load_policy(tmp_path).digest == load_policy(PUMP).digest


def test_an_oversized_file_is_refused(folder):
    os.truncate(folder / "q.txt", MAX_FILE_BYTES + 1)
    assert "is larger than 64,000,000 bytes" in str(problems_of(folder))


def test_a_pickled_array_is_never_unpickled(folder):
    np.save(folder / "q.npy", np.array([{"a": 1}]), allow_pickle=True)
    edit_manifest(folder, "q.txt", "q.npy")
    assert "is not a plain array of numbers" in str(problems_of(folder))


@pytest.mark.parametrize("name", ["policy.toml", "q.txt", "expected.csv"])
def test_the_digest_covers_each_file_of_the_policy_and_no_other(folder, name):
    (folder / "notes.txt").write_text("tuned in May")
    assert load_policy(folder).digest == load_policy(PUMP).digest
    with (folder / name).open("a") as file:
        file.write("\n")
    assert load_policy(folder).digest != load_policy(PUMP).digest


def test_swapping_the_observations_of_a_table_keeps_its_shape_and_is_still_caught(folder):
    edit_manifest(folder, r"(?s)(\[\[observations.*?)(\[\[observations.*?)(?=\[\[actions)", r"\2\1")
    assert "known answers differ" in str(problems_of(folder))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "0,25,0.001",
            "line 3: at error 0, pressure 25 the policy proposes speed 0, and the known answer is speed 0.001",
        ),
        ("20,5,-10", "the policy proposes nothing (the table was never trained at error 20, pressure up to 10)"),
        ("0,25,", "proposes speed 0, and the known answer is nothing"),
        ("0,25,nan", "the known answer is nothing"),
        ("nan,25,0", "the policy proposes nothing"),
    ],
)
def test_one_differing_known_answer_refuses_the_policy_and_shows_the_row(folder, rows, message):
    (folder / "expected.csv").write_text(f"error,pressure,speed\n0,15,0\n{rows}\n")
    assert message in str(problems_of(folder))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("error,pressure,speed\n", "has no rows"),
        ("error,pressure,speed\n20,5,\n", "proves nothing"),
        ("error,pressure\n0,25\n", "has no column speed"),
        ("0,25\n", "has no header"),
    ],
)
def test_known_answers_that_could_not_fail_are_refused(folder, text, message):
    (folder / "expected.csv").write_text(text)
    assert message in str(problems_of(folder))


def test_narrowing_the_trained_range_keeps_the_known_answers(folder):
    edit_manifest(folder, "^grid", "trained = [-5, 5]\ngrid")
    assert ask_one(load_policy(folder), pressure=25, target=19).why_not == "outside_trained"


def test_known_answers_in_terms_of_inputs_also_prove_the_wiring(folder):
    (folder / "expected.csv").write_text("pressure,target,speed\n25,23,-1\n")
    assert len(load_policy(folder).known_observations) == 1
    edit_manifest(folder, 'input = "pressure"\nminus = "target"', 'input = "target"\nminus = "pressure"')
    assert "known answers differ" in str(problems_of(folder))


def test_a_saved_policy_loads_again_whatever_its_names_and_is_never_overwritten(tmp_path):
    action = {**SPEED, "output": 'Δ "speed", drive 1'}
    keys = document("pid", [ERROR], [action], ki=-0.6, kp=np.float64(-0.1), reward={"move": {action["output"]: 1}})
    saved = save_policy(tmp_path / "pi", keys)
    assert load_policy(tmp_path / "pi").digest == saved.digest
    with pytest.raises(ProblemError, match="already exists"):
        save_policy(tmp_path / "pi", keys)
