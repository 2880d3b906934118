"""The two heaters of the Temperature Control Lab (TCLab), which warm each other. Each has a slow sensor."""

import math
from types import MappingProxyType

from plantgate_sim.twin import Signal, Twin, Value, Values

_AMBIENT_C = 21.0
_HEATING_C_PER_S = (200 / 5720, 100 / 5720)  # for each %
_SENSOR_LAG_S = 140.0
# The heaters' mean temperature and half their difference are two independent lags, which can be solved exactly.
_LAGS_S = (20.0, 1 / (1 / 20 + 2 / 100))


class Heaters(Twin):
    """Outputs `heater1` and `heater2` (%), inputs `temperature1` and `temperature2` (degC). It starts at 40% each."""

    inputs = tuple(
        Signal(name, "degC", 0.0, 120.0, usual, noise=0.043, resolution=0.3223)
        for name, usual in (("temperature1", (38.0, 55.0)), ("temperature2", (33.0, 43.0)))
    )
    outputs = (Signal("heater1", "%", 0.0, 100.0), Signal("heater2", "%", 0.0, 100.0))
    nominal_setpoints = MappingProxyType({"heater1": 40.0, "heater2": 40.0})
    nominal_targets = MappingProxyType({"temperature1": 47.0, "temperature2": 37.0})
    interval_s = 10.0
    vectorised = True

    _modes: list[tuple[Value, Value]]  # the rise of the heaters and of the sensors: the mean, then half the difference

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        modes = []
        for (heater, sensor), steady, lag_s in zip(self._modes, self._steady(setpoints), _LAGS_S, strict=True):
            fast, slow = math.exp(-dt_s / lag_s), math.exp(-dt_s / _SENSOR_LAG_S)
            passed_on = (heater - steady) * lag_s / (lag_s - _SENSOR_LAG_S) * (fast - slow)
            modes.append((steady + (heater - steady) * fast, steady + (sensor - steady) * slow + passed_on))
        self._modes = modes

    def _settle(self) -> None:
        self._modes = [(steady, steady) for steady in self._steady(self.setpoints)]

    def _inputs(self) -> Values:
        (_, mean), (_, half) = self._modes
        return {"temperature1": _AMBIENT_C + mean + half, "temperature2": _AMBIENT_C + mean - half}

    def _steady(self, setpoints: Values) -> tuple[Value, Value]:
        first, second = _HEATING_C_PER_S[0] * setpoints["heater1"], _HEATING_C_PER_S[1] * setpoints["heater2"]
        return self.gain * (first + second) / 2 * _LAGS_S[0], self.gain * (first - second) / 2 * _LAGS_S[1]
