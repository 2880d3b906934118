"""Trains the policy that tunes the simulated pump's PI controller, by Q-learning. Usage: python train.py DIR"""

import sys
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from plantgate_policies.manifest import FORMAT, parse_manifest
from plantgate_policies.saving import require_vacant, save_policy
from plantgate_policies.table_file import write_table
from plantgate_policies.training import Schedule, learn
from plantgate_sim.pump_pi import PumpPI

SEED = 0
SCHEDULE = Schedule(4_000_000, 20, lambda done: max(0.2, 1 - 2 * done), lambda done, visits: visits**-0.8)
DOCUMENT: dict[str, Any] = {
    "format": FORMAT,
    "kind": "qtable",
    "file": "q.txt",
    "interval_s": 1,
    "origin": f"train.py of the pump-pi example, seed {SEED}, {SCHEDULE.steps} steps",
    "discount": 0.7,
    "reward": {"absolute": {"error": 1}},
    "observations": [
        {
            "name": "error",
            "input": "pressure",
            "minus": "target",
            "unit": "kPa",
            "edges": [-8, -3, -1.5, -0.7, 0.7, 1.5, 3, 8],
        },
        {"name": "target", "input": "target", "unit": "kPa", "edges": [10, 20, 30]},
    ],
    "actions": [
        {"output": "kp", "unit": "Hz/kPa", "type": "absolute", "values": [0, 0.2]},
        {"output": "ki", "unit": "Hz/kPa/s", "type": "absolute", "values": [0.1, 0.3, 0.5, 0.7, 1.0, 1.3]},
    ],
}


class TunedPump:
    """Each episode is one change of target, at any moment between two decisions."""

    def reset(self, random: Random) -> Sequence[float]:
        self._pump = pump = PumpPI({"kp": 0, "ki": 0.1}, seed=int(1e9 * random.random()))
        pump.targets["pressure"] = 3 + 35 * random.random()
        pump.settle()
        pump.advance(random.random())  # the controller's clock is not the gateway's
        pump.targets["pressure"] = 3 + 35 * random.random()
        return self._after(random.random())

    def step(self, moves: Sequence[float], random: Random) -> Sequence[float]:
        self._pump.set_setpoints({"kp": moves[0], "ki": moves[1]})
        return self._after(DOCUMENT["interval_s"])

    def _after(self, duration_s: float) -> Sequence[float]:
        self._pump.advance(duration_s)
        target = self._pump.targets["pressure"]
        return self._pump.measure()["pressure"] - target, target


def main(folder: Path) -> None:
    require_vacant(folder)
    # `learn` hands each action to the pump as it is. It asks for deltas only to charge for moves, and these are free.
    as_deltas = DOCUMENT | {"actions": [action | {"type": "delta"} for action in DOCUMENT["actions"]]}
    q = learn(parse_manifest(folder, as_deltas), TunedPump(), SCHEDULE, SEED)
    print(save_policy(folder, DOCUMENT, {DOCUMENT["file"]: write_table(q)}).digest)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
