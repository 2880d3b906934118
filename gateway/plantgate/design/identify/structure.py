"""Choose each output's paths, and the shape of each. A part must earn its place by lowering the error enough."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.regression import LONGEST_DEAD_TIME, NOISE_FLOOR, Fit, Regression, Shape, Whitening

# What the search starts by assuming of the errors: that they are noise, that they wander, or that their slope does.
FIRST_WHITENINGS = Whitening(), Whitening((0.99,), (0.5,)), Whitening((1.0, 0.98), (0.4, 0.4))
ROUNDS = 4
UNSETTLED = 0.4  # of the record
LEAST_PRICE = 0.005  # the share of the squared error that a part must remove, however long the record
FLATTEST_END = 0.1  # of the gain in the middle
SLOW = 0.02  # of the record: a longer lag may be an integrator
SPIKE_SIGMAS = 6.0
MOST_SPIKES = 0.02  # of the samples
WHOLE_STEPS_COST = 4.0


def choose(regression: Regression, degrees: Mapping[int, Sequence[int]]) -> tuple[Regression, Fit]:
    """`degrees` has the sources that may have a path. The regression comes back whitened, and without spikes."""
    starts = [_first_guess(replace(regression, whitening=whitening), degrees) for whitening in FIRST_WHITENINGS]
    # What a simple shape misses can pass for a wandering error, so one start finds its shapes before any whitening.
    fit = starts[0]
    for source, allowed in degrees.items():
        fit = _reshaped(regression, fit, source, allowed)
    whitened = {start.shapes: regression.whitened_for(start) for start in (*starts, fit)}
    rivals = [(each, _refined(each, shapes)) for shapes, each in whitened.items()]
    regression, fit = min(rivals, key=lambda rival: _score(*rival))
    for _ in range(ROUNDS):
        before = _kinds(fit)
        for source, allowed in degrees.items():
            fit = _best(regression, [fit, _scanned(regression, fit, source, allowed[0])])
            fit = _reshaped(regression, fit, source, allowed)
        regression = _without_spikes(regression, fit).whitened_for(fit)
        fit = _refined(regression, fit.shapes)
        if _kinds(fit) == before:
            break
    for path in range(len(fit.shapes)):
        whole = swapped(fit, path, fit.shapes[path]._replace(dead=round(fit.shapes[path].dead)))
        if (rounder := regression.refine(whole, path, fixed_dead=path)).cost < fit.cost + WHOLE_STEPS_COST:
            fit = rounder
    return regression, fit


def runs_away(regression: Regression, fit: Fit) -> bool:
    """Whether paths that seem to integrate are far better explained by ones that grow, which no model can hold."""
    if not any(shape.integrates for shape in fit.shapes):
        return False
    rivals = []
    for lag in -len(regression.sources) * np.geomspace(0.1, 2, 30):
        growing = [s._replace(integrates=False, lag=lag, damping=None) if s.integrates else s for s in fit.shapes]
        rivals.append(regression.solve(growing))
    best = min(rivals, key=lambda rival: np.var(rival.errors))
    left = np.var(regression.whitened_for(best).solve(best.shapes).errors) + 1e-12
    return bool(len(fit.errors) * math.log((np.var(fit.errors) + 1e-12) / left) > 5 * price(regression))


def swapped(fit: Fit, path: int, shape: Shape) -> list[Shape]:
    return [*fit.shapes[:path], shape, *fit.shapes[path + 1 :]]


def with_another_lag(shape: Shape, lag: float) -> Shape:
    """The same path, with that much of its dead time turned into a lag. A second-order path is left as it is."""
    dead = max(shape.dead - lag, 0)
    if shape.lag is None:
        return shape._replace(dead=dead, lag=lag)
    if shape.damping is None:
        mean = math.sqrt(shape.lag * lag)
        lead = shape.lead and shape.lead * shape.lag / mean
        return shape._replace(dead=dead, lag=mean, damping=(shape.lag + lag) / (2 * mean), lead=lead)
    return shape


def slopes(polynomial: Array, at: Array) -> Array:
    return np.asarray(np.polynomial.Polynomial([0, *polynomial]).deriv()(at))


def price(regression: Regression) -> float:
    return max(math.log(len(regression.rows)) + 4, LEAST_PRICE * len(regression.rows))


def _kinds(fit: Fit) -> set[tuple[object, ...]]:
    return {(shape.source, *shape.searched, shape.integrates, shape.degree) for shape in fit.shapes}


def _first_guess(regression: Regression, degrees: Mapping[int, Sequence[int]]) -> Fit:
    fit = regression.solve(())
    for _ in range(min(len(degrees), 2)):
        for source, allowed in degrees.items():
            fit = _best(regression, [fit, _scanned(regression, fit, source, allowed[0])])
        fit = _refined(regression, fit.shapes)
    return fit


def _refined(regression: Regression, shapes: tuple[Shape, ...]) -> Fit:
    """Flows in and out of one tank balance only if all of them integrate, so that is tried for all paths at once."""
    ramps = tuple(_integrating(s) if (s.lag or 0) > SLOW * len(regression.sources) else s for s in shapes)
    return _best(regression, [regression.refine(start) for start in dict.fromkeys([shapes, ramps])])


def _score(regression: Regression, fit: Fit) -> float:
    parts = 0.0
    for shape in fit.shapes:
        parts += len(shape.searched) + shape.degree + shape.integrates / 2
        # A test that repeats itself fits a dead time of one whole cycle as well as none.
        parts += math.log1p(shape.dead) / 4
        # A lag that never settles in the record can pass for any drift, and leaves the gain open.
        parts += 2 * (max(shape.lags[0], default=0) > UNSETTLED * len(regression.sources))
    return fit.cost + price(regression) * parts


def _best(regression: Regression, fits: Sequence[Fit]) -> Fit:
    return min(fits, key=lambda fit: _score(regression, fit))


def _scanned(regression: Regression, fit: Fit, source: int, degree: int) -> Fit:
    """The best simple path from `source`, of every dead time and a ladder of lags, beside the fit's other paths."""
    others = [shape for shape in fit.shapes if shape.source != source]
    count, rows, white = len(regression.sources), regression.rows, regression.whitening
    longest = int(LONGEST_DEAD_TIME * count)
    signal = regression.sources[:, source] - regression.sources[0, source]

    size = next_fast_len(count + longest, real=True)

    def spectra_of(columns: Array) -> NDArray[np.complex128]:
        on_grid = np.zeros((columns.shape[1], count))
        on_grid[:, rows] = columns.T
        return np.asarray(rfft(on_grid, size))

    def at_each_dead_time(spectra: NDArray[np.complex128], answer: Array) -> Array:
        """Each column's product with the answer."""
        return np.asarray(irfft(spectra * rfft(answer, size).conj(), size)[:, : longest + 1].T)

    found, measured = [], spectra_of(np.ones((len(rows), 1)))
    ladder = [Shape(source, lag=lag) for lag in np.geomspace(0.7, count / 2, 10).tolist()]
    for shapes in ([Shape(source), *ladder], [Shape(source, integrates=True)]):
        drift = [rows / count] if shapes[0].integrates else []
        vectors, sizes, _ = np.linalg.svd(white(np.column_stack([regression.design(others), *drift])), False)
        basis, target = vectors[:, sizes > 1e-9 * sizes[0]], white(regression.target)
        left = target - basis @ (basis.T @ target)
        scores, spectra = [], spectra_of(np.column_stack([left, basis]))
        for shape in shapes:
            answer = white(shape.lagged(signal))
            products = at_each_dead_time(spectra, answer)
            energy = at_each_dead_time(measured, answer**2)[:, 0]
            own = np.maximum(energy - np.sum(products[:, 1:] ** 2, axis=1), 1e-6 * energy.max() + 1e-12)
            unexplained = np.maximum(left @ left - products[:, 0] ** 2 / own, 0) / len(rows) + NOISE_FLOOR**2
            costs = len(rows) * np.log(unexplained) + price(regression) * np.log1p(np.arange(longest + 1))
            scores.append((costs.min(), shape._replace(dead=float(costs.argmin()), degree=degree)))
        best = min(scores, key=lambda pair: pair[0])[1]
        found.append(regression.refine([*others, best], len(others)))
    return _best(regression, found)


