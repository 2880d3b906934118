"""Every node that a loop names, and what the gateway does with it."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from plantgate.config.handshake import FaceplateSpec, HandshakeSpec, Watchdog
from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import InputSpec, LoopSpec, OutputSpec, Scale
from plantgate.config.values import Word


class Use(Enum):
    """What the gateway does with a node."""

    READ_MEASUREMENT = "a measurement"
    READ_NUMBER = "a number"
    READ_FLAG = "a flag"
    READ_STATE = "a state"
    READ_GRANT = "in_control"
    READ_ANSWER = "an operator's answer"
    WRITE_NUMBER = "a setpoint"
    WRITE_FLAG = "the request"
    WRITE_STATE = "a mode or a command"
    WRITE_BEAT = "a heartbeat"
    WRITE_COUNTER = "a counter"
    WRITE_STAGE = "a discrete setpoint"
    WRITE_CODE = "a code on a screen"
    WRITE_SHOWN = "a value on a screen"

    @property
    def writes(self) -> bool:
        return self.name.startswith("WRITE")


class Tag(NamedTuple):
    key: str  # within the loop
    node: str
    use: Use
    unit: str | None = None  # what the server should give, if it gives one
    words: tuple[Word, ...] = ()  # that it is given, or compared with
    read_back: bool = False  # it is written, and read on every scan too


def input_tags(loop: LoopSpec, plant: str) -> dict[str, Tag]:
    """The inputs that the loop reads from this plant."""
    found = {}
    for name, spec in loop.inputs.items():
        if spec.node and (spec.plant or loop.plant) == plant:
            use = Use.READ_MEASUREMENT if loop.is_measured(name) else Use.READ_NUMBER
            found[name] = Tag(f"inputs.{name}", spec.node, use, _server_unit(spec, spec.scale))
    return found


def tags(loop: LoopSpec) -> Iterator[Tag]:
    """Every node that a loop names on its own plant."""
    yield from input_tags(loop, loop.plant).values()
    for name, out in loop.outputs.items():
        key, unit = f"outputs.{name}", _server_unit(out, out.readback_scale)
        yield Tag(key, out.node, Use.WRITE_STAGE if out.values else Use.WRITE_NUMBER, _server_unit(out, out.scale))
        for suffix, node, use, expected in (
            ("readback", out.readback, Use.READ_NUMBER, unit),
            ("low_limit_node", out.low_limit_node, Use.READ_NUMBER, unit),
            ("high_limit_node", out.high_limit_node, Use.READ_NUMBER, unit),
            ("windup_low_node", out.windup_low_node, Use.READ_FLAG, None),
            ("windup_high_node", out.windup_high_node, Use.READ_FLAG, None),
        ):
            if node:
                yield Tag(f"{key}.{suffix}", node, use, expected)
    for place, permissive in enumerate(loop.permissives):
        yield Tag(f"permissives.{place}", permissive.node, Use.READ_STATE, words=permissive.accepted)
    if loop.handshake:
        yield from _handshake_tags(loop.handshake)
    if loop.faceplate:
        yield from _faceplate_tags(loop.faceplate)


def _handshake_tags(handshake: HandshakeSpec) -> Iterator[Tag]:
    """A node that both lists write is one tag."""
    commands: dict[Node, Tag] = {}
    modes = {parse_node(tag.node) for tag in handshake.mode_tags}
    for name, writes in (("engage", handshake.engage), ("release", handshake.release)):
        for place, write in enumerate(writes):
            key = "handshake.request" if handshake.request else f"handshake.{name}.{place}"
            node = parse_node(write.node)
            tag = commands.get(node) or Tag(key, write.node, Use.WRITE_FLAG, read_back=node in modes)
            use = tag.use if isinstance(write.value, bool) else Use.WRITE_STATE
            commands[node] = tag._replace(use=use, words=(*tag.words, write.value))
    yield from commands.values()
    if (heartbeat := handshake.heartbeat) and heartbeat.node and heartbeat.kind is not Watchdog.REFRESH:
        read_back = heartbeat.kind in (Watchdog.COUNTER, Watchdog.TOGGLE)
        yield Tag("handshake.heartbeat", heartbeat.node, Use.WRITE_BEAT, read_back=read_back)
        if heartbeat.source:
            yield Tag("handshake.heartbeat.source", heartbeat.source, Use.READ_FLAG)
    for place, test in enumerate(handshake.in_control):
        key = "handshake.in_control" if len(handshake.in_control) == 1 else f"handshake.in_control.{place}"
        yield Tag(key, test.node, Use.READ_GRANT if test.is_flag else Use.READ_STATE, words=test.accepted)
    if handshake.permit:
        yield Tag("handshake.permit", handshake.permit.node, Use.READ_STATE, words=handshake.permit.accepted)
    if handshake.commit:
        yield Tag("handshake.commit", handshake.commit, Use.WRITE_COUNTER)


def _faceplate_tags(faceplate: FaceplateSpec) -> Iterator[Tag]:
    for key, node, use in (
        ("mode", faceplate.mode, Use.WRITE_CODE),
        ("condition", faceplate.condition, Use.WRITE_CODE),
        ("recommendation", faceplate.recommendation, Use.WRITE_COUNTER),
        *((f"recommended.{name}", node, Use.WRITE_SHOWN) for name, node in faceplate.recommended.items()),
        ("approve", faceplate.approve, Use.READ_ANSWER),
        ("reject", faceplate.reject, Use.READ_ANSWER),
    ):
        if node:
            yield Tag(f"faceplate.{key}", node, use, read_back=use is not Use.WRITE_SHOWN)


def _server_unit(spec: InputSpec | OutputSpec, scale: Scale | None) -> str | None:
    return spec.server_unit or (None if scale else spec.unit)
