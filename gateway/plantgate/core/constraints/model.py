"""An identified process model, as its TOML file holds it. To compute with one, see `simulation`.

The model's *inputs* are what the loop writes (a valve), its *loads* are measured and cannot be moved (a feed flow),
and its *outputs* are what it predicts (a temperature). Inputs and loads together are its *sources*.

In format 2, an output is its `rest` plus one `Path` from each source that affects it:

    format = 2
    period_s = 5
    inputs.valve = { unit = "%", range = [20, 80], rest = 50 }
    loads.flow = { unit = "m3/h", range = [8, 14] }

    [outputs.temperature]
    unit = "degC"
    range = [45, 80]
    rest = 60
    noise = [0.1, 0.1]
    gain_error = 0.2
    max_offset = 35
    paths.valve = { gain = 0.8, gain_bounds = [0.7, 0.9], lags_s = [40], dead_time_s = 30 }
    paths.flow = { gain = -2, lags_s = [25] }

In format 1, with u[k] the setpoint that stands from sample k to sample k + 1, each output follows

    y[k] = constant + Σ past[name][i] · y_name[k - 1 - i] + Σ coefficients[i][p] · u[k - 1 - delay - i] ^ (p + 1)
"""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from plantgate_common.problems import BadValueError

FORMAT = 2
MAX_VARIABLES = 12
MAX_ORDER = 8
MAX_DELAY = 30
MAX_DEAD_PERIODS = 1000
MAX_DEGREE = 3
MAX_GROWTH = 1.005  # an integrator, such as a level with a pumped outlet, is identified a hair either side of 1


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise BadValueError("the low end is not below the high end", "Write it as [low, high].")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Polynomial = Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_DEGREE)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(_Table):
    """An input or a load."""

    unit: str = ""
    range: Range
    """What the test covered. Beyond it, a bent gain goes on as a straight line."""
    rest: float | None = None
    """The value at which gains are stated. Left out: the middle of `range`."""
    step: NotNegative = 0.0
    """Of a load: its largest change from one period to the next. The filter leaves room for it."""

    @property
    def at_rest(self) -> float:
        return sum(self.range) / 2 if self.rest is None else self.rest


