"""From a recording to a model with error bounds, or to the reason why the data cannot support one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plantgate.core.constraints.arx import Array, Dynamics
from plantgate.core.constraints.model import MAX_GROWTH, Model
from plantgate.design.identify.recording import Recording
from plantgate.design.identify.sampling import REAL_MOVE, Samples, sample
from plantgate.design.identify.structure import FOLDS, NOISE_FLOOR, Equation, Fitted, Regression

MIN_SAMPLES = 60
MIN_SAMPLES_A_TERM = 5
MIN_MOVES = 4
LEAST_SURPRISE = 0.002  # of an input's range
MOST_ALIKE = 0.98  # the share of one input's variance that the others may explain
LEAST_GAIN_ERROR = 0.2  # plants wear, foul and warm up after their test
MOST_GAIN_ERROR = 0.75
MOST_NOISE = 0.1  # of an output's range
UNSEEN_NOISE = 0.01  # of an output's range: a guess for data that was smoothed or calculated
OFFSET_SHARE = 0.3

_MORE_STEPS = "Record a longer test, with larger steps up and down that each stand until the process settles."


@dataclass(frozen=True)
class Identified:
    model: Model
    recording: Recording
    samples: Samples
    fits: dict[str, Fitted]
    gain_doubts: dict[str, float]
    """The gain error that the data alone shows, before the allowance for a plant that changes."""


def identify(recording: Recording, period_s: float | None = None, degree: int | None = None) -> Identified:
    """Without `degree`, a straight line or a parabola in the inputs, whichever does better on held-out data."""
    if len(recording.times_s) < MIN_SAMPLES:
        cause = (
            f"{len(recording.times_s)} rows cannot identify a model: a few points fit many models perfectly, "
            "and leave none to test the fit on"
        )
        raise recording.refusal(cause, f"Record at least {MIN_SAMPLES} samples, with steps in every input.")
    samples = sample(recording, period_s)
    _require_samples(recording, samples)
    highest = _require_excitation(recording, samples, degree or 1)
    degrees = [degree] if degree else list(range(1, min(highest, 2) + 1))

    regression = Regression(samples)
    fits = {name: regression.fit(i, regression.choose(i, degrees)) for i, name in enumerate(recording.outputs)}
    _require_responses(recording, fits)
    bounds = {name: _bounds(recording, samples, name, fit) for name, fit in fits.items()}

    def build(equations: list[Equation]) -> Model:
        return _model(recording, samples, equations, bounds)

    equations = [fit.equation for fit in fits.values()]
    dynamics = Dynamics(build(equations), recording.inputs)
    if dynamics.growth() > MAX_GROWTH:
        cause = "the best fit is unstable: with the setpoints held, it runs away"
        raise recording.refusal(cause, "Stabilise the process in the DCS, and record steps in the stabilised loop.")
    steps = dynamics.settling_steps()
    by_fold = [build([fit.by_fold[fold] for fit in fits.values()]) for fold in range(FOLDS)]
    responses = step_responses(build(equations), steps)
    spread = _spread(responses, [step_responses(model, steps) for model in by_fold])
    # A gain error acts on the whole setpoint, which can be many times the range that was tested.
    lows, highs = np.nanmin(samples.setpoints, axis=0), np.nanmax(samples.setpoints, axis=0)
    whole_effects = np.abs(responses[-1]) @ (np.maximum(np.abs(lows), np.abs(highs)) / (highs - lows))
    doubts = {}
    for column, (name, fit) in enumerate(fits.items()):
        doubts[name] = doubt = max(float(spread[column]), _local_gain_error(samples, fit))
        if not doubt <= MOST_GAIN_ERROR:
            cause = f"the data leaves its response to a move uncertain by {doubt:.0%}"
            raise recording.refusal(cause, f"{_MORE_STEPS} If its gain varies, try a higher --degree.", name)
        size = max(whole_effects[column], np.ptp(bounds[name]["range"]))
        bounds[name]["gain_error"] = round(max(doubt, LEAST_GAIN_ERROR), 2)
        bounds[name]["max_offset"] = float(f"{OFFSET_SHARE * size:.3g}")
    return Identified(build(equations), recording, samples, fits, doubts)


def step_responses(model: Model, steps: int) -> Array:
    """(step, output, input): the change in each output after each input crosses its whole range."""
    dynamics = Dynamics(model, list(model.inputs))
    low, high = dynamics.powers(np.array([covered.range for covered in model.inputs.values()]).T)
    weights = dynamics.responses(steps).to_setpoints.reshape(steps, dynamics.width, *low.shape)
    return np.asarray((weights * (high - low)).sum(axis=3))


def shows_noise(fit: Fitted, span: float) -> bool:
    return bool(np.sqrt(np.mean(fit.errors**2)) > NOISE_FLOOR * span)


def _require_samples(recording: Recording, samples: Samples) -> None:
    if (usable := np.count_nonzero(samples.age)) < MIN_SAMPLES:
        cause = (
            f"only {usable} of its {len(recording.times_s):,} rows can be used, and a model needs {MIN_SAMPLES}: a row "
            f"must be Good, and come {samples.period_s:g} s after another with no large move between the two"
        )
        raise recording.refusal(
            cause, "Export a longer time at even steps, or choose a --period-s that suits the data."
        )


def _require_excitation(recording: Recording, samples: Samples, degree: int) -> int:
    """Refuse data in which a variable hardly moves. Returns the highest degree that the inputs' levels can support."""
    setpoints = samples.setpoints[samples.age > 0]
    for name, column in zip(recording.outputs, samples.measured.T, strict=True):
        if np.ptp(column) == 0:
            raise recording.refusal(f"stands at {column[0]:g} throughout", "Check the tag and its sensor.", name)
    levels, banded = [], []
    for name, column in zip(recording.inputs, setpoints.T, strict=True):
        if np.ptp(column) <= 1e-6 * np.abs(column).max():
            raise recording.refusal(f"never moves from {column[0]:g}, so its effect is unknown", _MORE_STEPS, name)
        bands = np.round((column - column.min()) / np.ptp(column) / REAL_MOVE)
        if (moves := np.count_nonzero(np.diff(bands))) < MIN_MOVES:
            cause = f"moves {moves} time(s), and it takes {MIN_MOVES} to fit on some moves and test on others"
            raise recording.refusal(cause, _MORE_STEPS, name)
        banded.append(bands)
        levels.append(len(np.unique(bands)))
        if levels[-1] <= degree:
            cause = f"takes only {levels[-1]} distinct values, which cannot fix a polynomial of degree {degree}"
            raise recording.refusal(cause, "Step it to more levels, or lower --degree.", name)
    standard = (setpoints - setpoints.mean(axis=0)) / setpoints.std(axis=0)
    inflation = np.diag(np.linalg.inv(standard.T @ standard / len(standard) + 1e-9 * np.eye(len(levels))))
    if alike := [name for name, factor in zip(recording.inputs, inflation, strict=True) if 1 - 1 / factor > MOST_ALIKE]:
        cause = "these move together, so their effects cannot be told apart"
        raise recording.refusal(cause, "Record a test that steps them at different times.", ", ".join(alike))
    if len(levels) > 1 and (points := len(np.unique(np.transpose(banded), axis=0))) <= len(levels) + 1:
        cause = f"the setpoints stand at only {points} different points, which a plane fits whatever the process does"
        raise recording.refusal(cause, "Step them to more combinations.", ", ".join(recording.inputs))
    for name, column in zip(recording.inputs, setpoints.T, strict=True):
        if _surprise(column) < LEAST_SURPRISE:
            cause = "follows a ramp or a single wave, which fits many delays and lags equally well"
            raise recording.refusal(cause, _MORE_STEPS, name)
    return min(levels) - 1


