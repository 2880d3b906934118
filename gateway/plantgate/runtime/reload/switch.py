"""Carries out a plan that is in the journal: hand back on the old tags, then change each plant between two scans."""

import asyncio
from dataclasses import replace
from functools import cached_property

from plantgate.core.authority.watchdog import is_live
from plantgate.core.records import Event, EventKind, Mode, Phase, SetMode, SettingsChanged, Stop
from plantgate.runtime.gateway import RELOADING, Gateway
from plantgate.runtime.loop import Loop, Reply, answer_with
from plantgate.runtime.ports import Entry, Kept
from plantgate.runtime.reload.changes import ReloadEffect
from plantgate.runtime.reload.plan import ReloadPlan, RunningPolicies
from plantgate.runtime.reload.vetting import PlantMaker, touches
from plantgate.runtime.restart import restore, with_switchings
from plantgate.runtime.scanner import Scanner
from plantgate.runtime.shared_watchdog import sharers
from plantgate_common.units import same_unit

_REASONS = {
    ReloadEffect.RESTARTED: "A reload changed this loop's tags, units or handshake.",
    ReloadEffect.REMOVED: "A reload removed this loop.",
}


class Switch:
    def __init__(self, gateway: Gateway, plan: ReloadPlan, who: str) -> None:
        self._gateway, self._plan, self._who, self._clock = gateway, plan, who, gateway.clock
        self._leaving = [gateway.loops[name] for name in plan.loops_with(ReloadEffect.RESTARTED, ReloadEffect.REMOVED)]
        self._touched = [name for name in plan.wirings if touches(gateway, plan, name)]
        self._first_scans: list[Reply] = []
        self.handed_back: list[str] = []
        self.departed: dict[str, Kept] = {}

    async def hand_back(self) -> None:
        """Every loop that leaves, before any arrives: one may take over the tags of another."""
        stops = []
        for loop in self._leaving:
            loop.leaving = True
            stops.append(self._gateway.queue(loop, Stop("", _REASONS[self._plan.loops[loop.name].effect])))
            if loop.state.phase is not Phase.IDLE:
                self.handed_back.append(loop.name)
        await asyncio.gather(*stops)
        for loop in self._leaving:
            await self._until_released(loop)
        await asyncio.gather(*map(self._take_out, self._gateway.scanners.values()))

    async def take_up(self, make_plant: PlantMaker) -> None:
        """Returns once every changed loop has had a scan with its new settings."""
        gateway, plan = self._gateway, self._plan
        await asyncio.gather(*(gateway.close_plant(name) for name in gateway.scanners if not plan.keeps_link(name)))
        gateway.refuse_if_closing()
        for name in (name for name in self._touched if not plan.keeps_link(name)):
            scanner = gateway.open_plant(name, make_plant(plan.loaded, name), plan.wirings[name], [])
            scanner.reconfigure(scanner.spec, plan.wirings[name], self._loops_of(scanner))
        await asyncio.gather(*(self._rewire(gateway.scanners[name]) for name in self._touched if plan.keeps_link(name)))
        gateway.loops = {name: gateway.loops[name] for name in plan.loaded.site.loops}
        await asyncio.gather(*self._first_scans)

    async def _until_released(self, loop: Loop) -> None:
        """With the link down, a hand-back is owed for as long as the DCS's watchdog runs."""
        while loop.state.phase is Phase.RELEASING:
            self._gateway.refuse_if_closing()
            if not is_live(loop.setup, loop.state.handshake.heartbeat, self._clock.now()):
                then = "The DCS's watchdog has taken it." if loop.setup.watchdog else "Switch it out of remote."
                self._plan.notes.append(f"Loop {loop.name} could not be handed back. {then}")
                break
            await self._clock.wait(asyncio.Event(), self._clock.now() + 0.05)
        # Once it has left, nothing would notice that the others' heartbeat keeps it in remote.
        until = self._clock.now() + loop.setup.watchdog_s + 5 * loop.setup.scan_s
        while (loop.state.phase is not Phase.IDLE or loop.lingers_since is not None) and self._clock.now() < until:
            if loop not in self._fed_by_others:
                break
            self._gateway.refuse_if_closing()
            await self._clock.wait(asyncio.Event(), self._clock.now() + 0.05)

    @cached_property
    def _fed_by_others(self) -> set[Loop]:
        """The loops that share a watchdog with one that stays."""
        groups = (group for scanner in self._gateway.scanners.values() for group in sharers(scanner.loops))
        return {loop for group in groups if not all(each.leaving for each in group) for loop in group}

    async def _take_out(self, scanner: Scanner) -> None:
        if not (leaving := [loop for loop in scanner.loops if loop.leaving]):
            return
        async with scanner.between_scans:
            scanner.loops = [loop for loop in scanner.loops if not loop.leaving]
            for change in (change for loop, change in scanner.changes if loop.leaving):
                answer_with(change.reply, RELOADING)
            scanner.changes = [(loop, change) for loop, change in scanner.changes if not loop.leaving]
            for loop in leaving:
                loop.scanned = False
                for command, reply in loop.inbox:
                    answer_with(reply, "" if isinstance(command, Stop | SetMode) else RELOADING)
                if self._plan.loops[loop.name].effect is ReloadEffect.REMOVED:
                    self.departed[loop.name] = kept = replace(self._kept_by(loop), resume_mode=None)
                    self._gateway.journal.append([Entry(loop.setup, self._clock.wall(), None, kept=kept)])

    async def _rewire(self, scanner: Scanner) -> None:
        spec, wiring = self._plan.loaded.site.plants[scanner.name], self._plan.wirings[scanner.name]
        staged = await scanner.link.stage(wiring)  # again: the link may have been lost and won since the check
        async with scanner.between_scans:
            self._gateway.refuse_if_closing()
            if spec.timeout_s != scanner.spec.timeout_s:
                scanner.link.plant.set_timeout(spec.timeout_s)
            scanner.link.rewire(wiring, staged)
            scanner.reconfigure(spec, wiring, self._loops_of(scanner))

    def _loops_of(self, scanner: Scanner) -> list[Loop]:
        gateway, loops, entries = self._gateway, [], []
        for name, wiring in self._plan.wirings[scanner.name].loops.items():
            if name in self._plan.drafts:
                loop, events = self._changed(name)
                entries.append(Entry(loop.setup, self._clock.wall(), None, events, loop.kept))
                loop.announce(events)
                self._first_scans.append(reply := scanner.new_reply())
                loop.inbox.insert(0, (SettingsChanged(self._who), reply))
            else:
                loop = gateway.loops[name]
            loop.wiring = wiring
            loops.append(loop)
        gateway.journal.append(entries)  # ahead of the next scan's commit, and so of its writes
        gateway.loops = gateway.loops | {loop.name: loop for loop in loops}
        return loops

    def _changed(self, name: str) -> tuple[Loop, list[Event]]:
        """The loop has run on since its draft was made, so what it keeps is taken afresh."""
        plan, draft, old = self._plan, self._plan.drafts[name], self._gateway.loops.get(name)
        if not old:
            kept, events = draft.kept, plan.start_events[name]
        else:
            folders, site_policy = RunningPolicies(plan.loaded, old), plan.loaded.policies[name]
            last = self._kept_by(old, draft)
            kept, _, _, events = restore(name, draft.setup.spec, last, site_policy, folders, self._clock.wall())
            if plan.loops[name].effect is ReloadEffect.UPDATED:
                if name in plan.unproven and old.state.mode is Mode.AUTO:  # it was raised during the reload
                    old.inbox.append((Stop("", plan.unproven[name]), None))
                old.retune(draft, kept, self._who)
                return old, [event for event in events if not (event.kind is EventKind.CHALLENGER and event.subject)]
            draft.tally = old.tally
            draft.inbox = [(command, None) for command, _ in old.inbox if isinstance(command, Stop | SetMode)]
        draft.start_from(kept, self._clock)
        draft.show_unread(self._clock)
        return draft, [self._gateway.start_event(draft, self._who), *events]

    def _kept_by(self, loop: Loop, successor: Loop | None = None) -> Kept:
        """With its last minute's travel, in each output that its successor has in the same unit."""
        offset, outputs = self._clock.wall() - self._clock.now(), (successor or loop).setup.spec.outputs
        legs = ((loop.setup.outputs[which], at + offset, far) for which, at, far in loop.state.motion.travel)
        moves = tuple(
            (output.name, at, far)
            for output, at, far in legs
            if output.name in outputs and same_unit(output.spec.unit, outputs[output.name].unit)
        )
        return with_switchings(replace(loop.kept, moves=moves), loop.state.motion, offset)
