"""A linear-quadratic regulator for an identified model, as a `linear` policy that is safe across the model's bounds.

The design is in velocity form. It sees each tracked error and the recent *changes* of the measurements, setpoints and
loads, and gives a move. So it leaves no offset when the model is wrong, and has no integral to wind up against a limit.
It minimises Σ (error / its range)² + move_weight · Σ (move / its range)².

As in Coarse-ID control, the model comes with bounds, and the controller must hold every plant inside them. Here the
move weight is raised until it does.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model
from plantgate.design.margins import Controller, Spectrum, worst_peak
from plantgate.design.twins.binding import SiteLoop
from plantgate.runtime.policy_runner import misfits
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.manifest import FORMAT
from plantgate_policies.saving import build_policy

MAX_STATES = 300
WORST_PEAK = 4.0  # of the sensitivity, on any plant inside the bounds

_LEAST_DOUBT = 0.25  # of each gain and dead time: a plant changes after its test
_DOUBLINGS = 30
_NEGLIGIBLE = 1e-6  # of the largest gain
_DEPTH = 6  # changes of each measurement that the policy sees, where the model's state is not the measurements
# How the loop is taken to be stirred, in shares of a range, when weighing a noisy measurement against the model.
_MOVES, _UPSETS, _PAST = 0.1, 0.02, 1000


class _Change(NamedTuple):
    source: str  # the manifest's key
    name: str
    lag: int


def lqr_policy(
    model: Model, targets: Mapping[str, str], move_weight: float = 1.0, file: str = "", interval_s: float | None = None
) -> dict[str, Any]:
    """The policy's manifest, whose origin states the margins. `targets` maps an output to its target's name."""
    targets = targets or {name: f"{name}_target" for name in model.outputs}
    dynamics = Dynamics(model, period_s=interval_s)
    if problems := [Problem(file, *found) for found in _obstacles(dynamics, targets, interval_s)]:
        raise ProblemError(*problems)
    design, plants = _Design(dynamics, list(targets)), list(_variants(dynamics))
    if design.gain(move_weight) is None:
        cause = f"no gain can hold {', '.join(targets)} on target: the setpoints cannot move them independently"
        raise ProblemError(Problem(file, "", cause, "Track other measurements, or fewer."))
    for weight in move_weight * 2.0 ** np.arange(_DOUBLINGS):
        gain = design.gain(weight)
        if gain is not None and (peak := worst_peak(plants, design.controller(gain))) <= WORST_PEAK:
            break
    else:
        cause = "no LQR holds every plant inside the model's bounds on gain and dead time"
        raise ProblemError(Problem(file, "", cause, "Identify the model from a longer test, or track less."))

    errors = [
        {"name": f"{name}_error", "input": name, "minus": target, "unit": model.outputs[name].unit}
        for name, target in targets.items()
    ]
    changes = [
        {"name": f"{name}_change" + (f"_{lag}" if lag else ""), source: name, "unit": item.unit, "change": 1}
        | ({"lag": lag} if lag else {})
        for source, name, lag in design.changes
        for item in [model.outputs.get(name) or model.sources[name]]
    ]
    used = np.abs(gain).max(axis=0) > 0
    raised = f", raised from {move_weight:g} for the model's uncertainty" * bool(weight > move_weight)
    return {
        "format": FORMAT,
        "kind": "linear",
        "origin": f"LQR with a move weight of {weight:g}{raised}. {_margins(dynamics, design.controller(gain))} "
        f"Inside the model's bounds, its sensitivity peaks at {peak:.2g}.",
        "interval_s": dynamics.period_s,
        "gain": [[float(f"{value:.6g}") for value in row] for row in gain[:, used]],
        "observations": [item for item, keep in zip([*changes, *errors], used, strict=True) if keep],
        "actions": [{"output": name, "unit": item.unit, "type": "delta"} for name, item in model.inputs.items()],
    }


def lqr_for_loop(model: Model, loop: SiteLoop, move_weight: float = 1.0, file: str = "") -> dict[str, Any]:
    """With the loop's targets and interval, and with its units where the model states none."""
    spec = loop.spec
    if not spec.targets:
        raise ProblemError(Problem(loop.file, f"loops.{loop.name}", "no input has a target", 'Add target = "NAME".'))
    document = lqr_policy(model, spec.targets, move_weight, file, spec.interval_s)
    for keys in (*document["observations"], *document["actions"]):
        name = keys.get("input") or keys.get("readback") or keys["output"]
        if not keys["unit"] and (signal := spec.inputs.get(name) or spec.outputs.get(name)):
            keys["unit"] = signal.unit
    if problems := [Problem(loop.file, *breach) for breach in misfits(loop.name, spec, build_policy(document))]:
        raise ProblemError(*problems)
    return document


