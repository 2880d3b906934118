"""The tuned-gains example beside the best fixed gains, for docs/performance.md.

    python benchmarks/gains.py

Every run is seeded. The policy goes through `decide`, within the example site's limits.
"""

import random
import statistics
from collections.abc import Iterable
from itertools import product

from plantgate.demo.starter import EXAMPLES
from plantgate.design.closed_loop import ClosedLoop
from plantgate.service.site_file import load_site
from plantgate_policies.policy import Policy
from plantgate_sim.pump_pi import PumpPI

SITE = load_site(EXAMPLES / "pump-pi/site.toml")
SPEC, POLICY = SITE.site.loops["gains"], SITE.policies["gains"]
SEARCH_SEEDS, UNSEEN_SEEDS = range(20), range(1000, 1100)
KP, KI = [step / 20 for step in range(11)], [step / 20 for step in range(2, 27)]
CHANGES = 5  # of target, in one run
TICKS_PER_S = 4

Gains = tuple[float, float]


def run(tuning: Policy | Gains, stands_s: int, seed: int, gain: float) -> float:
    """The mean IAE of a change of target, in kPa·s. Neither it nor the controller keeps time with the decisions."""
    chance, fixed = random.Random(seed), isinstance(tuning, tuple)
    pump = PumpPI(dict(zip(("kp", "ki"), tuning, strict=True)) if fixed else None, gain=gain, seed=seed)
    pump.advance(chance.random())
    loop = None if fixed else ClosedLoop(SPEC, tuning, pump, {"target": pump.targets["pressure"]})
    total, late = 0.0, chance.randrange(TICKS_PER_S)
    for tick in range(CHANGES * stands_s * TICKS_PER_S):
        if tick % (stands_s * TICKS_PER_S) == 0:
            pump.targets["pressure"] = chance.uniform(4, min(36, 39 * gain))
        if loop and tick % TICKS_PER_S == late:
            loop.held["target"] = pump.targets["pressure"]
            loop.scan()
        (loop.wait if loop else pump.advance)(1 / TICKS_PER_S)
        total += abs(pump.pressure_kpa - pump.targets["pressure"]) / TICKS_PER_S
    return total / CHANGES


def iae(tuning: Policy | Gains, stands_s: int, seeds: Iterable[int] = UNSEEN_SEEDS, gain: float = 1) -> float:
    return statistics.mean(run(tuning, stands_s, seed, gain) for seed in seeds)


def best_fixed(stands_s: int, pairs: Iterable[Gains], seeds: Iterable[int] = SEARCH_SEEDS) -> Gains:
    return min(pairs, key=lambda pair: iae(pair, stands_s, seeds))


def main() -> None:
    print(
        "| A target stands for | Plant gain | The DCS's gains | Best fixed gains (kp, ki) | Policy | Against the best |"
    )
    print("|---|---|---|---|---|---|")
    for stands_s in (20, 60, 300):
        best = best_fixed(stands_s, product(KP, KI), SEARCH_SEEDS[: 1200 // stands_s])
        for gain in (1, 0.8, 1.25) if stands_s == 60 else (1,):
            own, fixed, tuned = (iae(tuning, stands_s, gain=gain) for tuning in ((0.1, 0.3), best, POLICY))
            print(
                f"| {stands_s} s | {gain} | {own:.1f} | {fixed:.1f} {best} | {tuned:.1f} | {tuned / fixed - 1:+.0%} |"
            )


if __name__ == "__main__":
    main()
