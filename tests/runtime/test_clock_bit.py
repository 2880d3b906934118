"""A plant heartbeat that toggles in step with the scan."""

import asyncio
import random

import pytest

from plantgate.commissioning.check import live_problems
from plantgate.core.sensing.plant_heartbeat import Pulse
from plantgate.runtime import clock_bit
from plantgate.service.site_file import load_site
from plantgate_sim.options import Options
from plantgate_sim.rig_tag import RigTag
from plantgate_sim.server import Simulator
from support.rigs import gateway_on
from support.sites import TIME_SCALE, pump_site, write_site
from support.waiting import eventually


class Clock:
    def __init__(self):
        self.time, self._random = 0.0, random.Random(1)

    def now(self):
        return self.time

    def nonce(self):
        return self._random.getrandbits(48)


@pytest.mark.parametrize("hertz", [0.4, 0.5, 0.501, 0.625, 1, 1.001, 2, 5, 10, 12, 50])
async def test_no_clock_looks_stopped_to_a_1_s_scan_until_it_stops(hertz, monkeypatch):
    async def pause(for_s, until):
        clock.time += for_s

    async def look():
        return float(int(min(clock.time, 300) * 2 * hertz) % 2)

    monkeypatch.setattr(clock_bit, "pause", pause)
    clock, pulse, found, jitter = Clock(), Pulse(), [], random.Random(2)
    for tick in range(304):
        clock.time = tick + jitter.uniform(-0.01, 0.01)
        pulse = pulse.after(await look(), tick)
        found.append(pulse.finding(tick, 3))
        pulse = await clock_bit.watch_for_a_flip(pulse, look, clock, tick + 1, 1, asyncio.Event())
    assert not any(found[3:300])
    assert found[-1].condition == "plant_stale"


async def test_a_bit_that_every_scan_finds_clear_passes_check_and_runs_until_it_stops(tmp_path):
    """The word shows the bit only to a request that reads nothing else."""
    reads = {"alone": False, "running": True}

    def word():
        return 0b101 if reads["running"] and reads["alone"] else 0b001

    tags = {("urn:clock", "s", "Clocks"): RigTag("Clocks", "Int16", word)}
    async with Simulator(Options(noise=False, time_scale=TIME_SCALE), nodes=tags) as sim:
        refresh = sim._server.nodes.refresh

        async def note(node_ids):
            reads["alone"] = len(node_ids := list(node_ids)) == 1
            await refresh(node_ids)

        sim._server.nodes.refresh = note
        site = pump_site(sim.endpoint)
        site["plants"]["rig"] |= {"heartbeat": {"id": "nsu=urn:clock;s=Clocks", "bit": 2}, "stale_after_s": 1}
        site_file = write_site(tmp_path, site)
        assert await live_problems(load_site(site_file)) == []
        async with gateway_on(site_file, sim) as rig:
            await rig.engage()
            await eventually(lambda: len(rig.setpoint_writes()) > 2, "moves")
            reads["running"] = False
            assert (await rig.tripped()).condition == "plant_stale"
