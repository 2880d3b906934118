"""Choose each output's equation, and fit it by least squares.

The samples are cut into blocks, dealt in turn to four folds. Every candidate is fitted on three folds and scored on
the fourth, each in turn. A term must earn its place by lowering that held-out error.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.sampling import Indices, Samples

FOLDS = 4
BLOCKS = 16
MAX_ORDER = 3
LONGEST_REACH = 24  # in periods: the delay and the order together
NOISE_FLOOR = 0.002  # of an output's range: no sensor is believed to be better
_SHARE_OF_SAMPLES_TO_COMPARE_ON = 0.6


@dataclass(frozen=True)
class Structure:
    """How many past values of each output; the delay and number of values of each input; and the inputs' degree."""

    past: tuple[int, ...]
    effects: tuple[tuple[int, int], ...]
    degree: int

    @property
    def reach(self) -> int:
        return max(*self.past, *(delay + taps for delay, taps in self.effects if taps), 1)

    def terms(self) -> list[tuple[int, int, int]]:
        """(column, samples back, power), with outputs before inputs in the columns."""
        terms = [(column, back, 1) for column, order in enumerate(self.past) for back in range(1, order + 1)]
        for column, (delay, taps) in enumerate(self.effects, len(self.past)):
            terms += itertools.product([column], range(delay, delay + taps), range(1, self.degree + 1))
        return terms


@dataclass(frozen=True)
class Equation:
    """A fitted structure, in the plant's units."""

    constant: float
    past: dict[int, list[float]]
    effects: dict[int, tuple[int, list[list[float]]]]


@dataclass(frozen=True)
class Fitted:
    structure: Structure
    equation: Equation
    by_fold: list[Equation]
    """The same structure fitted without each fold: their spread is the uncertainty of the fit."""
    rows: Indices
    errors: Array
    """The held-out one-step error at each of `rows`."""
    driven: Array
    """The inputs' part of each prediction."""


