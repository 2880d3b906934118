"""Joins a twin to a loop of a site, by names and units.

    binding = bind(open_twin(plant), read_loop(site_path, loop_name))
    twin = binding.start(gain=1.25, seed=3)      # or binding.twin.batch(n), reset at binding.setpoints
    ClosedLoop(binding.loop.spec, policy, twin, binding.held, binding.loop.model)

Each of the loop's inputs is then one of `measured`, `loads` or `held`, or else a formula over them.
Show `notes` to the user.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from plantgate.config.derived import formulas_of, sources_of, with_formulas
from plantgate.config.formulas import Formula
from plantgate.config.objective import Objective
from plantgate.config.rehearsal import on_one_plant
from plantgate.config.site import InputSpec, LoopSpec, OutputSpec
from plantgate.core.constraints.model import Model
from plantgate.design.twins.formula_twin import FormulaTwin
from plantgate.service.site_file import load_draft, with_one_loop
from plantgate_common.problems import BadValueError, Problem, ProblemError
from plantgate_common.units import same_unit
from plantgate_sim.twin import LoopShape, Signal, Twin, clip

_NO_NODE = "nsu=urn:plantgate:twin;s="


@dataclass(frozen=True)
class SiteLoop:
    file: str
    name: str
    spec: LoopSpec
    model: Model | None  # that of its constraints, if the file exists yet


@dataclass(frozen=True)
class Binding:
    twin: Twin
    loop: SiteLoop
    measured: tuple[str, ...]  # the loop's inputs that are inputs of the twin
    loads: tuple[str, ...]  # those that are loads of the twin. Its other loads are unmeasured
    held: Mapping[str, float]  # the rest, at their first values: targets, and what the twin does not simulate
    setpoints: Mapping[str, float]  # where the loop's outputs start. The twin's other outputs stay nominal
    notes: tuple[str, ...]

    @cached_property
    def formulas(self) -> Mapping[str, Formula]:
        return formulas_of(self.loop.spec)

    def completed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Held values, the twin's true ones and the setpoints, with the formulas over them."""
        return with_formulas(self.formulas, values)

    def with_free_targets(self) -> "Binding":
        """For scenarios, which step each target to where the plant can go. A formula would put it somewhere else."""
        spec, rest = self.loop.spec, self.twin.true_values()
        freed = {target: name for name, target in spec.targets.items() if spec.inputs[target].formula}
        freed = {target: name for target, name in freed.items() if target not in self.measured + self.loads}
        if not freed:
            return self
        held = {target: _first_value(spec.inputs[target], rest[name]) for target, name in freed.items()}
        notes = [f"The target {target} is stepped like any other, in place of its formula." for target in freed]
        loop = _read_in_place_of_formulas(self.loop, freed)
        return replace(self, loop=loop, held={**self.held, **held}, notes=(*self.notes, *notes))

    def start(self, **settings: Any) -> Twin:
        """A twin of its own, at rest inside the loop's ranges. It takes the keywords of `Twin.reset`."""
        twin = self.twin.another()
        targets = {name: self.held[target] for name, target in self.loop.spec.targets.items() if target in self.held}
        settings.setdefault("targets", targets)
        twin.reset(self.setpoints, **settings)
        return twin


def read_loop(path: Path, name: str | None = None) -> SiteLoop:
    """The named loop, or the only one. Its policies and its model need not exist yet."""
    path = path / "site.toml" if path.is_dir() else path
    draft = with_one_loop(load_draft(path), name)
    ((name, spec),) = draft.site.loops.items()
    return SiteLoop(str(path), name, on_one_plant(draft.site, spec), draft.models.get(name))


def bind(twin: Twin, loop: SiteLoop, step_s: float | None = None) -> Binding:
    """Give `step_s` if the twin will be looked at more often than once a decision."""
    spec = loop.spec
    valid = {name: item.valid for name, item in spec.inputs.items()}
    given = frozenset(spec.targets.values()) | {name for name, item in spec.inputs.items() if not item.node}
    try:
        twin.fit_loop(LoopShape(valid, given, tuple(spec.outputs), spec.interval_s, step_s or spec.interval_s))
    except BadValueError as error:
        raise ProblemError(error.at(loop.file, f"loops.{loop.name}")) from None
    loop, replaced = _without_idle_formulas(loop, twin)
    spec = loop.spec
    worked_out = _formulas_to_measure(spec, twin)
    if problems := [
        Problem(loop.file, f"loops.{loop.name}.{key}", *rest) for key, *rest in _misfits(twin, spec, worked_out)
    ]:
        raise ProblemError(*problems)
    setpoints = {name: output.resting_near(twin.nominal_setpoints[name]) for name, output in spec.outputs.items()}
    twin.reset(setpoints)
    rest = twin.true_values() | twin.setpoints
    if worked_out:
        first = {name: _first_value(item, rest.get(name)) for name, item in spec.inputs.items()}
        twin = FormulaTwin(twin, formulas_of(spec), worked_out, first)
        rest |= twin.true_values()
    measured = tuple(signal.name for signal in twin.inputs if signal.name in spec.inputs)
    loads = tuple(signal.name for signal in twin.loads if signal.name in spec.inputs)
    wanted = {target: twin.nominal_targets.get(name, rest[name]) for name, target in spec.targets.items()}
    held = {
        name: _first_value(item, wanted.get(name, rest.get(name)))
        for name, item in spec.inputs.items()
        if name not in measured + loads and not item.formula
    }
    notes = list(twin.notes)
    notes += [
        f"The twin has {name} and nothing that its formula uses, so the formula is not tried." for name in replaced
    ]
    notes += [
        f"The twin does not simulate {name}, so it stands at {value:g} {spec.inputs[name].unit}."
        for name, value in held.items()
        if name not in wanted and spec.inputs[name].node
    ]
    notes += [
        f"The twin starts with {name} at {rest[name]:g}, outside its valid range. Check its names and units."
        for name in measured + loads
        if name not in twin.integrating and not valid[name][0] <= rest[name] <= valid[name][1]
    ]
    notes += [
        f"The loop does not read the twin's load {load.name}, so that is an unmeasured disturbance."
        for load in twin.loads
        if load.name not in loads
    ]
    return Binding(twin, loop, measured, loads, held, setpoints, tuple(notes))


