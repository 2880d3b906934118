"""Rules that span the keys of a site file."""

import math
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from graphlib import CycleError
from itertools import pairwise
from typing import NamedTuple

from plantgate.config.derived import formulas_of, sources_of
from plantgate.config.formulas import parse_formula
from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import (
    FaceplateSpec,
    HandshakeSpec,
    InputSpec,
    LoopSpec,
    OnBad,
    OutputSpec,
    PlantSpec,
    Scale,
    ServiceSpec,
    Site,
    Span,
    Watchdog,
    Word,
)
from plantgate_common.problems import BadValueError
from plantgate_common.units import same_unit

_WORD_OF_THE_DCS = ("handshake.in_control", "handshake.permit", "handshake.heartbeat.source")


class Breach(NamedTuple):
    key: str
    cause: str
    remedy: str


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


def service_breaches(service: ServiceSpec) -> Iterator[Breach]:
    if bool(service.tls_certificate) != bool(service.tls_key):
        yield Breach("service", "has only one of tls_certificate and tls_key", "Give both.")
    elif not (service.on_loopback or service.tls_certificate or service.allow_plain_http):
        yield Breach(
            "service.listen",
            f"{service.listen} is beyond this machine, and passwords and tokens would cross the network in clear",
            "Set tls_certificate and tls_key, or allow_plain_http = true behind a proxy that does TLS.",
        )


def plant_breaches(name: str, plant: PlantSpec) -> Iterator[Breach]:
    key = f"plants.{name}"
    if plant.stale_s < 2 * plant.scan_s:
        yield Breach(f"{key}.stale_after_s", "is less than two scans", f"Make it {2 * plant.scan_s:g} or more.")
    if len({endpoint.rstrip("/").lower() for endpoint in plant.endpoints}) < len(plant.endpoints):
        yield Breach(f"{key}.standby_endpoints", "repeats an address", "List each server once, and not the endpoint.")
    passwords = bool(plant.password_env) + bool(plant.password_file)
    if passwords != bool(plant.user):
        remedy = "Give user with one of password_env and password_file, or none of the three."
        yield Breach(f"{key}.user", "does not have exactly one source for its password", remedy)
    if bool(plant.user_certificate) != bool(plant.user_key):
        yield Breach(key, "has only one of user_certificate and user_key", "Give both.")
    if plant.user and plant.user_certificate:
        yield Breach(key, "has both user and user_certificate", "Log in one way: remove the other.")
    if plant.heartbeat and parse_node(plant.heartbeat, plant.namespace).namespace is None:
        yield _no_namespace(f"{key}.heartbeat", plant.heartbeat, name)


def loop_breaches(name: str, loop: LoopSpec, plant: PlantSpec | None) -> Iterator[Breach]:
    """`plant` is None where it has problems of its own."""
    key = f"loops.{name}"
    for input_name, spec in loop.inputs.items():
        yield from _input_breaches(f"{key}.inputs.{input_name}", spec)
    yield from _derived_breaches(f"{key}.inputs", loop)
    for controlled, target in loop.targets.items():
        yield from _target_breaches(f"{key}.inputs.{controlled}.target", loop, controlled, target)
    for output_name, output in loop.outputs.items():
        yield from _output_breaches(f"{key}.outputs.{output_name}", output)
        if output_name in loop.inputs:
            yield Breach(f"{key}.outputs.{output_name}", "has the name of an input", "Rename one of the two.")
        if loop.handshake and parse_node(output.node).overlaps(parse_node(output.readback)):
            remedy = "Name the DCS's working setpoint, which shows what it really follows."
            yield Breach(f"{key}.outputs.{output_name}.readback", "is the node that the gateway writes", remedy)
    if loop.handshake:
        yield from _handshake_breaches(f"{key}.handshake", loop, loop.handshake, plant)
    if loop.faceplate:
        yield from _faceplate_breaches(f"{key}.faceplate", loop, loop.faceplate)
    if loop.objective:
        names = [*loop.inputs, *loop.outputs]
        yield from _formula_breaches(f"{key}.objective.cost_per_hour", loop.objective.cost_per_hour, names)
    if loop.fallback == loop.policy:
        yield Breach(
            f"{key}.fallback", "is the policy itself", "Name a simpler one, such as `plantgate policy tune` writes."
        )
    if loop.max_hold_s and loop.max_hold_s < 2 * loop.interval_s:
        yield Breach(f"{key}.max_hold_s", "is less than two intervals", f"Make it {2 * loop.interval_s:g} or more.")
    for limited, bounds in loop.constraints.limits.items() if loop.constraints else ():
        place = f"{key}.constraints.limits.{limited}"
        if bounds.min is None and bounds.max is None:
            yield Breach(place, "has no limit", "Give min, max or both.")
        elif bounds.min is not None and bounds.max is not None:
            yield from _crossed(place, (bounds.min, bounds.max))
    if plant:
        yield from _timing_breaches(key, loop, plant)
        for tag in tags(loop) if plant.namespace is None else ():
            if parse_node(tag.node).namespace is None:
                yield _no_namespace(f"{key}.{tag.key}", tag.node, loop.plant)


