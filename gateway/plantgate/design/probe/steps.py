"""Steps each output and load of a twin up and down, and makes a linear model of what follows.

Both steps meet the same noise, so half their difference is free of it, and of any drift, even in a user's own program.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.core.constraints.dynamics import Array
from plantgate.core.constraints.model import MAX_VARIABLES, Input, Measurement, Model
from plantgate.design.probe.curves import fit_path
from plantgate.design.twins.binding import Binding
from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.twin import Signal, Twin

Flags = NDArray[np.bool_]

MAX_DECISIONS = 16_384

_SHARES = (0.1, 0.02, 0.002)  # of a source's range. A smaller step is for a plant that the larger drives to an end
_FEWEST_DECISIONS = 32
_PATIENCE = 1024  # decisions for which a twin that states no dead time may show nothing
_STILL = 0.005
_STRAIGHT, _DEAD_STRAIGHT = 0.02, 1e-4  # for a ramp that the twin states, and for one that might be a very slow lag


class _Test(NamedTuple):
    response: Array  # to a unit step: a row a decision, a column a measurement
    noise: Array  # what is left of the noise in it
    ramps: Flags  # which columns end in a ramp
    common: Array  # the mean of the two runs


def probe(binding: Binding, point: Mapping[str, float] | None = None) -> Model:
    """The twin's response about `point`, which names outputs and loads. Left out, about where the loop starts."""
    try:
        return _model(binding, point or {})
    except ProblemError:
        if binding.twin.vectorised or binding.twin.integrating or point:
            raise
    # A user's program is run to rest as it starts. One that integrates may only have filled up, with no sign of it.
    binding.twin.integrating = frozenset(binding.measured)
    return _model(binding, {})


