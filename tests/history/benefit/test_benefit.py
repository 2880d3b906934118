"""Trials by a real gateway on the simulated pump, read back from its journal."""

import asyncio
import csv
import io
import math
import random
import shutil
from dataclasses import replace

import pytest
from msgspec import structs

from plantgate.core.records import TrialPlan
from plantgate.demo.starter import EXAMPLES
from plantgate.history.benefit.intervals import Estimate
from plantgate.history.benefit.verdict import latest_benefit
from plantgate.history.reading import Reader
from plantgate.history.scorecard import scorecards
from plantgate.runtime.gateway import RefusedError
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from plantgate_policies.saving import save_policy
from support.journals import World, bench_on, command, records, timed_site
from support.policies import PRESSURE, SPEED, document

AGAINST_LOW = TrialPlan(80, 8, 50, "low")


def site_with_a_rival(folder, **keys):
    """The rival steers to 25 kPa, where the target is 30."""
    keys["objective"] = {"cost_per_hour": "speed / 10", "unit": "EUR"}
    site = timed_site(folder, lambda site: site["loops"]["pump"].update(keys))
    seen = [PRESSURE | {"x0": 25}, PRESSURE | {"name": "before", "lag": 2}]
    low = document("linear", seen, [SPEED], gain=[[0.6, 0]])
    save_policy(folder / "policies/low", low, {})
    shutil.copy(EXAMPLES / "pump-model.toml", folder)
    return site


def world(**options):
    made = World(1.7e9, **options)
    made.nonce = lambda dice=random.Random(5): dice.getrandbits(48)  # noqa: B008 (one for all calls)
    return made


async def tried(site, plan, seconds, *, crash=False, **options):
    async with bench_on(site, plant := world(**options), crash=crash) as bench:
        await bench.ask(bench.gateway.start_trial("pump", plan, "erin"))
        await bench.run(seconds)
    return bench.state_dir, plant


def benefit_in(state_dir):
    with History(state_dir) as history:
        return latest_benefit(history, "pump")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    constraints = {"model": "pump-model.toml", "limits": {"pressure": {"max": 40}}}
    site = site_with_a_rival(tmp_path_factory.mktemp("site"), constraints=constraints)
    return site, asyncio.run(tried(site, AGAINST_LOW, 645))[0]


def test_each_measure_is_what_the_plant_did(finished):
    told = benefit_in(finished[1]).as_json()
    error, cost, _, outside = told["measures"]
    assert (told["verdict"], told["ending"], told["pairs"]) == ("mixed", "finished", 4)
    assert (error["name"], error["unit"], error["verdict"]) == ("mean error of pressure", "kPa", "better")
    assert (error["rival"], error["policy"]) == (pytest.approx(5, abs=0.2), pytest.approx(0, abs=0.4))
    assert (cost["unit"], cost["verdict"]) == ("EUR per hour", "worse")
    assert cost["relative_change"] == pytest.approx(math.sqrt(30 / 25) - 1, abs=0.02)  # pressure goes as speed squared
    assert (outside["change"], outside["verdict"]) == (0, "not shown yet")


def test_less_travel_alone_is_not_called_better(finished):
    found = benefit_in(finished[1])
    gain, doubt = Estimate(1, 2, (-1.5, -0.5), pairs_needed=3), Estimate(3, 2, (-1, 3), pairs_needed=20)
    lazy = replace(found, estimates={each: gain if each.aspect == "travel" else doubt for each in found.estimates})
    assert lazy.headline.startswith(
        "Not shown yet. With policy pump in place of policy low, the travel of speed is 1 Hz"
    )
    assert lazy.headline.endswith("No change is shown in the mean error of pressure or the cost.")
    assert lazy.outlook.endswith("run a new trial of 40 periods, which takes about 53.3 min.")


def test_a_running_trial_promises_no_verdict_before_its_planned_end(finished):
    found, doubt = benefit_in(finished[1]), Estimate(3, 2, (-1, 3), pairs_needed=5)
    running = replace(
        found,
        trial=found.trial._replace(ending=None),
        course=found.course._replace(turn=structs.replace(found.course.turn, period=8, periods=98)),
        estimates=dict.fromkeys(found.estimates, doubt),
    )
    assert running.headline.endswith("cannot yet tell whether policy pump does better or worse than policy low.")
    assert (running.periods_needed, running.more_s) == (98, 90 * 80)
    assert running.outlook.endswith("let this trial run to its end, about 2 h longer.")