def _obstacles(
    dynamics: Dynamics, targets: Mapping[str, str], interval_s: float | None
) -> Iterator[tuple[str, str, str]]:
    outputs = ", ".join(dynamics.outputs)
    for name in targets:
        if name not in dynamics.outputs:
            yield name, "is not a measurement of the model", f"Track some of {outputs}."
    if len(targets) > len(dynamics.inputs):
        cause = f"{len(dynamics.inputs)} setpoint(s) cannot hold {len(targets)} measurements on target"
        yield "", cause, f"Choose among {outputs} with --track."
    if interval_s and interval_s != dynamics.period_s:
        yield "", "a model of format 1 has one period", "Leave out --interval-s, or identify the model again."
    if (waiting := dynamics.dead_time_s.max(axis=0).sum() / dynamics.period_s) > MAX_STATES:
        cause = f"its dead times come to {waiting:.0f} decisions, and an LQR can remember {MAX_STATES}"
        yield "", cause, "Give a longer --interval-s."


class _Design:
    """In shares of each range, the weights are ones and the equations are well conditioned whatever the units."""

    def __init__(self, dynamics: Dynamics, tracked: list[str]) -> None:
        self._dynamics, self._count = dynamics, len(dynamics.inputs)
        self._tracked = [dynamics.outputs.index(name) for name in tracked]
        spans = np.array([np.ptp(output.range) for output in dynamics.model.outputs.values()])
        a, b, e, c = dynamics.linear()
        b = np.hstack([b, e]) * dynamics.spans
        parts = np.tile(spans @ dynamics.readout, dynamics.order)
        sizes = np.concatenate([parts, np.ones(len(a) - len(parts))])
        for row in range(len(parts), len(a)):  # a source on its way has the size of the place that it comes from
            sizes[row] = np.abs(b[row]).sum() + np.abs(a[row]) @ sizes
        a, b, c = a * sizes / sizes[:, None], b / sizes[:, None], c * sizes / spans[:, None]
        self.changes, estimator = self._estimator(a, b, c, spans)

        # The state is the model's changes, then the loads' newest changes, then the errors.
        loads, errors, seen = len(dynamics.loads), len(tracked), c[self._tracked]
        ahead = np.hstack([a, b[:, self._count :], np.zeros((len(a), errors))])
        self._a = np.vstack([ahead, np.zeros((loads, ahead.shape[1])), seen @ ahead])
        self._a[-errors:, -errors:] = np.eye(errors)
        self._b = np.vstack([b[:, : self._count], np.zeros((loads, self._count)), seen @ b[:, : self._count]])
        self._state = np.zeros((len(self._a), len(self.changes) + errors))
        self._state[: len(a), :-errors], self._state[-errors:, -errors:] = estimator, np.eye(errors)
        for row, name in enumerate(dynamics.loads, len(a)):
            self._state[row, self.changes.index(_Change("input", name, 0))] = 1
        by_name = dict(zip((*dynamics.outputs, *dynamics.sources), (*spans, *dynamics.spans), strict=True))
        self._spans = np.array([by_name[name] for name in (*(change.name for change in self.changes), *tracked)])

    def gain(self, weight: float) -> Array | None:
        """In plant units, on the changes and then the errors."""
        a, b, r = self._a, self._b, weight * np.eye(self._count)
        q = np.diag(np.arange(len(a)) >= len(a) - len(self._tracked)).astype(float)
        try:
            cost = solve_discrete_are(a, b, q, r)
            gain = np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
        except (np.linalg.LinAlgError, ValueError):
            return None
        if np.abs(np.linalg.eigvals(a - b @ gain)).max() > 1 - 1e-6:
            return None
        gain = gain @ self._state
        gain[np.abs(gain) < _NEGLIGIBLE * np.abs(gain).max()] = 0
        return np.asarray(gain * self._dynamics.spans[: self._count, None] / self._spans)

    def controller(self, gain: Array) -> Controller:
        dynamics, depth = self._dynamics, max(change.lag for change in self.changes) + 3
        moves, reads = np.zeros((depth, self._count, self._count)), np.zeros((depth, self._count, dynamics.width))
        moves[0] = np.eye(self._count)
        for (source, name, lag), column in zip(self.changes, gain.T, strict=False):
            if source == "readback":
                moves[lag + 1, :, dynamics.inputs.index(name)] = column
            elif name in dynamics.outputs:
                reads[lag, :, dynamics.outputs.index(name)] = column
        moves, reads = (np.diff(part, axis=0, prepend=0) for part in (moves, reads))
        reads[0][:, self._tracked] += gain[:, len(self.changes) :]
        return Controller(moves, reads)

    def _estimator(self, a: Array, b: Array, c: Array, spans: Array) -> tuple[list[_Change], Array]:
        """The changes that the policy sees, and the least-squares estimate of the state's change from them.

        Each is written as a sum of independent causes: past moves and changes of load, upsets, and noise.
        """
        dynamics, sources = self._dynamics, b.shape[1]
        measured = dynamics.model.format == 1  # its equations are of the measurements, noise and all
        depth = dynamics.order if measured else _DEPTH
        waits = [int(np.flatnonzero(used).max(initial=0)) + depth for used in np.abs(dynamics.drive).sum(axis=(0, 3)).T]
        stirring = [np.hstack([_MOVES * b, _UPSETS * (np.eye(*c.T.shape) if measured else b[:, : self._count])])]
        for _ in range(max(waits) + (depth if measured else _PAST)):
            stirring.append(a @ stirring[-1])
        state, width = np.hstack(stirring), stirring[0].shape[1]
        seen, causes = c @ state, state.shape[1]
        noise = np.array([output.noise_at(output.at_rest) for output in dynamics.model.outputs.values()]) / spans
        changes, rows = [], []
        for lag, (row, name) in product(range(depth), enumerate(dynamics.outputs)):
            noises = np.zeros((depth + 1, len(c)))
            noises[lag : lag + 2, row] = (0, 0) if measured else (noise[row], -noise[row])
            changes.append(_Change("input", name, lag))
            rows.append(np.concatenate([np.zeros(lag * width), seen[row, : causes - lag * width], noises.ravel()]))
        for column in range(sources):
            # A read-back shows the move before this decision, and a load its change at this one.
            written = column < self._count
            for back in range(0 if written else -1, waits[column]):
                changes.append(
                    _Change("readback" if written else "input", dynamics.sources[column], back + 1 - written)
                )
                rows.append(np.zeros(len(rows[0])))
                rows[-1][max(0, back) * width + column] = _MOVES * (back >= 0)
        padded = np.pad(state, ((0, 0), (0, len(rows[0]) - causes)))
        return changes, np.linalg.lstsq(np.transpose(rows), padded.T, rcond=1e-9)[0].T


