"""Formulas, filters, substitutes and inputs from another plant, over real sockets."""

from contextlib import asynccontextmanager

import pytest

from plantgate.commissioning.check import live_problems
from plantgate.commissioning.drill.report import DrillReport
from plantgate.commissioning.drill.steps import drill_site, run_drill
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import dcs_options, site_simulator
from plantgate.history.replay.candidate import Candidate
from plantgate.history.replay.verify import replay
from plantgate.history.timespan import Span
from plantgate.runtime.gateway import RefusedError
from plantgate.service.site_file import load_rehearsal, load_site
from plantgate.storage.journal.reader import History
from plantgate.web.metrics.loops import ScrapedLoop, loop_families
from plantgate.web.present import loop_state
from plantgate_sim.options import Options
from support.proxy import Proxy
from support.rigs import gateway_on, simulator
from support.sites import pump_site, write_site
from support.waiting import eventually


def site_with_utilities(endpoint, other, **header):
    """The header's node has the same id as the pump's own pressure, on another server."""
    site = pump_site(endpoint)
    site["plants"]["utilities"] = site["plants"]["rig"] | {"endpoint": other, "stale_after_s": 1, "timeout_s": 100}
    inputs, keys = site["loops"]["pump"]["inputs"], {"unit": "kPa", "valid": [-100, 100]}
    inputs["pressure"]["filter_s"] = 0.1
    inputs["header"] = keys | {"plant": "utilities", "node": "s=PT101.PV"} | header
    inputs["rise"] = keys | {"formula": "pressure - header"}
    return site


@asynccontextmanager
async def two_plants(folder, **header):
    async with simulator() as sim, simulator(noise=True) as utilities, Proxy(utilities.port) as proxy:
        path = write_site(folder, site_with_utilities(sim.endpoint, proxy.endpoint, **header))
        async with gateway_on(path, sim) as rig:
            try:
                yield rig, utilities, proxy
            finally:
                proxy.heal()
                proxy.cut()


def shown(rig, name="header"):
    return loop_state(rig.view())["inputs"][name]


async def test_a_loop_steers_on_while_another_plant_fails_in_each_way_and_replays(tmp_path, caplog):
    async with two_plants(tmp_path, on_bad={"keep_last_s": 600}) as (rig, utilities, proxy):
        await rig.scans(40)  # the watch learns that the header is noisy
        await rig.engage()
        for fail, mend, cause in (
            (
                lambda: utilities.set_fault("controller-stopped"),
                lambda: utilities.clear_fault("controller-stopped"),
                "Stale",
            ),
            (proxy.black_hole, lambda: (proxy.heal(), proxy.cut()), "Stale"),
        ):
            fail()
            await eventually(lambda cause=cause: (shown(rig)["substitute"] or {}).get("cause") == cause, "a substitute")
            assert (shown(rig)["status"], shown(rig)["raw"]) == ("Substitute", None)
            metrics = "".join(loop_families([ScrapedLoop('loop="pump"', rig.view(), rig.gateway.loops["pump"].tally)]))
            assert 'plantgate_input_substituted{loop="pump",input="header"} 1' in metrics
            writes = len(rig.setpoint_writes())
            await rig.gateway.set_input("pump", "target", 50 - shown(rig, "target")["value"], "ada")
            await eventually(lambda writes=writes: len(rig.setpoint_writes()) > writes, "a move")
            mend()
            await eventually(lambda: shown(rig)["status"] == "Good", "the header")
        assert (rig.state().trip, utilities.write_count) == (None, 0)
        assert shown(rig, "rise")["value"] == shown(rig, "pressure")["value"] - shown(rig)["value"]
        with pytest.raises(RefusedError, match="worked out by a formula"):
            await rig.gateway.set_input("pump", "rise", 1, "ada")
    assert [event.kind for event in rig.events() if event.subject == "header"][:4] == [
        "substitute",
        "substitute_end",
    ] * 2
    assert "substitute header: header reads Stale. Its last Good value" in caplog.text
    facts = next(each.facts for each in rig.decisions() if each.facts.substituted and each.facts.verdict == "move")
    assert (facts.inputs[2], facts.proposal.observations[0]) == ("Stale", facts.seen[0] - facts.seen[1])
    assert any(each.facts.seen and each.facts.seen[0] != each.facts.inputs[0] for each in rig.decisions())
    with History(rig.gateway.loaded.state_dir) as history:
        same = Candidate(rig.gateway.loops["pump"].policy, history)
        assert replay(history, None, Span(), watcher=same.watch).differences == 0
    assert same.loops["pump"].compared > same.loops["pump"].different == 0


async def test_when_the_time_is_up_the_loop_trips(tmp_path):
    async with two_plants(tmp_path, on_bad={"value": 3, "for_s": 1.5}) as (rig, utilities, _):
        await eventually(lambda: shown(rig)["status"] == "Good")
        await rig.engage()
        utilities.set_fault("uncertain-sensor")
        assert "header reads Uncertain" in (await rig.tripped()).message
    assert any(each.facts.substituted and each.facts.seen[2] == 3 for each in rig.decisions())


async def test_a_node_in_the_wrong_unit_is_never_used_and_check_says_why(tmp_path):
    async with two_plants(tmp_path, unit="bar") as (rig, _, _):
        await eventually(lambda: shown(rig)["status"] == "BadConfigurationError")
        (problem,) = await live_problems(rig.gateway.loaded)
    assert (problem.key, "is in kPa on the server" in problem.cause) == ("loops.pump.inputs.header", True)


async def test_check_reports_an_input_that_a_substitute_would_cover(tmp_path):
    async with simulator() as sim, simulator() as utilities:
        site = site_with_utilities(sim.endpoint, utilities.endpoint, on_bad={"value": 3, "for_s": 60})
        loaded = load_site(write_site(tmp_path, site))
        assert await live_problems(loaded) == []
        utilities.set_fault("uncertain-sensor")
        (problem,) = await live_problems(loaded)
    assert "header reads Uncertain" in problem.cause


async def test_a_drill_gets_as_far_as_asking_for_the_loop_and_writes_nothing_to_the_other_plant(tmp_path):
    async with simulator() as sim, simulator() as utilities:
        sim.set_fault("operator-takeover")  # so that it ends at its first step
        site = site_with_utilities(sim.endpoint, utilities.endpoint)
        site["loops"]["pump"]["handshake"]["engage_timeout_s"] = 0.2
        loaded = drill_site(load_site(write_site(tmp_path, site)), None)
        await run_drill(loaded, report := DrillReport(loaded, "ada", lambda _: None))
    assert "did not grant control" in report.text()
    assert sim.write_count > utilities.write_count == 0


async def test_a_rehearsal_serves_every_input_and_reaches_neither_plant(tmp_path):
    async with Proxy(None) as real:
        path = write_site(tmp_path, site_with_utilities(real.endpoint, real.endpoint))
        loop = read_loop(path)
        binding, plant = bind(open_twin("pump"), loop), load_site(path).site.plants["rig"]
        async with site_simulator(binding, plant, Options(**dcs_options(loop.spec))) as sim:
            assert await live_problems(load_rehearsal(path, sim.port, None)) == []
        assert real.accepted == 0
