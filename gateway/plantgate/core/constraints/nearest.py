"""Find the setpoints nearest to the wanted ones that keep a set of predictions inside their limits.

With one output, a search along it is all that is needed. With several, least squares finds the point, and the search
then runs along each output in turn: it lands on values that the nodes can hold, and judges them by the exact
prediction. So nothing rests on the solver's word. All work is bounded by counts, never by time, so replay repeats it.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plantgate.core.constraints.dynamics import Array, Dynamics

Interval = tuple[float, float]
Snap = Callable[[float], tuple[float, float]]

GRID = np.linspace(0, 1, 33)
ZOOMS = 4
SWEEPS_WITHOUT_A_SOLUTION = 3
MAX_BOXES = 8
LINEARISATIONS = 3
SAME_CHORD = 0.01  # of a span
SIGN_PATTERNS = 6
CLEARANCE = 5e-4  # of a span: the solver aims this far inside, as its chords are not quite the curves


@dataclass(frozen=True)
class Rows:
    """One row for each limit and step ahead. Row r holds if Σ effect + gain_error · Σ |effect| ≤ room."""

    weights: Array
    """(row, output, power): an output's effect is weights · (uᵖ - setpointᵖ), positive towards the limit."""
    gain_error: Array
    room: Array
    setpoints: Array
    dynamics: Dynamics

    def excess(self, values: Array) -> Array:
        """By how much each row is broken; negative where it holds."""
        return np.asarray(self._load(values).sum(axis=0) - self.room)

    def within(self, box: Array) -> "Rows":
        """Without the rows that hold everywhere in this box, which is (low and high, output)."""
        count = len(self.setpoints)
        corners = np.concatenate([box, np.minimum(np.maximum(self.dynamics.origin[None, :count], box[0]), box[1])])
        most = np.abs(self.dynamics.powers(corners, slice(count)) - self._standing).max(axis=0)
        sizes = np.abs(self.weights).reshape(len(self.room), -1) @ most.ravel()
        kept = sizes * (1 + self.gain_error) > self.room
        return Rows(self.weights[kept], self.gain_error[kept], self.room[kept], self.setpoints, self.dynamics)

    def along(self, values: Array, output: int) -> Callable[[Array], Array]:
        """`excess` as (candidate, row), with one output replaced by each candidate."""
        load = self._load(values)
        load[output] = -self.room
        others, weights = load.sum(axis=0), np.ascontiguousarray(self.weights[:, output].T)

        def excess(candidates: Array) -> Array:
            effect = (self.dynamics.powers(candidates, output) - self._standing[output]) @ weights
            effect += self.gain_error * np.abs(effect)
            effect += others
            return np.asarray(effect)

        return excess

    def slopes(self, values: Array) -> Array:
        """(row, output): effect per unit of move, half way from the setpoints to `values`."""
        slopes = self.dynamics.slopes((values + self.setpoints) / 2, slice(len(values)))
        return np.asarray(np.einsum("rop,op->ro", self.weights, slopes))

    @cached_property
    def _standing(self) -> Array:
        return self.dynamics.powers(self.setpoints, slice(len(self.setpoints)))

    def _load(self, values: Array) -> Array:
        change = self.dynamics.powers(values, slice(len(values))) - self._standing
        effect = np.einsum("rop,op->or", self.weights, change)
        return np.asarray(effect + self.gain_error * np.abs(effect))


def nearest(
    rows: Rows, wanted: Array, allowed: Sequence[Sequence[Interval]], snap: Sequence[Snap], spans: Array
) -> Array:
    """The allowed point nearest to `wanted`, in shares of `spans`, where all rows hold; else where they break least."""
    start, sweeps, allowed = wanted, 1, [_merged(intervals) for intervals in allowed]
    if len(wanted) > 1:
        ends = [(min(at, each[0][0]), max(at, each[-1][1])) for at, each in zip(rows.setpoints, allowed, strict=True)]
        rows = rows.within(np.array(ends).T)
        # Skip bands cut the allowed region into boxes. The first ones are those around the wanted point.
        ordered = [sorted(choices, key=lambda ends: gap(ends, x)) for choices, x in zip(allowed, wanted, strict=True)]
        boxes = itertools.islice(itertools.product(*ordered), MAX_BOXES)
        solved = [point for box in boxes if (point := _solve(rows, wanted, np.array(box), spans)) is not None]
        if solved:
            start = min(solved, key=lambda point: math.hypot(*((point - wanted) / spans).tolist()))
        else:
            start, sweeps = rows.setpoints, SWEEPS_WITHOUT_A_SOLUTION
    values = start.copy()
    for _, output in itertools.product(range(sweeps), range(len(wanted))):
        values[output] = _search(rows, values, output, wanted[output], allowed[output], snap[output])
    return values


