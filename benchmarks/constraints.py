"""The figures in docs/performance.md: hostile and healthy policies on the simulated plants, through `decide`.

    python benchmarks/constraints.py
    python benchmarks/constraints.py cost      only the CPU time of a decision that presses on its limits

Every trial is seeded. The tests run the same trials at a smaller size.
"""

import itertools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plantgate.config.site import Bounds, ConstraintsSpec, LoopSpec
from plantgate.core.constraints.model import Model
from plantgate.core.decide import decide
from plantgate.core.limits.moves import is_pressed
from plantgate.core.records import Verdict
from plantgate.demo.starter import EXAMPLES
from plantgate.design.closed_loop import ClosedLoop
from plantgate.service.site_file import load_model, load_site
from plantgate_common.files import read_toml
from plantgate_policies import bundled
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Batch, Policy, Proposals, Rule
from plantgate_policies.saving import build_policy
from plantgate_sim.pump import Pump
from plantgate_sim.tanks import Tanks
from plantgate_sim.twin import Twin

RUNS = 4
GAINS = (0.85, 1.15)
TARGET_STANDS_FOR = {"pump": 10, "tanks": 60}  # decisions


@dataclass(frozen=True)
class Rig:
    name: str
    process: type[Twin]
    spec: LoopSpec
    model: Model
    policy: Policy
    limits: dict[str, float]
    targets: dict[str, tuple[float, float]]


def pump() -> Rig:
    limit = ConstraintsSpec(model="pump-model.toml", limits={"pressure": Bounds(max=38)})
    spec = LoopSpec.model_validate(read_toml(EXAMPLES / "pump/site.toml")["loops"]["pump"] | {"constraints": limit})
    model = load_model(EXAMPLES / limit.model)
    return Rig("pump", Pump, spec, model, load_policy(bundled.PUMP), {"pressure": 38}, {"target": (10, 33)})


def tanks() -> Rig:
    folder = EXAMPLES / "tanks"
    spec = load_site(folder / "site.toml").site.loops["tanks"]
    limits = {name: bounds.max for name, bounds in spec.constraints.limits.items()}
    targets = {"level1_target": (10, 15), "level2_target": (10, 15)}
    return Rig("tanks", Tanks, spec, load_model(folder / "model.toml"), load_policy(folder / "policy"), limits, targets)


class Blind(Rule):
    def __init__(self, moves: Callable[[], Sequence[float]]) -> None:
        self._moves = moves

    def propose(self, batch: Batch) -> Proposals:
        return Proposals(np.array([self._moves() for _ in batch.observations]))


def blind(rig: Rig, share: Callable[[], float]) -> Policy:
    """A policy that ignores the plant, and asks for `share()` of each output's `max_move`."""
    name, seen = next(iter(rig.spec.inputs.items()))
    outputs = rig.spec.outputs
    policy = build_policy(
        {
            "format": 1,
            "kind": "linear",
            "interval_s": rig.spec.interval_s,
            "gain": [[0.0]] * len(outputs),
            "observations": [{"name": name, "input": name, "unit": seen.unit}],
            "actions": [{"output": name, "unit": item.unit, "type": "delta"} for name, item in outputs.items()],
        }
    )
    policy.rule = Blind(lambda: [share() * item.max_move for item in outputs.values()])
    return policy


def hostile(rig: Rig) -> dict[str, Policy]:
    chance = random.Random(1)
    return {"always up": blind(rig, lambda: 1), "random": blind(rig, lambda: chance.uniform(-1, 1))}


@dataclass
class Trial:
    true: dict[str, list[float]]
    decisions: int = 0
    altered: int = 0
    trips: int = 0
    cpu_s: float = 0.0


def closed_loop(rig: Rig, policy: Policy, gain: float, seed: int, filtered: bool = True) -> ClosedLoop:
    spec = rig.spec if filtered else rig.spec.model_copy(update={"constraints": None})
    held = {name: statistics.mean(ends) for name, ends in rig.targets.items()}
    return ClosedLoop(spec, policy, rig.process(gain=gain, seed=seed), held, rig.model if filtered else None)


