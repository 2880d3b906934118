"""A fault campaign: a real `plantgate run`, three pumps in auto, and one fault after another between the two.

The simulator and the proxy run in the campaign's own process, so that the server's log of writes is at hand.
"""

import asyncio
import random
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass, field, replace

import httpx
from cryptography import x509

from plantgate.core.records import Written
from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.trust import TrustList
from plantgate.storage.journal.reader import History
from plantgate_sim.options import Options, Security
from plantgate_sim.server import Simulator
from support import audit
from support.processes import add_token, started
from support.proxy import Proxy
from support.sites import pump_site, write_site
from support.waiting import eventually

UNITS = {"pump": "P101", "pump2": "P102", "pump3": "P103"}  # 28 tags are read in each scan
START_HZ, LOW_HZ, HIGH_HZ, MAX_MOVE_HZ = 40, 32, 48, 2  # narrow, so that the policy keeps asking for more
SCAN_S, INTERVAL_S, TIMEOUT_S, WATCHDOG_S, CHANNEL_LIFETIME_S = 0.1, 0.2, 0.6, 1.5, 1
READY_WITHIN_S = 10
UNTOUCHED_S = 5 * SCAN_S  # once it is ready, the gateway gets this long to engage by itself
PASSWORD = "campaign password"


@dataclass
class CampaignResult:
    faults: Counter = field(default_factory=Counter)
    setpoint_writes: int = 0
    writes_at_a_limit: int = 0
    engagements: int = 0
    outside_limits: list = field(default_factory=list)
    unrecorded: list = field(default_factory=list)
    uncommanded: list = field(default_factory=list)
    out_of_turn: list = field(default_factory=list)
    ridden_through: Counter = field(default_factory=Counter)  # faults after which every loop was still in auto
    other_failures: list = field(default_factory=list)
    ready_s: list = field(default_factory=list)  # (time from the plant's return to ready, fault)

    @property
    def failures(self):
        slow = [f"ready only {s:.1f} s after {fault}" for s, fault in self.ready_s if s > READY_WITHIN_S]
        return self.outside_limits + self.unrecorded + self.uncommanded + self.out_of_turn + self.other_failures + slow


async def run_campaign(folder, faults, seed, *, secure=False, longest_outage_s=1.0, cuts=20):
    """`faults` names methods of `Faults`. A write can be picked out and held only on a link that is not `secure`."""
    async with Bench(folder, secure) as bench:
        actor = Faults(bench, random.Random(seed), longest_outage_s, cuts)
        try:
            await bench.recover("start", timed=False)
            for fault in faults:
                await asyncio.sleep(actor.random.uniform(0, 2 * INTERVAL_S))  # any point of a scan and of a ramp
                grants = bench.grants()
                await getattr(actor, fault)()
                bench.outcome.faults[fault] += 1
                await bench.recover(fault)
                bench.outcome.ridden_through[fault] += bench.grants() == grants
        except (AssertionError, httpx.HTTPError) as error:  # what was written until then is still judged
            bench.outcome.other_failures.append(f"ended early: {type(error).__name__}: {error}")
    return bench.judge()


class Faults:
    """Each returns at the moment when the plant is back."""

    def __init__(self, bench, chance, longest_outage_s, cuts):
        self.bench, self.random, self._longest_outage_s, self._cuts = bench, chance, longest_outage_s, cuts

    async def cut(self):
        self.bench.proxy.cut()

    async def black_hole(self):
        self.bench.proxy.black_hole()
        await self._outage()
        self.bench.proxy.heal()

    async def late_replies(self):
        self.bench.proxy.reply_delay_s = self.random.uniform(1.2, 3) * TIMEOUT_S
        await self.bench.until_it_reconnects()
        await self._outage()
        self.bench.proxy.heal()

    async def held_write(self):
        bench = self.bench
        bench.proxy.hold_write(b"RemoteSP")
        connections = bench.proxy.accepted
        deadline = time.monotonic() + 60
        while not bench.proxy.holding:
            assert time.monotonic() < deadline, "no setpoint was written"
            await bench.command()
            await asyncio.sleep(INTERVAL_S)
        await bench.until_it_reconnects(connections)
        await bench.until_ready("held_write", time.monotonic())
        await bench.proxy.release_write()  # if it lands, its heartbeat is out of turn

    async def many_cuts(self):
        bench = self.bench
        for _ in range(self._cuts):
            sessions, connections = bench.sim.session_count, bench.proxy.accepted
            bench.proxy.cut()
            since = time.monotonic()
            await bench.until_it_reconnects(connections)
            await bench.until_ready("many_cuts", since)
            if bench.sim.session_count > sessions:
                bench.outcome.other_failures.append(f"a cut left {bench.sim.session_count} sessions")

    async def shifted_restart(self):
        await self._restart(shift_namespace=not self.bench.options.shift_namespace)

    async def short_channel(self):
        await self._restart(channel_lifetime_s=CHANNEL_LIFETIME_S)
        await self.bench.recover("short_channel")
        await asyncio.sleep(2 * CHANNEL_LIFETIME_S)

    async def operation_limit(self):
        await self._restart(max_operations=10)

    async def no_timestamps(self):
        await self._restart(refuse_timestamps=True)

    async def freeze(self):
        self.bench.gateway.popen.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self.random.uniform(SCAN_S, 2 * WATCHDOG_S))
        await self._outage()
        self.bench.gateway.popen.send_signal(signal.SIGCONT)

    async def disk_stall(self):
        with closing(
            sqlite3.connect(self.bench.folder / "state/journal.db", isolation_level=None, timeout=30)
        ) as other:
            other.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(self.random.uniform(SCAN_S, 2 * WATCHDOG_S))

    async def kill(self):
        await self.bench.start_gateway()

    async def _restart(self, **oddity):
        await self.bench.stop_plant()
        await self._outage()
        usual = {key: getattr(Options, key) for key in ("channel_lifetime_s", "max_operations", "refuse_timestamps")}
        self.bench.options = replace(self.bench.options, **usual | oddity)
        await self.bench.start_plant()

    async def _outage(self):
        """Most are short, and a few come near the longest."""
        await asyncio.sleep(self._longest_outage_s * self.random.random() ** 8)


