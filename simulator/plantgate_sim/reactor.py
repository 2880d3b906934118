"""A cooled, stirred tank with an exothermic reaction: Seborg's CSTR, with the figures that PC-Gym uses."""

import math
from types import MappingProxyType

import numpy as np

from plantgate_sim.twin import Signal, Twin, Value, Values

_FEED_MOL_PER_L = 1.0
_HEATING_K_L_PER_MOL = 5e4 / 239
_COOLING_PER_MIN = 5e4 / 23900
_NOMINAL_COOLANT_K = 300.0
_LONGEST_STEP_MIN = 0.055
_SHORTEST_STEP_MIN = 0.002


def _rate_per_min(temperature_k: Value) -> Value:
    return 7.2e10 * math.e ** (-8750 / temperature_k)


class Reactor(Twin):
    """Output `coolant` (K), inputs `concentration` (mol/L) and `temperature` (K), load `feed_temperature` (K).

    It rests at 0.877 mol/L and 324.5 K. With the coolant left at 300 K, a feed at 358 K ignites it.
    """

    inputs = (
        Signal("concentration", "mol/L", 0.0, 1.0, usual=(0.85, 0.90), noise=0.001),
        Signal("temperature", "K", 250.0, 550.0, usual=(317.0, 329.0), noise=0.05),
    )
    outputs = (Signal("coolant", "K", 295.0, 302.0),)
    loads = (Signal("feed_temperature", "K", 330.0, 370.0, usual=(347.0, 353.0), noise=0.05),)
    nominal_setpoints = MappingProxyType({"coolant": _NOMINAL_COOLANT_K})
    nominal_loads = MappingProxyType({"feed_temperature": 350.0})
    nominal_targets = MappingProxyType({"concentration": 0.877})
    interval_s = 26.0
    vectorised = True

    _state: tuple[Value, Value]  # concentration and temperature

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        unheated_k, left_min = self._unheated_k(setpoints), dt_s / 60
        while left_min > 1e-12:
            rate = _rate_per_min(self._state[1])
            step_min = min(left_min, _LONGEST_STEP_MIN, max(_SHORTEST_STEP_MIN, 0.15 / float(np.max(rate))))
            _, midway_k = self._stepped(rate, self._state[1], unheated_k, step_min / 2)
            self._state = self._stepped(_rate_per_min(midway_k), midway_k, unheated_k, step_min)
            left_min -= step_min

    def _stepped(self, rate: Value, cooled_at_k: Value, unheated_k: Value, step_min: float) -> tuple[Value, Value]:
        """The concentration is solved exactly for this rate, so that the step stays stable through an ignition."""
        concentration, temperature_k = self._state
        steady = _FEED_MOL_PER_L / (1 + rate)
        used_up = (concentration - steady) * (1 - math.e ** (-(1 + rate) * step_min))
        reacted = rate * (steady * step_min + used_up / (1 + rate))
        cooling_k = (1 + _COOLING_PER_MIN) * (cooled_at_k - unheated_k) * step_min
        return concentration - used_up, temperature_k + _HEATING_K_L_PER_MOL * reacted - cooling_k

    def _settle(self) -> None:
        """Rising from below, the heat balance finds the coolest steady state."""
        temperature_k = unheated_k = self._unheated_k(self.setpoints)
        for _ in range(2000):
            rate, before_k = _rate_per_min(temperature_k), temperature_k
            concentration = _FEED_MOL_PER_L / (1 + rate)
            temperature_k = unheated_k + _HEATING_K_L_PER_MOL * rate * concentration / (1 + _COOLING_PER_MIN)
            if np.max(temperature_k - before_k) < 1e-11:
                break
        self._state = concentration, temperature_k

    def _inputs(self) -> Values:
        return {"concentration": self._state[0], "temperature": self._state[1]}

    def _unheated_k(self, setpoints: Values) -> Value:
        """Where the temperature would rest with no reaction."""
        coolant_k = _NOMINAL_COOLANT_K + self.gain * (setpoints["coolant"] - _NOMINAL_COOLANT_K)
        return (self.load_values["feed_temperature"] + _COOLING_PER_MIN * coolant_k) / (1 + _COOLING_PER_MIN)
