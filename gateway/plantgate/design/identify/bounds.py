"""How far each path's gain, lag and dead time may be from the fit.

The bounds take in three standard errors, and every rival that the data cannot rule out: the fit of the
unwhitened run, and a path with one more lag, which can stand in for a part of the dead time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.excitation import highest_degree
from plantgate.design.identify.regression import NOISE_FLOOR, Fit, Regression, Whitening
from plantgate.design.identify.structure import price, slopes, swapped, with_another_lag

SIGMAS = 3.0
LEAST_GAIN_DOUBT = 0.02
_ACROSS = np.linspace(-0.75, 0.75, 7)


class PathBounds(NamedTuple):
    gain: tuple[float, float]
    """As factors of the fitted gain."""
    dead: tuple[float, float]
    """In steps."""
    missed_bend: float
    """The share by which the gain is wrong somewhere in the range, by a curve of a higher degree."""
    lag: tuple[float, float]
    """Of its lags together, in steps."""


def path_bounds(regression: Regression, fit: Fit) -> list[PathBounds]:
    # An integrator's plain run drifts off with any load that was not measured, so it is no rival.
    integrates = any(shape.integrates for shape in fit.shapes)
    plain = fit if integrates else replace(regression, whitening=Whitening()).refine(fit.shapes)
    errors, found = _standard_errors(regression, fit), []
    for path, shape in enumerate(fit.shapes):
        gain = fit.polynomial(path)[0]
        doubt = max(SIGMAS * errors[path, "gain"] / abs(gain), LEAST_GAIN_DOUBT)
        stride = max(SIGMAS * errors[path, "dead"], 0.5)
        early, early_rivals = _furthest_dead(regression, fit, path, -stride)
        late, late_rivals = _furthest_dead(regression, fit, path, stride)
        factors = [1, *(rival.polynomial(path)[0] / gain for rival in (plain, *early_rivals, *late_rivals))]
        # A gain that comes out too low comes with a standard error that is too low, by the same factor.
        ends = min(1 - doubt, min(factors) - doubt / 2), max(1 / max(1 - doubt, 0.2), max(factors) + doubt / 2)
        curved = regression.solve(swapped(fit, path, shape._replace(degree=shape.degree + 1)))
        missed = np.abs(slopes(curved.polynomial(path), _ACROSS) - slopes(fit.polynomial(path), _ACROSS)).max()
        shows = shape.degree < highest_degree(regression.sources[:, shape.source]) and curved.cost < fit.cost - price(
            regression
        )
        lags = [rival.shapes[path].total_lag for rival in (fit, plain, *early_rivals, *late_rivals)]
        spread = max(SIGMAS * errors.get((path, "total_lag"), 0), 0.5)
        lag = max(min(lags) - spread, 0), max(lags) + spread
        found.append(PathBounds(ends, (early, late), float(shows * missed / abs(gain)), lag))
    return found


def _furthest_dead(regression: Regression, fit: Fit, path: int, stride: float) -> tuple[float, list[Fit]]:
    """Move the dead time by longer and longer strides, and fit all else again, until the data rules it out."""
    shape, rivals = fit.shapes[path], list[Fit]()
    while 0 < (dead := shape.dead + stride) < len(regression.sources) / 2:
        rival = with_another_lag(shape, -stride) if stride < 0 else shape
        refitted = regression.refine(swapped(fit, path, rival._replace(dead=dead)), path, fixed_dead=path)
        if refitted.cost > fit.cost + SIGMAS**2:
            break
        rivals.append(refitted)
        stride *= 1.5
    return max(dead, 0), rivals


def _standard_errors(regression: Regression, fit: Fit) -> dict[tuple[int, str], float]:
    """Of each path's gain and shape, from the slopes of the run against everything that was fitted."""
    run, design = regression.run(fit), regression.design(fit.shapes)
    columns: dict[tuple[int, str], Array] = {}
    for path, shape in enumerate(fit.shapes):
        for key in shape.searched:
            nudge = 1e-4 * (getattr(shape, key) if key in ("lag", "damping") else 1)
            nudged = regression.design(swapped(fit, path, shape._replace(**{key: getattr(shape, key) + nudge})))
            # A dead time that passes one step gains a state at the start, which nothing was fitted for.
            columns[path, key] = (nudged @ fit.weights - run) / nudge if nudged.shape == design.shape else 0 * run
    every = regression.whitening(np.column_stack([*columns.values(), design]))
    sizes = np.linalg.norm(every, axis=0) + 1e-12
    inverse = np.linalg.inv((every / sizes).T @ (every / sizes) + 1e-11 * np.eye(len(sizes)))
    variance = fit.errors @ fit.errors / max(len(every) - len(sizes), 1) + NOISE_FLOOR**2
    covariance = variance * inverse / np.outer(sizes, sizes)
    errors = np.sqrt(np.abs(np.diag(covariance)))
    firsts = len(columns) + np.cumsum([0, *(shape.degree for shape in fit.shapes)])[:-1]
    gains = {(path, "gain"): float(errors[first]) for path, first in enumerate(firsts)}
    for path, shape in enumerate(fit.shapes):
        weights, keys = np.zeros(len(sizes)), list(columns)
        for key in {"lag", "damping"} & {*shape.searched}:
            weights[keys.index((path, key))] = shape.total_lag / getattr(shape, key)
        gains[path, "total_lag"] = float(np.sqrt(abs(weights @ covariance @ weights)))
    # Where a dead time trades against a short lag, its straight-line error is far too wide to start a search with.
    return {key: min(float(error), 1.0) for key, error in zip(columns, errors, strict=False)} | gains
