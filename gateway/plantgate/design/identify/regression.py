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
        answer: Array = lfilter(taps, [1, *np.negative(past)], signal.T).T
        return answer + signal.cumsum(axis=0) if self.integrates else answer

    def answer(self, signal: Array) -> Array:
        lagged, whole = self.lagged(signal), int(self.dead)
        late = np.zeros((len(signal) + whole + 1, *signal.shape[1:]), order="F")
        late[whole:-1] = (1 - self.dead % 1) * lagged
        late[whole + 1 :] += self.dead % 1 * lagged
        return late[: len(signal)]


class Whitening(NamedTuple):
    """A filter with these zeros and poles, which leaves the part of each error that earlier ones do not foretell."""

    zeros: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()

    def __call__(self, columns: Array) -> Array:
        for zero, pole in zip(self.zeros, self.poles, strict=True):
            columns = lfilter([1, -zero], [1, -pole], columns.T).T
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
        for name in ("_powers", "_white_columns", "_white_level"):
            object.__setattr__(self, name, lru_cache(2 * self.sources.shape[1] + 2)(getattr(self, name)))

    def design(self, shapes: Sequence[Shape]) -> Array:
        level = self._level(any(shape.integrates for shape in shapes))
        return _side_by_side(_in_order([self._columns(shape) for shape in shapes], level))

    def solve(self, shapes: Sequence[Shape]) -> Fit:
        level, target = self._white_level(any(shape.integrates for shape in shapes))
        both = _side_by_side([*_in_order([self._white_columns(shape) for shape in shapes], level), target])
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

    def _level(self, drifts: bool) -> Array:
        steps = self.rows[:, None]
        drift = [steps + 1.0, 1.0 * (steps >= self.starts[1:])] if drifts else []
        return _side_by_side([np.ones_like(steps, float), *drift])

    def _white_level(self, drifts: bool) -> tuple[Array, Array]:
        """And the target."""
        return self.whitening(self._level(drifts)), self.whitening(self.target[:, None])

    def _white_columns(self, shape: Shape) -> tuple[Array, Array]:
        paths, states = self._columns(shape)
        return self.whitening(paths), self.whitening(states) if states.size else states

    def _powers(self, source: int, degree: int) -> tuple[Array, Array]:
        """How far each is from its first value, and that value."""
        powers = np.asfortranarray(self.sources[:, source, None] ** np.arange(1, degree + 1))
        return powers - powers[0], powers[0]

    def _columns(self, shape: Shape) -> tuple[Array, Array]:
        """At `rows`: the answers to the source's powers, and to what came before each start."""
        changes, before = self._powers(shape.source, shape.degree)
        # The source is taken to have stood at its first value. The states below make up for it if it did not.
        stood = before * (self.rows[:, None] + 1.0 if shape.integrates else 1)
        paths = shape.answer(changes).T.take(self.rows, axis=1).T + stood
        steps, states = np.arange(len(changes)), []
        # A test often begins with a move, in its first row or just before it, that the dead time holds back.
        if shape.dead >= 1:
            on_its_way, arrived = shape.answer(np.ones(len(steps))), steps + 1.0 if shape.integrates else 1
            states += [on_its_way - arrived, np.append(0, on_its_way[:-1]) - arrived]
        lags, damping = shape.lags
        for turn, lag in enumerate(time_constants(lags, damping)):
            longest = 40 * abs(lag) / (damping or 1)
            fading = np.exp(-np.minimum(steps[: math.ceil(longest) + 1], longest) / lag)
            fading = fading.imag if damping and turn else fading.real
            states.append(np.append(fading, np.full(len(steps) - len(fading), fading[-1])))
        after_each = np.zeros((len(states), len(self.starts), len(steps)))
        for state, copies in zip(states, after_each, strict=True):
            for start, copy in zip(self.starts, copies, strict=True):
                copy[start:] = state[: len(steps) - start]
        return paths, after_each.reshape(-1, len(steps)).take(self.rows, axis=1).T


def _in_order(columns: Sequence[tuple[Array, Array]], level: Array) -> list[Array]:
    """As `Fit.weights` has them."""
    return [*(paths for paths, _ in columns), level, *(states for _, states in columns)]


def _side_by_side(parts: Sequence[Array]) -> Array:
    """Each column lies in one piece of memory, where it is far quicker to copy and to filter."""
    return np.concatenate([part.T for part in parts]).T
