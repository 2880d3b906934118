"""Rules that span the keys of a site file."""

import math
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError
from itertools import pairwise
from typing import NamedTuple

from plantgate.config.derived import formulas_of, sources_of
from plantgate.config.formulas import parse_formula
from plantgate.config.handshake import FaceplateSpec, HandshakeSpec, Watchdog
from plantgate.config.nodes import parse_node
from plantgate.config.site import InputSpec, LoopSpec, OnBad, OutputSpec, PlantSpec, Scale, ServiceSpec, Site
from plantgate.config.tags import tags
from plantgate.config.values import Span
from plantgate_common.problems import BadValueError
from plantgate_common.units import same_unit


class Breach(NamedTuple):
    key: str
    cause: str
    remedy: str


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
        for name in (name for name, output in loop.outputs.items() if parse_node(output.node).bit is not None):
            cause = f"cannot refresh {name}, since a bit is written only when it changes"
            yield Breach(f"{key}.kind", cause, "Use another kind of heartbeat, or give the output a Boolean node.")
    elif not heartbeat.node:
        yield Breach(f"{key}.node", "is missing", f"Name the node that the {kind} is written to.")
    elif kind is Watchdog.ECHO and not heartbeat.source and plant and not plant.heartbeat:
        yield Breach(f"{key}.source", "is missing", "Name the number that the DCS counts.")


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
