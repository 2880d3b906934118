"""The `Plant` port over several servers in front of one plant (Part 4, 6.6). One is active at a time.

Each server has a session of its own, with its nodes resolved, so a failover takes no request. It always shows as a
`LinkError` and a new `connect`: nothing that was read from one server leads to a write on another.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from plantgate.config.nodes import Node
from plantgate.config.site import PlantSpec
from plantgate.opcua.plant import OpcUaPlant
from plantgate.runtime.link import RECHECK_S, retry_delay_s
from plantgate.runtime.ports import LinkError, NodeFacts, Polled, Raw, ServerView, Staged
from plantgate.runtime.waiting import pause

log = logging.getLogger("plantgate")

POLL_S = 1.0  # between looks at a standby's health
GRACE_S = 0.3  # how long a failover waits for a better server, or for the old session to be ended
PATIENCE_S = (
    1.0  # for which a standby must be the better one. Each recent move of this kind makes it four times longer.
)
RECENT_S = 600.0


@dataclass(eq=False)
class _Member:
    plant: OpcUaPlant
    facts: list[NodeFacts] | None = None  # while it is connected and fit
    failure: LinkError | None = None
    pending: bool = True  # no attempt to connect has ended since it was last up
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def missing(self) -> int:
        return sum(bool(facts.cause) for facts in self.facts or ())

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        known, fresh = self.facts or [], await self.plant.describe(places)
        for place, facts in zip(places, fresh, strict=True):
            known[place] = facts
        return fresh


class RedundantPlant:
    def __init__(self, name: str, plants: Sequence[OpcUaPlant]) -> None:
        self._name, self._members = name, [_Member(plant) for plant in plants]
        self._active: _Member | None = None
        self._last = self._members[0]  # the one that is active, or was
        self._left: _Member | None = None  # the one that the latest failover is leaving
        self._wanted: tuple[tuple[Node, ...], Polled | None] = ((), None)
        self._keepers: list[asyncio.Task[None]] = []
        self._news = asyncio.Event()
        self._lost_at = 0.0
        self._write_unanswered = False
        self._outdone_at: float | None = None  # since when a standby has been the better one
        self._moved_at: list[float] = []

    @property
    def max_writes(self) -> int:
        return self._last.plant.max_writes

    def certificate_expiry(self) -> dict[str, float]:
        """Of the servers' certificates, the first to expire."""
        soonest: dict[str, float] = {}
        for member in self._members:
            for whose, at in member.plant.certificate_expiry().items():
                soonest[whose] = min(at, soonest.get(whose, math.inf))
        return soonest

    def servers(self) -> list[ServerView]:
        return [
            view._replace(active=member is self._active) for member in self._members for view in member.plant.servers()
        ]

    async def connect(self, nodes: Sequence[Node], polled: Polled | None = None) -> Sequence[NodeFacts]:
        if self._active:
            self._lose(self._active, LinkError("the link was opened again"))
        if not self._keepers or self._wanted != (tuple(nodes), polled):
            await self._stop_keepers()
            self._wanted, self._lost_at, self._left = (tuple(nodes), polled), time.monotonic(), None
            self._keepers = [asyncio.create_task(self._keep(member), name="OPC UA standby") for member in self._members]
        await self._until(lambda: self._usable() or self._all_tried())
        if not self._left:
            await self._until(self._all_tried)  # at the start no watchdog is running, so the best can be waited for
        await self._until(self._choice_is_clear, GRACE_S)
        if not (usable := self._usable()):
            raise self._why_none()
        best = min(usable, key=self._rank)
        self._active, self._last, self._outdone_at, self._write_unanswered = best, best, None, False
        log.info("plant %s: the active server is %s", self._name, best.plant.endpoint)
        return list(best.facts or ())

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        with self._on_the_active_server() as member:
            return await member.describe(places)

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        """On the active server. The standbys take the new list up by connecting again."""
        with self._on_the_active_server() as active:
            staged = await active.plant.stage(nodes, polled)

        def adopt() -> bool:
            if not (active is self._active and staged.adopt()):
                return False
            self._wanted = tuple(nodes), polled
            for member in self._members:
                member.facts = list(staged.facts) if member is active else None
                member.pending = member is not active
                member.wake.set()
            return True

        return Staged(staged.facts, adopt)

    def set_timeout(self, timeout_s: float) -> None:
        for member in self._members:
            member.plant.set_timeout(timeout_s)

    async def read(self) -> Sequence[Raw]:
        with self._on_the_active_server() as member:
            readings = await member.plant.read()
        self._give_way_if_outdone(member)
        return readings

    async def read_one(self, place: int) -> Raw:
        with self._on_the_active_server() as member:
            return await member.plant.read_one(place)

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str]:
        with self._on_the_active_server() as member:
            self._write_unanswered = True
            statuses = await member.plant.write(values)
            self._write_unanswered = False
            return statuses

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        with self._on_the_active_server() as member:
            return await member.plant.landed(values, within_s)

    async def close(self) -> None:
        await self._stop_keepers()
        await asyncio.gather(*(member.plant.close() for member in self._members))

    async def drop(self) -> None:
        await self._stop_keepers()
        await asyncio.gather(*(member.plant.drop() for member in self._members))

    def _usable(self) -> list[_Member]:
        return [member for member in self._members if member.facts is not None]

    def _all_tried(self) -> bool:
        return not any(member.pending for member in self._members)

    def _choice_is_clear(self) -> bool:
        """A write that got no answer may still land. Reconnecting to its server, if that can be done, voids it."""
        healthy = any(not member.plant.health.degraded for member in self._usable())
        return self._all_tried() or (healthy and not self._write_unanswered)

    def _rank(self, member: _Member) -> tuple[int, bool, bool, int]:
        """The best is least. Among equals, the order of the site file decides."""
        health = member.plant.health
        return member.missing, health.degraded, member is self._left, -(health.level or 255)

    def _why_none(self) -> LinkError:
        failures = [(member.plant.endpoint, member.failure) for member in self._members if member.failure]
        causes = (error.cause if at in error.cause else f"at {at}, {error.cause}" for at, error in failures)
        remedies = dict.fromkeys(error.remedy for _, error in failures)
        return LinkError(f"no server can be used: {'; '.join(causes)}", " ".join(remedies))

    def _give_way_if_outdone(self, active: _Member) -> None:
        """Only a degraded server gives way, and only to a healthy one, so a server that returns is left standing by."""
        now, health = time.monotonic(), active.plant.health
        healthy = (member for member in self._usable() if not member.plant.health.degraded)
        if not (health.degraded and any(member.missing <= active.missing for member in healthy)):
            self._outdone_at = None
            return
        self._outdone_at = self._outdone_at or now
        self._moved_at = [at for at in self._moved_at if now - at < RECENT_S]
        if now - self._outdone_at >= PATIENCE_S * 4 ** len(self._moved_at):
            self._moved_at.append(now)
            self._leave(active)
            cause = f"{active.plant.endpoint} is degraded (ServiceLevel {health.level}), so a standby takes over"
            raise LinkError(cause, "See that server's log.")

    @contextmanager
    def _on_the_active_server(self) -> Iterator[_Member]:
        if not (member := self._active):
            raise LinkError("the plant is not connected")
        try:
            yield member
        except LinkError as error:
            if member is self._active:
                self._lose(member, error)
            raise

    def _lose(self, active: _Member, why: LinkError) -> None:
        active.facts, active.failure, active.pending = None, why, True
        self._leave(active)

    def _leave(self, active: _Member) -> None:
        self._active, self._left, self._lost_at = None, active, time.monotonic()
        for member in self._members:
            member.wake.set()

    async def _keep(self, member: _Member) -> None:
        """Keep one server ready to take over. The active one is watched by the scan's own reads."""
        first = self._members[0]
        if member is not first:  # a bare ns= index is tied where it is first found, and was written for that server
            await self._until(lambda: not first.pending)
        up_at = described_at = time.monotonic()
        while True:
            member.wake.clear()
            if member is self._active:
                await member.wake.wait()
                up_at = time.monotonic()
                continue
            if again := time.monotonic() - described_at >= RECHECK_S:
                described_at = time.monotonic()
            await self._visit(member, describe_again=again)
            now = time.monotonic()
            if member.facts is not None:
                up_at, pause_s = now, POLL_S
            else:
                pause_s = retry_delay_s(now - (up_at if self._active else max(up_at, self._lost_at)))
            await pause(pause_s, until=member.wake)

    async def _visit(self, member: _Member, *, describe_again: bool) -> None:
        try:
            if member.facts is None:
                facts = await member.plant.connect(*(wanted := self._wanted))
                member.facts = list(facts) if wanted is self._wanted else None
            else:
                await member.plant.check_health()
                if describe_again and member.missing:
                    await member.describe([place for place, facts in enumerate(member.facts or ()) if facts.cause])
        except Exception as error:  # whatever one server provokes in the client must not end the watch on it
            failure = error if isinstance(error, LinkError) else LinkError(f"the client failed ({error!r})")
            if str(failure) != str(member.failure):
                log.warning("plant %s: server %s: %s", self._name, member.plant.endpoint, failure)
            member.facts, member.failure, member.pending = None, failure, False
            if member is self._active:  # it was chosen during this visit
                self._lose(member, failure)
        else:
            if member.facts is not None:
                if member.failure:
                    log.info("plant %s: server %s can be used again", self._name, member.plant.endpoint)
                member.failure, member.pending = None, False
        self._news.set()

    async def _until(self, condition: Callable[[], object], within_s: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while not condition():
                    self._news.clear()
                    await self._news.wait()

    async def _stop_keepers(self) -> None:
        keepers, self._keepers, self._active = self._keepers, [], None
        for keeper in keepers:
            keeper.cancel()
        if keepers:
            await asyncio.wait(keepers)
        for member in self._members:
            member.facts, member.pending = None, True


LivePlant = OpcUaPlant | RedundantPlant


def live_plant(name: str, spec: PlantSpec, site_file: Path, state_dir: Path) -> LivePlant:
    plants = [OpcUaPlant(name, spec, site_file, state_dir, endpoint) for endpoint in spec.endpoints]
    return RedundantPlant(name, plants) if spec.standby_endpoints else plants[0]
