"""A loop with two outputs, over OPC UA."""

import asyncio
import tomllib
from contextlib import asynccontextmanager

import pytest
import tomli_w

from plantgate.core.records import Mode
from plantgate.demo.starter import write_starter
from support.policies import edit_manifest
from support.rigs import gateway_on, simulator
from support.waiting import eventually

TIME_SCALE = 20


@asynccontextmanager
async def tanks(folder, *, commit):
    """The example site with all its times, and the plant's, twenty times as fast."""
    async with simulator(plant="tanks", time_scale=TIME_SCALE, commit=commit) as sim:
        site_file, interval_s = write_starter(folder, "tanks"), 5 / TIME_SCALE
        site = tomllib.loads(site_file.read_text(encoding="utf-8"))
        site["plants"]["rig"] |= {"endpoint": sim.endpoint, "scan_s": 0.05, "policy_deadline_s": 2}
        loop = site["loops"]["tanks"]
        loop |= {"interval_s": interval_s, "max_hold_s": 20, "readback_wait_s": 2}
        loop["handshake"] |= {"commit": "s=TK201.Commit"} if commit else {}
        site_file.write_text(tomli_w.dumps(site), encoding="utf-8")
        edit_manifest(folder / "policy", r"^interval_s = .*", f"interval_s = {interval_s}")
        model = folder / "model.toml"
        model.write_text(tomli_w.dumps(tomllib.loads(model.read_text(encoding="utf-8")) | {"period_s": interval_s}))
        async with gateway_on(site_file, sim) as rig:
            yield rig


def working(rig):
    return [rig.sim.read(f"P20{pump}.WorkingSP") for pump in (1, 2)]


async def test_the_lqr_policy_tracks_a_step_and_each_commit_follows_both_setpoints(tmp_path):
    async with tanks(tmp_path, commit=True) as rig:
        await rig.engage(loop="tanks")
        await rig.gateway.set_input("tanks", "level1_target", 14, "ada")
        await rig.gateway.set_input("tanks", "level2_target", 12, "ada")

        def arrived():
            assert rig.state("tanks").trip is None
            levels = rig.sim.true_values()
            return abs(levels["level1"] - 14) < 0.1 and abs(levels["level2"] - 12) < 0.1

        await eventually(arrived, within_s=60)
    tags = [write.tag for write in rig.sim.writes if "Heartbeat" not in write.tag and "Request" not in write.tag]
    assert tags == ["P201.RemoteSP", "P202.RemoteSP", "TK201.Commit"] * (len(tags) // 3)


@pytest.mark.parametrize("commit", [True, False])
async def test_a_partial_write_trips_and_with_a_commit_tag_moves_nothing(tmp_path, commit):
    async with tanks(tmp_path, commit=commit) as rig:
        await rig.engage(Mode.ADVISORY, loop="tanks")
        await rig.gateway.set_input("tanks", "level1_target", 14, "ada")
        before = working(rig)
        rig.sim.set_fault("one-write-refused")
        await rig.gateway.set_mode("tanks", Mode.AUTO, "ada")
        trip = await rig.tripped("tanks")
        assert (trip.condition, "P202.RemoteSP" in trip.detail) == ("write_refused", True)
        assert rig.sim.read("P201.RemoteSP") != before[0]
        assert working(rig) == before or not commit


async def test_a_stop_between_the_request_and_its_commit_still_hands_back(tmp_path):
    async with tanks(tmp_path, commit=True) as rig:
        plant, stops = rig.gateway.scanners["rig"].link.plant, []
        write = plant.write

        def write_then_stop(values):
            stops.append(stops[0] if stops else asyncio.create_task(rig.gateway.stop_all("bo")))
            return write(values)

        plant.write = write_then_stop
        await rig.gateway.set_mode("tanks", Mode.AUTO, "ada")
        await stops[0]
        assert (rig.sim.handshake.request, rig.state("tanks").trip) == (False, None)
    assert "TK201.Commit" not in [write.tag for write in rig.sim.writes]
    assert [d.written for d in rig.decisions() if d.facts.verdict == "track"] == ["uncommitted"]