def borrowing_breaches(name: str, loop: LoopSpec, plants: Mapping[str, PlantSpec | None]) -> Iterator[Breach]:
    """A plant is None where it has problems of its own."""
    for input_name, lender in loop.borrowed.items():
        key, node = f"loops.{name}.inputs.{input_name}", loop.inputs[input_name].node
        if lender not in plants:
            yield Breach(f"{key}.plant", f"there is no plant {lender!r:.70}", f"Use one of: {', '.join(plants)}.")
        elif node and (plant := plants[lender]) and parse_node(node, plant.namespace).namespace is None:
            yield _no_namespace(key, node, lender)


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


def notes(site: Site) -> Iterator[str]:
    """What is allowed, but may not be what was meant."""
    if site.rehearsal:
        yield f"this is a REHEARSAL, which reaches no real plant. Its state is in {site.service.state_dir}"
    for name, loop in site.loops.items():
        if not loop.handshake:
            yield f"loop {name} has no handshake, so nothing takes it back if the gateway dies"
        elif not loop.has_watchdog:
            yield f"loop {name} has no watchdog, so nothing takes it back if the gateway dies"
        scan_s = site.plants[loop.plant].scan_s
        if not math.isclose(every_s := math.ceil(round(loop.interval_s / scan_s, 9)) * scan_s, loop.interval_s):
            yield f"loop {name} decides every {every_s:g} s, as its interval_s is not a whole number of scans"
        for key, spec in loop.inputs.items():
            if _or(spec.trip_above, -math.inf) > spec.valid[1] or _or(spec.trip_below, math.inf) < spec.valid[0]:
                yield f"loop {name} has a trip limit on {key} that no valid reading can pass"


def _or(limit: float | None, absent: float) -> float:
    return absent if limit is None else limit


def _server_unit(spec: InputSpec | OutputSpec, scale: Scale | None) -> str | None:
    return spec.server_unit or (None if scale else spec.unit)


def _no_namespace(key: str, node: str, plant: str) -> Breach:
    whole = parse_node(node).whole
    return Breach(key, f"{node} has no namespace", f"Set plants.{plant}.namespace, or write nsu=URI;{whole}.")


def _crossed(key: str, span: Span) -> Iterator[Breach]:
    if span[0] >= span[1]:
        yield Breach(key, f"{span[0]:g} is not below {span[1]:g}", "Put the lower limit first.")


def _scale_breaches(key: str, scale: Scale | None) -> Iterator[Breach]:
    if scale:
        yield from _crossed(f"{key}.raw", scale.raw)
        yield from _crossed(f"{key}.value", scale.value)