def _variants(dynamics: Dynamics) -> Iterator[Spectrum]:
    """The extremes of all paths together, some of each path by itself, and both ends of a bent gain."""
    nominal, chance = dynamics.dead_time_s, np.random.default_rng(0)
    least, most = dynamics.gain_factor_bounds
    gains = np.minimum(least, 1 - _LEAST_DOUBT), np.maximum(most, 1 + _LEAST_DOUBT)
    doubt_s = np.maximum(_LEAST_DOUBT * nominal, dynamics.period_s / 2)
    shortest, longest = dynamics.dead_time_bounds_s
    dead_times = np.minimum(shortest, nominal - doubt_s).clip(0), np.maximum(longest, nominal + doubt_s)
    bent = [dynamics.ranges[:, 0] + share * dynamics.spans for share in (0.2, 0.8)] * (dynamics.degree > 1)
    for at, gain, share in product([None, *bent], gains, (0, 0.25, 0.5, 0.75, 1)):
        yield Spectrum(dynamics, gain, dead_times[0] + share * (dead_times[1] - dead_times[0]), at)
    for _ in range(16 * (dynamics.width * len(dynamics.inputs) > 1)):
        yield Spectrum(dynamics, *(np.where(chance.random(nominal.shape) < 0.5, *ends) for ends in (gains, dead_times)))


def _margins(dynamics: Dynamics, controller: Controller) -> str:
    def last_stable(values: Array, plants: Iterator[Spectrum]) -> float:
        unstable = (place for place, plant in enumerate(plants) if np.isinf(plant.peak(controller)))
        return float(values[next(unstable, len(values)) - 1])

    dead_s, gains = dynamics.dead_time_s, np.geomspace(1, 10, 49)
    shifts_s = np.linspace(0, 1, 21) * (dead_s.max() + dynamics.period_s)
    gain = last_stable(gains, (Spectrum(dynamics, each) for each in gains))
    longer = last_stable(3 * shifts_s, (Spectrum(dynamics, 1, dead_s + 3 * each) for each in shifts_s))
    shorter = last_stable(shifts_s, (Spectrum(dynamics, 1, (dead_s - each).clip(0)) for each in shifts_s))
    less = f", or {min(shorter, dead_s.max()):.3g} s less" * bool(dead_s.max())
    return f"It is stable up to {gain:.2g} times the gain, or with {longer:.3g} s more dead time{less}."
