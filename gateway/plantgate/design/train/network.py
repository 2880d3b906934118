"""Learns a `neural` policy: from the tuned PI to the best linear policy with a memory, and from there to a bent one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train.course import draw_course
from plantgate.design.train.descent import Descent
from plantgate.design.train.gradient import Experience, experience, gradients
from plantgate.design.train.layout import WEIGHTS_NAME, Keys, document_of, hidden_units
from plantgate.design.train.rollouts import Rollouts
from plantgate.design.tune import Pairing
from plantgate_policies.manifest import MANIFEST_NAME, parse_manifest
from plantgate_policies.neural import Senses, Weights
from plantgate_policies.observations import Floats

Progress = Callable[[float], None]  # hears the share that is done

# Counted in decisions and not in seconds, so that a seed gives the same policy on a slow machine.
_DECISIONS, _FEWEST_STEPS, _MOST_STEPS = 36_000, 60, 240
_LINEAR_SHARE = 0.3
_SCENARIOS, _COPIES = 512, 32
_FIRST_MARGIN = 0.1  # of a usual step, inside each limit
_BACK_OFF_AT = (0.3, 0.55, 0.75)  # shares of a descent
_HIDDEN_CURVATURE, _MOVE_CURVATURE = 1e-3, 1e-4


def train_network(
    source: ScenarioSource, pairings: Sequence[Pairing], seed: int, progress: Progress, effort: float = 1.0
) -> tuple[Keys, dict[str, bytes]]:
    """The manifest and files. The twin must compute in batches."""
    learner = _Learner(source, pairings, seed)
    steps = round(effort * np.clip(_DECISIONS / learner.decisions, _FEWEST_STEPS, _MOST_STEPS))
    linear = round(_LINEAR_SHARE * steps)
    with np.errstate(all="ignore"):  # a step that overflows is not kept
        learner.descend(np.linspace(1, 0.3, linear), lambda done: progress(done / steps))
        learner.grow()
        learner.descend(np.linspace(0.5, 0.015, steps - linear), lambda done: progress((linear + done) / steps))
    return learner.finished()


class _Learner:
    def __init__(self, source: ScenarioSource, pairings: Sequence[Pairing], seed: int) -> None:
        self._source, self._chance = source, np.random.default_rng(seed)
        self._course = draw_course(source, _SCENARIOS, self._chance)
        self._document = document_of(source, self._course.scenarios)
        self._manifest = parse_manifest(Path(MANIFEST_NAME), self._document)
        self._senses, self._rollouts = Senses(self._manifest), Rollouts(source, self._manifest.observations)
        self._pulses = self._rollouts.pulse_responses(self._course)
        self.decisions = self._pulses.shape[2]
        self._move_sizes = np.array([source.objective.steps[name] for name in source.limits])
        # Only an output that no target needs may move at rest, so a saving cannot leave an offset.
        paired = {pairing.output for pairing in pairings}
        self._drifting = np.array([bool(source.objective.cost) and name not in paired for name in source.limits])
        self._margins = {
            name: _FIRST_MARGIN * source.objective.steps[name] + 3 * output.noise[0]
            for name, output in source.model.outputs.items()
        }
        self._rollouts.keep_clear(self._margins)
        self._weights = self._zeros(0)._replace(linear=self._as_linear(pairings))

    def descend(self, sizes: Floats, progress: Callable[[int], None]) -> None:
        """Each step is found on a few scenarios, and is kept only if it helps in them."""
        rollouts, senses, shapes = self._rollouts, self._senses, self._weights
        ones = Weights(*map(np.ones_like, shapes))
        learned = _flat(ones._replace(drift=ones.drift * self._drifting)) > 0
        descent = Descent(_flat(self._least_curvature())[learned])
        for done, size in enumerate(sizes):
            if self._drifting.any() and done in np.round(np.multiply(_BACK_OFF_AT, len(sizes))):
                self._back_off()
            copies = self._chance.choice(_SCENARIOS, _COPIES, replace=False)
            course = self._course.pick(copies, int(self._chance.integers(2**31)))
            run = experience(rollouts, course, senses, self._weights)
            found = gradients(rollouts, self._pulses[copies], senses, self._weights, run, self._chance)
            changed = _flat(self._weights)
            changed[learned] += descent.step(found[..., learned], size)
            parts = np.split(changed, np.cumsum([array.size for array in shapes])[:-1])
            weights = Weights(*(part.reshape(array.shape) for part, array in zip(parts, shapes, strict=True)))
            helped = self._loss(experience(rollouts, course, senses, weights)) < self._loss(run)
            self._weights = weights if helped else self._weights
            descent.hear(helped=helped)
            progress(done + 1)

    def grow(self) -> None:
        """Add hidden units that do nothing yet. Each looks partly at what the linear policy would do."""
        old, run, normal = self._weights, self._sample(), self._chance.standard_normal
        new = self._zeros(hidden_units(*old.linear.shape))
        units, (drivers, outputs) = len(new.bias), old.linear.shape
        hidden = 0.5 * normal((drivers, units)) / (_size(run.drivers)[:, None] * np.sqrt(drivers))
        hidden += 0.3 * old.linear / _size(run.drivers @ old.linear) @ normal((outputs, units))
        self._weights = new._replace(
            linear=old.linear,
            hidden=0.5 * hidden / _size(run.drivers @ hidden),
            context=0.7 * normal(new.context.shape) / (_size(run.context)[:, None].clip(0.5) * len(new.context) ** 0.5),
            bias=0.5 * normal(units),
            drift=np.vstack([new.drift[:units], old.drift]),
        )

    def finished(self) -> tuple[Keys, dict[str, bytes]]:
        """Each driver's `std` becomes its usual size, so that the known answers lie where the policy works."""
        senses, weights = self._senses, self._weights
        factors = np.ones_like(senses.std)
        for index, size in zip(senses.drivers, _size(self._sample().drivers), strict=False):
            std = self._document["observations"][index]["std"] = float(f"{max(size, 1e-3) * senses.std[index]:.3g}")
            factors[index] = std / senses.std[index]
        remembered = factors[[item.change > 0 for item in self._manifest.observations]]
        rows = np.concatenate([factors[senses.drivers], remembered.repeat(self._manifest.depth)])[:, None]
        weights = weights._replace(linear=rows * weights.linear, hidden=rows * weights.hidden)
        return self._document, {WEIGHTS_NAME: weights.to_json()}

    def _back_off(self) -> None:
        """A saving presses against a limit. The loss would let it cross now and then, and one crossing is a trip."""
        course = self._course.pick(range(_SCENARIOS // 2), 0)
        longer = replace(course.scenarios, stage_s=2 * course.scenarios.stage_s)
        run = experience(self._rollouts, course._replace(scenarios=longer), self._senses, self._weights)
        for name, overshoots in self._rollouts.overshoots(run.episodes.true).items():
            step = self._source.objective.steps[name]
            change = np.clip(np.quantile(overshoots, 0.99) + _FIRST_MARGIN * step, -step / 4, step / 4)
            self._margins[name] = max(self._margins[name] + change, _FIRST_MARGIN * step)
        self._rollouts.keep_clear(self._margins)

    def _sample(self) -> Experience:
        return experience(self._rollouts, self._course.pick(range(4 * _COPIES), 0), self._senses, self._weights)

    def _loss(self, run: Experience) -> float:
        mean = float(self._rollouts.losses(run.episodes.true, run.episodes.moves).mean())
        return mean if np.isfinite(mean) else np.inf

    def _zeros(self, units: int) -> Weights:
        drivers, context, outputs = self._senses.width, len(self._senses.context), len(self._move_sizes)
        drifts = (units + context + 1) * bool(self._drifting.any())
        shapes = (drivers, outputs), (drivers, units), (context, units), (units,), (units, outputs), (drifts, outputs)
        return Weights(*map(np.zeros, shapes))

    def _as_linear(self, pairings: Sequence[Pairing]) -> Floats:
        linear, outputs = self._zeros(0).linear, list(self._source.limits)
        for name, output, kp, ki in pairings:
            target = self._source.objective.targets[name]
            gains = {(name, target, 0): -ki, (name, None, 1): -kp, (target, None, 1): kp}
            for row, index in enumerate(self._senses.drivers):
                item = self._manifest.observations[index]
                linear[row, outputs.index(output)] = gains.get((item.source, item.minus, item.change), 0) * item.std
        return linear

    def _least_curvature(self) -> Weights:
        sizes, moves = _size(self._sample().drivers)[:, None] ** 2, _MOVE_CURVATURE / self._move_sizes**2
        least: tuple[ArrayLike, ...] = (
            moves,
            sizes * _HIDDEN_CURVATURE,
            _HIDDEN_CURVATURE,
            _HIDDEN_CURVATURE,
            moves,
            moves,
        )
        return Weights(*(np.broadcast_to(each, array.shape) for each, array in zip(least, self._weights, strict=True)))


def _flat(weights: Weights) -> Floats:
    return np.concatenate([array.ravel() for array in weights])


def _size(values: Floats) -> Floats:
    """The root mean square of each column, and never 0."""
    return np.asarray(np.sqrt((values**2).mean(axis=(0, 1))) + 1e-6)
