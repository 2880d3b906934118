"""Recorded plant data, whichever source it came from."""

from dataclasses import dataclass, field
from enum import StrEnum

from plantgate.core.constraints.dynamics import Array
from plantgate_common.problems import Problem, ProblemError


class Timing(StrEnum):
    """When the setpoint in a row stood, relative to the measurement in the same row."""

    BEFORE = "before"
    AFTER = "after"


@dataclass(frozen=True)
class Recording:
    """Rows in time order. A value that was missing or not Good is NaN."""

    source: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    times_s: Array
    setpoints: Array
    measured: Array
    timing: Timing | None = None
    units: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    loads: tuple[str, ...] = ()
    """The last of `outputs`. They are read like the others, but act on the plant."""

    @property
    def predicted(self) -> tuple[str, ...]:
        return self.outputs[: len(self.outputs) - len(self.loads)]

    @property
    def sources(self) -> tuple[str, ...]:
        return self.inputs + self.loads

    def refusal(self, cause: str, remedy: str, key: str = "") -> ProblemError:
        return ProblemError(Problem(self.source, key, cause, remedy))
