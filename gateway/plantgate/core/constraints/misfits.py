"""The reasons why a model cannot protect a given loop."""

import math
from collections.abc import Collection, Mapping

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.model import MAX_GROWTH, Input, Measurement, Model
from plantgate_common.units import same_unit

LARGEST_TABLE = 1_000_000


def unit_misfits(variables: Mapping[str, Input | Measurement], units: Mapping[str, str]) -> list[tuple[str, str]]:
    """Where the model states another unit than the loop does, as (cause, remedy)."""
    remedy = "Units are never converted: identify it from data in the loop's units, or respell its unit."
    return [
        (f"the model has {name} in {variable.unit}, but the loop has it in {units[name]}", remedy)
        for name, variable in variables.items()
        if variable.unit and not same_unit(units.get(name, variable.unit), variable.unit)
    ]


def misfits(
    model: Model,
    interval_s: float,
    ranges: Mapping[str, tuple[float, float]],
    measured: Collection[str],
    limited: Collection[str],
) -> list[tuple[str, str]]:
    """Every reason why this model cannot protect a loop, as (cause, remedy).

    `ranges` are the loop's outputs, `measured` its inputs, and `limited` the inputs that have a constraint.
    """
    found = []
    if model.format == 1 and not math.isclose(model.period_s, interval_s, rel_tol=1e-3):
        cause = f"the model's period is {model.period_s:g} s, but the loop decides every {interval_s:g} s"
        found.append((cause, f"Identify it again with --period-s {interval_s:g}."))
    # The filter keeps a table of this size, and multiplies by it at every decision.
    if (model.longest_dead_time_s / interval_s) ** 2 * len(model.outputs) * len(model.sources) > LARGEST_TABLE:
        cause = f"the model's dead time of {model.longest_dead_time_s:g} s spans too many decisions of {interval_s:g} s"
        found.append((cause, "Give the loop a longer interval_s: a twentieth of the dead time is short enough."))
    for name, covered in model.inputs.items():
        low, high = covered.range
        if name not in ranges:
            cause = f"the model's setpoint {name} is not an output of the loop"
            found.append((cause, f"Name the model's setpoints like the loop's outputs: {', '.join(ranges)}."))
        elif high <= ranges[name][0] or ranges[name][1] <= low:
            cause = (
                f"the model covers {name} from {low:g} to {high:g}, "
                f"which misses the loop's range of {ranges[name][0]:g} to {ranges[name][1]:g}"
            )
            found.append((cause, "Check the units, or identify it from data inside the loop's range."))
    found += [
        (f"the model does not know what {name} does", f"Identify it again with {name} among --setpoints.")
        for name in ranges
        if name not in model.inputs
    ]
    found += [
        (f"the model's {role} {name} is not an input of the loop", f"Add {name} to the loop's inputs, or rename it.")
        for role, names in (("measurement", model.outputs), ("load", model.loads))
        for name in names
        if name not in measured
    ]
    found += [
        (f"the model does not predict {name}", f"Identify it with {name} among --measurements, or remove the limit.")
        for name in limited
        if name not in model.outputs
    ]
    if Dynamics(model).growth() > MAX_GROWTH:
        cause = "the model is unstable, so no setpoint that is held keeps it inside a limit"
        found.append((cause, "Stabilise the process in the DCS and identify the stabilised loop."))
    return found
