"""Which node is which: one list of nodes for a plant, and each loop's places in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from plantgate.config.handshake import Watchdog
from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import LoopSpec, PlantSpec, Scale, Site
from plantgate.config.tags import Tag, Use, input_tags, tags
from plantgate.config.values import Word
from plantgate.core.limits.encoding import unscale
from plantgate.core.records import Feedback, Reading, Scan, Text, Writes
from plantgate.core.sensing.words import same_text
from plantgate.core.setup import Setup
from plantgate.runtime.ports import WRONG_TYPE, NodeFacts, Poll, Raw

NOT_READ = "BadNoCommunication"
PLANT_HEARTBEAT = 0  # its place

Write = tuple[int, float | str]
"""A node's place, and a value that its type can hold."""


class Sensed(NamedTuple):
    """One loop's share of a read, in plant units."""

    inputs: tuple[Reading, ...]
    outputs: tuple[Feedback, ...]
    permissives: tuple[Raw, ...]
    in_control: tuple[Raw, ...]
    heartbeat: Reading | None
    modes: tuple[Raw, ...]
    permit: Raw | None


class LoopWiring:
    def __init__(self, spec: LoopSpec, places: Mapping[str, int], place_of: Callable[[str], int]) -> None:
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
        self._names: dict[int, dict[float, str]] = {}
        self.heartbeat, self.commit = places.get("handshake.heartbeat"), places.get("handshake.commit")
        self.heartbeat_read: int | None = None
        self._permit = places.get("handshake.permit")
        self._commands: list[tuple[int, Word]] = []
        self._in_control: list[int] = []
        self._modes: list[int] = []
        if handshake := spec.handshake:
            self._commands = [(place_of(write.node), write.value) for write in handshake.writes]
            self._in_control = [place_of(test.node) for test in handshake.in_control]
            self._modes = [place_of(tag.node) for tag in handshake.mode_tags]
            kind = handshake.heartbeat and handshake.heartbeat.kind
            if kind is Watchdog.ECHO:
                self.heartbeat_read = places.get("handshake.heartbeat.source", PLANT_HEARTBEAT)
            elif kind is not Watchdog.RELOAD:
                self.heartbeat_read = self.heartbeat

    def sense(self, readings: Sequence[Raw], held: Mapping[str, Reading]) -> Sensed:
        """`held` has the inputs that this plant does not give."""
        inputs: tuple[Reading, ...] = ()
        for name, at, scale in self._inputs:
            inputs += (held.get(name, NOT_READ) if at is None else scaled(readings[at], scale),)
        outputs: tuple[Feedback, ...] = ()
        for at, scale, extras in self._outputs:
            feedback = Feedback(scaled(readings[at], scale))
            if extras:
                feedback = replace(feedback, **{field: scaled(readings[place], by) for field, place, by in extras})
            outputs += (feedback,)
        states = self._named_states if self._names else _states
        return Sensed(
            inputs,
            outputs,
            states(readings, self._permissives),
            states(readings, self._in_control),
            None if self.heartbeat_read is None else scaled(readings[self.heartbeat_read]),
            states(readings, self._modes),
            None if self._permit is None else states(readings, [self._permit])[0],
        )

    def learn(self, facts: Sequence[NodeFacts]) -> None:
        """The names that the server gives to the numbers of its enumerations."""
        self._names = {at: dict(facts[at].names) for at in self.places.values() if facts[at].names}

    def raw_writes(self, setup: Setup, writes: Writes) -> list[Write]:
        """All but the steps of the handshake, which come after these have landed."""
        raw: list[Write] = []
        if setpoints := writes.setpoints or writes.refresh:
            for at, output, value in zip(self._setpoints, setup.outputs, setpoints, strict=True):
                raw.append((at, output.encoding.raw(value)))
        if writes.heartbeat is not None and self.heartbeat is not None:
            raw.append((self.heartbeat, float(writes.heartbeat)))
        for place in writes.resets:
            at, word = self._commands[place]
            raw.append((at, "" if isinstance(word, str) and at not in self._names else 0.0))
        return raw

    def raw_step(self, place: int) -> Write:
        at, word = self._commands[place]
        if not isinstance(word, str):
            return at, float(word)
        return at, next((float(n) for n, name in self._names.get(at, {}).items() if same_text(word, name)), word)

    def grounds_for_release(self, scan: Scan) -> list[Write]:
        """What the scan read of who has the loop."""
        seen = zip(self._in_control + self._modes, scan.in_control + scan.modes, strict=True)
        return [(at, unnamed(reading)) for at, reading in seen if not isinstance(reading, str)]

    def _named_states(self, readings: Sequence[Raw], places: Sequence[int]) -> tuple[Raw, ...]:
        def named(reading: Raw, names: Mapping[float, str]) -> Raw:
            return Text(names[reading], reading) if isinstance(reading, float) and reading in names else reading

        return tuple([named(readings[at], self._names.get(at, {})) for at in places])


def _states(readings: Sequence[Raw], places: Sequence[int]) -> tuple[Raw, ...]:
    return tuple(map(readings.__getitem__, places)) if places else ()


def unnamed(reading: float | Text) -> float | str:
    if isinstance(reading, Text):
        return reading.text if reading.number is None else reading.number
    return reading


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
        polled = [(tag, node) for _, tag, node in named if tag.read_back or not tag.use.writes]
        read = [node for tag, node in polled if tag.use is not Use.WRITE_FLAG]
        self._read = frozenset(heartbeat + read)
        self._measured = frozenset(node for _, tag, node in named if tag.use is Use.READ_MEASUREMENT)
        self._requests = frozenset(node for tag, node in polled if tag.use is Use.WRITE_FLAG)
        self.nodes: list[Node] = list(dict.fromkeys(heartbeat + [node for _, _, node in named]))
        self.heartbeat = PLANT_HEARTBEAT if heartbeat else None

        place_of = {node: place for place, node in enumerate(self.nodes)}
        places: dict[str, dict[str, int]] = {name: {} for name in loops}
        for name, tag, node in named[:own]:
            places[name][tag.key] = place_of[node]
        self.loops = {
            name: LoopWiring(loop, places[name], lambda node: place_of[parse_node(node, plant.namespace)])
            for name, loop in loops.items()
        }
        self.lent = {key: (tag, place_of[node]) for key, (tag, node) in loans.items()}

    @classmethod
    def of(cls, site: Site, plant: str) -> Self:
        own = {name: loop for name, loop in site.loops.items() if loop.plant == plant}
        others = [(name, loop) for name, loop in site.loops.items() if name not in own]
        lent = {(name, key): tag for name, loop in others for key, tag in input_tags(loop, plant).items()}
        return cls(site.plants[plant], own, lent)

    def learn(self, facts: Sequence[NodeFacts]) -> None:
        for loop in self.loops.values():
            loop.learn(facts)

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