class Path(_Table):
    """What one source does to one output. With d the source's distance from its rest:

    gain · (d + bend[0] · d² + bend[1] · d³) · e^(-dead_time_s · s) · (lead_s · s + 1) / Π (lags_s[i] · s + 1)
    """

    gain: float
    """In the output's unit for each unit of the source; if the path integrates, for each second too."""
    gain_bounds: tuple[float, float] | None = None
    """Left out: the output's `gain_error` either way."""
    bend: tuple[float, ...] = Field((), max_length=MAX_DEGREE - 1)
    integrates: bool = False
    lags_s: tuple[Positive, ...] = Field((), max_length=2)
    damping: Annotated[float, Field(gt=0, lt=1)] | None = None
    """For a path that overshoots. Its one lag τ then stands for τ² s² + 2 · damping · τ s + 1."""
    lead_s: float = 0.0
    """Negative for a response that starts the wrong way."""
    dead_time_s: NotNegative = 0.0
    dead_time_bounds_s: tuple[NotNegative, NotNegative] | None = None

    @property
    def total_lag_s(self) -> float:
        """One time constant for the whole path."""
        return sum(self.lags_s) * (2 * self.damping if self.damping else 1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key, value, ends in (
            ("gain", self.gain, self.gain_bounds),
            ("dead_time_s", self.dead_time_s, self.dead_time_bounds_s),
        ):
            if ends and not ends[0] <= value <= ends[1]:
                raise BadValueError(f"{key} is outside its bounds", "Write them as [low, high], either side of it.")
        if self.gain == 0:
            raise BadValueError("the gain is 0", "Leave the path out.")
        if self.damping and len(self.lags_s) != 1:
            raise BadValueError("damping goes with exactly one lag", "Give one value in lags_s, or remove damping.")
        if self.lead_s and not self.lags_s:
            raise BadValueError("a lead needs a lag", "Give lags_s, or remove lead_s.")
        return self


class Effect(_Table):
    """Format 1's path: after `delay` periods, one polynomial for each past value of the input."""

    delay: int = Field(0, ge=0, le=MAX_DELAY)
    coefficients: tuple[Polynomial, ...] = Field(min_length=1, max_length=MAX_ORDER)


class Measurement(_Table):
    unit: str = ""
    range: Range
    noise: tuple[Positive, Positive]
    """The standard deviation of the noise, at each end of `range`. In format 1, of the one-step error."""
    gain_error: float = Field(ge=0, lt=1)
    """The share by which a predicted change may be wrong."""
    max_offset: Positive
    """How far the plant may stand from the model before the model is no longer believed."""
    constant: float = 0.0
    past: dict[str, Annotated[tuple[float, ...], Field(max_length=MAX_ORDER)]] = {}
    effects: dict[str, Effect] = {}
    rest: float | None = None
    """Where it stands with every source at rest; if it integrates, where it starts. Left out: mid-range."""
    drift_per_s: float = 0.0
    """How fast an output that integrates moves with every source at rest."""
    paths: dict[str, Path] = {}

    @property
    def at_rest(self) -> float:
        return sum(self.range) / 2 if self.rest is None else self.rest

    @property
    def integrates(self) -> bool:
        return any(path.integrates for path in self.paths.values())

    def noise_at(self, level: float) -> float:
        (low, high), (at_low, at_high) = self.range, self.noise
        return max(at_low + (at_high - at_low) * (level - low) / (high - low), min(self.noise))

    def show(self, value: float) -> str:
        return f"{value:.4g} {self.unit}".rstrip()


class Model(_Table):
    format: Literal[1, 2]
    period_s: Positive
    """The period of the data. A model of format 2 can be run at any other."""
    inputs: dict[str, Input] = Field(min_length=1, max_length=MAX_VARIABLES)
    outputs: dict[str, Measurement] = Field(min_length=1, max_length=MAX_VARIABLES)
    loads: dict[str, Input] = Field({}, max_length=MAX_VARIABLES)

    @property
    def sources(self) -> dict[str, Input]:
        return self.inputs | self.loads

    @property
    def longest_dead_time_s(self) -> float:
        return max((path.dead_time_s for item in self.outputs.values() for path in item.paths.values()), default=0)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if twice := self.loads.keys() & (self.inputs.keys() | self.outputs.keys()):
            raise BadValueError(f"the load {', '.join(sorted(twice))} has another role too", "Give each name one role.")
        for name, output in self.outputs.items():
            foreign = ("paths", "rest", "drift_per_s") if self.format == 1 else ("constant", "past", "effects")
            if used := [key for key in foreign if getattr(output, key)]:
                cause = f"outputs.{name} has {', '.join(used)}, which format {self.format} does not"
                raise BadValueError(cause, "Format 1 has constant, past and effects. Format 2 has rest and paths.")
            unknown = (output.past.keys() - self.outputs.keys()) | (output.effects.keys() - self.inputs.keys())
            if unknown := unknown | (output.paths.keys() - self.sources.keys()):
                raise BadValueError(
                    f"outputs.{name} refers to {', '.join(sorted(unknown))}",
                    "Name only the model's setpoints and loads under paths or effects, and measurements under past.",
                )
            if output.drift_per_s and not output.integrates:
                raise BadValueError(f"outputs.{name} drifts, but no path to it integrates", "Remove drift_per_s.")
        if not any(output.effects or output.paths.keys() & self.inputs.keys() for output in self.outputs.values()):
            raise BadValueError("no setpoint has an effect on any measurement", "Identify the model again.")
        if self.longest_dead_time_s > MAX_DEAD_PERIODS * self.period_s:
            raise BadValueError(f"a dead time is over {MAX_DEAD_PERIODS:,} periods", "Use a longer period_s.")
        return self
