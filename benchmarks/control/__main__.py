"""Each policy is made from a noisy step test by the documented commands, and scored on the true plant.

    python -m benchmarks.control [PLANT...] [--peers DIR]

`peers.py` fills DIR. Needs the package tclab.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks.control.best_pi import best_pi
from benchmarks.control.heater_lab import HeaterLab

from plantgate.demo.starter import EXAMPLES
from plantgate.design.evaluate.comparison import Comparison, run_all
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.mpc.controller import mpc_policy
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.gym import LoopEnv
from plantgate.design.twins.loading import open_twin
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Policy, Question
from plantgate_sim.plants import TWINS
from plantgate_sim.step_test import step_test

PLANTS = ("reactor", "heaters", "column", "level", "dead-time")
TRIALS, SEED = 20, 2024  # no command draws scenarios from this seed
MISMATCHES = ((0.75, 1.0), (1.25, 1.0), (1.0, 0.8), (1.0, 1.2))  # gain and dead time


def plantgate(*arguments: object) -> float:
    """Runs a command on one core, and gives its CPU time. A policy that does not beat the PI is scored all the same."""
    before, threads = os.times(), {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "plantgate", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    return sum(os.times()[2:4]) - sum(before[2:4])


def against_rivals(plant: str, folder: Path) -> tuple[float, str]:
    """The IAE as a share of the best PI's, and the table's row."""
    site, test, model = EXAMPLES / plant / "site.toml", folder / "steps.csv", folder / "model.toml"
    twin_type = HeaterLab if plant == "heaters" else TWINS[plant]
    test.write_text("\n".join(step_test(plant, twin_type=twin_type)), encoding="utf-8")
    roles = {"--setpoints": twin_type.outputs, "--loads": twin_type.loads, "--measurements": twin_type.inputs}
    columns = [f"{role}={','.join(signal.name for signal in signals)}" for role, signals in roles.items() if signals]
    cpu_s = plantgate("identify", test, *columns, "--out", model)
    cpu_s += plantgate("policy", "train", "--site", site, "--plant", model, "--out", folder / "learned")

    true, modelled = (ScenarioSource(bind(twin, read_loop(site))) for twin in (TWINS[plant](), open_twin(str(model))))
    trials = true.draw(TRIALS, SEED, gain=1, dead_time=1)
    policies = {"learned": load_policy(folder / "learned"), "PI": best_pi(true, trials), "MPC": mpc_policy(modelled)}
    if plant == "heaters":
        true.binding = replace(true.binding, twin=HeaterLab())
    comparison = run_all(true, policies, [trials.pick(index) for index in range(TRIALS)])
    iae, travel = (
        {
            name: np.mean([true.objective.in_steps(getattr(each, term)) for each in comparison.terms(name)])
            for name in policies
        }
        for term in ("error", "travel")
    )
    shares = [figure["learned"] / figure[rival] for rival in ("PI", "MPC") for figure in (iae, travel)]
    stopped = sum(trace.held + bool(trace.trip) for trace in comparison.traces["learned"])
    cells = [*(f"{share:.2f}" for share in shares), f"{lasting_error(comparison):.2%}", str(stopped), f"{cpu_s:.0f}"]
    return shares[0], f"| {plant} | {' | '.join(cells)} |"


def lasting_error(comparison: Comparison) -> float:
    """In usual steps, the largest error late in a long stage with no noise. An offset and a cycle both leave one."""
    source, worst = comparison.source, 0.0
    sizes = [source.objective.steps[name] for name in source.objective.targets]
    for gain, dead_time in MISMATCHES if source.binding.twin.dead_time_s else MISMATCHES[:2]:
        batch = source.draw(4, SEED, gain=gain, dead_time=dead_time)
        batch = replace(batch, noise=False, stage_s=4 * batch.stage_s)
        for index in range(4):
            errors = np.abs(run_trial(comparison.benches["learned"], batch.pick(index)).errors[1:]) / sizes
            worst = max(worst, errors.reshape(len(batch.stages), 4, -1)[:, -1].max())
    return worst


def against_peers(plant: str, peers: Path, folder: Path) -> str:
    """On the peers' own ground: the episodes and the reward of the environment that they were trained on."""
    site = EXAMPLES / plant / "site.toml"
    cpu_s = plantgate("policy", "train", "--site", site, "--plant", plant, "--out", folder / "direct")
    cells = [f"{episode_cost(plant, load_policy(folder / 'direct')):.2f} in {cpu_s:.0f} s"]
    for peer in (peers / "SAC", peers / "PPO"):
        cpu_s = float(peer.with_suffix(".cpu_s").read_text(encoding="utf-8"))
        cells.append(f"{episode_cost(plant, load_policy(peer)):.2f} in {cpu_s:.0f} s")
    return f"| {plant} | {' | '.join(cells)} |"


def episode_cost(plant: str, policy: Policy, episodes: int = 40) -> float:
    env, total = LoopEnv(EXAMPLES / plant / "site.toml", plant), 0.0
    largest = np.array([output.max_move for output in env.binding.loop.spec.outputs.values()])
    for episode in range(episodes):
        env.reset(seed=SEED + episode)
        memory, ended = None, False
        while not ended:
            question = env.loop.next_question()
            (answer,) = policy.ask([Question(question.samples if question else (), memory)])
            _, reward, tripped, timed_out, _ = env.step(np.float32(np.array(answer.actions or 0.0) / largest))
            memory, ended, total = answer.memory, tripped or timed_out, total - reward
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--peers", type=Path)
    arguments, shares, peer_rows = parser.parse_args(), [], []
    print("| Plant | IAE / PI | Travel / PI | IAE / MPC | Travel / MPC | Lasting error | Holds and trips | CPU (s) |")
    print("|---" * 8 + "|")
    for plant in arguments.plants:
        with tempfile.TemporaryDirectory() as folder:
            share, row = against_rivals(plant, Path(folder))
            shares.append(share)
            print(row, flush=True)
            if arguments.peers and (arguments.peers / plant).is_dir():
                peer_rows.append(against_peers(plant, arguments.peers / plant, Path(folder)))
    print(f"\nIAE against the best PI, as a geometric mean: {statistics.geometric_mean(shares):.2f}")
    if peer_rows:
        print("\n| Cost of an episode | `policy train` | SAC | PPO |\n|---|---|---|---|", *peer_rows, sep="\n")


if __name__ == "__main__":
    main()
