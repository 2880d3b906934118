import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from plantgate.demo.starter import write_starter
from plantgate.design.evaluate.bench import bench_on_twin
from plantgate.design.evaluate.comparison import terms_of
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.twins.gym import LoopEnv
from plantgate_common.problems import ProblemError
from plantgate_policies.saving import build_policy
from support.heated_tank import MODEL, SITE, write_site


@pytest.mark.parametrize("plant", ["pump", "tanks", "reactor", "heaters", "column", "level", "dead-time"])
def test_each_starter_site_is_a_sound_environment(tmp_path, plant):
    site = write_starter(tmp_path, plant)
    env = gymnasium.make("plantgate.design.twins.gym:plantgate/Loop-v0", site=site, plant=plant)
    check_env(env.unwrapped)


def test_a_policy_in_an_evaluation_does_what_the_learner_did_and_loses_as_much(tmp_path):
    env = LoopEnv(write_starter(tmp_path, "dead-time"), "dead-time")
    described = env.policy_description["observations"]
    std = np.array([keys["std"] for keys in described])
    weights = np.random.default_rng(0).normal(0, 0.2, len(described))
    policy = build_policy(
        {
            "format": 1,
            "kind": "linear",
            "interval_s": 5,
            "gain": [(-10 * weights / std).tolist()],
            "observations": [
                {key: value for key, value in keys.items() if key not in ("mean", "std", "trained")}
                | {"x0": keys["mean"]}
                for keys in described
            ],
            "actions": [{"output": "valve", "unit": "%", "type": "delta"}],
        }
    )
    seen, _ = env.reset(seed=3, options={"temperature_target": 70})
    steps = []
    while not steps or not any(steps[-1][2:4]):
        steps.append(env.step(np.float32([weights @ seen])))
        seen = steps[-1][0]
    trace, objective = run_trial(bench_on_twin(policy, env.binding), env.scenario), env.source.objective
    assert [info["true"]["valve"] for *_, info in steps] == pytest.approx(trace.values["valve"][1:], abs=1e-2)
    assert [-step[1] for step in steps] == pytest.approx(
        objective.loss(terms_of(objective, trace, ["valve"])), abs=1e-2
    )
    assert np.ptp(trace.values["valve"]) > 1
    assert set(trace.values["temperature_target"]) == {70}


def test_a_saving_is_rewarded_and_a_fixed_charge_is_not_counted(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL)
    text = SITE.replace(', target = "wanted"', "") + '[loops.heater.objective]\ncost_per_hour = "1e4 + 2 * valve"'
    env = LoopEnv(write_site(tmp_path, text), tmp_path / "model.toml")
    env.reset(seed=0)
    still, _, saving = (env.step(np.float32([move]))[1] for move in (0, -0.5, 0))
    assert (still, saving) == pytest.approx((0, 0.25 * 2 * 5 / env.source.objective.cost_step))


def test_the_loops_limits_hold_and_a_trip_ends_the_episode(tmp_path):
    text = SITE.replace("valid = [0, 150]", "valid = [0, 150], trip_above = 80").replace("[10, 90]", "[10, 85]")
    env = LoopEnv(write_site(tmp_path, text), "dead-time", gain=(1, 1))
    start = env.reset(seed=0)[1]["true"]["valve"]
    steps = [env.step(np.float32([5])) for _ in range(8)]
    assert [info["true"]["valve"] for *_, info in steps] == pytest.approx(np.minimum(start + np.arange(10, 90, 10), 85))
    assert steps[-1][-1]["limits"] == ("valve.range",)
    _, reward, _, _, info = next(step for _ in range(20) if (step := env.step(np.float32([0])))[2])
    assert reward <= -300
    assert "80" in info["trip"]


def test_targets_and_loads_vary_inside_the_ranges_that_the_export_will_state(tmp_path):
    env = LoopEnv(write_starter(tmp_path, "reactor"), "reactor")
    starts = [env.reset(seed=seed)[1]["true"] for seed in range(8)]
    trained = {keys["name"]: keys["trained"] for keys in env.policy_description["observations"] if "trained" in keys}
    assert trained.keys() == {"feed_temperature", "concentration_target"}
    for name, (low, high) in trained.items():
        values = [start[name] for start in starts]
        assert low < min(values) < min(values) + (high - low) / 4 < max(values) < high


@pytest.mark.parametrize(
    ("text", "settings", "said"),
    [
        (SITE.replace(', target = "wanted"', ""), {}, "does not say what it is for"),
        (SITE, {"observations": [{"name": "x", "input": "steam", "unit": "t"}]}, "has no steam"),
    ],
    ids=range(2),
)
def test_what_cannot_be_learned_is_refused(tmp_path, text, settings, said):
    with pytest.raises(ProblemError, match=said):
        LoopEnv(write_site(tmp_path, text), "dead-time", **settings)
