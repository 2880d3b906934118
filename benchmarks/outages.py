"""Real gateways on real sockets and default timings, under outages and under overload. Exits 1 on any failure.

Each of five faults must trip no loop while it is short. Made longer than the watchdog it must trip them all, under its
true name, and none may engage again until a person resumes it. That part needs Node.js.
"""

import argparse
import asyncio
import random
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import tomli_w

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fleet.bench_site import Fleet, cpu_s, total

from plantgate.demo.starter import EXAMPLES
from plantgate_sim.layouts import layouts
from plantgate_sim.options import Options
from plantgate_sim.rig import Rig, Unit
from plantgate_sim.server import Simulator
from plantgate_sim.tanks import Tanks
from support.peer import Peer
from support.processes import add_token, gateway_process
from support.proxy import Proxy
from support.waiting import eventually

LONG_S, WATCHED_S = 7, 8  # the watchdog is 5 s
NETWORK = "link to the plant is down|write got no answer"
PAUSE = "gateway stood still|gateway was paused"


class Running:
    """A gateway process, as its API and its log show it."""

    def __init__(self, process, api, names):
        self.process, self._api, self._names = process, api, names

    async def call(self, method, path, **options):
        return (await asyncio.to_thread(self._api.request, method, path, **options)).raise_for_status()

    async def metric(self, name):
        return int(total((await self.call("GET", "/metrics")).text, f"plantgate_{name}"))

    async def engage(self):
        await asyncio.gather(
            *(self.call("PUT", f"/api/v1/loops/{name}/mode", json={"mode": "auto"}) for name in self._names)
        )

    async def resume(self):
        await self.call("POST", "/api/v1/resume", json={"loops": self._names})


@asynccontextmanager
async def running(site_file, token, names):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(100))  # a command waits for the next scan
    with ExitStack() as stack:
        yield Running(*await asyncio.to_thread(stack.enter_context, gateway_process(site_file, token)), names)


class Outages:
    """Each returns when its fault is over."""

    def __init__(self, proxy, gateway, journal):
        self._proxy, self._popen, self._journal = proxy, gateway.process.popen, journal

    async def resets(self, for_s):
        self._proxy.cut()
        port, self._proxy.server_port = self._proxy.server_port, None
        await asyncio.sleep(for_s)
        self._proxy.server_port = port

    async def late_replies(self, by_s):
        """However late one reply is, the gateway gives it up and connects again. So in the long fault all are late."""
        setattr(self._proxy, "reply_delay_s" if by_s == LONG_S else "next_reply_delay_s", by_s)
        await asyncio.sleep(by_s)
        self._proxy.reply_delay_s = 0

    async def disk_stall(self, for_s):
        with closing(sqlite3.connect(self._journal, isolation_level=None, timeout=10)) as other:
            other.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(for_s)

    async def no_listener(self, for_s):
        await self._proxy.stop_listening(for_s)

    async def pause(self, for_s):
        self._popen.send_signal(signal.SIGSTOP)
        await asyncio.sleep(for_s)
        self._popen.send_signal(signal.SIGCONT)


FAULTS = [  # how long the short one is, and what the log must say of the long one
    (Outages.resets, 0, NETWORK),
    (Outages.late_replies, 2.5, NETWORK),
    (Outages.disk_stall, 3, "journal cannot be written"),
    (Outages.no_listener, 1, NETWORK),
    (Outages.pause, 2.2, PAUSE),
]


