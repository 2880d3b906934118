"""A real gateway and a real simulator in the test's own event loop, joined by a real socket."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from plantgate.core.records import Mode
from plantgate.runtime.gateway import Gateway
from plantgate.service.run import opened, scanning
from plantgate.service.site_file import load_site
from plantgate.storage.journal.reader import History
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator
from support.sites import TIME_SCALE, pump_site, write_site
from support.waiting import eventually


@dataclass
class Rig:
    gateway: Gateway
    sim: Simulator
    site_file: Path

    def view(self, loop="pump"):
        return self.gateway.loops[loop].view

    def state(self, loop="pump"):
        return self.view(loop).latest.state

    async def engage(self, mode=Mode.AUTO, loop="pump"):
        await self.gateway.set_mode(loop, mode, "ada")
        await eventually(lambda: self.view(loop).in_control, f"{loop} to be in control")

    async def tripped(self, loop="pump"):
        return await eventually(lambda: self.state(loop).trip, f"{loop} to trip")

    async def scans(self, count):
        """Wait for this many more scans of every plant."""
        until = {scanner: scanner.tally.scans + count for scanner in self.gateway.scanners.values()}
        await eventually(lambda: all(scanner.tally.scans >= n for scanner, n in until.items()), f"{count} scans")

    def setpoint_writes(self):
        return [write for write in self.sim.writes if write.tag.endswith("RemoteSP")]

    def decisions(self, loop=None):
        with History(self.gateway.loaded.state_dir) as history:
            return list(history.decisions(loop))

    def events(self, loop=None):
        with History(self.gateway.loaded.state_dir) as history:
            return [stored.event for stored in history.events(loop)]


def simulator(**options):
    return Simulator(Options(**{"noise": False, "time_scale": TIME_SCALE} | options))


@asynccontextmanager
async def gateway_on(site_file, sim, *, ready=True):
    async with opened(load_site(site_file)) as gateway, scanning(gateway):
        if ready:
            await eventually(lambda: not gateway.unready, "the gateway to be ready")
        yield Rig(gateway, sim, site_file)


@asynccontextmanager
async def running_rig(folder, edit=None, **options):
    """`edit` changes the site dict in place. `options` are the simulator's; noise is off unless they say otherwise."""
    async with simulator(**options) as sim:
        site = pump_site(sim.endpoint, pumps=options.get("pumps", 1))
        if edit:
            edit(site)
        async with gateway_on(write_site(folder, site), sim) as rig:
            yield rig
