"""Reloads of a real gateway, on a real socket to the simulator."""

import asyncio
import copy
import re
import shutil
from contextlib import asynccontextmanager

import pytest

from plantgate.core.records import Mode, Phase
from plantgate.demo.starter import EXAMPLES
from plantgate.runtime.gateway import RefusedError
from plantgate.service.reloading import make_reloader
from plantgate.service.site_file import load_rehearsal
from plantgate_common.problems import ProblemError
from support.journals import command
from support.machine import free_port
from support.policies import copy_policy
from support.proxy import Proxy
from support.rigs import gateway_on, simulator
from support.sites import INTERVAL_S, pump_site, write_site
from support.waiting import eventually


@pytest.fixture(autouse=True)
def _short_wait_for_a_writer(monkeypatch):
    monkeypatch.setattr("plantgate.service.cut_files.QUIET_S", 0.1)


@asynccontextmanager
async def reloadable(folder, edit=None, **options):
    """pump and pump2 run. `rig.spare` is the table for the simulator's third pump. Edit `rig.site`, and reload."""
    async with simulator(pumps=3, **options) as sim:
        site = pump_site(sim.endpoint, pumps=3)
        spare = site["loops"].pop("pump3")
        if edit:
            edit(site)
        async with gateway_on(write_site(folder, site), sim) as rig:
            reloader = make_reloader(rig.gateway)

            async def reload():
                write_site(folder, site)
                return await reloader.reload("erin")

            rig.site, rig.spare, rig.reload, rig.speed = site, spare, reload, site["loops"]["pump"]["outputs"]["speed"]
            yield rig


def effects(done):
    return {change.name or change.kind: change.effect for change in done.changes}


def kinds(rig, loop):
    return [event.kind for event in rig.events(loop)]


async def test_new_limits_apply_in_auto_and_only_the_loop_with_new_tags_is_handed_back_on_its_old_ones(tmp_path):
    async with reloadable(tmp_path, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(max_move=1)) as rig:
        for name in ("pump", "pump2"):
            await rig.engage(loop=name)
        await rig.gateway.set_input("pump2", "target", 25, "omar")
        watch, runner = rig.gateway.loops["pump"].watch, rig.gateway.loops["pump"].lineup["policy"]
        rig.speed |= {"range": [15, 45], "max_move": 0.5}
        rig.site["loops"]["pump"]["inputs"] = dict(reversed(rig.site["loops"]["pump"]["inputs"].items()))
        rig.site["loops"]["pump2"] = rig.spare
        rig.site["plants"]["rig"]["timeout_s"] = 6
        done = await rig.reload()

        assert effects(done) == {"rig": "updated", "pump": "updated", "pump2": "restarted"}
        assert done.handed_back == ["pump2"]
        assert "outputs.speed.max_move: 1 to 0.5" in done.changes[1].details
        assert (rig.sim.read("P102.Request"), rig.state("pump2").resume_mode) == (False, Mode.AUTO)
        assert rig.view("pump2").kept.inputs == {"target": 25}
        assert not any(facts.remembered for facts in rig.gateway.scanners["rig"].link.facts)
        assert (rig.gateway.loops["pump"].watch, rig.gateway.loops["pump"].lineup["policy"]) == (watch, runner)
        assert await rig.gateway.resume({"pump2": None}, "omar") == {"pump2": ""}
        await eventually(lambda: rig.sim.read("P103.InControl") and rig.sim.read("P101.WorkingSP") == 45)
        assert (rig.state().mode, rig.gateway.scanners["rig"].link.connects) == (Mode.AUTO, 1)
        assert {"hand_back", "trip"}.isdisjoint(kinds(rig, "pump"))
    told = [(event.subject, event.who) for event in rig.events() if event.kind == "reload"]
    assert told == [("site", "erin"), ("updated", "erin"), ("restarted", "erin")]
    assert command("replay", rig.site_file).exit_code == 0
    assert command("report", rig.site_file, "--out", tmp_path / "report.html").exit_code == 0


