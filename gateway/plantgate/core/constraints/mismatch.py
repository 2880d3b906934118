"""Follow the plant with its model: keep the recent samples, learn the bias, and notice when the model is wrong.

Two tests run on every output. The *gain* test is a two-sided CUSUM on how the output answers moves. The *offset* test
asks how far the plant stands from the model, which also catches a change while nothing moves.

A historian that averages or compresses hides noise from the model, so the noise is measured again here, between moves.
"""

import math

import msgspec
import numpy as np

from plantgate.core.constraints.arx import Array, Dynamics
from plantgate.core.constraints.model import Model, Output

SHORTEST_GAP, LONGEST_GAP = 0.5, 3.5  # in periods; beyond these the history starts afresh
MAX_WARM_UP = 4

WRONG_GAIN = 0.3  # the test weighs a gain that is this much beyond `gain_error` against one that is just inside it
# Feedback makes small moves out of noise, and the same noise is in the next error: they would look like a high gain.
CLEAR_MOVE_SIGMAS = 3.0
EVIDENCE_TO_TRIP = 16.0  # a log-likelihood ratio
MOST_EVIDENCE_A_MOVE = 5.0  # a load that happens to change during a move must not trip on its own
EVIDENCE_KEPT = 0.99
FAR_DECISIONS_TO_TRIP = 5

NOISE_LEARNING = 0.05
MOST_NOISE_A_SAMPLE = 3.0  # in standard deviations, so that a step in the load is not taken for noise
CHANCE_VARIANCE = 1.25  # how far the measured variance wanders above the model's when the model is right
MOST_VARIANCE = 100.0


class Suspicion(msgspec.Struct, frozen=True, array_like=True):
    """The case against one output's equation."""

    too_weak: float = 0.0
    too_strong: float = 0.0
    far_decisions: int = 0
    variance: float = 1.0
    """Of the errors between moves, as a multiple of what the model's noise explains."""

    @property
    def noise_factor(self) -> float:
        return math.sqrt(max(self.variance / CHANCE_VARIANCE, 1))


class Tracking(msgspec.Struct, frozen=True, array_like=True):
    """All that is carried from one decision to the next. Tuples run over the model's outputs, in its order."""

    at: float = 0.0
    seen: int = 0
    history: tuple[tuple[float, ...], ...] = ()
    bias: tuple[float, ...] = ()
    driven: tuple[float, ...] = ()
    """The setpoints' part of the equations, averaged like the bias: a wrong gain shows where it departs from this."""
    errors: tuple[float, ...] = ()
    """Measured minus predicted. Empty while there is no prediction to compare."""
    suspicions: tuple[Suspicion, ...] = ()


