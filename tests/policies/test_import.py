import shutil
from pathlib import Path

import numpy as np
import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from support.policies import SAMPLES, ask_one, edit_manifest

ERROR = "error input=pressure minus=target unit=kPa"
TABLE = [f"{ERROR} grid=-20:20:2", "pressure unit=kPa edges=10,20,30"]
LAYOUTS = SAMPLES.parent / "layouts"  # each means move = -error / 2
CLIPPED = "speed unit=Hz type=delta clip=-10,10"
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


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("version-first", ["action_output=deterministic_continuous_actions"]),
        ("state-ins", []),
        ("state-ins", ["memory.state_ins=state_outs"]),
        ("state-ins", ['memory = { state_ins = "state_outs" }']),
        ("mean-logstd", ["action_columns=[0]"]),
    ],
)
def test_other_trainers_layouts_give_the_right_moves(import_, policy_command, name, settings):
    import_(LAYOUTS / f"{name}.onnx", [ERROR], CLIPPED, *(f"--set={text}" for text in settings))
    assert policy_command("act", "new", LAYOUTS / "errors.csv").stdout.split() == ["speed", "2", "0", "-2"]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("version-first", [], "version_number, continuous_actions, deterministic_.* --set action_output=NAME"),
        ("version-first", ["action_output=version_number"], "speed is 3 Hz whatever the policy observes"),
        ("version-first", ["action_output=continuous_actions"], "rests on random numbers"),
        ("sampling", [], r"rests on random numbers \(RandomNormalLike\)"),
        ("mean-logstd", [], r"write action_columns = \[0\].* --set"),
        ("mean-logstd", ["action_columns=[1]"], "speed is -1 Hz whatever"),
        ("mean-logstd", ["action_columns=[2]"], "from 0 to 1"),
        ("state-ins", ["discount"], "--set: cannot read 'discount'"),
        ("state-ins", ["interval_s=1"], "an option of its own"),
        ("state-ins", ["discuont=0.9"], "Did you mean discount"),
    ],
)
def test_a_network_that_would_need_a_guess_is_refused(import_, name, settings, message):
    with pytest.raises(ProblemError, match=message):
        import_(LAYOUTS / f"{name}.onnx", [ERROR], CLIPPED, *(f"--set={text}" for text in settings))
    assert not Path("new").exists()


def test_the_trainers_answers_choose_among_several_outputs(import_):
    Path("answers.csv").write_text("error,speed\n-4,2\n4,-2\n")
    result = import_(LAYOUTS / "version-first.onnx", [ERROR], CLIPPED, "--known-answers=answers.csv")
    assert "the network's output deterministic_continuous_actions" in result.stdout
    assert ask_one(load_policy(Path("new")), pressure=26, target=20).actions == (-3,)


@pytest.mark.parametrize(("name", "action"), [("dqn", MOVES), ("lstm", CLIPPED)])
def test_a_network_with_one_possible_output_and_no_ranges_needs_nothing_more(import_, name, action):
    import_(SAMPLES / name / "model.onnx", [ERROR, "pressure unit=kPa"], action)
    imported, original = (load_policy(folder) for folder in (Path("new"), SAMPLES / name))
    assert ask_one(imported, pressure=25, target=22).actions == ask_one(original, pressure=25, target=22).actions


def test_any_other_key_of_the_manifest_can_be_set(import_):
    settings = ["discount=0.9", "reward.squared.error=1", "reward.floor=-200", "origin=Run 7."]
    import_(PUMP / "q.txt", TABLE, MOVES, *(f"--set={text}" for text in settings))
    policy = load_policy(Path("new"))
    assert (policy.manifest.discount, policy.reward([3, 0], [1]), policy.reward([30, 0], [1])) == (0.9, -9, -200)
    assert policy.manifest.origin.startswith("Run 7. Imported without")


def test_a_saturated_network_is_imported_only_when_that_is_meant(import_):
    arguments = LAYOUTS / "state-ins.onnx", [f"{ERROR} trained=-2000,2000"], CLIPPED
    with pytest.raises(ProblemError, match=r"speed is saturated .* --allow-flat"):
        import_(*arguments)
    import_(*arguments, "--allow-flat")
    assert ask_one(load_policy(Path("new")), pressure=1000, target=0).actions == (-10,)


def test_an_on_off_table_is_flat_only_if_it_never_switches(import_):
    arguments = "q.txt", [f"{ERROR} grid=-1,1"], "speed unit=Hz type=absolute values=0,60", "--selection=greedy"
    np.savetxt("q.txt", [[-1, -2], [-1, -2]])
    with pytest.raises(ProblemError, match="speed is 0 Hz whatever"):
        import_(*arguments)
    np.savetxt("q.txt", [[-2, -1], [-1, -2]])
    import_(*arguments)
    assert ask_one(load_policy(Path("new")), pressure=0, target=1).actions == (60,)
