"""The reward of one step, as the manifest states it."""

import math
from collections.abc import Callable, Sequence

from plantgate_policies.manifest import Manifest

RewardFunction = Callable[[Sequence[float], Sequence[float]], float]


def reward_function(manifest: Manifest) -> RewardFunction | None:
    """A function of the observations after a step, and of the moves (changes of the outputs) that made it."""
    if (reward := manifest.reward) is None:
        return None
    names = [observation.name for observation in manifest.observations]
    outputs = [action.output for action in manifest.actions]
    squared = [(names.index(name), weight) for name, weight in reward.squared.items()]
    absolute = [(names.index(name), weight) for name, weight in reward.absolute.items()]
    moved = [(outputs.index(name), weight) for name, weight in reward.move.items()]
    floor = -math.inf if reward.floor is None else reward.floor

    def of_step(observations: Sequence[float], moves: Sequence[float]) -> float:
        total = 0.0
        for index, weight in squared:
            total -= weight * observations[index] * observations[index]
        for index, weight in absolute:
            total -= weight * abs(observations[index])
        for index, weight in moved:
            total -= weight * abs(moves[index])
        return max(total, floor)

    return of_step