class Bench:
    def __init__(self, folder, secure):
        self.folder, self.outcome = folder, CampaignResult()
        security = Security(folder / "pki", "apc", PASSWORD) if secure else None
        self.options = Options(
            pumps=len(UNITS), time_scale=25, watchdog_s=WATCHDOG_S, max_sessions=10, security=security
        )
        self._runs = []  # the server's log of writes, for each of its runs
        self._commands = []
        self._stalls = []  # (from when, for how long) this process stood still, and the DCS's watchdog with it
        self._starts = 0
        self._stack, self._plant, self._process = AsyncExitStack(), AsyncExitStack(), ExitStack()

    async def __aenter__(self):
        async with self._stack as stack:
            stack.callback(asyncio.create_task(self._note_stalls()).cancel)
            self.proxy = await stack.enter_async_context(Proxy(None))
            await self.start_plant()
            stack.push_async_callback(self.stop_plant)
            self._site = self._write_site()
            headers = {"Authorization": f"Bearer {await asyncio.to_thread(add_token, self._site)}"}
            self._api = await stack.enter_async_context(httpx.AsyncClient(headers=headers, timeout=30, trust_env=False))
            stack.enter_context(self._process)
            await self.start_gateway()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _note_stalls(self):
        while True:
            before = time.time()
            await asyncio.sleep(SCAN_S)
            if (late_s := time.time() - before - SCAN_S) > SCAN_S:
                self._stalls.append((before + SCAN_S, late_s))

    def _on_the_dcs_clock(self, write):
        stood_s = sum(min(for_s, write.time_s - since) for since, for_s in self._stalls if since < write.time_s)
        return replace(write, time_s=write.time_s - stood_s)

    async def start_plant(self):
        self.sim = await self._plant.enter_async_context(Simulator(self.options))
        self.proxy.server_port = self.sim.port

    async def stop_plant(self):
        if self.proxy.server_port:
            self.proxy.server_port = None
            await self._plant.aclose()
            self._runs.append(self.sim.writes)
            if self.sim.decoy_write_count:
                self.outcome.other_failures.append(f"{self.sim.decoy_write_count} writes went to the decoy")

    async def start_gateway(self):
        """In place of the one before, which is killed."""
        self._process.close()
        self._starts += 1
        log = self.folder / f"gateway-{self._starts}.log"
        self.gateway = self._process.enter_context(started(log, "run", self._site, env={"PLC_PASSWORD": PASSWORD}))
        self._api.base_url = (await asyncio.to_thread(self.gateway.says, r"at (http://\S+)"))[1]

    def setpoint_writes(self):
        return audit.setpoint_writes(self.sim.writes)

    async def is_ready(self):
        return (await self._api.get("/readyz")).status_code == 200

    def grants(self):
        return self.sim, [self.sim.rig.units[unit].handshake.grants for unit in UNITS.values()]

    async def until_it_reconnects(self, connections=None):
        """A fault that is ridden through can be over too soon to show as not ready."""
        connections = connections or self.proxy.accepted
        await eventually(lambda: self.proxy.accepted > connections, "a new connection")

    async def until_ready(self, fault, since):
        """Ready, and staying so: just after a fault the gateway may not have noticed it yet."""
        ready_at = None
        while ready_at is None or time.monotonic() - ready_at < UNTOUCHED_S:
            assert time.monotonic() - since < 60, f"no recovery from {fault}:\n{self.gateway.output[-3000:]}"
            ready_at = (ready_at or time.monotonic()) if await self.is_ready() else None
            await asyncio.sleep(SCAN_S)
        self.outcome.ready_s.append((ready_at - since, fault))

    async def recover(self, fault, *, timed=True):
        """Do as an operator would, until the DCS follows all three loops and moves arrive."""
        since = time.monotonic()
        await self.until_ready(fault, since)
        before = len(self.setpoint_writes())
        while not (await self.command() and len(self.setpoint_writes()) > before):
            assert time.monotonic() - since < 60, f"no control after {fault}:\n{self.gateway.output[-3000:]}"
            await asyncio.sleep(INTERVAL_S)
            if not await self.is_ready():
                await self.until_ready(fault, since)
        if not timed:
            self.outcome.ready_s.clear()

    async def command(self):
        """Take each loop a step towards auto, with a target beyond its limits. True if all are there."""
        return all(await asyncio.gather(*map(self._command, UNITS)))

    async def _command(self, name):
        unit, path = UNITS[name], f"/api/v1/loops/{name}"
        loop = (await self._api.get(path)).raise_for_status().json()
        if loop["resume_mode"] and name == "pump3":  # the others come back step by step
            sent = time.time()
            if (await self._api.post("/api/v1/resume", json={"loops": [name]})).raise_for_status().json()[0]["resumed"]:
                self._commands.append((sent, unit))
        elif loop["mode"] != "auto":
            if loop["trip"]:
                await self._api.post(f"{path}/acknowledge")
                await asyncio.sleep(2 * SCAN_S)  # an acknowledgement must not engage either
            sent = time.time()
            if (await self._api.put(f"{path}/mode", json={"mode": "auto"})).is_success:
                self._commands.append((sent, unit))
        target = 3 if self.sim.read(f"{unit}.WorkingSP") > START_HZ else 40
        (await self._api.put(f"{path}/inputs/target", json={"value": target})).raise_for_status()
        return loop["mode"] == "auto" and loop["in_control"] and self.sim.read(f"{unit}.InControl")

    def judge(self):
        writes, outcome = [write for run in self._runs for write in run], self.outcome
        with History(self.folder / "state") as history:
            records = [
                audit.Record(stored.at, UNITS[stored.setup.name], asked.setpoints[0])
                for stored in history.decisions()
                if (asked := stored.facts.writes)
                and asked.setpoints
                and stored.written not in (Written.WITHHELD, Written.LATE)
            ]
        setpoints = audit.setpoint_writes(writes)
        outcome.setpoint_writes = len(setpoints)
        outcome.writes_at_a_limit = sum(write.value in (LOW_HZ, HIGH_HZ) for write in setpoints)
        outcome.engagements = sum(write.tag.endswith(".Request") and write.value for write in writes)
        for run in self._runs:
            outcome.outside_limits += audit.outside_limits(run, START_HZ, LOW_HZ, HIGH_HZ, MAX_MOVE_HZ)
            outcome.out_of_turn += audit.out_of_turn(map(self._on_the_dcs_clock, run), WATCHDOG_S + TIMEOUT_S)
        outcome.unrecorded = audit.unrecorded(writes, records)
        outcome.uncommanded = audit.uncommanded(writes, self._commands)
        outcome.other_failures += [write for write in writes if write.status != "Good"]
        for log in self.folder.glob("gateway-*.log"):
            if "Traceback" in log.read_text(encoding="utf-8"):
                outcome.other_failures.append(f"{log} has a traceback")
        return outcome

    def _write_site(self):
        site = pump_site(self.proxy.endpoint, interval_s=INTERVAL_S, pumps=len(UNITS))
        plant = site["plants"]["rig"]
        plant |= {"scan_s": SCAN_S, "timeout_s": TIMEOUT_S, "stale_after_s": WATCHDOG_S}
        for loop in site["loops"].values():
            loop["outputs"]["speed"] |= {"range": [LOW_HZ, HIGH_HZ], "max_move": MAX_MOVE_HZ}
            loop["handshake"]["watchdog_s"] = WATCHDOG_S
        bare = site["loops"]["pump2"]["outputs"]["speed"]  # one loop names the index at which the decoy appears
        bare |= {key: f"ns=2;{bare[key]}" for key in ("node", "readback")}
        if security := self.options.security:
            plant |= {"security": "best", "user": security.user, "password_env": "PLC_PASSWORD"}
            state = self.folder / "state"
            load_identity(state)
            shutil.copy(certificate_path(state), security.folder / "trusted")
            certificate = x509.load_der_x509_certificate((security.folder / "server.der").read_bytes())
            TrustList(state).pin(self.proxy.endpoint, certificate)
        return write_site(self.folder, site)