async def outages(folder, loops):
    """Every loop decides and moves on every scan, so each fault meets commits and writes."""
    passed, names = True, [f"pump{101 + place}" for place in range(loops)]
    with Peer(folder / "peer", pumps=loops, vary=True, time_scale=5) as peer:
        async with Proxy(peer.port) as proxy:
            site = Fleet(folder, SimpleNamespace(endpoint=proxy.endpoint), loops)
            async with running(site.site, site.token, names) as gateway:
                faults = Outages(proxy, gateway, site.state_dir / "journal.db")

                async def strike(fault, for_s):
                    """The messages of the trips that follow, the loops left in control, and whether they move."""
                    await asyncio.sleep(2 + random.random())
                    logged = len(gateway.process.output)
                    await fault(faults, for_s)
                    await asyncio.sleep(WATCHED_S - 3)
                    writes = peer.ask()["setpointWrites"]
                    await asyncio.sleep(3)
                    trips, now = re.findall(r"loop \S+: trip (.*)", gateway.process.output[logged:]), peer.ask()
                    print(f"{fault.__name__}, {for_s:g} s: {len(trips)} tripped, {now['pumpsInControl']} in control")
                    print(*(f"    {trip}\n" for trip in sorted(set(trips))[:3]), sep="", end="", flush=True)
                    return trips, now["pumpsInControl"], now["setpointWrites"] > writes

                await gateway.engage()
                for fault, short_s, cause in FAULTS:
                    await eventually(lambda: peer.ask()["pumpsInControl"] == loops, "every grant")
                    passed &= await strike(fault, short_s) == ([], loops, True)
                    trips, in_control, moving = await strike(fault, LONG_S)
                    true = [
                        trip
                        for trip in trips
                        if re.search(cause, trip) and (cause == PAUSE) == bool(re.search(PAUSE, trip))
                    ]
                    passed &= (len(trips), len(true), in_control, moving) == (loops, loops, 0, False)
                    await gateway.resume()
    return passed


class TankFarm(Rig):
    """It scans five times a second, to leave the CPU to the gateway."""

    def __init__(self, options, count):
        (layout,) = layouts("tanks", 1)
        units = []
        for number in range(count):
            tags = {
                field: {signal: f"U{number}_{tag}" for signal, tag in getattr(layout, field).items()}
                for field in ("sensors", "controllers", "actuators")
            }
            units.append(Unit(replace(layout, unit=f"U{number}_{layout.unit}", **tags), options, Tanks(seed=number)))
        super().__init__(options, units)
        self._owed_s = 0.0

    def scan(self, dt_s):
        self._owed_s += dt_s
        if self._owed_s >= 0.2:
            super().scan(self._owed_s)
            self._owed_s = 0.0


async def overload(folder, loops, for_s):
    """Every loop is asked for a level above its constraint, so that the filter has work at each decision."""
    shutil.copytree(EXAMPLES / "tanks", folder)
    text, options = (folder / "site.toml").read_text(encoding="utf-8"), Options(plant="tanks")
    async with Simulator(options, TankFarm(options, loops)) as sim:
        site = tomllib.loads(text) | {"service": {"listen": "127.0.0.1:0"}}
        site["plants"]["rig"]["endpoint"] = sim.endpoint
        text = text.replace("initial = 12.3", "initial = 20")
        site["loops"] = {
            f"tanks{number}": tomllib.loads(text.replace('"s=', f'"s=U{number}_'))["loops"]["tanks"]
            for number in range(loops)
        }
        (site_file := folder / "site.toml").write_text(tomli_w.dumps(site), encoding="utf-8")
        async with running(site_file, await asyncio.to_thread(add_token, site_file), list(site["loops"])) as gateway:
            await gateway.engage()
            handshakes, pid = [unit.handshake for unit in sim.rig.units.values()], gateway.process.popen.pid
            await eventually(lambda: all(handshake.grants for handshake in handshakes), "every grant")
            decided, cpu = await gateway.metric("decisions_total"), cpu_s(pid)
            await asyncio.sleep(for_s)
            cpu, decided = cpu_s(pid) - cpu, await gateway.metric("decisions_total") - decided
            trips, in_control = await gateway.metric("trips_total"), sum(each.in_control for each in handshakes)
            print(f"{loops} four-tank loops for {for_s:g} s: {trips} tripped, {in_control} in control,", end=" ")
            print(f"{cpu / for_s:.0%} of a core, a decision every {loops * for_s / max(decided, 1):.1f} s")
            print(f"A limit or the constraint cut back {await gateway.metric('limited_decisions_total')} decisions.")
            print(*re.findall(r"loop \S+: trip .*\n", gateway.process.output)[:3], sep="", end="")
    return (trips, in_control) == (0, loops)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=100, help="under outages; 0 leaves that part out")
    parser.add_argument("--tanks", type=int, default=260, help="loops under overload; 0 leaves that part out")
    parser.add_argument("--seconds", type=float, default=120, help="of overload")
    options, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        if options.loops:
            passed &= asyncio.run(outages(Path(folder), options.loops))
        if options.tanks:
            passed &= asyncio.run(overload(Path(folder, "tanks"), options.tanks, options.seconds))
    return 0 if passed else "FAILED"


if __name__ == "__main__":
    sys.exit(main())
