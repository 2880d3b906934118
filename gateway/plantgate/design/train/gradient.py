"""How each episode's loss depends on the network's weights, found by running the closed loop backwards.

An episode runs on the twin itself. The way back takes the twin as linear, by each copy's own pulse response, so it
needs no equations to differentiate. Two quantities go back together: the loss, and a random one whose gradient has the
loss's curvature as its variance.
"""

from typing import NamedTuple

import numpy as np

from plantgate.design.train.rollouts import Course, Episodes, Rollouts
from plantgate_policies.neural import Senses, Weights, drift_terms, layers
from plantgate_policies.observations import Floats

# In usual steps. The loss is made of corners, so its slope is taken over a short way, and its bend over longer ones.
_SLOPE_WIDTH, _BEND_WIDTHS = 0.01, (0.15, 2.0)
_LEAST_BEND = 0.01


class Experience(NamedTuple):
    episodes: Episodes
    observations: Floats
    drivers: Floats
    context: Floats
    stirred: Floats
    resting: Floats


def experience(rollouts: Rollouts, course: Course, senses: Senses, weights: Weights) -> Experience:
    memory, seen = np.zeros((len(course.lateness), len(senses.keep))), []

    def act(observations: Floats) -> Floats:
        nonlocal memory
        drivers, context, memory = senses.see(observations, memory)
        moves, stirred, resting = layers(weights, drivers, context)
        seen.append((observations, drivers, context, stirred, resting))
        return moves

    return Experience(rollouts.run(course, act), *map(np.array, zip(*seen, strict=True)))


def gradients(
    rollouts: Rollouts, pulses: Floats, senses: Senses, weights: Weights, run: Experience, chance: np.random.Generator
) -> Floats:
    """[quantity, copy, weight], of each episode's means. `by_x` is the slope against x of all that is to come."""
    (true, moves, wanted, _), first, count = run.episodes, rollouts.first_output, len(senses.drivers)
    by_true, by_moves = _slopes(rollouts, run.episodes, chance)
    decisions, *rows, outputs = by_moves.shape
    aimed = true[:, :, first:] - moves + wanted.clip(-rollouts.largest, rollouts.largest)
    in_range = 1.0 * ((aimed >= rollouts.low) & (aimed <= rollouts.high))
    uncut = in_range * (np.abs(wanted) < rollouts.largest)
    unclipped = np.abs(run.context) < senses.clip[senses.context]
    stirred_slope, resting_slope, units = 1 - run.stirred**2, 1 - run.resting**2, len(weights.bias)
    now, before = (rollouts.now / senses.std).T, (rollouts.before / senses.std).T
    pulses, width = pulses.reshape(len(pulses), outputs, -1), pulses.shape[-1]

    by_measured = np.zeros((*rows, decisions, width))
    by_measured[..., : len(rollouts.measured)] = np.moveaxis(by_true[..., rollouts.measured], 0, 2)
    by_action, (by_sum, by_rest) = np.empty_like(by_moves), np.empty((2, decisions, *rows, units))
    by_setpoints, by_memory = np.zeros((*rows, outputs)), np.zeros((*rows, len(senses.keep)))
    by_later = np.zeros((*rows, len(senses.mean)))
    for at in reversed(range(decisions)):
        through_plant = pulses[..., : (decisions - at) * width] @ by_measured[:, :, at:].reshape(*rows, -1, 1)
        by_setpoints = by_setpoints + by_true[at, ..., first:] + through_plant[..., 0]
        by_action[at] = action = (by_setpoints + by_moves[at]) * uncut[at]
        by_units, by_context = action @ weights.output.T, 0
        by_sum[at] = by_units * stirred_slope[at]
        if len(weights.drift):
            by_terms = action @ weights.drift.T
            by_units, by_context = by_units - by_terms[..., :units], by_terms[..., units:-1]
        by_rest[at] = by_sum[at] - by_units * resting_slope[at]
        by_drivers = action @ weights.linear.T + by_sum[at] @ weights.hidden.T
        by_scaled = by_memory @ senses.store.T
        by_scaled[..., senses.drivers] += by_drivers[..., :count]
        by_scaled[..., senses.context] += (by_rest[at] @ weights.context.T + by_context) * unclipped[at]
        by_memory = by_memory @ senses.keep.T + by_drivers[..., count:]
        by_signals, by_later = by_scaled @ now + by_later @ before, by_scaled
        by_measured[:, :, at - 1, rollouts.fed_back] += by_signals[..., rollouts.measured]  # not read after 0
        # A setpoint that its range has stopped no longer depends on the one before.
        by_setpoints = by_setpoints * in_range[at] - by_moves[at] * (1 - in_range[at]) + by_signals[..., first:]

    def over_time(values: Floats, slopes: Floats) -> Floats:
        return (values.transpose(1, 2, 0) @ slopes.transpose(1, 2, 0, 3)).reshape(*rows, -1)

    parts = Weights(
        over_time(run.drivers, by_action),
        over_time(run.drivers, by_sum),
        over_time(run.context, by_rest),
        by_rest.sum(axis=0),
        over_time(run.stirred - run.resting, by_action),
        over_time(drift_terms(run.resting, run.context)[..., : len(weights.drift)], by_action),
    )
    return np.asarray(np.concatenate(parts, axis=-1) / decisions)


def _slopes(rollouts: Rollouts, episodes: Episodes, chance: np.random.Generator) -> list[Floats]:
    """[decision, quantity, copy, ...]: against each decision's own signals, and against its moves."""
    objective, first = rollouts.source.objective, rollouts.first_output
    arrays, outputs = [episodes.true.copy(), episodes.moves.copy()], range(first, len(rollouts.names))
    found, here = [np.zeros((len(array), 2, *array.shape[1:])) for array in arrays], rollouts.losses(*arrays)

    def either_side(values: Floats, distance: float) -> Floats:
        own, losses = values.copy(), []
        for side in (1, -1):
            values[:] = own + side * distance
            losses.append(rollouts.losses(*arrays))
        values[:] = own
        return np.array(losses)

    direct = objective.cost or rollouts.source.binding.formulas
    places = [(0, column, column) for column in (*rollouts.measured, *(outputs if direct else ()))]
    for which, column, signal in (*places, *((1, column - first, column) for column in outputs)):
        values, step = arrays[which][:, :, column], objective.steps[rollouts.names[signal]]
        above, below = either_side(values, _SLOPE_WIDTH * step)
        found[which][:, 0, :, column] = (above - below) / (2 * _SLOPE_WIDTH * step)
        bends = [np.abs(either_side(values, way * step).mean(axis=0) - here) / way**2 for way in _BEND_WIDTHS]
        spread = np.sqrt((np.mean(bends, axis=0) + _LEAST_BEND) * len(values)) / step
        found[which][:, 1, :, column] = spread * chance.choice([-1, 1], values.shape)
    return found