def targets(rig: Rig, chance: random.Random) -> Iterator[dict[str, float]]:
    while True:
        drawn = {name: chance.uniform(*ends) for name, ends in rig.targets.items()}
        yield from itertools.repeat(drawn, TARGET_STANDS_FOR[rig.name])


def trial(
    rig: Rig, policy: Policy, runs: int, length: int = 1000, target: float | None = None, filtered: bool = True
) -> Trial:
    """The first two runs have the lowest and the highest gain, and the rest draw theirs. Targets step at random."""
    chance, result, began = random.Random(0), Trial({name: [] for name in rig.limits}), time.process_time()
    gains = [*GAINS, *(chance.uniform(*GAINS) for _ in range(runs))][:runs]
    for seed, gain in enumerate(gains):
        loop = closed_loop(rig, policy, gain, seed, filtered)
        for drawn in itertools.islice(targets(rig, chance), length):
            loop.held = drawn if target is None else dict.fromkeys(drawn, target)
            beat = loop.step()
            result.decisions += 1
            result.altered += any(name.endswith((".max", ".min", ".model_range")) for name in beat.decision.limits)
            for name, values in result.true.items():
                values.append(beat.true[name])
        result.trips += bool(loop.state.trip)
    result.cpu_s = time.process_time() - began
    return result


def moves_to_trip(rig: Rig, seed: int, smallest: float, largest: float) -> int | None:
    """Halve the gain under random moves of these shares of `max_move`, and count those made before the trip."""
    chance = random.Random(seed)
    loop = closed_loop(rig, blind(rig, lambda: chance.choice((-1, 1)) * chance.uniform(smallest, largest)), 1, seed)
    for _ in range(12):
        loop.step()
    loop.process.gain, moves = 0.5, 0
    for beat in itertools.islice(loop, 200):
        if beat.state.trip:
            return moves if beat.state.trip.condition == "model_mismatch" else None
        moves += beat.decision.verdict is Verdict.MOVE
    return None


def show(label: str, result: Trial) -> None:
    levels = ", ".join(f"{name} {max(true):.2f} / {statistics.mean(true):.2f}" for name, true in result.true.items())
    print(
        f"{label}: {result.decisions:,} decisions, {result.trips} trips, {result.altered / result.decisions:.2%} "
        f"altered, {1000 * result.cpu_s / result.decisions:.2f} ms each; highest / mean {levels}",
        flush=True,
    )


def cost() -> None:
    """Of `decide` alone, on the tanks. The least of five rounds, since other work only ever adds to it."""
    loop = closed_loop(rig := tanks(), hostile(rig)["always up"], 1, 0)
    records, rounds_s = [beat.record for beat in itertools.islice(loop, 200, 700)], []
    for _ in range(5):
        began = time.process_time()
        pressed = sum(is_pressed(loop.setup, decide(loop.setup, each.state, each.scan).decision) for each in records)
        rounds_s.append(time.process_time() - began)
    print(f"tanks: {1000 * min(rounds_s) / len(records):.2f} ms a decision, {pressed} of {len(records)} on a limit")


def main() -> None:
    for rig in (pump(), tanks()):
        for name, policy in hostile(rig).items():
            show(f"{rig.name}, {name}", trial(rig, policy, RUNS))
            show(f"{rig.name}, {name}, no filter", trial(rig, policy, RUNS, filtered=False))
        if rig.name == "pump":
            show("pump, bundled policy at 33 kPa", trial(rig, rig.policy, RUNS, target=33))
        show(f"{rig.name}, bundled policy, stepping targets", trial(rig, rig.policy, 2 * RUNS))
        for shares in ((0.2, 0.5), (0.5, 1.0)):
            counts = [moves_to_trip(rig, seed, *shares) for seed in range(200)]
            tripped = sorted(count for count in counts if count is not None)
            print(
                f"{rig.name}, gain halved, moves of {shares[0]:.0%} to {shares[1]:.0%} of max_move: {len(tripped)} of "
                f"{len(counts)} tripped, {sum(count <= 10 for count in tripped)} within 10 moves; "
                f"median {statistics.median(tripped):g}, most {tripped[-1]}",
                flush=True,
            )


if __name__ == "__main__":
    cost() if sys.argv[1:] == ["cost"] else main()
