"""How soon a frozen sensor trips on default settings, and how often a healthy one does, for docs/performance.md."""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from plantgate.demo.starter import EXAMPLES
from plantgate.design.closed_loop import ClosedLoop
from plantgate.service.site_file import load_draft
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_sim.pump import Pump
from support.watched_loops import KINDS, healthy_run

SPEC, POLICY = load_draft(EXAMPLES / "pump/site.toml").site.loops["pump"], load_policy(PUMP)


class StickingPump(Pump):
    stuck = None

    def measure(self):
        return self.stuck or super().measure()


def frozen_run(seed):
    """The trip, the scans that it took, and how far the true pressure went. It scans only once for each decision."""
    dice = random.Random(seed)
    pump = StickingPump(seed=seed)
    loop = ClosedLoop(SPEC, POLICY, pump, {"target": dice.uniform(10, 35)}, shadow_decisions=5)
    for _ in range(dice.randint(20, 200)):
        reading = loop.step().record.scan.inputs[0]
    stood, farthest = pump.true_values()["pressure"], 0.0
    pump.stuck = pump.measure() if dice.random() < 0.5 else {"pressure": reading}
    for scans in range(1, 500):
        loop.step()
        farthest = max(farthest, abs(pump.true_values()["pressure"] - stood))
        if loop.state.trip:
            return loop.state.trip.condition, scans, farthest
    return None, scans, farthest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=100_000)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)

    trips, scans, distances = zip(*map(frozen_run, seeds), strict=True)
    print(f"Frozen: {dict(Counter(map(str, trips)))}, within {max(scans)} scans and {max(distances):.2f} kPa")
    for place, kind in enumerate(KINDS):
        loops = [healthy_run(random.Random(seed), kind, 1000) for seed in seeds[place :: len(KINDS)]]
        print(
            f"Healthy, {kind}: {sum(loop.decisions for loop in loops):,} decisions, "
            f"{sum(bool(loop.state.trip) for loop in loops)} trips, {sum(loop.holds for loop in loops)} holds, "
            f"{sum(loop.warned for loop in loops)} warnings"
        )


if __name__ == "__main__":
    main()