def _input_breaches(key: str, spec: InputSpec) -> Iterator[Breach]:
    crossed = list(_crossed(f"{key}.valid", spec.valid))
    yield from crossed
    yield from _scale_breaches(f"{key}.scale", spec.scale)
    if spec.plant is not None and not spec.node:
        yield Breach(f"{key}.plant", "says where a node is, and the input has none", "Remove it.")
    if spec.on_bad:
        yield from _on_bad_breaches(f"{key}.on_bad", spec, spec.on_bad)
    if [spec.node, spec.initial, spec.formula].count(None) != 2:
        remedy = "Give node to read it from the plant, initial to have the gateway hold it, or formula to work it out."
        yield Breach(key, "needs exactly one of node, initial and formula", remedy)
    elif spec.formula and (spec.frozen_after_s or spec.scale):
        yield Breach(key, "is a formula, yet has frozen_after_s or scale", "Put them on the inputs that it uses.")
    elif spec.initial is not None:
        if not crossed and not spec.valid[0] <= spec.initial <= spec.valid[1]:
            yield Breach(f"{key}.initial", f"{spec.initial:g} is outside valid", "Start from a valid value.")
        if spec.initial > _or(spec.trip_above, math.inf) or spec.initial < _or(spec.trip_below, -math.inf):
            yield Breach(f"{key}.initial", f"{spec.initial:g} is past its trip limit", "Start from a safe value.")
        if spec.frozen_after_s or spec.scale:
            yield Breach(key, "is held by the gateway, yet has frozen_after_s or scale", "Remove them.")
    if spec.trip_below is not None and spec.trip_above is not None and spec.trip_below >= spec.trip_above:
        yield Breach(f"{key}.trip_below", "is not below trip_above", "Swap them.")


def _on_bad_breaches(key: str, spec: InputSpec, on_bad: OnBad) -> Iterator[Breach]:
    if on_bad.model_dump(exclude_none=True).keys() not in ({"keep_last_s"}, {"value", "for_s"}):
        remedy = "Write { keep_last_s = 300 }, or { value = 12, for_s = 300 }."
        yield Breach(key, "does not name one substitute and its time", remedy)
    if on_bad.value is not None and not spec.valid[0] <= on_bad.value <= spec.valid[1]:
        yield Breach(f"{key}.value", f"{on_bad.value:g} is outside valid", "State a valid value.")
    if spec.initial is not None:
        yield Breach(key, "is on an input that the gateway holds, which cannot fail", "Remove it.")


def _derived_breaches(key: str, loop: LoopSpec) -> Iterator[Breach]:
    for name, spec in loop.inputs.items():
        if spec.formula:
            yield from _formula_breaches(f"{key}.{name}.formula", spec.formula, [*loop.inputs, *loop.outputs])
        if role := _needs_the_truth(loop, name):
            for source in sorted(sources_of(loop, [name]) & loop.inputs.keys()):
                if loop.inputs[source].on_bad:
                    which = source if source == name else f"{source} feeds {name}, which"
                    cause = f"{which} {role}, and a substitute would hide what it really does"
                    yield Breach(
                        f"{key}.{source}.on_bad", cause, "Remove it: the loop must hold when this input fails."
                    )
    try:
        formulas_of(loop)
    except CycleError as error:
        circle = error.args[1][::-1]
        yield Breach(f"{key}.{circle[0]}.formula", f"goes in a circle: {' uses '.join(circle)}", "Break the circle.")


def _needs_the_truth(loop: LoopSpec, name: str) -> str:
    spec = loop.inputs[name]
    if spec.target:
        return "is controlled"
    if loop.constraints and name in loop.constraints.limits:
        return "is constrained"
    return "" if spec.trip_above is spec.trip_below is None else "has a trip limit"


def _formula_breaches(key: str, text: str, names: Collection[str]) -> Iterator[Breach]:
    try:
        parse_formula(text).check_names(names)
    except BadValueError as error:
        yield Breach(key, error.cause, error.remedy)


