"""The pump under the DCS's own PI controller. What a policy sets is the controller's gains."""

from types import MappingProxyType

from plantgate_sim.pump import PRESSURE, SPEED, lagged_pressure_kpa, noise_kpa, speed_for_hz, steady_pressure_kpa
from plantgate_sim.twin import TIME_MARGIN_S, Signal, Twin, Value, Values

PI_PERIOD_S = 1.0


class PumpPI(Twin):
    """Outputs `kp` and `ki`, input `pressure` (kPa). The controller always runs the pump to `targets["pressure"]`.

    Once a second it reads the sensor and moves the speed by `kp * Δe + ki * e * 1 s`, where e = target - pressure.
    In this velocity form a change of gains gives no bump. At 60 Hz it is stable while `2 kp + ki < 1.85 / gain`.
    """

    inputs = (PRESSURE,)
    outputs = (Signal("kp", "Hz/kPa", 0.0, 2.0), Signal("ki", "Hz/kPa/s", 0.0, 3.0))
    nominal_setpoints = MappingProxyType({"kp": 0.1, "ki": 0.3})
    nominal_targets = MappingProxyType({"pressure": 30.0})

    pressure_kpa: float
    speed_hz: float
    _error_kpa: float
    _until_action_s: float

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        while dt_s >= self._until_action_s - TIME_MARGIN_S:
            self._run_pump(self._until_action_s)
            dt_s -= self._until_action_s
            self._until_action_s = PI_PERIOD_S
            self._act(setpoints)
        self._run_pump(dt_s)
        self._until_action_s -= dt_s

    def _settle(self) -> None:
        self.speed_hz = SPEED.clamp(speed_for_hz(self.targets["pressure"], self.gain))
        self.pressure_kpa = steady_pressure_kpa(self.speed_hz, self.gain)
        self._error_kpa = self.targets["pressure"] - self.pressure_kpa
        self._until_action_s = PI_PERIOD_S

    def _inputs(self) -> Values:
        return {"pressure": self.pressure_kpa}

    def noise_std(self, signal: Signal, value: Value) -> Value:
        return noise_kpa(value)

    def _run_pump(self, dt_s: float) -> None:
        steady_kpa = steady_pressure_kpa(self.speed_hz, self.gain) if self.running else 0.0
        self.pressure_kpa = lagged_pressure_kpa(self.pressure_kpa, steady_kpa, dt_s)

    def _act(self, gains: Values) -> None:
        error_kpa = self.targets["pressure"] - self.measure()["pressure"]
        if self.running:
            move_hz = gains["kp"] * (error_kpa - self._error_kpa)
            self.speed_hz = SPEED.clamp(self.speed_hz + move_hz + gains["ki"] * error_kpa * PI_PERIOD_S)
        self._error_kpa = error_kpa
