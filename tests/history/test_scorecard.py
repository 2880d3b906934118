"""Scorecards, and the evidence that a site can require before auto."""

import json
import math
import time

import pytest

from plantgate.config.site import EvidenceSpec
from plantgate.core.records import EventKind, Mode
from plantgate.history.reading import Reader
from plantgate.history.scorecard import Budget, Scorecard, scorecards, shortfalls
from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.journal_reading import DRILL
from plantgate.service.evidence import scorecard_json
from plantgate.storage.journal.reader import History
from plantgate_sim.faults import Fault
from support.journals import World, bench_on, copy_format_1, records, timed_site
from support.policies import edit_manifest


def cards(state, **options):
    with History(state) as history:
        return {card.policy: card for card in scorecards(Reader(history), "pump", -math.inf, math.inf, **options)}


def requiring(**asked):
    return lambda site: site["loops"]["pump"].update(require_for_auto=asked)


def an_hour_ago():
    return World(time.time() - 3600)


def test_the_figures_are_those_of_the_records(tmp_path):
    state = copy_format_1(tmp_path / "state")
    card = cards(state)["pump"]
    own = [stored.facts for stored in records(state) if stored.setup.policy == "pump"]
    asked = [record for record in own if record.proposed and record.verdict != "approved"]
    assert card.decisions == len(asked)
    assert card.limited_share == sum(bool(record.limits) for record in asked) / len(asked)
    errors = [abs(record.inputs[0] - record.inputs[1]) for record in asked if record.mode == Mode.AUTO]
    ((pair, error),) = [(pair, error) for pair, mode, error in card.tracking if mode is Mode.AUTO]
    assert (pair.input, pair.target) == ("pressure", "target")
    assert (error.mean, error.worst) == pytest.approx((sum(errors) / len(errors), max(errors)))
    assert (card.approval_rate, card.events[EventKind.EXPIRE]) == (2 / 3, 1)
    assert (card.reasons, card.trips) == ({"=1+1 <b>too large</b> a step": 1}, {"bad_status": 1})


def test_a_budget_bounds_the_records_read_but_still_finds_early_approvals(tmp_path):
    state = copy_format_1(tmp_path / "state")
    whole, card = cards(state)["pump"], cards(state, budget=Budget(decisions=5))["pump"]
    assert (whole.complete, card.complete, card.decisions) == (True, False, 5)
    assert card.read < 10
    assert (card.approval_rate, card.seconds) == (whole.approval_rate, whole.seconds)


def test_a_policy_that_never_ran_meets_no_requirement():
    for asked in ({"max_limited_share": 0.9}, {"max_outside_trained_share": 0.9}, {"min_approval_rate": 0.1}):
        assert list(shortfalls(Scorecard("pump", "digest"), EvidenceSpec(**asked)))
    assert not list(shortfalls(Scorecard("pump", "digest"), EvidenceSpec()))


async def test_time_in_a_mode_leaves_out_the_time_that_the_gateway_was_down(tmp_path):
    site, world = timed_site(tmp_path), an_hour_ago()
    async with bench_on(site, world, crash=True) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(50)
    world.advance(1000)
    async with bench_on(site, world) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.OFF, "ada"))
        await bench.run(99)
    shown = scorecard_json(bench.state_dir, "pump", bench.gateway.loops["pump"].policy.digest, 1)
    assert json.loads(json.dumps(shown, allow_nan=False)) == shown
    assert shown["seconds_in_mode"] == pytest.approx(
        {"off": 100, "shadow": 6, "advisory": 0, "auto": 50, "challenger": 0}, abs=5
    )


async def test_auto_is_refused_until_the_journal_holds_the_evidence(tmp_path):
    site = timed_site(tmp_path, requiring(min_decisions=5, min_approvals=1, min_approval_rate=0.5))
    async with bench_on(site, an_hour_ago()) as bench:
        gateway = bench.gateway
        with pytest.raises(RefusedError, match="5 are required; 0 approvals, and 1 are required; no answered"):
            await gateway.set_mode("pump", Mode.AUTO, "ada")
        await bench.run(25)
        await bench.ask(gateway.set_mode("pump", Mode.ADVISORY, "ada"))
        await bench.ask(gateway.reject(await bench.recommendation(), "ada"))
        with pytest.raises(RefusedError, match=r"shows 0 approvals, and 1 are required; 0\.0% approved"):
            await gateway.set_mode("pump", Mode.AUTO, "ada")
        await bench.ask(gateway.approve(await bench.recommendation(), "ada"))
        await bench.ask(gateway.set_mode("pump", Mode.AUTO, "ada"))
        assert bench.state.mode is Mode.AUTO


