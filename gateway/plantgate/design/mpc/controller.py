"""The MPC as a policy, so that it goes through `decide` like any other.

    policy = mpc_policy(ScenarioSource(binding))

At each decision it minimises the squared errors and moves over one stage of a scenario (the paper's Eq. 42), inside the
outputs' ranges and largest moves, with soft limits on the measurements. An economic cost is that of the rest which the
plan ends in. Its move weight and its filter are those with the least loss across the twin's uncertainty.
"""

import copy
from itertools import product

import numpy as np
import osqp
from scipy import sparse

from plantgate.config.objective import COST_WEIGHT, OUTSIDE_WEIGHT
from plantgate.core.constraints.dynamics import Array
from plantgate.design.mpc.prediction import Predictor, StateEstimate
from plantgate.design.scenarios.source import ScenarioSource
from plantgate_policies.manifest import FORMAT
from plantgate_policies.policy import Batch, Policy, Proposals, Rule
from plantgate_policies.saving import build_policy
from plantgate_sim.twin import Values

_SEED = 1_000_002  # apart from the seeds that evaluation uses
_MOVE_WEIGHTS = np.geomspace(0.003, 300, 11)
_POLES = [(0, 0.3), (0, 0.7), (0, 0.9), (0, 0.98), (0.5, 0.5), (0.5, 0.8), (0.5, 0.95), (0.75, 0.75), (0.75, 0.9)]
_POLES += [(0.75, 0.98), (0.88, 0.88), (0.88, 0.98), (0.95, 0.95)]


def mpc_policy(source: ScenarioSource) -> Policy:
    spec, predictor = source.binding.loop.spec, Predictor(source)
    weight, gains = _tuned(source.quick(), predictor) if spec.targets else (1.0, predictor.filter_gains(0.5, 0.9))
    observations = [{"name": name, "input": name, "unit": item.unit} for name, item in spec.inputs.items()]
    observations += [{"name": name, "readback": name, "unit": item.unit} for name, item in spec.outputs.items()]
    document = {
        "format": FORMAT,
        "kind": "linear",
        "origin": f"Offset-free linear MPC, {source.stage_decisions} decisions ahead, move weight {weight:.2g}",
        "interval_s": spec.interval_s,
        "gain": np.zeros((len(spec.outputs), len(observations))),
        "observations": observations,
        "actions": [{"output": name, "unit": item.unit, "type": "delta"} for name, item in spec.outputs.items()],
    }
    policy = copy.copy(build_policy(document))
    policy.rule = _Planner(source, predictor, weight, gains)
    return policy


class _Tracking:
    """The errors and moves, in usual steps. The unknowns are each block's move of each output."""

    def __init__(self, source: ScenarioSource, predictor: Predictor) -> None:
        self.binding, self.predictor, steps = source.binding, predictor, source.objective.steps
        self.targets, self.outputs = source.objective.targets, list(source.limits)
        self.sizes = np.array([steps[name] for name in self.binding.measured])
        self.move_sizes = np.array([steps[name] for name in self.outputs])
        self.effects = predictor.effects * np.tile(self.move_sizes, len(predictor.blocks)) / self.sizes[:, None]
        self.tracked = [self.binding.measured.index(name) for name in self.targets]
        rows = self.effects[:, self.tracked].reshape(-1, self.effects.shape[2])
        self.pull = rows.T * np.repeat(predictor.weights, len(self.tracked))
        self._curvature = self.pull @ rows

    def hessian(self, weight: float) -> Array:
        return np.asarray(self._curvature + np.diag(weight / np.repeat(self.predictor.blocks, len(self.outputs))))

    def look(self, values: Values, before: StateEstimate | None, gains: Array) -> tuple[StateEstimate, Array, Array]:
        """The new estimate, and if nothing moves, the measurements and the errors at each point."""
        count = len(values[self.outputs[0]])
        measured, setpoints, loads, targets = (
            np.array([values[name] for name in names]).reshape(len(names), count).T
            for names in (self.binding.measured, self.outputs, self.binding.loads, self.targets.values())
        )
        estimate = self.predictor.update(before, measured, setpoints, loads, gains)
        unmoved = self.predictor.unmoved(estimate, setpoints)
        return estimate, unmoved, (unmoved[..., self.tracked] - targets[:, None]) / self.sizes[self.tracked]