def _reshaped(regression: Regression, fit: Fit, source: int, degrees: Sequence[int]) -> Fit:
    """Change one thing at a time in the path from `source`, for as long as that pays."""
    tried: set[tuple[object, ...]] = set()
    while paths := [path for path, shape in enumerate(fit.shapes) if shape.source == source]:
        (path,), fits = paths, [fit]
        for shape in _neighbours(fit.shapes[path], degrees):
            if (kind := (*shape.searched, shape.integrates, shape.degree, (shape.lead or 0) > 0)) not in tried:
                tried.add(kind)
                rival = regression.refine(swapped(fit, path, shape), path)
                # Beyond the test a gain goes on as it ends, so a curve that turns back would steer the wrong way.
                low, middle, high = slopes(rival.polynomial(path), np.array([-1, 0, 1]))
                if len(degrees) == 1 or min(low * middle, high * middle) >= FLATTEST_END * middle**2:
                    fits.append(rival)
        fits.append(regression.refine(fit.shapes[:path] + fit.shapes[path + 1 :]))
        if (best := _best(regression, fits)) is fit:
            break
        fit = regression.refine(best.shapes)
    return fit


def _neighbours(shape: Shape, degrees: Sequence[int]) -> Iterator[Shape]:
    yield from (shape._replace(degree=degree) for degree in degrees if abs(degree - shape.degree) == 1)
    lags, _ = shape.lags
    plain = shape._replace(lag=None, damping=None, lead=None)
    if not lags:
        yield with_another_lag(shape, max(shape.dead / 2, 0.5))
    elif shape.damping is None:
        yield plain
        yield with_another_lag(shape, max(shape.dead / 2, lags[0] / 5))
    else:
        yield plain._replace(lag=lags[0], dead=shape.dead + sum(lags[1:]))
    if shape.integrates:
        yield with_another_lag(plain._replace(integrates=False, lag=50 * (1 + sum(lags))), sum(lags) or 0.1)
    elif lags:
        yield _integrating(shape)
        if shape.lead is None:
            second = with_another_lag(shape, lags[0] / 2)
            yield second._replace(dead=shape.dead, lead=0.7)
            yield second._replace(dead=shape.dead / 4, lead=-0.3)
        else:
            yield shape._replace(lead=None)


def _integrating(shape: Shape) -> Shape:
    """The same path, with its longest lag turned into an integrator."""
    lags, _ = shape.lags
    return shape._replace(integrates=True, lag=min(lags) if len(lags) == 2 else None, damping=None, lead=None)


def _without_spikes(regression: Regression, fit: Fit) -> Regression:
    errors = regression.target - regression.run(fit)
    sizes = np.abs(errors - np.median(errors))
    spikes = sizes > SPIKE_SIGMAS * max(float(np.quantile(sizes, 0.9)) / 1.645, NOISE_FLOOR)
    if spikes.mean() > MOST_SPIKES:
        return regression
    return replace(regression, rows=regression.rows[~spikes], target=regression.target[~spikes])
