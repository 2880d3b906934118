from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.cli.tune import open_source
from plantgate.design.evaluate import verdict
from plantgate.design.evaluate.bench import bench_on_twin
from plantgate.design.evaluate.comparison import MPC, PI, run_all, trial_scenarios
from plantgate.design.evaluate.cycling import find_onset, small_step
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.mpc.controller import mpc_policy
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import SiteLoop, bind
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_common.problems import ProblemError
from plantgate_policies.saving import build_policy
from support.heated_tank import MODEL, SITE, build_fmu, write_site
from support.other_plants import lag, plant, source_of


def source_for(model, spec):
    return ScenarioSource(bind(IdentifiedTwin(model), SiteLoop("site.toml", "loop", spec, None)))


def pi(ki, kp=0, **error):
    observation = {"name": "e", "input": "y", "minus": "y_target", "unit": "K", **error}
    action = {"output": "u", "unit": "%", "type": "delta"}
    gains = {"kp": -kp, "ki": -ki}
    return build_policy(
        {"format": 1, "kind": "pid", "interval_s": 5, **gains, "observations": [observation], "actions": [action]}
    )


@cache
def static():
    return source_for(*plant({"y": {"u": lag(1)}}, interval_s=5))


def mpc_trial(source, **variant):
    scenario = replace(source.draw(1, seed=2, **variant).pick(0), noise=False)
    scenario = replace(scenario, stages=(*scenario.stages, scenario.stages[-1]))
    return run_trial(bench_on_twin(mpc_policy(source), source.binding), scenario)


def test_cycling_starts_where_theory_says():
    """An integral controller on a static plant turns unstable at a loop gain of 2, and at 0.445 with 3 periods more."""
    source = static()
    onset = find_onset(source, bench_on_twin(pi(0.45), source.binding), small_step(source))
    assert (onset.gain, onset.delay_s) == pytest.approx((2 / 0.45, 15), rel=0.1)
    assert find_onset(source, bench_on_twin(pi(2.1), source.binding), small_step(source)).already


def test_a_policy_is_better_or_worse_only_when_the_trials_show_it():
    policies = {"slow": pi(0.1), "twin": pi(0.8), "shy": pi(0.8, trained=[-1, 1]), PI: pi(0.8)}
    comparison = run_all(static(), policies, trial_scenarios(static(), seeds=2))
    slow, twin, shy = (comparison.standing(name, PI) for name in ("slow", "twin", "shy"))
    assert (slow.worse, slow.better, twin.worse, twin.better, twin.change) == (True, False, False, False, 0)
    assert comparison.standing(PI, "slow").better
    assert slow.worst_change >= slow.change > 1
    assert (shy.extra_trips, shy.worse) == (6, True)
    assert [row[1] for row in verdict.score_table(comparison).rows][1::2] == [100, 100]


def test_the_drift_after_a_rivals_trip_is_not_claimed_as_a_saving():
    source = static()
    even = run_all(source, {"twin": pi(0.8), PI: pi(0.8)}, trial_scenarios(source, seeds=1))
    first, *others = even.traces[PI]
    adrift = replace(first, values=first.values | {"y": first.values["y"] + 500}, trip="It tripped.")
    comparison = replace(even, traces={"twin": even.traces["twin"], PI: [adrift, *others]})
    assert verdict.standing_in_words(comparison, "twin", PI) == (
        "better than the tuned PI (loss +0% ± 0% in the 2 trials with no trip; "
        "that tripped in 1 trial(s) where it did not)"
    )
    assert verdict.figures_in_words(comparison, "twin", PI) == "Against the tuned PI: error +0%, travel +0%."


@pytest.mark.parametrize("integrates", [False, True])
def test_the_mpc_leaves_no_offset_on_a_wrong_model_and_keeps_its_limits(integrates):
    paths = {"u": lag(-0.02 if integrates else -1, 6, late_s=10, integrates=integrates)}
    source = source_for(*plant({"y": paths}, interval_s=5))
    trace = mpc_trial(source, gain=1.25, dead_time=0.8)
    assert abs(trace.errors[-1, 0]) < 0.002 * source.objective.steps["y"]
    assert np.abs(np.diff(trace.values["u"])).max() <= 10


