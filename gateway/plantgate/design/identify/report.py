"""Tell what was identified: a few lines for the terminal, and a page of plots for judging the fit."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.core.constraints import model as models
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.lookahead import NOISE_SIGMAS
from plantgate.core.constraints.simulation import Simulation
from plantgate.design.identify.fit import UNSEEN_NOISE, Identified
from plantgate.design.identify.recording import Timing
from plantgate.design.identify.renewal import Change
from plantgate.html_report import Notice, Section, Table, write_report

MAX_PLOTTED = 3000
RESPONSE_POINTS = 200


def summary(found: Identified, changes: Sequence[Change] = ()) -> list[str]:
    model = found.model
    lines = [_extent(found), *found.recording.notes]
    for name, covered in model.sources.items():
        lines.append(
            f"{name} is covered from {covered.range[0]:g} to {covered.range[1]:g} {covered.unit}".rstrip() + "."
        )
    for name, output in model.outputs.items():
        for source in output.paths:
            gain, lags, dead_time = _described(model, name, source)
            lines.append(f"{source} to {name}: gain {gain}; {lags}; dead time {dead_time}.")
        lines.append(
            f"{name}: free-run error {output.show(_rms(found.runs[name].errors))}; "
            f"gain error {output.gain_error:.0%}; noise margin up to {output.show(NOISE_SIGMAS * max(output.noise))}."
        )
    if changes:
        lines.append("Since the old model:")
        lines += [f"  {path}, {figure}: was {was}, is {now}: {verdict}." for path, figure, was, now, verdict in changes]
    return lines + _cautions(found)


def write_fit_report(path: Path, found: Identified, changes: Sequence[Change] = ()) -> None:
    model, samples = found.model, found.samples
    minutes = np.arange(len(samples.sources)) * samples.step_s / 60
    every = math.ceil(max(len(run.rows) for run in found.runs.values()) / MAX_PLOTTED)
    paths = [
        [source, name, *_described(model, name, source)] for name, o in model.outputs.items() for source in o.paths
    ]
    outputs = [
        [name, *map(output.show, (_rms(found.runs[name].errors), *output.noise)), f"{output.gain_error:.0%}"]
        for name, output in model.outputs.items()
    ]
    about = (
        f"{_extent(found)} The figures in brackets are bounds. A free run is the model driven by the "
        f"setpoints and loads alone. The plots close up long gaps, and thin a long record to {MAX_PLOTTED:,} points."
    )
    shown = slice(None, None, math.ceil(len(minutes) / MAX_PLOTTED))
    sources = zip(found.recording.sources, samples.sources[shown].T, strict=True)
    units = ", ".join({item.unit: None for item in model.sources.values()})
    moves = _figure("Setpoints and loads", "minutes", units, *(Curve(n, minutes[shown], x, "step") for n, x in sources))
    tables = [
        Table(["From", "To", "Gain", "Lags", "Dead time"], paths),
        Table(["Measurement", "Free-run error", "Noise, low end", "Noise, high end", "Gain error allowed"], outputs),
    ]
    sections = [Section("Fit", [about, *found.recording.notes, *map(Notice, _cautions(found)), *tables, moves])]
    if changes:
        table = Table(["Path", "Figure", "Was", "Is", "Verdict"], [list(change) for change in changes])
        sections.append(Section("Since the old model", [table]))

    for name, output in model.outputs.items():
        run = found.runs[name]
        rows, simulated, errors = run.rows[::every], run.simulated[::every], run.errors[::every]
        curves = Curve("measured", minutes[rows], simulated + errors, "dots"), Curve("run", minutes[rows], simulated)
        track = _figure("Measured, and the model's free run", "minutes", output.unit, *curves)
        title = "Free-run errors: a curve in them asks for a higher degree"
        missed = _figure(title, f"simulated {name}", output.unit, Curve("error", simulated, errors, "dots"))
        sections.append(Section(name, [track, missed, *(_step_plot(model, name, source) for source in output.paths)]))
    write_report(path, "Model fit", sections, Path(found.recording.source).name)


def _extent(found: Identified) -> str:
    return f"{max(len(run.rows) for run in found.runs.values()):,} samples, {found.samples.period_s:g} s apart."


def _described(model: models.Model, name: str, source: str) -> tuple[str, str, str]:
    """A path's gain, lags and dead time, in words."""
    output, cause = model.outputs[name], model.sources[source]
    path = output.paths[source]
    low, high = path.gain_bounds or (path.gain, path.gain)
    unit = f" {output.unit} per {cause.unit}" if output.unit and cause.unit else ""
    gain = f"{path.gain:.3g} ({low:.3g} to {high:.3g}){unit}{' per s' if path.integrates else ''}"
    if path.bend:
        slope = np.polynomial.Polynomial([0, 1, *path.bend]).deriv() * path.gain
        gain += ", bending from " + " to ".join(f"{slope(end - cause.at_rest):.3g} at {end:g}" for end in cause.range)
    parts = ["integrates"] if path.integrates else []
    parts += [f"lag {lag:.4g} s" for lag in path.lags_s]
    parts += [f"second order with damping {path.damping:.2g}"] if path.damping else []
    parts += [f"lead {path.lead_s:.4g} s"] if path.lead_s else []
    early, late = path.dead_time_bounds_s or (path.dead_time_s, path.dead_time_s)
    return gain, ", ".join(parts) or "no lag", f"{path.dead_time_s:.4g} s ({early:.4g} to {late:.4g})"


