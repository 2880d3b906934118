"""`policy.toml`: what a policy reads, what it moves, and where its data is."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from plantgate_common.problems import BadValueError, Problem, ProblemError, check_format, validation_problems

FORMAT = 1
MANIFEST_NAME = "policy.toml"
MAX_POINTS = 10_000
MAX_OBSERVATIONS = 1_000
MAX_ACTIONS = 100
MAX_LAG = 1_000


def _spell_out(points: object) -> object:
    if not isinstance(points, dict):
        return points
    numbers = all(type(value) in (int, float) and abs(value) < 1e300 for value in points.values())
    if set(points) != {"start", "stop", "step"} or not numbers:
        raise BadValueError("is not a range", "Write { start = -20, stop = 20, step = 2 }, or a list of numbers.")
    start, stop, step = points["start"], points["stop"], points["step"]
    if step == 0 or (steps := (stop - start) / step) <= 0:
        raise BadValueError(f"steps of {step} never lead from {start} to {stop}", "Mend start, stop or step.")
    if steps >= MAX_POINTS:
        raise BadValueError(f"has more than {MAX_POINTS:,} points", "Take a larger step.")
    if abs(steps - round(steps)) > 1e-6:
        raise BadValueError(f"steps of {step} from {start} miss {stop}", "Make stop the last point.")
    # Rounded, so that steps of 0.1 pass through 0 and not 5.6e-17.
    digits = 10 - math.floor(math.log10(abs(step)))
    return [round(start + index * step, digits) + 0.0 for index in range(round(steps) + 1)]


def _rising(points: tuple[float, ...]) -> tuple[float, ...]:
    for low, high in pairwise(points):
        if high <= low:
            raise BadValueError(f"{high:g} follows {low:g}", "List the numbers from low to high, each once.")
    return points


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Points = Annotated[tuple[Number, ...], BeforeValidator(_spell_out), Field(max_length=MAX_POINTS)]
Span = Annotated[tuple[Number, Number], AfterValidator(_rising)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class RunningSum(_Section):
    clip: Span


class Observation(_Section):
    name: Name
    unit: str
    input: Name | None = None
    readback: Name | None = None
    minus: Name | None = None
    lag: Annotated[int, Field(strict=True, ge=0, le=MAX_LAG)] = 0
    change: Annotated[int, Field(strict=True, ge=0, le=2)] = 0
    average: Annotated[int, Field(strict=True, ge=1, le=MAX_LAG)] = 1
    sum: RunningSum | None = None
    trained: Span | None = None
    grid: Annotated[Points, Field(min_length=2), AfterValidator(_rising)] | None = None
    edges: Annotated[Points, Field(min_length=1), AfterValidator(_rising)] | None = None
    mean: Number = 0.0
    std: Positive = 1.0
    clip: Positive | None = None
    x0: Number = 0.0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.input is None) == (self.readback is None):
            raise BadValueError(
                "needs one source", "Give either input (an input's name) or readback (an output's name)."
            )
        if self.minus == self.source:
            raise BadValueError(f"{self.source} minus itself is always 0", "Name another input in minus.")
        if self.sum and self.average > 1:
            raise BadValueError("has both sum and average", "Make two observations of it.")
        return self

    @property
    def source(self) -> str:
        return self.input or self.readback or ""

    @property
    def history(self) -> int:
        return self.average + self.lag + self.change

    @property
    def is_present_value(self) -> bool:
        return self.history == 1 and not self.sum


class ActionScale(_Section):
    source: Span = Field(alias="from")
    to: Span


class ActionSpec(_Section):
    output: Name
    unit: str
    type: Literal["delta", "absolute"]
    values: Annotated[Points, Field(min_length=2)] | None = None
    clip: Span | None = None
    scale: ActionScale | None = None
    u0: Number = 0.0


class Reward(_Section):
    """Weights of the costs of one step, by observation name (`squared`, `absolute`) and by output name (`move`)."""

    squared: dict[str, Number] = {}
    absolute: dict[str, Number] = {}
    move: dict[str, Number] = {}
    floor: Number | None = None


class Manifest(_Section):
    format: Literal[1]
    kind: Literal["qtable", "onnx", "linear", "pid", "neural"]
    interval_s: Positive
    observations: Annotated[list[Observation], Field(min_length=1, max_length=MAX_OBSERVATIONS)]
    actions: Annotated[list[ActionSpec], Field(min_length=1, max_length=MAX_ACTIONS)]
    origin: str = ""
    known_answers: Name | None = None
    reward: Reward | None = None
    discount: Annotated[Number, Field(ge=0, lt=1)] | None = None
    file: str = ""
    selection: Literal["interpolated", "greedy"] = "interpolated"
    action_output: Name | None = None
    action_columns: Annotated[list[Annotated[int, Field(strict=True, ge=0)]], Field(min_length=1)] | None = None
    value_output: Name | None = None
    memory: dict[str, str] | None = None
    gain: list[list[Number]] = []
    kp: Number = 0.0
    ki: Number = 0.0
    kd: Number = 0.0
    depth: Annotated[int, Field(strict=True, ge=0, le=100)] = 0
    fading: Annotated[Number, Field(ge=0, lt=1)] = 0.0


# The keys that only some kinds have. Of each tuple, a section needs exactly one. A plain key is optional.
_KEYS_BY_KIND: dict[str, dict[str, list[str | tuple[str, ...]]]] = {
    "qtable": {"": [("file",), "selection"], "observations": [("grid", "edges")], "actions": [("values",)]},
    "onnx": {
        "": [("file",), "action_output", "action_columns", "value_output", "memory"],
        "observations": ["mean", "std", "clip", "grid", "edges"],
        "actions": [("clip", "scale", "values")],
    },
    "linear": {"": [("gain",)], "observations": ["x0"], "actions": ["u0", "clip"]},
    "pid": {"": ["kp", "ki", "kd"], "observations": [], "actions": ["clip"]},
    "neural": {"": [("file",), "depth", "fading"], "observations": ["mean", "std", "clip"], "actions": ["clip"]},
}


def parse_manifest(path: Path, document: Mapping[str, Any]) -> Manifest:
    check_format(path, document.get("format"), FORMAT)
    problems = [Problem(str(path), *found) for found in _keys_unfit_for_kind(document)]
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        raise ProblemError(*validation_problems(path, error, Manifest), *problems) from None
    problems += [Problem(str(path), *found) for found in _name_clashes(manifest)]
    if problems:
        raise ProblemError(*problems)
    return manifest


def _keys_of(kind: str, section: str) -> set[str]:
    return {key for entry in _KEYS_BY_KIND[kind][section] for key in ([entry] if isinstance(entry, str) else entry)}


def _keys_unfit_for_kind(document: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    kind = str(document.get("kind"))
    for section, entries in _KEYS_BY_KIND.get(kind, {}).items():
        foreign = set().union(*(_keys_of(other, section) for other in _KEYS_BY_KIND)) - _keys_of(kind, section)
        tables = document.get(section) if section else [document]
        for index, table in enumerate(tables if isinstance(tables, list) else []):
            if not isinstance(table, Mapping):
                continue
            place = f"{section}.{index}." if section else ""
            for key in sorted(foreign.intersection(table)):
                yield place + key, f'has no meaning for kind = "{kind}"', "Remove it."
            for choice in entries:
                if isinstance(choice, str) or sum(key in table for key in choice) == 1:
                    continue
                if len(choice) == 1:
                    yield place + choice[0], "is missing", "Add it."
                else:
                    yield place[:-1], f"needs exactly one of {', '.join(choice)}", "Give one, and only one."


def _name_clashes(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    names = [observation.name for observation in manifest.observations]
    outputs = [action.output for action in manifest.actions]
    for section, used in (("observations", names), ("actions", outputs)):
        for name, count in Counter(name.casefold() for name in used).items():
            if count > 1:
                yield section, f"{name} appears {count} times", "Give each its own name."
    inputs = {name for item in manifest.observations for name in (item.input, item.minus)}
    for index, observation in enumerate(manifest.observations):
        if observation.readback and observation.readback in inputs:
            cause = f"{observation.readback} names both an input and an output"
            yield f"observations.{index}.readback", cause, "Rename the input."
    if reward := manifest.reward:
        for key, known in (("squared", names), ("absolute", names), ("move", outputs)):
            yield from _strangers(f"reward.{key}", getattr(reward, key), known)


def _strangers(key: str, weights: Mapping[str, float], known: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    for name in weights:
        if name not in known:
            yield f"{key}.{name}", "is not in this policy", f"Use one of: {', '.join(known)}."
