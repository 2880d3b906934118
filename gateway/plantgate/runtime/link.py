"""Keeps one plant's link up, beside the scan and never in its way."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress

from plantgate.core.records import Reading
from plantgate.runtime.ports import LinkError, NodeFacts, Plant
from plantgate.runtime.wiring import Wiring

log = logging.getLogger("plantgate")

FIRST_RETRY_S, LAST_RETRY_S = 0.1, 3.0
RECHECK_S = 5.0


class Link:
    def __init__(self, name: str, plant: Plant, wiring: Wiring) -> None:
        self.name, self.plant, self._wiring = name, plant, wiring
        self.failure = "not connected yet"  # empty while the link is up
        self.connects = 0
        self.facts: Sequence[NodeFacts] = ()  # replaced whole, never changed in place
        self.suspects: Collection[int] = ()  # nodes of loops that failed their checks
        self._lost = asyncio.Event()

    async def keep_up(self) -> None:
        """Runs until cancelled."""
        delay_s = FIRST_RETRY_S
        while True:
            try:
                self.facts = await self.plant.connect(self._wiring.nodes, self._wiring.polled)
                self._lost.clear()
                self.failure, self.connects = "", self.connects + 1
                log.info("plant %s: connected", self.name)
                while await self._stays_up(RECHECK_S):
                    delay_s = FIRST_RETRY_S
                    await self._recheck()
            except Exception as error:
                self._fail(error)
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, LAST_RETRY_S)

    async def read(self) -> Sequence[Reading] | None:
        if not self.failure:
            try:
                return await self.plant.read()
            except Exception as error:
                self._fail(error)
        return None

    async def write(self, values: Sequence[tuple[int, float]]) -> Sequence[str] | None:
        """None if nobody can tell what landed."""
        try:
            return await self.plant.write(values)
        except Exception as error:
            self._fail(error)
            return None

    async def _stays_up(self, for_s: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(for_s):  # on Python 3.11, wait_for can swallow a cancellation
                await self._lost.wait()
        return not self.failure

    async def _recheck(self) -> None:
        """So that a tag mended on the server comes into use without a restart."""
        if not (places := sorted(self.suspects)):
            return
        fresh = dict(zip(places, await self.plant.describe(places), strict=True))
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
