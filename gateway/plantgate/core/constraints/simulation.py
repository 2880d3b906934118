"""Run a model of either format, one period at a time, for a whole batch of plants at once.

    dynamics = Dynamics(model, inputs=["valve"], period_s=5)   # both optional; format 1 keeps its own period
    point = dynamics.rest()               # .inputs, .loads, .outputs; or rest(inputs, loads) somewhere else
    a, b, e, c = dynamics.linear(point)   # x' = a x + b u + e d and y = c x, as distances from the point

    shape = (64, *dynamics.dead_time_s.shape)                  # (batch, output, source)
    plants = Simulation(
        dynamics, point.inputs, point.loads, batch=64,
        gain_factor=chance.uniform(*dynamics.gain_factor_bounds, shape),
        dead_time_s=chance.uniform(*dynamics.dead_time_bounds_s, shape),
    )
    plants.outputs                        # (batch, output): now
    outputs = plants.step(inputs, loads)  # hold these for one period; (batch, output) at its end

Values are in the plant's units, in the order of `dynamics.inputs`, `.loads` and `.outputs`. A *source* is an input or a
load, inputs first. Whatever is given for each member may be given once for all. Outputs are true values: the sensor's
standard deviation is `model.outputs[name].noise_at(value)`. The bounds are what the data left open, and can be narrow;
`model.outputs[name].gain_error` also allows for a plant that changes after its test.

An output that integrates (`dynamics.integrating`) starts at its `rest`, and stays only at the inputs that
`dynamics.rest(loads=...)` gives.
"""

import numpy as np
from numpy.typing import ArrayLike

from plantgate.core.constraints.dynamics import Array, Dynamics


class Simulation:
    """Plants that have long stood at `inputs` and `loads`. Left out, those are the rest point's.

    `gain_factor` and `dead_time_s` are a number, (batch,), (output, source) or (batch, output, source). A gain factor
    scales the effect of a source's distance from its start, so every member starts with the same outputs.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        inputs: ArrayLike | None = None,
        loads: ArrayLike | None = None,
        batch: int = 1,
        gain_factor: ArrayLike = 1.0,
        dead_time_s: ArrayLike | None = None,
    ) -> None:
        self._dynamics, self._count = dynamics, len(dynamics.inputs)
        taps, parts = dynamics.taps, len(dynamics.constant)
        self._sources = np.tile(dynamics.sources_at_rest, (batch, 1))
        if loads is not None:
            self._sources[:, self._count :] = loads
        if inputs is None:
            distinct, members = np.unique(self._sources[:, self._count :], axis=0, return_inverse=True)
            inputs = np.array([dynamics.rest(loads=each).inputs for each in distinct])[members.ravel()]
        self._sources[:, : self._count] = inputs

        def of_taps(values: ArrayLike) -> Array:
            array = np.asarray(values, float)
            whole = np.broadcast_to(array[:, None, None] if array.ndim == 1 else array, (batch, *shape))
            return whole[:, [tap.output for tap in taps], [tap.source for tap in taps]]

        shape = dynamics.dead_time_s.shape
        polynomials = np.zeros((len(dynamics.sources), dynamics.degree, len(taps)))
        for column, tap in enumerate(taps):
            polynomials[tap.source, : len(tap.polynomial), column] = tap.polynomial
        self._polynomials = polynomials.reshape(-1, len(taps))
        self._to_parts = np.eye(parts, parts * dynamics.order)[[tap.part for tap in taps]]
        self._companion = dynamics.companion().T
        self._at_start = self._terms()
        driven = (self._at_start @ self._to_parts)[:, :parts]
        self._state = np.tile(dynamics.settled(driven), dynamics.order)
        self._constant = np.pad(driven + dynamics.constant, ((0, 0), (0, parts * (dynamics.order - 1))))

        dead_s = np.maximum(of_taps(dynamics.dead_time_s if dead_time_s is None else dead_time_s), 0)
        whole, share = np.divmod(dead_s / dynamics.period_s + [tap.lag for tap in taps], 1)
        self._weights = of_taps(gain_factor) * np.stack([1 - share, share])
        # A ring of each tap's recent values, read through flat indices.
        self._ring, self._steps = np.zeros((int(whole.max()) + 2, *whole.shape)), 0
        places = np.arange(whole.size).reshape(whole.shape)
        self._behind = places - np.stack([whole, whole + 1]).astype(np.intp) * whole.size

    @property
    def outputs(self) -> Array:
        readout = self._dynamics.readout
        return self._state[:, : readout.shape[1]] @ readout.T

    def step(self, inputs: ArrayLike, loads: ArrayLike | None = None) -> Array:
        """Left out, the loads stay as they are."""
        self._sources[:, : self._count] = inputs
        if loads is not None:
            self._sources[:, self._count :] = loads
        slot = self._steps % len(self._ring)
        self._ring[slot] = self._terms() - self._at_start
        newer, older = self._ring.ravel()[self._behind + slot * self._at_start.size] * self._weights
        self._state = self._state @ self._companion + (newer + older) @ self._to_parts + self._constant
        self._steps += 1
        return self.outputs

    def _terms(self) -> Array:
        return self._dynamics.powers(self._sources).reshape(len(self._sources), -1) @ self._polynomials
