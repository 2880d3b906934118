"""A model's future as linear functions of its past, worked out once so that a decision takes a few matrix products."""

import math
from typing import NamedTuple

import numpy as np

from plantgate.core.constraints.dynamics import Array, Dynamics

MIN_HORIZON = 3
MAX_HORIZON = 120  # beyond the dead time
INTEGRATOR_HORIZON = 30  # an integrator never settles, so this is how gently it is brought up to a limit
SETTLED = 0.05


class Responses(NamedTuple):
    """What each output will be, step by step. The first two axes are (step, output)."""

    to_parts: Array
    """The recent parts, newest first."""
    to_constant: Array
    """A constant in each part's equation. The first ones are the outputs' own, where a bias goes."""
    to_past: Array
    """The `powers` of the sources in past periods, newest first."""
    to_held: Array
    """(source, power): the `powers` of sources that are held from now on."""


def responses(dynamics: Dynamics, steps: int) -> Responses:
    count, depth, *terms = dynamics.drive.shape
    companion = dynamics.companion()
    rows = [dynamics.readout @ np.eye(count, len(companion))]
    for _ in range(steps):
        rows.append(rows[-1] @ companion)
    impulse = np.array(rows[:-1])[..., :count]
    # pulses[k, :, i] is the answer at step k to a source that stood for one period, i periods ago.
    pulses = np.tensordot(impulse, dynamics.drive, 1)
    for step in range(1, steps):
        pulses[step, :, :-1] += pulses[step - 1, :, 1:]
    to_past = pulses[:, :, 1:].reshape(steps, dynamics.width, (depth - 1) * math.prod(terms))
    return Responses(np.array(rows[1:]), impulse.cumsum(axis=0), to_past, pulses[:, :, 0].cumsum(axis=0))


def settling_steps(dynamics: Dynamics) -> int:
    """The steps after which every output has made all but 5% of its response to a step in any source."""
    dead = math.ceil(dynamics.dead_time_s.max() / dynamics.period_s)
    to_held = responses(dynamics, dead + MAX_HORIZON).to_held
    ramps = dynamics.integrating
    to_held[:, ramps] = np.diff(to_held[:, ramps], axis=0, prepend=0)
    remaining = np.abs(to_held - to_held[-1]) > SETTLED * np.abs(to_held).max(axis=0)
    steps = int(np.flatnonzero(remaining.any(axis=(1, 2, 3))).max(initial=-1)) + 2
    return max(steps + INTEGRATOR_HORIZON * bool(ramps.any()), MIN_HORIZON)
