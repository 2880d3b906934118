"""The main job, over real OPC UA sockets."""

import asyncio
import math

import pytest

from plantgate.core.records import EventKind, Mode, Verdict, Written
from plantgate.runtime.gateway import RefusedError, UnknownError
from plantgate.service.run import opened
from plantgate.service.site_file import load_site
from support.rigs import gateway_on, running_rig, simulator
from support.sites import pump_site, write_site
from support.waiting import eventually


def decided(rig):
    verdicts = rig.gateway.loops["pump"].tally.verdicts
    return verdicts[Verdict.MOVE] + verdicts[Verdict.STAY]


async def test_bundled_policy_is_within_a_tenth_of_each_target_in_ten_decisions(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.engage()
        for target in (5, 20, 35):
            await rig.gateway.set_input("pump", "target", target, "ada")
            until = decided(rig) + 12
            await eventually(lambda until=until: decided(rig) >= until)
        seen = [d.facts.inputs for d in rig.decisions() if d.facts.verdict in ("move", "stay")]
    for target in (5, 20, 35):
        pressures = [pressure for pressure, wanted in seen if wanted == target]
        assert pressures[10] == pytest.approx(target, abs=0.1)


async def test_off_and_shadow_make_no_write_at_all(tmp_path):
    async with running_rig(tmp_path) as rig:
        await eventually(lambda: rig.gateway.loops["pump"].tally.verdicts[Verdict.SHADOW] >= 3)
        await rig.gateway.stop_all("bo", "half a pair \ud800")
        await rig.gateway.set_mode("pump", Mode.OFF, "bo")
        await rig.scans(10)
        assert not rig.gateway.journal.failure
    assert rig.sim.write_count == 0


async def test_after_a_hand_back_nothing_more_is_written(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.engage()
        await rig.gateway.stop_all("bo")
        count = rig.sim.write_count
        assert (rig.sim.writes[-1].tag, rig.sim.writes[-1].value) == ("P101.Request", False)
        await rig.gateway.set_input("pump", "target", 10, "ada")
        await rig.scans(15)
        assert not rig.view().in_control
        assert not rig.sim.handshake.shed_alarm
    assert rig.sim.write_count == count


async def test_engaging_makes_no_bump_and_every_setpoint_is_in_the_journal(tmp_path):
    async with running_rig(tmp_path, start_speed_hz=33.3) as rig:
        await rig.engage()
        await eventually(lambda: rig.gateway.loops["pump"].tally.verdicts[Verdict.MOVE] >= 2)
    written = [write.value for write in rig.setpoint_writes()]
    recorded = [d for d in rig.decisions() if d.facts.writes and d.facts.writes.setpoints]
    assert written[0] == pytest.approx(33.3)
    assert written == [d.facts.writes.setpoints[0] for d in recorded if d.written == Written.OK]
    assert recorded[-1].setup.policy_digest == rig.gateway.loaded.policies["pump"].digest
    assert [(e.subject, e.who) for e in rig.events() if e.kind == EventKind.MODE] == [("auto", "ada"), ("shadow", "")]


async def test_many_loops_on_two_plants_share_one_read_and_one_write_a_scan(tmp_path):
    async with simulator(pumps=3) as first, simulator() as second:
        site = pump_site(first.endpoint, pumps=3)
        site["plants"]["other"] = site["plants"]["rig"] | {"endpoint": second.endpoint}
        site["loops"]["far"] = site["loops"]["pump"] | {"plant": "other"}
        async with gateway_on(write_site(tmp_path, site), first) as rig:
            await asyncio.gather(*(rig.engage(loop=name) for name in rig.gateway.loops))
            plant, calls = rig.gateway.scanners["rig"].link.plant, []
            for name in ("read", "write"):
                real = getattr(plant, name)
                setattr(plant, name, lambda *args, name=name, real=real: calls.append(name) or real(*args))
            for loop in rig.gateway.loops.values():
                await eventually(lambda loop=loop: abs(loop.view.latest.scan.inputs[0] - 30) < 0.1)
            await rig.scans(3)
            turns = "".join(name[0] for name in calls).removeprefix("w").removesuffix("r")
            assert turns == "rw" * (len(turns) // 2) != ""

            second.set_fault("bad-sensor")
            await rig.tripped("far")
            assert all(rig.view(name).in_control for name in ("pump", "pump2", "pump3"))


async def test_a_loop_that_fails_its_checks_does_not_stop_the_others(tmp_path):
    def misname(site):
        site["loops"]["pump2"]["outputs"]["speed"]["node"] = "s=P102.WorkingSP"
        site["loops"]["pump2"]["outputs"]["speed"]["readback"] = "s=P102.Nothing"

    async with running_rig(tmp_path, misname, pumps=2) as rig:
        await rig.engage()
        with pytest.raises(RefusedError, match=r"WorkingSP is read-only.*Nothing does not exist"):
            await rig.gateway.set_mode("pump2", Mode.AUTO, "ada")
    assert not [write for write in rig.sim.writes if write.tag.startswith("P102")]


async def test_a_trip_an_off_mode_and_a_held_target_outlast_a_restart(tmp_path):
    async with simulator(pumps=3) as sim:
        site_file = write_site(tmp_path, pump_site(sim.endpoint, pumps=3))
        async with gateway_on(site_file, sim) as rig:
            await rig.gateway.set_input("pump", "target", 12.5, "ada")
            await rig.gateway.set_mode("pump2", Mode.OFF, "ada")
            await asyncio.gather(rig.engage(), rig.engage(loop="pump3"))
            sim.set_fault("pump-stopped", "P101")
            trip, tripped_at = await rig.tripped(), rig.view().kept.tripped_at
            revision = rig.state().revision
        sim.clear_fault("pump-stopped")
        async with gateway_on(site_file, sim) as rig:
            assert [rig.state(name).mode for name in rig.gateway.loops] == ["shadow", "off", "shadow"]
            assert (rig.state().trip, rig.view().kept.tripped_at) == (trip, tripped_at)
            assert rig.state().revision > revision
            assert rig.view().latest.scan.inputs[1] == 12.5
            await rig.gateway.acknowledge("pump", "ada")
        async with gateway_on(site_file, sim) as rig:
            assert rig.state().trip is None


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("target", 40.5, "from 3 to 40"),
        ("target", math.nan, "nan"),
        ("pressure", 1, "in the DCS"),
        ("x", 1, "no input"),
    ],
)
async def test_only_a_valid_value_of_a_held_input_can_be_set(tmp_path, name, value, error):
    async with opened(load_site(write_site(tmp_path, pump_site()))) as gateway:
        with pytest.raises((RefusedError, UnknownError), match=error):
            await gateway.set_input("pump", name, value, "ada")


async def test_a_rig_with_no_handshake_and_a_readback_that_is_slow_and_rounded(tmp_path):
    def lab(site):
        site["loops"]["pump"]["handshake"] = "none"

    async with running_rig(tmp_path, lab, handshake=False, readback_delay_s=0.15, readback_step=0.1) as rig:
        await rig.engage()
        await eventually(lambda: abs(rig.sim.true_values()["pressure"] - 30) < 0.2)
        assert rig.state().trip is None
    assert {write.tag for write in rig.sim.writes} == {"P101.RemoteSP"}


async def test_a_held_target_does_not_keep_its_number_in_another_unit(tmp_path):
    site = pump_site()
    spare = site["loops"]["pump"]["inputs"]["spare"] = {"initial": 20, "unit": "kPa", "valid": [0, 40]}
    async with simulator() as sim:
        site["plants"]["rig"]["endpoint"] = sim.endpoint
        async with gateway_on(write_site(tmp_path, site), sim) as rig:
            await rig.gateway.set_input("pump", "spare", 30, "ada")
        spare |= {"initial": 3, "unit": "psi"}
        async with gateway_on(write_site(tmp_path, site), sim) as rig:
            assert rig.view().latest.scan.inputs[2] == 3
    assert [e.text for e in rig.events() if e.kind == "input"] == [
        "30 kPa",
        "3 psi, as the unit has changed. It was 30 kPa.",
    ]
