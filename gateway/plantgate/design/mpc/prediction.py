"""What the MPC expects of the plant: its linear model run open loop, plus an estimate of what the model misses.

The estimate has a level and a slope for each measurement. The slope fades with the plant's own lag, and never for an
integrator, so an upset at either end of the plant leaves no offset. All arrays have a row for each loop of a batch.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.design.scenarios.source import ScenarioSource

_POINTS, _BLOCKS = 24, 10
_FAR = 3  # horizons ahead, where the plant is taken to be at rest


class StateEstimate(NamedTuple):
    first: Array  # the outputs and loads at the start. The state is of distances from these
    state: Array
    loads: Array
    level: Array
    slope: Array


class Predictor:
    def __init__(self, source: ScenarioSource) -> None:
        dynamics, horizon = Dynamics(source.model), source.stage_decisions
        a, b, e, self._c = dynamics.linear()
        self._a = sparse.csr_array(a)
        self._b = np.hstack([b, e[:, [dynamics.loads.index(name) for name in source.binding.loads]]])
        self._count = b.shape[1]
        dead = np.ceil(dynamics.dead_time_s[:, : self._count] / dynamics.period_s).astype(int)

        # Dense where a move first shows, and sparse later.
        ahead = np.geomspace(1, horizon, _POINTS).round().astype(int)
        firsts = {0, *np.percentile(dead, [0, 50, 100], method="nearest").tolist()}
        near = np.unique(np.minimum(np.add.outer(list(firsts), ahead), horizon))
        self.points = np.append(near, _FAR * horizon)
        self.weights = np.append(np.diff(near, prepend=0), 0)
        """How many decisions each point stands for."""
        edges = np.unique([0, 1, 2, *np.geomspace(1, horizon / 2, _BLOCKS).round().astype(int)])
        self.blocks = np.diff(edges)
        """The plan moves at a steady rate through each of these numbers of decisions."""

        seen, views, steps = self._c, list[Array](), [np.zeros((len(self._c), self._b.shape[1]))]
        for count in range(1, self.points[-1] + 1):
            steps.append(steps[-1] + seen @ self._b)
            seen = seen @ self._a
            if count == self.points[len(views)]:
                views.append(seen)
        response = np.array(steps)
        self._view = np.hstack([np.vstack(views), response[self.points].reshape(-1, self._b.shape[1])])
        effects = [
            response[np.maximum(self.points[:, None] - np.arange(start, start + length), 0), :, : self._count].mean(1)
            for start, length in zip(edges, self.blocks, strict=False)
        ]
        self.effects = np.concatenate(effects, axis=2)
        """(point, measurement, block and output): what the planned moves do."""
        self.fading = np.array([dynamics.past[row, 0, row] for row in range(dynamics.width)])
        self._ramp = np.cumsum(self.fading ** np.arange(self.points[-1])[:, None], axis=0)[self.points - 1]

    def filter_gains(self, level_pole: float, slope_pole: float) -> Array:
        """For the level and the slope of each measurement. A pole near 1 believes the sensor slowly."""
        fading = np.maximum(self.fading, math.ulp(1))
        second = np.minimum(slope_pole, fading)
        level = 1 - level_pole * second / fading
        return np.array([level, 1 - level + fading - level_pole - second])

    def update(
        self, before: StateEstimate | None, measured: Array, setpoints: Array, loads: Array, gains: Array
    ) -> StateEstimate:
        """`setpoints` have stood since the last decision. With no estimate yet, the plant is taken to be at rest."""
        if before is None:
            state = np.zeros((len(measured), len(self._b)))
            return StateEstimate(np.hstack([setpoints, loads]), state, loads, measured, np.zeros_like(measured))
        state = (self._a @ before.state.T).T + (np.hstack([setpoints, before.loads]) - before.first) @ self._b.T
        expected = before.level + before.slope
        surprise = measured - state @ self._c.T - expected
        level, slope = expected + gains[..., 0, :] * surprise, self.fading * before.slope + gains[..., 1, :] * surprise
        return StateEstimate(before.first, state, loads, level, slope)

    def unmoved(self, estimate: StateEstimate, setpoints: Array) -> Array:
        """(loop, point, measurement): what follows if nothing moves."""
        known = np.hstack([estimate.state, np.hstack([setpoints, estimate.loads]) - estimate.first])
        modelled = (known @ self._view.T).reshape(len(known), len(self.points), -1)
        return np.asarray(modelled + estimate.level[:, None] + estimate.slope[:, None] * self._ramp)
