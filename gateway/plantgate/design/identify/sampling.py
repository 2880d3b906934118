"""Pick, from rows at any spacing, runs of true samples one period apart.

Nothing is interpolated. That would smooth away noise, and the filter's margin is made of the noise that is left.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.recording import Recording, Timing

Indices = NDArray[np.intp]

TIMING_TOLERANCE = 0.3  # of a period
REAL_MOVE = 0.05  # of an input's range: a period with such a move inside it is no sample
LEAD_IN = 8  # samples kept before a move that starts a new run


@dataclass(frozen=True)
class Samples:
    """Each sample holds measurements and the setpoints that stood for the period before them."""

    period_s: float
    timing: Timing
    times_s: Array
    setpoints: Array
    measured: Array
    age: Indices
    """How many samples come before this one in its run."""


def sample(recording: Recording, period_s: float | None) -> Samples:
    for name, column in zip(
        (*recording.inputs, *recording.outputs), (*recording.setpoints.T, *recording.measured.T), strict=True
    ):
        if np.count_nonzero(~np.isnan(column)) < 2:
            raise recording.refusal("has fewer than two Good values", "Check the tag and the time range.", name)
    times = recording.times_s
    period_s = period_s or _usual_step_s(times)
    timing = recording.timing or _timing(recording)
    # standing[r] is the setpoint between row r and row r + 1.
    standing = recording.setpoints[1:] if timing is Timing.BEFORE else recording.setpoints[:-1]
    unknown = np.isnan(standing).any(axis=1)
    spans = np.nanmax(recording.setpoints, axis=0) - np.nanmin(recording.setpoints, axis=0)
    moved = np.append(False, (np.abs(np.diff(standing, axis=0)) > REAL_MOVE * spans).any(axis=1))[: len(standing)]
    unknowns, moves = (np.append(0, np.cumsum(flags)) for flags in (unknown, moved))
    area = np.vstack([np.zeros_like(spans), np.cumsum(np.nan_to_num(standing) * np.diff(times)[:, None], axis=0)])

    good = np.flatnonzero(~np.isnan(recording.measured).any(axis=1))

    def links(direction: int) -> list[int]:
        """For each good row, the good row one clean period away, or -1. Both count among the good rows."""
        target = times[good] + direction * period_s
        other = np.searchsorted((times[good][1:] + times[good][:-1]) / 2, target)
        start, end = np.minimum(good, good[other]), np.maximum(good, good[other])
        clean = (unknowns[end] == unknowns[start]) & (moves[end] == moves[np.minimum(start + 1, end)])
        on_time = np.abs(times[good[other]] - target) <= TIMING_TOLERANCE * period_s * (1 + 1e-6)
        return list(np.where(clean & on_time & (start < end), other, -1).tolist())

    runs = _runs(links(1), links(-1), np.append(moved, False)[good].tolist(), times[good].tolist(), period_s)
    rows = good[[row for run in runs for row in run]]
    age = np.array([age for run in runs for age in range(len(run))], np.intp)
    later = age > 0
    start, end = np.roll(rows, 1)[later], rows[later]
    setpoints = np.full((len(rows), len(spans)), np.nan)
    mean = (area[end] - area[start]) / (times[end] - times[start])[:, None]
    setpoints[later] = np.where(np.isclose(mean, standing[start], rtol=1e-7), standing[start], mean)
    return Samples(period_s, timing, times[rows], setpoints, recording.measured[rows], age)


def _runs(
    after: list[int], before: list[int], moved: list[bool], times: list[float], period_s: float
) -> list[list[int]]:
    """Follow the links. Where they break at a move, start again in step with that move, as the gateway would be."""
    runs: list[list[int]] = []
    row = 0
    while row < len(after):
        run = [row]
        while runs and moved[row] and len(run) <= LEAD_IN and before[run[0]] >= 0 and not moved[before[run[0]]]:
            run.insert(0, before[run[0]])
        while after[run[-1]] >= 0:
            run.append(after[run[-1]])
        runs.append(run)
        row = ahead = run[-1] + 1
        while ahead < len(after) and times[ahead] < times[run[-1]] + period_s and not moved[ahead]:
            ahead += 1
        if ahead < len(after) and times[ahead] < times[run[-1]] + period_s:
            row = ahead
    return [run for run in runs if len(run) > 1]


def _usual_step_s(times: Array) -> float:
    """The time between rows. Where it wanders, the roundest figure near its middle."""
    steps = np.diff(times).round(3)
    middle = float(np.sort(steps)[len(steps) // 2])
    if np.mean(steps == middle) > 0.5:
        return middle
    doubt = max(0.005 * middle, 4 * float(np.median(np.abs(steps - middle))) / np.sqrt(len(steps)))
    return next(step for digits in (1, 2, 3) if abs((step := float(f"{middle:.{digits}g}")) - middle) <= doubt)


def _timing(recording: Recording) -> Timing:
    """Whether a row's measurement has already answered the setpoint in that row.

    A controller also ties the two together, but with the opposite sign to the process's answer one row later.
    """
    u, y = recording.setpoints, recording.measured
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