def gap(interval: Interval, value: float) -> float:
    return max(interval[0] - value, value - interval[1], 0.0)


def _merged(intervals: Sequence[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for low, high in sorted(intervals):
        if merged and low <= merged[-1][1]:
            low, high = merged[-1][0], max(merged.pop()[1], high)
        merged.append((low, high))
    return merged


def _search(rows: Rows, values: Array, output: int, wanted: float, allowed: Sequence[Interval], snap: Snap) -> float:
    excess = rows.along(values, output)

    def best(candidates: Array) -> tuple[float, bool]:
        """And whether every row holds there."""
        beyond = np.maximum(excess(candidates), 0)
        broken = np.einsum("cr,cr->c", beyond, beyond)
        place = np.lexsort((np.abs(candidates - wanted), broken))[0]
        return float(candidates[place]), not broken[place]

    finalists, candidates = set(), np.empty(len(GRID) + 2)
    for low, high in allowed:
        left, right = low, high
        found, exact = (min(max(float(x), low), high) for x in (values[output], wanted))
        for _ in range(ZOOMS):
            candidates[:-2], candidates[-2:] = left + (right - left) * GRID, (found, exact)
            found, holds = best(candidates)
            if holds and found == exact:
                break
            step = (right - left) * float(GRID[1])
            left, right = max(found - step, low), min(found + step, high)
        finalists |= {min(max(held, low), high) for held in snap(found)}
    return best(np.array(sorted(finalists)))[0] if len(finalists) > 1 else finalists.pop()


def load_solver() -> None:
    """Importing SciPy takes longer than a scan may, so a loop that will need it pays at start-up."""
    import scipy.optimize  # noqa: F401


def _solve(rows: Rows, wanted: Array, box: Array, spans: Array) -> Array | None:
    """The nearest point in the box, with each curve replaced by a chord. None if it finds none."""
    low, high = (box.T - rows.setpoints) / spans
    values, solution = wanted.clip(*box.T), None
    for _ in range(1 if rows.dynamics.degree == 1 else LINEARISATIONS):
        tried = values
        moves = _nearest_moves(rows, rows.slopes(values) * spans, (wanted - rows.setpoints) / spans, low, high)
        if moves is None:
            # A curve's chord to a far point can be too steep, where the chord to a near one is not.
            values = rows.setpoints.clip(*box.T)
        else:
            values = solution = (rows.setpoints + moves * spans).clip(*box.T)
        if (np.abs(values - tried) <= SAME_CHORD * spans).all():
            break
    return solution


def _nearest_moves(rows: Rows, slopes: Array, wanted: Array, low: Array, high: Array) -> Array | None:
    """A row holds |move|, so it is one straight limit for each pattern of signs. Add patterns as answers show them."""
    doubt, one = rows.gain_error[:, None] * np.abs(slopes), np.eye(len(wanted))
    reachable = (np.abs(slopes) + doubt) @ np.maximum(np.abs(low), np.abs(high)) > rows.room
    scale = np.maximum(np.sqrt(np.square(slopes[reachable]).sum(axis=1)), 1e-9)[:, None]
    slopes, doubt = slopes[reachable] / scale, doubt[reachable] / scale
    room = rows.room[reachable] / scale[:, 0] - CLEARANCE
    sides, ends = [one, -one], [high, -low]
    moves: Array | None = wanted
    patterns: list[list[float]] = []
    while moves is not None and len(patterns) < SIGN_PATTERNS:
        if (signs := np.copysign(1, moves).tolist()) in patterns:
            break
        patterns.append(signs)
        sides.append(slopes + doubt * signs)
        ends.append(room)
        moves = _project(wanted, np.concatenate(sides), np.concatenate(ends))
    return moves


def _project(point: Array, sides: Array, ends: Array) -> Array | None:
    """The nearest x with sides @ x ≤ ends, by Lawson and Hanson's least distance programming."""
    from scipy.optimize import nnls

    columns = np.concatenate([-sides.T, (sides @ point - ends)[None]])
    goal = np.zeros(len(columns))
    goal[-1] = 1
    missed = 0 * goal
    with contextlib.suppress(RuntimeError):  # it ran out of iterations
        missed = columns @ nnls(columns, goal)[0] - goal
    return point - missed[:-1] / missed[-1] if missed[-1] < -1e-9 else None
