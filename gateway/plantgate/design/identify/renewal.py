"""Set a new fit beside the old model: say what has changed, and keep what a small step test cannot show.

A model confines the loop to the range that it covers. One that covered only the test's few percent would stop the loop
from following its target, and would train a policy for those few percent alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.model import FORMAT, Input, Measurement, Model, Path
from plantgate.core.constraints.responses import responses, settling_steps
from plantgate.design.identify.fit import Identified, identify, tidy
from plantgate.design.identify.recording import Recording
from plantgate_common.units import same_unit

NARROW = 0.5  # of the old range: a test that covers less cannot show how the gain bends over the whole
SURE_LOAD = 0.25  # the widest bounds, as a share of its gain, with which a load's new path replaces the old
_ONE_LAG = 1 - 1 / math.e
_KINDS = {True: "integrating", False: "settling"}

Change = tuple[str, str, str, str, str]
"""A path, one of its figures, what that was, what it is, and whether the bounds show a change."""


def renew(recording: Recording, old: Model, period_s: float | None, degree: int | None) -> Identified:
    """Fit a step test, and complete the result from the old model."""
    old = with_paths(old)
    seen = _covered(recording, old)
    moved = [name for name in recording.inputs if name not in seen or np.ptp(seen[name])] or list(recording.inputs)
    narrow = [name for name, ends in seen.items() if np.ptp(ends) < NARROW * np.ptp(old.sources[name].range)]
    straight, setpoints = [] if degree else narrow, recording.setpoints[:, list(map(recording.inputs.index, moved))]
    found = identify(replace(recording, inputs=tuple(moved), setpoints=setpoints), period_s, degree, straight)

    sources, outputs, notes = dict(found.model.sources), dict(found.model.outputs), list(recording.notes)
    for name, (low, high) in seen.items():
        rest = sources[name].at_rest if name in sources else (low + high) / 2
        covered = _joined(old.sources[name].range, (tidy(low, 10), tidy(high, 10)))
        step = max(old.sources[name].step, sources[name].step if name in sources else 0)
        sources[name] = Input(unit=recording.units[name], range=covered, rest=tidy(rest, 10), step=step)
        if name in moved and name in narrow:
            notes.append(
                f"The test moved {name} from {low:.4g} to {high:.4g} {recording.units[name]}. Over the rest of the old "
                "model's range, its gain is taken to have changed by the same factor."
            )
    for name, output in found.model.outputs.items():
        if not _knows(old, name, output.unit) or (before := old.outputs[name]).integrates != output.integrates:
            continue
        paths = dict(output.paths)
        for source in (each for each in before.paths if each in seen):
            was = _about(before.paths[source], old.sources[source], sources[source].at_rest)
            if source not in moved and not (source in paths and _is_sure(paths[source])):
                paths[source] = was
                notes.append(f"The path from {source} to {name} is the old model's, as the test does not show it.")
            elif source in paths and source in straight:
                paths[source] = paths[source].model_copy(update={"bend": was.bend})
        outputs[name] = _widened(output, before).model_copy(update={"paths": paths})
    used = {source for output in outputs.values() for source in output.paths}
    model = Model(
        format=FORMAT,
        period_s=found.model.period_s,
        inputs={name: sources[name] for name in recording.inputs if name in used},
        loads={name: sources[name] for name in recording.loads if name in used},
        outputs=outputs,
    )
    return replace(found, model=model, recording=replace(found.recording, notes=tuple(notes)))


def changes(old: Model, found: Identified) -> list[Change]:
    """Gains are compared where the new model rests."""
    return list(_changes(with_paths(old), found))


def with_paths(model: Model) -> Model:
    """A model of format 1 with the gains, lags and dead times that its step responses show."""
    if model.format > 1:
        return model
    dynamics = Dynamics(model)
    answers = responses(dynamics, 2 * settling_steps(dynamics)).to_held
    outputs = {}
    for row, (name, output) in enumerate(model.outputs.items()):
        ramps, paths = bool(dynamics.integrating[row]), {}
        for column, (source, item) in enumerate(model.inputs.items()):
            answer = answers[:, row, column]
            answer = np.diff(answer, axis=0, prepend=0) / model.period_s if ramps else answer
            _, gain, *bend = _padded(Polynomial([0, *answer[-1]])(Polynomial([item.at_rest, 1])))
            if gain:
                share = answer @ dynamics.slopes(dynamics.sources_at_rest)[column] / gain
                dead = int(np.argmax(share != 0))
                lag = int(np.argmax(share[dead:] >= _ONE_LAG))
                paths[source] = Path(
                    gain=gain,
                    bend=tuple(np.trim_zeros(np.divide(bend, gain), "b")),
                    integrates=ramps,
                    lags_s=((lag + 0.5) * model.period_s,) if lag else (),
                    dead_time_s=dead * model.period_s,
                )
        outputs[name] = output.model_copy(update={"constant": 0.0, "past": {}, "effects": {}, "paths": paths})
    return model.model_copy(update={"format": FORMAT, "outputs": outputs})


def _changes(old: Model, found: Identified) -> Iterator[Change]:
    new = found.model
    for name, run in found.runs.items():
        earlier = old.outputs[name].paths if _knows(old, name, new.outputs[name].unit) else {}
        for source, path in new.outputs[name].paths.items():
            if source not in earlier or not _knows(old, source, new.sources[source].unit):
                continue
            if (was := _about(earlier[source], old.sources[source], new.sources[source].at_rest)) == path:
                continue
            title = f"{source} to {name}"
            if was.integrates != path.integrates:
                yield title, "kind", _KINDS[was.integrates], _KINDS[path.integrates], "changed"
                continue
            figures = {
                "gain": ((was.gain, was.gain_bounds), (path.gain, path.gain_bounds), ""),
                "time constant": ((was.total_lag_s, None), (path.total_lag_s, run.lag_bounds_s[source]), " s"),
                "dead time": (
                    (was.dead_time_s, was.dead_time_bounds_s),
                    (path.dead_time_s, path.dead_time_bounds_s),
                    " s",
                ),
            }
            for figure, (before, now, unit) in figures.items():
                yield title, figure, _shown(*before, unit), _shown(*now, unit), _verdict(*before, *now)


def _shown(value: float, bounds: tuple[float, float] | None, unit: str) -> str:
    return f"{value:.3g}{unit}" + (f" ({bounds[0]:.3g} to {bounds[1]:.3g})" if bounds else "")


def _verdict(was: float, was_bounds: tuple[float, float] | None, now: float, bounds: tuple[float, float] | None) -> str:
    (low, high), (lowest, highest) = was_bounds or (was, was), bounds or (now, now)
    if low <= highest and lowest <= high:
        return "no change shown"
    return f"changed, to {now / was:.2g} times" if was else "changed"


def _covered(recording: Recording, old: Model) -> dict[str, tuple[float, float]]:
    """How far each of the old model's sources went in the test."""
    columns = np.hstack([recording.setpoints, recording.measured[:, len(recording.predicted) :]]).T
    return {
        name: (float(np.nanmin(column)), float(np.nanmax(column)))
        for name, column in zip(recording.sources, columns, strict=True)
        if name in old.sources and _knows(old, name, recording.units[name]) and np.isfinite(column).any()
    }


