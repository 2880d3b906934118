"""Every plant and loop of a site, and all that can be asked of them. Use it from the event loop that runs it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from plantgate import __version__
from plantgate.config.site import Site
from plantgate.core.authority.commands import CHANGED, NOTHING_TO_RESUME, lowers
from plantgate.core.constraints.model import Model
from plantgate.core.records import (
    WRITING_MODES,
    Acknowledge,
    AnyCommand,
    AnyPlan,
    Approve,
    EndExperiment,
    Event,
    EventKind,
    Mode,
    Reject,
    Resume,
    SetMode,
    StartExperiment,
    Stop,
    TrialPlan,
)
from plantgate.runtime.borrowing import Bulletin
from plantgate.runtime.loop import Change, Loop, Reply
from plantgate.runtime.policy_folders import PolicyFolders
from plantgate.runtime.policy_runner import Role, deltas_of, make_setup
from plantgate.runtime.ports import Clock, Entry, Journal, Kept, Plant
from plantgate.runtime.restart import restore
from plantgate.runtime.scanner import Listener, Scanner
from plantgate.runtime.wiring import Wiring
from plantgate.text import storable
from plantgate_common.problems import ProblemError
from plantgate_policies.policy import Policy

MAX_WAITING = 200  # commands for one loop
RELOADING = "A reload of the site file is changing this loop. Look at it again in a moment."

Evidence = Callable[[Loop, Policy], Awaitable[str]]
"""What the journal lacks before this policy may run this loop in auto; empty text if nothing."""

Seen = Mapping[str, int | None]
"""The revision at which a caller saw each loop. None stands for this moment, so that a later trip or stop wins."""


class RefusedError(Exception):
    """Not possible now. The message says why."""


class UnknownError(Exception):
    """There is no such loop, input or recommendation."""


@dataclass(frozen=True)
class LoadedSite:
    """A site file that has passed every check that needs no plant, with all that it names."""

    path: Path
    site: Site
    digest: str
    policies: Mapping[str, Policy]  # by loop
    models: Mapping[str, Model]
    fallbacks: Mapping[str, Policy]
    read_again: Callable[[], "LoadedSite"]  # in the same way: a rehearsal stays a rehearsal
    may_be_cut: bool = False  # it lacks the end of the file that was running when it was read

    @property
    def state_dir(self) -> Path:
        return self.path.parent / self.site.service.state_dir


class Gateway:
    def __init__(
        self, loaded: LoadedSite, plants: Mapping[str, Plant], journal: Journal, evidence: Evidence, clock: Clock
    ) -> None:
        self.loaded, self.journal, self.policy_folders = loaded, journal, PolicyFolders(loaded.path)
        self.evidence, self.clock, self._closing = evidence, clock, False
        self.scanners: dict[str, Scanner] = {}  # a reload replaces this and `loops` whole
        self._bulletins: dict[str, Bulletin] = {}
        self._listeners: list[Listener] = []
        self._tasks: dict[Scanner, asyncio.Task[None]] = {}
        self._ended = asyncio.Event()
        self._running = False
        self._starts: list[tuple[Loop, Entry]] = []
        for name in loaded.site.plants:
            wiring = Wiring.of(loaded.site, name)
            built = [self.build(loaded, key, wiring, journal.kept(key), self.policy_folders) for key in wiring.loops]
            for loop, events in built:
                entry = Entry(loop.setup, clock.wall(), None, [self.start_event(loop), *events], loop.kept)
                self._starts.append((loop, entry))
            self.open_plant(name, plants[name], wiring, [loop for loop, _ in built])
        running = {loop.name: loop for scanner in self.scanners.values() for loop in scanner.loops}
        self.loops = {name: running[name] for name in loaded.site.loops}

    async def start(self) -> None:
        """Record the start, and give every loop its first view."""
        self.journal.append([entry for _, entry in self._starts])
        for loop, entry in self._starts:
            loop.announce(entry.events[1:])
        for scanner in self.scanners.values():
            await scanner.scan(in_turn=False)

    async def run(self) -> None:
        """Until `close` has been called and every loop is handed back."""
        self._running = True
        for scanner in self.scanners.values():
            self._launch(scanner)
        try:
            await self._ended.wait()
        finally:
            self.close()  # should one plant's task fail, the others still hand back
            if self._tasks:
                await asyncio.wait(self._tasks.values())
        for task in self._tasks.values():
            task.result()

    def open_plant(self, name: str, plant: Plant, wiring: Wiring, loops: list[Loop]) -> Scanner:
        spec = self.loaded.site.plants[name]
        scanner = Scanner(name, spec, plant, wiring, loops, self.journal, self.clock, self._bulletins)
        scanner.listeners = self._listeners
        self.scanners = self.scanners | {name: scanner}
        if self._running:
            self._launch(scanner)
        return scanner

    async def close_plant(self, name: str) -> None:
        """Once it has no loops left."""
        scanner = self.scanners[name]
        self.scanners = {key: other for key, other in self.scanners.items() if key != name}
        scanner.close()
        if task := self._tasks.get(scanner):
            await asyncio.shield(task)
            self.refuse_if_closing()
            del self._tasks[scanner]

    def _launch(self, scanner: Scanner) -> None:
        def ended(_: object) -> None:
            if scanner in self.scanners.values():
                self._ended.set()

        self._tasks[scanner] = asyncio.create_task(scanner.run())
        self._tasks[scanner].add_done_callback(ended)

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._ended.set()
            for scanner in self.scanners.values():
                scanner.close()

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    @property
    def unready(self) -> dict[str, str]:
        """Why, for each plant that is not ready."""
        return {name: scanner.unready for name, scanner in self.scanners.items() if scanner.unready}

    def loop(self, name: str) -> Loop:
        if name not in self.loops:
            raise UnknownError(f"There is no loop {name!r:.80}.")
        return self.loops[name]

    async def set_mode(
        self, name: str, mode: Mode, who: str, reason: str = "", expected_revision: int | None = None
    ) -> None:
        loop = self.loop(name)
        if mode is Mode.AUTO and loop.setup.spec.require_for_auto:
            # The look takes time. Any mode command or new policy in that time moves the revision on, and voids this.
            expected_revision = loop.state.revision if expected_revision is None else expected_revision
        await self._vet_raise(loop, mode)
        _refuse_if(await self.queue(loop, SetMode(who, mode, storable(reason), expected_revision)))

    async def resume(self, seen: Seen, who: str, reason: str = "") -> dict[str, str]:
        """Acknowledge each loop, and return it to its `resume_mode`."""

        async def one(loop: Loop, revision: int) -> None:
            if not (mode := loop.state.resume_mode):
                raise RefusedError(NOTHING_TO_RESUME)
            _refuse_if_changed(loop, revision)
            await self._vet_raise(loop, mode)
            _refuse_if(await self.queue(loop, Resume(who, revision, storable(reason))))

        return await self._each(seen, one)

    async def set_modes(self, seen: Seen, mode: Mode, who: str, reason: str = "") -> dict[str, str]:
        return await self._each(seen, lambda loop, revision: self.set_mode(loop.name, mode, who, reason, revision))

    async def acknowledge_each(self, seen: Seen, who: str) -> dict[str, str]:
        async def one(loop: Loop, revision: int) -> None:
            _refuse_if_changed(loop, revision)
            await self.acknowledge(loop.name, who)

        return await self._each(seen, one)

    async def _each(self, seen: Seen, command: Callable[[Loop, int], Awaitable[None]]) -> dict[str, str]:
        """For each loop, why it was refused: empty text if the command was carried out."""
        revisions = {name: self.loops[name].state.revision for name in seen if name in self.loops}

        async def one(name: str, revision: int | None) -> str:
            try:
                await command(self.loop(name), revisions.get(name, 0) if revision is None else revision)
            except (RefusedError, UnknownError) as error:
                return str(error)
            return ""

        return dict(zip(seen, await asyncio.gather(*map(one, seen, seen.values())), strict=True))

    async def _vet_raise(self, loop: Loop, mode: Mode) -> None:
        """The checks that need the journal or the policy's history. `decide` makes the others."""
        if mode in WRITING_MODES and loop.state.mode.below(mode):
            _refuse_if(self.journal.damage)
            if mode is Mode.AUTO:
                _refuse_if(loop.lineup.too_soon_for_auto(loop.setup, self.clock.now()))
            if mode is Mode.AUTO and loop.setup.spec.require_for_auto:
                _refuse_if(await self.evidence(loop, loop.policy))

    async def start_experiment(self, name: str, plan: AnyPlan, who: str, expected_revision: int | None = None) -> None:
        """It passes every check that a raise to its mode passes."""
        loop = self.loop(name)
        revision = loop.state.revision if expected_revision is None else expected_revision
        await self._vet_raise(loop, plan.mode_from(loop.state.mode))
        _refuse_if(await self.queue(loop, StartExperiment(who, plan, revision)))

    async def start_trial(self, name: str, plan: TrialPlan, who: str, expected_revision: int | None = None) -> None:
        """A rival policy will steer, so it must pass all that an activation in auto passes."""
        loop = self.loop(name)
        revision = loop.state.revision if expected_revision is None else expected_revision
        async with loop.policy_change:
            if plan.against:
                rival = await self._load_policy(loop, plan.against)
                _refuse_if(await self._unproven(loop, plan.against, rival))
                plan = structs.replace(plan, digest=rival.digest, deltas=deltas_of(rival, loop.setup.spec))
                loop.next_rival = rival
            await self.start_experiment(name, plan, who, revision)

    async def end_experiment(self, name: str, kind: str, who: str) -> None:
        _refuse_if(await self.queue(self.loop(name), EndExperiment(who, kind)))

    async def acknowledge(self, name: str, who: str) -> None:
        _refuse_if(await self.queue(self.loop(name), Acknowledge(who)))

    async def approve(self, recommendation: str, who: str) -> None:
        """Returns once the DCS has accepted the approved values."""
        _refuse_if(await self.queue(self.loop_of(recommendation), Approve(who, recommendation)))

    async def reject(self, recommendation: str, who: str, reason: str = "") -> None:
        _refuse_if(await self.queue(self.loop_of(recommendation), Reject(who, recommendation, storable(reason))))

    def loop_of(self, recommendation: str) -> Loop:
        if not (loop := self.loops.get(recommendation.rpartition(".")[0])):
            raise UnknownError(f"There is no recommendation {recommendation!r:.80}.")
        return loop

    async def stop_all(self, who: str, reason: str = "") -> None:
        """Inhibits every write at once. Returns when each loop has handed back, or tried to."""
        if not self._closing:
            await asyncio.gather(*[self.queue(loop, Stop(who, storable(reason))) for loop in self.loops.values()])

    async def set_input(self, name: str, input_name: str, value: float, who: str) -> None:
        loop = self.loop(name)
        if not (spec := loop.setup.spec.inputs.get(input_name)):
            raise UnknownError(f"Loop {name} has no input {input_name!r:.80}.")
        if spec.formula:
            raise RefusedError(f"{input_name} is worked out by a formula. Change the inputs that it uses.")
        if spec.node:
            raise RefusedError(f"{input_name} is read from the plant ({spec.node}). Change it in the DCS.")
        low = spec.valid[0] if spec.trip_below is None else max(spec.valid[0], spec.trip_below)
        high = spec.valid[1] if spec.trip_above is None else min(spec.valid[1], spec.trip_above)
        if not low <= value <= high:
            raise RefusedError(f"{input_name} must be from {low:g} to {high:g} {spec.unit}, and {value:g} is not.")
        event = Event(EventKind.INPUT, input_name, f"{value:.15g} {spec.unit}", who)
        await self._change(loop, event, lambda kept: replace(kept, inputs=kept.inputs | {input_name: float(value)}))

    async def set_challenger(self, name: str, folder: str | None, who: str) -> None:
        """Run a policy beside the active one, only to show and record what it would do. None ends that."""
        loop = self.loop(name)
        async with loop.policy_change:
            policy = None if folder is None else await self._load_policy(loop, folder)
            event = Event(EventKind.CHALLENGER, policy.digest if policy else "", folder or "", who)
            await self._change(loop, event, lambda kept: replace(kept, challenger=folder), policy)

    async def activate(self, name: str, folder: str, who: str, *, digest: str | None = None) -> None:
        """Swap the policy between two decisions. The mode, the handshake and the setpoint stay as they are."""
        async with (loop := self.loop(name)).policy_change:
            await self._activate(loop, folder, who, digest)

    async def roll_back(self, name: str, who: str) -> None:
        async with (loop := self.loop(name)).policy_change:
            if not loop.kept.previous_policy:
                raise RefusedError("This loop has had no other policy to go back to.")
            await self._activate(loop, loop.kept.previous_policy, who, loop.kept.previous_digest)

    async def _activate(self, loop: Loop, folder: str, who: str, digest: str | None) -> None:
        policy = await self._load_policy(loop, folder)
        if digest not in (None, policy.digest):
            raise RefusedError(f"The files of {folder} have changed since it last ran. Try it as a challenger first.")
        lacking = await self._unproven(loop, folder, policy)

        def keep(kept: Kept) -> Kept:
            active = kept.policy or self.policy_folders.own_name(loop.setup.spec)
            if active != folder:
                kept = replace(kept, previous_policy=active, previous_digest=kept.policy_digest)
            return replace(
                kept,
                policy=folder,
                policy_digest=policy.digest,
                challenger=None if kept.challenger == folder else kept.challenger,
            )

        back = (folder, digest) == (loop.kept.previous_policy, loop.kept.previous_digest)
        event = Event(EventKind.POLICY, policy.digest, f"Rolled back to {folder}." if back else folder, who)
        await self._change(loop, event, keep, policy, lacking)

    async def _unproven(self, loop: Loop, folder: str, policy: Policy) -> str:
        """Why this policy may not steer in auto yet, or empty text."""
        if loop.challenger and loop.kept.challenger == folder and loop.challenger.digest != policy.digest:
            raise RefusedError(f"The files of {folder} changed after it became the challenger. Try it again first.")
        lacking = await self.evidence(loop, policy) if loop.setup.spec.require_for_auto else ""
        return lacking or loop.lineup.too_soon_for_auto(loop.setup, self.clock.now(), policy)

    def queue(self, loop: Loop, command: AnyCommand) -> Reply:
        lowering = isinstance(command, Stop) or lowers([command], loop.state.mode)
        if loop.leaving and not lowering and not (isinstance(command, SetMode) and command.mode not in WRITING_MODES):
            raise RefusedError(RELOADING)
        self._admit(0 if lowering else len(loop.inbox))
        if not loop.scanned:  # it has been handed back, and its successor takes the command over
            loop.inbox.append((command, None))
            (done := asyncio.get_running_loop().create_future()).set_result("")
            return done
        scanner = self.scanners[loop.setup.spec.plant]
        loop.inbox.append((command, reply := scanner.new_reply()))
        if lowering:
            scanner.hurry()
        return reply

    async def _change(
        self,
        loop: Loop,
        event: Event,
        keep: Callable[[Kept], Kept],
        policy: Policy | None = None,
        not_in_auto: str = "",
    ) -> None:
        if loop.leaving:
            raise RefusedError(RELOADING)
        scanner = self.scanners[loop.setup.spec.plant]
        self._admit(sum(waiting is loop for waiting, _ in scanner.changes))
        change = Change(event, keep, scanner.new_reply(), policy, not_in_auto)
        scanner.changes.append((loop, change))
        _refuse_if(await change.reply)

    def refuse_if_closing(self) -> None:
        if self._closing:
            raise RefusedError("The gateway is shutting down.")

    def _admit(self, waiting: int) -> None:
        self.refuse_if_closing()
        if waiting >= MAX_WAITING:
            raise RefusedError(f"{MAX_WAITING} commands are already waiting for this loop's next scan.")

    async def _load_policy(self, loop: Loop, folder: str) -> Policy:
        try:
            return await asyncio.to_thread(self.policy_folders.load, loop.name, loop.setup.spec, folder)
        except ProblemError as error:
            raise RefusedError(str(error)) from None

    def build(
        self, loaded: LoadedSite, name: str, wiring: Wiring, last: Kept, folders: PolicyFolders
    ) -> tuple[Loop, list[Event]]:
        """A loop as a start makes it, and what that had to change. It may read files, and changes nothing."""
        spec, fallback = loaded.site.loops[name], loaded.fallbacks.get(name)
        kept, policy, challenger, events = restore(name, spec, last, loaded.policies[name], folders, self.clock.wall())
        setup = make_setup(name, spec, loaded.site.plants[spec.plant].scan_s, policy, loaded.models.get(name), fallback)
        policies = {Role.POLICY: policy, Role.FALLBACK: fallback, Role.CHALLENGER: challenger}
        return Loop(setup, wiring.loops[name], kept, policies, self.clock), events

    def start_event(self, loop: Loop, who: str = "") -> Event:
        return Event(EventKind.START, loop.state.mode, f"plantgate {__version__}, site {self.loaded.digest}", who)


def _refuse_if_changed(loop: Loop, revision: int) -> None:
    if loop.state.revision != revision:
        raise RefusedError(CHANGED)


def _refuse_if(refusal: str) -> None:
    if refusal:
        raise RefusedError(refusal)
