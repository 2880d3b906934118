"""An identified process model, as its TOML file holds it.

The model's inputs are what the loop writes (a speed); its outputs are what the loop measures (a pressure). With
u[k] the setpoint that stands from sample k to sample k + 1, each output follows

    y[k] = constant + Σ past[name][i] · y_name[k - 1 - i] + Σ coefficients[i][p] · u[k - 1 - delay - i] ^ (p + 1)
"""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from plantgate.core.constraints.dynamics import Dynamics
from plantgate_common.problems import BadValueError
from plantgate_common.units import same_unit

FORMAT = 1
MAX_VARIABLES = 12
MAX_ORDER = 8
MAX_DELAY = 30
MAX_DEGREE = 3
MAX_GROWTH = 1.005  # an integrator, such as a level with a pumped outlet, is identified a hair either side of 1


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise BadValueError("the low end is not below the high end", "Write it as [low, high].")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Positive = Annotated[float, Field(gt=0)]
Polynomial = Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_DEGREE)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(_Table):
    unit: str = ""
    range: Range


class Effect(_Table):
    """What one input does to one output: after `delay` periods, one polynomial for each past value of the input."""

    delay: int = Field(0, ge=0, le=MAX_DELAY)
    coefficients: tuple[Polynomial, ...] = Field(min_length=1, max_length=MAX_ORDER)


class Output(_Table):
    unit: str = ""
    range: Range
    noise: tuple[Positive, Positive]
    """The standard deviation of the one-step error, at each end of `range`."""
    gain_error: float = Field(ge=0, lt=1)
    """The share by which a predicted change may be wrong."""
    max_offset: Positive
    """How far the plant may stand from the model before the model is no longer believed."""
    constant: float
    past: dict[str, Annotated[tuple[float, ...], Field(max_length=MAX_ORDER)]] = {}
    effects: dict[str, Effect] = {}

    def noise_at(self, level: float) -> float:
        (low, high), (at_low, at_high) = self.range, self.noise
        return max(at_low + (at_high - at_low) * (level - low) / (high - low), min(self.noise))

    def show(self, value: float) -> str:
        return f"{value:.4g} {self.unit}".rstrip()


class Model(_Table):
    format: Literal[1]
    period_s: Positive
    inputs: dict[str, Input] = Field(min_length=1, max_length=MAX_VARIABLES)
    outputs: dict[str, Output] = Field(min_length=1, max_length=MAX_VARIABLES)

    @model_validator(mode="after")
    def _refers_to_its_own_variables(self) -> Self:
        for name, output in self.outputs.items():
            if unknown := (output.past.keys() - self.outputs.keys()) | (output.effects.keys() - self.inputs.keys()):
                raise BadValueError(
                    f"outputs.{name} refers to {', '.join(sorted(unknown))}",
                    "Name only the model's outputs under past, and only its inputs under effects.",
                )
        if not any(output.effects for output in self.outputs.values()):
            raise BadValueError("no input has an effect on any output", "Identify the model again.")
        return self


def unit_misfits(variables: Mapping[str, Input | Output], units: Mapping[str, str]) -> list[tuple[str, str]]:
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
    if not math.isclose(model.period_s, interval_s, rel_tol=1e-3):
        cause = f"the model's period is {model.period_s:g} s, but the loop decides every {interval_s:g} s"
        found.append((cause, f"Identify it again with --period-s {interval_s:g}."))
    for name, covered in model.inputs.items():
        low, high = covered.range
        if name not in ranges:
            cause = f"the model's input {name} is not an output of the loop"
            found.append((cause, f"Name the model's inputs like the loop's outputs: {', '.join(ranges)}."))
        elif high <= ranges[name][0] or ranges[name][1] <= low:
            cause = (
                f"the model covers {name} from {low:g} to {high:g}, "
                f"which misses the loop's range of {ranges[name][0]:g} to {ranges[name][1]:g}"
            )
            found.append((cause, "Check the units, or identify it from data inside the loop's range."))
    found += [
        (f"the model does not know what {name} does", f"Identify it again with {name} among --inputs.")
        for name in ranges
        if name not in model.inputs
    ]
    found += [
        (f"the model's output {name} is not an input of the loop", f"Add {name} to the loop's inputs, or rename it.")
        for name in model.outputs
        if name not in measured
    ]
    found += [
        (f"the model does not predict {name}", f"Identify it again with {name} among --outputs, or remove the limit.")
        for name in limited
        if name not in model.outputs
    ]
    if Dynamics(model, list(model.inputs)).growth() > MAX_GROWTH:
        cause = "the model is unstable, so no setpoint that is held keeps it inside a limit"
        found.append((cause, "Stabilise the process in the DCS and identify the stabilised loop."))
    return found
