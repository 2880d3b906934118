"""The DCS's setpoints for one loop, and what it does with them. `blocks` settles who has the loop.

deploy/plc/ holds the same logic in Structured Text. Change the two together.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plantgate_sim.twin import Signal

TOLERANCE_OF_SPAN = 0.01


class Fallback(StrEnum):
    """What the DCS does once it has the loop back."""

    HOLD = "hold"
    PI = "pi"  # which also steers before the gateway first has the loop
    SAFE = "safe"


class Setpoint:
    """One output: what the gateway asks for, what the DCS works to, and the operator's limits."""

    def __init__(self, signal: "Signal", start: float, resolution: float = 0.0) -> None:
        self.signal = signal
        self.remote = self.working = start
        self.low_limit, self.high_limit = signal.low, signal.high
        self.tolerance = max(TOLERANCE_OF_SPAN * (signal.high - signal.low), resolution)

    @property
    def agrees(self) -> bool:
        return abs(self.remote - self.working) <= self.tolerance  # never, for NaN

    @property
    def windup_low(self) -> bool:
        return self.working <= self.low_limit

    @property
    def windup_high(self) -> bool:
        return self.working >= self.high_limit

    def move_to(self, value: float) -> None:
        """A limit stops a move outwards, but never makes a move itself: tightening one gives no bump."""
        low, high = min(self.low_limit, self.working), max(self.high_limit, self.working)
        self.working = min(high, max(low, value))


def follow(setpoints: Iterable[Setpoint]) -> None:
    """Take all the remote setpoints, or none if one of them is not a finite number."""
    setpoints = list(setpoints)
    if all(math.isfinite(setpoint.remote) for setpoint in setpoints):
        for setpoint in setpoints:
            setpoint.move_to(setpoint.remote)


@dataclass(frozen=True)
class LocalPI:
    """The DCS's own controller for one output. In velocity form, it starts from any setpoint with no bump."""

    input: str
    kp: float
    ki_per_s: float

    def move(self, error: float, last_error: float, dt_s: float) -> float:
        # At a high time scale one scan spans many seconds, and integrating over all of them would be unstable.
        return self.kp * (error - last_error) + self.ki_per_s * error * min(dt_s, 1.0)
