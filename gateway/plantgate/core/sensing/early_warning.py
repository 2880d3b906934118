"""Early warning: the plant keeps doing worse than the policy expects, by more than is usual for this loop.

The surprise of one step is its temporal-difference error, `reward + discount * value now - value before`. A policy
that fits its plant is surprised now and then. The evidence adds up only what lies beyond the loop's usual spread, and
no step counts for much, so that it takes many bad steps close together to warn. A warning never trips.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

LEARNING_STEPS = 100  # before any is judged
MEMORY_STEPS = 2000
SETTLING_STEPS = 3  # not judged after a target changes: the policy's value does not foresee the operator
TARGET_JUMP = 4.0  # times the targets' usual movement, since a cascade moves its target all the time
ALLOWANCE = 2.0  # in spreads
MOST_EVIDENCE_A_STEP = 3.0
EVIDENCE_TO_WARN = 30.0
FADING = 0.25  # a decision, while the policy does not steer: a warning outlives a trip, but not for ever

WARNING = (
    "The plant keeps doing worse than the policy expects, and by more than is usual for this loop. "
    "Check the equipment, and that the target can be reached."
)


class Surprise(Struct, frozen=True):
    at: float = 0.0
    value: float | None = None
    targets: tuple[float, ...] = ()
    target_movement: float = 0.0
    settling: int = 0
    steps: int = 0  # that `usual` and `spread` rest on
    usual: float = 0.0
    spread: float = 0.0
    evidence: float = 0.0
    warning: str = ""


def after_decision(
    before: Surprise,
    *,
    steering: bool,
    now: float,
    interval_s: float,
    value: float | None,
    reward: float | None,
    discount: float,
    targets: tuple[float, ...],
) -> Surprise:
    """`steering`: the move since the last decision was the policy's own. Other steps say nothing about its fit."""
    moved = math.dist(targets, before.targets) if len(targets) == len(before.targets) else 0.0
    moved = moved if math.isfinite(moved) else 0.0
    jumped = moved > TARGET_JUMP * before.target_movement
    after = replace(
        before,
        at=now,
        value=value,
        targets=targets,
        target_movement=before.target_movement + (moved - before.target_movement) / LEARNING_STEPS,
        settling=SETTLING_STEPS if jumped else max(before.settling - 1, 0),
    )
    if not steering:
        evidence = max(after.evidence - FADING, 0.0)
        return replace(after, evidence=evidence, warning=after.warning if evidence else "")
    on_time = now - before.at < 1.5 * interval_s
    if not on_time or after.settling or before.value is None or value is None or reward is None:
        return after
    surprise = reward + discount * value - before.value
    return _weigh(after, surprise, (1 - discount) * abs(value)) if math.isfinite(surprise) else after


def _weigh(state: Surprise, surprise: float, expected_cost: float) -> Surprise:
    departure, evidence, warning = surprise - state.usual, 0.0, ""
    # With no noise the spread falls to nothing, and the least rounding error would be many spreads.
    spread = max(state.spread, expected_cost, 1e-9)
    if state.steps >= LEARNING_STEPS:
        evidence = state.evidence + min(-departure / spread - ALLOWANCE, MOST_EVIDENCE_A_STEP)
        evidence = min(max(evidence, 0.0), 2 * EVIDENCE_TO_WARN)
        warning = WARNING if evidence > (0 if state.warning else EVIDENCE_TO_WARN) else ""
    if evidence:  # what is under suspicion must not become the usual
        return replace(state, evidence=evidence, warning=warning)
    steps = min(state.steps + 1, MEMORY_STEPS)
    usual, spread = state.usual + departure / steps, state.spread + (abs(departure) - state.spread) / steps
    return replace(state, steps=steps, usual=usual, spread=spread, evidence=0.0, warning="")
