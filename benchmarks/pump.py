"""For docs/performance.md: the paper's three agents, the bundled policy and the best PI controller.

    python benchmarks/pump.py

Every run is seeded, and goes through `decide`. The tests run the same comparison at a smaller size.

The agents are trained by Table 5 of Nian, Liu and Huang (2020). Its targets, drawn from N(30, 5), leave 91 of the 205
rows of a two-state table untrained, so those agents hold and then trip at targets up to 10 kPa. The last column is our
reading of the paper's Table 6. That was measured on a real rig, so the two should not be compared closely.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from plantgate.design.evaluate.bench import make_bench
from plantgate.design.evaluate.scores import Evaluation, ScoringPlan, evaluate
from plantgate.design.train.pump import train_pump
from plantgate_policies import bundled
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy

PLAN = ScoringPlan(targets=range(3, 41), start_error=5.5, duration_s=300, gains=[1], seeds=range(10))
SEARCH = replace(PLAN, seeds=range(1))
QUIET = replace(PLAN, seeds=range(1), noise=False)
KP, KI = (-0.1, -0.05, 0, 0.05, 0.1, 0.2, 0.4), [step / 20 for step in range(6, 23)]
BUNDLED = "Bundled policy"


def pi(kp: float, ki: float) -> Policy:
    error = {"name": "error", "input": "pressure", "minus": "target", "unit": "kPa"}
    move = {"output": "speed", "unit": "Hz", "type": "delta", "clip": [-10, 10]}
    gains = {"kp": -kp, "ki": -ki}  # a pressure above its target calls for less speed
    return build_policy(
        {"format": 1, "kind": "pid", "interval_s": 5, **gains, "observations": [error], "actions": [move]}
    )


def greedy(policy: Policy) -> Policy:
    table = policy.manifest.file
    document = {**policy.document, "selection": "greedy", "known_answers": None}
    return build_policy(document, {table: (policy.folder / table).read_bytes()})


def compare(policies: Mapping[str, Policy], plan: ScoringPlan) -> Evaluation:
    return evaluate({name: make_bench(policy) for name, policy in policies.items()}, plan)


def best_pi(pairs: Iterable[tuple[float, float]], plan: ScoringPlan) -> tuple[float, float]:
    pairs = list(pairs)
    evaluation = compare({str(pair): pi(*pair) for pair in pairs}, plan)
    return min(pairs, key=lambda pair: evaluation.score(str(pair)).iae)


def paper_agents() -> dict[str, Policy]:
    document, files = train_pump("paper-two-state")
    return {
        "Paper: one state": build_policy(*train_pump("paper-one-state")),
        "Paper: two states": build_policy(document, files),
        "Paper: two states, interpolated": build_policy(document | {"selection": "interpolated"}, files),
    }


def papers_measure(evaluation: Evaluation, name: str, target: float) -> float:
    """What Table 6 calls MSE: the root of the summed squared errors at the first 51 decisions."""
    traces = next(traces for case, traces in evaluation.traces[name].items() if case.target == target)
    return float(np.mean([np.linalg.norm(trace.errors[:255:5]) for trace in traces]))


def table(policies: Mapping[str, Policy], baseline: str) -> Iterator[str]:
    noisy, quiet = compare(policies, PLAN), compare(policies, QUIET)
    yield "| Policy | IAE (kPa·s) | Against the PI | Offset, no noise (kPa) | Overshoot (kPa) | Travel (Hz) | Trips | Paper's measure at 35 and 5 kPa |"  # noqa: E501
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for name in policies:
        score, high, low = noisy.score(name), papers_measure(noisy, name, 35), papers_measure(noisy, name, 5)
        yield (
            f"| {name} | {score.iae:.1f} | {score.iae / noisy.score(baseline).iae - 1:+.0%} "
            f"| {quiet.score(name).offset:.2f} | {score.overshoot:.2f} | {score.travel[0]:.1f} "
            f"| {score.trips.total()} | {high:.1f}, {low:.1f} |"
        )


def main() -> None:
    kp, ki = best_pi(product(KP, KI), SEARCH)
    policy, baseline = load_policy(bundled.PUMP), f"Best PI: kp {kp:g}, ki {ki:g} Hz/kPa"
    policies = paper_agents() | {f"{BUNDLED}, greedy": greedy(policy), BUNDLED: policy, baseline: pi(kp, ki)}
    print(*table(policies, baseline), sep="\n")


if __name__ == "__main__":
    main()