def _tuned(source: ScenarioSource, predictor: Predictor) -> tuple[float, Array]:
    """With its limits left to clip the first move, the MPC is linear, and many tunings can run as one batch."""
    tracking, corners = _Tracking(source, predictor), np.resize(source.corners(), (10, 2))
    scenarios = source.draw(len(corners), _SEED, gain=corners[:, 0], dead_time=corners[:, 1])
    laws = {
        weight: -np.linalg.solve(tracking.hessian(weight), tracking.pull)[: len(tracking.outputs)]
        for weight in _MOVE_WEIGHTS
    }

    def best(tunings: list[tuple[float, tuple[float, float]]]) -> tuple[float, tuple[float, float]]:
        gains = np.repeat([predictor.filter_gains(*poles) for _, poles in tunings], len(corners), axis=0)
        law, estimate = np.array([laws[weight].T * tracking.move_sizes for weight, _ in tunings]), None

        def control(values: Values) -> Values:
            nonlocal estimate
            estimate, _, errors = tracking.look(values, estimate, gains)
            moves = errors.reshape(len(tunings), len(corners), -1) @ law
            return dict(zip(tracking.outputs, moves.reshape(len(gains), -1).T, strict=True))

        return tunings[int(source.losses(scenarios, len(tunings), control).argmin())]

    weight, _ = best(list(product(_MOVE_WEIGHTS[1::2], _POLES[1::2])))
    weight, poles = best(list(product(sorted(laws, key=lambda other: abs(np.log(other / weight)))[:3], _POLES)))
    return float(weight), predictor.filter_gains(*poles)


