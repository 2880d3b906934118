"""The pump of Nian, Liu and Huang (2020), section 3.3: a drive's speed sets a discharge pressure."""

import math
from types import MappingProxyType

from plantgate_sim.twin import Signal, Twin, Value, Values, clip

SPEED = Signal("speed", "Hz", 0.0, 60.0)
PRESSURE = Signal("pressure", "kPa", 0.0, 45.0, usual=(5.0, 35.0))

# The paper says only that the pump is steady within 5 s. This lag is our assumption.
TIME_CONSTANT_S = 0.5

# Eq. 49 before rounding. As printed, it gives 42.6 kPa at 60 Hz where the paper reports 41.
_A, _B, _C = 0.01158682, 0.02409036, -2.073161


def steady_pressure_kpa(speed_hz: Value, gain: Value = 1.0) -> Value:
    return gain * clip((_A * speed_hz + _B) * speed_hz + _C, 0.0, math.inf)


def speed_for_hz(pressure_kpa: float, gain: float = 1.0) -> float:
    """The speed that gives this steady pressure, even if the drive cannot reach it."""
    return (math.sqrt(_B * _B + 4 * _A * (max(0.0, pressure_kpa) / gain - _C)) - _B) / (2 * _A)


def noise_kpa(pressure_kpa: Value) -> Value:
    """The standard deviation of the sensor's noise, estimated from the authors' identification data."""
    return 0.05 + 0.0126 * pressure_kpa


def lagged_pressure_kpa(pressure_kpa: Value, steady_kpa: Value, dt_s: float) -> Value:
    """The pressure after `dt_s` on its way to `steady_kpa`. Exact for any length of step."""
    return steady_kpa + (pressure_kpa - steady_kpa) * math.exp(-dt_s / TIME_CONSTANT_S)


class Pump(Twin):
    """Output `speed` (Hz), input `pressure` (kPa). It starts at 40 Hz and 17.4 kPa, with a target of 30 kPa."""

    inputs = (PRESSURE,)
    outputs = (SPEED,)
    nominal_setpoints = MappingProxyType({"speed": 40.0})
    nominal_targets = MappingProxyType({"pressure": 30.0})
    vectorised = True

    pressure_kpa: Value

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        self.pressure_kpa = lagged_pressure_kpa(self.pressure_kpa, self._steady_kpa(setpoints), dt_s)

    def _settle(self) -> None:
        self.pressure_kpa = self._steady_kpa(self.setpoints)

    def _inputs(self) -> Values:
        return {"pressure": self.pressure_kpa}

    def noise_std(self, signal: Signal, value: Value) -> Value:
        return noise_kpa(value)

    def _steady_kpa(self, setpoints: Values) -> Value:
        return steady_pressure_kpa(setpoints["speed"], self.gain if self.running else 0.0)
