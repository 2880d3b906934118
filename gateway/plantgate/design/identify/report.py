"""Tell what was identified: a few lines for the terminal, and a page of plots for judging the fit."""

from pathlib import Path

import numpy as np

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.core.constraints.arx import Array, Dynamics
from plantgate.core.constraints.lookahead import NOISE_SIGMAS
from plantgate.design.identify.fit import UNSEEN_NOISE, Identified, shows_noise, step_responses
from plantgate.design.identify.recording import Timing
from plantgate.html_report import Notice, Section, Table, write_report

MAX_PLOTTED = 3000


def summary(found: Identified) -> list[str]:
    model = found.model
    lines = [f"{np.count_nonzero(found.samples.age):,} samples, {model.period_s:g} s apart.", *found.recording.notes]
    for name, covered in model.inputs.items():
        lines.append(
            f"{name} is covered from {covered.range[0]:g} to {covered.range[1]:g} {covered.unit}".rstrip() + "."
        )
    for name, output in model.outputs.items():
        lines.append(
            f"{name}: {_structure(found, name)}; held-out error {output.show(_rms(found.fits[name].errors))}; "
            f"gain error {output.gain_error:.0%}; noise margin up to {output.show(NOISE_SIGMAS * max(output.noise))}."
        )
    return lines + _cautions(found)


def write_fit_report(path: Path, found: Identified) -> None:
    model, samples = found.model, found.samples
    shown = slice(MAX_PLOTTED)
    minutes = samples.times_s[shown] / 60
    simulated = _simulated(found, len(minutes))
    steps = Dynamics(model, list(model.inputs)).settling_steps()
    responses = step_responses(model, steps)

    header = ["Output", "Equation", "Held-out error", "Noise, low end", "Noise, high end", "Gain error seen", "Allowed"]
    rows = [
        [
            name,
            _structure(found, name),
            *map(output.show, (_rms(found.fits[name].errors), *output.noise)),
            f"{found.gain_doubts[name]:.0%}",
            f"{output.gain_error:.0%}",
        ]
        for name, output in model.outputs.items()
    ]
    about = (
        f"{np.count_nonzero(samples.age):,} samples, {model.period_s:g} s apart. Every error is that of a one-step "
        f"prediction by a fit that had not seen the sample. Plots end after {MAX_PLOTTED:,} samples."
    )
    moves = _figure(
        "Setpoints",
        "minutes",
        ", ".join({covered.unit: None for covered in model.inputs.values()}),
        *(Curve(name, minutes, samples.setpoints[shown, i], "step") for i, name in enumerate(model.inputs)),
    )
    cautions = [Notice(text) for text in _cautions(found)]
    sections = [Section("Fit", [about, *found.recording.notes, *cautions, Table(header, rows), moves])]

    for column, (name, output) in enumerate(model.outputs.items()):
        fit = found.fits[name]
        measured = Curve("measured", minutes, samples.measured[shown, column], "dots")
        title = "Measured, and simulated from the setpoints alone"
        track = _figure(title, "minutes", output.unit, measured, Curve("simulated", minutes, simulated[:, column]))
        predicted, band = samples.measured[fit.rows, column] - fit.errors, NOISE_SIGMAS * np.array(output.noise)
        errors = _figure(
            "Held-out errors: a curve in them asks for a higher degree",
            f"predicted {name}",
            output.unit,
            Curve("error", predicted[shown], fit.errors[shown], "dots"),
            Curve("noise margin above", output.range, band, colour="pen1"),
            Curve("noise margin below", output.range, -band, colour="pen1"),
        )
        seconds = np.arange(steps + 1) * model.period_s
        answers = (Curve(cause, seconds, [0, *responses[:, column, i]]) for i, cause in enumerate(model.inputs))
        answer = _figure("Response to a step across each input's range", "seconds", output.unit, *answers)
        sections.append(Section(name, [track, errors, answer]))
    write_report(path, "Model fit", sections, Path(found.recording.source).name)


def _cautions(found: Identified) -> list[str]:
    cautions = []
    if found.samples.timing is Timing.AFTER and not found.recording.timing:
        cautions.append(
            "Each row's setpoints are taken to start at that row, as its measurements have not answered them yet. If "
            "they stood before it and the process has a dead time, add --setpoints-stood before."
        )
    for name, output in found.model.outputs.items():
        if not shows_noise(found.fits[name], float(np.ptp(output.range))):
            cautions.append(
                f"The data shows next to no noise on {name}, as if smoothed, so {UNSEEN_NOISE:.0%} of its range is "
                "assumed. If the live sensor is as quiet, lower its noise in the model file."
            )
        if NOISE_SIGMAS * max(output.noise) > np.ptp(output.range) / 5:
            cautions.append(
                f"The margin on {name} is over a fifth of its range, so the filter will keep far from a limit."
            )
    return cautions


def _structure(found: Identified, name: str) -> str:
    output = found.model.outputs[name]
    parts = [f"{other} order {len(weights)}" for other, weights in output.past.items()]
    parts += [
        f"{cause} order {len(effect.coefficients)}, delay {effect.delay}, degree {len(effect.coefficients[0])}"
        for cause, effect in output.effects.items()
    ]
    return "; ".join(parts)


def _simulated(found: Identified, count: int) -> Array:
    """The model left to run on the recorded setpoints. Only the start of each run is taken from the measurements."""
    dynamics, samples = Dynamics(found.model, found.recording.inputs), found.samples
    rows = np.nan_to_num(np.hstack([samples.measured, samples.setpoints])[:count])
    free = samples.age[:count] > dynamics.depth
    for row in np.flatnonzero(free):
        history = rows[row - dynamics.depth : row][::-1]
        rows[row, : dynamics.width] = np.add(*dynamics.parts(history, rows[row, dynamics.width :]))
    return np.where(free[:, None], rows[:, : dynamics.width], np.nan)


def _figure(title: str, x: str, y: str, *curves: Curve) -> Figure:
    return Figure([[Chart(Axis(x), Axis(y), curves, title)]])


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))
