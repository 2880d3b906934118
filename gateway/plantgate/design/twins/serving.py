"""Serves a loop's own nodes from a twin: each stands for one of the simulator's tags, with the site's scale."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import LoopSpec, PlantSpec, Scale
from plantgate.config.tags import Tag, tags
from plantgate.core.limits.encoding import Encoding, unscale
from plantgate.design.twins.binding import Binding
from plantgate.design.twins.formula_twin import FormulaTwin
from plantgate.design.twins.site_block import SimulatedFaceplate, handshake_tags, permissive_tags, site_block
from plantgate_sim.dcs import Fallback
from plantgate_sim.layouts import Layout, layouts
from plantgate_sim.options import Options, SimulatorError
from plantgate_sim.packed import packed
from plantgate_sim.plants import TWINS
from plantgate_sim.rig import Rig, Unit
from plantgate_sim.rig_tag import RigTag
from plantgate_sim.server import Simulator
from plantgate_sim.tags import CONTROL_PREFIX, Address, rig_tags, settable
from plantgate_sim.twin import Signal

STEPS_IN_AN_INTERVAL = 10  # the gateway's clock is not the twin's, so one step a decision would add dead time

_OUTPUT_TAGS = {
    "": "RemoteSP",
    ".readback": "WorkingSP",
    ".low_limit_node": "LowLimit",
    ".high_limit_node": "HighLimit",
    ".windup_low_node": "WindupLow",
    ".windup_high_node": "WindupHigh",
}


def dcs_options(spec: LoopSpec) -> dict[str, Any]:
    """The simulator's options that make its DCS the one that the loop describes."""
    if spec.handshake is None:
        return {"handshake": False}
    return {"watchdog_s": spec.handshake.watchdog_s, "commit": bool(spec.handshake.commit)}


def site_simulator(binding: Binding, plant: PlantSpec, options: Options) -> Simulator:
    spec, layout = binding.loop.spec, _layout(binding, options)
    twin = binding.start(gain=options.gain, noise=options.noise, seed=options.seed)
    ranges = [Signal(name, output.unit, *output.range) for name, output in spec.outputs.items()]
    unit = Unit(layout, options, twin, ranges, site_block(spec, plant, options))
    rig = Rig(options, [unit])
    own = {tag.name: tag for tag in rig_tags(rig, options)}
    held, faceplate = dict(_held_tags(binding, unit)), SimulatedFaceplate(spec, plant)
    named, forms = {tag.key: tag for tag in tags(spec)}, dict(_forms(spec))
    own |= _switches(spec, layout, own)

    def at_nodes(by_key: Mapping[str, RigTag]) -> dict[Node, RigTag]:
        return {
            parse_node(named[key].node, plant.namespace): _as_named(tag, named[key], *forms.get(key, (None, None)))
            for key, tag in by_key.items()
            if key in named
        }

    # Where the site names one node twice, the later entry is what it shows.
    served = at_nodes({f"inputs.{name}": tag for name, tag in held.items()})
    served |= permissive_tags(spec, plant, unit)
    served |= at_nodes(_outputs(spec, layout, own, [key for key in _OUTPUT_TAGS if key]))
    served |= at_nodes(
        {f"inputs.{name}": own[f"{layout.sensors[name]}.PV"] for name in binding.measured + binding.loads}
    )
    served |= at_nodes(_outputs(spec, layout, own, [""]))
    served |= handshake_tags(spec, plant, rig, unit)
    served |= faceplate.tags
    controls = [tag for name, tag in own.items() if name.startswith(CONTROL_PREFIX)]
    return Simulator(options, rig, [*controls, *held.values(), *faceplate.answers], _variables(served))


def _variables(served: Mapping[Node, RigTag]) -> dict[Address, RigTag]:
    parts: dict[Node, dict[tuple[int | None, int | None], RigTag]] = {}
    for node, tag in served.items():
        parts.setdefault(node.whole, {})[node.element, node.bit] = tag
    return {whole[:3]: packed(str(whole), own) for whole, own in parts.items()}


def _layout(binding: Binding, options: Options) -> Layout:
    """A bundled plant keeps its own fallbacks. Of any other, nothing says what they are."""
    twin, unit, outputs = binding.twin, binding.loop.name.upper(), binding.loop.spec.outputs
    inner = twin.twin if isinstance(twin, FormulaTwin) else twin
    bundled = next((layouts(name, 1)[0] for name, kind in TWINS.items() if type(inner) is kind), None)
    analog = [name for name, output in outputs.items() if not output.values]
    layout = Layout(
        unit,
        sensors={signal.name: f"{unit}.{signal.name}" for signal in (*twin.inputs, *twin.loads)},
        controllers={},
        actuators={name: f"{unit}.{name}" for name in outputs},
        safe_values={name: value for name, value in bundled.safe_values.items() if name in analog} if bundled else {},
        local_pi={name: pi for name, pi in bundled.local_pi.items() if name in analog} if bundled else {},
    )
    if options.fallback != Fallback.HOLD and not (layout.local_pi if options.fallback == Fallback.PI else bundled):
        raise SimulatorError(f"this plant has no fallback {options.fallback}", "Leave out --fallback.")
    return layout


def _held_tags(binding: Binding, unit: Unit) -> Iterator[tuple[str, RigTag]]:
    """Targets, and the inputs that the twin does not simulate. They stay where they are put."""
    spec, values = binding.loop.spec, dict(binding.held)

    def put(name: str, value: float) -> None:
        values[name] = value
        unit.process.targets.update(
            {controlled: value for controlled, target in spec.targets.items() if target == name}
        )

    for name in values:
        if spec.inputs[name].node:
            yield name, settable(name, partial(values.__getitem__, name), partial(put, name))


def _outputs(spec: LoopSpec, layout: Layout, own: Mapping[str, RigTag], keys: list[str]) -> dict[str, RigTag]:
    return {
        f"outputs.{name}{key}": own[f"{layout.actuators[name]}.{_OUTPUT_TAGS[key]}"]
        for name in spec.outputs
        for key in keys
    }


def _switches(spec: LoopSpec, layout: Layout, own: Mapping[str, RigTag]) -> dict[str, RigTag]:
    """A controller holds an output that is only on or off as a Boolean."""
    return {
        tag.name: replace(tag, data_type="Boolean")
        for name, output in spec.outputs.items()
        for key, scale in (("", output.scale), (".readback", output.readback_scale))
        if output.values == (0, 1) and not scale and (tag := own[f"{layout.actuators[name]}.{_OUTPUT_TAGS[key]}"])
    }


def _forms(spec: LoopSpec) -> Iterator[tuple[str, tuple[Scale | None, tuple[float, float]]]]:
    """The scale and the range of each analog node."""
    for name, item in spec.inputs.items():
        yield f"inputs.{name}", (item.scale, item.valid)
    for name, output in spec.outputs.items():
        yield f"outputs.{name}", (output.scale, output.range)
        for key in ("readback", "low_limit_node", "high_limit_node"):
            yield f"outputs.{name}.{key}", (output.readback_scale, output.range)


def _as_named(tag: RigTag, named: Tag, scale: Scale | None, ends: tuple[float, float] | None) -> RigTag:
    if ends is None:
        return tag
    shown = replace(tag, signal=Signal(tag.name, named.unit, *(scale.raw if scale else ends)) if named.unit else None)
    if scale is None:
        return shown
    read, write, encoding = tag.read, tag.write, Encoding("Float", scale)
    return replace(
        shown,
        read=lambda: encoding.raw(value) if math.isfinite(value := read()) else value,
        write=write and (lambda raw: write(unscale(scale, raw))),
    )
