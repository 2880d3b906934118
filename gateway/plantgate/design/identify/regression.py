"""Fit one output's paths by the error of a free run: the model is driven by the recorded sources alone.

Given each path's `Shape`, the output is linear in the gains, the bends and the unknown state at the start, so those are
solved for exactly and only the shapes are searched. Errors that wander together would count as more evidence than they
are, and under feedback would bend the fit, so the run's errors are first made independent by a `Whitening`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from plantgate.core.constraints.dynamics import Array
from plantgate.core.constraints.sampled import sampled, time_constants
from plantgate.design.identify.sampling import Indices, Samples

NOISE_FLOOR = 0.0005  # of an output's range: no sensor is believed to be better
SHORTEST_LAG = 0.05  # in steps
LONGEST_LAG = 3.0  # in lengths of the record
LONGEST_DEAD_TIME = 0.3  # of the record


class Shape(NamedTuple):
    """A path without its gain. Times are in steps of the grid, and None is a part that the path does not have."""

    source: int
    dead: float = 0.0
    lag: float | None = None
    damping: float | None = None
    """Makes the path second order. From 1 up, that is two plain lags."""
    lead: float | None = None
    """As a share of `lag`."""
    integrates: bool = False
    degree: int = 1

    @property
    def lags(self) -> tuple[tuple[float, ...], float | None]:
        """The lags and the damping, as a model file has them."""
        if self.lag is None:
            return (), None
        if self.damping is None or self.damping < 1:
            return (self.lag,), self.damping
        apart = self.damping + math.sqrt(self.damping**2 - 1)
        return (self.lag * apart, self.lag / apart), None

    @property
    def total_lag(self) -> float:
        return (self.lag or 0) * (2 * self.damping if self.damping else 1)

    @property
    def searched(self) -> list[str]:
        return [key for key in ("dead", "lag", "damping", "lead") if getattr(self, key) is not None]

    def lagged(self, signal: Array) -> Array:
        """The answer, before its dead time, to columns that were zero before they began."""
        past, taps = sampled(time_constants(*self.lags), (self.lead or 0) * (self.lag or 0), self.integrates, 1)
        answer: Array = lfilter(taps, [1, *np.negative(past)], signal, axis=0)
        return answer + signal.cumsum(axis=0) if self.integrates else answer

    def answer(self, signal: Array) -> Array:
        lagged, whole = self.lagged(signal), int(self.dead)
        late = np.zeros((len(signal) + whole + 1, *signal.shape[1:]))
        late[whole:-1] = (1 - self.dead % 1) * lagged
        late[whole + 1 :] += self.dead % 1 * lagged
        return late[: len(signal)]


class Whitening(NamedTuple):
    """A filter with these zeros and poles, which leaves the part of each error that earlier ones do not foretell."""

    zeros: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()

    def __call__(self, columns: Array) -> Array:
        for zero, pole in zip(self.zeros, self.poles, strict=True):
            columns = lfilter([1, -zero], [1, -pole], columns, axis=0)
        return columns

    @classmethod
    def of(cls, errors: Array) -> "Whitening":
        def with_values(values: Array) -> Whitening:
            return cls(tuple(values[::2]), tuple(values[1::2]))

        def cost(values: Array) -> float:
            left = np.sum(with_values(values)(errors) ** 2) + 1e-20
            return len(errors) * math.log(left) + len(values) * math.log(len(errors))

        best = np.empty(0)
        for _ in range(2):
            guesses = [np.append(best, pair) for pair in ((0.5, 0), (0.9, 0.5), (0.97, 0.85), (0.998, 0.97))]
            found = least_squares(
                lambda values: with_values(values)(errors),
                min(guesses, key=cost),
                bounds=(-0.7, np.tile([1, 0.995], len(best) // 2 + 1)),
                ftol=1e-4,
            ).x
            if cost(found) >= cost(best):
                break
            best = found
        return with_values(best)


@dataclass(frozen=True)
class Fit:
    shapes: tuple[Shape, ...]
    weights: Array
    """Each path's polynomial in turn, then the constant, then an integrator's drift, then the state at each start."""
    errors: Array
    """Whitened."""
    cost: float
    """Twice the negative log-likelihood, so a difference of 9 is three standard errors."""

    def polynomial(self, path: int) -> Array:
        first = sum(shape.degree for shape in self.shapes[:path])
        return self.weights[first : first + self.shapes[path].degree]


@dataclass(frozen=True)
class Regression:
    """Sources run from -1 to 1, and the output spans 1 about 0."""

    sources: Array
    starts: Indices
    rows: Indices
    target: Array
    whitening: Whitening = Whitening()  # noqa: RUF009 (it is a tuple)

    @classmethod
    def of(cls, samples: Samples, output: int) -> Self:
        rows = np.flatnonzero(~np.isnan(samples.measured[:, output]))
        measured, sources = samples.measured[rows, output], samples.sources
        halves = np.ptp(sources, axis=0) / 2
        sources = (sources - sources.min(axis=0) - halves) / np.where(halves > 0, halves, 1)
        return cls(sources, samples.starts, rows, (measured - measured.min()) / np.ptp(measured) - 0.5)

    def __post_init__(self) -> None:
        # A search changes one path at a time, so the others' columns are asked for again and again.
        object.__setattr__(self, "_columns", lru_cache(2 * self.sources.shape[1] + 2)(self._columns))

    def design(self, shapes: Sequence[Shape]) -> Array:
        columns, steps = [self._columns(shape) for shape in shapes], self.rows[:, None]
        level = [np.ones_like(steps, float)]
        if any(shape.integrates for shape in shapes):
            level += [steps + 1.0, 1.0 * (steps >= self.starts[1:])]
        return np.hstack([*(paths for paths, _ in columns), *level, *(states for _, states in columns)])

    def solve(self, shapes: Sequence[Shape]) -> Fit:
        both = self.whitening(np.column_stack([self.design(shapes), self.target]))
        gram = both.T @ both
        # The ridge settles the states at the start, which may be alike or may never show.
        ridge = np.diag(1e-11 * np.diag(gram)[:-1] + 1e-9)
        weights = np.asarray(np.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1]), float)
        errors = both[:, -1] - both[:, :-1] @ weights
        return Fit(tuple(shapes), weights, errors, len(errors) * math.log(np.mean(errors**2) + NOISE_FLOOR**2))

    def refine(self, shapes: Sequence[Shape], path: int | None = None, fixed_dead: int | None = None) -> Fit:
        """Search from these shapes: all of them, or one `path`. The path `fixed_dead` keeps its dead time."""
        free = [
            (index, key)
            for index, shape in enumerate(shapes)
            for key in shape.searched
            if path in (None, index) and (index, key) != (fixed_dead, "dead")
        ]
        if not free:
            return self.solve(shapes)
        count = len(self.sources)
        ends = {
            "dead": (0, LONGEST_DEAD_TIME * count),
            "lag": np.log([SHORTEST_LAG, LONGEST_LAG * count]),
            "damping": np.log([0.05, 100]),
            "lead": (-20, 20),
        }
        low, high = np.transpose([ends[key] for _, key in free])
        logged = np.array([key in ("lag", "damping") for _, key in free])
        start = np.array([getattr(shapes[index], key) for index, key in free], float)
        start[logged] = np.log(start[logged])
        start = np.clip(start, low + 1e-3, high - 1e-3)
        scale = np.array([max((shapes[i].lag or 0) / 4, 1) if key == "dead" else 1 for i, key in free])

        def moved(by: Array) -> list[Shape]:
            values, changed = np.clip(start + (by - 1) * scale, low, high), list(shapes)
            values[logged] = np.exp(values[logged])
            for (index, key), value in zip(free, values.tolist(), strict=True):
                changed[index] = changed[index]._replace(**{key: value})
            return changed

        # The search starts at 1, as its first stride is the size of its start.
        bounds = (1 + (low - start) / scale, 1 + (high - start) / scale)
        tolerance = 0.05 / len(self.rows)
        found = least_squares(
            lambda by: self.solve(moved(by)).errors, np.ones(len(free)), bounds=bounds, ftol=tolerance, max_nfev=30
        )
        return self.solve(moved(found.x))

    def run(self, fit: Fit) -> Array:
        """The free run, at `rows`."""
        return self.design(fit.shapes) @ fit.weights

    def whitened_for(self, fit: Fit) -> Self:
        return replace(self, whitening=Whitening.of(self.target - self.run(fit)))

    def _columns(self, shape: Shape) -> tuple[Array, Array]:
        """At `rows`: the answers to the source's powers, and to what came before each start."""
        source = self.sources[:, shape.source, None]
        powers, before = (x ** np.arange(1, shape.degree + 1) for x in (source, source[0]))
        # The source is taken to have stood at its first value. The states below make up for it if it did not.
        stood = before * (self.rows[:, None] + 1.0 if shape.integrates else 1)
        paths = shape.answer(powers - before)[self.rows] + stood
        since = np.arange(len(source))[:, None] - self.starts
        begun, states = since >= 0, []
        # A test often begins with a move, in its first row or just before it, that the dead time holds back.
        for first in (0, 1) if shape.dead >= 1 else ():
            on_its_way = shape.answer((since >= first).astype(float))
            states.append(on_its_way - begun * (since + 1.0 if shape.integrates else 1))
        lags, damping = shape.lags
        for turn, lag in enumerate(time_constants(lags, damping)):
            fading = begun * np.exp(-np.minimum(since * begun, 40 * abs(lag) / (damping or 1)) / lag)
            states.append(fading.imag if damping and turn else fading.real)
        return paths, np.hstack([since[:, :0], *states])[self.rows]
