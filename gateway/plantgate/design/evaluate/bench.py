"""Puts a policy on a simulated plant: which plant, which inputs are targets, and within which limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from plantgate.config.site import InputSpec, LoopSpec, OutputSpec
from plantgate.core.constraints.model import Model
from plantgate.design.twins.binding import Binding, SiteLoop
from plantgate.runtime.policy_runner import misfits
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.policy import Policy
from plantgate_sim.plants import TWINS
from plantgate_sim.twin import Twin

SAMPLE_S = 1.0

_PLANTS = {name: TWINS[name] for name in ("pump", "tanks", "pump-pi")}


@dataclass(frozen=True)
class Bench:
    plant: str
    twin: Twin  # each trial resets it
    policy: Policy
    spec: LoopSpec
    model: Model | None
    targets: Mapping[str, str]  # by the loop input that holds one: the measurement that it is the target of
    sample_s: float = math.inf  # the true values are followed at each decision, and at least this often
    fallback: Policy | None = None


def bench_on_twin(policy: Policy, binding: Binding, fallback: Policy | None = None) -> Bench:
    loop = binding.loop
    breaches = [breach for each in (policy, fallback) if each for breach in misfits(loop.name, loop.spec, each)]
    if problems := [Problem(loop.file, *breach) for breach in breaches]:
        raise ProblemError(*problems)
    if loop.spec.constraints and not loop.model:
        cause = f"{loop.spec.constraints.model} does not exist yet, so the constraints cannot be applied"
        raise ProblemError(Problem(loop.file, f"loops.{loop.name}.constraints.model", cause, "Identify it first."))
    targets = {target: name for name, target in loop.spec.targets.items()}
    return Bench(loop.name, binding.twin, policy, loop.spec, loop.model, targets, fallback=fallback)


def plant_of(policy: Policy) -> str:
    """The simulated plant that has the policy's outputs."""
    outputs = {action.output for action in policy.manifest.actions}
    for name, process in _PLANTS.items():
        if outputs == {output.name for output in process.outputs}:
            return name
    known = "; ".join(f"{name}: {', '.join(o.name for o in process.outputs)}" for name, process in _PLANTS.items())
    cause = f"no simulated plant has the outputs {', '.join(sorted(outputs))}"
    remedy = f"Give --site and --plant, or use the names of one ({known})."
    raise ProblemError(Problem(str(policy.folder), "actions", cause, remedy))


def make_bench(policy: Policy, site: SiteLoop | None = None) -> Bench:
    """On the bundled plant that has the policy's outputs. With no site, the equipment's range is the only limit."""
    plant = plant_of(policy)
    process = TWINS[plant]
    targets = _targets(policy, plant)
    spec = _equipment(process, targets, policy.manifest.interval_s)
    problems = [
        Problem(str(policy.folder), "", f"{key.removeprefix('loops.')} {cause}", remedy)
        for key, cause, remedy in misfits(plant, spec, policy)
    ]
    if site and not problems:
        # Inputs that the simulator lacks, such as a bearing's temperature, take no part.
        inputs = {name: item for name, item in site.spec.inputs.items() if name in spec.inputs}
        spec = site.spec.model_copy(update={"inputs": inputs})
        problems = [Problem(site.file, *breach) for breach in misfits(site.name, spec, policy)]
        if site.model and (lacking := site.model.outputs.keys() - inputs.keys()):
            cause = f"needs {', '.join(sorted(lacking))}, which the simulated {plant} lacks"
            problems.append(Problem(site.file, f"loops.{site.name}.constraints", cause, "Leave out --site."))
    if problems:
        raise ProblemError(*problems)
    return Bench(plant, process(), policy, spec, site.model if site else None, targets, SAMPLE_S)


def _targets(policy: Policy, plant: str) -> dict[str, str]:
    process = TWINS[plant]
    controlled = list(process.nominal_targets)
    known = {f"{name}_target": name for name in controlled} | ({} if controlled[1:] else {"target": controlled[0]})
    for item in policy.manifest.observations:
        for measured, target in ((item.input, item.minus), (item.minus, item.input)):
            if target and measured in controlled:
                known[target] = measured
    wanted = {name for _, role, name, _ in policy.needs if role == "input"} - {item.name for item in process.inputs}
    if strangers := wanted - known.keys():
        cause = f"the simulated {plant} has no input {', '.join(sorted(strangers))}"
        remedy = f"It measures {', '.join(item.name for item in process.inputs)}, and gives targets."
        raise ProblemError(Problem(str(policy.folder), "observations", cause, remedy))
    return {name: known[name] for name in sorted(wanted)}


def _equipment(process: type[Twin], targets: Mapping[str, str], interval_s: float) -> LoopSpec:
    # A noisy sensor reads past the ends of its range.
    inputs = {
        item.name: InputSpec(node="s=Input", unit=item.unit or "", valid=(item.low - item.high, 2 * item.high))
        for item in process.inputs
    }
    outputs = {
        item.name: OutputSpec(
            node="s=Output",
            readback="s=Readback",
            unit=item.unit or "",
            range=(item.low, item.high),
            max_move=item.high,
        )
        for item in process.outputs
    }
    inputs |= {name: inputs[measured] for name, measured in targets.items()}
    return LoopSpec.model_construct(
        plant="simulated", policy="", interval_s=interval_s, inputs=inputs, outputs=outputs, handshake=None
    )
