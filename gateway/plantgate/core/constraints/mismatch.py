"""Notice when the model no longer describes the plant.

Two tests run on every output. The *gain* test is a two-sided CUSUM on how the output answers moves. The *offset* test
asks how far the plant stands from the model, which also catches a change while nothing moves. Neither counts an upset
that the filter is holding off a limit: handing the loop back would end the one thing that protects the plant.

The gain test runs a second time, at `gain_error` itself, to warn of a drift before it has gone far enough to trip.

A slow plant spreads its answer so thinly that no single decision shows a clear move, and the gain test takes the errors
for noise. The *reversal* test adds up moves of any size, but only asks whether the plant goes the opposite way.

A historian that averages or compresses hides noise from the model, so the noise is measured again here, between moves.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from plantgate.core.constraints.model import Measurement

WRONG_GAIN = 0.3  # the test weighs a gain that is this much beyond `gain_error` against one that is just inside it
# Feedback makes small moves out of noise, and the same noise is in the next error: they would look like a high gain.
CLEAR_MOVE_SIGMAS = 3.0
EVIDENCE_TO_TRIP = 16.0  # a log-likelihood ratio
EVIDENCE_TO_WARN = 12.0
MOST_EVIDENCE_A_MOVE = 5.0  # a load that happens to change during a move must not trip on its own
EVIDENCE_KEPT = 0.99
MOST_CREDIT = 16.0  # so a gain that changes in the middle of an answer takes at most twice as long to trip
FAR_DECISIONS_TO_TRIP = 5
UPSET_SIGMAS = 5.0

# An error is -1 times the move if the plant stands still, as it does while feedback cancels a load, and -2 if reversed.
REVERSED_SHARE = 1.3
SHARES_OF_A_GAIN = (-2.4, 0.35)  # an error outside these has another cause
EVIDENCE_OF_REVERSAL = 25.0
REVERSAL_KEPT = 0.995
SMOOTHING = 0.05
SMOOTH_UPSET_SIGMAS = 3 * math.sqrt(SMOOTHING / (2 - SMOOTHING))  # three of what the smoothing leaves of the noise

NOISE_LEARNING = 0.05
MOST_NOISE_A_SAMPLE = 3.0  # in standard deviations, so that a step in the load is not taken for noise
CHANCE_VARIANCE = 1.25  # how far the measured variance wanders above the model's when the model is right
LEAST_VARIANCE, MOST_VARIANCE = 0.05, 100.0


class Drift(msgspec.Struct, frozen=True, array_like=True):
    """The case for a warning, that the gain is off to one side."""

    evidence: float = 0.0
    shown: bool = False


class Reversal(msgspec.Struct, frozen=True, array_like=True):
    """The case that the gain has the wrong sign."""

    evidence: float = 0.0
    error: float = 0.0
    move: float = 0.0
    """Both smoothed."""
    upset_for: int = 0


class Suspicion(msgspec.Struct, frozen=True, array_like=True):
    """The case against one output's equation."""

    too_weak: float = 0.0
    too_strong: float = 0.0
    far_decisions: int = 0
    variance: float = 1.0
    """Of the errors between moves, as a multiple of what the model's noise explains."""
    upset_for: int = 0
    """The decisions until an upset has passed. Moves that fight one say nothing about the gain."""
    upset_side: int = 0
    """Which way the upset pushes, or 0 after a step in a measured load."""
    was_near: bool = False
    """Whether the plant has stood within `max_offset` of the model."""
    calm: float = 1.0
    """Like `variance`, but from how the errors change, so that a drift does not count. It learns quickly at first."""
    calm_samples: int = 1
    last_error: float = 0.0
    weaker: Drift = Drift()
    stronger: Drift = Drift()
    move_side: int = 0
    """Which way the plant should now be answering a clear move, or 0."""
    reversal: Reversal = Reversal()

    @property
    def noise_factor(self) -> float:
        return math.sqrt(max(self.variance / CHANCE_VARIANCE, 1))

    @property
    def surprise_factor(self) -> float:
        """For telling an upset from noise. A model's noise includes the upsets in its data, and would hide the next."""
        return min(math.sqrt(max(self.calm * CHANCE_VARIANCE, LEAST_VARIANCE)), self.noise_factor)


class Sample(NamedTuple):
    """What one decision showed of one output."""

    error: float
    noise: float
    """The standard deviation of the error, by the model."""
    move: float
    """The error that a gain of twice the model's would have given."""
    own_move: bool
    load_stepped: bool
    offset: float
    sides: Collection[int]
    """+1 if the output has a maximum, and -1 if it has a minimum."""