def _target_breaches(key: str, loop: LoopSpec, controlled: str, target: str) -> Iterator[Breach]:
    spec, others = loop.inputs[controlled], [name for name in loop.inputs if name != controlled]
    if target not in others:
        remedy = f"Name one of {', '.join(others)}." if others else "Add an input that holds the target, and name it."
        yield Breach(key, f"{target!r:.70} is not another input of the loop", remedy)
    elif spec.initial is not None:
        yield Breach(
            key, f"{controlled} is held by the gateway, so nothing can control it", "Put target on the measurement."
        )
    elif loop.inputs[target].target == controlled:
        yield Breach(key, f"{controlled} and {target} are each other's target", "Put target on the measurement alone.")
    elif not same_unit(spec.unit, unit := loop.inputs[target].unit):
        yield Breach(key, f"{target} is in {unit}, and {controlled} in {spec.unit}", "Give both in one unit.")


def _output_breaches(key: str, spec: OutputSpec) -> Iterator[Breach]:
    yield from _crossed(f"{key}.range", spec.range)
    yield from _scale_breaches(f"{key}.scale", spec.scale)
    if spec.readback_scale != spec.scale:
        yield from _scale_breaches(f"{key}.readback_scale", spec.readback_scale)
    if spec.low_limit_node and spec.low_limit_node == spec.high_limit_node:
        yield Breach(f"{key}.high_limit_node", "is the same node as low_limit_node", "Name the high limit's node.")
    yield from _discrete_breaches(key, spec, spec.values) if spec.values else _continuous_breaches(key, spec)


def _discrete_breaches(key: str, spec: OutputSpec, values: tuple[float, ...]) -> Iterator[Breach]:
    for name, remedy in (
        ("deadband", "Remove it. min_dwell_s limits how often the output changes."),
        ("skip_bands", "Remove it, and list only the values that may be written."),
        ("min_recommended_move", "Remove it: every change of stage is recommended."),
    ):
        if getattr(spec, name):
            yield Breach(f"{key}.{name}", "has no meaning for an output with values", remedy)
    usable = [value for value in values if spec.range[0] <= value <= spec.range[1]]
    if len(usable) < 2 and spec.range[0] < spec.range[1]:
        yield Breach(f"{key}.range", "holds fewer than two of the values", "Widen it, or leave it out.")
    low, high = max(pairwise(values), key=lambda pair: pair[1] - pair[0])
    for name in ("max_move", "max_travel_per_min"):
        if high - low > _or(getattr(spec, name), math.inf) * (1 + 1e-9):
            yield Breach(f"{key}.{name}", f"is too small to go from {low:g} to {high:g}", "Raise it, or leave it out.")
    if (spec.readback_tolerance or 0) >= (half := min(b - a for a, b in pairwise(values)) / 2):
        yield Breach(f"{key}.readback_tolerance", "would take one value for another", f"Keep it under {half:g}.")


def _continuous_breaches(key: str, spec: OutputSpec) -> Iterator[Breach]:
    for name in ("max_stages", "min_dwell_s", "max_starts_per_hour"):
        if getattr(spec, name) is not None:
            yield Breach(f"{key}.{name}", "is for a discrete output", "List the output's values, or remove it.")
    step = min(spec.max_move, spec.max_travel_per_min or spec.max_move)
    for name, size in (("deadband", spec.deadband), ("min_recommended_move", spec.min_recommended_move or 0)):
        if size >= step:
            yield Breach(f"{key}.{name}", f"{size:g} leaves no move within the limit of {step:g}", "Make it smaller.")
    if (spec.readback_tolerance or 0) >= spec.max_move:
        yield Breach(f"{key}.readback_tolerance", "would pass a move that never landed", "Keep it under max_move.")
    below = -math.inf
    for low, high in sorted(spec.skip_bands):
        place, band = f"{key}.skip_bands", f"[{low:g}, {high:g}]"
        yield from _crossed(place, (low, high))
        if low < below:
            yield Breach(place, f"{band} overlaps another band", "Join them into one.")
        if low < spec.range[0] < high and low < spec.range[1] < high:
            yield Breach(place, f"{band} covers the whole range", "Narrow the band.")
        elif spec.range[0] <= low and high <= spec.range[1] and high - low > step:
            remedy = "Allow a larger move, or end the range at the band."
            yield Breach(place, f"{band} is too wide to cross in one move of {step:g}", remedy)
        below = max(below, high)


