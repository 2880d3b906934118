"""Follows the plant with a constraint model, sample by sample, and finds out when the two no longer agree."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from plantgate.core.constraints import mismatch
from plantgate.core.constraints.back_off import BackOff
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model
from plantgate.core.constraints.observer import Observed, Observer, Tracking

GAIN_ERROR_IN_DOUBT = 0.9  # at 1, no move could be counted on to steer away from a limit


class Tracker:
    """It keeps nothing between calls: all state is in `Tracking`."""

    def __init__(
        self,
        model: Model,
        dynamics: Dynamics,
        settling_steps: int,
        to_offsets: Array,
        sides: Sequence[Sequence[int]],
        back_off: BackOff | None,
    ) -> None:
        """`to_offsets` turns the bias into lasting offsets. `sides` has the signs of each model output's limits."""
        self._model, self._dynamics, self._variables = model, dynamics, tuple(model.outputs.values())
        self._settling_steps, self._to_offsets = settling_steps, to_offsets
        self._sides, self._back_off = sides, back_off
        self.observer = Observer(dynamics)
        # Until then, an error may be the answer to a move from before the first sample.
        self._judged_from = max(dynamics.drive.shape[1], dynamics.order + 1 if dynamics.past.any() else 1)
        # An error holds the noise of this sample and the noise that the bias has learnt.
        self._spread = np.sqrt(2 / (2 - self.observer.learning_rate))

    def observe(
        self,
        tracking: Tracking,
        now: float,
        measured: Mapping[str, float],
        setpoints: Sequence[float],
        own_moves: bool = True,
        testing: bool = False,
    ) -> tuple[Tracking, str]:
        """Take in one decision's sample. The text is empty unless the model no longer describes the plant.

        Pass `own_moves=False` while the DCS has the loop. Its moves come at unknown moments between two samples, so
        the answer to them says nothing about the gain.
        """
        in_doubt_for = 2 * self._settling_steps if testing else max(tracking.in_doubt_for - 1, 0)
        if not (sample := self.read(measured, setpoints)):
            return Tracking(suspicions=tracking.suspicions, shown=tracking.shown, at=now, in_doubt_for=in_doubt_for), ""
        fresh, sources = sample
        surprise = [suspicion.surprise_factor for suspicion in tracking.suspicions] or 1.0
        noise = self._spread * self.noise_at(fresh) * surprise
        observed = self.observer.observe(tracking, now, fresh, sources, noise)
        if in_doubt_for:
            observed = observed._replace(tracking=msgspec.structs.replace(observed.tracking, in_doubt_for=in_doubt_for))
        after, complaints = self._judge(observed, fresh, own_moves)
        if self._back_off:
            before = tracking.loads if after.errors else after.loads
            shown = self._back_off.learn(tracking.shown, before, after.loads, now - tracking.at)
            after = msgspec.structs.replace(after, shown=shown)
        return after, complaints

    def unproven(self, tracking: Tracking) -> str:
        """Why a model that has never been near the plant earns no move while the offset test runs. Empty if it does."""
        outputs = zip(self._model.outputs.items(), tracking.suspicions, self._offsets(tracking), strict=False)
        return " ".join(
            mismatch.too_far(name, output, offset)
            for (name, output), suspicion, offset in outputs
            if abs(offset) > output.max_offset and not suspicion.was_near
        )

    def read(self, measured: Mapping[str, float], setpoints: Sequence[float]) -> tuple[Array, Array] | None:
        """The model's outputs and its sources, if all are finite."""
        outputs = [measured[name] for name in self._model.outputs]
        sources = [*setpoints, *(measured[name] for name in self._model.loads)]
        finite = all(map(math.isfinite, outputs + sources))
        return (np.array(outputs, float), np.array(sources, float)) if finite else None

    def noise_at(self, levels: Array) -> Array:
        return np.array([variable.noise_at(x) for variable, x in zip(self._variables, levels.tolist(), strict=True)])

    def noise_factors(self, tracking: Tracking) -> Array:
        return np.array([suspicion.noise_factor for suspicion in tracking.suspicions] or [1.0] * len(self._variables))

    def gain_errors(self, tracking: Tracking) -> list[float]:
        least = GAIN_ERROR_IN_DOUBT if tracking.in_doubt_for else 0
        return [max(variable.gain_error, least) for variable in self._variables]

    def _offsets(self, tracking: Tracking) -> list[float]:
        return list((self._to_offsets @ tracking.bias).tolist())

    def _judge(self, observed: Observed, fresh: Array, own_moves: bool) -> tuple[Tracking, str]:
        tracking = observed.tracking
        noise = (self._spread * np.maximum(self.noise_at(fresh), self.noise_at(observed.before))).tolist()
        suspicions, complaints = list(tracking.suspicions or [mismatch.Suspicion()] * len(noise)), []
        gain_errors = self.gain_errors(tracking)
        for i, offset in enumerate(self._offsets(tracking)):
            name, output = self._dynamics.outputs[i], self._variables[i]
            if tracking.seen > self._judged_from:
                seen = tracking.errors[i], noise[i], float(observed.moves[i]), own_moves, observed.load_stepped
                sample = mismatch.Sample(*seen, offset, self._sides[i])
                suspicions[i] = mismatch.judge(suspicions[i], sample, output, gain_errors[i], self._settling_steps)
                complaints += mismatch.complaints(name, output, suspicions[i], offset)
            elif abs(offset) <= output.max_offset:
                suspicions[i] = msgspec.structs.replace(suspicions[i], was_near=True)
        return msgspec.structs.replace(tracking, suspicions=tuple(suspicions)), " ".join(complaints)