def judge(old: Suspicion, sample: Sample, output: Measurement, gain_error: float, settling_steps: int) -> Suspicion:
    """`gain_error` is what the filter allows for now. A warning goes by the model's own."""
    error, sigma, variance = sample.error, sample.noise * old.noise_factor, old.variance
    upset_for, upset_side = max(old.upset_for - 1, 0), old.upset_side
    calm, samples = old.calm, old.calm_samples
    if abs(sample.move) < CLEAR_MOVE_SIGMAS * sigma:
        samples = min(samples + 1, round(1 / NOISE_LEARNING))
        change = abs(error - old.last_error) / math.sqrt(2)
        calm += (min(change / sample.noise, MOST_NOISE_A_SAMPLE * old.surprise_factor) ** 2 - calm) / samples
        variance += NOISE_LEARNING * ((min(abs(error), MOST_NOISE_A_SAMPLE * sigma) / sample.noise) ** 2 - variance)
        if abs(error) > UPSET_SIGMAS * sigma and _side(error) in sample.sides:
            upset_for, upset_side = settling_steps, _side(error)
    if sample.load_stepped:
        upset_for, upset_side = settling_steps, 0
    fights_upset = upset_for and _side(sample.move) != upset_side
    move = sample.move if sample.own_move and not fights_upset else 0.0
    # A slow plant answers one move for many decisions. While it does, a good start counts against a bad end, which is
    # then a change of load or an error in the dead time. That credit ends with the answer.
    move_side = _side(move) if abs(move) >= CLEAR_MOVE_SIGMAS * sigma else 0
    goes_on, share = move_side and move_side == old.move_side, gain_error + WRONG_GAIN / 2
    weak, strong = (EVIDENCE_KEPT * (each if goes_on else max(each, 0)) for each in (old.too_weak, old.too_strong))
    near = abs(sample.offset) <= output.max_offset
    held_off = old.was_near and _side(sample.offset) in sample.sides
    return Suspicion(
        _weigh(weak, -error, move, sigma, share, least=-MOST_CREDIT),
        _weigh(strong, error, move, sigma, share, least=-MOST_CREDIT),
        0 if near or held_off else old.far_decisions + 1,
        min(variance, MOST_VARIANCE),
        upset_for,
        upset_side,
        old.was_near or near,
        min(calm, MOST_VARIANCE),
        samples,
        error,
        _drift(old.weaker, -error, move, sigma, output.gain_error),
        _drift(old.stronger, error, move, sigma, output.gain_error),
        move_side,
        _reversal(old.reversal, sample, sample.noise * math.sqrt(max(old.calm / CHANCE_VARIANCE, 1)), settling_steps),
    )


def _reversal(old: Reversal, sample: Sample, sigma: float, settling_steps: int) -> Reversal:
    """A load also carries the plant against the moves that fight it, but its errors come before those moves."""
    error = old.error + SMOOTHING * (sample.error - old.error)
    move = old.move + SMOOTHING * (sample.move - old.move)
    low, high = SHARES_OF_A_GAIN if move > 0 else SHARES_OF_A_GAIN[::-1]
    slack = SMOOTH_UPSET_SIGMAS * sigma
    if sample.load_stepped or not low * move - slack <= error <= high * move + slack:
        return Reversal(0.0, error, move, settling_steps)
    if old.upset_for or not sample.own_move:
        return Reversal(0.0, error, move, max(old.upset_for - 1, 0))
    ratio = -sample.move * (sample.error + REVERSED_SHARE * sample.move) / sigma**2
    evidence = REVERSAL_KEPT * old.evidence + max(-MOST_EVIDENCE_A_MOVE, min(ratio, MOST_EVIDENCE_A_MOVE))
    return Reversal(max(evidence, 0.0), error, move)


def _side(value: float) -> int:
    return 1 if value > 0 else -1


def _weigh(evidence: float, error: float, move: float, sigma: float, share: float, least: float = 0.0) -> float:
    """Add one move to the evidence that errors run in the direction of moves, by more than `share` of them."""
    if abs(move) < CLEAR_MOVE_SIGMAS * sigma:
        return evidence
    ratio = WRONG_GAIN * (move / sigma) ** 2 * (error / move - share)
    return max(evidence + max(-MOST_EVIDENCE_A_MOVE, min(ratio, MOST_EVIDENCE_A_MOVE)), least)


def _drift(old: Drift, error: float, move: float, sigma: float, gain_error: float) -> Drift:
    """Only moves that are answered as predicted take a warning back. Time alone does not, nor does a late answer."""
    error = math.copysign(error, move) if old.shown else error
    evidence = _weigh(old.evidence * (1 if old.shown else EVIDENCE_KEPT), error, move, sigma, gain_error)
    return Drift(min(evidence, 4 * EVIDENCE_TO_WARN), evidence > (0 if old.shown else EVIDENCE_TO_WARN))


def warning(names: Iterable[str], suspicions: Iterable[Suspicion]) -> str:
    """It names no direction, since a longer dead time looks like a weaker answer and then like a stronger one."""
    drifted = [
        f"{name} no longer answers moves as its model predicts."
        for name, suspicion in zip(names, suspicions, strict=False)
        if suspicion.weaker.shown or suspicion.stronger.shown
    ]
    remedy = "Ask the engineer to run a step test and renew the model."
    return " ".join(["The plant has changed:", *drifted, remedy]) if drifted else ""


def complaints(name: str, output: Measurement, suspicion: Suspicion, offset: float) -> list[str]:
    found = []
    if suspicion.reversal.evidence > EVIDENCE_OF_REVERSAL:
        found.append(f"{name} answers moves in the opposite direction to the model.")
    elif max(suspicion.too_weak, suspicion.too_strong) > EVIDENCE_TO_TRIP:
        how = "less" if suspicion.too_weak > suspicion.too_strong else "more"
        found.append(f"{name} answers moves much {how} than the model predicts.")
    if suspicion.far_decisions >= FAR_DECISIONS_TO_TRIP:
        found.append(too_far(name, output, offset))
    return found


def too_far(name: str, output: Measurement, offset: float) -> str:
    side = "above" if offset > 0 else "below"
    return f"{name} stands {output.show(abs(offset))} {side} the model, which allows {output.show(output.max_offset)}."
