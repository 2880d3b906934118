"""Hold the site file against what the server says of its nodes. `check` does this once, and `run` at every connect."""

from collections.abc import Iterator, Sequence

from plantgate.config.nodes import named
from plantgate.config.rules import Breach, Tag, Use, tags
from plantgate.config.site import LoopSpec, OutputSpec, PlantSpec
from plantgate.core.authority.handshake import HEARTBEAT_WRAP
from plantgate.core.limits.encoding import INTEGERS, NUMBERS, Encoding
from plantgate.core.setup import stage_rounding
from plantgate.runtime.ports import NodeFacts
from plantgate.runtime.wiring import LoopWiring
from plantgate_common.units import same_unit

_FLAGS = NUMBERS | {"Boolean"}
_ON_OR_OFF = (frozenset({"Boolean", *INTEGERS}), "a Boolean node, or an integer one that holds only 0 and 1")
_USABLE = {
    Use.READ_MEASUREMENT: (_FLAGS, "a numeric node"),
    Use.READ_NUMBER: (_FLAGS, "a numeric node"),
    Use.READ_FLAG: (_FLAGS, "a Boolean or numeric node"),
    Use.WRITE_NUMBER: (NUMBERS, "a Float, Double or integer node"),
    Use.WRITE_STAGE: (_FLAGS, "a Boolean or numeric node"),
    Use.READ_GRANT: _ON_OR_OFF,
    Use.WRITE_FLAG: _ON_OR_OFF,
    Use.WRITE_COUNTER: (
        NUMBERS - {name for name, (_, high) in INTEGERS.items() if high < HEARTBEAT_WRAP - 1},
        "a node that holds 0 to 32767, such as an Int16",
    ),
}


def heartbeat_breaches(name: str, plant: PlantSpec, facts: Sequence[NodeFacts]) -> list[Breach]:
    if not plant.heartbeat:
        return []
    return list(tag_breaches(f"plants.{name}.heartbeat", Tag("", plant.heartbeat, Use.READ_FLAG), facts[0], plant))


def node_breaches(
    name: str, loop: LoopSpec, plant: PlantSpec, wiring: LoopWiring, facts: Sequence[NodeFacts]
) -> list[Breach]:
    breaches: list[Breach] = []
    for tag in tags(loop):
        breaches += tag_breaches(f"loops.{name}.{tag.key}", tag, facts[wiring.places[tag.key]], plant)
    for (output_name, output), (data_type, _) in zip(
        loop.outputs.items(), data_types(loop, wiring, facts), strict=True
    ):
        key = f"outputs.{output_name}"
        if output.values:
            node, readback = (facts[wiring.places[each]] for each in (key, f"{key}.readback"))
            breaches += _stage_breaches(f"loops.{name}.{key}", output, node, readback)
        else:
            breaches += _resolution_breaches(f"loops.{name}.{key}", output, data_type)
    return breaches


def data_types(loop: LoopSpec, wiring: LoopWiring, facts: Sequence[NodeFacts]) -> tuple[tuple[str, str], ...]:
    """Of each output's node and read-back. Double stands in where the node failed its check."""

    def of(key: str) -> str:
        data_type = facts[wiring.places[key]].data_type
        return data_type if data_type in NUMBERS else "Double"

    return tuple((of(f"outputs.{name}"), of(f"outputs.{name}.readback")) for name in loop.outputs)


def tag_breaches(key: str, tag: Tag, facts: NodeFacts, plant: PlantSpec) -> Iterator[Breach]:
    node = named(tag.node)
    if facts.cause:
        yield Breach(key, f"{node} {facts.cause}", facts.remedy)
        return
    user = f'user "{plant.user}"' if plant.user else "this client"
    types, wanted = _USABLE[tag.use]
    if not facts.scalar:
        yield Breach(key, f"{node} is an array", 'Name one element, like { id = "s=AI", index = 3 }.')
    if facts.data_type not in types:
        yield Breach(
            key, f"{node} is of type {facts.data_type}, which cannot serve as {tag.use.value}", f"Use {wanted}."
        )
    if not facts.readable:
        yield Breach(key, f"{node} cannot be read by {user}", "Grant read access on the server.")
    if tag.use.writes and not facts.writable:
        yield Breach(key, f"{node} is read-only for {user}", "Grant write access on the server.")
    elif tag.use.writes and facts.only_whole:
        cause = (
            f"{node} cannot be written by itself on this server, and writing the whole array could undo other changes"
        )
        yield Breach(key, cause, "Give this value a variable of its own.")
    if tag.unit is not None and facts.unit and not same_unit(tag.unit, facts.unit):
        remedy = f'Name the right node, or if the two mean the same, set server_unit = "{facts.unit}".'
        yield Breach(key, f"{node} is in {facts.unit} on the server, not {tag.unit}", remedy)


def _stage_breaches(key: str, output: OutputSpec, node: NodeFacts, readback: NodeFacts) -> Iterator[Breach]:
    """The node must hold each value, and the read-back must show it."""
    values = output.values or ()
    for place, name, facts, scale, slack in (
        (key, output.node, node, output.scale, 0),
        (f"{key}.readback", output.readback, readback, output.readback_scale, output.readback_tolerance or 0),
    ):
        if facts.data_type not in _FLAGS:
            continue  # that is a breach already
        flag, slack = facts.data_type == "Boolean", max(slack, stage_rounding(values))
        encoding = Encoding("Byte" if flag else facts.data_type, scale)
        if unfit := [v for v in values if abs(encoding.nearest(v) - v) > slack or (flag and encoding.raw(v) > 1)]:
            cause = f"node {name} ({facts.data_type}) cannot hold the value {unfit[0]:g}"
            yield Breach(place, cause, "List values that it can hold, or set scale if the node holds raw counts.")


def _resolution_breaches(key: str, output: OutputSpec, data_type: str) -> Iterator[Breach]:
    encoding = Encoding(data_type, output.scale)
    lowest, highest = encoding.around(output.range[0])[1], encoding.around(output.range[1])[0]
    node = f"{named(output.node)} ({data_type})"
    if encoding.count > output.max_move:
        cause = f"one count of {node} is {encoding.count:g} {output.unit}, more than max_move"
        yield Breach(key, cause, "Raise max_move, or set scale if the node holds raw counts.")
    elif encoding.count and max(lowest - output.range[0], output.range[1] - highest) > encoding.count:
        cause = f"{node} cannot hold all of the range {output.range[0]:g} to {output.range[1]:g}"
        yield Breach(key, cause, "Narrow the range, or set scale if the node holds raw counts.")
