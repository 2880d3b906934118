"""What a policy proposes across its observations' ranges, for `policy inspect`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plantgate_policies.manifest import Observation
from plantgate_policies.observations import Floats, span_of
from plantgate_policies.policy import Batch, Policy
from plantgate_policies.qtable import QTable

_POINTS = 81
_LEVELS = 5
_MAX_LINES = 100
_MAX_QUESTIONS = 100_000


class Sweep(NamedTuple):
    """Lines along one observation, each with the others held still."""

    axis: int
    points: Floats  # [line, point, observation]
    actions: Floats  # [line, point, action]; NaN where the policy proposes nothing


def spans_of(policy: Policy) -> list[tuple[float, float]]:
    spans = []
    for item, known in zip(policy.manifest.observations, policy.known_observations.T, strict=True):
        known = known[np.isfinite(known)]
        # Known answers often hold a few probes far outside anything that the plant does.
        low, high = np.quantile(known, [0.02, 0.98]).tolist() if len(known) else (0, 0)
        if low < high and not (item.trained or item.grid or item.edges):
            spans.append((low, high))
        else:
            spans.append(span_of(item) or (item.x0 - 1, item.x0 + 1))
    return spans


def actions_at(policy: Policy, points: Floats) -> Floats:
    """Each point is a first decision: a recurrent policy starts afresh."""
    rows = points.reshape(-1, points.shape[-1])
    nothing = (math.nan,) * len(policy.manifest.actions)
    answers = policy.answer(Batch(rows, [None] * len(rows)))
    return np.array([answer.actions or nothing for answer in answers]).reshape(*points.shape[:-1], -1)


def points_along(policy: Policy, axis: int, count: int = _POINTS) -> Floats:
    """A table's own points, with a region stood for by its middle. For other kinds, even steps."""
    observation = policy.manifest.observations[axis]
    if not isinstance(policy.rule, QTable):
        return np.linspace(*spans_of(policy)[axis], count)
    if observation.grid:
        return np.array(observation.grid)
    low, high = span_of(observation.model_copy(update={"trained": None})) or (0, 0)
    bounds = np.array([low, *(observation.edges or ()), high])
    middles: Floats = (bounds[:-1] + bounds[1:]) / 2
    return middles


def sweeps(policy: Policy) -> list[Sweep]:
    """One for each observation. A table is covered whole."""
    count = len(policy.manifest.observations)
    if not isinstance(table := policy.rule, QTable):
        lines = max(1, min(_MAX_LINES, _MAX_QUESTIONS // (count * _POINTS)))
        levels = [points_along(policy, axis, 21) for axis in range(count)]
        return [
            _sweep(policy, axis, _lines(levels, [axis], points_along(policy, axis), lines)) for axis in range(count)
        ]
    points = np.stack(np.meshgrid(*(points_along(policy, axis) for axis in range(count)), indexing="ij"), axis=-1)
    actions = np.where(table.trained[:, None], table.choices[table.best_column], np.nan).reshape(*table.axes, -1)

    def along(array: Floats, axis: int) -> Floats:
        return np.moveaxis(array, axis, -2).reshape(-1, table.axes[axis], array.shape[-1])

    return [Sweep(axis, along(points, axis), along(actions, axis)) for axis in range(count)]


def steady_sweep(policy: Policy, axis: int, values: Floats, max_lines: int = _MAX_LINES) -> Sweep:
    """As if the plant had stood still: past values of this observation equal it, and changes are 0."""
    observations = policy.manifest.observations
    own = observations[axis]
    same = [
        index
        for index, item in enumerate(observations)
        if index == axis
        or ((item.source, item.minus, item.change) == (own.source, own.minus, 0) and not (item.sum or own.sum))
    ]
    levels = [
        np.zeros(1) if item.change or is_error(item) else points_along(policy, index, _LEVELS)
        for index, item in enumerate(observations)
    ]
    return _sweep(policy, axis, _lines(levels, same, values, max_lines))


def is_error(observation: Observation) -> bool:
    return (observation.minus is not None or "error" in observation.name.lower()) and observation.is_present_value


def plane(policy: Policy) -> tuple[Floats, Floats, Floats]:
    """The first two observations' points, and the actions over them [second, first, action]; others in mid-range."""
    across, up = points_along(policy, 0), points_along(policy, 1)
    middle = np.mean(spans_of(policy), axis=1)
    points = np.tile(middle, (len(up), len(across), 1))
    points[..., 0], points[..., 1] = np.meshgrid(across, up)
    return across, up, actions_at(policy, points)


def _lines(levels: Sequence[Floats], swept: Sequence[int], values: Floats, max_lines: int) -> Floats:
    """Every combination of the other observations' levels, or a repeatable draw of them if there are too many."""
    levels = [np.zeros(1) if axis in swept else level for axis, level in enumerate(levels)]
    if math.prod(map(len, levels)) <= max_lines:
        bases = np.zeros((1, 0))
        for level in levels:
            bases = np.column_stack([bases.repeat(len(level), axis=0), np.tile(level, len(bases))])
    else:
        random = np.random.default_rng(0)
        bases = np.column_stack([random.choice(level, max_lines) for level in levels])
    points = bases[:, None, :].repeat(len(values), axis=1)
    points[..., list(swept)] = values[:, None]
    return points


def _sweep(policy: Policy, axis: int, points: Floats) -> Sweep:
    return Sweep(axis, points, actions_at(policy, points))