class _Planner(Rule):
    """After the moves, the unknowns are how far each soft bound is missed."""

    recurrent = True

    def __init__(self, source: ScenarioSource, predictor: Predictor, weight: float, gains: Array) -> None:
        self._tracking = tracking = _Tracking(source, predictor)
        self._gains, self._objective, self._horizon = gains, source.objective, source.stage_decisions
        self._names = [*source.binding.loop.spec.inputs, *tracking.outputs]
        self._low, self._high, largest = np.array(list(source.limits.values())).T
        self._largest = np.outer(predictor.blocks, largest / tracking.move_sizes).ravel()
        hessian, blocks = tracking.hessian(weight), len(predictor.blocks)
        self._unlimited = -np.linalg.inv(hessian)
        self._totals = np.kron(np.tri(blocks), np.eye(len(largest)))

        # Each soft bound is on one measurement, at the points that a move can reach.
        reach = np.abs(tracking.effects).max(axis=2) > 0.02 * np.abs(tracking.effects[:-1]).max(axis=(0, 2))
        self._soft = [
            (row, np.flatnonzero(reach[:, row]), name)
            for row, name in enumerate(source.binding.measured)
            if name in source.objective.limits
        ]
        clearance = 0.3 if source.objective.cost else 0.1  # a cost keeps the plant on its limit, where loads push it
        self._margins = clearance * tracking.sizes + [4 * output.noise[0] for output in source.model.outputs.values()]
        penalties = [OUTSIDE_WEIGHT] * len(self._soft)
        rows = [tracking.effects[points, row] for row, points, _ in self._soft]
        if source.objective.cost:  # a squared error alone would sell a small offset for a saving
            rows += [tracking.effects[-1:, row] for row in tracking.tracked]
            penalties += [1.0] * len(tracking.tracked)
        self._penalties = self._horizon * np.array(penalties)
        self._rows = np.vstack([np.eye(len(hessian)), self._totals, *rows])
        self._hard, count = 2 * len(hessian), len(rows)
        misses = np.repeat(np.eye(count), [len(each) for each in rows], axis=0)
        soft = self._rows[self._hard :]
        matrix = np.block(
            [
                [self._rows[: self._hard], np.zeros((self._hard, count))],
                [soft, misses],
                [soft, -misses],
                [np.zeros((count, len(hessian))), np.eye(count)],
            ]
        )
        self._solver, free = osqp.OSQP(), np.full(len(matrix), np.inf)
        # The penalties dwarf a cost's slope, and a loose solution then wanders about the limit.
        tolerance = 1e-7 if source.objective.cost else 1e-4
        self._solver.setup(
            sparse.csc_matrix(np.triu(sparse.block_diag([hessian, np.diag(self._penalties)]).toarray())),
            np.zeros(matrix.shape[1]),
            sparse.csc_matrix(matrix),
            -free,
            free,
            verbose=False,
            eps_abs=tolerance,
            eps_rel=tolerance,
        )

    def propose(self, batch: Batch) -> Proposals:
        moves, memories = [], []
        for row, memory in zip(batch.observations, batch.memories, strict=True):
            values = dict(zip(self._names, row[:, None], strict=True))
            before = memory if isinstance(memory, StateEstimate) else None
            estimate, unmoved, errors = self._tracking.look(values, before, self._gains)
            sizes = self._tracking.move_sizes
            moves.append(self._plan(values, unmoved[0], errors[0])[: len(sizes)] * sizes)
            memories.append(estimate)
        return Proposals(np.array(moves), memories=memories)

    def _plan(self, values: Values, unmoved: Array, errors: Array) -> Array:
        tracking, cost = self._tracking, self._objective.cost
        at = np.concatenate([values[name] for name in tracking.outputs])
        room = np.array([np.minimum(self._low - at, 0), np.maximum(self._high - at, 0)]) / tracking.move_sizes
        bounds = [np.outer([-1, 1], self._largest), np.tile(room, len(tracking.predictor.blocks))]
        for row, points, name in self._soft:
            ends = np.add(self._objective.limits[name], [self._margins[row], -self._margins[row]])
            bounds.append((ends[:, None] - unmoved[points, row]) / tracking.sizes[row])
        slope = tracking.pull @ errors.ravel()
        if cost:
            bounds.append(np.tile(-errors[-1], (2, 1)))
            slope = slope + self._horizon * self._cost_slope(values, unmoved[-1])
        low, high = np.hstack(bounds)
        plan: Array = self._unlimited @ slope
        if not cost and ((low <= (reached := self._rows @ plan)) & (reached <= high)).all():
            return plan
        free, count = np.full(len(low) - self._hard, np.inf), len(self._penalties)
        self._solver.update(
            q=np.concatenate([slope, self._penalties]),
            l=np.concatenate([low, -free, np.zeros(count)]),
            u=np.concatenate([high[: self._hard], free, high[self._hard :], np.full(count, np.inf)]),
        )
        return np.array(self._solver.solve(raise_error=False).x)

    def _cost_slope(self, values: Values, resting: Array) -> Array:
        """Of the cost at rest, against each unknown move."""
        tracking, cost, small = self._tracking, self._objective.cost, 1e-3
        assert cost
        names, count = [*tracking.binding.measured, *tracking.outputs], len(resting)
        at = np.concatenate([resting, *(values[name] for name in tracking.outputs)])
        nudges = small * np.diag(np.concatenate([tracking.sizes, tracking.move_sizes]))
        up, down = (cost(values | dict(zip(names, at[:, None] + side * nudges, strict=True))) for side in (1, -1))
        slopes = np.nan_to_num(np.broadcast_to(up - down, len(names)) / (2 * small), posinf=0, neginf=0)
        total = slopes[:count] @ tracking.effects[-1] + np.tile(slopes[count:], len(tracking.predictor.blocks))
        return np.asarray(COST_WEIGHT / self._objective.cost_step * total)
