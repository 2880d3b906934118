"""Has a step test shown enough? A quick, rough fit says how well its samples fix each gain.

It runs in no scan, and gives no model: that is the work of `plantgate identify`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plantgate.core.constraints.dynamics import Array

FEWEST_SAMPLES = 40  # that a model is fitted from
MOST_DOUBT = 0.15
_SIGMAS = 3
_MOST_SAMPLES, _LAGS, _TERMS, _DEAD_TIMES = 300, 12, 6, 60
_LONGEST_DEAD_TIME = 0.3  # of the record
_PRICE = 10  # of a term: twice the log-likelihood that it must gain
_LEAST_NOISE = 0.005  # of the answer's span: with a perfect sensor, the fit's own roughness would pass for a load
_RIDGE, _TINY = 1e-8, 1e-30


class Sufficiency(NamedTuple):
    enough: bool
    detail: str
    doubt: float | None = None  # the share by which the least certain gain may be wrong


class _Basis(NamedTuple):
    answers: Array  # (sample, term): to a source that starts at 0
    gains: Array  # what each term adds to the gain


def judge(
    columns: Mapping[str, Array], stepped: Sequence[str], others: Sequence[str], predicted: Sequence[str]
) -> Sufficiency:
    """`columns` hold evenly spaced samples. `others` act on the plant too. With no `predicted`, any column will do."""
    if (count := len(columns[stepped[0]])) < FEWEST_SAMPLES:
        return Sufficiency(False, f"It has {count} of the {FEWEST_SAMPLES} samples that a model needs at least.")
    columns = {name: _thinned(column) for name, column in columns.items()}
    if still := [name for name in stepped if not np.ptp(columns[name])]:
        return Sufficiency(False, f"No step has been made in {', '.join(still)}.")
    sources = [_bases(columns[name]) for name in (*stepped, *others) if np.ptp(columns[name])]
    answering = predicted or [name for name in columns if name not in (*stepped, *others)]
    doubts = np.array([_doubts(sources, columns[name])[: len(stepped)] for name in answering])

    # A weak path may stay in doubt. Each output must show somewhere, and each measurement must answer something.
    gains = [(float(doubt), f"of {name}") for doubt, name in zip(doubts.min(axis=0), stepped, strict=True)]
    gains += [(float(doubt), f"to {name}") for doubt, name in zip(doubts.min(axis=1), predicted, strict=False)]
    doubt, which = max(gains)
    if doubt >= 1:
        return Sufficiency(False, f"The gain {which} does not yet stand out from the noise.")
    if doubt > MOST_DOUBT:
        detail = f"The gain {which} may still be {doubt:.0%} wrong, and must be known to within {MOST_DOUBT:.0%}."
        return Sufficiency(False, detail, doubt)
    return Sufficiency(True, f"The gains are known to within about {max(doubt, 0.01):.0%}.", doubt)


def _thinned(column: Array) -> Array:
    """Means of neighbouring samples keep what a long test has shown, and bound the work."""
    size = math.ceil(len(column) / _MOST_SAMPLES)
    return np.asarray(column[len(column) % size :].reshape(-1, size).mean(axis=1))


def _doubts(sources: Sequence[Sequence[_Basis]], measured: Array) -> Array:
    """For each source, the share by which its gain may be wrong."""
    measured, level = measured - measured.mean(), np.ones((len(measured), 1))
    paths, memory = [_Basis(level[:, :0], np.empty(0))] * len(sources), 0.5
    floor = len(measured) * (_LEAST_NOISE * np.ptp(measured)) ** 2
    for _ in range(2 if len(sources) == 1 else 4):
        for place, bases in enumerate(sources):
            others = np.hstack([level, *(path.answers for path in paths[:place] + paths[place + 1 :])])
            paths[place] = _best_path(bases, others, measured, memory)
        design = np.hstack([*(path.answers for path in paths), level])
        white, target = _whitened(design, memory), _whitened(measured[:, None], memory)[:, 0]
        inverse = np.linalg.inv(white.T @ white + _RIDGE * np.eye(design.shape[1]))
        weights = inverse @ white.T @ target
        errors = measured - design @ weights
        memory = float(np.clip(errors[1:] @ errors[:-1] / (errors @ errors + floor + _TINY), 0, 1))
    variance = np.sum((target - white @ weights) ** 2) / max(len(target) - len(weights), _TINY)
    owners = np.repeat(np.eye(len(paths)), [len(path.gains) for path in paths], axis=1)
    gains = owners * np.concatenate([path.gains for path in paths])
    spreads = np.sqrt(variance * np.abs(np.diag(gains @ inverse[:-1, :-1] @ gains.T)))
    return np.asarray((_SIGMAS * spreads + _TINY) / (np.abs(gains @ weights[:-1]) + _TINY))


def _best_path(bases: Sequence[_Basis], others: Array, measured: Array, memory: float) -> _Basis:
    """Of every basis, dead time and number of terms, the one that best pays for its terms. It gets one term more, so
    that the gain's error takes in that of the path's shape."""
    count, known = len(measured), np.linalg.qr(_whitened(others, memory))[0]
    dead_times = np.unique(np.linspace(0, _LONGEST_DEAD_TIME * count, _DEAD_TIMES).astype(int))
    late = np.maximum(np.arange(count) - dead_times[:, None], 0)
    left = _whitened(measured[:, None], memory)[:, 0]
    left = left - known @ (known.T @ left)
    found = []
    for answers, gains in bases:
        columns = _whitened(answers[late], memory)
        columns -= known @ (known.T @ columns)
        gram = columns.mT @ columns + _RIDGE * np.eye(len(gains))
        parts = np.linalg.solve(np.linalg.cholesky(gram), (left @ columns)[..., None])[..., 0]
        unexplained = np.maximum(left @ left - np.cumsum(parts**2, axis=1), 1e-6 * (left @ left) + _TINY)
        costs = count * np.log(unexplained) + _PRICE * np.arange(len(gains))
        dead, last = divmod(int(costs.argmin()), len(gains))
        found.append((costs.min(), _Basis(answers[late[dead], : last + 2], gains[: last + 2])))
    return min(found, key=lambda pair: pair[0])[1]


def _bases(source: Array) -> list[_Basis]:
    """For each of a ladder of lags, the answers of a chain of such lags. Sums of them fit most processes."""
    count, change = len(source), (source - source[0]) / np.ptp(source)
    lags = np.geomspace(0.3, count / 4, _LAGS)
    # No test shows what a step does after more than a part of the test's own length.
    gains = _chains(np.ones(count // 3), lags)[:, -1]
    settling = list(map(_Basis, _chains(change, lags), gains))
    ramps = np.column_stack([np.arange(count), change.cumsum()]) / (count // 3)  # an integrator may start off balance
    quick = settling[: _LAGS // 2 : 2]
    return settling + [_Basis(np.hstack([ramps, chain]), np.r_[0, 1, gains]) for chain, gains in quick]


def _chains(signal: Array, lags: Array) -> Array:
    """(lag, sample, term)"""
    kept, chains = np.exp(-1 / lags)[:, None], np.zeros((len(lags), len(signal), _TERMS))
    for row in range(1, len(signal)):
        given = np.column_stack([np.full(len(lags), signal[row]), chains[:, row - 1, :-1]])
        chains[:, row] = given + kept * (chains[:, row - 1] - given)
    return chains


def _whitened(columns: Array, memory: float) -> Array:
    """A load that wanders makes each error much like the last, and such errors are not separate evidence."""
    return columns[..., 1:, :] - memory * columns[..., :-1, :]