def _joined(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    return min(one[0], other[0]), max(one[1], other[1])


def _knows(old: Model, name: str, unit: str) -> bool:
    item = old.sources.get(name) or old.outputs.get(name)
    return item is not None and (not item.unit or not unit or same_unit(item.unit, unit))


def _is_sure(path: Path) -> bool:
    return all(abs(end / path.gain - 1) <= SURE_LOAD for end in path.gain_bounds or ())


def _about(path: Path, source: Input, rest: float) -> Path:
    """The same path, with its gain and bend stated at another rest."""
    distance = min(max(rest, source.range[0]), source.range[1]) - source.at_rest
    _, slope, *bend = _padded(Polynomial([0, 1, *path.bend])(Polynomial([distance, 1])))
    if not (path.bend and slope):
        return path
    gain, bounds = (
        tidy(slope * path.gain),
        path.gain_bounds and tuple(sorted(tidy(slope * end) for end in path.gain_bounds)),
    )
    bend = [tidy(weight / slope) for weight in bend[: len(path.bend)]]
    return path.model_copy(update={"gain": gain, "gain_bounds": bounds, "bend": tuple(bend)})


def _padded(curve: Polynomial) -> list[float]:
    return [*map(float, curve.coef), 0.0, 0.0, 0.0][:4]


def _widened(output: Measurement, before: Measurement) -> Measurement:
    """Over the old range too. The noise is as measured, and grows with the reading as it did."""
    covered, middle = _joined(before.range, output.range), sum(output.range) / 2
    noise = tuple(tidy(before.noise_at(end) * output.noise_at(middle) / before.noise_at(middle), 3) for end in covered)
    return output.model_copy(
        update={"range": covered, "noise": noise, "max_offset": max(before.max_offset, output.max_offset)}
    )
