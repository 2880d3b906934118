import gymnasium
import numpy as np
import pytest

from plantgate.demo.starter import EXAMPLES
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import SiteLoop, bind, read_loop
from plantgate.design.twins.environment import EnvironmentTwin
from plantgate.design.twins.loading import open_twin
from plantgate_common.problems import ProblemError
from support.other_plants import PLANTS, plant, source_of


class Vessel(gymnasium.Env):
    """y' = pole · y + 0.03 (u - 40), seen 6 steps late and with noise. It starts out of balance."""

    pole = 1.0
    observation_space = gymnasium.spaces.Box(0, 200, (1,), np.float64)
    action_space = gymnasium.spaces.Box(0, 100, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.line = [0.0] * 7
        return np.array([100.0]), {}

    def step(self, action):
        self.line = [*self.line[1:], np.clip(self.pole * self.line[-1] + 0.03 * (action[0] - 40), -100, 100)]
        return np.array([np.clip(100 + self.line[0] + self.np_random.normal(0, 0.05), 0, 200)]), 0, False, False, {}


def vessel(monkeypatch, pole):
    monkeypatch.setattr("plantgate.design.twins.environment._callable", lambda name: Vessel)
    monkeypatch.setattr(Vessel, "pole", pole)
    spec = plant({"y": {"u": {"gain": 1}}}, interval_s=2)[1]
    return ScenarioSource(bind(EnvironmentTwin("vessel"), SiteLoop("site.toml", "vessel", spec, None)))


@pytest.mark.parametrize("name", ["late", "integrating", "inverse", "ringing"])
def test_probing_finds_the_model_behind_a_twin(name):
    found, true = source_of(name).model.outputs["y"].paths["u"], PLANTS[name][0].outputs["y"].paths["u"]
    assert (found.integrates, found.gain) == (true.integrates, pytest.approx(true.gain, rel=0.01))
    assert (found.dead_time_s, found.lead_s) == pytest.approx((true.dead_time_s, true.lead_s), abs=0.5)
    assert sorted(found.lags_s) == pytest.approx(sorted(true.lags_s), rel=0.05)


@pytest.mark.parametrize(("pole", "gain"), [(1.0, 0.015), (0.95, 0.6)])
def test_a_noisy_late_environment_is_probed_whether_or_not_it_integrates(monkeypatch, pole, gain):
    source = vessel(monkeypatch, pole)
    output = source.model.outputs["y"]
    assert (output.integrates, output.paths["u"].gain) == (pole == 1, pytest.approx(gain, rel=0.02))
    assert output.paths["u"].dead_time_s == pytest.approx(12, abs=0.5)
    assert output.noise[0] == pytest.approx(0.05, rel=0.5)
    if output.integrates:
        assert source.draw(2, 0).setpoints["u"] == pytest.approx([40, 40], abs=0.5)


def test_a_plant_that_runs_away_is_refused(monkeypatch):
    with pytest.raises(ProblemError, match=r"neither settles nor ramps|does not respond"):
        vessel(monkeypatch, 1.05)


@pytest.mark.parametrize("name", ["pump", "reactor"])
def test_every_target_can_be_reached_at_its_gain_and_load(name):
    source = ScenarioSource(bind(open_twin(name), read_loop(EXAMPLES / name / "site.toml")))
    batch, twin = source.draw(100, seed=3), source.binding.twin.batch(100)
    ((output, (low, high, _)),), (controlled,) = source.limits.items(), source.objective.targets
    for stage in batch.stages:
        ends = []
        for end in (low, high):
            twin.reset({output: end + stage.upsets[output]}, loads=stage.loads, gain=batch.gain)
            ends.append(twin.true_values()[controlled] - stage.targets[controlled])
        assert (ends[0] * ends[1] < 0).all()
    steps = np.abs(batch.stages[0].targets[controlled] - batch.rest.targets[controlled])
    assert steps.min() > 0.05 * source.objective.steps[controlled]


def test_a_seed_gives_the_same_scenarios_and_each_stage_changes_one_thing():
    source = source_of("late")
    one = source.draw(4, seed=1).pick(2)
    assert one == source.draw(4, seed=1).pick(2) != source.draw(4, seed=2).pick(2)
    changed = [
        (after.kind, [key for key in ("targets", "loads", "upsets") if getattr(before, key) != getattr(after, key)])
        for before, after in zip((one.rest, *one.stages), one.stages, strict=False)
    ]
    assert changed == [("target", ["targets"]), ("load", ["loads"]), ("target", ["targets"]), ("upset", ["upsets"])]
