"""Keeps one plant's link up, beside the scan and never in its way."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from plantgate.runtime.ports import NODES_AT_A_TIME, LinkError, NodeFacts, Plant, Raw, Staged
from plantgate.runtime.waiting import pause
from plantgate.runtime.wiring import NOT_READ, Wiring

log = logging.getLogger("plantgate")

QUICK_RETRY_S, SLOW_RETRY_S = 0.1, 3.0
QUICK_FOR_S = 10.0  # while a DCS's watchdog may still be running
RECHECK_S = 5.0
CONFIRM_AFTER_S = 1.0  # so that the scan which ends an outage has the link to itself


def retry_delay_s(outage_s: float) -> float:
    return QUICK_RETRY_S if outage_s < QUICK_FOR_S else min(outage_s / 10, SLOW_RETRY_S)


class Link:
    def __init__(self, name: str, plant: Plant, wiring: Wiring, on_connect: Callable[[], None]) -> None:
        self.name, self.plant, self._wiring, self._on_connect = name, plant, wiring, on_connect
        self.failure = "not connected yet"  # empty while the link is up
        self.connects = 0
        self.facts: Sequence[NodeFacts] = ()  # replaced whole, never changed in place
        self.suspects: Collection[int] = ()  # nodes of loops that failed their checks
        self._lost = asyncio.Event()

    async def keep_up(self) -> None:
        """Runs until cancelled."""
        while True:
            await self._connect()
            try:
                pause_s = CONFIRM_AFTER_S if any(facts.remembered for facts in self.facts) else RECHECK_S
                while await self._stays_up(pause_s):
                    await self._recheck()
                    pause_s = RECHECK_S
            except Exception as error:
                self._fail(error)

    async def read(self) -> Sequence[Raw] | None:
        if not self.failure:
            with self._failing_this_connection():
                return await self.plant.read()
        return None

    async def read_heartbeat(self) -> Raw:
        if not self.failure and self._wiring.heartbeat is not None:
            with self._failing_this_connection():
                return await self.plant.read_one(self._wiring.heartbeat)
        return NOT_READ

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str] | None:
        """None if nobody can tell what landed."""
        with self._failing_this_connection():
            return await self.plant.write(values)
        return None

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        with self._failing_this_connection():
            return await self.plant.landed(values, within_s)
        return [False] * len(values)

    async def stage(self, wiring: Wiring) -> Staged | None:
        """None while the link is down."""
        if not self.failure:
            with self._failing_this_connection():
                return await self.plant.stage(wiring.nodes, wiring.polled)
        return None

    def rewire(self, wiring: Wiring, staged: Staged | None) -> None:
        """Between two scans. A link that is down takes the new wiring up when it connects."""
        self._wiring, self.suspects = wiring, ()
        if staged and staged.adopt():
            self.facts = staged.facts
        elif not self.failure:
            self._fail(LinkError("it connected just as a reload changed its tags, and connects again"))

    async def _connect(self) -> None:
        now = asyncio.get_running_loop().time
        lost_at = now()
        while True:
            try:
                wiring = self._wiring
                self.facts = await self.plant.connect(wiring.nodes, wiring.polled)
                if wiring is self._wiring:
                    break
            except Exception as error:
                self._fail(error)
            await asyncio.sleep(retry_delay_s(now() - lost_at))
        self._lost.clear()
        self.failure, self.connects = "", self.connects + 1
        log.info("plant %s: connected", self.name)
        self._on_connect()

    @contextmanager
    def _failing_this_connection(self) -> Iterator[None]:
        """A request that fails late says nothing of a connection that was made since."""
        connection = self.connects
        try:
            yield
        except Exception as error:
            if connection == self.connects:
                self._fail(error)

    async def _stays_up(self, for_s: float) -> bool:
        await pause(for_s, until=self._lost)
        return not self.failure

    async def _recheck(self) -> None:
        """So that a tag mended on the server comes into use without a restart, and nothing stays remembered."""
        places = sorted({*self.suspects, *(place for place, facts in enumerate(self.facts) if facts.remembered)})
        fresh: dict[int, NodeFacts] = {}
        wiring = self._wiring
        for start in range(0, len(places), NODES_AT_A_TIME):
            if self.failure:
                return
            some = places[start : start + NODES_AT_A_TIME]
            fresh |= zip(some, await self.plant.describe(some), strict=True)
            if wiring is not self._wiring:
                return
        if any(self.facts[place] != facts for place, facts in fresh.items()):
            self.facts = [fresh.get(place, facts) for place, facts in enumerate(self.facts)]

    def _fail(self, error: Exception) -> None:
        """Whatever one server provokes in the client ends that link, and not the other plants."""
        foreseen = isinstance(error, LinkError)
        failure = str(error) if foreseen else f"the client failed ({error!r})"
        if failure != self.failure:
            log.warning("plant %s: %s", self.name, failure, exc_info=None if foreseen else error)
        self.failure = failure
        self._lost.set()
