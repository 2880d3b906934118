"""How far inside a limit to stay, so that the allowed moves can still answer a step in a measured load.

A step may come just after a decision, and the setpoints can then move only so fast. A process that stands on its limit
crosses it whatever is done next, so the room has to be left beforehand. The step is the largest that the model's data
or the loop's own past has shown, and it ends inside the range that they have shown.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Input

HALF_LIFE_S = 86_400  # of what the loop has seen for itself


class Shown(NamedTuple):
    """What one load has been seen to do."""

    low: float
    high: float
    step: float  # the largest in one interval


def _stated(load: Input) -> Shown:
    """A step wider than the range did not come from the data. It is an engineer's, and is taken whole from rest."""
    if load.step > load.range[1] - load.range[0]:
        return Shown(load.at_rest - load.step, load.at_rest + load.step, load.step)
    return Shown(*load.range, load.step)


class BackOff:
    def __init__(self, dynamics: Dynamics, to_held: Array, rates: Sequence[float]) -> None:
        """`to_held` has the step responses, and `rates` how far each setpoint may go in a decision."""
        count, self._dynamics = len(dynamics.inputs), dynamics
        self._inputs, self._loads = slice(count), slice(count, None)
        self._modelled = tuple(map(_stated, dynamics.model.loads.values()))
        self._slopes_at_rest = dynamics.slopes(dynamics.sources_at_rest)[count:]
        doubt = np.array([output.gain_error for output in dynamics.model.outputs.values()])[:, None, None]
        self._to_loads = to_held[:, :, count:] * (1 + doubt)
        ramps = to_held[:, :, :count] * (1 - doubt) * np.reshape(rates or [0.0] * count, (count, 1))
        self._to_ramps = ramps.cumsum(axis=0) - ramps  # the first move comes one decision after the step

    def learn(
        self, shown: Sequence[Shown], before: Sequence[float], loads: Sequence[float], elapsed_s: float
    ) -> tuple[Shown, ...]:
        """`before` has the loads one interval ago, or the present ones if that is not known."""
        kept, learnt = 0.5 ** (max(elapsed_s, 0) / HALF_LIFE_S), []
        for modelled, seen, was, load in zip(self._modelled, shown or self._modelled, before, loads, strict=True):
            low, high, step = (base + kept * (own - base) for base, own in zip(modelled, seen, strict=True))
            learnt.append(Shown(min(low, load), max(high, load), max(step, abs(load - was))))
        return tuple(learnt)

    def peaks(self, shown: Sequence[Shown], sources: Array) -> Array:
        """(side, output): how far the worst step takes each output down, and up, before full moves turn it round."""
        dynamics, loads = self._dynamics, sources[self._loads]
        low, high, step = np.array(shown or self._modelled).T
        ends = np.minimum(np.maximum(loads - step, low), loads), np.maximum(np.minimum(loads + step, high), loads)
        powers = dynamics.powers(np.array([*ends, loads]), self._loads)
        straight = (np.array(ends) - loads)[..., None] * self._slopes_at_rest  # a bend is least sure where upsets go
        upsets = np.einsum("kolp,elp->elko", self._to_loads, np.concatenate([powers[:2] - powers[2], straight]))
        ramps = np.einsum("koip,ip->koi", self._to_ramps, dynamics.slopes(sources[self._inputs], self._inputs))
        answer = (ramps * np.sign(ramps[-1])).sum(axis=2)
        worst = np.array([-upsets.min(axis=(0, 1)), upsets.max(axis=(0, 1))])
        return np.asarray((worst - answer).max(axis=1, initial=0))
