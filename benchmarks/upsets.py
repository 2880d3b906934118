"""The figures in docs/constraints.md for the filter alone: a policy that never moves, and a step in a load.

    python benchmarks/upsets.py [SEEDS]

Each model is identified, on default settings, from a noisy step test of its own seed. The loop runs through `decide`.
"""

import itertools
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from plantgate.config.site import LoopSpec
from plantgate.core.constraints.model import Model
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.identify.fit import identify
from plantgate.design.identify.historian import Spelling, read_historian
from plantgate_policies.saving import build_policy
from plantgate_sim.plants import TWINS
from plantgate_sim.step_test import step_test

DECISIONS = 200


class Upset(NamedTuple):
    plant: str
    limited: str
    limit: float
    load: float
    max_move: float
    measured: bool
    at: int = 20  # decisions after the start


@cache
def identified(plant: str, limited: str, measured: bool, seed: int) -> Model:
    twin = TWINS[plant]
    loads = {signal.name: signal.name for signal in twin.loads if measured}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "steps.csv")).write_text("\n".join(step_test(plant, seed)))
        inputs = {signal.name: signal.name for signal in twin.outputs}
        recording = read_historian(path, inputs, {limited: limited} | loads, Spelling())
    return identify(replace(recording, loads=tuple(loads))).model


def highest(upset: Upset, seed: int = 0) -> tuple[float, str]:
    """The highest true value, and the trip if there was one."""
    twin = TWINS[upset.plant](seed=seed + 100)
    (output,), (load,), first = twin.outputs, twin.loads, twin.inputs[0]
    spec = {
        "plant": "twin",
        "policy": "stay",
        "interval_s": twin.interval_s,
        "inputs": {
            signal.name: {"node": f"s={signal.name}", "unit": signal.unit, "valid": [signal.low - 9, signal.high + 9]}
            for signal in (*twin.inputs, load)
        },
        "outputs": {
            output.name: {
                "node": "s=SP",
                "readback": "s=Working",
                "unit": output.unit,
                "range": [output.low, output.high],
                "max_move": upset.max_move,
            }
        },
        "handshake": "none",
        "constraints": {"model": "model.toml", "limits": {upset.limited: {"max": upset.limit}}},
    }
    stay = {
        "format": 1,
        "kind": "linear",
        "interval_s": twin.interval_s,
        "gain": [[0.0]],
        "observations": [{"name": first.name, "input": first.name, "unit": first.unit}],
        "actions": [{"output": output.name, "unit": output.unit, "type": "delta"}],
    }
    model = identified(upset.plant, upset.limited, upset.measured, seed)
    loop, values = ClosedLoop(LoopSpec.model_validate(spec), build_policy(stay), twin, {}, model), []
    for decision in range(DECISIONS):
        loop.scan()
        if decision == upset.at:  # the worst moment: a whole interval passes before the next reading
            twin.set_loads({load.name: upset.load})
        for _ in range(4):
            loop.wait(twin.interval_s / 4)
            values.append(twin.true_values()[upset.limited])
    trip = loop.state.authority.trip
    return max(values), trip.message if trip else ""


def main(seeds: int = 4) -> None:
    reactor = itertools.product(["reactor"], ["temperature"], [329], [356, 358], [7, 2, 1], [True, False], [0, 20])
    level = itertools.product(["level"], ["level"], [80], [72], [10, 1], [True, False])
    for upset in itertools.starmap(Upset, [*reactor, *level]):
        values, trips = zip(*(highest(upset, seed) for seed in range(seeds)), strict=True)
        print(f"{upset}: highest {max(values):.2f}, {sum(map(bool, trips))} trips {max(trips)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