class Monitor:
    def __init__(self, model: Model, dynamics: Dynamics, bias_to_offset: Array) -> None:
        self._model = model
        self._dynamics = dynamics
        self._bias_to_offset = bias_to_offset
        self._warm_up = min(math.ceil(0.5 / dynamics.learning_rate.min()), MAX_WARM_UP)

    def ready(self, tracking: Tracking) -> bool:
        """Whether the history is full, and the bias rests on enough errors to predict from."""
        return tracking.seen >= self._dynamics.samples_needed + self._warm_up

    def unproven(self, tracking: Tracking) -> str:
        """Why a new history that is far from the model earns no move while the offset test runs. Empty if it does."""
        if tracking.seen > self._dynamics.samples_needed + self._warm_up + FAR_DECISIONS_TO_TRIP:
            return ""
        offsets = zip(self._model.outputs.items(), (self._bias_to_offset @ tracking.bias).tolist(), strict=True)
        return " ".join(_far(name, output, x) for (name, output), x in offsets if abs(x) > output.max_offset)

    def observe(
        self, tracking: Tracking, now: float, measured: Array, setpoints: Array, own_moves: bool
    ) -> tuple[Tracking, str]:
        dynamics = self._dynamics
        sample = np.concatenate([measured, setpoints])
        if not np.isfinite(sample).all():
            return Tracking(suspicions=tracking.suspicions), ""
        periods = (now - tracking.at) / self._model.period_s
        if tracking.seen and SHORTEST_GAP <= periods <= LONGEST_GAP:
            history = self._bridge(tracking, periods - 1)
        else:
            tracking, history = Tracking(suspicions=tracking.suspicions), np.tile(sample, (dynamics.depth, 1))

        driven, rest = dynamics.parts(history, setpoints)
        missed = measured - driven - rest
        errors_before = tracking.seen - dynamics.samples_needed
        suspicions, errors, complaint = tracking.suspicions, np.empty(0), ""
        if errors_before <= 0:
            bias, usual = missed, driven
        else:
            errors, moves = missed - tracking.bias, driven - tracking.driven
            rate = np.maximum(dynamics.learning_rate, 1 / (errors_before + 1))
            bias, usual = tracking.bias + rate * errors, tracking.driven + rate * moves
            if self.ready(tracking):
                levels = np.stack([measured, history[0, : dynamics.width]])
                suspicions, complaint = self._judge(suspicions, errors, moves, own_moves, bias, levels)
        after = Tracking(
            at=now,
            seen=tracking.seen + 1,
            history=(tuple(sample.tolist()), *map(tuple, history[:-1].tolist())),
            bias=tuple(bias.tolist()),
            driven=tuple(usual.tolist()),
            errors=tuple(errors.tolist()),
            suspicions=suspicions,
        )
        return after, complaint

    def _bridge(self, tracking: Tracking, periods: float) -> Array:
        """The history as it was one period ago. A decision that comes late comes one period after its move."""
        history = np.array(tracking.history)
        while periods > 1e-3:
            held = history[0, self._dynamics.width :]
            driven, rest = self._dynamics.parts(history, held)
            later = np.vstack([np.concatenate([driven + rest + tracking.bias, held]), history[:-1]])
            history += min(periods, 1) * (later - history)
            periods -= 1
        return history

    def _judge(
        self, before: tuple[Suspicion, ...], errors: Array, moves: Array, own_moves: bool, bias: Array, levels: Array
    ) -> tuple[tuple[Suspicion, ...], str]:
        offsets = self._bias_to_offset @ bias
        # An error holds the noise of this sample and the noise that the bias has learnt.
        spread = np.sqrt(2 / (2 - self._dynamics.learning_rate))
        after, complaints = [], []
        for i, (name, output) in enumerate(self._model.outputs.items()):
            old = before[i] if before else Suspicion()
            modelled = float(spread[i] * max(output.noise_at(levels[0, i]), output.noise_at(levels[1, i])))
            sigma, variance = modelled * old.noise_factor, old.variance
            error, move, offset = float(errors[i]), float(moves[i]), float(offsets[i])
            if abs(move) < CLEAR_MOVE_SIGMAS * sigma:
                variance += NOISE_LEARNING * ((min(abs(error), MOST_NOISE_A_SAMPLE * sigma) / modelled) ** 2 - variance)
            new = Suspicion(
                _weigh(old.too_weak, -error, move * own_moves, sigma, output.gain_error),
                _weigh(old.too_strong, error, move * own_moves, sigma, output.gain_error),
                old.far_decisions + 1 if abs(offset) > output.max_offset else 0,
                min(variance, MOST_VARIANCE),
            )
            after.append(new)
            complaints += _complaints(name, output, new, offset)
        return tuple(after), " ".join(complaints)


def _weigh(evidence: float, error: float, move: float, sigma: float, gain_error: float) -> float:
    """Add one move to the evidence that errors run in the direction of moves, by more than the model admits."""
    evidence *= EVIDENCE_KEPT
    if abs(move) < CLEAR_MOVE_SIGMAS * sigma:
        return evidence
    ratio = WRONG_GAIN * (move / sigma) ** 2 * (error / move - gain_error - WRONG_GAIN / 2)
    return max(evidence + max(-MOST_EVIDENCE_A_MOVE, min(ratio, MOST_EVIDENCE_A_MOVE)), 0.0)


def _complaints(name: str, output: Output, suspicion: Suspicion, offset: float) -> list[str]:
    found = []
    if max(suspicion.too_weak, suspicion.too_strong) > EVIDENCE_TO_TRIP:
        how = "less" if suspicion.too_weak > suspicion.too_strong else "more"
        found.append(f"{name} answers moves much {how} than the model predicts.")
    if suspicion.far_decisions >= FAR_DECISIONS_TO_TRIP:
        found.append(_far(name, output, offset))
    return found


def _far(name: str, output: Output, offset: float) -> str:
    side = "above" if offset > 0 else "below"
    return f"{name} stands {output.show(abs(offset))} {side} the model, which allows {output.show(output.max_offset)}."
