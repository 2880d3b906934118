from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.design.evaluate.bench import bench_on_twin
from plantgate.design.evaluate.comparison import PI, run_all
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train import gradient, network, table, training
from plantgate.design.train.course import draw_course
from plantgate.design.train.gradient import experience, gradients
from plantgate.design.train.network import train_network
from plantgate.design.train.rollouts import Course, Rollouts
from plantgate.design.train.stand_in import stand_in
from plantgate.design.train.training import LEARNED, train
from plantgate.design.tune import tune
from plantgate.design.twins.binding import SiteLoop, bind, read_loop
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate.design.twins.loading import open_twin
from plantgate_common.problems import ProblemError
from plantgate_policies.flatness import flat_actions
from plantgate_policies.loading import load_policy
from plantgate_policies.neural import Senses, Weights
from plantgate_policies.saving import build_policy
from support.heated_tank import SITE, build_fmu, write_site
from support.other_plants import PLANTS, lag, plant, source_of


@pytest.fixture(scope="module")
def late():
    """A reverse-acting plant with a long dead time, a filter and a load, and a policy briefly trained for it."""
    model, spec = PLANTS["late"]
    spec = spec.model_copy(update={"inputs": spec.inputs | {"y": spec.inputs["y"].model_copy(update={"filter_s": 8})}})
    source = ScenarioSource(bind(IdentifiedTwin(model), SiteLoop("site.toml", "late", spec, None)))
    tuning = tune(source)
    policy = build_policy(*train_network(source, tuning.pairings, 0, lambda done: None, effort=0.2))
    return source, policy, build_policy(tuning.document)


@pytest.fixture
def few_trials(monkeypatch):
    usual = training.trial_scenarios
    monkeypatch.setattr(training, "trial_scenarios", lambda source: usual(source, seeds=2))


def command(folder, *words, site=SITE):
    words = ["policy", "train", f"--site={write_site(folder, site)}", f"--out={folder / 'learned'}", *words]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_it_beats_the_pi_and_never_holds(late):
    source, policy, pi = late
    comparison = run_all(source, {LEARNED: policy, PI: pi}, [source.draw(5, 7).pick(index) for index in range(5)])
    assert comparison.standing(LEARNED, PI).change < -0.1
    assert [(trace.held, trace.trip) for trace in comparison.traces[LEARNED]] == [(0, "")] * 5
    assert policy.history == 2
    assert flat_actions(policy) == []


def test_a_batched_rollout_makes_the_same_moves_as_the_gateway(late):
    source, policy, _ = late
    batch = replace(source.draw(2, 3), noise=False)
    rollouts = Rollouts(source, policy.manifest.observations)
    course = Course(batch, np.ones((2, 1)), np.zeros((2, 1)), np.zeros(4))
    true = experience(rollouts, course, Senses(policy.manifest), policy.rule.weights).episodes.true
    for index in range(2):
        trace = run_trial(bench_on_twin(policy, source.binding), batch.pick(index))
        assert np.ptp(trace.setpoints) > 5
        assert trace.setpoints[1:, 0] == pytest.approx(true[:, index, -1], abs=1e-6)


@pytest.mark.parametrize(("gain", "dead_time"), [(0.75, 0.8), (1.25, 1.2)])
def test_a_step_across_all_that_is_in_reach_leaves_no_offset_at_the_corners(late, gain, dead_time):
    source, policy, _ = late
    scenario = source.draw(1, 0, gain=gain, dead_time=dead_time, anywhere=False).pick(0)
    stages = tuple(scenario.rest._replace(held=scenario.rest.held | {"y_target": y}) for y in (60, 60, 140, 140, 140))
    trace = run_trial(bench_on_twin(policy, source.binding), replace(scenario, stages=stages, noise=False))
    assert not trace.held
    assert trace.values["y"][-20:] == pytest.approx(140, abs=0.1)


