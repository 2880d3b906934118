"""A model file from `plantgate identify`, of either format, as a twin."""

import numpy as np

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import MAX_DEAD_PERIODS, Model
from plantgate.core.constraints.simulation import Simulation
from plantgate.design.twins.stepped import SteppedTwin
from plantgate_sim.twin import LoopShape, Signal, Value, Values


class IdentifiedTwin(SteppedTwin):
    """`gain` scales the effect of each output's distance from where it started, so it moves no starting point."""

    vectorised = True

    def __init__(self, model: Model) -> None:
        self.model, self.dynamics = model, Dynamics(model)
        dynamics, rest = self.dynamics, self.dynamics.rest()
        self.interval_s = self.step_s = model.period_s
        self.inputs = tuple(
            Signal(name, item.unit or None, usual=item.range, noise=item.noise_at(item.at_rest))
            for name, item in model.outputs.items()
        )
        sources = tuple(Signal(name, item.unit or None, usual=item.range) for name, item in model.sources.items())
        nominal = dict(zip(dynamics.sources, [*rest.inputs.tolist(), *rest.loads.tolist()], strict=True))
        self._cast(sources, nominal, dynamics.inputs)
        self.nominal_targets = dict(zip(dynamics.outputs, rest.outputs.tolist(), strict=True))
        self.integrating = frozenset(dynamics.outputs[row] for row in np.flatnonzero(dynamics.integrating))

        count = len(dynamics.inputs)
        gains, dead_s = dynamics.gain_factor_bounds[..., :count], dynamics.dead_time_s[:, :count]
        self.gain_bounds, self.dead_time_s = (float(gains.min()), float(gains.max())), float(dead_s.max())
        if self.dead_time_s:  # the longest, since a short one's bounds can be many times itself
            row, column = np.unravel_index(dead_s.argmax(), dead_s.shape)
            shortest, longest = (dynamics.dead_time_bounds_s[:, row, column] / self.dead_time_s).tolist()
            self.dead_time_bounds = shortest, longest
        super().__init__()

    def fit_loop(self, loop: LoopShape) -> None:
        super().fit_loop(loop)
        period_s = max(loop.step_s, self.model.longest_dead_time_s / MAX_DEAD_PERIODS)
        self.dynamics = Dynamics(self.model, period_s=min(period_s, loop.interval_s))
        self.step_s = self.dynamics.period_s
        if self.model.format == 1:
            self._require_whole_steps(loop.interval_s)

    def noise_std(self, signal: Signal, value: Value) -> Value:
        output = self.model.outputs.get(signal.name)
        if output is None:
            return 0.0
        std = np.interp(value, output.range, output.noise)
        return std if self.copies else float(std)

    def _start(self) -> None:
        dynamics = self.dynamics
        self._first, self._first_gain = self._table(self.setpoints | self.load_values), self._column(self.gain)
        self._written = np.array([name in self.setpoints for name in dynamics.sources])
        gains = np.where(self._written, self._first_gain, 1.0)[:, None, :]
        dead_time_s = self._column(self.dead_time)[:, None] * dynamics.dead_time_s
        self._plants = Simulation(dynamics, *self._split(self._first), len(self._first), gains, dead_time_s)
        self._offsets = np.zeros_like(outputs := self._plants.outputs)
        for name in self.integrating:
            column = dynamics.outputs.index(name)
            self._offsets[:, column] = self.targets[name] - outputs[:, column]
        self._outputs = outputs + self._offsets

    def _step(self, sources: Values) -> None:
        table = self._table(sources)
        if ((changed := self._column(self.gain) / self._first_gain) != 1).any():
            table = self._first + np.where(self._written, changed, 1.0) * (table - self._first)
        self._outputs = self._plants.step(*self._split(table)) + self._offsets

    def _inputs(self) -> Values:
        columns = self._outputs.T if self.copies else self._outputs[0].tolist()
        return dict(zip(self.dynamics.outputs, columns, strict=True))

    def _column(self, value: Value) -> Array:
        return np.full(self.copies or 1, value, float)[:, None]

    def _table(self, sources: Values) -> Array:
        """A row for each copy."""
        return np.array([sources[name] for name in self.dynamics.sources]).reshape(len(sources), -1).T

    def _split(self, table: Array) -> tuple[Array, Array]:
        count = len(self.dynamics.inputs)
        return table[:, :count], table[:, count:]
