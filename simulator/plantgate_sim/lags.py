"""Plants made of lags with dead time: Wood and Berry's column, and a loop that is nearly all dead time."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from plantgate_sim.twin import Signal, Twin, Value, Values


class Lag(NamedTuple):
    """The path from an output to an input."""

    output: str
    input: str
    gain: float
    lag_s: float
    dead_time_s: float


class _DelayedLag:
    """Follows the lag with no delay, and looks back by the dead time. That is exact for any step and any dead time."""

    def __init__(self, lag_s: float, dead_time_s: Value, rest: Value) -> None:
        self._lag_s, self._dead_time_s, self._longest_s = lag_s, dead_time_s, float(np.max(dead_time_s))
        self._now_s, self._present = 0.0, rest
        self._times_s = [-self._longest_s]
        self._legs = [(rest, rest)]  # from each of those times on: where it was, and where it was heading

    def advance(self, steady: Value, dt_s: float) -> None:
        if np.any(steady != self._legs[-1][1]):
            self._times_s.append(self._now_s)
            self._legs.append((self._present, steady))
        self._now_s += dt_s
        self._present = steady + (self._present - steady) * math.exp(-dt_s / self._lag_s)
        past = bisect_right(self._times_s, self._now_s - self._longest_s) - 1
        del self._times_s[:past], self._legs[:past]

    def value(self) -> Value:
        then_s = self._now_s - self._dead_time_s
        if isinstance(then_s, np.ndarray):
            legs = np.searchsorted(self._times_s, then_s, "right") - 1
            start, steady = np.array(self._legs[: legs.max() + 1])[legs, :, np.arange(len(legs))].T
            since_s = then_s - np.take(self._times_s, legs)
        else:
            (start, steady), since_s = self._legs[0], then_s - self._times_s[0]
        return steady + (start - steady) * math.e ** (-since_s / self._lag_s)


class _Lags(Twin):
    """A linear plant. At its nominal setpoints it rests at its nominal targets."""

    paths: tuple[Lag, ...]
    vectorised = True

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        for path, lag in self._lags.items():
            lag.advance(self._steady(path, setpoints), dt_s)

    def _settle(self) -> None:
        self._lags: Mapping[Lag, _DelayedLag] = {
            path: _DelayedLag(path.lag_s, path.dead_time_s * self.dead_time, self._steady(path, self.setpoints))
            for path in self.paths
        }

    def _inputs(self) -> Values:
        values: Values = dict(self.nominal_targets)
        for path, lag in self._lags.items():
            values[path.input] = values[path.input] + lag.value()
        return values

    def _steady(self, path: Lag, setpoints: Values) -> Value:
        return self.gain * path.gain * (setpoints[path.output] - self.nominal_setpoints[path.output])


class Column(_Lags):
    """Wood and Berry's methanol and water column (1973). Each value is a deviation from its operating point.

    Outputs `reflux` and `steam` (lb/min), inputs `top` and `bottom` (wt% of methanol).
    """

    inputs = tuple(Signal(name, "wt%", -20.0, 20.0, usual=(-1.0, 1.0), noise=0.02) for name in ("top", "bottom"))
    outputs = (Signal("reflux", "lb/min", -0.5, 0.5), Signal("steam", "lb/min", -0.5, 0.5))
    nominal_setpoints = MappingProxyType({"reflux": 0.0, "steam": 0.0})
    nominal_targets = MappingProxyType({"top": 0.0, "bottom": 0.0})
    paths = (
        Lag("reflux", "top", 12.8, 16.7 * 60, 1 * 60),
        Lag("steam", "top", -18.9, 21 * 60, 3 * 60),
        Lag("reflux", "bottom", 6.6, 10.9 * 60, 7 * 60),
        Lag("steam", "bottom", -19.4, 14.4 * 60, 3 * 60),
    )
    interval_s = 60.0
    dead_time_s = max(path.dead_time_s for path in paths)


class DeadTime(_Lags):
    """Output `valve` (%), input `temperature` (degC), measured 30 s downstream. It starts at 50% and 60 degC."""

    inputs = (Signal("temperature", "degC", 0.0, 120.0, usual=(45.0, 75.0), noise=0.1),)
    outputs = (Signal("valve", "%", 0.0, 100.0),)
    nominal_setpoints = MappingProxyType({"valve": 50.0})
    nominal_targets = MappingProxyType({"temperature": 60.0})
    dead_time_s = 30.0
    paths = (Lag("valve", "temperature", 0.8, 5.0, dead_time_s),)