async def test_a_bad_file_changes_nothing_and_every_problem_is_told(tmp_path):
    async with reloadable(tmp_path) as rig:
        await rig.engage()
        before, good = (rig.gateway.loaded, rig.state().revision), copy.deepcopy(rig.site)
        pressure = ("loops", "pump", "inputs", "pressure")
        faults = {
            "listen(.|\n)*max_move": {(*pressure[:2], "outputs", "speed", "max_move"): -1, ("service", "listen"): "x"},
            "listen: cannot change(.|\n)*state_dir": {
                ("service", "listen"): "127.0.0.1:9",
                ("service", "state_dir"): "s",
            },
            "s=Lost does not exist": {(*pressure, "node"): "s=Lost"},
            "plants.rig: ": {("plants", "rig", "endpoint"): f"opc.tcp://127.0.0.1:{free_port()}"},
        }
        for told, edits in faults.items():
            for (*path, key), value in edits.items():
                table = rig.site
                for step in path:
                    table = table[step]
                table[key] = value
            with pytest.raises(ProblemError, match=told):
                await rig.reload()
            rig.site.update(copy.deepcopy(good))
        await rig.scans(2)
        assert (rig.gateway.loaded, rig.state().revision) == before
        assert (rig.view().in_control, rig.gateway.scanners["rig"].link.connects) == (True, 1)
        assert (await rig.reload()).changes == []
    assert [event.who for event in rig.events() if event.subject == "reload"] == ["erin"] * len(faults)


async def test_a_reload_that_cannot_be_recorded_does_not_act(tmp_path):
    async with reloadable(tmp_path) as rig:
        rig.speed["max_move"] = 1
        (rig.gateway.loaded.state_dir / "journal.db").rename(tmp_path / "moved.db")
        with pytest.raises(RefusedError, match="journal"):
            await rig.reload()
        assert rig.gateway.loops["pump"].setup.outputs[0].spec.max_move == 10


async def test_loops_and_plants_come_and_go_while_another_stays_in_auto(tmp_path):
    async with reloadable(tmp_path) as rig, simulator(pumps=3) as other:
        for name in ("pump", "pump2"):
            await rig.engage(loop=name)
        await rig.gateway.set_input("pump2", "target", 25, "omar")
        plants, loops = rig.site["plants"], rig.site["loops"]
        plants["other"], second = plants["rig"] | {"endpoint": other.endpoint}, loops.pop("pump2")
        loops["pump3"] = rig.spare | {"plant": "other"}
        done = await rig.reload()
        assert effects(done) == {"other": "added", "pump2": "removed", "pump3": "added"}
        assert (list(rig.gateway.loops), rig.sim.read("P102.Request")) == (["pump", "pump3"], False)
        await eventually(lambda: not rig.gateway.unready)
        await rig.engage(loop="pump3")

        plants["other"]["security"] = "None"
        plants["other"]["endpoint"] += "/again"
        assert effects(await rig.reload()) == {"other": "restarted", "pump3": "restarted"}
        await eventually(lambda: not rig.gateway.unready)
        assert await rig.gateway.resume({"pump3": None}, "omar") == {"pump3": ""}
        await eventually(lambda: rig.view("pump3").in_control)

        del plants["other"]
        loops["pump2"], loops["pump3"]["plant"] = second, "rig"
        assert effects(await rig.reload()) == {"other": "removed", "pump3": "restarted", "pump2": "added"}
        assert (other.read("P103.Request"), list(rig.gateway.scanners)) == (False, ["rig"])
        assert (rig.view("pump2").kept.inputs, rig.state("pump2").resume_mode) == ({"target": 25}, None)
        await rig.engage(loop="pump3")
        assert (rig.state().mode, "hand_back" in kinds(rig, "pump")) == (Mode.AUTO, False)


