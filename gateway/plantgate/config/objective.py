"""What a loop is for, as numbers. Tuning, training, evaluation and reports all score a loop by this one definition.

    objective = Objective.of(loop)
    terms = objective.terms(values, moves)       # in plant units, for people to read
    loss = objective.loss(terms)                 # one number for a decision: lower is better

`values` holds the loop's inputs and outputs by name, and `moves` each output's change at that decision. Each may be a
float or an array, over time or over the copies of a twin.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plantgate.config.formulas import Formula, parse_formula
from plantgate.config.site import Bounds, LoopSpec

# Each is against an error of one usual step that lasts for one decision. All terms grow in proportion, so a heavier
# one is never traded for a lighter one at rest: a saving does not buy an offset, nor a target a crossed limit.
MOVE_WEIGHT = 0.1
COST_WEIGHT = 0.25
OUTSIDE_WEIGHT = 10.0

USUAL_STEP = 0.1  # of a signal's range, where nothing better is known


class Terms(NamedTuple):
    error: dict[str, Any]  # each controlled input's distance from its target
    travel: dict[str, Any]  # the size of each output's move
    outside: dict[str, Any]  # how far each limited input is past its limit
    cost_per_hour: Any  # 0 where the site gives no cost


@dataclass(frozen=True)
class Objective:
    targets: Mapping[str, str]
    limits: Mapping[str, tuple[float, float]]  # an input's constraints and trip limits, whichever are tighter
    cost: Formula | None
    steps: Mapping[str, float]  # a usual step of each input and output, which makes their units comparable
    cost_step: float = 1.0  # how much a usual step of the outputs changes the cost

    @classmethod
    def of(cls, loop: LoopSpec) -> "Objective":
        """The steps come from the ranges here. `design.scenarios` measures them on a twin."""
        spans = {name: item.valid for name, item in loop.inputs.items()}
        spans |= {name: item.range for name, item in loop.outputs.items()}
        steps = {name: USUAL_STEP * (high - low) for name, (low, high) in spans.items()}
        limits = {name: span for name in loop.inputs if (span := _limits(loop, name)) != (-math.inf, math.inf)}
        cost = parse_formula(loop.objective.cost_per_hour) if loop.objective else None
        return cls(loop.targets, limits, cost, steps)

    def terms(self, values: Mapping[str, Any], moves: Mapping[str, Any]) -> Terms:
        return Terms(
            {name: np.abs(values[name] - values[target]) for name, target in self.targets.items()},
            {name: np.abs(move) for name, move in moves.items()},
            {
                name: np.maximum(0.0, np.maximum(low - values[name], values[name] - high))
                for name, (low, high) in self.limits.items()
            },
            self.cost(values) if self.cost else 0.0,
        )

    def loss(self, terms: Terms) -> Any:
        """It is linear in the terms, so the loss of their means is the mean loss. A cost may make it negative."""
        return (
            self.in_steps(terms.error)
            + MOVE_WEIGHT * self.in_steps(terms.travel)
            + OUTSIDE_WEIGHT * self.in_steps(terms.outside)
            + COST_WEIGHT * terms.cost_per_hour / self.cost_step
        )

    def in_steps(self, amounts: Mapping[str, Any]) -> Any:
        """The sum of amounts that are in different units."""
        return sum(amount / self.steps[name] for name, amount in amounts.items())


def _limits(loop: LoopSpec, name: str) -> tuple[float, float]:
    spec, bounds = loop.inputs[name], (loop.constraints.limits if loop.constraints else {}).get(name, Bounds())
    lows, highs = (spec.trip_below, bounds.min), (spec.trip_above, bounds.max)
    return (
        max((low for low in lows if low is not None), default=-math.inf),
        min((high for high in highs if high is not None), default=math.inf),
    )
