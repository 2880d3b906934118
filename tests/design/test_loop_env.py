import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from plantgate.demo.starter import write_starter
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.twins.gym import LoopEnv
from plantgate_common.problems import ProblemError
from plantgate_policies.saving import build_policy
from support.heated_tank import SITE, write_site


@pytest.mark.parametrize("plant", ["pump", "tanks", "reactor", "heaters", "column", "level", "dead-time"])
def test_each_starter_site_is_a_sound_environment(tmp_path, plant):
    site = write_starter(tmp_path, plant)
    env = gymnasium.make("plantgate.design.twins.gym:plantgate/Loop-v0", site=site, plant=plant)
    check_env(env.unwrapped)


def test_a_policy_in_the_gateway_sees_and_does_what_the_learner_did(tmp_path):
    env = LoopEnv(write_starter(tmp_path, "dead-time"), "dead-time")
    described = env.policy_description["observations"]
    mean, std = np.array([(keys["mean"], keys["std"]) for keys in described]).T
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
    used, binding = env.loop.process, env.binding
    twin = binding.start(gain=used.gain, dead_time=used.dead_time, seed=used.seed)
    gateway = ClosedLoop(binding.loop.spec, policy, twin, binding.held, shadow_decisions=policy.history)
    gateway.held["temperature_target"] = 70
    for _ in range(40):
        assert gateway.step().record.scan.proposal.observations == pytest.approx(seen * std + mean, abs=1e-3)
        seen, *_, info = env.step(np.float32([weights @ seen]))
        assert info["true"]["valve"] == pytest.approx(twin.setpoints["valve"], abs=1e-3)
    assert abs(twin.setpoints["valve"] - 50) > 5


def test_the_loops_limits_hold_and_a_trip_ends_the_episode(tmp_path):
    text = SITE.replace("valid = [0, 150]", "valid = [0, 150], trip_above = 80").replace("[10, 90]", "[10, 85]")
    env = LoopEnv(write_site(tmp_path, text), "dead-time", gain=(1, 1))
    env.reset(seed=0)
    steps = [env.step(np.float32([5])) for _ in range(4)]
    assert [info["true"]["valve"] for *_, info in steps] == [60, 70, 80, 85]
    assert steps[-1][-1]["limits"] == ("valve.range",)
    _, reward, _, _, info = next(step for _ in range(20) if (step := env.step(np.float32([0])))[2])
    assert (reward, "80" in info["trip"]) == (-300, True)


def test_targets_and_loads_vary_inside_the_ranges_that_the_export_will_state(tmp_path):
    env = LoopEnv(write_starter(tmp_path, "reactor"), "reactor", ranges={"feed_temperature": (348, 351)})
    starts = [env.reset(seed=seed)[1]["true"] for seed in range(20)]
    trained = {keys["name"]: keys["trained"] for keys in env.policy_description["observations"] if "trained" in keys}
    assert trained.keys() == {"feed_temperature", "concentration_target"}
    for name, (low, high) in trained.items():
        values = [start[name] for start in starts]
        assert low < min(values) < min(values) + (high - low) / 2 < max(values) < high


@pytest.mark.parametrize(
    ("text", "settings", "said"),
    [
        (SITE.replace(', target = "wanted"', ""), {}, "no input has a target"),
        (SITE, {"ranges": {"want": (1, 2)}}, "any of: wanted"),
        (SITE, {"observations": [{"name": "x", "input": "steam", "unit": "t"}]}, "has no steam"),
    ],
    ids=range(3),
)
def test_what_cannot_be_learned_is_refused(tmp_path, text, settings, said):
    with pytest.raises(ProblemError, match=said):
        LoopEnv(write_site(tmp_path, text), "dead-time", **settings)