def _surprise(column: Array) -> float:
    """The most by which a value departs from what the two before it foretell, as a share of the range."""
    scaled = (column - column.min()) / np.ptp(column)
    before = np.column_stack([np.ones(len(scaled) - 2), scaled[:-2], scaled[1:-1]])
    return float(np.abs(scaled[2:] - before @ np.linalg.lstsq(before, scaled[2:])[0]).max())


def _require_responses(recording: Recording, fits: dict[str, Fitted]) -> None:
    for name, fit in fits.items():
        if not fit.equation.effects and fit.equation.past.keys() <= {recording.outputs.index(name)}:
            cause = f"shows no response to {', '.join(recording.inputs)} on held-out data"
            raise recording.refusal(cause, f"Check the columns. {_MORE_STEPS}", name)
        if len(fit.rows) < MIN_SAMPLES_A_TERM * (terms := len(fit.structure.terms()) + 1):
            raise recording.refusal(f"{len(fit.rows)} samples are too few for its {terms} terms", _MORE_STEPS, name)
    for column, name in enumerate(recording.inputs):
        if not any(column in fit.equation.effects for fit in fits.values()):
            raise recording.refusal("has no visible effect on held-out data", _MORE_STEPS, name)


def _bounds(recording: Recording, samples: Samples, name: str, fit: Fitted) -> dict[str, Any]:
    """The range and the noise. The other two bounds stand in until there is a whole model to compute them from."""
    measured = samples.measured[:, recording.outputs.index(name)]
    low, high = float(measured.min()), float(measured.max())
    error = float(np.sqrt(np.mean(fit.errors**2)))
    if error > MOST_NOISE * (high - low):
        cause = f"the best fit misses held-out samples by {error / (high - low):.0%} of its range"
        raise recording.refusal(cause, f"Check the columns. {_MORE_STEPS}", name)

    # Noise often grows with the reading. Fit its size as a line, then scale the line to match the errors' variance.
    share = (measured[fit.rows] - fit.errors - low) / (high - low)
    least = NOISE_FLOOR if shows_noise(fit, high - low) else UNSEEN_NOISE
    floor = max(least * (high - low), error / 5)
    line = np.linalg.lstsq(np.column_stack([1 - share, share]), np.abs(fit.errors))[0]
    ends = np.maximum(line, floor)
    ends *= np.sqrt(np.mean((fit.errors / np.interp(share, (0, 1), ends)) ** 2)) * (1 + 2 / np.sqrt(len(share)))
    return {
        "range": (low, high),
        "noise": [float(f"{max(end, floor):.3g}") for end in ends],
        "gain_error": LEAST_GAIN_ERROR,
        "max_offset": high - low,
    }


