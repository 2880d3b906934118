"""A path's lags as a difference equation, exact for a source that is held through each period."""

import cmath
import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_DISTINCT = 1e-5  # equal lags are set this far apart, so that one formula serves


def time_constants(lags_s: tuple[float, ...], damping: float | None) -> list[complex]:
    """A damped pair is two complex ones."""
    if damping:
        turn = complex(damping, math.sqrt(1 - damping**2))
        return [lags_s[0] * turn, lags_s[0] * turn.conjugate()]
    if len(lags_s) == 2 and math.isclose(*lags_s, rel_tol=_DISTINCT):
        return [lags_s[0] * (1 + _DISTINCT), lags_s[0] * (1 - _DISTINCT)]
    return list(lags_s)


def sampled(lags: list[complex], lead_s: float, integrates: bool, period_s: float) -> tuple[list[float], list[float]]:
    """(past, taps) of z[k] = Σ past[i] · z[k-1-i] + Σ taps[i] · u[k-1-i], for a gain of 1.

    For a path that integrates, z is only what the lags add to a pure integrator, so that paths can share one.
    """
    if not lags:
        return [], [0.0 if integrates else 1.0]
    # The step response is Σ size · (1 - pole ** k).
    sizes = [(lag - lead_s) / (lag - sum(lags[:i] + lags[i + 1 :])) for i, lag in enumerate(lags)]
    if integrates:
        sizes = [-size * lag for size, lag in zip(sizes, lags, strict=True)]
    poles = [cmath.exp(-period_s / lag) for lag in lags]
    first = [size * (1 - pole) for size, pole in zip(sizes, poles, strict=True)]
    if len(lags) == 1:
        jump = 0 if integrates else lead_s / lags[0].real  # with no second lag, a lead passes part of a step at once
        return [poles[0].real], [first[0].real + jump, -jump * poles[0].real][: 2 if jump else 1]
    past = [poles[0] + poles[1], -poles[0] * poles[1]]
    taps = [first[0] + first[1], -first[0] * poles[1] - first[1] * poles[0]]
    return [weight.real for weight in past], [weight.real for weight in taps]