def _model(binding: Binding, point: Mapping[str, float]) -> Model:
    spec, twin = binding.loop.spec, binding.start()
    ranges = {name: output.range for name, output in spec.outputs.items()}
    ranges |= {load.name: _load_range(binding, load) for load in twin.loads}
    if max(len(spec.outputs), len(twin.loads), len(binding.measured)) > MAX_VARIABLES:
        raise refusal(binding, f"has more than {MAX_VARIABLES} setpoints, loads or measurements", "Split the loop.")
    at = {**binding.setpoints, **twin.nominal_loads, **point}
    may_ramp = np.isin(binding.measured, list(_restless(binding)))
    tests = {name: _step_test(binding, twin, at, name, ends, may_ramp) for name, ends in ranges.items()}

    outputs, signals = {}, {signal.name: signal for signal in twin.inputs}
    common = next(iter(tests.values())).common
    for column, name in enumerate(binding.measured):
        item, rest = spec.inputs[name], float(common[0, column])
        peaks = {key: np.abs(test.response[:, column]).max() * np.ptp(ranges[key]) for key, test in tests.items()}
        faint = max(1e-4 * max(peaks.values()), 1e-12 * np.ptp(item.valid))
        paths = {
            key: fit_path(
                test.response[:, column], spec.interval_s, integrates=bool(test.ramps[column]), noise=test.noise[column]
            )
            for key, test in tests.items()
            if peaks[key] > max(faint, 5 * test.noise[column] * np.ptp(ranges[key]))
        }
        sensor = twin.noise_std(signals[name], rest), signals[name].resolution / math.sqrt(12)
        noise = max(math.hypot(*sensor, _noise(common)[column]), 1e-9 * np.ptp(item.valid))
        later = common[len(common) // 2 :, column]
        drift = np.polyfit(np.arange(len(later)) * spec.interval_s, later, 1)[0]
        outputs[name] = Measurement(
            unit=item.unit,
            range=item.valid,
            rest=rest,
            noise=(noise, noise),
            gain_error=0,
            max_offset=np.ptp(item.valid),
            paths=paths,
            drift_per_s=drift if any(path.integrates for path in paths.values()) else 0.0,
        )
    for name in spec.targets or binding.measured[:1]:
        moved = [outputs[name]] if spec.targets else outputs.values()
        if not any(output.paths.keys() & spec.outputs.keys() for output in moved):
            cause = f"on the twin, {name} does not respond to {' or '.join(spec.outputs)}"
            raise refusal(binding, cause, "Check the names, and that the plant starts clear of its limits.")
    sources = {name: Input(range=ends, rest=at[name]) for name, ends in ranges.items()}
    inputs = {name: sources.pop(name) for name in spec.outputs}
    return Model(format=2, period_s=spec.interval_s, inputs=inputs, loads=sources, outputs=outputs)


def refusal(binding: Binding, cause: str, remedy: str) -> ProblemError:
    return ProblemError(Problem(binding.loop.file, f"loops.{binding.loop.name}", cause, remedy))


def _load_range(binding: Binding, load: Signal) -> tuple[float, float]:
    """Where it usually is. If the twin does not say, that is taken to be near its nominal value."""
    nominal, item = binding.twin.nominal_loads[load.name], binding.loop.spec.inputs.get(load.name)
    low, high = (max(load.low, item.valid[0]), min(load.high, item.valid[1])) if item else (load.low, load.high)
    if not low <= nominal <= high:
        low, high = load.low, load.high
    reach = 0.15 * (high - low if math.isfinite(high - low) else abs(nominal) or 1)
    usual = load.usual or (nominal - reach, nominal + reach)
    return max(low, min(usual[0], nominal)), min(high, max(usual[1], nominal))


def _restless(binding: Binding) -> frozenset[str]:
    """A user's program shows that it integrates only when it is started out of balance."""
    if binding.twin.vectorised:
        return binding.twin.integrating
    twin = binding.start()
    for name, output in binding.loop.spec.outputs.items():
        up = min(output.range[1], binding.setpoints[name] + _SHARES[0] * np.ptp(output.range))
        twin.reset({**binding.setpoints, name: up if up > binding.setpoints[name] else np.mean(output.range)})
    return twin.integrating


def _step_test(
    binding: Binding, twin: Twin, at: Mapping[str, float], source: str, ends: tuple[float, float], may_ramp: Flags
) -> _Test:
    spec = binding.loop.spec
    signals = {signal.name: signal for signal in twin.inputs}
    low, high = np.array([(signals[name].low, signals[name].high) for name in binding.measured]).T
    needed = np.array([name in spec.targets for name in binding.measured])
    fewest = max(_FEWEST_DECISIONS, 2 * math.ceil(twin.dead_time_s / spec.interval_s))
    twins = twin, twin.another()
    for share in _SHARES:
        values = np.clip(at[source] + share * (ends[1] - ends[0]) * np.array([1, -1]), *ends)
        runs: list[list[list[float]]] = []
        for each, value in zip(twins, values, strict=True):
            loads = {load.name: at[load.name] for load in twin.loads}
            each.reset({name: at[name] for name in spec.outputs}, loads=loads, targets=twin.targets, noise=False)
            runs.append([_read(binding, each)])
            (each.set_loads if source in loads else each.set_setpoints)({source: value})
        count = fewest
        while count <= MAX_DECISIONS:
            for each, run in zip(twins, runs, strict=True):
                while len(run) <= count:
                    each.advance(spec.interval_s)
                    run.append(_read(binding, each))
            both = np.array(runs)
            if not np.isfinite(both).all():
                break
            clear = ~(((both <= low) | (both >= high)) & (both != both[:, :1]) & may_ramp).any(axis=(0, 2))
            usable = len(clear) if clear.all() else int(clear.argmin())
            if usable > 8:
                up, down = both[:, :usable]
                response = (up - down) / (values[0] - values[1])
                noise = _noise(response)
                still, ramps = _ending(response, noise, np.where(may_ramp, _STRAIGHT, _DEAD_STRAIGHT))
                silent = np.abs(response).max(axis=0) <= 5 * noise
                waiting = not twin.vectorised and (silent & needed).any() and count < _PATIENCE and clear.all()
                if (still | ramps & (may_ramp | (not twin.vectorised))).all() and not waiting:
                    return _Test(response, noise, ~still, (up + down) / 2)
            if not clear.all():
                break
            count *= 2
        else:
            break
    cause = f"after a step of {source}, the twin neither settles nor ramps within {MAX_DECISIONS:,} decisions"
    raise refusal(
        binding, cause, "Use a longer interval_s. A plant that runs away needs a stabilising loop in the twin."
    )


def _read(binding: Binding, twin: Twin) -> list[float]:
    values = twin.true_values()
    return [values[name] for name in binding.measured]


def _noise(run: Array) -> Array:
    """From the second differences of its later half, which a smooth curve hardly has."""
    with np.errstate(over="ignore"):
        return np.asarray(np.diff(run[len(run) // 2 :], 2, axis=0).std(axis=0) / math.sqrt(6))


def _ending(response: Array, noise: Array, straight: Array) -> tuple[Flags, Flags]:
    """For each column, whether it ends still, and whether it ends in a straight line."""
    length = max(1, len(response) // 8)
    means = response[-4 * length :].reshape(4, length, -1).mean(axis=1)
    slopes, blur = np.diff(means, axis=0), 6 * noise / math.sqrt(length)
    still = np.ptp(means[1:], axis=0) <= _STILL * np.abs(response).max(axis=0) + blur
    return still, np.ptp(slopes, axis=0) <= straight * np.abs(slopes[-1]) + blur
