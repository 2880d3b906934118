"""How far each output has moved in the last minute."""

import math
from collections.abc import Sequence

from plantgate.core.records import Values
from plantgate.core.setup import Output, Setup
from plantgate.core.state import Leg, Motion

WINDOW_S = 60
_LEG_S = 5  # moves this close together are kept as one, at the later time, so that the state stays small


def left(output: Output, index: int, legs: Sequence[Leg], now: float) -> float:
    if not (budget := output.spec.max_travel_per_min):
        return math.inf
    return max(0, budget - sum(far for which, at, far in legs if which == index and now - at < WINDOW_S))


def after_move(setup: Setup, motion: Motion, readbacks: Values, setpoints: Values, now: float) -> Motion:
    """A move counts once it is decided, whatever becomes of the write."""
    legs = [leg for leg in motion.travel if now - leg[1] < WINDOW_S]
    for index, output in enumerate(setup.outputs):
        if output.spec.max_travel_per_min:
            joined = [leg for leg in legs if leg[0] == index and leg[1] // _LEG_S == now // _LEG_S]
            distance = abs(setpoints[index] - readbacks[index]) + sum(leg[2] for leg in joined)
            legs = [*(leg for leg in legs if leg not in joined), (index, now, distance)]
    return motion.but(moved_at=now, travel=tuple(legs))