async def test_evidence_older_than_the_window_does_not_count(tmp_path):
    async with bench_on(timed_site(tmp_path, requiring(min_decisions=2, window_days=0.01)), an_hour_ago()) as bench:
        await bench.run(25)
        with pytest.raises(RefusedError, match="shows 0 decisions"):
            await bench.gateway.set_mode("pump", Mode.AUTO, "ada")


async def test_a_challenger_earns_its_own_evidence_and_none_of_the_active_policys(tmp_path):
    async with bench_on(timed_site(tmp_path, requiring(min_decisions=4)), an_hour_ago()) as bench:
        gateway = bench.gateway
        await bench.run(25)
        await bench.ask(gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.ask(gateway.set_challenger("pump", "greedy", "grace"))
        with pytest.raises(RefusedError, match="For policy greedy"):
            await bench.ask(gateway.activate("pump", "greedy", "grace"))
        await bench.run(25)
        await bench.ask(gateway.activate("pump", "greedy", "grace"))
        assert (bench.state.mode, gateway.loops["pump"].setup.policy) == (Mode.AUTO, "greedy")


async def test_a_challenger_is_judged_by_its_own_proposals_and_only_while_its_digest_is_known(tmp_path):
    site, world = (
        timed_site(tmp_path, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(max_move=3)),
        an_hour_ago(),
    )
    edit_manifest(tmp_path / "policies/greedy", r"^values = .*", "values = { start = -1, stop = 1, step = 0.1 }")
    async with bench_on(site, world) as bench:
        await bench.ask(bench.gateway.set_challenger("pump", "greedy", "grace"))
        await bench.run(20)
    found = cards(bench.state_dir)
    assert (found["pump"].limited_share, found["greedy"].limited_share, found["greedy"].as_challenger) == (1, 0, 4)

    edit_manifest(tmp_path / "policies/greedy", r"^values = .*", "values = { start = -10, stop = 10, step = 1 }")
    async with bench_on(site, world) as bench:
        await bench.run(20)
    assert cards(bench.state_dir, digest=found["greedy"].digest)["greedy"].decisions == 4


async def test_time_outside_the_trained_range_blocks_auto(tmp_path):
    site = timed_site(tmp_path, requiring(max_outside_trained_share=0.1))
    edit_manifest(tmp_path / "policies/pump", r"^known_answers = .*\n", "")
    edit_manifest(tmp_path / "policies/pump", r'^name = "error"', 'name = "error"\ntrained = [-5, 5]')
    async with bench_on(site, an_hour_ago()) as bench:
        await bench.run(20)
        with pytest.raises(RefusedError, match=r"100\.0% of decisions outside the trained range"):
            await bench.gateway.set_mode("pump", Mode.AUTO, "ada")
    assert cards(bench.state_dir)["pump"].untrained_s == 25


async def test_a_drills_trips_are_not_charged_to_the_policy(tmp_path):
    site, world = timed_site(tmp_path), an_hour_ago()
    for who in (DRILL.format("ada"), "ada", DRILL.format("ada")):
        async with bench_on(site, world) as bench:
            await bench.ask(bench.gateway.set_mode("pump", Mode.ADVISORY, who))
            await bench.run(10)
            world.unit.faults.add(Fault.BAD_SENSOR)
            await bench.run(10)
            world.unit.faults.clear()
            await bench.ask(bench.gateway.acknowledge("pump", who))
    card = cards(bench.state_dir)["pump"]
    assert (card.trips, card.seconds["advisory"]) == ({"bad_status": 1}, pytest.approx(13, abs=2))


async def test_tracking_follows_the_sites_target_whatever_the_policy_compares(tmp_path):
    site = timed_site(tmp_path, lambda site: site["loops"]["pump"]["inputs"]["pressure"].update(target="target"))
    edit_manifest(tmp_path / "policies/pump", r"^known_answers = .*\n", "")
    edit_manifest(tmp_path / "policies/pump", r"^minus = .*\n", "")
    async with bench_on(site, an_hour_ago()) as bench:
        await bench.run(20)
    ((pair, _, error),) = cards(bench.state_dir)["pump"].tracking
    pressure, target = records(bench.state_dir)[-1].facts.inputs
    assert (pair, error.mean) == (("pressure", "target", "kPa"), pytest.approx(abs(pressure - target), abs=1))
