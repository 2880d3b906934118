"""The task that owns one plant's loops: read, propose, decide, commit, write, publish."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from plantgate.config.site import PlantSpec
from plantgate.core.authority.handshake import PULSE_S
from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.records import Mode, Stop, Written
from plantgate.core.sensing.plant_heartbeat import NO_BEAT_YET, Pulse
from plantgate.runtime import checks, pacing
from plantgate.runtime.borrowing import Bulletin
from plantgate.runtime.clock_bit import watch_for_a_flip
from plantgate.runtime.faceplate import Faceplates
from plantgate.runtime.inference import Inference
from plantgate.runtime.journal_reading import SHUTTING_DOWN
from plantgate.runtime.link import Link
from plantgate.runtime.loop import Change, Loop, Reply, Step, answer_with
from plantgate.runtime.policy_runner import Role, take_sample
from plantgate.runtime.ports import Clock, Entry, Journal, JournalError, NodeFacts, Plant
from plantgate.runtime.shared_watchdog import SharedWatchdog
from plantgate.runtime.views import LoopView, PlantTally
from plantgate.runtime.wiring import Wiring
from plantgate.runtime.writer import Writer, hands_back
from plantgate_policies.policy import Policy, Question

log = logging.getLogger("plantgate")

Listener = Callable[[Sequence[LoopView]], None]
COMMIT_WITHIN_S = 2.0
_PARTING_SCANS = 4
_PAUSE_WORTH_TELLING_S = 1.0


class Scanner:
    def __init__(
        self,
        name: str,
        spec: PlantSpec,
        plant: Plant,
        wiring: Wiring,
        loops: list[Loop],
        journal: Journal,
        clock: Clock,
        bulletins: dict[str, Bulletin],
    ) -> None:
        """Every plant posts to `bulletins` what it reads for the loops of others."""
        self._bulletins, bulletins[name] = bulletins, Bulletin(spec, wiring)
        self.name, self.spec, self.loops = name, spec, loops
        self.link = Link(name, plant, wiring, on_connect=self.hurry)
        self.tally = PlantTally()
        self.changes: list[tuple[Loop, Change]] = []
        self.listeners: list[Listener] = []  # called after each scan, in this task: they must be quick
        self.unready = self._told = "not connected yet"
        self._wiring, self._journal, self._clock = wiring, journal, clock
        self._inference = Inference(clock)
        self._set_deadlines()
        self._faceplates = Faceplates(self.link)
        self._take_on(loops)
        self.between_scans = asyncio.Lock()  # whoever holds it may change the loops, and must not wait meanwhile
        self._pulse = Pulse()
        self._checked: Sequence[NodeFacts] = ()
        self._wake = asyncio.Event()
        self._awaited: set[Reply] = set()
        self._closing = False

    async def run(self) -> None:
        """Scan until `close`, then hand every loop back."""
        keeper = asyncio.create_task(self.link.keep_up())
        try:
            await self._keep_time(keeper)
            await self._part()
        except Exception:
            await Writer(self.link, self._clock, self._wiring.nodes).abandon(self.loops)
            raise
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])
            await self.link.plant.close()
            for reply in list(self._awaited):
                answer_with(reply, SHUTTING_DOWN)

    def reconfigure(self, spec: PlantSpec, wiring: Wiring, loops: list[Loop]) -> None:
        """Only between two scans. Every loop is checked against the server again before it next decides."""
        self.spec, self._wiring, self.loops, self._checked = spec, wiring, loops, ()
        self._bulletins[self.name].rewire(spec, wiring)
        self._set_deadlines()
        self._take_on(loops)
        self.hurry()

    def _take_on(self, loops: Sequence[Loop]) -> None:
        self._watchdogs = SharedWatchdog.among(loops)
        self._faceplates.serve(loops)

    def _set_deadlines(self) -> None:
        spec, loops = self.spec, self.loops
        self._patience_s = min((loop.setup.watchdog_s for loop in loops), default=5) / 4
        self._inference.deadline_s = spec.policy_deadline_s or min(max(spec.scan_s / 2, 0.1), self._patience_s)

    def new_reply(self) -> Reply:
        """It is answered however this task ends."""
        reply: Reply = asyncio.get_running_loop().create_future()
        self._awaited.add(reply)
        reply.add_done_callback(self._awaited.discard)
        return reply

    def hurry(self) -> None:
        """Scan now, out of turn, so that a hand-back or an overdue heartbeat does not wait for the next tick."""
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        for loop in self.loops:
            loop.inbox.append((Stop("", SHUTTING_DOWN), None))
        self.hurry()

    async def scan(self, *, in_turn: bool = True) -> None:
        changed = await self._apply_changes() if in_turn else []
        now, at, nonce = self._clock.now(), self._clock.wall(), self._clock.nonce()
        writer = Writer(self.link, self._clock, self._wiring.nodes)
        steps = await self._read(now, in_turn)
        for watchdog in self._watchdogs:
            watchdog.before(steps, now)
        due = pacing.take_turns(steps, now) if in_turn else []
        await self._propose(due, now)
        until = self._clock.now() + min(self.spec.scan_s / 2, self._patience_s)
        for step in (*due, *(step for step in steps if not step.due)):
            if step.due and step is not due[0] and self._clock.now() > until:
                step.deferred = True  # an overloaded gateway decides less often, and keeps its heartbeats going
            if step.loop.inbox:
                step.loop.take_commands(step)
            step.loop.decide(step, now, at, nonce)

        await writer.write([step for step in steps if hands_back(step)])  # this needs no journal
        if failure := await self._commit([step.entry for step in steps if step.entry]):
            for step in steps:
                # With the failure added, a loop that a trip has just handed back would ride through it and go on.
                tripped = hands_back(step) and step.outcome.state.trip and not step.loop.state.trip
                step.faults += () if tripped or failure in step.faults else (failure,)
                step.loop.decide(step, now, at, nonce)
            self._journal.append([step.entry for step in steps if step.entry])
        await writer.write([step for step in steps if step.written is None])
        for watchdog in self._watchdogs:
            watchdog.after(steps)

        self._journal.record_results([(s.entry, s.written, s.write_detail) for s in steps if s.entry and s.written])
        self._journal.append([news for step in steps if (news := step.loop.finish(step, at))])
        for change in changed:
            answer_with(change.reply, "")
        self._publish()
        await self._faceplates.show(closing=self._closing)

    async def _keep_time(self, keeper: asyncio.Task[None]) -> None:
        tick, period = self._clock.now(), self.spec.scan_s
        while not self._closing:
            if keeper.done():  # better to end, and be restarted, than to look alive and never reconnect
                raise RuntimeError(f"the task that keeps the link to plant {self.name} has ended")
            self._wake.clear()
            started = self._clock.now()
            if period != self.spec.scan_s:
                tick, period = min(tick, started + self.spec.scan_s), self.spec.scan_s
            # A tick more than half a period past is skipped and counted, never made up.
            missed = max(0, int((started - tick) / period + 0.5))
            self.tally.missed_scans += missed
            tick += missed * period
            in_turn = started >= tick - period / 20
            scans = in_turn or any(loop.urgent for loop in self.loops)
            # After a missed tick an early scan takes the next one's turn, so that it cannot starve the other loops.
            if in_turn := in_turn or (scans and missed > 0):
                self.tally.start_delay_s.add(max(0, started - tick))
                tick += period
            if scans:
                async with self.between_scans:
                    await self.scan(in_turn=in_turn)
                self.tally.scans += 1
                self.tally.scan_s.add(self._clock.now() - started)
            self._pulse = await watch_for_a_flip(
                self._pulse, self.link.read_heartbeat, self._clock, tick, period, self._wake
            )
            due_at = max(tick, self._clock.now())
            await self._clock.wait(self._wake, tick)
            if (late_s := self._clock.now() - due_at) > _PAUSE_WORTH_TELLING_S:
                log.warning(
                    "plant %s: the gateway was paused or starved of CPU, and woke %.1f s late", self.name, late_s
                )

    async def _part(self) -> None:
        for _ in range(_PARTING_SCANS):
            async with self.between_scans:
                await self.scan(in_turn=False)
            if self.link.failure or not any(loop.urgent for loop in self.loops):
                break
            if any(loop.state.handshake.pulses for loop in self.loops):
                await self._clock.wait(asyncio.Event(), self._clock.now() + 1.1 * PULSE_S)

    async def _apply_changes(self) -> list[Change]:
        if not self.changes:
            return []
        asked, self.changes, changes = self.changes, [], []
        for loop, change in asked:
            if change.not_in_auto and loop.state.mode is Mode.AUTO:
                answer_with(change.reply, change.not_in_auto)
            else:
                changes.append((loop, change))
        kept = {loop: loop.kept for loop, _ in changes}
        entries, at = [], self._clock.wall()
        for loop, change in changes:
            kept[loop] = change.keep(kept[loop])
            entries.append(Entry(loop.setup, at, None, [change.event], kept[loop]))
        if failure := await self._commit(entries):
            self._journal.append([Entry(loop.setup, at, None, kept=loop.kept) for loop in kept])  # in case it lands
            for _, change in changes:
                answer_with(change.reply, f"{failure.message} {failure.remedy}")
            return []
        for loop, change in changes:
            loop.adopt(change)
        return [change for _, change in changes]

    async def _read(self, now: float, in_turn: bool) -> list[Step]:
        readings = await self.link.read()
        if readings is None:
            readings = ["BadNoCommunication"] * len(self._wiring.nodes)
            plant_fault, self._pulse = Finding(Condition.LINK_DOWN, self.link.failure), Pulse()
        else:
            plant_fault = None
            if self.link.facts is not self._checked:
                self._check(self.link.facts)
            if self._wiring.heartbeat is not None:
                pulse = self._pulse.after(readings[self._wiring.heartbeat], now)
                plant_fault, self._pulse = pulse.finding(now, self.spec.stale_s), pulse if in_turn else self._pulse
        self._judge_readiness(plant_fault)
        self._bulletins[self.name].post(readings, plant_fault, now)
        self._faceplates.see(readings, fresh=not plant_fault)

        faults = tuple(filter(None, (plant_fault, self._journal_failure())))
        loops = self.loops if in_turn else [loop for loop in self.loops if loop.urgent]
        steps = [loop.begin(readings, self._bulletins, now, plant_fault, faults) for loop in loops]
        for step in steps if not plant_fault else ():
            loop = step.loop
            if in_turn:
                loop.keep_watch(step, self._bulletins, now)
            step.faults += loop.watch.findings
        for step in steps if self.link.suspects and not self.link.failure else ():
            if breaches := step.loop.breaches:
                detail = " ".join(f"{breach.key}: {breach.cause}. {breach.remedy}" for breach in breaches)
                step.faults = (Finding(Condition.CHECK_FAILED, detail), *faults)
        return steps

    def _judge_readiness(self, fault: Finding | None) -> None:
        if not fault and self.loops and all(loop.breaches for loop in self.loops):
            fault = Finding(Condition.CHECK_FAILED)
        if fault and fault.consequence is Consequence.HOLD:
            return
        self.unready = fault.message if fault else ""
        too_soon_to_say = fault == NO_BEAT_YET and not self._pulse.still  # one read so far
        if self.unready != self._told and not too_soon_to_say:
            self._told = self.unready
            if not self.link.failure:  # the link tells its own troubles
                log.info("plant %s: %s", self.name, self.unready or "ready")

    def _check(self, facts: Sequence[NodeFacts]) -> None:
        self._checked = facts
        self._wiring.learn(facts)
        shared = checks.heartbeat_breaches(self.name, self.spec, facts)
        suspects: set[int] = {0} if shared else set()
        for loop in self.loops:
            spec = loop.setup.spec
            loop.breaches = shared + checks.node_breaches(loop.name, spec, self.spec, loop.wiring, facts)
            if loop.breaches:
                suspects.update(loop.wiring.places.values())
                continue
            types = checks.data_types(spec, loop.wiring, facts), checks.heartbeat_type(loop.wiring, facts)
            if types != (loop.setup.data_types, loop.setup.heartbeat_type):
                loop.setup = loop.setup.with_data_types(*types)
        self._faceplates.take_check(facts)
        for breach in (bulletin := self._bulletins[self.name]).check(facts):
            log.warning("plant %s: %s: %s. %s", self.name, *breach)
        self.link.suspects = suspects | bulletin.misfits

    async def _propose(self, steps: list[Step], now: float) -> None:
        questions: dict[Policy, list[Question]] = {}
        askers: list[tuple[Step, Role, Policy]] = []
        for step in steps:
            loop = step.loop
            step.sample = take_sample(loop.setup, step.conditioned.seen or step.sensed.inputs, step.sensed.outputs)
            for role, question in loop.lineup.questions(loop.state, step.sample, now).items() if step.sample else ():
                questions.setdefault(policy := loop.lineup[role].policy, []).append(question)
                askers.append((step, role, policy))
        if questions:
            started = self._clock.now()
            answers = {policy: iter(given) for policy, given in (await self._inference.ask(questions)).items()}
            self.tally.inference_s.add(self._clock.now() - started)
            for step, role, policy in askers:
                step.answers[role] = next(answers[policy])

    async def _commit(self, entries: list[Entry]) -> Finding | None:
        """The failure, if the entries are not known to be durable."""
        if not entries:
            return None
        if failure := self._journal_failure():
            return failure
        started = self._clock.now()
        try:
            await self._journal.commit(entries, COMMIT_WITHIN_S)
        except JournalError as error:
            self._journal.record_results([(entry, Written.WITHHELD, str(error)) for entry in entries])
            return Finding(Condition.JOURNAL_FAILED, str(error))
        self.tally.commit_s.add(self._clock.now() - started)
        return None

    def _journal_failure(self) -> Finding | None:
        failure = self._journal.failure
        return Finding(Condition.JOURNAL_FAILED, failure) if failure else None

    def _publish(self) -> None:
        views = [loop.view for loop in self.loops]
        for listener in self.listeners:
            try:
                listener(views)
            except Exception:
                log.exception("plant %s: a listener failed", self.name)
