"""How often a trial claims a difference that is not there, and how often it finds one that is.

python benchmarks/trials.py
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from plantgate.core.experiments.trial import PERIODS
from support import simulated_trials as simulated

TRIALS, GAIN = 500, 0.2


def main() -> None:
    better = simulated.gain_that_cuts_the_error_by(GAIN, 2 * TRIALS)
    print(f"A PI gain of {better:.3f} in place of {simulated.SLUGGISH} cuts the error by {GAIN:.0%}.\n")
    print("| Periods | False claim at the end | False claim at any look | Interval covers 20% | 20% is found |")
    print("|---|---|---|---|---|")
    for periods in (24, 48, PERIODS):
        same = simulated.paired_scores(simulated.SLUGGISH, TRIALS, periods, seed=10)
        errors = [simulated.at_the_end(*each)[0] for each in simulated.paired_scores(better, TRIALS, periods, seed=20)]
        shares = (
            [any(found.shown for found in simulated.at_the_end(*each)) for each in same],
            [simulated.claims_at_any_look(*each) for each in same],
            [found.relative is not None and found.relative[0] <= -GAIN <= found.relative[1] for found in errors],
            [found.shown and found.change < 0 for found in errors],
        )
        print(f"| {periods} | {' | '.join(f'{np.mean(share):.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
