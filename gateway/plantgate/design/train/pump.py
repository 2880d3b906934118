"""Recipes for training a Q-table on the simulated pump."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, parse_manifest
from plantgate_policies.table_file import write_table
from plantgate_policies.training import Schedule, learn
from plantgate_sim.pump import SPEED, noise_kpa, steady_pressure_kpa

TABLE_NAME = "q.txt"


@dataclass(frozen=True)
class Recipe:
    error_step_kpa: int
    pressure_edges_kpa: tuple[int, ...]  # none: the error is the only observation
    selection: str
    noisy: bool
    target_kpa: Callable[[Random], float]
    start_speed_hz: Callable[[Random], float]
    schedule: Schedule


def exploration(done: float) -> float:
    return max(0.1, 1 - 0.9 * done / 0.25)


_TABLE_5 = Recipe(
    error_step_kpa=1,
    pressure_edges_kpa=(),
    selection="greedy",
    noisy=False,
    target_kpa=lambda random: random.gauss(30, 5),
    start_speed_hz=lambda random: SPEED.high,
    schedule=Schedule(2_000_000, 400, exploration, lambda done, visits: 0.7 - 0.699 * done),
)

RECIPES = {
    # At an error of 1 kPa a move barely pays for itself, so a 1 kPa grid can learn a dead band. At 2 kPa it pays.
    "pump": Recipe(
        error_step_kpa=2,
        pressure_edges_kpa=(10, 20, 30),
        selection="interpolated",
        noisy=True,
        target_kpa=lambda random: random.uniform(2, 42),
        start_speed_hz=lambda random: random.uniform(0, SPEED.high),
        schedule=Schedule(500_000, 20, exploration, lambda done, visits: visits**-0.8),
    ),
    "paper-one-state": _TABLE_5,
    "paper-two-state": replace(_TABLE_5, pressure_edges_kpa=(10, 20, 30, 50)),
}


class _SettledPump:
    """The pump as a policy sees it every 5 s: at steady state."""

    def __init__(self, recipe: Recipe, gain: float) -> None:
        self._recipe = recipe
        self._gain = gain
        self._speed_hz = self._target_kpa = 0.0

    def reset(self, random: Random) -> Sequence[float]:
        self._target_kpa = self._recipe.target_kpa(random)
        self._speed_hz = self._recipe.start_speed_hz(random)
        return self.step([0.0], random)

    def step(self, moves: Sequence[float], random: Random) -> Sequence[float]:
        self._speed_hz = min(max(self._speed_hz + moves[0], 0.0), SPEED.high)
        pressure_kpa = steady_pressure_kpa(self._speed_hz, self._gain)
        if self._recipe.noisy:
            pressure_kpa += random.gauss(0, noise_kpa(pressure_kpa))
        error_kpa = pressure_kpa - self._target_kpa
        return (error_kpa, pressure_kpa) if self._recipe.pressure_edges_kpa else (error_kpa,)


def train_pump(
    recipe_name: str = "pump",
    *,
    seed: int = 0,
    steps: int | None = None,
    gain: float = 1.0,
    selection: str | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest and files, for `save_policy` or `build_policy`."""
    recipe = RECIPES[recipe_name]
    schedule = replace(recipe.schedule, steps=steps or recipe.schedule.steps)
    selection = selection or recipe.selection
    grid = {"start": -20, "stop": 20, "step": recipe.error_step_kpa}
    observations: list[dict[str, Any]] = [
        {"name": "error", "input": "pressure", "minus": "target", "unit": "kPa", "grid": grid}
    ]
    if edges := recipe.pressure_edges_kpa:
        observations.append({"name": "pressure", "input": "pressure", "unit": "kPa", "edges": edges})
    document = {
        "format": FORMAT,
        "kind": "qtable",
        "file": TABLE_NAME,
        "interval_s": 5,
        "selection": selection,
        "origin": f"plantgate policy train --recipe {recipe_name} --seed {seed} --steps {schedule.steps}"
        + (f" --gain {gain}" if gain != 1 else "")
        + (f" --selection {selection}" if selection != recipe.selection else ""),
        "discount": 0.9,
        "reward": {"squared": {"error": 1}, "move": {"speed": 1}, "floor": -200},
        "observations": observations,
        "actions": [
            {"output": "speed", "unit": "Hz", "type": "delta", "values": {"start": -10, "stop": 10, "step": 1}}
        ],
    }
    q = learn(parse_manifest(Path(MANIFEST_NAME), document), _SettledPump(recipe, gain), schedule, seed, progress)
    return document, {TABLE_NAME: write_table(q)}
