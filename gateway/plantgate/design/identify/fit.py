"""From a recording to a model with error bounds, or to the reason why the data cannot support one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import FORMAT, MAX_DEAD_PERIODS, MAX_DEGREE, Model
from plantgate.core.constraints.responses import responses
from plantgate.design.identify.bounds import PathBounds, path_bounds
from plantgate.design.identify.excitation import MORE_STEPS, highest_degree, levels, require_excitation, require_rows
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.identify.regression import NOISE_FLOOR, Fit, Regression, Shape
from plantgate.design.identify.sampling import Indices, Samples, sample
from plantgate.design.identify.structure import choose, runs_away

LEAST_GAIN_ERROR = 0.2  # plants wear, foul and warm up after their test
MOST_GAIN_ERROR = 0.75
MOST_MISSED = 0.15  # of an output's range
UNSEEN_NOISE = 0.01  # of an output's range: a guess for data that was smoothed or calculated


class Run(NamedTuple):
    """One output's free run, at the points of the samples that it was fitted on."""

    rows: Indices
    simulated: Array
    errors: Array
    shows_noise: bool
    lag_bounds_s: dict[str, tuple[float, float]]  # by source


@dataclass(frozen=True)
class Identified:
    model: Model
    recording: Recording
    samples: Samples
    runs: dict[str, Run]


def identify(
    recording: Recording, period_s: float | None = None, degree: int | None = None, straight: Collection[str] = ()
) -> Identified:
    """`degree` is that of each input's polynomial. Left out, a gain is bent only as far as the data shows.

    The sources in `straight` get no bend.
    """
    require_rows(recording)
    samples = sample(recording)
    require_excitation(recording, samples, degree or 1)
    degrees = {
        source: [degree]
        if degree and source < len(recording.inputs)
        else range(1, min(highest_degree(column), MAX_DEGREE) + 1)
        for source, column in enumerate(samples.sources.T)
        if levels(column) > 1
    }
    degrees |= {source: [1] for source in degrees if recording.sources[source] in straight}
    fits = [choose(Regression.of(samples, column), degrees) for column in range(len(recording.predicted))]
    soonest = min((s.dead for _, fit in fits for s in fit.shapes if s.source < len(recording.inputs)), default=0)
    if not recording.timing and samples.timing is Timing.BEFORE and soonest * samples.step_s > 0.9 * samples.period_s:
        # What tied a row's setpoints to its measurements was a controller, and not the process.
        samples = sample(replace(recording, timing=Timing.AFTER))
        fits = [choose(Regression.of(samples, column), degrees) for column in range(len(fits))]
    outputs, runs = {}, {}
    for name, (regression, fit) in zip(recording.predicted, fits, strict=True):
        outputs[name], runs[name] = _output(recording, samples, name, regression, fit)

    sources: dict[str, dict[str, Any]] = {
        name: {"unit": recording.units.get(name, ""), "range": (tidy(column.min(), 10), tidy(column.max(), 10))}
        for name, column in zip(recording.sources, samples.sources.T, strict=True)
        if any(name in output["paths"] for output in outputs.values())
    }
    for name in recording.inputs:
        if name not in sources:
            raise recording.refusal("has no visible effect", MORE_STEPS, name)
    for name, column in zip(recording.loads, recording.measured.T[len(recording.predicted) :], strict=True):
        if name in sources:
            low, high = sources[name]["range"]
            step = _largest_step(recording.times_s, column, period_s or samples.period_s)
            sources[name]["step"] = min(step, high - low)
    longest_s = max(path["dead_time_s"] for output in outputs.values() for path in output["paths"].values())
    model = {
        "format": FORMAT,
        "period_s": max(period_s or samples.period_s, tidy(1.1 * longest_s / MAX_DEAD_PERIODS, 2)),
        "inputs": {name: sources.pop(name) for name in recording.inputs},
        "loads": sources,
        "outputs": outputs,
    }
    return Identified(Model.model_validate(model), recording, samples, runs)


def _largest_step(times_s: Array, values: Array, period_s: float) -> float:
    """In one period. A gap in the data is no step, and neither is a single wild reading."""
    times_s, values = times_s[np.isfinite(values)], median_filter(values[np.isfinite(values)], 3, mode="nearest")
    changes = np.interp(times_s + period_s, times_s, values) - values
    return tidy(np.abs(changes).max(), 3)


def step_responses(model: Model, steps: int) -> Array:
    """(step, output, source): the change in each output after each source crosses its whole range."""
    dynamics = Dynamics(model)
    low, high = dynamics.powers(dynamics.ranges.T)
    return np.asarray((responses(dynamics, steps).to_held * (high - low)).sum(axis=3))


