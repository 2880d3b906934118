"""Journals for tests: written by a real gateway on the simulated pump, with no socket and no clock to wait for."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing

from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.config.site import ServiceSpec
from plantgate.core.records import Mode
from plantgate.core.state import Record
from plantgate.history.replay.verify import replay
from plantgate.history.timespan import Span
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.ports import Clock, LinkError, NodeFacts
from plantgate.service import upkeep
from plantgate.service.evidence import journal_evidence
from plantgate.service.site_file import load_site
from plantgate.storage.journal import retention
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_sim.faults import Fault
from plantgate_sim.options import Options
from plantgate_sim.rig import Rig
from plantgate_sim.tags import WriteRefusedError, rig_tags
from support.desk import Desk
from support.machine import ROOT
from support.policies import copy_policy
from support.sites import pump_site, write_site
from support.waiting import eventually

FORMAT_1 = ROOT / "tests/storage/fixtures/format-1"


def copy_format_1(to):
    """Opening even the committed journal read-only could leave files beside it."""
    return shutil.copytree(FORMAT_1, to)


def sql(state_dir, statement, *values):
    with closing(sqlite3.connect(state_dir / "journal.db")) as db, db:
        return db.execute(statement, values).fetchall()


def records(state_dir, loop=None):
    with History(state_dir) as history:
        return list(history.decisions(loop))


def command(*arguments):
    """`plantgate`, in this process. A problem for the user is raised, as `ProblemError`."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def timed_site(folder, edit=None, pumps=1):
    """The pump at its real pace, with a second policy, `greedy`, on the shelf."""
    site = pump_site(interval_s=5, pumps=pumps)
    site["plants"]["rig"] |= {"scan_s": 1, "policy_deadline_s": 30}
    for loop in site["loops"].values():
        del loop["max_hold_s"], loop["readback_wait_s"]
    if edit:
        edit(site)
    copy_policy(folder / "policies/greedy", selection="greedy")
    return write_site(folder, site)


class World(Clock):
    """The clock and the plant. It outlives a gateway."""

    max_writes = 1000

    def __init__(self, starts_at, **options):
        self.starts_at, self.elapsed_s, self.connected = starts_at, 0.0, True
        self.rig = Rig(Options(**options))
        self.unit = self.rig.units["P101"]
        self._tags = {tag.name: tag for tag in rig_tags(self.rig, Options(**options))}

    def now(self):
        return 1000 + self.elapsed_s

    def wall(self):
        return self.starts_at + self.elapsed_s

    def advance(self, seconds):
        self.elapsed_s += seconds
        for _ in range(min(40, round(4 * seconds))):
            self.rig.scan(0.25)

    async def connect(self, nodes, polled=None):
        self._require_link()
        self._nodes = [self._tags[node.name] for node in nodes]
        return await self.describe(range(len(nodes)))

    async def describe(self, places):
        tags = [self._nodes[place] for place in places]
        return [NodeFacts(data_type=tag.data_type, writable=bool(tag.write)) for tag in tags]

    async def read(self):
        self._require_link()
        return [float(tag.read()) if tag.status() == "Good" else tag.status() for tag in self._nodes]

    async def write(self, values):
        return [self._write(self._nodes[place], value) for place, value in values]

    def _write(self, tag, value):
        try:
            tag.write({"Float": float, "Boolean": bool}.get(tag.data_type, int)(value))
        except WriteRefusedError as error:
            return str(error)
        return ""

    def _require_link(self):
        if not self.connected:
            raise LinkError("the connection was lost")


class Bench:
    def __init__(self, gateway, world):
        self.gateway, self.world, self.scanner = gateway, world, gateway.scanners["rig"]
        self.state_dir = gateway.loaded.state_dir

    @property
    def state(self):
        return self.gateway.loops["pump"].state

    async def run(self, seconds):
        for _ in range(seconds):
            self.world.advance(1)
            await self.scanner.scan()

    async def ask(self, call):
        """Give the gateway a command, and the scan that carries it out."""
        task = asyncio.create_task(call)
        loops = self.gateway.loops.values()
        await asyncio.sleep(0)
        await eventually(lambda: task.done() or self.scanner.changes or any(loop.inbox for loop in loops))
        await self.run(1)
        if any(loop.inbox for loop in loops):  # an approval waits a scan for the heartbeat of a plant unseen for long
            await self.run(1)
        await asyncio.wait_for(task, 60)

    async def recommendation(self):
        for _ in range(30):
            if self.state.recommendation:
                return self.state.recommendation.id
            await self.run(1)
        raise AssertionError("nothing was recommended")

    async def linked(self):
        await eventually(lambda: not self.scanner.link.failure, "the link")
        await self.run(2)


@asynccontextmanager
async def bench_on(site_file, world, *, crash=False):
    """With `crash`, the gateway ends without a last scan."""
    loaded = load_site(site_file)
    loaded.state_dir.mkdir(exist_ok=True)
    with closing(SqliteJournal(loaded.state_dir, world.now)) as journal:
        bench = Bench(Gateway(loaded, {"rig": world}, journal, journal_evidence(loaded.state_dir), world), world)
        await bench.gateway.start()
        keeper = asyncio.create_task(bench.scanner.link.keep_up())
        try:
            await bench.linked()
            yield bench
            if not crash:
                bench.gateway.close()
                await bench.run(2)
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])


def a_move():
    """The settings and the record of one move in auto."""
    desk = Desk()
    desk.engage()
    before = desk.state
    while not (decision := desk.scan(move=1.0)).proposed:
        before = desk.state
    return desk.setup, Record(before, desk.last_scan, decision)


def append(state_dir, entries, each=100):
    """As a gateway would, in many commits."""
    with closing(SqliteJournal(state_dir)) as journal:
        for first in range(0, len(entries), each):
            journal.append(entries[first : first + each])
            journal.maintain(lambda _: None).result(60)


def replayed(state_dir, loop=None, span=None, **options):
    with History(state_dir) as history:
        return replay(history, loop, span or Span(), **options)


async def eventful_run(site_file, world):
    """Approvals, moves, a held input, a change of policy and a latched trip."""
    async with bench_on(site_file, world) as bench:
        gateway = bench.gateway
        await bench.ask(gateway.set_mode("pump", Mode.ADVISORY, "ada"))
        await bench.ask(gateway.approve(await bench.recommendation(), "ada"))
        await bench.ask(gateway.set_input("pump", "target", 20, "ada"))
        await bench.ask(gateway.reject(await bench.recommendation(), "Zoë", "too large"))
        await bench.ask(gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.ask(gateway.set_challenger("pump", "greedy", "grace"))
        await bench.run(40)
        await bench.ask(gateway.activate("pump", "greedy", "grace"))
        await bench.run(20)
        world.unit.faults.add(Fault.BAD_SENSOR)
        await bench.run(20)
        world.unit.faults.clear()
    return bench.state_dir


def prune(state_dir, after_s, **settings):
    """Retention, once a gateway has run for so much longer."""
    times, steps, service = iter([0]), [], ServiceSpec(**settings)
    with closing(SqliteJournal(state_dir, lambda: next(times, after_s))) as journal:
        while not steps or steps[-1].outcome is retention.Backlog.MORE:
            journal.maintain(lambda link: steps.append(retention.step(link, service, 1e9))).result(60)
    return steps[-1]


def tally(state_dir):
    with closing(SqliteJournal(state_dir)) as journal:
        asyncio.run(upkeep.tally(journal))
