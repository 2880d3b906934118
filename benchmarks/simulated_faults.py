"""The real runtime under simulated faults on a virtual clock, judged against the six promises. Exits 1 on any failure.

Each seed is one run, on one kind of handshake and watchdog, which `--replay SEED` repeats exactly and prints.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.handshakes import KINDS, SHARED
from support.simulation.run import Findings, simulate

RIDDEN_THROUGH = 0.99


def kind_for(seed):
    return (kinds := KINDS + SHARED)[seed % len(kinds)]


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def replay(seed):
    findings, log = simulate(seed, kind_for(seed))
    for at, kind, loop, *facts in log:
        print(f"{at:.3f}", kind, loop or "", *facts)
    print(*findings.needless, sep="\n")
    return "\n".join(findings.broken) or 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options.replay)
    if options.faults < 1:
        parser.error("give at least one fault")

    total, seed = Findings(), options.seed
    while total.faults.total() < options.faults:
        findings, _ = simulate(seed, kind_for(seed))
        for line in findings.broken[:3]:
            print(line, flush=True)
        total, seed = total.add(findings), seed + 1
    faults, alone = total.faults.total(), total.counts["short faults alone"]
    share = 1 - len(total.needless) / alone
    print(f"Seeds {options.seed} to {seed - 1}: {faults:,} faults, {faults / time.process_time():.0f} a CPU second")
    print(f"Faults: {listed(total.faults)}\nSeen: {listed(total.counts)}\nTrips: {listed(total.trips)}\n")
    print(f"Of {alone:,} short faults that came alone, with every loop in auto, {share:.2%} tripped nothing.")
    print(*total.needless, sep="\n")
    print(f"\nPromises broken, and other failures: {len(total.broken)}")
    return "FAILED. See a run with --replay SEED." if total.broken or share < RIDDEN_THROUGH else 0


if __name__ == "__main__":
    sys.exit(main())