def _output(
    recording: Recording, samples: Samples, name: str, regression: Regression, fit: Fit
) -> tuple[dict[str, Any], Run]:
    if not fit.shapes:
        cause = f"shows no response to {', '.join(recording.sources)}"
        raise recording.refusal(cause, f"Check the columns. {MORE_STEPS}", name)
    if runs_away(regression, fit):
        cause = "the best fit is unstable: with the setpoints held, it runs away"
        raise recording.refusal(cause, "Stabilise the process in the DCS, and record steps in the stable loop.", name)
    column = samples.measured[:, recording.predicted.index(name)]
    measured, scale = column[regression.rows], float(np.nanmax(column) - np.nanmin(column))
    middle, span = float(np.nanmin(column)) + scale / 2, float(np.ptp(measured))
    simulated = middle + scale * regression.run(fit)
    integrates = any(shape.integrates for shape in fit.shapes)
    # An integrator's run drifts off with any load that was not measured, however right its gain is.
    missed = float(np.std(scale * fit.errors if integrates else measured - simulated))
    if missed > MOST_MISSED * span:
        cause = f"the best fit misses it by {missed / span:.0%} of its range"
        remedy = (
            "Check the columns, and give what else moves it as --loads. If it is unstable, stabilise it in the DCS."
        )
        raise recording.refusal(cause, remedy, name)

    bounds = path_bounds(regression, fit)
    doubt = _gain_doubt(fit, bounds, len(recording.inputs))
    if not doubt <= MOST_GAIN_ERROR:
        cause = f"the data leaves its response to a move uncertain by {doubt:.0%}"
        raise recording.refusal(cause, f"{MORE_STEPS} If its gain varies, try a higher --degree.", name)
    shows_noise = bool(scale * np.std(fit.errors) > NOISE_FLOOR * span)
    constant, *others = scale * fit.weights[sum(shape.degree for shape in fit.shapes) :]
    output = {
        "unit": recording.units.get(name, ""),
        "range": (float(measured.min()), float(measured.max())),
        "rest": tidy(np.median(measured) if integrates else middle + constant, 8),
        "drift_per_s": tidy(others[0] / samples.step_s) if integrates else 0.0,
        "noise": _noise(scale * fit.errors, (simulated - measured.min()) / span, span, shows_noise),
        "gain_error": round(max(doubt, LEAST_GAIN_ERROR), 2),
        "max_offset": tidy(span, 3),
        "paths": {
            recording.sources[shape.source]: _path(recording, samples, shape, scale * fit.polynomial(i), bounds[i])
            for i, shape in sorted(enumerate(fit.shapes), key=lambda pair: pair[1].source)
        },
    }
    lags_s = {
        recording.sources[shape.source]: (samples.step_s * each.lag[0], samples.step_s * each.lag[1])
        for shape, each in zip(fit.shapes, bounds, strict=True)
    }
    return output, Run(regression.rows, simulated, measured - simulated, shows_noise, lags_s)


def _gain_doubt(fit: Fit, bounds: list[PathBounds], inputs: int) -> float:
    """The share by which the inputs' effects together may be wrong. A weak path counts for little."""
    paths = [path for path, shape in enumerate(fit.shapes) if shape.source < inputs] or range(len(bounds))
    doubts = [max(1 - bounds[path].gain[0], bounds[path].gain[1] - 1, bounds[path].missed_bend) for path in paths]
    return float(np.average(doubts, weights=[abs(fit.polynomial(path)[0]) for path in paths]))


def _path(recording: Recording, samples: Samples, shape: Shape, curve: Array, bounds: PathBounds) -> dict[str, Any]:
    step_s, half = samples.step_s, np.ptp(samples.sources[:, shape.source]) / 2
    gain = curve[0] / half / (step_s if shape.integrates else 1)
    lags, damping = shape.lags
    dead_s, early_s, late_s = step_s * np.array([shape.dead, *bounds.dead])
    if samples.timing is Timing.AFTER and shape.source >= len(recording.inputs):
        dead_s, early_s = max(dead_s - samples.period_s, 0), max(early_s - samples.period_s, 0)
    elif samples.timing is Timing.AFTER and not recording.timing:
        late_s += samples.period_s  # the rows may as well hold setpoints that stood before them
    return {
        "gain": tidy(gain),
        "gain_bounds": sorted(tidy(gain * factor, 3) for factor in bounds.gain),
        "bend": [tidy(weight / curve[0] / half**power) for power, weight in enumerate(curve[1:], 1)],
        "integrates": shape.integrates,
        "lags_s": [tidy(lag * step_s, 4) for lag in lags],
        "damping": damping and min(tidy(damping, 3), 0.999),
        "lead_s": tidy((shape.lead or 0) * (shape.lag or 0) * step_s, 4),
        "dead_time_s": tidy(dead_s, 4),
        "dead_time_bounds_s": (tidy(early_s, 4), tidy(late_s, 4)),
    }


def _noise(errors: Array, share: Array, span: float, shown: bool) -> list[float]:
    """Noise often grows with the reading. Fit its size as a line, then scale the line to match the errors' variance."""
    if not shown:
        return [tidy(UNSEEN_NOISE * span, 3)] * 2
    floor = float(np.std(errors)) / 5
    ends = np.maximum(np.linalg.lstsq(np.column_stack([1 - share, share]), np.abs(errors))[0], floor)
    ends *= np.sqrt(np.mean((errors / np.interp(share, (0, 1), ends)) ** 2)) * (1 + 2 / np.sqrt(len(share)))
    return [tidy(max(end, floor), 3) for end in ends]


def tidy(value: float | np.floating[Any], digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")
