"""Put rows at any spacing on an even grid of time, so that a model can be run through them.

Measurements are never interpolated. That would smooth away noise, and the filter's margin is made of the noise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.recording import Recording, Timing

Indices = NDArray[np.intp]

TIMING_TOLERANCE = 0.3  # of a step
FINEST_GRID = 8  # points in the usual step between rows
SHORT_GAP, LONG_GAP = 4, 200  # in steps: the run starts afresh after a long one, or a short one that hides a move
MAX_RUNS = 12
MAX_POINTS = 250_000


@dataclass(frozen=True)
class Samples:
    """Each point holds the measurements there, or NaN, and the sources that stood for the step before it."""

    step_s: float
    period_s: float
    """The usual time between rows."""
    timing: Timing
    sources: Array
    measured: Array
    starts: Indices
    """The points at which the plant's state is unknown: the first, and those after a gap."""
    cut: bool
    """Older rows were left out."""


def sample(recording: Recording) -> Samples:
    count, width = len(recording.inputs), len(recording.predicted)
    given = np.hstack([recording.setpoints, recording.measured[:, width:]])
    measured = recording.measured[:, :width].copy()
    for name, column in zip((*recording.sources, *recording.predicted), (*given.T, *measured.T), strict=True):
        if np.count_nonzero(~np.isnan(column)) < (1 if name in recording.loads else 2):
            raise recording.refusal("has fewer than two Good values", "Check the tag and the time range.", name)
    timing = recording.timing or _timing(recording)
    # A load is taken at the earliest that it can have acted. The dead time that is fitted then says when it did.
    if timing is Timing.AFTER:
        given[:, :count] = np.vstack([np.full(count, np.nan), given[:-1, :count]])
    measured[np.isnan(given[:, :count]).any(axis=1)] = np.nan
    kept = ~np.isnan(measured).all(axis=1) | (np.diff(_filled(given), axis=0, append=np.inf) != 0).any(axis=1)
    if np.count_nonzero(kept) < 2:
        raise recording.refusal("has no rows with both setpoints and measurements", "Check the tags and the export.")
    times_s, given, measured = recording.times_s[kept], _filled(given)[kept], measured[kept]

    period_s = _usual_step_s(times_s)
    gaps_s = np.diff(times_s)
    hides_a_move = (gaps_s > SHORT_GAP * period_s) & (np.diff(given[:, :count], axis=0) != 0).any(axis=1)
    breaks = np.flatnonzero(hides_a_move | (gaps_s > LONG_GAP * period_s))
    breaks = np.sort(breaks[np.argsort(-gaps_s[breaks], kind="stable")[: MAX_RUNS - 1]])
    gaps_s[breaks] = period_s
    step_s, points = _grid(np.minimum(gaps_s, LONG_GAP * period_s), period_s)

    first = max(int(points[-1]) + 1 - MAX_POINTS, 0)
    on_grid = np.full((points[-1] + 1 - first, width), np.nan)
    on_grid[points[points >= first] - first] = measured[points >= first]
    sources = given[np.searchsorted(points, np.arange(first, points[-1] + 1))]
    starts = np.unique(np.maximum(np.append(0, points[breaks + 1]) - first, 0))
    return Samples(step_s, period_s, timing, sources, on_grid, starts, first > 0)


def _filled(columns: Array) -> Array:
    """Each unknown value as the last known one, or failing that the first."""
    known = ~np.isnan(columns)
    rows = np.maximum.accumulate(np.where(known, np.arange(len(columns))[:, None], known.argmax(axis=0)))
    return np.take_along_axis(columns, rows, axis=0)


def _grid(gaps_s: Array, period_s: float) -> tuple[float, Indices]:
    """The grid's step, and each row's point. Rows that only jitter keep their own step; others get a finer one."""
    steps = np.round(gaps_s / period_s)
    on_time = (steps > 0) & (np.abs(gaps_s / period_s - steps) <= TIMING_TOLERANCE)
    if on_time.mean() > 0.98 and abs(steps.sum() * period_s / gaps_s.sum() - 1) < 0.02:
        return period_s, np.append(0, np.cumsum(steps)).astype(np.intp)
    step_s = period_s / min(np.ceil(2 * period_s / max(np.quantile(gaps_s, 0.02), 1e-9)), FINEST_GRID)
    return float(step_s), np.round(np.append(0, np.cumsum(gaps_s)) / step_s).astype(np.intp)


def _usual_step_s(times: Array) -> float:
    """The time between rows. Where it wanders, the roundest figure near its middle."""
    steps = np.maximum(np.diff(times).round(3), 1e-3)
    middle = float(np.sort(steps)[len(steps) // 2])
    if np.mean(steps == middle) > 0.5:
        return middle
    doubt = max(0.005 * middle, 4 * float(np.median(np.abs(steps - middle))) / np.sqrt(len(steps)))
    return next(step for digits in (1, 2, 3) if abs((step := float(f"{middle:.{digits}g}")) - middle) <= doubt)


def _timing(recording: Recording) -> Timing:
    """Whether a row's measurement has already answered the setpoint in that row.

    A controller also ties the two together, but with the opposite sign to the process's answer one row later.
    """
    u, y = recording.setpoints, recording.measured[:, : len(recording.predicted)]
    columns = np.hstack([u[2:], u[1:-1], y[1:-1], u[:-2], y[:-2], y[2:]])
    columns = columns[~np.isnan(columns).any(axis=1)]
    if len(columns) < 2 * columns.shape[1]:
        return Timing.AFTER
    spread = columns.std(axis=0)
    columns = (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1)
    count, width = u.shape[1], y.shape[1]
    regressors, targets = columns[:, :-width], columns[:, -width:]
    inverse = np.linalg.pinv(regressors.T @ regressors, hermitian=True)
    weights = inverse @ regressors.T @ targets
    error = np.sqrt(np.diag(inverse)[:count, None]) * (targets - regressors @ weights).std(axis=0)
    at_once = weights[:count]
    by_next_row = at_once + weights[count : 2 * count] + at_once @ weights[2 * count : 2 * count + width]
    strongest = np.abs(by_next_row) == np.abs(by_next_row).max(axis=0)
    answered = (np.abs(at_once) > 6 * error + 1e-4) & (at_once * by_next_row > 0.1 * by_next_row**2)
    return Timing.BEFORE if (answered & strongest).any() else Timing.AFTER
