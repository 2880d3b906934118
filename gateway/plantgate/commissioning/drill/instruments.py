"""The drill's two instruments: a switch in the gateway's link, and a second session that watches the DCS."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from plantgate.commissioning.drill.modes import standing
from plantgate.config.handshake import ModeTag
from plantgate.config.nodes import Node
from plantgate.config.site import LoopSpec, PlantSpec
from plantgate.core.authority import watchdog
from plantgate.core.authority.grant import is_granted, still_ours
from plantgate.core.authority.handshake import PULSE_S
from plantgate.core.records import Scan, Text, Writes
from plantgate.core.setup import Setup
from plantgate.core.state import Handshake
from plantgate.opcua.redundancy import LivePlant
from plantgate.runtime.ports import ACCEPTED, LinkError, NodeFacts, Poll, Polled, Raw, ServerView, Staged
from plantgate.runtime.wiring import Wiring, Write, unnamed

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
        with self._live() as plant:
            return await plant.describe(places)

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        with self._live() as plant:
            return await plant.stage(nodes, polled)

    def set_timeout(self, timeout_s: float) -> None:
        self.plant.set_timeout(timeout_s)

    async def read(self) -> Sequence[Raw]:
        with self._live() as plant:
            return await plant.read()

    async def read_one(self, place: int) -> Raw:
        with self._live() as plant:
            return await plant.read_one(place)

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str]:
        async with self._writing:
            with self._live() as plant:
                statuses = await plant.write(values)
            self.last_write_at = time.monotonic()
            return statuses

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        with self._live() as plant:
            return await plant.landed(values, within_s)

    async def close(self) -> None:
        await self.plant.close()

    @contextmanager
    def _live(self) -> Iterator[LivePlant]:
        """A request that the drill cuts short is the drill's doing too."""
        if not self.on.is_set():
            raise LinkError(SILENCED)
        try:
            yield self.plant
        except LinkError:
            if self.on.is_set():
                raise
            raise LinkError(SILENCED) from None


class Sight(NamedTuple):
    scan: Scan  # its time is monotonic
    in_control: bool | None  # None if that cannot be read
    stirred: tuple[str, ...]  # the other loops on the watchdog that are in remote, or ask for it

    @property
    def at(self) -> float:
        return self.scan.now


class Witness:
    """What the drill reports is what the DCS showed here, not what the gateway believed."""

    def __init__(
        self, plant: LivePlant, spec: PlantSpec, name: str, loops: Mapping[str, LoopSpec], held: Mapping[str, float]
    ) -> None:
        """`loops` has the named one, and those that share its watchdog."""
        self.sights: list[Sight] = []
        self._plant, self._name, self._held = plant, name, held
        self._wiring = Wiring(spec, loops)
        self._loop = self._wiring.loops[name]
        self._handshakes = {name: loop.handshake for name, loop in loops.items() if loop.handshake}

    async def connect(self) -> None:
        watched = {self._wiring.heartbeat, *self._loop.places.values()}
        for loop in self._wiring.loops.values():
            watched.update(place for key, place in loop.places.items() if key.startswith("handshake."))
        facts = await self._plant.connect(
            self._wiring.nodes, lambda place, _: Poll.ANY_GOOD if place in watched else Poll.NEVER
        )
        self._wiring.learn(facts)

    async def close(self) -> None:
        await self._plant.close()

    async def look(self) -> Sight:
        readings, now = await self._plant.read(), time.monotonic()
        scans = {name: Scan(now, 0, *loop.sense(readings, self._held)) for name, loop in self._wiring.loops.items()}
        own = scans.pop(self._name)
        stirred = [
            name
            for name, scan in scans.items()
            if is_granted(self._handshakes[name], scan.in_control) is not False
            or standing(self._handshakes[name], scan)
        ]
        self.sights.append(Sight(own, is_granted(self._handshakes[self._name], own.in_control), tuple(stirred)))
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

    async def beat(self, setup: Setup, last: Handshake, for_s: float) -> bool:
        """Go on with the gateway's heartbeat, and ask for nothing. Returns whether the block went to remote."""
        heartbeat, deadline = last.heartbeat, time.monotonic() + for_s
        sight = await self.look()
        while not sight.in_control and sight.at < deadline:
            heartbeat = watchdog.step(setup, heartbeat, sight.scan)
            value, refresh = watchdog.signal(setup, heartbeat, last.following, sight.scan)
            await self._write(self._loop.raw_writes(setup, Writes(value, refresh=refresh)))
            sight = await self.until(lambda sight: sight.in_control, setup.scan_s) or self.sights[-1]
        return bool(sight.in_control)

    async def release(self, setup: Setup) -> None:
        """A hand-back with no gateway, by the gateway's own rule for what is still its to write."""
        spec = self._handshakes[self._name]
        places = still_ours(spec, Handshake(steps=len(spec.engage)), (await self.look()).scan)
        for place in places:
            await self._write([self._loop.raw_step(place)])
        if pulses := tuple(place for place in places if place in spec.pulses):
            await asyncio.sleep(max(PULSE_S, setup.scan_s))
            await self._write(self._loop.raw_writes(setup, Writes(resets=pulses)))

    async def put(self, tag: ModeTag, reading: float | Text) -> None:
        place, _ = self._loop.raw_step(tag.engage_at)
        await self._write([(place, unnamed(reading))])

    async def _write(self, values: Sequence[Write]) -> None:
        for (place, _), status in zip(values, await self._plant.write(values), strict=True):
            if status and status not in ACCEPTED:
                raise LinkError(f"The server refused the drill's write to {self._wiring.nodes[place]} ({status}).")
