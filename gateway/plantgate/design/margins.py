"""How far a linear controller is from cycling, on a model and its variants, from the frequency response.

A controller is two polynomials in the delay of one decision: Σ moves[i] · u[k-i] = -Σ reads[i] · y[k-i].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plantgate.core.constraints.dynamics import Array, Dynamics

Complexes = NDArray[np.complex128]

_OUTSIDE = 1 + 1e-7  # the path passes just outside the unit circle, so that an idle integrator counts as stable


class Controller(NamedTuple):
    """Any leading axes make it a batch of controllers."""

    moves: Array  # (..., decisions back, input of the model, input of the model)
    reads: Array  # (..., decisions back, input of the model, output of the model)


class Spectrum:
    """One plant at every frequency. `gain` and `dead_time_s` are a number, or one for each output and source."""

    def __init__(
        self, dynamics: Dynamics, gain: ArrayLike = 1.0, dead_time_s: ArrayLike | None = None, at: Array | None = None
    ) -> None:
        shape, count = dynamics.dead_time_s.shape, len(dynamics.inputs)
        delays = (
            np.broadcast_to(dynamics.dead_time_s if dead_time_s is None else dead_time_s, shape) / dynamics.period_s
        )
        longest = max(delays.max(), dynamics.dead_time_s.max() / dynamics.period_s)
        angles = np.union1d(np.geomspace(1e-8, math.pi, 200), np.linspace(0, math.pi, 32 + 8 * count * round(longest)))
        self._back = back = np.exp(-1j * angles) / _OUTSIDE
        slopes, gains = dynamics.slopes(dynamics.sources_at_rest if at is None else at), np.broadcast_to(gain, shape)
        driven = np.zeros((len(back), len(dynamics.constant), count), complex)
        for tap in dynamics.taps:
            if tap.source < count:
                whole, share = divmod(delays[tap.output, tap.source], 1)
                size = gains[tap.output, tap.source] * slopes[tap.source, : len(tap.polynomial)] @ tap.polynomial
                driven[:, tap.part, tap.source] += size * back ** (1 + tap.lag + whole) * (1 - share + share * back)
        powers = back[:, None] ** np.arange(1, dynamics.order + 1)
        own = np.eye(len(dynamics.constant)) - np.einsum("wk,ikj->wij", powers, dynamics.past)
        self._response = dynamics.readout @ np.linalg.solve(own, driven)
        self._poles = np.linalg.slogdet(own).sign

    def peak(self, controller: Controller) -> Array:
        """The peak of the sensitivity at the worst of the plant's inputs. It is infinite if the loop is unstable.

        Its inverse is the least distance to instability: a peak of 2 leaves a gain margin of 2 and 29 degrees of phase.
        """
        moves, reads = (
            np.einsum("wk,...kij->...wij", self._back[:, None] ** np.arange(part.shape[-3]), part, optimize=True)
            for part in controller
        )
        closed = moves + reads @ self._response
        if closed.shape[-1] == 1:  # many times faster
            determinant, sensitivity = closed[..., 0, 0], moves / closed
        else:
            determinant, sensitivity = np.linalg.slogdet(closed).sign, np.linalg.solve(closed, moves)
        # Each root of the characteristic polynomial outside the circle turns its phase back by half a turn.
        phase = np.unwrap(np.angle(determinant * self._poles), axis=-1)
        peaks = np.abs(np.einsum("...ii->...i", sensitivity)).max(axis=(-1, -2))
        return np.where(np.abs(phase[..., -1] - phase[..., 0]) < math.pi / 2, peaks, math.inf)


def worst_peak(plants: Sequence[Spectrum], controller: Controller) -> Array:
    return np.asarray(np.max([plant.peak(controller) for plant in plants], axis=0))
