"""A seeded step test of a bundled plant, as a historian would export it. The bundled models come from these."""

import random
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from plantgate_sim.plants import TWINS
from plantgate_sim.twin import Twin


class StepPlan(NamedTuple):
    levels: tuple[float, ...]  # of each output
    stands_for: tuple[int, int]  # the fewest and the most samples; a load stands three times as long
    samples: int
    load_levels: tuple[float, ...] = ()
    decimals: int = 3


PLANS = {
    "pump": StepPlan(tuple(range(15, 61, 5)), (2, 6), 1440),
    "tanks": StepPlan((1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5), (2, 6), 2880),
    "reactor": StepPlan(tuple(range(295, 303)), (4, 14), 600, (347, 348, 349, 350, 351), decimals=4),
    "heaters": StepPlan(tuple(range(10, 81, 10)), (15, 50), 720),
    "column": StepPlan((-0.1, -0.05, 0, 0.05, 0.1), (15, 60), 720),
    "level": StepPlan(tuple(range(20, 83, 2)), (4, 12), 720, (30, 40, 50, 60, 72)),
    "dead-time": StepPlan(tuple(range(30, 71, 5)), (6, 20), 480),
}
START = datetime(2025, 3, 14, 8, tzinfo=UTC)


def step_test(plant: str, seed: int = 0, twin_type: type[Twin] | None = None) -> Iterator[str]:
    """The lines of the export. Each row holds the setpoints and loads that led to its measurements.

    A dead time would hide that from `identify`, so such a plant's rows hold the setpoints that start there.
    """
    plan, chance = PLANS[plant], random.Random(seed)
    twin = (twin_type or TWINS[plant])(seed=seed + 1)
    signals = (*twin.outputs, *twin.loads, *twin.inputs)
    yield ",".join(["time", *(f"{signal.name} ({signal.unit})" for signal in signals)])
    next_step = dict.fromkeys(twin.setpoints, 0) | dict.fromkeys(twin.load_values, 2 * plan.stands_for[1])
    for row in range(plan.samples):
        for name in twin.load_values:
            if row == next_step[name]:
                twin.set_loads({name: chance.choice(plan.load_levels)})
                next_step[name] += 3 * chance.randint(*plan.stands_for)
        for name in twin.setpoints:
            if row == next_step[name]:
                twin.set_setpoints({name: chance.choice(_levels(twin, plan))})
                next_step[name] += chance.randint(*plan.stands_for)
        before = twin.measure() if twin.dead_time_s else None
        after = twin.step({})
        values: Mapping[str, float] = (before or after) | twin.setpoints
        time = START + timedelta(seconds=row * twin.interval_s)
        yield ",".join([f"{time:%Y-%m-%d %H:%M:%S}", *(f"{values[s.name]:.{plan.decimals}f}" for s in signals)])


def _levels(twin: Twin, plan: StepPlan) -> tuple[float, ...]:
    """A level would run out of its tank, so each step is one that turns it back towards the middle."""
    if "level" not in twin.integrating:
        return plan.levels
    true = twin.true_values()
    side = 1 if true["level"] > twin.targets["level"] else -1
    return tuple(valve for valve in plan.levels if 2 <= side * (valve - true["inflow"]) <= 12)