async def test_a_dcs_that_never_moves_is_not_passed_off_as_control(tmp_path):
    state_dir, _ = await tried(site_with_a_rival(tmp_path), TrialPlan(20, 2, 5), 45)
    assert any("The DCS never moved speed" in note for note in benefit_in(state_dir).notes())


def test_the_command_prints_the_verdict_and_writes_the_page(finished, tmp_path):
    printed = command("benefit", finished[0], "--out", tmp_path / "page.html").output
    headline = "Mixed. With policy pump in place of policy low, the mean error of pressure is 9"
    assert printed.startswith(headline)
    assert "none seen" in printed
    assert headline in (tmp_path / "page.html").read_text(encoding="utf-8")
    with pytest.raises(ProblemError, match="holds no trial of loop pump"):
        command("benefit", finished[0], "--loop", "pump", "--until", "2001-01-01")


def test_it_replays_and_each_record_says_who_steered(finished):
    assert command("replay", finished[0]).exit_code == 0
    rows = list(csv.DictReader(io.StringIO(command("export", finished[0]).stdout)))
    steered = {(row["trial_arm"], row["policy"], row["policy_digest"]) for row in rows if row["steering"]}
    assert sorted(each[:2] for each in steered) == [("policy", "pump"), ("rival", "low")]
    assert len({digest for *_, digest in steered}) == 2


def test_the_scorecard_leaves_out_the_rivals_periods(finished):
    with History(finished[1]) as history:
        (card,) = scorecards(Reader(history), "pump", 0, math.inf)
    (error,) = (error for _, mode, error in card.tracking if mode == "auto")
    assert card.seconds["auto"] == pytest.approx(320, abs=2)
    assert error.samples == pytest.approx(320 / 5, abs=2)
    assert error.mean < 1


async def test_a_trip_in_the_rivals_period_is_told_and_is_not_the_policys(tmp_path):
    async with bench_on(site_with_a_rival(tmp_path), plant := world()) as bench:
        await bench.ask(bench.gateway.start_trial("pump", AGAINST_LOW, "erin"))
        while bench.state.authority.arm != "rival":
            await bench.run(1)
        await bench.run(5)
        plant.unit.handshake.permit = False
        await bench.run(3)
        assert bench.state.trip
        assert list(bench.gateway.loops["pump"].lineup) == ["policy"]
    with History(bench.state_dir) as history:
        assert not scorecards(Reader(history), "pump", 0, math.inf)[0].trips
    assert "in the turn of policy low" in benefit_in(bench.state_dir).standing


async def test_a_restart_ends_it_and_the_verdict_says_how_much_longer_it_needed(tmp_path):
    site = site_with_a_rival(tmp_path)
    state_dir, plant = await tried(site, TrialPlan(20, 40, 5), 150, crash=True, fallback="pi")
    assert "has not ended" in benefit_in(state_dir).standing
    plant.advance(10)
    async with bench_on(site, plant) as bench:
        grants = plant.unit.handshake.grants
        await bench.run(45)
        assert (bench.state.mode, bench.state.resume_mode, plant.unit.handshake.grants) == ("shadow", None, grants)
    found = benefit_in(state_dir)
    assert (found.trial.ending, found.pairs, found.judgement) == ("restart", 3, "not shown yet")
    assert found.more_s == found.periods_needed * 20 > 0
    assert not any("never moved" in note for note in found.notes())
    counts = [sum(each.facts.arm == arm for each in records(state_dir) if each.facts.turn) for arm in ("dcs", "policy")]
    assert min(counts) > 0.6 * max(counts)


async def test_a_rival_needs_the_evidence_that_an_activation_needs(tmp_path):
    site = site_with_a_rival(tmp_path, require_for_auto={"min_decisions": 2, "window_days": 3650})
    async with bench_on(site, world()) as bench:
        with pytest.raises(RefusedError, match="For policy pump"):
            await bench.ask(bench.gateway.start_trial("pump", TrialPlan(20, 4, 5), "erin"))
        await bench.run(20)
        with pytest.raises(RefusedError, match="For policy low"):
            await bench.ask(bench.gateway.start_trial("pump", AGAINST_LOW, "erin"))
        await bench.ask(bench.gateway.set_challenger("pump", "low", "erin"))
        await bench.run(30)
        await bench.ask(bench.gateway.start_trial("pump", AGAINST_LOW, "erin"))
        assert bench.gateway.loops["pump"].lineup["rival"].history.full_in_s(bench.world.now()) == 0
