"""Spreads a plant's decisions over the scans of an interval."""

import math

from plantgate.core.records import Phase
from plantgate.runtime.loop import Step

_ALWAYS = 20  # decisions in one scan
_HEADROOM = 1.25  # over the average, to catch up after a missed scan


def take_turns(steps: list[Step], now: float) -> list[Step]:
    """The steps whose policies are asked now, those that have waited longest first. Others that are due are deferred.

    A loop's next decision is one interval after its last, so loops that have been spread once stay spread.
    """
    wanting = [
        step
        for step in steps
        if not step.faults and step.loop.lineup.wants_sample(step.loop.setup, step.loop.state, now)
    ]
    wanting.sort(key=_due_since)
    most = len(wanting)
    if most > _ALWAYS:
        average = sum(step.loop.setup.scan_s / step.loop.setup.spec.interval_s for step in steps)
        engaging = sum(step.loop.state.phase is Phase.ENGAGING for step in wanting)
        most = engaging + max(_ALWAYS, math.ceil(_HEADROOM * average))
    for place, step in enumerate(wanting):
        step.due, step.deferred = place < most, place >= most
    return wanting[:most]


def _due_since(step: Step) -> float:
    """A loop that is engaging only adds to its history, which costs nothing and must not wait."""
    state = step.loop.state
    if state.phase is Phase.ENGAGING:
        return -math.inf
    return -1e18 if state.motion.decided_at is None else state.motion.decided_at + step.loop.setup.spec.interval_s