async def test_policies_models_and_the_scan_change_under_a_running_loop(tmp_path):
    copy_policy(tmp_path / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
    copy_policy(tmp_path / "policies/other", interval_s=INTERVAL_S)
    model = (EXAMPLES / "pump-model.toml").read_text(encoding="utf-8")
    (tmp_path / "model.toml").write_text(re.sub(r"period_s = .*", f"period_s = {INTERVAL_S}", model), encoding="utf-8")
    async with reloadable(tmp_path, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(max_move=1)) as rig:
        pump, pump2 = rig.site["loops"].values()
        await rig.engage()
        await rig.engage(Mode.ADVISORY, "pump2")
        await rig.gateway.activate("pump2", "other", "erin")
        shutil.rmtree(tmp_path / "policies/other")
        offered = await eventually(lambda: rig.state("pump2").recommendation)

        pump |= {"policy": "policies/greedy", "require_for_auto": {"min_decisions": 1000}}
        with pytest.raises(ProblemError, match="requires evidence"):
            await rig.reload()
        del pump["require_for_auto"]
        pump |= {
            "fallback": "policies/pump",
            "constraints": {"model": "model.toml", "limits": {"pressure": {"max": 40}}},
        }
        pump2["outputs"]["speed"]["max_move"], rig.site["plants"]["rig"]["scan_s"] = 2, INTERVAL_S / 2
        assert set(effects(await rig.reload()).values()) == {"updated"}

        with pytest.raises(RefusedError, match="no longer open"):
            await rig.gateway.approve(offered.id, "omar")
        fresh = await eventually(lambda: rig.state("pump2").recommendation)
        assert abs(fresh.values[0] - fresh.readbacks[0]) <= 2
        await eventually(lambda: rig.state().motion.tracking)
        pump["constraints"]["limits"]["pressure"]["max"] = 39
        assert effects(await rig.reload()) == {"pump": "updated"}
        assert rig.state().motion.tracking.seen
        running = [loop.policy.folder.name for loop in rig.gateway.loops.values()]
        assert (running, rig.view().fallback.folder.name) == (["greedy", "other"], "pump")
        assert (rig.view().in_control, "hand_back" in kinds(rig, "pump")) == (True, False)


async def test_two_reloads_and_stops_at_every_turn_all_get_their_answers(tmp_path):
    async with reloadable(tmp_path) as rig:
        for name in ("pump", "pump2"):
            await rig.engage(loop=name)
        rig.site["loops"]["pump2"] = rig.spare
        reloads, stops = asyncio.gather(rig.reload(), rig.reload()), []
        await eventually(lambda: rig.gateway.loops["pump2"].leaving or reloads.done())
        while not stops or not reloads.done():
            stops.append(asyncio.create_task(rig.gateway.stop_all("omar")))
            await asyncio.sleep(0.002)
        await asyncio.gather(*stops)
        assert [len(done.changes) for done in await reloads] == [1, 0]
        await eventually(lambda: all(loop.state.phase is Phase.IDLE for loop in rig.gateway.loops.values()))
        assert {(loop.state.mode, loop.state.resume_mode) for loop in rig.gateway.loops.values()} == {("shadow", None)}


async def test_with_the_link_down_the_new_tags_are_checked_when_it_returns(tmp_path):
    port = free_port()
    site = pump_site(f"opc.tcp://127.0.0.1:{port}", pumps=2)
    async with gateway_on(write_site(tmp_path, site), None, ready=False) as rig:
        site["loops"]["pump2"]["inputs"]["pressure"]["node"] = "s=Lost"
        write_site(tmp_path, site)
        (note,) = (await make_reloader(rig.gateway).reload("erin")).notes
        assert "could not be reached" in note
        async with simulator(pumps=2, port=port):
            await eventually(lambda: not rig.gateway.unready)
            await rig.engage()
            with pytest.raises(RefusedError, match="s=Lost does not exist"):
                await rig.gateway.set_mode("pump2", Mode.AUTO, "ada")


async def test_a_hand_back_that_is_owed_waits_for_the_link_and_goes_to_the_old_tags(tmp_path):
    async with simulator(pumps=2, watchdog_s=60) as sim, Proxy(sim.port) as proxy:
        site = pump_site(proxy.endpoint, pumps=2)
        first, second = site["loops"]["pump"], site["loops"].pop("pump2")
        for table in (first, second):
            table["handshake"]["watchdog_s"], table["outputs"]["speed"]["max_travel_per_min"] = 60, 3
        async with gateway_on(write_site(tmp_path, site), sim) as rig:
            await rig.engage()
            await eventually(lambda: rig.state().motion.travel)
            proxy.server_port = None
            proxy.cut()
            site["loops"]["pump"] = second
            write_site(tmp_path, site)
            reload = asyncio.create_task(make_reloader(rig.gateway).reload("erin"))
            await eventually(lambda: rig.gateway.loops["pump"].leaving)
            await rig.scans(5)
            with pytest.raises(RefusedError, match="A reload"):
                await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
            assert (reload.done(), sim.read("P101.Request")) == (False, True)
            proxy.server_port = sim.port
            assert (await reload).handed_back == ["pump"]
            assert (sim.read("P101.Request"), sim.handshake.sheds) == (False, 0)
            assert sum(far for _, _, far in rig.state().motion.travel) == pytest.approx(3)


async def test_an_input_from_another_plant_has_no_gap_when_that_plants_tags_move(tmp_path):
    async with simulator() as sim, simulator(pumps=2) as utilities:
        site = pump_site(sim.endpoint, pumps=2)
        added = site["loops"].pop("pump2") | {"plant": "utilities"}
        site["plants"]["utilities"] = site["plants"]["rig"] | {"endpoint": utilities.endpoint, "stale_after_s": 30}
        header = {"plant": "utilities", "node": "s=PT101.PV", "unit": "kPa", "valid": [0, 60]}
        site["loops"]["pump"]["inputs"]["header"] = header
        async with gateway_on(write_site(tmp_path, site), sim) as rig:
            await eventually(lambda: not rig.view().findings)
            await rig.engage()
            seen = []
            rig.gateway.listen(lambda _: seen.append(rig.view().latest.scan.inputs[-1]))
            site["loops"]["pump2"] = added
            write_site(tmp_path, site)
            assert effects(await make_reloader(rig.gateway).reload("erin")) == {"pump2": "added"}
            await rig.scans(3)
            assert seen == [pytest.approx(utilities.read("PT101.PV"), abs=0.1)] * len(seen)
            assert rig.view().in_control


async def test_a_loop_whose_constraints_went_with_the_end_of_the_file_does_not_stay_in_auto(tmp_path):
    model = (EXAMPLES / "pump-model.toml").read_text(encoding="utf-8")
    (tmp_path / "model.toml").write_text(re.sub(r"(?m)^period_s.*", f"period_s = {INTERVAL_S}", model))

    def constrain(site):
        site["loops"]["pump2"]["constraints"] = {"model": "model.toml", "limits": {"pressure": {"max": 90}}}

    async with reloadable(tmp_path, constrain) as rig:
        for name in ("pump", "pump2"):
            await rig.engage(loop=name)
        whole = rig.site_file.read_text()
        rig.site_file.write_text(whole[: whole.index("[loops.pump2.constraints]")])
        done = await make_reloader(rig.gateway).reload("erin")
        assert (effects(done), done.handed_back) == ({"pump2": "restarted"}, ["pump2"])
        assert "has lost its last lines" in done.notes[0]
        assert (rig.state().mode, rig.state("pump2").resume_mode) == (Mode.AUTO, Mode.AUTO)


def test_a_rehearsal_is_read_again_as_a_rehearsal(tmp_path):
    again = load_rehearsal(write_site(tmp_path, pump_site(pumps=2)), 4999, "pump2").read_again().site
    assert (again.rehearsal, list(again.loops)) == (True, ["pump2"])
