"""A robust PI for each pairing of a loop: the one with the least loss in the scenarios, among those with safe margins.

    tuning = tune(ScenarioSource(binding))
    policy = build_policy(tuning.document)       # or save_policy, which adds known answers

The margins come from linear models of the twin, at rest and at the two ends of the scenarios, each with every extreme
of gain and dead time. The policy has no trained range, so it always has an answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from plantgate.config.derived import sources_of
from plantgate.config.site import LoopSpec
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model, Path
from plantgate.design.margins import Controller, Spectrum, worst_peak
from plantgate.design.probe.steps import probe, refusal
from plantgate.design.scenarios.scenario import Scenario
from plantgate.design.scenarios.source import ScenarioSource
from plantgate_common.problems import ProblemError
from plantgate_policies.manifest import FORMAT
from plantgate_sim.twin import Values

NOMINAL_PEAK, WORST_PEAK = 1.8, 3.0  # of the sensitivity

_SEED = 1_000_001  # apart from the seeds that evaluation uses
_SCENARIOS, _CANDIDATES, _ELITE, _ROUNDS = 10, 40, 8, 6


class Pairing(NamedTuple):
    """move = ki · e + kp · Δe at each decision, where e is the target less the input."""

    input: str
    output: str
    kp: float
    ki: float


@dataclass(frozen=True)
class Tuning:
    pairings: tuple[Pairing, ...]
    nominal_peak: float
    worst_peak: float
    document: dict[str, Any]  # policy.toml


def tune(source: ScenarioSource) -> Tuning:
    binding, spec = source.binding, source.binding.loop.spec
    if not spec.targets:
        raise refusal(binding, "has no target for a PI to follow", 'Give the controlled input a target = "...".')
    first = _first_guess(source)
    quick = source.quick()
    scenarios = quick.draw(_SCENARIOS, _SEED)
    nominal = Spectrum(_paired(source.model, first, spec))
    variants = [
        Spectrum(dynamics, gain, dead_time * dynamics.dead_time_s)
        for model in _across_the_range(source)
        for dynamics in [_paired(model, first, spec)]
        for gain, dead_time in source.corners()[1:]
    ]
    dynamics = _paired(source.model, first, spec)
    variants.append(Spectrum(dynamics, 1, dynamics.dead_time_s + spec.interval_s / 2))  # a real DCS is never prompt
    guess = np.array([[pairing.kp, pairing.ki] for pairing in first])

    def excess(gains: Array) -> Array:
        controller = _controller(gains)
        over = nominal.peak(controller) / NOMINAL_PEAK
        hopeful = over <= 1
        over[hopeful] = worst_peak(variants, _controller(gains[hopeful])) / WORST_PEAK if hopeful.any() else 0
        return over

    # The logarithms of the gains, as multiples of the first guess. An integrator wants ki to fall faster than kp.
    ladder = np.array([[[size, power * size]] * len(first) for size in np.arange(1.2, -6, -0.4) for power in (1, 2)])
    chance, candidates = np.random.default_rng(_SEED), ladder
    elite, losses = ladder[:0], np.zeros(0)
    for _ in range(_ROUNDS):
        candidates = candidates[excess(guess * np.exp(candidates)) <= 1][:_CANDIDATES]
        if len(candidates):
            losses = np.append(losses, pi_losses(quick, scenarios, first, guess * np.exp(candidates)))
            best = np.argsort(losses)[:_ELITE]
            elite, losses = np.concatenate([elite, candidates])[best], losses[best]
        if not len(elite):
            cause = f"no PI holds {', '.join(spec.targets)} with safe margins across the twin's range and uncertainty"
            raise refusal(binding, cause, "Narrow the outputs' range to where their effect keeps its sign.")
        spread = (elite.std(axis=0) + 0.1) * chance.choice([0.5, 1, 3], (2 * _CANDIDATES, 1, 1))
        candidates = elite[0] + spread * chance.standard_normal((2 * _CANDIDATES, *guess.shape))
    gains = np.vectorize(lambda gain: float(f"{gain:.4g}"))(guess * np.exp(elite[0]))
    pairings = tuple(Pairing(*pairing[:2], *pair) for pairing, pair in zip(first, gains.tolist(), strict=True))
    controller = _controller(gains)
    peaks = float(nominal.peak(controller)), float(worst_peak(variants, controller))
    return Tuning(pairings, *peaks, pi_document(source, pairings))


def describe(tuning: Tuning, source: ScenarioSource) -> Iterator[str]:
    spec = source.binding.loop.spec
    for name, output, kp, ki in tuning.pairings:
        unit = f"{spec.outputs[output].unit} per {spec.inputs[name].unit}"
        integral_s = spec.interval_s * kp / ki
        yield f"{output} holds {name}: kp {kp:.4g} and ki {ki:.4g} {unit}, an integral time of {integral_s:.3g} s."
    paired = {name for pairing in tuning.pairings for name in pairing[:2]}
    if idle := [name for name in spec.outputs if name not in paired]:
        yield f"No target is left for {', '.join(idle)}, so the PI does not move it."
    if lost := [name for name in spec.targets if name not in paired]:
        yield f"No output is left for {', '.join(lost)}, so the PI does not hold it."
    if spec.discrete:
        yield (
            f"It was tuned as if {', '.join(spec.discrete)} took any value at any time. "
            "`plantgate policy evaluate` shows it with the stages, the dwell and the limit on starts."
        )
    yield (
        f"The sensitivity peaks at {tuning.nominal_peak:.2f}, and at {tuning.worst_peak:.2f} in the worst case of "
        f"{source.uncertainty}."
    )


def _first_guess(source: ScenarioSource) -> list[Pairing]:
    """Pairs by the relative gain array, and tunes each pair by Skogestad's SIMC rule."""
    spec, model, steps = source.binding.loop.spec, source.model, source.objective.steps
    names, outputs = list(spec.targets), list(spec.outputs)
    gains = source.steady_gains[[source.binding.measured.index(name) for name in names], : len(outputs)]
    scaled = gains * [np.ptp(spec.outputs[name].range) for name in outputs] / [[steps[name]] for name in names]
    relative = scaled * np.linalg.pinv(scaled).T
    distance = np.where(relative > 1e-9, np.abs(np.log(np.maximum(relative, 1e-9))), 1e3 + 1e3 * (gains == 0))
    pairings = []
    for row, column in zip(*linear_sum_assignment(distance), strict=True):
        if not gains[row, column]:
            continue
        path, period_s = _as_seen(model.outputs[names[row]].paths[outputs[column]], spec, names[row]), model.period_s
        lags_s = sorted(path.lags_s * 2 if path.damping else path.lags_s, reverse=True)
        late_s = path.dead_time_s + period_s + max(0.0, -path.lead_s)
        if path.integrates:
            late_s += sum(lags_s)
            kp, integral_s = 0.5 / (path.gain * late_s), 8 * late_s
        else:
            late_s, lag_s = late_s + sum(lags_s[1:]) / 2, max(lags_s[0] + sum(lags_s[1:]) / 2, period_s / 4)
            kp, integral_s = 0.5 * lag_s / (path.gain * late_s), min(lag_s, 8 * late_s)
        pairings.append(Pairing(names[row], outputs[column], kp, kp * period_s / integral_s))
    return pairings


