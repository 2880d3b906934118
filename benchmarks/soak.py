"""Random faults against real gateways, judged from the server's own log of writes. Exits 1 on any failure.

Each lane is a process with its own simulator, proxy and `plantgate run`. Every second lane is encrypted.
"""

import argparse
import asyncio
import logging
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.campaign import READY_WITHIN_S, CampaignResult, run_campaign

WEIGHTS = {
    "cut": 14,
    "black_hole": 14,
    "late_replies": 12,
    "held_write": 22,  # only half of the lanes can draw it
    "freeze": 16,
    "disk_stall": 8,
    "shifted_restart": 10,
    "short_channel": 5,
    "operation_limit": 6,
    "no_timestamps": 5,
    "kill": 4,
}
LONGEST_OUTAGE_S = 15  # longer than a session lasts, and than the back-off takes to reach its bound


def run_lane(folder: Path, count: int, seed: int, secure: bool) -> CampaignResult:
    chance = random.Random(seed)
    weights = {fault: weight for fault, weight in WEIGHTS.items() if not (secure and fault == "held_write")}
    faults = chance.choices(list(weights), list(weights.values()), k=count)
    faults[chance.randrange(count)] = "many_cuts"  # once a lane: it is 20 faults in one, and takes as long
    folder.mkdir()
    logging.basicConfig(filename=folder / "simulator.log", format="%(asctime)s %(message)s")
    return asyncio.run(run_campaign(folder, faults, seed, secure=secure, longest_outage_s=LONGEST_OUTAGE_S))


def show(outcomes: list[CampaignResult]) -> None:
    def total(name: str) -> int:
        values = [getattr(outcome, name) for outcome in outcomes]
        return sum(value if isinstance(value, int) else len(value) for value in values)

    faults = sum((outcome.faults for outcome in outcomes), Counter[str]())
    ready = [item for outcome in outcomes for item in outcome.ready_s]
    worst_s, after = max(ready, default=(0, "nothing"))
    print(f"{faults.total()} faults: {', '.join(f'{count} {fault}' for fault, count in faults.most_common())}")
    print(f"{total('setpoint_writes')} setpoint writes, {total('writes_at_a_limit')} of them at an end of the range")
    ridden = sum((outcome.ridden_through for outcome in outcomes), Counter[str]())
    print(f"{ridden.total()} ridden through: {', '.join(f'{count} {fault}' for fault, count in ridden.most_common())}")
    print(f"{total('engagements')} engagements\n")
    print(f"writes outside limits:                   {total('outside_limits')}")
    print(f"setpoint writes with no journal record:  {total('unrecorded')}")
    print(f"re-engagements with no command:          {total('uncommanded')}")
    print(f"late, resent or after a shed:            {total('out_of_turn')}")
    print(f"other failures, such as a decoy write:   {total('other_failures')}")
    print(f"worst time to ready:                     {worst_s:.1f} s, after {after} (limit {READY_WITHIN_S} s)")
    if ready:
        print(f"median time to ready:                    {statistics.median(seconds for seconds, _ in ready):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--lanes", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults and their lengths, but not the races")
    options = parser.parse_args()
    if not 1 <= options.lanes <= options.faults:
        parser.error("give at least one lane, and at least one fault for each")

    folder, started = Path(tempfile.mkdtemp(prefix="plantgate-soak-")), time.monotonic()
    print(f"{options.faults} faults in {options.lanes} lanes, seed {options.seed}. Logs are in {folder}", flush=True)
    with ProcessPoolExecutor(options.lanes) as pool:
        lanes = [
            pool.submit(
                run_lane,
                folder / f"lane-{lane}",
                len(range(lane, options.faults, options.lanes)),
                1000 * options.seed + lane,
                secure=lane % 2 == 1,
            )
            for lane in range(options.lanes)
        ]
        outcomes = [lane.result() for lane in lanes]
    print(f"Done in {(time.monotonic() - started) / 60:.1f} min.\n")
    show(outcomes)
    if failures := [f"lane {at}: {failure}" for at, outcome in enumerate(outcomes) for failure in outcome.failures]:
        sys.exit("\n".join(["\nFAILED", *failures]))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