def _spread(whole: Array, by_fold: list[Array]) -> Array:
    """Two jackknife standard errors of each output's step responses, as a share of their size."""
    error = np.sqrt(FOLDS - 1) * np.std(by_fold, axis=0)
    return np.asarray(2 * error.sum(axis=2).max(axis=0) / np.maximum(np.abs(whole).sum(axis=2).max(axis=0), 1e-300))


def _local_gain_error(samples: Samples, fit: Fitted) -> float:
    """The largest gain error beyond chance in any part of an input's range: the curve that the equation misses."""
    joined = (np.diff(fit.rows) == 1) & (np.abs(np.diff(fit.driven)) > 0)
    moves, errors = np.diff(fit.driven)[joined], np.diff(fit.errors)[joined]
    noise, worst = float(np.diff(fit.errors).std()), 0.0
    for column in samples.setpoints[fit.rows].T:
        where = ((column[1:] + column[:-1]) / 2 - column.min())[joined] / (np.ptp(column) or 1)
        for quarter in range(4):
            part = np.minimum(where * 4 // 1, 3) == quarter
            if size := float(np.linalg.norm(moves[part])):
                worst = max(worst, (abs(float(moves[part] @ errors[part])) / size - 3 * noise) / size)
    return worst


def _model(
    recording: Recording, samples: Samples, equations: list[Equation], bounds: dict[str, dict[str, Any]]
) -> Model:
    def tidy(value: float) -> float:
        return float(f"{value:.10g}")

    inputs = {
        name: {"unit": recording.units.get(name, ""), "range": (tidy(np.nanmin(column)), tidy(np.nanmax(column)))}
        for name, column in zip(recording.inputs, samples.setpoints.T, strict=True)
    }
    outputs = {}
    for name, equation in zip(recording.outputs, equations, strict=True):
        outputs[name] = bounds[name] | {
            "unit": recording.units.get(name, ""),
            "constant": tidy(equation.constant),
            "past": {recording.outputs[i]: list(map(tidy, weights)) for i, weights in equation.past.items()},
            "effects": {
                recording.inputs[i]: {"delay": delay, "coefficients": [list(map(tidy, tap)) for tap in taps]}
                for i, (delay, taps) in equation.effects.items()
            },
        }
    return Model.model_validate({"format": 1, "period_s": samples.period_s, "inputs": inputs, "outputs": outputs})