def test_the_mpc_meets_a_measured_load_before_it_shows():
    source = source_for(*plant({"y": {"u": lag(1, 10, late_s=5), "d": lag(1, 10, late_s=20)}}, interval_s=5))
    trace, stage = mpc_trial(source, gain=1, dead_time=1), source.stage_decisions
    assert np.abs(trace.errors[stage + 1 : 2 * stage]).max() < 0.15 * np.ptp(trace.values["d"])


def test_the_mpc_uses_the_cheaper_output_up_to_its_clearance_and_keeps_its_target():
    source = source_of("thrifty")
    trace = mpc_trial(source, gain=1, dead_time=1)
    assert abs(trace.errors[-1, 0]) < 0.01 * source.objective.steps["y"]
    assert trace.values["z"].max() < 130
    assert 0.3 < (130 - trace.values["z"][-1]) / source.objective.steps["z"] < 0.4


def test_the_mpc_comes_to_rest_at_a_limit_when_a_cost_is_all_that_it_has(tmp_path):
    (tmp_path / "model.toml").write_text(
        MODEL.replace("0.8, lags_s = [20]", "0.8, lags_s = [50, 12], dead_time_s = 20")
    )
    text = SITE.replace('target = "wanted"', "trip_below = 35") + '[loops.heater.objective]\ncost_per_hour = "valve"'
    source = open_source(write_site(tmp_path, text), None, str(tmp_path / "model.toml"))
    scenario = small_step(source)
    trace = run_trial(
        bench_on_twin(mpc_policy(source), source.binding), replace(scenario, stage_s=5 * scenario.stage_s)
    )
    late = trace.values["temperature"][-source.stage_decisions :]
    assert (trace.trip, np.ptp(late)) == ("", pytest.approx(0, abs=0.05))
    assert 35 < late[-1] < 41


def test_no_trial_claims_a_shorter_dead_time_than_the_twin_can_have(monkeypatch):
    source = source_for(*plant({"y": {"u": lag(1, 6, late_s=10)}}, interval_s=5))
    assert {scenario.dead_time for scenario in trial_scenarios(source, 1)} == {0.8, 1, 1.2}
    monkeypatch.setattr(source.binding.twin, "dead_time_s", 0.0)
    assert {scenario.dead_time for scenario in trial_scenarios(source, 1)} == {1, 1.2}


def command(tmp_path, *options, site=SITE):
    words = [
        tmp_path / "pi",
        f"--site={write_site(tmp_path, site).parent}",
        f"--out={tmp_path / 'report.html'}",
        *options,
    ]
    return CliRunner().invoke(app, ["policy", "evaluate", *map(str, words)], catch_exceptions=False).stdout


def test_the_sites_fallback_steers_where_a_policy_has_no_answer(tmp_path):
    site = write_site(tmp_path, SITE.replace('policy = "pi"', 'policy = "absent"\nfallback = "pi"'))
    (tmp_path / "model.toml").write_text(MODEL)
    (tmp_path / "shy").mkdir()
    shy = (tmp_path / "pi/policy.toml").read_text().replace('unit = "degC"', 'unit = "degC", trained = [-1, 1]')
    (tmp_path / "shy/policy.toml").write_text(shy)
    words = [tmp_path / "shy", "--site", site, "--plant", tmp_path / "model.toml", "--out", tmp_path / "report.html"]
    said = CliRunner().invoke(app, ["policy", "evaluate", "--seeds=1", *map(str, words)]).stdout
    assert "The fallback steered" in said
    assert "tripped" not in said


@pytest.mark.long
def test_the_command_gives_a_verdict_on_an_fmu(tmp_path):
    said = command(tmp_path, f"--plant={build_fmu(tmp_path, 2)}", "--seeds=1")
    assert f"Verdict: pi is worse than the {PI} (loss +" in said
    assert f"worse than the {MPC}" in said
    assert "Its worst case, at gain" in said
    assert "Where each starts to cycle" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("option", "site", "cause"),
    [
        ("--targets=5", SITE, "draws its own targets"),
        ("--duration-s=9000000", SITE, "more than 5,000,000 decisions"),
        ("--seeds=1", SITE.replace("interval_s = 5", "interval_s = 10"), "was made for 5 s"),
    ],
)
def test_a_bad_request_names_its_cause(tmp_path, option, site, cause):
    with pytest.raises(ProblemError, match=cause):
        command(tmp_path, "--plant=support.heated_tank:Named", option, site=site)
