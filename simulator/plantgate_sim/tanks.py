"""Johansson's quadruple-tank process (2000), in its minimum-phase setting.

Pump 1 feeds tanks 1 and 4, and pump 2 feeds tanks 2 and 3. Tank 3 drains into tank 1, and tank 4 into tank 2.
"""

import math
from types import MappingProxyType

from plantgate_sim.twin import Signal, Twin, Value, Values, clip

OVERFLOW_CM = 20.0
NOISE_CM = 0.05  # our assumption

Levels = tuple[Value, Value, Value, Value]

_AREA_CM2 = (28.0, 32.0, 28.0, 32.0)
_OUTLET_CM2 = (0.071, 0.057, 0.071, 0.057)
_PUMP_CM3_PER_VS = (3.33, 3.35)
_SHARE_TO_LOWER_TANK = (0.70, 0.60)
_DRAIN = tuple(outlet * math.sqrt(2 * 981.0) for outlet in _OUTLET_CM2)  # Torricelli: outflow = drain * sqrt(level)
_MAX_STEP_S = 1.25  # the fastest time constant near the operating point is 23 s


def _feeds(pump1_v: Value, pump2_v: Value, gain: Value) -> Levels:
    """What the pumps put into each tank, in cm³/s."""
    flow1, flow2 = gain * _PUMP_CM3_PER_VS[0] * pump1_v, gain * _PUMP_CM3_PER_VS[1] * pump2_v
    share1, share2 = _SHARE_TO_LOWER_TANK
    return share1 * flow1, share2 * flow2, (1 - share2) * flow2, (1 - share1) * flow1


def _stepped(start: Levels, slope_at: Levels, feeds: Levels, dt_s: float) -> Levels:
    """One step from `start`, with the outflows of `slope_at`. What passes the rim is lost."""
    out1, out2 = _DRAIN[0] * slope_at[0] ** 0.5, _DRAIN[1] * slope_at[1] ** 0.5
    out3, out4 = _DRAIN[2] * slope_at[2] ** 0.5, _DRAIN[3] * slope_at[3] ** 0.5
    return (
        _within_tank(start[0] + dt_s * (feeds[0] + out3 - out1) / _AREA_CM2[0]),
        _within_tank(start[1] + dt_s * (feeds[1] + out4 - out2) / _AREA_CM2[1]),
        _within_tank(start[2] + dt_s * (feeds[2] - out3) / _AREA_CM2[2]),
        _within_tank(start[3] + dt_s * (feeds[3] - out4) / _AREA_CM2[3]),
    )


def _within_tank(level_cm: Value) -> Value:
    return clip(level_cm, 0.0, OVERFLOW_CM)


def steady_levels_cm(pump1_v: Value, pump2_v: Value, gain: Value = 1.0) -> Levels:
    feeds = _feeds(pump1_v, pump2_v, gain)
    level3, level4 = _within_tank((feeds[2] / _DRAIN[2]) ** 2), _within_tank((feeds[3] / _DRAIN[3]) ** 2)
    level1 = _within_tank(((feeds[0] + _DRAIN[2] * level3**0.5) / _DRAIN[0]) ** 2)
    level2 = _within_tank(((feeds[1] + _DRAIN[3] * level4**0.5) / _DRAIN[1]) ** 2)
    return level1, level2, level3, level4


NOMINAL_V = 3.0
NOMINAL_LEVELS_CM = steady_levels_cm(NOMINAL_V, NOMINAL_V)  # 12.26, 12.78, 1.63 and 1.41


class Tanks(Twin):
    """Outputs `pump1` and `pump2` (V), inputs `level1` to `level4` (cm). It starts at 3 V, on its targets."""

    inputs = tuple(Signal(f"level{number}", "cm", 0.0, OVERFLOW_CM, noise=NOISE_CM) for number in (1, 2, 3, 4))
    outputs = (Signal("pump1", "V", 0.0, 10.0), Signal("pump2", "V", 0.0, 10.0))
    nominal_setpoints = MappingProxyType({"pump1": NOMINAL_V, "pump2": NOMINAL_V})
    nominal_targets = MappingProxyType({"level1": NOMINAL_LEVELS_CM[0], "level2": NOMINAL_LEVELS_CM[1]})
    vectorised = True

    levels_cm: Levels
    overflowed: Value  # latches once any tank has reached its rim

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        feeds = _feeds(setpoints["pump1"], setpoints["pump2"], self.gain if self.running else 0.0)
        steps = max(1, math.ceil(dt_s / _MAX_STEP_S))
        step_s, levels = dt_s / steps, self.levels_cm
        for _ in range(steps):
            midpoint = _stepped(levels, levels, feeds, step_s / 2)
            levels = _stepped(levels, midpoint, feeds, step_s)
            for level_cm in levels:
                self.overflowed = self.overflowed | (level_cm == OVERFLOW_CM)
        self.levels_cm = levels

    def _settle(self) -> None:
        gain, self.overflowed = self.gain if self.running else 0.0, False
        self.levels_cm = steady_levels_cm(self.setpoints["pump1"], self.setpoints["pump2"], gain)

    def _inputs(self) -> Values:
        level1, level2, level3, level4 = self.levels_cm
        return {"level1": level1, "level2": level2, "level3": level3, "level4": level4}
