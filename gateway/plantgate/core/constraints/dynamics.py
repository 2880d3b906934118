"""A model of either format as one set of difference equations. `simulation` says how to use it.

The equations run over *parts*. The first parts are the outputs' own, one each: in format 1 the output itself, and in
format 2 its rest, its integrator and whatever the model does not explain. Each path of format 2 adds one more part.

    parts[k] = constant + Σ past[:, i] @ parts[k-1-i] + the taps' polynomials of the sources, each after its delay
    outputs[k] = readout @ parts[k]
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plantgate.core.constraints.model import MAX_GROWTH, Measurement, Model
from plantgate.core.constraints.sampled import Array, sampled, time_constants

__all__ = ["Array", "Dynamics", "Point", "StateSpace", "Tap"]

_ALL = slice(None)


class Tap(NamedTuple):
    """One term: a polynomial of a source, `lag` periods after the dead time from that source to `output`."""

    part: int
    output: int
    source: int
    lag: int
    polynomial: Sequence[float]


class Point(NamedTuple):
    inputs: Array
    loads: Array
    outputs: Array


class StateSpace(NamedTuple):
    """x[k+1] = a x[k] + b inputs[k] + e loads[k] and outputs[k] = c x[k], all as distances from a point."""

    a: Array
    b: Array
    e: Array
    c: Array


class Dynamics:
    """`inputs` puts the model's inputs in another order. `period_s` is for format 2 only."""

    def __init__(self, model: Model, inputs: Sequence[str] | None = None, period_s: float | None = None) -> None:
        self.model = model
        self.period_s = period_s if period_s and model.format > 1 else model.period_s
        self.inputs, self.loads, self.outputs = tuple(inputs or model.inputs), tuple(model.loads), tuple(model.outputs)
        self.sources = self.inputs + self.loads
        self.width = len(self.outputs)
        self.ranges = np.array([model.sources[name].range for name in self.sources])
        self.spans = np.ptp(self.ranges, axis=1)
        self.sources_at_rest = np.array([model.sources[name].at_rest for name in self.sources])
        self.origin = self.sources_at_rest * (model.format > 1)

        shape = (self.width, len(self.sources))
        self.dead_time_s = np.zeros(shape)
        self.dead_time_bounds_s, self.gain_factor_bounds = np.zeros((2, *shape)), np.ones((2, *shape))
        count = self.width + sum(len(output.paths) for output in model.outputs.values())
        self.constant, self.readout = np.zeros(count), np.eye(self.width, count)
        self.taps: list[Tap] = []
        self._feedback: list[tuple[int, int, Sequence[float]]] = []
        spare = iter(range(self.width, count))
        for row, output in enumerate(model.outputs.values()):
            if model.format == 1:
                self._add_equation(row, output)
            else:
                self._add_paths(row, output, spare)

        self.order = max([1, *(len(weights) for *_, weights in self._feedback)])
        self.past = np.zeros((count, self.order, count))
        for part, other, weights in self._feedback:
            self.past[part, : len(weights), other] = weights
        self.degree = max(len(tap.polynomial) for tap in self.taps)
        self._exponents = np.arange(1, self.degree + 1)
        self.drive = self._drive()
        """(part, periods back, source, power)"""

    def powers(self, values: Array, which: slice | int = _ALL) -> Array:
        """The sources' first, second and third powers along a new last axis, straight beyond the tested range."""
        if self.degree == 1:
            return np.asarray(values - self.origin[which])[..., None]
        inside = np.minimum(np.maximum(values, self.ranges[which, 0]), self.ranges[which, 1])
        near, beyond = inside - self.origin[which], values - inside
        powers = np.empty((*near.shape, self.degree))
        powers[..., 0], lower = near + beyond, near
        for exponent in range(2, self.degree + 1):
            powers[..., exponent - 1], lower = lower * (near + exponent * beyond), lower * near
        return powers

    def slopes(self, values: Array, which: slice = _ALL) -> Array:
        """The derivative of `powers`."""
        near = (np.minimum(np.maximum(values, self.ranges[which, 0]), self.ranges[which, 1]) - self.origin[which])[
            ..., None
        ]
        return np.asarray(self._exponents * near ** (self._exponents - 1))

    def settled(self, driven: Array) -> Array:
        """The parts at rest, if the taps keep giving `driven`. An integrator is put at its output's `rest`."""
        balance, given = np.eye(len(self.constant)) - self.past.sum(axis=1), driven + self.constant
        for row in np.flatnonzero(self.integrating):
            balance[row], given[..., row] = self.readout[row], self.model.outputs[self.outputs[row]].at_rest
        return np.asarray(given @ np.linalg.pinv(balance).T)

    @cached_property
    def integrating(self) -> NDArray[np.bool_]:
        """For each output, whether it integrates. Format 1 finds an integrator a hair either side of 1."""
        hair = (MAX_GROWTH - 1) / 10 if self.model.format == 1 else 0
        return np.asarray(np.einsum("iki->i", self.past)[: self.width] >= 1 - hair)

    def rest(self, inputs: ArrayLike | None = None, loads: ArrayLike | None = None) -> Point:
        """Where the plant settles. Left out, `inputs` are the nearest to the model's own that stop every integrator."""
        count, sources = len(self.inputs), self.sources_at_rest.copy()
        steady, rows = self.drive.sum(axis=1), np.flatnonzero(self.integrating)
        if loads is not None:
            sources[count:] = loads
        if inputs is not None:
            sources[:count] = inputs
        for _ in range(8 if inputs is None and len(rows) else 0):
            driven = np.einsum("zsp,sp->z", steady, self.powers(sources))
            parts = self.settled(driven)
            drift = self.constant + driven + self.past.sum(axis=1) @ parts - parts
            slopes = (steady * self.slopes(sources)).sum(axis=2)
            sources[:count] -= np.linalg.lstsq(slopes[rows, :count], drift[rows])[0]
        outputs = self.readout @ self.settled(np.einsum("zsp,sp->z", steady, self.powers(sources)))
        return Point(sources[:count], sources[count:], outputs)

    def linear(self, point: Point | None = None) -> StateSpace:
        """About `point`, or the rest point. The state is the recent parts, then the sources still on their way."""
        point = point or self.rest()
        drive = (self.drive * self.slopes(np.concatenate([point.inputs, point.loads]))).sum(axis=3)
        count, size = len(self.constant), len(self.constant) * self.order
        waits = [int(np.flatnonzero(used).max(initial=0)) for used in drive.any(axis=0).T]
        a, b = np.zeros((size + sum(waits),) * 2), np.zeros((size + sum(waits), len(waits)))
        a[:size, :size], b[:count] = self.companion(), drive[:, 0]
        c = np.hstack([self.readout, np.zeros((self.width, len(a) - count))])
        for source, wait in enumerate(waits):
            line = slice(size, size := size + wait)
            a[:count, line], a[line, line] = drive[:, 1 : wait + 1, source], np.eye(wait, k=-1)
            b[line, source] = np.arange(wait) == 0
        return StateSpace(a, b[:, : len(self.inputs)], b[:, len(self.inputs) :], c)

    def companion(self) -> Array:
        """What one period does to the recent parts, newest first, with nothing driving them."""
        count = len(self.constant)
        matrix = np.eye(self.order * count, k=-count)
        matrix[:count] = self.past.reshape(count, -1)
        return matrix

    def growth(self) -> float:
        """The factor by which the slowest mode grows in one period: under 1 if the process settles."""
        return float(np.abs(np.linalg.eigvals(self.companion())).max())

    def _add_equation(self, row: int, output: Measurement) -> None:
        self.constant[row] = output.constant
        self._feedback += [(row, self.outputs.index(name), weights) for name, weights in output.past.items()]
        for name, effect in output.effects.items():
            source = self.sources.index(name)
            self.dead_time_s[row, source] = self.dead_time_bounds_s[:, row, source] = effect.delay * self.period_s
            self.gain_factor_bounds[:, row, source] = 1 - output.gain_error, 1 + output.gain_error
            self.taps += [Tap(row, row, source, *tap) for tap in enumerate(effect.coefficients)]

    def _add_paths(self, row: int, output: Measurement, spare: Iterator[int]) -> None:
        kept = 1.0 if output.integrates else self._upset_pole(output)
        self._feedback.append((row, row, [kept]))
        self.constant[row] = (1 - kept) * output.at_rest + output.drift_per_s * self.period_s
        for name, path in output.paths.items():
            part, source = next(spare), self.sources.index(name)
            self.readout[row, part], self.dead_time_s[row, source] = 1, path.dead_time_s
            self.dead_time_bounds_s[:, row, source] = path.dead_time_bounds_s or path.dead_time_s
            factors = np.divide(path.gain_bounds, path.gain) if path.gain_bounds else None
            self.gain_factor_bounds[:, row, source] = (
                (1 - output.gain_error, 1 + output.gain_error) if factors is None else np.sort(factors)
            )
            lags = time_constants(path.lags_s, path.damping)
            past, taps = sampled(lags, path.lead_s, path.integrates, self.period_s)
            curve = path.gain * np.array([1, *path.bend])
            self._feedback.append((part, part, past))
            self.taps += [Tap(part, row, source, lag, (weight * curve).tolist()) for lag, weight in enumerate(taps)]
            if path.integrates:
                self.taps.append(Tap(row, row, source, 0, (self.period_s * curve).tolist()))

    def _upset_pole(self, output: Measurement) -> float:
        """An upset that nobody measures is taken to arrive with the lag of the output's strongest path."""
        if not output.paths:
            return 0.0
        spans = dict(zip(self.sources, self.spans, strict=True))
        path = output.paths[max(output.paths, key=lambda name: abs(output.paths[name].gain) * spans[name])]
        total_s = sum(time_constants(path.lags_s, path.damping)).real - max(path.lead_s, 0)
        lag_s = max(total_s, *path.lags_s, 0)
        return math.exp(-self.period_s / lag_s) if lag_s else 0.0

    def _drive(self) -> Array:
        """A dead time that is no whole number of periods is shared between the two on either side."""
        delays = [round(self.dead_time_s[tap.output, tap.source] / self.period_s, 9) + tap.lag for tap in self.taps]
        drive = np.zeros((len(self.constant), math.ceil(max(delays)) + 1, len(self.sources), self.degree))
        for tap, delay in zip(self.taps, delays, strict=True):
            for back, share in ((math.floor(delay), 1 - delay % 1), (math.ceil(delay), delay % 1)):
                drive[tap.part, back, tap.source, : len(tap.polynomial)] += share * np.array(tap.polynomial)
        return drive
