"""Q-tables: the greedy action of the nearest row, or a blend of the neighbouring rows' (the paper's Eq. 51)."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.manifest import Manifest, Observation
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Batch, Neighbour, Proposals, Rule
from plantgate_policies.table_file import axes_of, read_table, shape_of

MAX_CELLS = 4_000_000
MAX_INTERPOLATED = 8

Indices = NDArray[np.intp]


def load(manifest: Manifest, files: PolicyFiles) -> "QTable":
    rows, columns = shape_of(manifest)
    if rows * columns > MAX_CELLS:
        cause = f"describes a table of more than {MAX_CELLS:,} values"
        raise ProblemError(Problem(str(files.manifest_path), "", cause, "Take coarser grids, or train a network."))
    if (
        manifest.selection == "interpolated"
        and sum(bool(item.grid) for item in manifest.observations) > MAX_INTERPOLATED
    ):
        cause = f"cannot interpolate over more than {MAX_INTERPOLATED} grids"
        raise ProblemError(Problem(str(files.manifest_path), "selection", cause, 'Use edges, or "greedy".'))
    return QTable(manifest, read_table(files.folder / manifest.file, files.read(manifest.file, "file"), manifest))


def labels_of(observation: Observation) -> list[str]:
    if observation.grid:
        return [f"{point:g}" for point in observation.grid]
    edges = observation.edges or ()
    between = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]:g}", *between, f"above {edges[-1]:g}"]


def choices_of(manifest: Manifest) -> Floats:
    """The actions that each column stands for."""
    return np.array(list(product(*(action.values or () for action in manifest.actions))))


def boundaries_of(observation: Observation) -> list[float]:
    """Where one row gives way to the next. A boundary belongs to the row below it."""
    return list(observation.edges or ((low + high) / 2 for low, high in pairwise(observation.grid or ())))


class QTable(Rule):
    def __init__(self, manifest: Manifest, q: Floats) -> None:
        self.q = q
        self.axes = axes_of(manifest)[0]
        self.choices = choices_of(manifest)
        self.labels = [labels_of(observation) for observation in manifest.observations]
        self.best_value: Floats = q.max(axis=1)
        self._is_best = q == self.best_value[:, None]
        tied = self._is_best.sum(axis=1) > 1
        self.trained: NDArray[np.bool_] = ~(tied & (self.best_value == 0))
        self._tied = tied & self.trained
        self._absolute = np.array([action.type == "absolute" for action in manifest.actions])
        self._ranges = np.ptp(self.choices, axis=0)
        self.best_column = self._smallest_move(self._is_best, np.zeros(len(manifest.actions)))
        # How small an absolute action's move is depends on where the output stands.
        self.reads_setpoints = bool(self._absolute.any() and self._tied.any())
        self._names = [observation.name for observation in manifest.observations]
        self._boundaries = [np.array(boundaries_of(observation)) for observation in manifest.observations]
        interpolated = manifest.selection == "interpolated"
        self._grids = [np.array(item.grid) if item.grid and interpolated else None for item in manifest.observations]
        points = [(item.name, item.grid, item.edges) for item in manifest.observations]
        self.shape = (interpolated, points, [(action.type, action.values) for action in manifest.actions])

    def nearest_rows(self, observations: Floats) -> Indices:
        rows = np.zeros(len(observations), np.intp)
        for values, boundaries, size in zip(observations.T, self._boundaries, self.axes, strict=True):
            rows = rows * size + boundaries.searchsorted(values)
        return rows

    def point(self, row: int) -> tuple[str, ...]:
        positions = np.unravel_index(row, self.axes)
        return tuple(labels[position] for labels, position in zip(self.labels, positions, strict=True))

    def describe(self, row: int) -> str:
        return ", ".join(f"{name} {label}" for name, label in zip(self._names, self.point(row), strict=True))

    def propose(self, batch: Batch) -> Proposals:
        return self.propose_for([(self, slice(None))], batch)

    def propose_for(self, shares: Sequence[tuple[Self, slice]], batch: Batch) -> Proposals:
        """Tables of one shape differ only in what their rows hold."""
        (rows, weights), nearest = self._corners(batch.observations), self.nearest_rows(batch.observations)
        tables = [(table, rows[own]) for table, own in shares]
        trained = np.concatenate([table.trained[at] for table, at in tables])
        columns = np.concatenate([table.best_column[at] for table, at in tables])
        values = np.concatenate([table.best_value[at] for table, at in tables])
        if batch.setpoints is not None:
            origins = np.where(self._absolute & np.isfinite(batch.setpoints), batch.setpoints, 0)
            is_best = np.concatenate([table._is_best[at] for table, at in tables])
            for index in np.flatnonzero(np.concatenate([table._tied[at] for table, at in tables]).any(axis=1)):
                columns[index] = self._smallest_move(is_best[index], origins[index])
        at_nearest = np.arange(len(rows)), (rows == nearest[:, None]).argmax(axis=1)
        refusals = {
            index: ("untrained", f"the table was never trained at {self.describe(nearest[index])}")
            for index in np.flatnonzero(~trained[at_nearest]).tolist()
        }
        weights = _among(trained, weights)
        actions = (weights[:, :, None] * self.choices[columns]).sum(axis=1)
        if batch.discrete is not None:
            actions = np.where(batch.discrete, self.choices[columns[at_nearest]], actions)
        return Proposals(actions, (weights * values).sum(axis=1), refusals=refusals)

    def explain(self, observations: Floats) -> list[Neighbour]:
        if not self.trained[self.nearest_rows(observations[None])[0]]:
            return []
        rows, weights = self.neighbours(observations[None])
        return [
            Neighbour(self.point(row), weight, tuple(self.choices[self.best_column[row]].tolist()))
            for row, weight in zip(rows[0].tolist(), weights[0].tolist(), strict=True)
            if weight > 0
        ]

    def neighbours(self, observations: Floats) -> tuple[Indices, Floats]:
        """For each observation, the rows at the corners of its cell and their weights. Untrained rows weigh nothing."""
        rows, weights = self._corners(observations)
        return rows, _among(self.trained[rows], weights)

    def _corners(self, observations: Floats) -> tuple[Indices, Floats]:
        rows = np.zeros((len(observations), 1), np.intp)
        weights = np.ones(rows.shape)
        for values, grid, boundaries, size in zip(
            observations.T, self._grids, self._boundaries, self.axes, strict=True
        ):
            if grid is None:
                rows = rows * size + boundaries.searchsorted(values)[:, None]
                continue
            below = grid[1:-1].searchsorted(values)
            share = ((values - grid[below]) / (grid[below + 1] - grid[below])).clip(0, 1)[:, None]
            rows = rows * size + below[:, None]
            rows = np.concatenate([rows, rows + 1], axis=1)
            weights = np.concatenate([weights * (1 - share), weights * share], axis=1)
        return rows, weights

    def _smallest_move(self, is_best: NDArray[np.bool_], origin: Floats) -> Indices:
        sizes = (np.abs(self.choices - origin) / np.where(self._ranges > 0, self._ranges, 1)).sum(axis=1)
        columns: Indices = np.where(is_best, sizes, np.inf).argmin(axis=1)
        return columns


def _among(trained: NDArray[np.bool_], weights: Floats) -> Floats:
    """The trained corners share all the weight."""
    weights = weights * trained
    total: Floats = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total > 0, total, 1)
