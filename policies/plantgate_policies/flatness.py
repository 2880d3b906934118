"""A policy that ignores its observations, or lives at its limits, has most likely been described wrongly."""

import numpy as np

from plantgate_policies.observations import span_of, spread_observations
from plantgate_policies.policy import Policy

SATURATED_SHARE = 0.95
_NO_CHANGE = 1e-5  # of the action's range
_AT_AN_END = 0.01  # of the action's range: a squashed action only approaches its ends


def flat_actions(policy: Policy) -> list[str]:
    """A sentence for each action that does not vary over the trained range, or is saturated nearly everywhere."""
    points = spread_observations(policy.manifest)
    unbounded = np.array([span_of(item) is None for item in policy.manifest.observations])
    if unbounded.any():
        # With no range to go by, every magnitude is tried, and saturation then means nothing.
        points[:, unbounded] *= np.logspace(-1, 4, len(points))[:, None]
        points = np.concatenate([points, policy.known_observations])
    answers = np.array([answer.actions for answer in policy.act(points) if answer.actions])
    found = []
    for action, column in zip(policy.manifest.actions, answers.T, strict=False):  # a sparse table may answer none
        limits = action.values or action.clip or (action.scale.to if action.scale else column)
        low, high = min(limits), max(limits)
        at_ends = [np.mean(np.abs(column - end) <= _AT_AN_END * (high - low)) for end in (low, high)]
        # On/off and raise/stay/lower switch between their ends by design.
        saturated = max(at_ends) if action.values and len(action.values) <= 3 else sum(at_ends)
        if np.ptp(column) <= _NO_CHANGE * (high - low):
            found.append(f"{action.output} is {column[0]:.4g} {action.unit} whatever the policy observes")
        elif saturated >= SATURATED_SHARE and not unbounded.any():
            where = f"({low:g} or {high:g} {action.unit}) over {saturated:.0%} of the trained range"
            found.append(f"{action.output} is saturated {where}")
    return found
