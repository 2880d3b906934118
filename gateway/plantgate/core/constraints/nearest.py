"""Find the setpoints nearest to the wanted ones that keep a set of predictions inside their limits.

With one output, a search along it is all that is needed. With several, OSQP finds the point and the same search then
runs along each output in turn: it lands on values that the nodes can hold, and judges them by the exact, polynomial
prediction. So nothing rests on the solver's word. All work is bounded by counts, never by time, so replay repeats it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plantgate.core.constraints.dynamics import Array

Interval = tuple[float, float]
Snap = Callable[[float], tuple[float, float]]

GRID = np.linspace(0, 1, 33)
ZOOMS = 4
SWEEPS_WITHOUT_A_SOLUTION = 3
MAX_BOXES = 8
LINEARISATIONS = 3
SAME_CHORD = 0.01  # of a span
SOLVER_ITERATIONS = 2000
SOLVER_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Rows:
    """One row for each limit and step ahead. Row r holds if Σ effect + gain_error · Σ |effect| ≤ room."""

    weights: Array
    """(row, output, power): an output's effect is weights · (uᵖ - setpointᵖ), positive towards the limit."""
    gain_error: Array
    room: Array
    setpoints: Array

    def excess(self, values: Array) -> Array:
        """By how much each row is broken; negative where it holds."""
        return np.asarray(self._load(values).sum(axis=0) - self.room)

    def excess_along(self, values: Array, output: int, candidates: Array) -> Array:
        """(candidate, row): `excess` with one output replaced by each candidate."""
        others = np.delete(self._load(values), output, axis=0).sum(axis=0) - self.room
        effect = self._change(candidates, self.setpoints[output]) @ self.weights[:, output].T
        return np.asarray(others + effect + self.gain_error * np.abs(effect))

    def slopes(self, values: Array) -> Array:
        """(row, output): effect per unit of move, along the chord from the setpoints to `values`."""
        chords = [sum(values**i * self.setpoints ** (p - i) for i in range(p + 1)) for p in range(self.degree)]
        return np.asarray(np.einsum("rop,po->ro", self.weights, np.array(chords)))

    @property
    def degree(self) -> int:
        return int(self.weights.shape[2])

    def _load(self, values: Array) -> Array:
        effect = np.einsum("rop,op->or", self.weights, self._change(values, self.setpoints))
        return np.asarray(effect + self.gain_error * np.abs(effect))

    def _change(self, values: Array, setpoints: Array) -> Array:
        exponents = np.arange(1, self.degree + 1)
        return values[..., None] ** exponents - np.asarray(setpoints)[..., None] ** exponents


def nearest(
    rows: Rows, wanted: Array, allowed: Sequence[Sequence[Interval]], snap: Sequence[Snap], spans: Array
) -> Array:
    """The allowed point nearest to `wanted`, in shares of `spans`, where all rows hold; else where they break least."""
    start, sweeps = wanted, 1
    if len(wanted) > 1:
        # Skip bands cut the allowed region into boxes. The first ones are those around the wanted point.
        ordered = [sorted(choices, key=lambda ends: gap(ends, x)) for choices, x in zip(allowed, wanted, strict=True)]
        boxes = itertools.islice(itertools.product(*ordered), MAX_BOXES)
        solved = [point for box in boxes if (point := _solve(rows, wanted, np.array(box), spans)) is not None]
        if solved:
            start = min(solved, key=lambda point: float(np.linalg.norm((point - wanted) / spans)))
        else:
            start, sweeps = rows.setpoints, SWEEPS_WITHOUT_A_SOLUTION
    values = start.copy()
    for _, output in itertools.product(range(sweeps), range(len(wanted))):
        values[output] = _search(rows, values, output, wanted[output], allowed[output], snap[output])
    return values


def gap(interval: Interval, value: float) -> float:
    return max(interval[0] - value, value - interval[1], 0.0)


def _search(rows: Rows, values: Array, output: int, wanted: float, allowed: Sequence[Interval], snap: Snap) -> float:
    def best(candidates: Array) -> float:
        broken = np.square(np.maximum(rows.excess_along(values, output, candidates), 0)).sum(axis=1)
        return float(candidates[np.lexsort((np.abs(candidates - wanted), broken))[0]])

    finalists = []
    for low, high in allowed:
        left, right = low, high
        found, exact = (min(max(float(x), low), high) for x in (values[output], wanted))
        for _ in range(ZOOMS):
            found = best(np.append(left + (right - left) * GRID, (found, exact)))
            step = (right - left) * GRID[1]
            left, right = max(found - step, low), min(found + step, high)
        finalists += [min(max(held, low), high) for held in snap(found)]
    return best(np.array(finalists))


def load_solver() -> None:
    """Importing OSQP takes longer than a scan may, so a loop that will need it pays at start-up."""
    import osqp  # noqa: F401


def _solve(rows: Rows, wanted: Array, box: Array, spans: Array) -> Array | None:
    """The quadratic programme over x, each move as a share of its span, and t ≥ |x|. None if it finds no solution."""
    import osqp
    from scipy.sparse import csc_matrix

    count = len(wanted)
    one, zero = np.eye(count), np.zeros((count, count))
    low, high = (box.T - rows.setpoints) / spans
    values, solution = np.clip(wanted, *box.T), None
    for _ in range(1 if rows.degree == 1 else LINEARISATIONS):
        tried, slopes = values, rows.slopes(values) * spans
        limits = np.hstack([slopes, rows.gain_error[:, None] * np.abs(slopes)])
        reachable = np.abs(limits) @ np.tile(np.maximum(np.abs(low), np.abs(high)), 2) > rows.room
        scale = np.maximum(np.linalg.norm(limits[reachable], axis=1), 1e-9)
        room = rows.room[reachable] / scale - 5 * SOLVER_TOLERANCE
        solver = osqp.OSQP(algebra="builtin")
        solver.setup(
            P=csc_matrix(np.diag([1.0] * count + [0.0] * count)),
            q=np.concatenate([(rows.setpoints - wanted) / spans, np.zeros(count)]),
            A=csc_matrix(
                np.vstack([limits[reachable] / scale[:, None], np.block([[one, -one], [-one, -one], [one, zero]])])
            ),
            l=np.concatenate([np.full(len(room) + 2 * count, -np.inf), low]),
            u=np.concatenate([room, np.zeros(2 * count), high]),
            eps_abs=SOLVER_TOLERANCE,
            eps_rel=SOLVER_TOLERANCE,
            max_iter=SOLVER_ITERATIONS,
            adaptive_rho_interval=25,  # left to itself, OSQP may choose this by the clock
            verbose=False,
        )
        result = solver.solve(raise_error=False)
        if "infeasible" in result.info.status or not np.isfinite(result.x).all():
            # A curve's chord to a far point can be too steep, where the chord to a near one is not.
            values = np.clip(rows.setpoints, *box.T)
        else:
            values = solution = np.clip(rows.setpoints + result.x[:count] * spans, *box.T)
        if (np.abs(values - tried) <= SAME_CHORD * spans).all():
            break
    return solution
