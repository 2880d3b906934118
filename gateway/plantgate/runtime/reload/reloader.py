"""One reload, from the request to its answer: read, plan, check, record, and only then switch."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import NamedTuple

from plantgate.core.records import Event, EventKind
from plantgate.runtime.gateway import Gateway, LoadedSite, RefusedError
from plantgate.runtime.ports import Entry, JournalError, Kept
from plantgate.runtime.reload.changes import SiteChange, service_change
from plantgate.runtime.reload.plan import ReloadPlan, make_plan
from plantgate.runtime.reload.switch import Switch
from plantgate.runtime.reload.vetting import PlantMaker, vet
from plantgate.runtime.scanner import COMMIT_WITHIN_S
from plantgate.text import one_line, storable
from plantgate_common.problems import Problem, ProblemError

log = logging.getLogger("plantgate")

_MAX_TEXT = 4000  # of a refusal in the journal


class FollowUp(NamedTuple):
    apply: Callable[[], None] = lambda: None  # quick, and it cannot fail
    details: tuple[str, ...] = ()  # what has changed, where the site file does not show it


Follower = Callable[[LoadedSite], FollowUp]
"""Prepares a part of the service for the new site. It runs on a thread, changes nothing, and may raise ProblemError."""


class Reloaded(NamedTuple):
    site_digest: str
    changes: list[SiteChange]
    handed_back: list[str]
    notes: list[str]


class LastReload(NamedTuple):
    at: float  # Unix time
    who: str
    changes: int | None  # None if it was refused


@contextmanager
def _short_turns() -> Iterator[None]:
    """A busy thread usually keeps the GIL for 5 ms, and a scan needs it back after every call to a socket."""
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        sys.setswitchinterval(usual_s)


class Reloader:
    def __init__(self, gateway: Gateway, make_plant: PlantMaker) -> None:
        self.followers: list[Follower] = []
        self.last: LastReload | None = None
        self._gateway, self._make_plant = gateway, make_plant
        self._departed: dict[str, Kept] = {}
        self._one_at_a_time = asyncio.Lock()

    async def reload(self, who: str) -> Reloaded:
        """Raises `ProblemError` with every problem, or `RefusedError`. Then nothing has changed."""
        gateway = self._gateway
        async with self._one_at_a_time, AsyncExitStack() as held:
            gateway.refuse_if_closing()
            for loop in gateway.loops.values():
                await held.enter_async_context(loop.policy_change)
            try:
                plan, follow_ups = await self._checked_plan()
                others = tuple(detail for each in follow_ups for detail in each.details)
                service = service_change(gateway.loaded.site.service, plan.loaded.site.service, others)
                changes = [*filter(None, [service]), *plan.plants.values(), *plan.loops.values()]
                await self._record(plan, changes, who)
            except (ProblemError, RefusedError) as error:
                refused = Event(EventKind.REFUSE, "reload", storable(str(error))[:_MAX_TEXT], who)
                gateway.journal.append([Entry(None, gateway.clock.wall(), None, [refused])])
                self.last = LastReload(gateway.clock.wall(), who, None)
                for line in str(error).splitlines():
                    log.error("reload by %s refused: %s", who, one_line(line))
                raise
            switch = Switch(gateway, plan, who)
            try:
                await switch.hand_back()
                gateway.loaded = plan.loaded
                for follow_up in follow_ups:
                    follow_up.apply()
                await switch.take_up(self._make_plant)
            except BaseException:
                gateway.close()  # half of one site and half of another must not run
                raise
            self._departed |= switch.departed
            self.last = LastReload(gateway.clock.wall(), who, len(changes))
        for note in plan.notes:
            log.warning("%s", one_line(note))
        log.info("reloaded by %s: %d change(s), %d loop(s) handed back", who, len(changes), len(switch.handed_back))
        return Reloaded(plan.loaded.digest, changes, switch.handed_back, plan.notes)

    async def _checked_plan(self) -> tuple[ReloadPlan, list[FollowUp]]:
        with _short_turns():
            plan, follow_ups, problems = await asyncio.to_thread(self._read)
        if not (problems or plan.breaches):
            await vet(self._gateway, plan, self._make_plant)
        if problems := [*problems, *(Problem(str(plan.loaded.path), *breach) for breach in plan.breaches)]:
            raise ProblemError(*problems)
        return plan, follow_ups

    def _read(self) -> tuple[ReloadPlan, list[FollowUp], list[Problem]]:
        plan = make_plan(self._gateway, self._gateway.loaded.read_again(), self._departed)
        follow_ups, problems = [], list[Problem]()
        for follower in self.followers:
            try:
                follow_ups.append(follower(plan.loaded))
            except ProblemError as error:
                problems += error.problems
        return plan, follow_ups, problems

    async def _record(self, plan: ReloadPlan, changes: list[SiteChange], who: str) -> None:
        """One event for the site, and one for each loop that changes."""
        gateway, at = self._gateway, self._gateway.clock.wall()
        gateway.refuse_if_closing()
        told = [str(change) for change in changes if change.kind != "loop"]
        text = "; ".join([f"site {plan.loaded.digest}", *told, f"{len(plan.loops)} loop(s) changed"])
        entries = [Entry(None, at, None, [Event(EventKind.RELOAD, "site", text, who)])]
        for name, change in plan.loops.items():
            event = Event(EventKind.RELOAD, change.effect, "; ".join(change.details), who)
            entries.append(Entry((gateway.loops.get(name) or plan.drafts[name]).setup, at, None, [event]))
        try:
            if failure := gateway.journal.failure:
                raise JournalError(failure)
            await gateway.journal.commit(entries, COMMIT_WITHIN_S)
        except JournalError as error:
            cause = f"The journal cannot be written ({error}), so the reload cannot be recorded."
            raise RefusedError(f"{cause} Check the state folder's disk, and try again.") from None
        for change in changes:
            log.info("reload by %s: %s", who, one_line(str(change)))