def test_the_gradient_is_that_of_the_loss(late, monkeypatch):
    monkeypatch.setattr(gradient, "_SLOPE_WIDTH", 1e-7)
    source, policy, _ = late
    chance, senses = np.random.default_rng(0), Senses(policy.manifest)
    rollouts, course = Rollouts(source, policy.manifest.observations), draw_course(source, 8, chance)
    weights = policy.rule.weights
    weights = weights._replace(drift=0.003 * chance.standard_normal((len(weights.bias) + len(weights.context) + 1, 1)))
    direction = Weights(*(1e-4 * array * chance.standard_normal(array.shape) for array in weights))
    run = experience(rollouts, course, senses, weights)
    found = gradients(rollouts, rollouts.pulse_responses(course), senses, weights, run, chance)[0].mean(axis=0)
    nudged = Weights(*map(np.add, weights, direction))
    before, after = (
        rollouts.losses(*each.episodes[:2]).mean() for each in (run, experience(rollouts, course, senses, nudged))
    )
    assert after - before == pytest.approx(found @ np.concatenate([array.ravel() for array in direction]), rel=0.02)


@pytest.mark.long
def test_an_economic_policy_spends_less_than_the_pi_and_keeps_its_limit(few_trials):
    result = train(source_of("thrifty"), effort=0.4)
    ours, theirs = (np.mean([terms.cost_per_hour for terms in result.comparison.terms(name)]) for name in (LEARNED, PI))
    assert ours < 0.95 * theirs
    assert max(trace.values["z"].max() for trace in result.comparison.traces[LEARNED]) < 130
    assert result.passed


@pytest.mark.long
def test_with_a_cost_and_no_target_it_runs_close_to_its_limit(monkeypatch, few_trials):
    loop = {"inputs": {"y": {"trip_below": 80}}, "objective": {"cost_per_hour": "2 * u"}, "targets": []}
    monkeypatch.setitem(PLANTS, "floor", plant({"y": {"u": lag(1, 30, late_s=10)}}, interval_s=5, **loop))
    result = train(source_of("floor"), effort=0.4)
    assert result.passed
    assert all(80 < trace.values["y"][-1] < 105 for trace in result.comparison.traces[LEARNED])


def test_a_slow_twins_stand_in_has_its_bend():
    source = source_of("bent")
    source.binding.twin.vectorised = False
    twins = stand_in(source).binding.start(), source.binding.start()
    model, true = ([twin.step({"u": u}, 500) and twin.true_values()["y"] for u in (10, 90)] for twin in twins)
    assert model == pytest.approx(true, abs=0.3)


def test_a_seed_gives_one_policy_on_an_fmu(tmp_path):
    source = stand_in(ScenarioSource(bind(open_twin(str(build_fmu(tmp_path))), read_loop(write_site(tmp_path)))))
    first, again, other = (train_network(source, (), seed, lambda done: None, effort=0.015) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.long
def test_the_command_trains_on_an_environment(tmp_path, monkeypatch, few_trials):
    monkeypatch.setattr(network, "_MOST_STEPS", 60)
    said = command(tmp_path, "--plant=support.heated_tank:Named")
    assert "learned on a model of it" in said
    assert "at gains of 0.75, 1, 1.25 times the twin's" in said  # those that were tried
    assert "is better than the tuned PI" in said
    assert len(load_policy(tmp_path / "learned").known_observations) == 200


def test_a_table_that_does_not_beat_the_pi_is_written_and_is_an_error(tmp_path, monkeypatch, few_trials):
    monkeypatch.setattr(table, "_STEPS", 1000)
    with pytest.raises(ProblemError, match="It was written for you to inspect"):
        command(tmp_path, "--plant=support.heated_tank:Named", "--kind=qtable")
    assert load_policy(tmp_path / "learned").manifest.kind == "qtable"


@pytest.mark.parametrize(
    ("words", "cause"), [((), "--plant: is missing"), (("--plant=level", "--steps=5"), "--steps: is only for the pump")]
)
def test_options_that_do_not_go_together_are_refused(tmp_path, words, cause):
    with pytest.raises(ProblemError, match=cause):
        command(tmp_path, *words)


def test_a_table_for_two_outputs_is_refused():
    with pytest.raises(ProblemError, match="needs one output and one target, and the loop has 2 and 2"):
        train(source_of("crossed"), "qtable")
