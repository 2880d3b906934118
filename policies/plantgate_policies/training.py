"""Tabular Q-learning, in plain Python: one step at a time, lists are several times faster than numpy."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

import numpy as np

from plantgate_policies.manifest import Manifest
from plantgate_policies.observations import Floats
from plantgate_policies.qtable import boundaries_of, choices_of
from plantgate_policies.reward import reward_function
from plantgate_policies.table_file import shape_of


class Environment(Protocol):
    """Both methods return the manifest's observations. All chance comes from `random`, so that a seed repeats a run."""

    def reset(self, random: Random) -> Sequence[float]: ...

    def step(self, moves: Sequence[float], random: Random) -> Sequence[float]: ...


@dataclass(frozen=True)
class Schedule:
    steps: int
    episode_steps: int
    exploration: Callable[[float], float]  # ε, from the share of training that is done
    learning_rate: Callable[[float, int], float]  # α, from that share and the visits to this state and action


def updated(value: float, reward: float, best_next: float, learning_rate: float, discount: float) -> float:
    """The paper's Eq. 29."""
    return value + learning_rate * (reward + discount * best_next - value)


def learn(
    manifest: Manifest,
    environment: Environment,
    schedule: Schedule,
    seed: int,
    progress: Callable[[float], None] = lambda done: None,
) -> Floats:
    """The Q-table for this manifest's grids, moves, reward and discount. `progress` hears the share done."""
    reward, discount = reward_function(manifest), manifest.discount
    if reward is None or discount is None or any(action.type != "delta" for action in manifest.actions):
        raise ValueError("Q-learning needs a manifest with a reward, a discount and delta actions")
    random = Random(seed)
    chance = random.random  # the one method whose stream Python keeps across versions
    choices = choices_of(manifest).tolist()
    axes = [(boundaries, len(boundaries) + 1) for boundaries in map(boundaries_of, manifest.observations)]
    rows, columns = shape_of(manifest)
    q = [[0.0] * columns for _ in range(rows)]
    visits = [[0] * columns for _ in range(rows)]

    def row_of(observations: Sequence[float]) -> int:
        row = 0
        for axis, (boundaries, size) in enumerate(axes):
            row = row * size + bisect_left(boundaries, observations[axis])
        return row

    for start in range(0, schedule.steps, schedule.episode_steps):
        done = start / schedule.steps
        exploration = schedule.exploration(done)
        length = min(schedule.episode_steps, schedule.steps - start)
        row = row_of(environment.reset(random))
        for _ in range(length):
            values = q[row]
            if chance() < exploration:
                column = int(chance() * columns)
            elif values.count(best := max(values)) == 1:
                column = values.index(best)
            else:
                tied = [column for column, value in enumerate(values) if value == best]
                column = tied[int(chance() * len(tied))]
            after = environment.step(choices[column], random)
            visits[row][column] += 1
            rate = schedule.learning_rate(done, visits[row][column])
            row = row_of(after)
            values[column] = updated(values[column], reward(after, choices[column]), max(q[row]), rate, discount)
        progress((start + length) / schedule.steps)
    return np.array(q)
