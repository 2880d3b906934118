"""A model's equations as matrices.

A *history* is an array of samples, newest first. A sample is the measurements at one instant, then the setpoints that
stood during the period before it. The *bias* is what the equations have lately been missing: a load, or a wrong gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.core.constraints.model import Model

Array = NDArray[np.float64]

MIN_HORIZON = 3
MAX_HORIZON = 120
SETTLED = 0.05
SLOWEST_LEARNING = 0.05


class Responses(NamedTuple):
    """What each output will be, step by step. The first two axes are (step, output)."""

    to_history: Array
    to_bias: Array
    to_setpoints: Array


class Dynamics:
    def __init__(self, model: Model, inputs: Sequence[str]) -> None:
        names, outputs = list(model.outputs), list(model.outputs.values())
        effects = [effect for output in outputs for effect in output.effects.values()]
        order = max((len(weights) for output in outputs for weights in output.past.values()), default=0)
        self.width = len(names)
        self.degree = max(len(polynomial) for effect in effects for polynomial in effect.coefficients)
        self.longest_lag = max(effect.delay + len(effect.coefficients) for effect in effects)
        self.samples_needed = max(order, self.longest_lag - 1)
        self.depth = max(self.samples_needed, 1)
        self.constant = np.array([output.constant for output in outputs])

        past = np.zeros((self.width, self.depth, self.width))
        drive = np.zeros((self.width, self.depth + 1, len(inputs), self.degree))
        for row, output in enumerate(outputs):
            for name, weights in output.past.items():
                past[row, : len(weights), names.index(name)] = weights
            for name, effect in output.effects.items():
                for lag, polynomial in enumerate(effect.coefficients, effect.delay):
                    drive[row, lag, inputs.index(name), : len(polynomial)] = polynomial
        self.past = past
        self.drive = drive.reshape(self.width, self.depth + 1, -1)
        self._exponents = np.arange(1, self.degree + 1)

        # A slow output multiplies its bias by 1 / (1 - persistence), and the noise in it too, so it learns it slowly.
        persistence = np.einsum("iki->i", past)
        self.learning_rate: Array = np.clip(2 * (1 - persistence), SLOWEST_LEARNING, 1)

    def powers(self, setpoints: Array) -> Array:
        """u, u², ... along a new last axis."""
        return setpoints[..., None] ** self._exponents

    def parts(self, history: Array, setpoints: Array) -> tuple[Array, Array]:
        """The next measurements, bias apart, as the part that the setpoints drive and the rest."""
        applied = self.powers(np.vstack([setpoints, history[:, self.width :]]))
        driven = self.drive.reshape(self.width, -1) @ applied.ravel()
        return driven, self.constant + self.past.reshape(self.width, -1) @ history[:, : self.width].ravel()

    def state(self, history: Array) -> Array:
        return np.concatenate([history[:, : self.width].ravel(), self.powers(history[:, self.width :]).ravel()])

    def growth(self) -> float:
        """The factor by which the slowest mode grows in one period: under 1 if the process settles."""
        return float(np.abs(np.linalg.eigvals(self._companion())).max())

    def responses(self, steps: int) -> Responses:
        """The next `steps` measurements as linear functions of `state`, constant + bias, and held `powers`."""
        terms, measurements = self.drive.shape[2], self.depth * self.width
        size = measurements + self.depth * terms
        # The bias and the held setpoints ride along as states that never change.
        step = np.eye(size + self.width + terms)
        step[:size] = 0
        step[:measurements, :measurements] = self._companion()
        step[: self.width, measurements:] = np.hstack(
            [self.drive[:, 1:].reshape(self.width, -1), np.eye(self.width), self.drive[:, 0]]
        )
        step[measurements : measurements + terms, -terms:] = np.eye(terms)
        step[measurements + terms : size, measurements : size - terms] = np.eye(size - measurements - terms)
        rows = [step[: self.width]]
        while len(rows) < steps:
            rows.append(rows[-1] @ step)
        return Responses(*np.split(np.array(rows), [size, size + self.width], axis=2))

    def settling_steps(self) -> int:
        """The steps after which every output has made all but 5% of its response to a move."""
        to_setpoints = self.responses(MAX_HORIZON).to_setpoints
        remaining = np.abs(to_setpoints - to_setpoints[-1]) > SETTLED * np.abs(to_setpoints).max(axis=0)
        return max(int(np.flatnonzero(remaining.any(axis=(1, 2))).max(initial=-1)) + 2, MIN_HORIZON)

    def _companion(self) -> Array:
        matrix = np.eye(self.depth * self.width, k=-self.width)
        matrix[: self.width] = self.past.reshape(self.width, -1)
        return matrix
