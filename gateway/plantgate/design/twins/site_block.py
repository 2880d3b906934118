"""A loop's handshake, permissives and faceplate as tags of the simulator, each under the node that the site names."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from plantgate.config.handshake import HEARTBEAT_WRAP, HandshakeSpec, TagTest, TagWrite, Watchdog
from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import LoopSpec, PlantSpec
from plantgate.config.tags import Tag, Use, tags
from plantgate_sim.blocks import watchdogs
from plantgate_sim.blocks.listed import ListedBlock, ListedWrite, Lists, unlike
from plantgate_sim.options import Options, SimulatorError
from plantgate_sim.rig import Rig, Unit
from plantgate_sim.rig_tag import DataType, RigTag, Word, shown, type_for, writable
from plantgate_sim.tags import settable

_log = logging.getLogger(__name__)


def site_block(loop: LoopSpec, plant: PlantSpec, options: Options) -> ListedBlock | None:
    """Its tags are named by their node ids."""
    if not (spec := loop.handshake):
        return None
    _refuse_mixed_words(tags(loop), plant)

    def listed(writes: Sequence[TagWrite]) -> list[ListedWrite]:
        return [ListedWrite(str(parse_node(each.node, plant.namespace)), each.value, each.pulse) for each in writes]

    tests = _accepted(spec.in_control, plant), _accepted(loop.permissives, plant)
    lists = Lists(listed(spec.engage), listed(spec.release), *tests)
    watchdog = _watchdog(loop, spec, plant, options.watchdog_s or math.inf)
    return ListedBlock(watchdog, lists, auto_return=options.auto_return)


def permissive_tags(loop: LoopSpec, plant: PlantSpec, unit: Unit) -> Iterator[tuple[Node, RigTag]]:
    """Each holds until the fault `pump-stopped` is switched on."""
    for node, words in _accepted(loop.permissives, plant).items():
        yield parse_node(node), _state(node, words, unit, "running")


def handshake_tags(loop: LoopSpec, plant: PlantSpec, rig: Rig, unit: Unit) -> Iterator[tuple[Node, RigTag]]:
    block, spec = unit.handshake, loop.handshake
    if plant.heartbeat:
        node = parse_node(plant.heartbeat, plant.namespace)
        yield node, _plant_beat(node, plant, rig)
    if not spec:
        return
    if spec.permit:
        node = parse_node(spec.permit.node, plant.namespace)
        yield node, _state("permit", spec.permit.accepted, block, "permit")
    if spec.commit:
        yield parse_node(spec.commit, plant.namespace), writable("commit", "Int16", unit, "commit")
    if (heartbeat := spec.heartbeat) and heartbeat.node and heartbeat.kind is not Watchdog.REFRESH:
        types: dict[Watchdog, DataType] = {Watchdog.TOGGLE: "Boolean", Watchdog.RELOAD: "Double"}
        data_type = types.get(heartbeat.kind, "Int32" if (heartbeat.wrap or 0) > HEARTBEAT_WRAP else "Int16")
        yield parse_node(heartbeat.node, plant.namespace), writable("heartbeat", data_type, block.watchdog, "value")
    if source := _echo_source(spec, plant):
        counts = isinstance(block.watchdog, watchdogs.EchoWatchdog)
        yield source, shown("count", "Int16", block.watchdog, "count") if counts else _plant_beat(source, plant, rig)
    yield from ((parse_node(tag.name), tag) for tag in block.tags())


class SimulatedFaceplate:
    """There is no screen, so each change is logged, and `sim set` gives the operator's answers."""

    def __init__(self, loop: LoopSpec, plant: PlantSpec) -> None:
        self._values: dict[str, float] = {}
        self.tags: dict[Node, RigTag] = {}
        self.answers: list[RigTag] = []
        for named in tags(loop):
            if named.key.startswith("faceplate."):
                self._add(named, parse_node(named.node, plant.namespace))

    def _add(self, named: Tag, node: Node) -> None:
        def read() -> float:
            return self._values.get(named.key, 0)

        def write(value: float) -> None:
            if value != read():
                _log.info("%s = %g", named.key, value)
            self._values[named.key] = value

        self.tags[node] = RigTag(named.key, "Float" if named.use is Use.WRITE_SHOWN else "Int32", read, write)
        if named.use is Use.READ_ANSWER:
            self.answers.append(settable(named.key.removeprefix("faceplate."), read, write))


def _watchdog(loop: LoopSpec, spec: HandshakeSpec, plant: PlantSpec, limit_s: float) -> watchdogs.BlockWatchdog:
    if not spec.heartbeat:
        return watchdogs.BlockWatchdog()
    if spec.heartbeat.kind is Watchdog.REFRESH:
        return watchdogs.RefreshWatchdog(limit_s, loop.outputs)
    if spec.heartbeat.kind is Watchdog.RELOAD:
        return watchdogs.ReloadWatchdog(limit_s, spec.heartbeat.value or math.ceil(spec.watchdog_s))
    source = _echo_source(spec, plant)
    return watchdogs.EchoWatchdog(limit_s) if source and source.bit is None else watchdogs.ChangeWatchdog(limit_s)


def _echo_source(spec: HandshakeSpec, plant: PlantSpec) -> Node | None:
    if spec.heartbeat and spec.heartbeat.kind is Watchdog.ECHO:
        return parse_node(spec.heartbeat.source or plant.heartbeat or "", plant.namespace)
    return None


def _plant_beat(node: Node, plant: PlantSpec, rig: Rig) -> RigTag:
    """A bit flips a little more slowly than the gateway scans, or the gateway could see it stand still."""
    counter = shown("DCS.Heartbeat", "Int16", rig, "heartbeat")
    return counter if node.bit is None else replace(counter, read=lambda: rig.time_s // (1.2 * plant.scan_s) % 2)


def _state(name: str, words: Sequence[Word], owner: object, attribute: str) -> RigTag:
    return RigTag(name, type_for(words), lambda: words[0] if getattr(owner, attribute) else unlike(words, "OFF"))


def _accepted(tests: Iterable[TagTest], plant: PlantSpec) -> dict[str, Sequence[Word]]:
    """For each node, the values that pass all its tests."""
    found: dict[str, Sequence[Word]] = {}
    for test in tests:
        node = str(parse_node(test.node, plant.namespace))
        found[node] = [word for word in found.get(node, test.accepted) if word in test.accepted]
        if not found[node]:
            raise SimulatorError(f"no value of {test.node} passes all its tests", "Give it one test.")
        # An enumeration may be listed by its name and by its number, and a simulated tag has one type.
        found[node] = [word for word in found[node] if isinstance(word, str) == isinstance(found[node][0], str)]
    return found


def _refuse_mixed_words(named: Iterable[Tag], plant: PlantSpec) -> None:
    is_text: dict[Node, bool] = {}
    for tag in named:
        node = parse_node(tag.node, plant.namespace)
        for word in tag.words if tag.use.writes else tag.words[:1]:
            if is_text.setdefault(node, isinstance(word, str)) != isinstance(word, str):
                cause = f"{tag.node} is given both names and numbers, and only the real server knows which is which"
                raise SimulatorError(cause, "To rehearse, use names alone or numbers alone.")
