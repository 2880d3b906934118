"""Which node is which: one list of nodes for a plant, and each loop's places in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from plantgate.config.nodes import Node, parse_node
from plantgate.config.rules import Tag, Use, input_tags, tags
from plantgate.config.site import LoopSpec, PlantSpec, Scale, Site
from plantgate.core.limits.encoding import unscale
from plantgate.core.records import Feedback, Reading, Text, Writes
from plantgate.core.setup import Setup
from plantgate.runtime.ports import WRONG_TYPE, NodeFacts, Poll, Raw

NOT_READ = "BadNoCommunication"


class Sensed(NamedTuple):
    """One loop's share of a read, in plant units."""

    inputs: tuple[Reading, ...]
    outputs: tuple[Feedback, ...]
    permissives: tuple[Reading, ...]
    in_control: Reading | None
    heartbeat: Reading | None
    request: float | None


class LoopWiring:
    def __init__(self, spec: LoopSpec, places: Mapping[str, int]) -> None:
        self.places = places  # by the tag's key
        self._inputs = [(name, places.get(f"inputs.{name}"), given.scale) for name, given in spec.inputs.items()]
        self._outputs = [
            (
                places[f"outputs.{name}.readback"],
                output.readback_scale,
                [
                    (field, at, output.readback_scale if field.endswith("limit") else None)
                    for field in ("low_limit", "high_limit", "windup_low", "windup_high")
                    if (at := places.get(f"outputs.{name}.{field}_node")) is not None
                ],
            )
            for name, output in spec.outputs.items()
        ]
        self._setpoints = [places[f"outputs.{name}"] for name in spec.outputs]
        self._permissives = [places[f"permissives.{place}"] for place in range(len(spec.permissives))]
        self._in_control, self._heartbeat = places.get("handshake.in_control"), places.get("handshake.heartbeat")
        self.commit = places.get("handshake.commit")

    def sense(self, readings: Sequence[Raw], held: Mapping[str, Reading]) -> Sensed:
        """`held` has the inputs that this plant does not give."""
        inputs: tuple[Reading, ...] = ()
        for name, at, scale in self._inputs:
            inputs += (held.get(name, NOT_READ) if at is None else scaled(readings[at], scale),)
        outputs: tuple[Feedback, ...] = ()
        for at, scale, extras in self._outputs:
            more = {field: scaled(readings[place], by) for field, place, by in extras} if extras else {}
            outputs += (Feedback(scaled(readings[at], scale), **more),)
        permissives = tuple([scaled(readings[at]) for at in self._permissives])
        if self._in_control is None or self._heartbeat is None:
            return Sensed(inputs, outputs, permissives, None, None, None)
        request = None if isinstance(read := scaled(readings[self.places["handshake.request"]]), str) else read
        in_control, heartbeat = scaled(readings[self._in_control]), scaled(readings[self._heartbeat])
        return Sensed(inputs, outputs, permissives, in_control, heartbeat, request)

    def raw_writes(self, setup: Setup, writes: Writes) -> list[tuple[int, float]]:
        """Setpoints first and the request last, so that a batch cut short never asks for a stale setpoint."""
        raw = []
        if writes.setpoints:
            for at, output, value in zip(self._setpoints, setup.outputs, writes.setpoints, strict=True):
                raw.append((at, output.encoding.raw(value)))
        if writes.heartbeat is not None:
            raw.append((self.places["handshake.heartbeat"], float(writes.heartbeat)))
        if writes.request is not None:
            raw.append((self.places["handshake.request"], float(writes.request)))
        return raw


class Wiring:
    """A node that several loops name is listed once."""

    def __init__(
        self, plant: PlantSpec, loops: Mapping[str, LoopSpec], lent: Mapping[tuple[str, str], Tag] | None = None
    ) -> None:
        """`lent` has the inputs that the loops of other plants read here, by loop and input."""
        loans = {key: (tag, parse_node(tag.node, plant.namespace)) for key, tag in (lent or {}).items()}
        named = [
            (name, tag, parse_node(tag.node, plant.namespace)) for name, loop in loops.items() for tag in tags(loop)
        ]
        own = len(named)
        named += [(loop, tag, node) for (loop, _), (tag, node) in loans.items()]
        heartbeat = [parse_node(plant.heartbeat, plant.namespace)] if plant.heartbeat else []
        read = [node for _, tag, node in named if not tag.use.writes or tag.key == "handshake.heartbeat"]
        self._read = frozenset(heartbeat + read)
        self._measured = frozenset(node for _, tag, node in named if tag.use is Use.READ_MEASUREMENT)
        self._requests = frozenset(node for _, tag, node in named if tag.use is Use.WRITE_FLAG)
        self.nodes: list[Node] = list(dict.fromkeys(heartbeat + [node for _, _, node in named]))
        self.heartbeat = 0 if heartbeat else None

        place_of = {node: place for place, node in enumerate(self.nodes)}
        places: dict[str, dict[str, int]] = {name: {} for name in loops}
        for name, tag, node in named[:own]:
            places[name][tag.key] = place_of[node]
        self.loops = {name: LoopWiring(loop, places[name]) for name, loop in loops.items()}
        self.lent = {key: (tag, place_of[node]) for key, (tag, node) in loans.items()}

    @classmethod
    def of(cls, site: Site, plant: str) -> Self:
        own = {name: loop for name, loop in site.loops.items() if loop.plant == plant}
        others = [(name, loop) for name, loop in site.loops.items() if name not in own]
        lent = {(name, key): tag for name, loop in others for key, tag in input_tags(loop, plant).items()}
        return cls(site.plants[plant], own, lent)

    def polled(self, place: int, facts: NodeFacts) -> Poll:
        """A node that is only written is not read, unless it is a request that could hold somebody else's value."""
        node = self.nodes[place]
        if node in self._read or (node in self._requests and facts.data_type != "Boolean"):
            return Poll.LIVE if node in self._measured else Poll.ANY_GOOD
        return Poll.NEVER


def scaled(reading: Raw, scale: Scale | None = None) -> Reading:
    """Where a number is wanted, text is a fault."""
    if isinstance(reading, Text):
        return WRONG_TYPE
    return reading if scale is None or isinstance(reading, str) else unscale(scale, reading)
