"""One simulated run: a few short faults that come alone, then a storm of everything at once, then a recovery."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from plantgate.runtime.gateway import Gateway
from plantgate.runtime.reload.reloader import Reloader
from support.handshakes import THREE_TAGS, WATCHDOG_S
from support.simulation import faults
from support.simulation.computer import Computer, SimulatedJournal, VirtualClock
from support.simulation.dcs import DISCRETE, Block, Dcs
from support.simulation.judge import Judge
from support.simulation.network import Network, SimulatedPlant
from support.simulation.people import People
from support.simulation.site import INTERVAL_S, MAX_HOLD_S, OUTPUTS, Edition, Library
from support.simulation.timeline import Timeline, VirtualProcess

ALONE, BURSTS = 5, 30  # in each run. A sixth fault within two minutes would trip a loop by design
RECOVERY_S = 90


@dataclass
class Findings:
    """Of one run, or the sum of many."""

    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    trips: Counter = field(default_factory=Counter)
    needless: list = field(default_factory=list)  # trips by a short fault that came alone
    broken: list = field(default_factory=list)

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self


def simulate(seed, kind=THREE_TAGS):
    """The findings, and the log that they rest on."""
    run = Run(seed, kind)
    with _errors_noted(run):
        try:
            run.play()
        finally:
            run.process.bury()
    judge = Judge(run.timeline.log, kind, WATCHDOG_S, MAX_HOLD_S, DISCRETE)
    run.findings.broken += [f"seed {seed} ({kind}): {breach}" for breach in judge.breaches]
    return run.findings.add(Findings(judge.counts, trips=judge.trips)), run.timeline.log


class Run:
    def __init__(self, seed, kind, loops=None):
        self.seed, self.chance, self.timeline, self.findings = seed, random.Random(seed), Timeline(), Findings()
        self.loops = loops or tuple(
            self.chance.sample(list(OUTPUTS), self.chance.choice((1, 1, 2, 2, 3)) + kind.shared)
        )
        blocks = [Block(kind, name, OUTPUTS[name], self.timeline, self.chance) for name in self.loops]
        self.dcs = Dcs(kind, blocks, self.timeline)
        self.network, self.computer = Network(self.timeline, self.dcs, self.chance), Computer()
        self.library, self.edition = Library(kind, self.timeline, self.chance), Edition(self.loops)
        self._people, self._max_writes = People(self), self.chance.choice((4, 1000, 1000))
        self._restart_after_s = 1  # of a shutdown
        self._start()

    def play(self):
        self.recover()
        for _ in range(ALONE):
            self._strike_alone()
        for _ in range(BURSTS):
            self._burst()
        self.recover()
        self.timeline.note("ended")

    def crash(self, for_s):
        if self.process.alive:
            self.serving = False
            self.process.kill()
            self.timeline.note("died")
            self.timeline.after(for_s, self._restart)

    async def reload(self, who):
        reloaded = await self._reloader.reload(who)
        self.timeline.note("site_in_force", None, self._editions[reloaded.site_digest].limits)

    def _strike_alone(self):
        (fault,), for_s = self._draw(faults.PASSING), self.chance.uniform(0, WATCHDOG_S / 2)
        first_line, moment = len(self.timeline.log), self._aim(lambda: self._strike(fault, for_s))
        self.wait(INTERVAL_S + 1)
        self.timeline.reach(moment)  # a loop at its limit makes no move, and the fault must not wait for the next one
        self.wait(for_s + WATCHDOG_S + 1)
        self.findings.counts["short faults alone"] += 1
        if not self._all_in_auto() or any(line[1] == "let_go" for line in self.timeline.log[first_line:]):
            trips = {str(loop.state.trip.condition) for loop in self.gateway.loops.values() if loop.state.trip}
            what = f"{fault.__name__} for {for_s:.2f} s at {moment or 'random'}"
            self.findings.needless.append(f"seed {self.seed} ({self.dcs.kind}): {what}: {', '.join(sorted(trips))}")
            self.recover()

    def _burst(self):
        """Up to five faults and a few commands that overlap, and then a little time to recover."""
        chance, span_s = self.chance, self.chance.choice((0.02, 1, 3))
        for fault in self._draw(faults.EVERY, chance.choice((1, 2, 2, 3, 5))):
            for_s = chance.uniform(0, chance.choice((0.1, 0.2, 0.2, 0.5, 0.5, 1.5)) * WATCHDOG_S)
            self.timeline.after(chance.uniform(0, span_s), self._aim, lambda f=fault, s=for_s: self._strike(f, s))
        for _ in range(chance.choice((0, 0, 1, 3))):
            self.timeline.after(chance.uniform(0, span_s), self._aim, self._people.meddle)
        self.wait(span_s)
        for _ in range(chance.randint(1, 12)):
            self._people.tend()
            self.wait(chance.uniform(0.5, 2.5))
            if any(block.in_control for block in self.dcs.blocks.values()) and chance.random() < 0.4:
                break

    def recover(self):
        """Whatever has happened, operators must be able to get every loop back in auto."""
        for _ in range(RECOVERY_S):
            self._people.tend(to_auto=True)
            self.wait(self.chance.uniform(0.5, 1.5))
            if self._all_in_auto():
                return
        self.timeline.note("error", None, f"not every loop is back in auto after {RECOVERY_S} tries")

    def _all_in_auto(self):
        loops = self.gateway.loops.values()
        return self.serving and all(loop.state.mode == "auto" and loop.view.in_control for loop in loops)

    def _draw(self, weights, count=1):
        return self.chance.choices(list(weights), list(weights.values()), k=count)

    def _aim(self, action):
        """At the next moment of some kind, which it returns, or else at a random time."""
        if self.chance.random() < 0.5:
            self.timeline.at_next(moment := self.chance.choice(faults.MOMENTS), action)
            return moment
        self.timeline.after(self.chance.random(), action)
        return None

    def _strike(self, fault, for_s):
        self.findings.faults[fault.__name__] += 1
        self.findings.counts["faults with a loop engaged"] += any(each.in_control for each in self.dcs.blocks.values())
        self.timeline.note("fault", None, fault.__name__, for_s)
        fault(self, for_s)

    def wait(self, seconds):
        over = []
        self.timeline.after(seconds, over.append, True)
        while not over:
            self.timeline.step(self.process)

    def _restart(self):
        self.process.bury()
        self._start()

    def _start(self):
        self.process = process = VirtualProcess(self.timeline, random.Random(self.chance.getrandbits(32)))
        self.serving, self._editions, self._shown = False, {}, {}

        def make_plant(loaded, name):
            return SimulatedPlant(self.network, process, loaded.site.plants[name].timeout_s, self._max_writes)

        async def no_evidence_lacking(loop, policy):
            return ""

        loaded, journal = self._read_site(), SimulatedJournal(self.computer, process)
        self.timeline.note("site_in_force", None, self.edition.limits)
        plants = {name: make_plant(loaded, name) for name in loaded.site.plants}
        self.gateway = Gateway(loaded, plants, journal, no_evidence_lacking, VirtualClock(self.computer, process))
        self.gateway.listen(self._see)
        self._reloader = Reloader(self.gateway, make_plant)
        process.create_task(self._serve(self.gateway, journal))

    async def _serve(self, gateway, journal):
        try:
            await gateway.start()
            self.serving = self.process.alive
            await gateway.run()
        except Exception:
            logging.getLogger("plantgate").exception("the gateway failed")
        for _ in range(50):  # the real journal is given five seconds to store what is waiting
            if not journal.is_idle:
                await asyncio.sleep(0.1)
        self.crash(self._restart_after_s)

    def _read_site(self):
        loaded = self.library.load(self.edition, self._read_site)
        self._editions[loaded.digest] = self.edition
        self.timeline.note("site_read", None, self.edition.limits)
        return loaded

    def _see(self, views):
        for view in views if self.process.alive else ():
            name, state = view.latest.setup.name, view.latest.state
            if (shown := (str(state.mode), state.trip and str(state.trip.condition))) != self._shown.get(name):
                self._shown[name] = shown
                self.timeline.note("shown", name, *shown)


@contextmanager
def _errors_noted(run):
    """An exception in the gateway's log goes to the judge. Making its other lines would only take time."""

    def note(record):
        if record.exc_info and run.process.alive:
            run.timeline.note("error", None, logging.Formatter().format(record))

    log = logging.getLogger("plantgate")
    level = log.level
    log.setLevel(logging.ERROR)
    log.addFilter(note)
    try:
        yield
    finally:
        log.removeFilter(note)
        log.setLevel(level)
