"""From the loop's samples to the numbers that a policy sees."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from plantgate_policies.manifest import Manifest, Observation, RunningSum

Floats = NDArray[np.float64]
Samples = Sequence[Mapping[str, float]]
Sums = Mapping[int, float]  # by the observation's place

SPREAD_POINTS = 200


def needs_of(observations: Sequence[Observation]) -> Iterator[tuple[str, str, str, str]]:
    for index, observation in enumerate(observations):
        for key, role in (("input", "input"), ("readback", "readback"), ("minus", "input")):
            if name := getattr(observation, key):
                yield f"observations.{index}.{key}", role, name, observation.unit


def observe(observations: Sequence[Observation], histories: Sequence[Samples], sums: Sequence[Sums] = ()) -> Floats:
    """One row for each history, which must be long enough. A value that a sample lacks is NaN.

    `sums` has each history's sums before its last sample. Without them, a sum starts from 0.
    """
    columns: dict[tuple[str, int], Floats] = {}

    def column(name: str, ago: int) -> Floats:
        if (name, ago) not in columns:
            columns[name, ago] = np.array([samples[-1 - ago].get(name, math.nan) for samples in histories], float)
        return columns[name, ago]

    def signal(observation: Observation, ago: int) -> Floats:
        values = column(observation.source, ago)
        return values - column(observation.minus, ago) if observation.minus else values

    result = np.empty((len(histories), len(observations)))
    for index, observation in enumerate(observations):
        result[:, index] = look_back(observation, partial(signal, observation))
        if observation.sum:
            before = np.array([each.get(index, 0.0) for each in sums] or 0.0)
            result[:, index] = add_up(observation.sum, before, result[:, index])
    return result


def add_up(running: RunningSum, before: Floats, values: Floats) -> Floats:
    """The clip must not pass off an overflow as a number."""
    return np.where(np.isfinite(values), np.clip(before + values, *running.clip), math.nan)


def look_back(observation: Observation, signal: Callable[[int], Floats]) -> Floats:
    """Applies `lag`, `change` and `average` to a signal, which is given as a function of how many decisions ago."""
    lag, change, count = observation.lag, observation.change, observation.average
    if count == 1:
        return _changed(signal, change, lag)
    mean: Floats = np.mean([_changed(signal, change, ago) for ago in range(lag, lag + count)], axis=0)
    return mean


def _changed(signal: Callable[[int], Floats], change: int, lag: int) -> Floats:
    if change == 0:
        return signal(lag)
    if change == 1:
        return signal(lag) - signal(lag + 1)
    return signal(lag) - 2 * signal(lag + 1) + signal(lag + 2)


def span_of(observation: Observation) -> tuple[float, float] | None:
    """The range worth looking at, as far as the manifest tells."""
    if observation.trained:
        return observation.trained
    if grid := observation.grid:
        return grid[0], grid[-1]
    if edges := observation.edges:
        margin = (edges[-1] - edges[0]) / len(edges) or abs(edges[0]) / 2 or 1.0
        return edges[0] - margin, edges[-1] + margin
    if observation.sum:
        return observation.sum.clip
    if "std" in observation.model_fields_set:
        return observation.mean - 2 * observation.std, observation.mean + 2 * observation.std
    return None


def spread_observations(manifest: Manifest) -> Floats:
    """Repeatable points all over the observations' ranges, in round numbers."""
    # RandomState's stream is frozen across numpy's versions, and Generator's is not.
    shares = np.random.RandomState(0).random_sample((SPREAD_POINTS, len(manifest.observations)))
    columns = []
    for share, item in zip(shares.T, manifest.observations, strict=True):
        low, high = span_of(item) or (item.x0 - 1, item.x0 + 1)
        column = low + share * (high - low)
        near = max(low, item.mean - 2 * item.std), min(high, item.mean + 2 * item.std)
        if "std" in item.model_fields_set and near[0] < near[1]:
            # Far from its normaliser's mean a network only saturates, so half the points stay near it.
            column[::2] = near[0] + share[::2] * (near[1] - near[0])
            digits = 4 - int(np.log10(near[1] - near[0]))
        else:
            digits = 4 - int(np.log10(high - low))
        columns.append(column.round(digits).clip(low, high))
    points = np.stack(columns, axis=1)
    # A memory of the far points would saturate the answers at the near ones, so those come first.
    return np.concatenate([points[::2], points[1::2]]) if manifest.depth else points
