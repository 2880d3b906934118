"""Steps, sorted into the table's cells.

A policy that never explores makes one move in each state, so its own steps hold nothing to compare. But where the
plant answers the move and not the target, a step also shows what that move would have done from any other error:
4 Hz raises the pressure by the same amount, whatever the operator wanted. Such steps count at every point of the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plantgate.design.refine.steps import Transition
from plantgate_policies.manifest import ActionSpec, Manifest, Observation
from plantgate_policies.observations import Floats
from plantgate_policies.qtable import Indices, QTable

KEPT_PER_CELL = 200  # the newest: a loop at rest fills a few cells with thousands of steps that say the same
_EXPLAINED_BY_MOVES = 0.5  # the share of the measurement's changes
_STEADY_TARGET = 0.5  # the share of steps


@dataclass(frozen=True)
class Evidence:
    """One row for each step as it is replayed."""

    before: Floats
    after: Floats
    moves: Floats
    columns: Indices
    intervals: Floats
    blended: NDArray[np.bool_]  # by row of the table: it mostly acts in states that are nearer to another row
    steps: int  # how many recorded steps these are
    shared_over: str  # the error over whose grid each step counts, if any


def evidence_of(steps: Sequence[Transition], manifest: Manifest, table: QTable) -> Evidence:
    before = np.array([step.observed_before for step in steps])
    after = np.array([step.observed_after for step in steps])
    intervals = np.array([step.intervals for step in steps])
    moves = np.stack([_changes(steps, action.output) for action in manifest.actions], axis=1)
    columns = np.zeros(len(steps), np.intp)
    usable = np.ones(len(steps), bool)
    for action, move in zip(manifest.actions, moves.T, strict=True):
        taken = move if action.type == "delta" else np.array([step.after[action.output] for step in steps])
        places, near = _nearest_values(action, taken)
        columns, usable = columns * len(action.values or ()) + places, usable & near

    blended = _mostly_blended(table, before)
    shifts, starts = np.zeros((1, before.shape[1])), np.zeros_like(before)
    if error := _error_to_share(manifest, steps, moves):
        usable &= _changes(steps, error.minus or "") == 0
        along = np.array([_sign_of_target(item, error) for item in manifest.observations])
        shifts, starts = (
            np.outer(error.grid or (), along),
            np.outer(before[:, manifest.observations.index(error)], along),
        )
    before, after = before - starts, after - starts
    kept = _newest(table.nearest_rows(before) * len(table.choices) + columns, np.flatnonzero(usable))
    each = np.tile(kept, len(shifts))
    shift = shifts.repeat(len(kept), axis=0)
    shared_over = error.name if error else ""
    return Evidence(
        before[each] + shift,
        after[each] + shift,
        moves[each],
        columns[each],
        intervals[each],
        blended,
        len(kept),
        shared_over,
    )


def _changes(steps: Sequence[Transition], name: str) -> Floats:
    return np.array([step.after[name] - step.before[name] for step in steps])


def _nearest_values(action: ActionSpec, taken: Floats) -> tuple[Indices, Floats]:
    """The place of the nearest of the action's values, and whether it is near enough to stand for what was done."""
    values = np.array(action.values)
    distances = np.abs(taken[:, None] - values)
    return distances.argmin(axis=1), distances.min(axis=1) <= np.diff(np.unique(values)).max(initial=0) / 2


def _mostly_blended(table: QTable, states: Floats) -> NDArray[np.bool_]:
    corners, shares = table.neighbours(states)
    own = corners == table.nearest_rows(states)[:, None]
    near, far = (np.bincount(corners[part], shares[part], len(table.q)) for part in (own, ~own))
    return far > near


def _error_to_share(manifest: Manifest, steps: Sequence[Transition], moves: Floats) -> Observation | None:
    """The first gridded error whose target mostly stands still, and whose measurement follows the moves.

    A measurement that follows its target by itself, as under a controller whose gains the policy sets, fails the test.
    """
    if any(item.sum for item in manifest.observations):
        return None  # under another target, the sum would have had another past
    for item in manifest.observations:
        if not (item.grid and item.minus and item.is_present_value):
            continue
        steady = _changes(steps, item.minus) == 0
        if steady.mean() < _STEADY_TARGET:
            continue
        changes = _changes(steps, item.source)[steady]
        missed = changes - moves[steady] @ np.linalg.lstsq(moves[steady], changes)[0]
        if missed @ missed < (1 - _EXPLAINED_BY_MOVES) * (changes @ changes):
            return item
    return None


def _sign_of_target(item: Observation, error: Observation) -> int:
    """How an observation shifts when another target raises `error` by one."""
    return 0 if item.change else (item.minus == error.minus) - (item.input == error.minus)


def _newest(cells: Indices, candidates: Indices) -> Indices:
    by_cell = candidates[np.argsort(cells[candidates], kind="stable")]
    newer = cells[by_cell].searchsorted(cells[by_cell], side="right") - np.arange(len(by_cell))
    return by_cell[newer <= KEPT_PER_CELL]
