"""A linear-quadratic regulator for an identified model, as a `linear` policy.

The design is in velocity form. Its state is the recent *changes* of the measurements and setpoints, and each tracked
error; its action is a move. So it leaves no offset when the model is wrong, and has no integral to wind up against a
limit. It minimises Σ (error / its range)² + move_weight · Σ (move / its range)².
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model
from plantgate.core.constraints.responses import responses
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.manifest import FORMAT

_NEGLIGIBLE = 1e-9
_MATCHED_PERIODS = 6
_WHOLE_RESPONSE = 3000  # periods


def lqr_policy(model: Model, targets: Mapping[str, str], move_weight: float = 1.0, file: str = "") -> dict[str, Any]:
    """The policy's manifest. `targets` maps each tracked output to the loop input that holds its target."""
    targets = targets or {name: f"{name}_target" for name in model.outputs}
    _require_trackable(model, targets, file)
    tracked = [list(model.outputs).index(name) for name in targets]
    a, b = _velocity_form(model, tracked)
    output_spans = np.array([np.ptp(output.range) for output in model.outputs.values()])
    input_spans = np.array([np.ptp(covered.range) for covered in model.inputs.values()])
    depth = (len(a) - len(tracked)) // (len(output_spans) + len(input_spans))
    # In shares of each range, the weights are ones and the equation is well conditioned whatever the units.
    spans = np.concatenate([np.tile(output_spans, depth), np.tile(input_spans, depth), output_spans[tracked]])
    a, b = a * spans / spans[:, None], b * input_spans / spans[:, None]
    q, r = np.diag([0.0] * (len(a) - len(tracked)) + [1.0] * len(tracked)), move_weight * np.eye(len(input_spans))
    try:
        cost = solve_discrete_are(a, b, q, r)
        gain = np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
        settles = np.abs(np.linalg.eigvals(a - b @ gain)).max() < 1 - 1e-6
    except (np.linalg.LinAlgError, ValueError):
        settles = False
    if not settles:
        cause = f"no gain can hold {', '.join(targets)} on target: the inputs cannot move them independently"
        raise ProblemError(Problem(file, "", cause, "Track other outputs, or fewer."))

    used = np.abs(gain).max(axis=0) > _NEGLIGIBLE
    gain = gain * input_spans[:, None] / spans
    return {
        "format": FORMAT,
        "kind": "linear",
        "origin": f"LQR in velocity form on an identified model, with a move weight of {move_weight:g}",
        "interval_s": model.period_s,
        "gain": [[float(f"{value:.6g}") for value in row] for row in gain[:, used]],
        "observations": [item for item, keep in zip(_observations(model, depth, targets), used, strict=True) if keep],
        "actions": [{"output": name, "unit": item.unit, "type": "delta"} for name, item in model.inputs.items()],
    }


def _require_trackable(model: Model, targets: Mapping[str, str], file: str) -> None:
    problems = [
        Problem(file, name, "is not an output of the model", f"Track some of {', '.join(model.outputs)}.")
        for name in targets
        if name not in model.outputs
    ]
    if len(targets) > len(model.inputs):
        cause = f"{len(model.inputs)} input(s) cannot hold {len(targets)} outputs on target"
        problems.append(Problem(file, "", cause, f"Choose among {', '.join(model.outputs)} with --track."))
    if problems:
        raise ProblemError(*problems)


def _velocity_form(model: Model, tracked: list[int]) -> tuple[Array, Array]:
    """x' = a x + b · move. A polynomial is replaced by its slope in the middle of the input's range."""
    past, drive = _equations(Dynamics(model))
    width, depth, count = len(past), past.shape[1], len(model.inputs)

    measurements, history = depth * width, depth * (width + count)
    a, b = np.zeros((history + len(tracked), history + len(tracked))), np.zeros((history + len(tracked), count))
    a[:measurements, :measurements] = np.eye(measurements, k=-width)
    a[measurements:history, measurements:history] = np.eye(depth * count, k=-count)
    a[:width, :history] = np.hstack([past.reshape(width, -1), drive[:, 1:].reshape(width, -1)])
    b[:width], b[measurements : measurements + count] = drive[:, 0], np.eye(count)
    a[history:], b[history:] = a[tracked], b[tracked]
    a[history:, history:] = np.eye(len(tracked))
    return a, b


def _equations(dynamics: Dynamics) -> tuple[Array, Array]:
    """Each output from past outputs and inputs alone: (output, periods back, output) and (output, periods back, input).

    A policy cannot see a path by itself. So in format 2 an output takes the lags of its slowest path, and the others
    are matched to those over their first periods, and in their gain.
    """
    width, count = dynamics.width, len(dynamics.inputs)
    slopes = dynamics.slopes(dynamics.sources_at_rest)
    past, drive = dynamics.past, (dynamics.drive * slopes).sum(axis=3)[..., :count]
    if dynamics.model.format > 1:
        answers = (responses(dynamics, drive.shape[1] + _WHOLE_RESPONSE).to_held * slopes).sum(axis=3)
        own = dynamics.readout * drive.any(axis=(1, 2))
        past, drive = np.zeros((width, 3, width)), np.zeros((width, drive.shape[1] + _MATCHED_PERIODS, count))
        for row in range(width):
            lags = [dynamics.past[part, :, part] for part in np.flatnonzero(own[row]) if part >= width]
            slowest = max(lags, key=lambda weights: max(abs(np.roots([1, *-weights]))), default=np.zeros(1))
            poles = np.convolve([1, *-slowest], [1, -1.0 * dynamics.integrating[row]])
            past[row, : len(poles) - 1, row] = -poles[1:]
            pulses = np.diff(answers[:, row, :count], axis=0, prepend=0)
            taps = lfilter(poles, 1, pulses, axis=0)
            drive[row] = taps[: drive.shape[1]]
            drive[row, -1] += taps[drive.shape[1] :].sum(axis=0)
        drive[np.abs(drive) < _NEGLIGIBLE * np.abs(drive).max(axis=1, keepdims=True)] = 0
    used = [np.flatnonzero(weights.any(axis=(0, 2))).max(initial=0) for weights in (past, drive)]
    depth = max(used[0] + 1, used[1])
    past, drive = (np.pad(weights, ((0, 0), (0, depth), (0, 0))) for weights in (past, drive))
    return past[:, :depth], drive[:, : depth + 1]


def _observations(model: Model, depth: int, targets: Mapping[str, str]) -> list[dict[str, Any]]:
    """The state of `_velocity_form`, in its order."""
    changes = [
        {"name": f"{name}_change" + (f"_{lag}" if lag else ""), source: name, "unit": item.unit, "change": 1}
        | ({"lag": lag} if lag else {})
        for source, items in (("input", model.outputs), ("readback", model.inputs))
        for lag in range(depth)
        for name, item in items.items()
    ]
    errors = [
        {"name": f"{name}_error", "input": name, "minus": target, "unit": model.outputs[name].unit}
        for name, target in targets.items()
    ]
    return [*changes, *errors]
