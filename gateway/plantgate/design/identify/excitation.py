"""Refuse data that moves too little to identify a model, and say what to record instead."""

import numpy as np

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.recording import Recording
from plantgate.design.identify.sampling import Samples

MIN_SAMPLES = 40
REAL_MOVE = 0.05  # of a source's range
LEAST_SURPRISE = 0.002  # of an input's range
MOST_ALIKE = 0.98  # the share of one input's variance that the others may explain
_OPENING = 0.08  # of the record

MORE_STEPS = "Record a longer test, with larger steps up and down that each stand until the process settles."


def require_rows(recording: Recording) -> None:
    if len(recording.times_s) < MIN_SAMPLES:
        cause = f"{len(recording.times_s)} rows cannot identify a model: a few points fit many models perfectly"
        raise recording.refusal(cause, f"Record at least {MIN_SAMPLES} samples, with steps in every setpoint.")


def levels(column: Array) -> int:
    """The distinct values that a source takes. One that stands still takes one."""
    return len(np.unique(_bands(column)))


def highest_degree(column: Array) -> int:
    """Of a curve that its levels can fix. One that is left at once shows nothing: the plant need not start at rest."""
    return max(levels(column[int(_OPENING * len(column)) :]) - 1, 1)


def require_excitation(recording: Recording, samples: Samples, degree: int) -> None:
    for name, column in zip(recording.predicted, samples.measured.T, strict=True):
        if (usable := np.count_nonzero(~np.isnan(column))) < MIN_SAMPLES:
            cause = f"only {usable} of the {len(recording.times_s):,} rows can be used, and a model needs {MIN_SAMPLES}"
            raise recording.refusal(cause, "Export a longer time in which it and every setpoint are Good.", name)
        if np.nanmin(column) == np.nanmax(column):
            cause = f"stands at {np.nanmin(column):g} throughout"
            raise recording.refusal(cause, "Check the tag and its sensor.", name)
    setpoints, names = samples.sources[:, : len(recording.inputs)], recording.inputs
    for name, column in zip(names, setpoints.T, strict=True):
        if (count := levels(column)) == 1:
            raise recording.refusal(f"never moves from {column[0]:g}, so its effect is unknown", MORE_STEPS, name)
        if count <= degree:
            cause = f"takes only {count} distinct values, which cannot fix a polynomial of degree {degree}"
            raise recording.refusal(cause, "Step it to more levels, or lower --degree.", name)
    standard = (setpoints - setpoints.mean(axis=0)) / setpoints.std(axis=0)
    inflation = np.diag(np.linalg.inv(standard.T @ standard / len(standard) + 1e-9 * np.eye(len(names))))
    if alike := [name for name, factor in zip(names, inflation, strict=True) if 1 - 1 / factor > MOST_ALIKE]:
        cause = "these move together, so their effects cannot be told apart"
        raise recording.refusal(cause, "Record a test that steps them at different times.", ", ".join(alike))
    for name, column in zip(names, setpoints.T, strict=True):
        if _surprise(column) < LEAST_SURPRISE:
            cause = "follows a ramp or a single wave, which fits many delays and lags equally well"
            raise recording.refusal(cause, MORE_STEPS, name)


def _bands(column: Array) -> Array:
    if np.ptp(column) <= 1e-6 * np.abs(column).max():
        return 0 * column
    return np.asarray(np.round((column - column.min()) / np.ptp(column) / REAL_MOVE))


def _surprise(column: Array) -> float:
    """The most by which a value departs from what the two before it foretell, as a share of the range."""
    scaled = (column[1:] - column.min()) / np.ptp(column)  # the first point may repeat the second
    before = np.column_stack([np.ones(len(scaled) - 2), scaled[:-2], scaled[1:-1]])
    return float(np.abs(scaled[2:] - before @ np.linalg.lstsq(before, scaled[2:])[0]).max())