def _cautions(found: Identified) -> list[str]:
    cautions = ["The record is too long to fit whole, so its oldest part was left out."] if found.samples.cut else []
    if found.samples.timing is Timing.AFTER and not found.recording.timing:
        cautions.append(
            "Each row's setpoints are taken to start at that row, as its measurements have not answered them yet. If "
            "they stood before it and the process has a dead time, add --setpoints-stood before."
        )
    cautions += [
        f"The load {name} is left out, as the data shows no effect of it. Record a time in which it changes more."
        for name in found.recording.loads
        if name not in found.model.loads
    ]
    for name, output in found.model.outputs.items():
        if not found.runs[name].shows_noise:
            cautions.append(
                f"The data shows next to no noise on {name}, as if smoothed, so {UNSEEN_NOISE:.0%} of its range is "
                "assumed. If the live sensor is as quiet, lower its noise in the model file."
            )
        if NOISE_SIGMAS * max(output.noise) > np.ptp(output.range) / 5:
            cautions.append(
                f"The margin on {name} is over a fifth of its range, so the filter will keep far from a limit."
            )
    return cautions


def _step_plot(model: models.Model, name: str, source: str) -> Figure:
    """The answer to a step from the middle of the source's range to its top, as fitted and at the bounds."""
    path = model.outputs[name].paths[source]
    length_s = 1.5 * path.dead_time_s + 5 * sum(path.lags_s) / (path.damping or 1) + 5 * model.period_s
    dynamics = Dynamics(model, period_s=length_s / RESPONSE_POINTS)
    gains, dead_times = dynamics.gain_factor_bounds, dynamics.dead_time_bounds_s
    count, rest = len(model.inputs), dynamics.sources_at_rest
    stepped = np.where([other == source for other in dynamics.sources], dynamics.ranges[:, 1], rest)
    members = np.array([np.ones_like(gains[0]), *gains]), np.array([dynamics.dead_time_s, *dead_times[::-1]])
    # An integrator may drift at rest, so the answer is what the step adds to a run without it.
    runs = []
    for sources in (stepped, rest):
        plants = Simulation(dynamics, rest[:count], rest[count:], 3, *members)
        runs.append([plants.outputs, *(plants.step(sources[:count], sources[count:]) for _ in range(RESPONSE_POINTS))])
    answers = np.subtract(runs[0], runs[1])[..., dynamics.outputs.index(name)]
    size = f"{(stepped - rest).sum():.3g} {model.sources[source].unit}".rstrip()
    seconds = np.linspace(0, length_s, RESPONSE_POINTS + 1)
    titles = "fitted", "weakest and latest", "strongest and soonest"
    curves = (Curve(title, seconds, answer) for title, answer in zip(titles, answers.T, strict=True))
    return _figure(f"Response to a step of {size} in {source}", "seconds", model.outputs[name].unit, *curves)


def _figure(title: str, x: str, y: str, *curves: Curve) -> Figure:
    return Figure([[Chart(Axis(x), Axis(y), curves, title)]])


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))
