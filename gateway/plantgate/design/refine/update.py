"""Replays the evidence until the Q-values settle. Only an action with evidence can take over a row."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.design.refine.evidence import Evidence
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Policy
from plantgate_policies.qtable import QTable

MIN_STEPS_PER_ACTION = 5
DOUBT = 2.0  # standard errors by which another action must beat the row's present one
_SETTLED = 1e-4
_MAX_SWEEPS = 2000


class Updated(NamedTuple):
    q: Floats
    compared: NDArray[np.bool_]  # by row: there was evidence for its present action and for another


def semi_markov(intervals: Floats, discount: float) -> tuple[Floats, Floats]:
    """The weights of the reward rate and of the next value in the paper's Eq. 52, where `exp(-β)` is the discount.

    The first is divided by its value for one interval, so that an even step gives Eq. 29 and the table keeps its scale.
    """
    carried = discount**intervals
    return (1 - carried) / (1 - discount), carried


def updated_table(policy: Policy, table: QTable, discount: float, evidence: Evidence) -> Updated:
    weight, carried = semi_markov(evidence.intervals, discount)
    rows = table.nearest_rows(evidence.before)
    corners, shares = table.neighbours(evidence.before)
    # A step from beside a row's grid point is better or worse off from the start, by no merit of its action.
    head_start = (shares * table.best_value[corners]).sum(axis=1) - table.best_value[rows]
    earned = _rewards(policy, evidence, weight) - head_start
    corners, shares = table.neighbours(evidence.after)
    lost = shares.sum(axis=1) == 0  # it ended where the table was never trained

    cells = rows * table.q.shape[1] + evidence.columns
    counts = np.bincount(cells, minlength=table.q.size).reshape(table.q.shape)
    present = np.arange(table.q.shape[1]) == table.best_column[:, None]
    known = (counts >= MIN_STEPS_PER_ACTION) & table.trained[:, None]
    # Rows beside the loop's resting point mostly answer sensor noise, through interpolation. A larger move there
    # would amplify it, and no move would make a dead band. Evidence at the grid point shows neither.
    known &= known[present][:, None] & (_same_or_gentler(policy, table) | ~evidence.blended[:, None])

    def mean_by_cell(values: Floats) -> Floats:
        sums: Floats = np.bincount(cells, values, table.q.size).reshape(table.q.shape).astype(float)
        return np.divide(sums, counts, out=sums, where=counts > 0)

    q, shortfall = table.q, table.q - table.best_value[:, None]
    for _ in range(min(_MAX_SWEEPS, math.ceil(math.log(_SETTLED) / math.log(max(discount, _SETTLED))))):
        values = q.max(axis=1)
        returns = earned + carried * np.where(lost, values.min(), (shares * values[corners]).sum(axis=1))
        means = mean_by_cell(returns)
        variances = mean_by_cell((returns - means.flat[cells]) ** 2) / (counts - 1).clip(1)
        doubt = np.where(present, 0, DOUBT * np.sqrt(variances + variances[present][:, None]))
        # An action with no evidence stays as far behind the row's present one as it was.
        behind = np.where(known[present][:, None], means[present][:, None] + shortfall, table.q)
        q = np.where(known, means - doubt, behind)
    return Updated(q, known.sum(axis=1) > 1)


def _same_or_gentler(policy: Policy, table: QTable) -> NDArray[np.bool_]:
    """By cell: the row's present action, or a smaller move in its direction."""
    present = table.choices[table.best_column][:, None]
    is_delta = np.array([action.type == "delta" for action in policy.manifest.actions])
    gentler = is_delta & (table.choices * present > 0) & (np.abs(table.choices) < np.abs(present))
    fits: NDArray[np.bool_] = (gentler | (table.choices == present)).all(axis=2)
    return fits


def _rewards(policy: Policy, evidence: Evidence, weight: Floats) -> Floats:
    """An error costs for as long as it lasts, and a move costs once."""
    rest, ends = [0.0] * evidence.moves.shape[1], evidence.after.tolist()
    whole = np.array(list(map(policy.reward, ends, evidence.moves.tolist())), float)
    rate = np.array([policy.reward(end, rest) for end in ends], float)
    rewards: Floats = whole + (weight - 1) * rate
    return rewards
