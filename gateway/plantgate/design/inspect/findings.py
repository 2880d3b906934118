"""What an engineer should know of a policy before it meets a plant."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from plantgate.design.inspect.sweeps import Sweep, is_error, spans_of, steady_sweep, sweeps
from plantgate_policies.flatness import flat_actions
from plantgate_policies.manifest import ActionSpec
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Policy
from plantgate_policies.qtable import QTable

MAX_PLACES = 200
CLIFF_SHARE = 0.5  # of the action's range
OFFSET_SHARE = 0.005  # of the error's range
_ERROR_STEPS = 400
_NO_MOVE = 1e-9


class PolicyFinding(NamedTuple):
    topic: str
    summary: str
    remedy: str
    places: Sequence[str] = ()


class OutputLimits(NamedTuple):
    loop: str
    output: str
    range: tuple[float, float]
    max_move: float
    values: tuple[float, ...] | None = None


def findings_of(policy: Policy, limits: Sequence[OutputLimits] = ()) -> list[PolicyFinding]:
    swept = sweeps(policy)
    remedy = "Unless that is meant, check each observation's scaling and the network's output, and export it again."
    found = [PolicyFinding("Flat", f"The proposal for {cause}.", remedy) for cause in flat_actions(policy)]
    if isinstance(policy.rule, QTable):
        found += [*_untrained_rows(policy, policy.rule), *_untried_actions(policy.rule)]
    else:
        found += _gaps(policy, swept)
    return [
        *found,
        *_resting_errors(policy),
        *_cliffs(policy, swept),
        *_beyond(policy, swept, limits),
        *_rounded(policy, swept, limits),
        *_unproved(policy),
    ]


def place_of(policy: Policy, point: Floats, leave_out: int = -1) -> str:
    observations = policy.manifest.observations
    if isinstance(table := policy.rule, QTable):
        labels = list(table.point(table.nearest_rows(point[None])[0]))
    else:
        labels = [f"{value:.4g}" for value in point]
    pairs = enumerate(zip(observations, labels, strict=True))
    return ", ".join(f"{item.name} {label}" for axis, (item, label) in pairs if axis != leave_out)


def _first(places: Iterable[str]) -> list[str]:
    return list(islice(places, MAX_PLACES))


def _untrained_rows(policy: Policy, table: QTable) -> Iterator[PolicyFinding]:
    if table.trained.all():
        return

    def runs() -> Iterator[str]:
        name, labels = policy.manifest.observations[0].name, table.labels[0]
        for rest, line in enumerate(table.trained.reshape(len(labels), -1).T):
            spans = [list(run) for trained, run in groupby(range(len(labels)), line.__getitem__) if not trained]
            texts = [labels[run[0]] + (f" through {labels[run[-1]]}" if len(run) > 1 else "") for run in spans]
            others = zip(policy.manifest.observations[1:], table.point(rest)[1:], strict=True)
            if texts:
                yield "".join(f"{item.name} {label}, " for item, label in others) + f"{name} {' and '.join(texts)}"

    yield PolicyFinding(
        "Untrained rows",
        f"{(~table.trained).sum():,} of {len(table.trained):,} rows were never trained. There the loop holds.",
        "If the plant can get there, train with targets and starting points that do.",
        _first(runs()),
    )


def _untried_actions(table: QTable) -> Iterator[PolicyFinding]:
    untried = (table.q == 0) & table.trained[:, None]
    if not untried.any():
        return
    chosen = np.flatnonzero(table.trained & (table.best_value == 0))
    summary = f"{untried.sum():,} values in {untried.any(axis=1).sum():,} trained rows are still exactly 0."
    if len(chosen):
        summary += f" In {len(chosen):,} of those rows that untried action outranks every tried one, and is proposed."
    rows = chosen if len(chosen) else np.flatnonzero(untried.any(axis=1))
    yield PolicyFinding(
        "Untried actions", summary, "Train longer, or explore more.", _first(map(table.describe, rows.tolist()))
    )


def _gaps(policy: Policy, swept: Sequence[Sweep]) -> Iterator[PolicyFinding]:
    points = np.concatenate([sweep.points[np.isnan(sweep.actions).any(axis=-1)] for sweep in swept])
    if len(points):
        summary = f"At {len(points):,} of the points swept the policy gives no usable action. There the loop holds."
        places = _first(place_of(policy, point) for point in points)
        yield PolicyFinding("No action", summary, "Check the network's outputs against the actions.", places)


def _resting_errors(policy: Policy) -> Iterator[PolicyFinding]:
    """A policy of moves comes to rest where it proposes none. That should be at an error of 0, and only there."""
    manifest = policy.manifest
    if any(action.type != "delta" for action in manifest.actions):
        return
    for axis, (error, (low, high)) in enumerate(zip(manifest.observations, spans_of(policy), strict=True)):
        if not (is_error(error) and low < 0 < high):
            continue
        step = (high - low) / _ERROR_STEPS
        values = (np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step).clip(low, high)
        sweep = steady_sweep(policy, axis, values)
        bands, offsets = [], []
        for points, actions in zip(sweep.points, sweep.actions, strict=True):
            where = f" at {place}" if (place := place_of(policy, points[0], axis)) else ""
            for start, end in _rests(values, actions):
                extent = f"{start:.3g} to {end:.3g}" if start < end else f"{start:.3g}"
                rest = (max(-start, end), f"{error.name} {extent} {error.unit}{where}")
                if max(start, -end) > OFFSET_SHARE * (high - low):
                    offsets.append(rest)
                elif start < end:
                    bands.append(rest)
        if bands:
            yield PolicyFinding(
                "Dead band",
                f"No move is proposed while {error.name} is off by up to {max(bands)[0]:.3g} {error.unit}, "
                "so an offset can stay for good.",
                "Interpolate, over a grid coarse enough that a move pays at the points next to 0."
                if manifest.kind == "qtable"
                else "Train with finer actions near 0, or a lower cost on moves.",
                _first(place for _, place in sorted(bands, reverse=True)),
            )
        if offsets:
            yield PolicyFinding(
                "Offset",
                f"The move stops or turns round with {error.name} off by up to {max(offsets)[0]:.3g} {error.unit}.",
                "The loop can stick there. Train those states longer, if the plant can get to them.",
                _first(place for _, place in sorted(offsets, reverse=True)),
            )


def _rests(values: Floats, actions: Floats) -> list[tuple[float, float]]:
    """The ends of each stretch with no move. Where the move only changes sign, both ends are the same."""
    still = np.abs(actions).max(axis=1) <= _NO_MOVE
    runs = [list(run) for is_still, run in groupby(range(len(values)), still.__getitem__) if is_still]
    rests = [(float(values[run[0]]), float(values[run[-1]])) for run in runs]
    if actions.shape[1] == 1:
        moves = np.where(still, 0, actions[:, 0])
        for index in np.flatnonzero(moves[:-1] * moves[1:] < 0):
            share = moves[index] / (moves[index] - moves[index + 1])
            crossing = float(values[index] + share * (values[index + 1] - values[index]))
            rests.append((crossing, crossing))
    return rests


def _range_of(action: ActionSpec, proposed: Floats) -> float:
    declared = action.values or action.clip or (action.scale.to if action.scale else ())
    proposed = proposed[np.isfinite(proposed)]
    return float(np.ptp(declared or proposed)) if declared or len(proposed) else 0.0


def _proposed(swept: Sequence[Sweep], index: int) -> Floats:
    return np.concatenate([sweep.actions[..., index].ravel() for sweep in swept])


def _cliffs(policy: Policy, swept: Sequence[Sweep]) -> Iterator[PolicyFinding]:
    for index, action in enumerate(policy.manifest.actions):
        # A step between two adjacent values is the least that a discrete action can do.
        least = float(np.diff(np.sort(action.values)).max()) if action.values else 0.0
        threshold = max(CLIFF_SHARE * _range_of(action, _proposed(swept, index)), least * (1 + 1e-9))
        cliffs = []
        for sweep in swept:
            jumps = np.abs(np.diff(sweep.actions[..., index]))
            cliffs += [(jumps[line, at], sweep, line, at) for line, at in np.argwhere(jumps > threshold)]
        if not cliffs:
            continue
        cliffs.sort(key=lambda cliff: -cliff[0])
        yield PolicyFinding(
            "Cliffs",
            f"Between {len(cliffs):,} pairs of neighbouring states, {action.output} jumps by more than "
            f"{threshold:.3g} {action.unit}, and by {cliffs[0][0]:.3g} {action.unit} at most.",
            "Noise can flip the move there. Train those states longer, or set max_move to what the plant can bear.",
            _first(
                " beside ".join(
                    f"{sweep.actions[line, side, index]:+.3g} {action.unit} at "
                    + place_of(policy, sweep.points[line, side])
                    for side in (at, at + 1)
                )
                for _, sweep, line, at in cliffs
            ),
        )


def _beyond(policy: Policy, swept: Sequence[Sweep], limits: Iterable[OutputLimits]) -> Iterator[PolicyFinding]:
    loops_by_limits: dict[tuple[str, tuple[float, float], float], list[str]] = {}
    for limit in limits:
        loops_by_limits.setdefault((limit.output, limit.range, limit.max_move), []).append(limit.loop)
    outputs = [action.output for action in policy.manifest.actions]
    for (output, (low, high), max_move), loops in loops_by_limits.items():
        action = policy.manifest.actions[index := outputs.index(output)]
        proposed = _proposed(swept, index)
        proposed = proposed[np.isfinite(proposed)]
        if action.type == "delta":
            beyond, limit_text = np.abs(proposed) > max_move, f"max_move of {max_move:g}"
        else:
            beyond, limit_text = (proposed < low) | (proposed > high), f"range of {low:g} to {high:g}"
        if beyond.any():
            yield PolicyFinding(
                "Beyond the site's limits",
                f"In {beyond.mean():.1%} of states, {output} is beyond the {limit_text} {action.unit}: the policy "
                f"proposes {proposed.min():.3g} to {proposed.max():.3g} {action.unit}.",
                "The gateway cuts those proposals, so the loop will not act as in training. Train within the limits.",
                _first(f"loop {loop}" for loop in loops),
            )


def _rounded(policy: Policy, swept: Sequence[Sweep], limits: Iterable[OutputLimits]) -> Iterator[PolicyFinding]:
    outputs = [action.output for action in policy.manifest.actions]
    for output, values in dict.fromkeys((limit.output, limit.values) for limit in limits if limit.values):
        action = policy.manifest.actions[index := outputs.index(output)]
        proposed = np.array(action.values) if action.values else _proposed(swept, index)
        whole = np.subtract.outer(values, values).ravel() if action.type == "delta" else np.array(values)
        if not np.isclose(np.unique(proposed[np.isfinite(proposed)])[:, None], np.unique(whole)).any(axis=1).all():
            yield PolicyFinding(
                "Between the stages",
                f"{output} takes only {', '.join(f'{value:g}' for value in values)}, and the policy proposes others.",
                "The gateway rounds to the nearest stage. See the effect with `plantgate policy evaluate --plant`.",
            )


def _unproved(policy: Policy) -> Iterator[PolicyFinding]:
    manifest = policy.manifest
    if manifest.known_answers is None and manifest.file:
        summary = "Nothing shows that this is the policy that was trained."
        yield PolicyFinding(
            "No known answers", summary, "Save the trainer's own answers, and name them in known_answers."
        )
    if manifest.kind == "onnx" and (names := [item.name for item in manifest.observations if not item.trained]):
        summary = f"The network is trusted at any value of {', '.join(names)}."
        yield PolicyFinding(
            "No trained range", summary, "Add trained = [low, high], so that the loop holds outside it."
        )
