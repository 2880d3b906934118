"""What every simulated process offers. Pure: the caller moves time, and noise comes from a seed.

Inputs and outputs are named from the controller's side, as in a site file: an input is measured, an output is set.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Signal:
    """A quantity, with the range that the equipment can reach."""

    name: str
    unit: str
    low: float
    high: float

    def clamp(self, value: float) -> float:
        if not math.isfinite(value):
            raise ValueError(f"{self.name} must be finite, not {value}")
        return min(self.high, max(self.low, value))


class Process(ABC):
    """A process, which starts at rest at its setpoints.

    `gain` scales what the pumps deliver, and `targets` says where the operator wants some of the inputs.
    Both may be changed at any time.
    """

    inputs: ClassVar[tuple[Signal, ...]]
    outputs: ClassVar[tuple[Signal, ...]]
    nominal_setpoints: ClassVar[Mapping[str, float]]
    nominal_targets: ClassVar[Mapping[str, float]]
    interval_s: ClassVar[float] = 5.0  # a decision interval that suits the process

    def __init__(
        self, setpoints: Mapping[str, float] | None = None, *, gain: float = 1.0, noise: bool = True, seed: int = 0
    ) -> None:
        self.gain = gain
        self.noise = noise
        self.running = True
        self.targets = dict(self.nominal_targets)
        self.setpoints = dict(self.nominal_setpoints)
        self._random = random.Random(seed)
        self._outputs = {output.name: output for output in self.outputs}
        self.set_setpoints(setpoints or {})
        self.settle()

    def set_setpoints(self, setpoints: Mapping[str, float]) -> None:
        """Set some or all outputs. Each stops at the end of its range."""
        for name, value in setpoints.items():
            self.setpoints[name] = self._outputs[name].clamp(value)

    def measure(self) -> dict[str, float]:
        """The inputs as the sensors give them, with new noise at each call."""
        values = self.true_values()
        if not self.noise:
            return values
        return {name: self._random.gauss(value, self.noise_std(value)) for name, value in values.items()}

    @abstractmethod
    def advance(self, dt_s: float) -> None:
        """Let time pass at the present setpoints."""

    @abstractmethod
    def settle(self) -> None:
        """Jump to the steady state of the present setpoints and gain."""

    @abstractmethod
    def true_values(self) -> dict[str, float]:
        """The inputs with no noise."""

    @abstractmethod
    def noise_std(self, value: float) -> float:
        """The standard deviation of a sensor's noise at this true value."""
