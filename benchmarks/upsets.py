"""The figures in docs/performance.md for the filter alone: a blind policy, and a step in a load.

    python benchmarks/upsets.py [SEEDS]

Each model is identified, on default settings, from a noisy step test of its own seed. The loop runs through `decide`.
"At best" is the lowest peak that any moves from the first reading after the step could have given.
"""

import copy
import itertools
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plantgate.config.site import LoopSpec
from plantgate.core.constraints.model import Model
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.identify.fit import identify
from plantgate.design.identify.historian import Spelling, read_historian
from plantgate_policies.saving import build_policy
from plantgate_sim.plants import TWINS
from plantgate_sim.step_test import step_test
from plantgate_sim.twin import Twin

DECISIONS = 200


class Upset(NamedTuple):
    plant: str
    limited: str
    limit: float
    load: float
    max_move: float
    measured: bool
    at: int = 20  # decisions after the start
    push: float = 0.0  # the move that the policy asks for at every decision
    again: bool = False  # the load goes back and then steps a second time, and only that time counts
    stated: float = 0.0  # the `step` that an engineer has given the load in the model


class Peak(NamedTuple):
    highest: float
    trip: str
    stepped: Twin  # as it was when the load stepped


@cache
def identified(plant: str, limited: str, measured: bool, seed: int) -> Model:
    twin = TWINS[plant]
    loads = {signal.name: signal.name for signal in twin.loads if measured}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "steps.csv")).write_text("\n".join(step_test(plant, seed)))
        inputs = {signal.name: signal.name for signal in twin.outputs}
        recording = read_historian(path, inputs, {limited: limited} | loads, Spelling())
    return identify(replace(recording, loads=tuple(loads))).model


def highest(upset: Upset, seed: int = 0) -> Peak:
    """Of the true value."""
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
        "actions": [{"output": output.name, "unit": output.unit, "type": "delta", "u0": upset.push}],
    }
    model = identified(upset.plant, upset.limited, upset.measured, seed)
    if upset.stated:
        loads = {name: each.model_copy(update={"step": upset.stated}) for name, each in model.loads.items()}
        model = model.model_copy(update={"loads": loads})
    loop, values = ClosedLoop(LoopSpec.model_validate(spec), build_policy(stay), twin, {}, model), []
    steps = {upset.at: upset.load}
    if upset.again:
        steps |= {upset.at + 30: twin.nominal_loads[load.name], upset.at + 60: upset.load}
    for decision in range(DECISIONS):
        loop.scan()
        if decision in steps:  # the worst moment: a whole interval passes before the next reading
            twin.set_loads({load.name: steps[decision]})
            values, stepped = [], copy.deepcopy(twin)
        values += _interval(loop.wait, twin, upset)
    trip = loop.state.authority.trip
    return Peak(max(values), trip.message if trip else "", stepped)


def _interval(wait: Callable[[float], None], twin: Twin, upset: Upset) -> list[float]:
    return [wait(twin.interval_s / 4) or twin.true_values()[upset.limited] for _ in range(4)]


def at_best(stepped: Twin, upset: Upset) -> float:
    """Nothing can act in the first interval. Then every series of four moves is tried, each followed by full ones."""
    (output,), peaks = stepped.outputs, []
    for *first, later in itertools.product(*[(-1, 0, 1)] * 4, (-1, 1)):
        twin, peak = copy.deepcopy(stepped), -np.inf
        for share in (0, *first, *[later] * 25):
            twin.set_setpoints({output.name: output.clamp(twin.setpoints[output.name] + share * upset.max_move)})
            if (peak := max(peak, *_interval(twin.advance, twin, upset))) > min(peaks, default=np.inf):
                break
        peaks.append(peak)
    return min(peaks)


def main(seeds: int = 4) -> None:
    reactor, level = (["reactor"], ["temperature"], [329]), (["level"], ["level"], [80])
    for upset in itertools.starmap(
        Upset,
        [
            *itertools.product(*reactor, [356, 358], [7, 2, 1], [True, False], [0, 20]),
            *itertools.product(*level, [72], [10, 1], [True, False]),
            *itertools.product(*reactor, [351, 358], [2], [True, False], [20], [1]),
            ("reactor", "temperature", 329, 358, 2, True, 20, 1, True),
            ("reactor", "temperature", 329, 358, 2, True, 20, 1, False, 9),
        ],
    ):
        peaks = [highest(upset, seed) for seed in range(seeds)]
        value, trip, stepped = max(peaks, key=lambda peak: peak.highest)
        before, best = stepped.true_values()[upset.limited], at_best(stepped, upset)
        trips = sum(bool(peak.trip) for peak in peaks)
        print(f"{upset}: from {before:.2f} to {value:.2f}, at best {best:.2f}, {trips} trips {trip}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
