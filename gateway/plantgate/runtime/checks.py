"""Hold the site file against what the server says of its nodes. `check` does this once, and `run` at every connect."""

import math
from collections.abc import Iterator, Sequence

from plantgate.config.handshake import HEARTBEAT_WRAP, HeartbeatSpec, Watchdog
from plantgate.config.nodes import named
from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec, OutputSpec, PlantSpec
from plantgate.config.tags import Tag, Use, tags
from plantgate.config.values import Word
from plantgate.core.limits.encoding import INTEGERS, NUMBERS, Encoding
from plantgate.core.sensing.words import same_text, shown
from plantgate.core.setup import stage_rounding
from plantgate.runtime.ports import TEXTS, NodeFacts
from plantgate.runtime.wiring import LoopWiring
from plantgate_common.units import same_unit

_FLAGS = NUMBERS | {"Boolean"}
_ON_OR_OFF = (frozenset({"Boolean", *INTEGERS}), "a Boolean node, or an integer one that holds only 0 and 1")
_STATE = (_FLAGS | TEXTS, "a Boolean, a number, an enumeration or text")
_COUNTING = (
    NUMBERS - {name for name, (_, high) in INTEGERS.items() if high < HEARTBEAT_WRAP - 1},
    "a node that holds 0 to 32767, such as an Int16",
)
_RANGES = INTEGERS | {"Boolean": (0, 1)}
_USABLE = {
    Use.READ_MEASUREMENT: (_FLAGS, "a numeric node"),
    Use.READ_NUMBER: (_FLAGS, "a numeric node"),
    Use.READ_FLAG: (_FLAGS, "a Boolean or numeric node"),
    Use.WRITE_NUMBER: (NUMBERS, "a Float, Double or integer node"),
    Use.WRITE_STAGE: (_FLAGS, "a Boolean or numeric node"),
    Use.READ_GRANT: _ON_OR_OFF,
    Use.WRITE_FLAG: _ON_OR_OFF,
    Use.READ_STATE: _STATE,
    Use.WRITE_STATE: (_FLAGS | {"String"}, _STATE[1]),
    Use.WRITE_BEAT: (_FLAGS, "a Boolean or numeric node"),
    Use.WRITE_COUNTER: _COUNTING,
    Use.READ_ANSWER: _COUNTING,
    Use.WRITE_CODE: (NUMBERS, "a numeric node"),
    Use.WRITE_SHOWN: (_FLAGS, "a numeric node"),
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
        if (shown_at := wiring.places.get(key := f"faceplate.recommended.{output_name}")) is not None:
            breaches += _rounding_breaches(f"loops.{name}.{key}", output, data_type, facts[shown_at].data_type)
    if (handshake := loop.handshake) and handshake.heartbeat and wiring.heartbeat is not None and not breaches:
        types = facts[wiring.heartbeat].data_type, facts[wiring.heartbeat_read or 0].data_type
        key = f"loops.{name}.handshake.heartbeat"
        breaches += _beat_breaches(key, handshake.heartbeat, handshake.watchdog_s, *types)
    return breaches


def heartbeat_type(wiring: LoopWiring, facts: Sequence[NodeFacts]) -> str:
    return "Int16" if wiring.heartbeat is None else facts[wiring.heartbeat].data_type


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
    elif impossible := next(filter(None, (_impossible(word, facts) for word in tag.words)), None):
        yield Breach(key, f"{node} {impossible[0]}", impossible[1])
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


def _impossible(word: Word, facts: NodeFacts) -> tuple[str, str] | None:
    """Why the node can never hold this, and the remedy."""
    if facts.data_type in TEXTS:
        return None if isinstance(word, str) else (f"holds text, and not {shown(word)}", "Put the value in quotes.")
    if not isinstance(word, str):
        cause = f"is of type {facts.data_type}, which cannot hold {shown(word)}"
        return None if _holds(facts.data_type, word) else (cause, "Look the value up in the DCS's manual.")
    if any(same_text(word, name) for _, name in facts.names):
        return None
    names = ", ".join(name for _, name in facts.names)
    remedy = f"Use one of: {names:.300}." if names else "The server gives its numbers no names, so give the number."
    return f"has no state {shown(word)}", remedy


def _holds(data_type: str, value: float) -> bool:
    bounds = _RANGES.get(data_type)
    return not bounds or (value % 1 == 0 and bounds[0] <= value <= bounds[1])


def _rounding_breaches(key: str, output: OutputSpec, written_as: str, shown_as: str) -> Iterator[Breach]:
    """The operator must see the very value that is then written."""
    whole = output.values or (output.range if written_as in INTEGERS and not output.scale else (0.5,))
    if not all(_holds(shown_as, value) for value in whole):
        yield Breach(key, f"is of type {shown_as}, which cannot show every value of the output", "Use a Float.")


def _beat_breaches(key: str, spec: HeartbeatSpec, watchdog_s: float, data_type: str, source: str) -> Iterator[Breach]:
    extremes = {
        Watchdog.COUNTER: ((spec.wrap or 1) - 1,),
        Watchdog.RELOAD: (spec.value or math.ceil(watchdog_s),),
        Watchdog.ECHO: _RANGES.get(source, (0.5,)),
    }
    # The counts of a DCS start at 0, so an unsigned node can echo a signed one.
    if not all(_holds(data_type, value) for value in extremes.get(spec.kind, ()) if value >= 0):
        cause = f"{named(spec.node or '')} is of type {data_type}, which cannot hold every value of this {spec.kind}"
        yield Breach(key, cause, "Use a wider node, or check wrap, value and source.")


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
