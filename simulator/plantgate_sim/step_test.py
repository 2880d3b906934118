"""A seeded step test of a simulated plant, as a historian would export it. The bundled models come from these."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from plantgate_sim.process import Process
from plantgate_sim.pump import Pump
from plantgate_sim.tanks import Tanks


class Plan(NamedTuple):
    process: type[Process]
    levels: tuple[float, ...]
    stands_for: tuple[int, int]  # the fewest and the most samples
    samples: int


PLANS = {
    "pump": Plan(Pump, tuple(range(15, 61, 5)), (2, 6), 1440),
    "tanks": Plan(Tanks, (1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5), (2, 6), 2880),
}
START = datetime(2025, 3, 14, 8, tzinfo=UTC)


def step_test(plant: str, seed: int = 0) -> Iterator[str]:
    """The lines of the export. Each row holds the setpoints that led to its measurements."""
    plan, chance = PLANS[plant], random.Random(seed)
    process = plan.process(seed=seed + 1)
    yield ",".join(["time", *(f"{signal.name} ({signal.unit})" for signal in (*process.outputs, *process.inputs))])
    next_step = dict.fromkeys(process.setpoints, 0)
    for row in range(plan.samples):
        for name in process.setpoints:
            if row == next_step[name]:
                process.set_setpoints({name: chance.choice(plan.levels)})
                next_step[name] += chance.randint(*plan.stands_for)
        process.advance(process.interval_s)
        time = START + timedelta(seconds=row * process.interval_s)
        values = (*process.setpoints.values(), *process.measure().values())
        yield ",".join([f"{time:%Y-%m-%d %H:%M:%S}", *(f"{value:.3f}" for value in values)])