def _across_the_range(source: ScenarioSource) -> Iterator[Model]:
    """A bent gain is steeper somewhere else than where the loop starts."""
    yield source.model
    starts = source.quick().draw(100, _SEED, gain=1)
    points = {**starts.setpoints, **starts.rest.loads}
    first = next(iter(points.values()))
    for index in (first.argmin(), first.argmax()) if np.ptp(first) else ():
        point = {name: float(values[index]) for name, values in points.items()}
        try:
            yield probe(source.binding, point)
        except ProblemError:  # a plant may be dead at an end of its range, where no tuning would help
            continue


def _paired(model: Model, pairings: list[Pairing], spec: LoopSpec) -> Dynamics:
    inputs = {pairing.output: model.inputs[pairing.output] for pairing in pairings}
    outputs = {
        name: item.model_copy(
            update={"paths": {key: _as_seen(path, spec, name) for key, path in item.paths.items() if key in inputs}}
        )
        for name, *_ in pairings
        for item in [model.outputs[name]]
    }
    return Dynamics(model.model_copy(update={"inputs": inputs, "loads": {}, "outputs": outputs}))


def _as_seen(path: Path, spec: LoopSpec, name: str) -> Path:
    """Behind the input's filters. A path holds two lags, so the shortest of three counts as dead time, to be safe."""
    for source in sorted(sources_of(spec, [name]) & spec.inputs.keys()):
        if filter_s := spec.inputs[source].filter_s:
            lags_s = [*path.lags_s, filter_s] if path.damping else sorted([*path.lags_s, filter_s], reverse=True)
            room = len(path.lags_s) if path.damping else 2
            late_s = path.dead_time_s + sum(lags_s[room:])
            path = path.model_copy(update={"lags_s": tuple(lags_s[:room]), "dead_time_s": late_s})
    return path


def _controller(gains: Array) -> Controller:
    """`gains` is (..., pairing, kp and ki)."""
    kp, ki, unit = gains[..., 0], gains[..., 1], np.eye(gains.shape[-2])
    return Controller(np.array([unit, -unit]), np.stack([kp + ki, -kp], axis=-2)[..., None] * unit)


def pi_losses(source: ScenarioSource, scenarios: Scenario, pairings: list[Pairing], gains: Array) -> Array:
    each, targets = np.repeat(gains, len(scenarios.gain), axis=0), source.objective.targets
    before: Values = {}

    def control(values: Values) -> Values:
        moves = {}
        for (name, output, *_), (kp, ki) in zip(pairings, each.transpose(1, 2, 0), strict=True):
            error = values[targets[name]] - values[name]
            moves[output], before[name] = ki * error + kp * (error - before.get(name, error)), error
        return moves

    return source.losses(scenarios, len(gains), control)


def pi_document(source: ScenarioSource, pairings: tuple[Pairing, ...]) -> dict[str, Any]:
    spec = source.binding.loop.spec
    errors = [
        {"name": f"{name}_error", "input": name, "minus": spec.targets[name], "unit": spec.inputs[name].unit}
        for name, *_ in pairings
    ]
    document = {
        "format": FORMAT,
        "kind": "pid",
        "origin": f"PI tuned on a twin, for {source.uncertainty}",
        "interval_s": spec.interval_s,
        "observations": errors,
        "actions": [{"output": name, "unit": output.unit, "type": "delta"} for name, output in spec.outputs.items()],
    }
    if len(spec.outputs) == 1:
        return document | {"kp": -pairings[0].kp, "ki": -pairings[0].ki}
    changes = [error | {"name": f"{error['name']}_change", "change": 1} for error in errors]
    gain = [
        [getattr(pairing, term) if pairing.output == name else 0.0 for term in ("ki", "kp") for pairing in pairings]
        for name in spec.outputs
    ]
    return document | {"kind": "linear", "observations": errors + changes, "gain": gain}
