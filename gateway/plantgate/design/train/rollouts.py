"""Many episodes of one loop at once, inside the outputs' limits but without the gateway, which takes one at a time.

Arrays run [decision, copy, ...]. The loop's *signals* are its inputs and then its outputs, in the site file's order.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from plantgate.config.derived import sources_of
from plantgate.core.sensing.conditioning import SignalConditioner
from plantgate.design.scenarios.scenario import Scenario, Stage
from plantgate.design.scenarios.source import ScenarioSource
from plantgate_policies.manifest import Observation
from plantgate_policies.observations import Floats, look_back
from plantgate_sim.twin import Values


class Course(NamedTuple):
    """Scenarios, and the ways in which a real plant departs from any of them."""

    scenarios: Scenario
    output_gains: Floats  # [copy, output], on top of the scenario's gain
    lateness: Floats  # [copy, 1]: the share of an interval that passes before a move takes effect
    noise: Floats  # [signal]: a standard deviation, on top of the twin's own

    def pick(self, copies: ArrayLike, seed: int) -> Self:
        which = np.array(copies, int)
        scenarios = replace(self.scenarios.pick(which), seed=seed)
        return self._replace(scenarios=scenarios, output_gains=self.output_gains[which], lateness=self.lateness[which])


class Episodes(NamedTuple):
    true: Floats  # the signals, once each decision's interval has passed
    moves: Floats
    wanted: Floats  # the moves before any limit
    seen: Floats  # the signals at each decision, through noise and filters


class Rollouts:
    def __init__(self, source: ScenarioSource, observations: Sequence[Observation]) -> None:
        spec = source.binding.loop.spec
        self.source, self.names, self.first_output = source, [*spec.inputs, *spec.outputs], len(spec.inputs)
        self.objective = source.objective
        self.measured = [self.names.index(name) for name in source.binding.measured]
        filters = {name for name, item in spec.inputs.items() if item.filter_s}
        self._filtered = [column for column in self.measured if filters & sources_of(spec, [self.names[column]])]
        responses = [*self.measured, *self._filtered]
        self.fed_back = [max(at for at, other in enumerate(responses) if other == column) for column in self.measured]
        """Where each measurement, as the policy sees it, stands among the pulse responses."""
        self.low, self.high, self.largest = np.array(list(source.limits.values())).T
        self._deadband = np.array([output.deadband for output in spec.outputs.values()])
        # An observation is a sum of signals, now and one decision ago.
        self.now, self.before = (np.array([self._shares(item, ago) for item in observations]).T for ago in (0, 1))

    def run(self, course: Course, act: Callable[[Floats], Floats]) -> Episodes:
        """`act` gets each decision's observations, and gives the moves that it wants."""
        scenarios, binding = course.scenarios, self.source.binding
        spec, copies, chance = binding.loop.spec, len(course.lateness), np.random.default_rng([scenarios.seed, 1])
        plant = scenarios.start(binding.twin.batch(copies))
        setpoints = np.array([plant.setpoints[name] for name in spec.outputs]).T
        offsets, noisy = setpoints * (1 - course.output_gains), scenarios.noise and course.noise.any()

        see, clock = SignalConditioner(spec, spec.interval_s).see_batch, itertools.count(0, spec.interval_s)

        def signals(values: Values) -> Floats:
            table = np.empty((len(self.names), copies))
            for row, name in enumerate(self.names):
                table[row] = values[name]
            return table.T

        def beside(stage: Stage, values: Values) -> Values:
            return {**stage.held, **values, **dict(zip(spec.outputs, setpoints.T, strict=True))}

        def sensed(stage: Stage) -> Floats:
            readings = signals(see(beside(stage, plant.measure()), next(clock)))
            return readings + course.noise * chance.standard_normal(readings.shape) if noisy else readings

        before, rows = sensed(scenarios.rest), []
        for stage in scenarios.play(plant, spec.interval_s):
            now = sensed(stage)
            wanted, before = act(now @ self.now + before @ self.before), now
            moves = np.minimum(np.maximum(wanted, -self.largest), self.largest)
            moves = np.minimum(np.maximum(setpoints + moves, self.low), self.high) - setpoints
            moves *= np.abs(moves) >= self._deadband
            setpoints = setpoints + moves
            applied = (setpoints - course.lateness * moves) * course.output_gains + offsets
            plant.setpoints = dict(zip(spec.outputs, applied.T, strict=True))
            plant.advance(spec.interval_s)
            rows.append((signals(binding.completed(beside(stage, plant.true_values()))), moves, wanted, now))
        return Episodes(*map(np.array, zip(*rows, strict=True)))

    def losses(self, true: Floats, moves: Floats) -> Floats:
        values = self.source.binding.completed(dict(zip(self.names, np.moveaxis(true, -1, 0), strict=True)))
        moved = dict(zip(self.source.limits, np.moveaxis(moves, -1, 0), strict=True))
        losses: Floats = self.objective.loss(self.objective.terms(values, moved))
        return losses

    def keep_clear(self, margins: Mapping[str, float]) -> None:
        """From now on the loss begins this far inside each limit."""
        limits = {}
        for name, (low, high) in self.source.objective.limits.items():
            margin = min(margins.get(name, 0.0), (high - low) / 3)
            limits[name] = low + margin, high - margin
        self.objective = replace(self.objective, limits=limits)

    def overshoots(self, true: Floats) -> dict[str, Floats]:
        """For each copy, how far each limited measurement got past its real limits. Negative if it stayed inside."""
        return {
            name: np.maximum(low - values, values - high).max(axis=0)
            for name, (low, high) in self.source.objective.limits.items()
            if name in self.source.binding.measured
            for values in [true[:, :, self.names.index(name)]]
        }

    def pulse_responses(self, course: Course) -> Floats:
        """[copy, output, decision, measurement]: what raising an output for one interval does, for each unit.

        After the true measurements come those that have a filter once more, as the next decision sees them.
        """
        scenarios, steps = course.scenarios, self.source.objective.steps
        calm = replace(scenarios, stages=(scenarios.rest,) * len(scenarios.stages), noise=False)

        def after(moves: Floats) -> Floats:
            planned = iter([moves])
            true, _, _, seen = self.run(course._replace(scenarios=calm), lambda _: next(planned, 0 * moves))
            seen_next = np.concatenate([seen[1:], seen[-1:]])
            return np.concatenate([true[:, :, self.measured], seen_next[:, :, self._filtered]], axis=2)

        starts = np.array([scenarios.setpoints[name] for name in self.source.limits]).T
        sizes = np.maximum([0.02 * steps[name] for name in self.source.limits], 1.01 * self._deadband)
        moves = np.where(starts > (self.low + self.high) / 2, -1, 1) * np.minimum(sizes, self.largest)
        still = after(0 * moves)
        responses = [
            np.diff(after(moves * alone) - still, axis=0, prepend=0) / moves[:, [index]]
            for index, alone in enumerate(np.eye(len(sizes)))
        ]
        return np.array(responses).transpose(2, 0, 1, 3)

    def _shares(self, item: Observation, ago: int) -> Floats:
        signal = np.array([(name == item.source) - (name == item.minus) for name in self.names], float)
        return look_back(item, lambda back: signal * (back == ago))