def _handshake_breaches(key: str, loop: LoopSpec, spec: HandshakeSpec, plant: PlantSpec | None) -> Iterator[Breach]:
    if spec.model_fields_set & {"request", "engage", "release"} not in ({"request"}, {"engage", "release"}):
        remedy = "Give request alone, or engage and release. An empty engage means that the operator switches the mode."
        yield Breach(key, "needs either request, or both engage and release", remedy)
    elif spec.engage and not (spec.release or spec.heartbeat):
        yield Breach(f"{key}.release", "is empty, and there is no watchdog", "Say how the DCS gets the loop back.")
    for name, writes in (("engage", spec.engage), ("release", spec.release)):
        for place, write in enumerate(writes):
            if write.pulse and not write.value:
                yield Breach(
                    f"{key}.{name}.{place}", "is a pulse to its resting value", "Give true, or leave out pulse."
                )
    for tag in spec.mode_tags:
        if tag.engaged == tag.released:
            yield Breach(
                f"{key}.release.{tag.release_at}", "writes what engage does", "Leave it out, or give its value."
            )
    if not (heartbeat := spec.heartbeat):
        return
    key, kind = f"{key}.heartbeat", heartbeat.kind
    for name, owner in (("wrap", Watchdog.COUNTER), ("source", Watchdog.ECHO), ("value", Watchdog.RELOAD)):
        if getattr(heartbeat, name) is not None and kind is not owner:
            yield Breach(f"{key}.{name}", f"has no meaning for a {kind}", f'Remove it, or set kind = "{owner}".')
    if kind is Watchdog.REFRESH:
        if heartbeat.node and parse_node(heartbeat.node) not in [parse_node(o.node) for o in loop.outputs.values()]:
            yield Breach(f"{key}.node", "is no setpoint, and a refresh writes only those", "Remove it.")
    elif not heartbeat.node:
        yield Breach(f"{key}.node", "is missing", f"Name the node that the {kind} is written to.")
    elif kind is Watchdog.ECHO and not heartbeat.source and plant and not plant.heartbeat:
        yield Breach(f"{key}.source", "is missing", "Name the number that the DCS counts.")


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


def _faceplate_breaches(key: str, loop: LoopSpec, spec: FaceplateSpec) -> Iterator[Breach]:
    for name in spec.recommended.keys() - loop.outputs.keys():
        yield Breach(f"{key}.recommended.{name}", "is no output of the loop", f"Use one of: {', '.join(loop.outputs)}.")
    if (spec.approve or spec.reject or spec.recommended) and not spec.recommendation:
        remedy = "Name the tag that shows the open recommendation's number."
        yield Breach(f"{key}.recommendation", "is missing, so nobody could tell which one is open", remedy)


def _timing_breaches(key: str, loop: LoopSpec, plant: PlantSpec) -> Iterator[Breach]:
    handshake = loop.handshake
    for name, seconds, scans in (
        ("interval_s", loop.interval_s, 1),
        ("recommendation_ttl_s", loop.recommendation_ttl_s, 2),
        ("readback_wait_s", loop.readback_wait_s, 1),
        ("handshake.watchdog_s", handshake and handshake.watchdog_s, 3),
        ("engage_timeout_s", handshake and loop.grant_within_s, 3),
    ):
        if seconds and round(seconds / plant.scan_s, 9) < scans:
            cause = f"{seconds:g} s is less than {scans} × scan_s ({plant.scan_s:g} s)"
            yield Breach(f"{key}.{name}", cause, f"Lengthen it, or shorten plants.{loop.plant}.scan_s.")
