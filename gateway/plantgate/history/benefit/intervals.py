"""Confidence intervals from pairs of periods.

Readings that are near in time are alike, so they are not counted as separate evidence: a pair of periods counts once.
Its two periods share most of a drift or a daily cycle. Chance chose their order, so what they do not share favours
neither, and does not carry from one pair to the next.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from plantgate.history.benefit.periods import Floats

# The chance that any interval misses, whenever anybody looks, is 5% at most. Most of that is kept for the planned end.
_RISK_AT_THE_END, _RISK_BEFORE = 0.04, 0.01
LEAST_PAIRS = 3
LEAST_CHANGE = 0.05  # of the rival's score: a smaller change is not worth planning a trial for
_POWER = 0.8


class Estimate(NamedTuple):
    """One measure. A change is the active policy's score minus its rival's, so a negative one is a gain."""

    ours: float
    theirs: float
    interval: tuple[float, float] | None = None  # of the change; None with too few pairs
    relative: tuple[float, float] | None = None  # the same as a share of the rival's score, if that is clear of 0
    pairs_needed: int | None = None  # to show a change of this size; None if there is nothing to go by

    @property
    def change(self) -> float:
        return self.ours - self.theirs

    @property
    def share(self) -> float | None:
        return self.change / abs(self.theirs) if self.relative else None

    @property
    def shown(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


def estimate(ours: Floats, theirs: Floats, planned_pairs: int, *, finished: bool) -> list[Estimate]:
    """Rows are pairs, and columns are measures.

    Whoever ends a trial early, or looks at a running one, may choose a good moment. So each pair before the last has
    an equal part of a small risk, and its intervals are wider.
    """
    pairs, measures = ours.shape
    risk = _RISK_AT_THE_END if finished else _RISK_BEFORE / max(1, planned_pairs - LEAST_PAIRS)
    if pairs < LEAST_PAIRS:
        return [Estimate(float(a.mean()), float(b.mean())) for a, b in zip(ours.T, theirs.T, strict=True)]
    return [_one(a, b, risk / measures, _RISK_AT_THE_END / measures) for a, b in zip(ours.T, theirs.T, strict=True)]


def _one(ours: Floats, theirs: Floats, risk: float, risk_at_the_end: float) -> Estimate:
    from scipy.special import stdtrit  # a gateway that runs no trial never loads it

    pairs, changes = len(ours), ours - theirs
    change, base, t = float(changes.mean()), float(theirs.mean()), float(stdtrit(pairs - 1, 1 - risk / 2))
    covariance = np.cov(changes, math.copysign(1, base) * theirs)
    spread = math.sqrt(covariance[0, 0])
    doubt = max(t * spread / math.sqrt(pairs), 1e-9 * abs(base))  # rounding is no difference
    relative = _fieller(change, abs(base), covariance * t * t / pairs)
    if relative and base > 0 and ours.min() >= 0:  # what cannot be negative cannot fall by more than all of it
        relative = max(-1, relative[0]), relative[1]
    return Estimate(
        float(ours.mean()),
        base,
        (change - doubt, change + doubt),
        relative,
        _pairs_needed(max(abs(change), LEAST_CHANGE * abs(base)), spread, risk_at_the_end),
    )


def _fieller(change: float, base: float, doubt: Floats) -> tuple[float, float] | None:
    """Fieller's interval for a ratio of two means: each ratio r for which `change - r * base` may be 0."""
    a, b, c = base * base - doubt[1, 1], change * base - doubt[0, 1], change * change - doubt[0, 0]
    if a <= 0:
        return None
    root = math.sqrt(max(0, b * b - a * c))
    return float((b - root) / a), float((b + root) / a)


def _pairs_needed(size: float, spread: float, risk: float) -> int | None:
    """For a fresh trial to show a change of this size four times in five, with Guenther's allowance for Student's t."""
    if not spread or not size:
        return None
    z = NormalDist().inv_cdf(1 - risk / 2)
    return max(LEAST_PAIRS, math.ceil(((z + NormalDist().inv_cdf(_POWER)) * spread / size) ** 2 + z * z / 2))
