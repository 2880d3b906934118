"""The DCS's side of one loop. Pure: a scan is told how much time has passed.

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
    PI = "pi"
    SAFE = "safe"


class Shed(StrEnum):
    """Why the DCS took the loop back."""

    WATCHDOG = "the gateway's heartbeat stood still"
    PERMIT = "the permit went off"
    OPERATOR = "the operator took over"


@dataclass
class Handshake:
    """Who has the loop. The gateway writes `request` and `heartbeat`, and the operator sets `permit`."""

    watchdog_s: float = 5.0  # infinite for a DCS that has none
    request: bool = False
    heartbeat: int = 0
    permit: bool = True
    in_control: bool = False
    shed_alarm: bool = False  # from a shed to the next grant
    last_shed: Shed | None = None
    grants: int = 0
    sheds: int = 0
    _last_heartbeat: int = 0
    _heartbeat_age_s: float = math.inf
    _request_age_s: float = 0.0

    def scan(self, dt_s: float, *, setpoints_agree: bool, manual: bool) -> None:
        self._heartbeat_age_s = self._heartbeat_age_s + dt_s if self.heartbeat == self._last_heartbeat else 0.0
        self._last_heartbeat = self.heartbeat
        alive = self._heartbeat_age_s < self.watchdog_s

        if not self.request:
            self.in_control = False
        elif self.in_control:
            if manual:
                self._shed(Shed.OPERATOR)
            elif not self.permit:
                self._shed(Shed.PERMIT)
            elif not alive:
                self._shed(Shed.WATCHDOG)
        elif alive and self.permit and setpoints_agree and not manual:
            self.in_control, self.shed_alarm = True, False
            self.grants += 1
        elif not alive and self._request_age_s >= self.watchdog_s:
            # Left standing, a dead gateway's request would be granted to whoever next moves the heartbeat.
            self.request = False
        self._request_age_s = self._request_age_s + dt_s if self.request else 0.0

    def _shed(self, reason: Shed) -> None:
        # Clearing the request is what makes a grant happen only once for each.
        self.request, self.in_control, self.shed_alarm = False, False, True
        self.last_shed = reason
        self.sheds += 1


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
