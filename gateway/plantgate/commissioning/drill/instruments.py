"""The drill's two instruments: a switch in the gateway's link, and a second session that watches the DCS."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from plantgate.config.nodes import Node
from plantgate.core.records import Reading
from plantgate.opcua.redundancy import LivePlant
from plantgate.runtime.ports import LinkError, NodeFacts, Polled, Raw, ServerView, Staged
from plantgate.runtime.wiring import Wiring, scaled

SILENCED = "the drill has silenced the gateway"
WATCH_PERIOD_S = 0.05


class SwitchedPlant:
    """While it is off, the gateway finds its link down, and nothing of the gateway's reaches the plant."""

    def __init__(self, plant: LivePlant) -> None:
        self.plant = plant
        self.on = asyncio.Event()
        self.on.set()
        self.last_write_at = 0.0
        self._writing = asyncio.Lock()

    @property
    def max_writes(self) -> int:
        return self.plant.max_writes

    def certificate_expiry(self) -> Mapping[str, float]:
        return self.plant.certificate_expiry()

    def servers(self) -> Sequence[ServerView]:
        return self.plant.servers()

    async def switch_off(self) -> None:
        """Between two writes, so that the time of the last heartbeat is known."""
        async with self._writing:
            self.on.clear()

    async def connect(self, nodes: Sequence[Node], polled: Polled | None = None) -> Sequence[NodeFacts]:
        await self.on.wait()
        return await self.plant.connect(nodes, polled)

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        return await self._live().describe(places)

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        return await self._live().stage(nodes, polled)

    def set_timeout(self, timeout_s: float) -> None:
        self.plant.set_timeout(timeout_s)

    async def read(self) -> Sequence[Raw]:
        try:
            return await self._live().read()
        except LinkError:
            self._live()  # a read that the drill cut short is the drill's doing too
            raise

    async def read_one(self, place: int) -> Raw:
        return await self._live().read_one(place)

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str]:
        async with self._writing:
            statuses = await self._live().write(values)
            self.last_write_at = time.monotonic()
            return statuses

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        return await self._live().landed(values, within_s)

    async def close(self) -> None:
        await self.plant.close()

    def _live(self) -> LivePlant:
        if not self.on.is_set():
            raise LinkError(SILENCED)
        return self.plant


class Sight(NamedTuple):
    at: float  # monotonic
    in_control: Reading | None
    request: Reading
    working: tuple[Reading, ...]  # each output's read-back


class Witness:
    """What the drill reports is what the DCS showed here, not what the gateway believed."""

    def __init__(self, plant: LivePlant, wiring: Wiring, held: Mapping[str, float]) -> None:
        self.sights: list[Sight] = []
        self._plant, self._nodes, self._held = plant, wiring.nodes, held
        (self._loop,) = wiring.loops.values()

    async def connect(self) -> None:
        await self._plant.connect(self._nodes)

    async def close(self) -> None:
        await self._plant.close()

    async def look(self) -> Sight:
        readings = await self._plant.read()
        sensed = self._loop.sense(readings, self._held)
        request = scaled(readings[self._loop.places["handshake.request"]])
        self.sights.append(
            Sight(time.monotonic(), scaled(sensed.in_control[0]), request, tuple(o.readback for o in sensed.outputs))
        )
        return self.sights[-1]

    async def until(self, condition: Callable[[Sight], object], within_s: float) -> Sight | None:
        deadline = time.monotonic() + within_s
        while True:
            last_look = time.monotonic() >= deadline  # an answer that was slow to arrive may be older than it seems
            if condition(sight := await self.look()):
                return sight
            if last_look:
                return None
            await asyncio.sleep(WATCH_PERIOD_S)

    async def clear_request(self) -> None:
        """A hand-back, for a DCS that has left the request standing."""
        with suppress(LinkError):
            if (await self.look()).request == 1:
                await self._plant.write([(self._loop.places["handshake.request"], 0.0)])
