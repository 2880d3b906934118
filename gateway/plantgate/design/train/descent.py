"""Gauss-Newton steps from noisy gradients. They are measured by what they do, so no unit or time scale matters."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from plantgate_policies.observations import Floats

_MOMENTUM = 0.5
_FORGETTING = 0.05  # of the curvature, at each step
_DAMPING = 1e-4
_OUTLIER = 3.0  # times the median
_LARGEST_EFFECT = 0.2  # on the loss, as its curvature predicts
_STEPS_FOR_EACH_FACTORING = 5


class Descent:
    def __init__(self, least_curvature: Floats) -> None:
        """`least_curvature` keeps a weight that does nothing yet from running away."""
        self._least, self._steps, self._trust = least_curvature, 0, 1.0
        self._curvature, self._heading = np.diag(0 * least_curvature), 0 * least_curvature
        self._recent: list[Floats] = []

    def step(self, gradients: Floats, size: float) -> Floats:
        """The change of the weights, given what `gradient.gradients` found. A size of 1 is a whole Newton step."""
        gradients = np.nan_to_num(gradients, nan=0, posinf=0, neginf=0).clip(-1e30, 1e30)
        # An episode near instability has a gradient that would drown the others.
        scales = np.sqrt((gradients[1] ** 2).mean(axis=0) + self._least)
        lengths = np.linalg.norm(gradients[1] / scales, axis=1) + 1e-30
        slopes, samples = gradients * np.minimum(1, _OUTLIER * np.median(lengths) / lengths)[:, None]
        self._recent.append(samples)
        self._steps += 1
        if self._steps <= _STEPS_FOR_EACH_FACTORING or self._steps % _STEPS_FOR_EACH_FACTORING == 0:
            self._take_in_curvature()
        self._heading += (1 - _MOMENTUM) * (slopes.mean(axis=0) - self._heading)
        direction: Floats = cho_solve(self._factor, self._heading, check_finite=False)
        # By the newest samples too, since the curvature lags behind a policy that changes.
        effect = max(float(direction @ self._heading), float(np.mean((samples @ direction) ** 2)), 1e-30)
        size *= self._trust
        return -direction * min(size, float(np.sqrt(_LARGEST_EFFECT * size / effect)))

    def hear(self, *, helped: bool) -> None:
        """After a step that did not help, the next ones are shorter."""
        self._trust = min(1.0, 1.3 * self._trust) if helped else max(0.01, self._trust / 2)

    def _take_in_curvature(self) -> None:
        samples, share = np.concatenate(self._recent), len(self._recent) * max(_FORGETTING, 1 / self._steps)
        self._curvature += share * (samples.T @ samples / len(samples) - self._curvature)
        damping = (_DAMPING + 1 / self._steps**2) * np.diag(self._curvature) + self._least
        self._factor, self._recent = cho_factor(self._curvature + np.diag(damping), check_finite=False), []
