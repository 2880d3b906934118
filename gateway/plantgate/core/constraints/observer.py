"""Follow the plant with its model: estimate where it stands, and learn what the model is missing.

The *bias* is what each output's equation has lately been missing: a load that nobody measures, or a wrong gain. An
error of the size of the noise corrects the estimate and the bias a little. What goes beyond the noise is an upset, and
is believed at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from plantgate.core.constraints.back_off import Shown
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.mismatch import Suspicion

SHORTEST_GAP, LONGEST_GAP = 0.5, 3.5  # in periods; beyond these the history starts afresh
SLOWEST_LEARNING = 0.05
LASTING_UPSET_LEARNING = 0.7
SLOWEST_FOLLOWING = 0.9  # the share of an error in the estimate that is left after a period
NOISE_ENDS_AT_SIGMAS = 3.0
LOAD_STEP = 0.1  # of a load's range


class Tracking(msgspec.Struct, frozen=True, array_like=True):
    """All that is carried from one decision to the next. Tuples run over the model's outputs, in its order."""

    at: float = 0.0
    seen: int = 0
    history: tuple[tuple[float, ...], ...] = ()
    """Newest first: the parts, as far back as the equations use them, and the sources that stood in the period before.
    The last row stands for all older ones."""
    bias: tuple[float, ...] = ()
    driven: tuple[float, ...] = ()
    """The setpoints' share of the equations, averaged like the bias: a wrong gain shows where it departs from this."""
    errors: tuple[float, ...] = ()
    """Measured minus predicted. Empty while there is no prediction to compare."""
    suspicions: tuple[Suspicion, ...] = ()
    loads: tuple[float, ...] = ()
    """As last read."""
    behind: tuple[float, ...] = ()
    """How far the estimate would trail the plant, if the plant's gain were twice the model's."""
    shown: tuple[Shown, ...] = ()
    """What each load has been seen to do."""
    in_doubt_for: int = 0
    """The decisions until the plant has answered the last move of a step test."""


class RecentPeriods(NamedTuple):
    """(periods back, part) and (periods back, source)."""

    parts: Array
    sources: Array


class Observed(NamedTuple):
    """`moves` are the errors that a gain of twice the model's would have given, and `before` the last estimate."""

    tracking: Tracking
    moves: Array
    before: Array
    load_stepped: bool