class Regression:
    """Least squares on centred and scaled columns, so that cubes of large setpoints lose no digits."""

    def __init__(self, samples: Samples) -> None:
        self._age = samples.age
        self._width = samples.measured.shape[1]
        raw = np.hstack([samples.measured, samples.setpoints])
        low, high = np.nanmin(raw, axis=0), np.nanmax(raw, axis=0)
        self._middle, self._half = (low + high) / 2, (high - low) / 2
        self._scaled = (raw - self._middle) / self._half
        enough = _SHARE_OF_SAMPLES_TO_COMPARE_ON * np.count_nonzero(samples.age)
        self._reach = max(n for n in range(1, LONGEST_REACH + 1) if np.count_nonzero(samples.age >= n) >= enough)

    def choose(self, output: int, degrees: Sequence[int]) -> Structure:
        count = self._scaled.shape[1] - self._width
        order = min(MAX_ORDER, self._reach)
        everything = Structure((order,) * self._width, ((0, self._reach),) * count, max(degrees))
        places = {term: place for place, term in enumerate(everything.terms(), 1)}
        rows = self._rows(everything)
        grams = self._grams(everything, output, rows)
        price = max(math.log(len(rows)) / len(rows), 0.005)

        @cache
        def score(structure: Structure) -> float:
            if structure.reach > self._reach:
                return math.inf
            picked = [0, *(places[term] for term in structure.terms()), -1]
            held_out = grams[:, picked][:, :, picked]
            weights = np.append(_solve(held_out.sum(axis=0) - held_out), -np.ones((FOLDS, 1)), axis=1)
            error = float(np.einsum("fi,fij,fj", weights, held_out, weights)) / len(rows)
            # A test that repeats itself fits a delay of one whole cycle as well as none, so delay has a price too.
            size = len(picked) + max(delay for delay, _ in structure.effects) / 4
            return math.log(max(error, 0) + NOISE_FLOOR**2) + price * size

        def alike(own: int, others: int, delay: int, taps: int, degree: int) -> Structure:
            past = tuple(own if column == output else min(own, others) for column in range(self._width))
            return Structure(past, ((delay, taps),) * count, degree)

        grid = itertools.product(range(order + 1), (0, 1), range(self._reach), (1, 2), degrees)
        best = min(itertools.starmap(alike, grid), key=score)
        while score(nearby := min(self._neighbours(best, degrees), key=score)) < score(best):
            best = nearby
        return best

    def fit(self, output: int, structure: Structure) -> Fitted:
        rows = self._rows(structure)
        grams = self._grams(structure, output, rows)
        by_fold = _solve(grams.sum(axis=0) - grams)
        design = self._design(structure, output, rows)
        parts = design[:, :-1] * by_fold[_folds(len(rows))]
        whole, first_effect = _solve(grams.sum(axis=0)), 1 + sum(structure.past)
        return Fitted(
            structure,
            self._equation(structure, output, whole),
            [self._equation(structure, output, weights) for weights in by_fold],
            rows,
            (design[:, -1] - parts.sum(axis=1)) * self._half[output],
            design[:, first_effect:-1] @ whole[first_effect:] * self._half[output],
        )

    def _neighbours(self, structure: Structure, degrees: Sequence[int]) -> Iterator[Structure]:
        """Every structure that differs in one variable."""
        past, effects = structure.past, structure.effects
        for degree in degrees:
            yield replace(structure, degree=degree)
        for column, order in itertools.product(range(len(past)), range(MAX_ORDER + 1)):
            yield replace(structure, past=(*past[:column], order, *past[column + 1 :]))
        options = [(0, 0), *itertools.product(range(self._reach), range(1, MAX_ORDER + 1))]
        for column, effect in itertools.product(range(len(effects)), options):
            yield replace(structure, effects=(*effects[:column], effect, *effects[column + 1 :]))

    def _rows(self, structure: Structure) -> Indices:
        return np.flatnonzero(self._age >= structure.reach)

    def _design(self, structure: Structure, output: int, rows: Indices) -> Array:
        """A column of ones, one for each term, and the output itself."""
        terms = (self._scaled[rows - back, column] ** power for column, back, power in structure.terms())
        return np.column_stack([np.ones(len(rows)), *terms, self._scaled[rows, output]])

    def _grams(self, structure: Structure, output: int, rows: Indices) -> Array:
        designs = (self._design(structure, output, rows[_folds(len(rows)) == fold]) for fold in range(FOLDS))
        return np.array([design.T @ design for design in designs])

    def _equation(self, structure: Structure, output: int, weights: Array) -> Equation:
        weights = weights * self._half[output]
        constant = self._middle[output] + weights[0]
        polynomials: dict[int, dict[int, Array]] = {}
        for (column, back, power), weight in zip(structure.terms(), weights[1:], strict=True):
            raw = (Polynomial([-self._middle[column], 1]) / self._half[column]) ** power
            constant += weight * raw.coef[0]
            polynomial = polynomials.setdefault(column, {}).setdefault(back, np.zeros(structure.degree))
            polynomial[:power] += weight * raw.coef[1:]
        past, effects = {}, {}
        for column, lags in polynomials.items():
            if column < self._width:
                past[column] = [float(polynomial[0]) for polynomial in lags.values()]
            else:
                effects[column - self._width] = (min(lags), [polynomial.tolist() for polynomial in lags.values()])
        return Equation(float(constant), past, effects)


def _folds(count: int) -> Indices:
    return np.arange(count) * BLOCKS // count % FOLDS


def _solve(grams: Array) -> Array:
    """The normal equations, whose right side is the last column. The ridge only keeps a hopeless candidate finite."""
    left = grams[..., :-1, :-1]
    return np.asarray(np.linalg.solve(left + 1e-9 * np.eye(left.shape[-1]), grams[..., :-1, -1:])[..., 0])
