from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from plantgate.cli.train import RecipeName
from plantgate.design.train.pump import RECIPES
from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.training import updated
from plantgate_sim.pump import steady_pressure_kpa
from support.policies import copy_policy

BUNDLED = load_policy(PUMP)


def errors_after_ten_decisions(policy):
    """From every whole speed to every target, with no noise."""
    targets, speeds = (axis.ravel() for axis in np.meshgrid(np.arange(3.0, 41), np.arange(15.0, 61)))
    pressure_at = np.vectorize(steady_pressure_kpa)
    for _ in range(10):
        pressures = pressure_at(speeds)
        moves = [answer.actions[0] for answer in policy.act(np.c_[pressures - targets, pressures])]
        speeds = (speeds + moves).clip(15, 60)
    return np.abs(pressure_at(speeds) - targets)


def test_the_papers_worked_update_gives_minus_140():
    reward = BUNDLED.reward([-23, 7], [-10])
    assert updated(0, reward, best_next=0, learning_rate=0.7, discount=BUNDLED.manifest.discount) == -140
    assert BUNDLED.reward([-4.4, 25.6], [10]) == pytest.approx(-29.36)


def test_the_recorded_command_makes_the_bundled_policy(policy_command):
    program, group, *arguments = BUNDLED.manifest.origin.split()
    assert (program, group) == ("plantgate", "policy")
    policy_command(*arguments, "--out", "again")
    for name in BUNDLED.file_names:
        assert Path("again", name).read_text() == (PUMP / name).read_text()


def test_the_bundled_policy_settles_on_every_target_and_greedy_selection_leaves_an_offset(tmp_path):
    assert errors_after_ten_decisions(BUNDLED).max() < 0.1
    assert errors_after_ten_decisions(load_policy(copy_policy(tmp_path / "greedy", selection="greedy"))).max() > 0.5


def test_options_change_the_table_and_are_recorded(policy_command):
    options = ["--recipe", "paper-one-state", "--steps", "2000"]
    for name, more in [("plain", []), ("seed", ["--seed", "1"]), ("gain", ["--gain", "0.8"])]:
        policy_command("train", "--out", name, *options, *more)
    plain, seed, gain = (load_policy(Path(name)) for name in ("plain", "seed", "gain"))
    assert (plain.rule.q.shape, plain.manifest.selection) == ((41, 21), "greedy")
    assert not np.array_equal(plain.rule.q, seed.rule.q)
    assert not np.array_equal(plain.rule.q, gain.rule.q)
    assert gain.manifest.origin.endswith("--recipe paper-one-state --seed 0 --steps 2000 --gain 0.8")


def test_training_overwrites_nothing(policy_command):
    with pytest.raises(ProblemError, match="already exists"):
        policy_command("train", "--out", copy_policy(Path("mine")))


def test_the_command_offers_every_recipe():
    assert set(get_args(RecipeName)) == set(RECIPES)
