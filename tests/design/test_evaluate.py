from dataclasses import replace

import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.demo.starter import EXAMPLES
from plantgate.design.evaluate.bench import make_bench
from plantgate.design.evaluate.scores import ScoringPlan, evaluate
from plantgate_common.problems import ProblemError
from plantgate_policies import bundled
from plantgate_policies.saving import build_policy, save_policy
from plantgate_sim.pump import speed_for_hz, steady_pressure_kpa
from support.policies import ERROR, PRESSURE, SPEED, copy_policy, document
from support.sites import pump_site, write_site

PLAN = ScoringPlan(targets=[20], start_error=5, duration_s=100, gains=[1], seeds=[0], noise=False)
STILL = document("linear", [ERROR], [SPEED], gain=[[0]])


def score(policy_document, plan=PLAN):
    return evaluate({"it": make_bench(build_policy(policy_document))}, plan).score("it")


def command(tmp_path, *arguments):
    words = ["policy", "evaluate", "--seeds=1", "--duration-s=60", f"--out={tmp_path / 'report.html'}", *arguments]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.mark.parametrize("interval_s", [0.5, 5, 20])
def test_a_policy_that_never_moves_scores_its_starting_error_at_any_interval(interval_s):
    found = score(STILL | {"interval_s": interval_s})
    assert (found.iae, found.offset, found.overshoot, *found.travel) == pytest.approx((500, 5, 0, 0), abs=1e-4)


def test_one_move_too_far_shows_as_overshoot_offset_and_travel():
    found = score(STILL | {"actions": [SPEED | {"type": "absolute", "u0": 40}]})
    short_kpa = 20 - steady_pressure_kpa(40)
    assert (found.offset, found.overshoot) == pytest.approx((short_kpa, short_kpa))
    assert found.travel == pytest.approx([speed_for_hz(25) - 40])


def test_a_policy_with_history_is_not_held_at_the_start():
    found = score(document("pid", [ERROR], [SPEED], kp=-0.1, ki=-0.6, kd=-0.01))
    assert (found.held_share, found.offset) == pytest.approx((0, 0), abs=0.01)


def test_the_target_may_have_any_name_and_either_sign():
    reversed_error = ERROR | {"input": "wanted", "minus": "pressure"}
    assert score(document("pid", [reversed_error], [SPEED], ki=0.6)) == score(
        document("pid", [ERROR], [SPEED], ki=-0.6)
    )


def test_a_policy_with_nothing_to_propose_holds_and_then_trips():
    found = score(STILL | {"observations": [ERROR | {"trained": [-1, 1]}]})
    assert (found.held_share, found.trips.total()) == (1, 1)
    assert found.iae == pytest.approx(500)


def test_policies_meet_the_same_noise_and_seeds_differ():
    bench = make_bench(build_policy(document("pid", [ERROR], [SPEED], ki=-0.6)))
    evaluation = evaluate({"one": bench, "two": bench}, replace(PLAN, noise=True, seeds=[0, 1]))
    assert evaluation.score("one") == evaluation.score("two")
    first, second = evaluation.traces["one"][evaluation.cases[0]]
    assert first.iae != second.iae


def test_the_command_compares_policies_and_writes_a_report(tmp_path):
    save_policy(tmp_path / "[red]<b>", STILL)
    said = command(tmp_path, bundled.PUMP, tmp_path / "[red]<b>", "--targets=20, 35", "--gains=0.8,1")
    rows = [line.split() for line in said.splitlines() if line.startswith("1.00")]
    assert [row[1] for row in rows] == ["pump", "[red]<b>"]
    assert float(rows[0][2]) < float(rows[1][2]) == pytest.approx(5.5 * 60)
    assert "out of the loop's reach: 35 kPa at gain 0.8." in said
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "[red]&lt;b&gt;" in page
    assert "[red]<b>" not in page
    assert "Responses at gain 0.8" in page


def test_a_site_brings_its_limits_and_may_have_inputs_that_the_simulator_lacks(tmp_path):
    site = pump_site(interval_s=5)
    site["loops"]["pump"]["outputs"]["speed"]["max_move"] = 0.1
    site["loops"]["pump"]["inputs"]["bearing"] = {"node": "s=TT101.PV", "unit": "K", "valid": [250, 400]}
    said = command(tmp_path, bundled.PUMP, "--site", write_site(tmp_path, site), "--targets=20", "--gains=1")
    *_, travel_hz, limited, held, trips = next(line for line in said.splitlines() if line.startswith("1.00")).split()
    assert (travel_hz, limited, held, trips) == ("1.20", "100.00", "0.00", "0")


@pytest.mark.parametrize("plant", ["tanks", "pump-pi"])
def test_the_other_plants_settle_under_their_example_policies(tmp_path, plant):
    folder = next((EXAMPLES / plant).rglob("policy.toml")).parent
    options = ["--targets=12", "--gains=1", "--no-noise", "--duration-s=200"]
    said = command(tmp_path, folder, "--site", EXAMPLES / plant / "site.toml", *options)
    row = next(line for line in said.splitlines() if line.startswith("1.00")).split()
    assert f"Simulated {plant}" in said
    assert float(row[3]) < 0.1
    assert row[-2:] == ["0.00", "0"]


def test_folders_of_one_name_are_told_apart(tmp_path):
    other = copy_policy(tmp_path / "pump", selection="greedy")
    said = command(tmp_path, bundled.PUMP, other, "--targets=20", "--gains=1")
    assert str(other) in said
    assert str(bundled.PUMP) in said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": [SPEED | {"output": "valve"}]}, "no simulated plant has the outputs valve"),
        ({"observations": [PRESSURE | {"input": "flow"}]}, "has no input flow"),
        ({"observations": [ERROR | {"unit": "bar"}]}, "expects bar"),
    ],
)
def test_a_policy_for_another_plant_is_refused(changes, cause):
    with pytest.raises(ProblemError, match=cause):
        score(STILL | changes)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--targets=five", "--targets: 'five' does not fit"),
        ("--gains=0", "--gains: '0' does not fit"),
        ("--start-error=nan", "--start-error"),
        ("--targets=80", "none is within reach"),
        ("--duration-s=9000000", "more than 20,000,000 samples"),
        ("--loop=pump", "Give --site too"),
        (EXAMPLES / "pump-pi/policies/gains", "one plant at a time"),
        (f"--site={EXAMPLES / 'pump-pi/site.toml'}", "no loops with the policy's outputs"),
    ],
)
def test_a_bad_request_names_its_cause(tmp_path, option, cause):
    with pytest.raises(ProblemError, match=cause):
        command(tmp_path, bundled.PUMP, option)