def _without_idle_formulas(loop: SiteLoop, twin: Twin) -> tuple[SiteLoop, list[str]]:
    """A model may have been identified on a formula's results. Then it is read from the twin, like a node."""
    spec, known = loop.spec, {signal.name for signal in (*twin.inputs, *twin.loads)}
    idle = [name for name in formulas_of(spec) if sources_of(spec, [name]) & known == {name}]
    return _read_in_place_of_formulas(loop, idle), idle


def _read_in_place_of_formulas(loop: SiteLoop, names: Iterable[str]) -> SiteLoop:
    spec = loop.spec
    read = {name: spec.inputs[name].model_copy(update={"formula": None, "node": _NO_NODE + name}) for name in names}
    return replace(loop, spec=spec.model_copy(update={"inputs": spec.inputs | read}))


def _formulas_to_measure(spec: LoopSpec, twin: Twin) -> list[Signal]:
    """Those by which the loop is judged, and which its moves can change."""
    objective, measured = Objective.of(spec), {signal.name for signal in twin.inputs}
    judged = {*objective.targets, *objective.limits, *(objective.cost.names if objective.cost else ())}
    return [
        Signal(name, spec.inputs[name].unit)
        for name in formulas_of(spec)
        if name in judged - measured and sources_of(spec, [name]) & {*measured, *spec.outputs}
    ]


def _misfits(twin: Twin, spec: LoopSpec, worked_out: list[Signal]) -> Iterator[tuple[str, str, str]]:
    outputs = {signal.name: signal for signal in twin.outputs}
    for name, output in spec.outputs.items():
        if (signal := outputs.get(name)) is None:
            yield f"outputs.{name}", "the twin has no setpoint of this name", _use_one_of(twin.outputs)
            continue
        yield from _unit_misfit(f"outputs.{name}", output, signal)
        if output.range[0] < signal.low or output.range[1] > signal.high:
            cause = f"goes beyond the {signal.low:g} to {signal.high:g} that the twin's {name} can reach"
            yield f"outputs.{name}.range", cause, "Narrow it, or use a twin that takes setpoints in plant units."
    readable = {signal.name: signal for signal in (*twin.inputs, *twin.loads)}
    needed = {*spec.targets, *(spec.constraints.limits if spec.constraints else ())}
    for name, item in spec.inputs.items():
        if name in needed and name not in {signal.name for signal in (*twin.inputs, *worked_out)}:
            role = "has a target" if name in spec.targets else "has a constraint"
            yield f"inputs.{name}", f"{role}, but the twin has no measurement of this name", _use_one_of(twin.inputs)
        elif name in readable:
            yield from _unit_misfit(f"inputs.{name}", item, readable[name])
    if not needed and not any(signal.name in spec.inputs for signal in twin.inputs):
        yield "inputs", "none is a measurement of the twin", _use_one_of(twin.inputs)


def _unit_misfit(key: str, item: InputSpec | OutputSpec, signal: Signal) -> Iterator[tuple[str, str, str]]:
    if signal.unit and not same_unit(item.unit, signal.unit):
        cause = f"is {item.unit!r}, but the twin's {signal.name} is in {signal.unit!r}"
        yield f"{key}.unit", cause, "Units are never converted: use the same one in both."


def _use_one_of(signals: tuple[Signal, ...]) -> str:
    names = [f"{signal.name} ({signal.unit})" if signal.unit else signal.name for signal in signals[:20]]
    return f"Use the same name in both. The twin has: {', '.join(names)}."


def _first_value(item: InputSpec, natural: float | None) -> float:
    """With nothing better to go by, the middle of the range in which the loop runs."""
    if item.initial is not None:
        return item.initial
    low = item.valid[0] if item.trip_below is None else item.trip_below
    high = item.valid[1] if item.trip_above is None else item.trip_above
    return float((low + high) / 2 if natural is None else clip(natural, low, high))