class Observer:
    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics
        count, width = len(dynamics.constant), dynamics.width
        self._depth = max(dynamics.order, dynamics.drive.shape[1] - 1)
        self._drive = dynamics.drive.reshape(count, -1)
        self._past = dynamics.past.reshape(count, -1)
        self._of_inputs = dynamics.readout * dynamics.drive[:, :, : len(dynamics.inputs)].any(axis=(1, 2, 3))
        self._of_inputs[:, :width] = 0

        # A slow output multiplies its bias by 1 / (1 - kept), and the noise in it too, so it learns it slowly.
        self._kept = kept = np.einsum("iki->i", dynamics.past)[:width]
        self._upset_rate = np.clip(2 * (1 - kept), SLOWEST_LEARNING, 1)
        if dynamics.model.format == 1:
            # Its equations were fitted to run on the measurements themselves.
            self.trust, self.learning_rate = np.ones(width), self._upset_rate
            self._lasting_rate = 0.0
        else:
            # Both poles of the estimate's error are put at `left`: twice as fast as the process.
            left = np.minimum(kept**2, SLOWEST_FOLLOWING)
            self.trust, self.learning_rate = 1 - left**2 / np.maximum(kept, 1e-9), (1 - left) ** 2
            self._lasting_rate = LASTING_UPSET_LEARNING

    def history(self, tracking: Tracking) -> RecentPeriods:
        count, order, rows = len(self._dynamics.constant), self._dynamics.order, tracking.history
        sources = np.array([row[-len(self._dynamics.sources) :] for row in rows])
        return RecentPeriods(
            np.array([row[:count] for row in rows[:order]]), sources[np.minimum(np.arange(self._depth), len(rows) - 1)]
        )

    def observe(self, tracking: Tracking, now: float, measured: Array, sources: Array, noise: Array) -> Observed:
        """`sources` are the setpoints that stood until now, and the loads as they read now."""
        dynamics, width, count = self._dynamics, self._dynamics.width, len(self._dynamics.inputs)
        periods, loads = (now - tracking.at) / dynamics.period_s, sources[count:]
        if not (tracking.seen and SHORTEST_GAP <= periods <= LONGEST_GAP):
            return Observed(self._start(now, measured, sources, tracking.suspicions), 0 * noise, measured, False)

        history = self._bridge(tracking, periods - 1)
        stood = self._stood(tracking, history, measured, sources, noise)
        parts, driven = self._next(history, stood, tracking.bias)
        errors = measured - dynamics.readout @ parts
        moves = driven - tracking.driven + self._kept * (tracking.behind or 0.0)

        usual = errors.clip(-NOISE_ENDS_AT_SIGMAS * noise, NOISE_ENDS_AT_SIGMAS * noise)
        upset = 1 - np.divide(usual, errors, out=np.ones(width), where=errors != 0)
        trust = self.trust + upset * (1 - self.trust)
        # One such error may be a spike. A second on the same side shows that the upset is still arriving.
        goes_on = np.sign(errors) * (tracking.errors or 0.0) > NOISE_ENDS_AT_SIGMAS * noise
        upset_rate = np.maximum(self._upset_rate, self._lasting_rate * goes_on)
        rate = self.learning_rate + upset * (upset_rate - self.learning_rate)
        parts[:width] += trust * errors
        after = Tracking(
            at=now,
            seen=tracking.seen + 1,
            history=_rows(_shifted(history, parts, stood)),
            bias=tuple((tracking.bias + rate * errors).tolist()),
            driven=tuple((tracking.driven + rate * moves).tolist()),
            errors=tuple(errors.tolist()),
            suspicions=tracking.suspicions,
            loads=tuple(loads.tolist()),
            behind=tuple(((1 - trust) * moves).tolist()) if (self.trust < 1).any() else (),
        )
        stepped = tracking.loads and (np.abs(loads - tracking.loads) > LOAD_STEP * dynamics.spans[count:]).any()
        return Observed(after, moves, dynamics.readout @ history.parts[0], bool(stepped))

    def _start(self, now: float, measured: Array, sources: Array, suspicions: tuple[Suspicion, ...]) -> Tracking:
        """With one sample, the plant is taken to be at rest. An integrator is taken to move as its model says."""
        dynamics, width = self._dynamics, self._dynamics.width
        parts = dynamics.settled(np.einsum("zbsp,sp->z", dynamics.drive, dynamics.powers(sources)))
        parts[:width] += measured - dynamics.readout @ parts
        history = RecentPeriods(np.tile(parts, (dynamics.order, 1)), np.tile(sources, (self._depth, 1)))
        expected, driven = self._next(history, sources, (0.0,) * width)
        bias = np.where(dynamics.integrating, 0, measured - dynamics.readout @ expected)
        loads = tuple(sources[len(dynamics.inputs) :].tolist())
        return Tracking(now, 1, _rows(history), tuple(bias.tolist()), tuple(driven.tolist()), (), suspicions, loads)

    def _next(self, history: RecentPeriods, sources: Array, bias: Sequence[float]) -> tuple[Array, Array]:
        """The parts one period on, and the setpoints' share of each output's equation."""
        dynamics, width = self._dynamics, self._dynamics.width
        powers = dynamics.powers(np.concatenate([sources[None], history.sources])[: dynamics.drive.shape[1]])
        parts = dynamics.constant + self._past @ history.parts.ravel() + self._drive @ powers.ravel()
        parts[:width] += bias
        powers[:, len(dynamics.inputs) :] = 0
        of_paths = self._of_inputs @ parts - self._kept * (self._of_inputs @ history.parts[0])
        return parts, self._drive[:width] @ powers.ravel() + of_paths

    def _stood(
        self, tracking: Tracking, history: RecentPeriods, measured: Array, sources: Array, noise: Array
    ) -> Array:
        """A load changed at some moment between two readings. Take the moment that best explains the measurements."""
        if not tracking.loads:
            return sources
        dynamics = self._dynamics
        earlier = np.concatenate([sources[: len(dynamics.inputs)], tracking.loads])
        without, with_it = (dynamics.readout @ self._next(history, x, tracking.bias)[0] for x in (earlier, sources))
        effect, error = (with_it - without) / noise, (measured - without) / noise
        share = (effect @ error + 0.5) / (effect @ effect + 1)  # a half, where the noise hides it
        return np.asarray(earlier + min(max(share, 0), 1) * (sources - earlier))

    def _bridge(self, tracking: Tracking, periods: float) -> RecentPeriods:
        """The history as it was one period ago. A decision that comes late comes one period after its move."""
        history = self.history(tracking)
        while periods > 1e-3:
            held = history.sources[0]
            later = _shifted(history, self._next(history, held, tracking.bias)[0], held)
            history = RecentPeriods(
                *(old + min(periods, 1) * (new - old) for old, new in zip(history, later, strict=True))
            )
            periods -= 1
        return history


def _shifted(history: RecentPeriods, parts: Array, sources: Array) -> RecentPeriods:
    return RecentPeriods(
        np.concatenate([parts[None], history.parts[:-1]]), np.concatenate([sources[None], history.sources[:-1]])
    )


def _rows(history: RecentPeriods) -> tuple[tuple[float, ...], ...]:
    order = len(history.parts)
    sources = history.sources.tolist()
    while len(sources) > order and sources[-1] == sources[-2]:
        sources.pop()
    newest = [(*parts, *stood) for parts, stood in zip(history.parts.tolist(), sources, strict=False)]
    return (*newest, *map(tuple, sources[order:]))
