"""Rules that span loops: who may write which node, and which nodes only the DCS may write."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from plantgate.config.nodes import Node, parse_node
from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec, PlantSpec
from plantgate.config.tags import Use, tags

_WORD_OF_THE_DCS = ("handshake.in_control", "handshake.permit", "handshake.heartbeat.source")


class _Claim(NamedTuple):
    key: str
    node: Node
    plant: str

    def beside(self, other: Node, verb: str) -> str:
        return f"as {self.key} does" if other == self.node else f"and {self.key} {verb} {self.node}, which overlaps it"


class _Claims:
    """Who has named which part of each variable of each server."""

    def __init__(self) -> None:
        self._by_variable: dict[tuple[str, Node], dict[int | None, list[_Claim]]] = {}  # and then by element

    def add(self, server: str, claim: _Claim) -> None:
        self._by_variable.setdefault((server, claim.node.whole), {}).setdefault(claim.node.element, []).append(claim)

    def overlapping(self, server: str, node: Node) -> _Claim | None:
        return next((claim for claim in self._near(server, node) if claim.node.overlaps(node)), None)

    def same_word_elsewhere(self, server: str, claim: _Claim) -> _Claim | None:
        return next((other for other in self._near(server, claim.node) if other.plant != claim.plant), None)

    def _near(self, server: str, node: Node) -> Iterator[_Claim]:
        elements = self._by_variable.get((server, node.whole), {})
        for element in elements if node.element is None else (None, node.element):
            yield from elements.get(element, ())


def shared_writes(loops: Mapping[str, LoopSpec], plants: Mapping[str, PlantSpec]) -> Iterator[Breach]:
    """No node has two writers or confirms two, and the gateway never writes what it takes as the DCS's word."""
    writers, confirmers = _Claims(), _Claims()
    system: dict[str, str] = {}  # servers in front of one plant all go by one address
    for each in plants.values():
        addresses = [endpoint.rstrip("/") for endpoint in each.endpoints]
        joined = {system.get(address, address) for address in addresses}
        system |= dict.fromkeys([*addresses, *(at for at in system if system[at] in joined)], min(joined))
    witnesses = [(plant, f"plants.{name}.heartbeat", plant.heartbeat) for name, plant in plants.items()]
    watchdogs: dict[tuple[str, Node], str] = {}
    for name, loop in loops.items():
        if not (plant := plants.get(loop.plant)):
            continue
        own_modes = {write.node for write in loop.handshake.writes} if loop.handshake else set()
        for tag in tags(loop):
            key, server = f"loops.{name}.{tag.key}", system[plant.endpoint.rstrip("/")]
            # Some blocks have one tag for their mode, which the gateway and the DCS both write.
            two_way = tag.node in own_modes and loop.handshake and not loop.handshake.request
            if tag.use is Use.READ_ANSWER or (tag.key.startswith(_WORD_OF_THE_DCS) and not two_way):
                witnesses.append((plant, key, tag.node))
            if tag.use is Use.WRITE_BEAT:
                sharer = watchdogs.setdefault((loop.plant, parse_node(tag.node, plant.namespace)), name)
                if sharer != name:
                    yield from _sharing_breaches(name, loop, sharer, loops[sharer])
                    continue
            if tag.use.writes or tag.use is Use.READ_ANSWER or tag.key.endswith((".readback", "handshake.in_control")):
                claim = _Claim(key, parse_node(tag.node, plant.namespace), loop.plant)
                verb, users = ("writes", writers) if tag.use.writes else ("relies on", confirmers)
                if first := users.overlapping(server, claim.node):
                    yield Breach(key, f"{verb} {tag.node}, {first.beside(claim.node, verb)}", "Give each its own node.")
                elif tag.use.writes and (first := writers.same_word_elsewhere(server, claim)):
                    cause = f"writes {tag.node}, and {first.key} writes that word through the plant {first.plant}"
                    yield Breach(key, cause, "Put both loops on one plant, so that their writes take turns.")
                users.add(server, claim)
    for plant, key, node in witnesses:
        server = system[plant.endpoint.rstrip("/")]
        if node and (writer := writers.overlapping(server, parse_node(node, plant.namespace))):
            yield Breach(key, f"reads {node}, which {writer.key} writes", "Name a node that only the DCS writes.")


def _sharing_breaches(name: str, loop: LoopSpec, other_name: str, other: LoopSpec) -> Iterator[Breach]:
    one, two = loop.handshake, other.handshake
    if not (one and two and one.heartbeat and two.heartbeat):
        return
    key, cause = f"loops.{name}.handshake.heartbeat", f"shares its watchdog with loop {other_name}"
    if (one.heartbeat.model_dump(exclude={"node"}), one.watchdog_s) != (
        two.heartbeat.model_dump(exclude={"node"}),
        two.watchdog_s,
    ):
        yield Breach(key, f"{cause}, and describes it differently", "Give both the same heartbeat and watchdog_s.")
    if not (one.release and two.release):
        remedy = "Give each loop a release, or a watchdog of its own."
        yield Breach(key, f"{cause}, so a loop with an empty release could never be handed back", remedy)
