"""Discrete outputs: which of the listed values, its *stages*, an output may take now.

A change counts when the read-back arrives at another stage, whoever made it and in whatever mode. A change to a higher
stage is a *start*.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from msgspec import Struct

from plantgate.core.records import Scan, Values
from plantgate.core.setup import HOUR_S, Output, Setup
from plantgate.core.state import Following, Motion, Switching

_SPARE_STARTS = 20  # remembered beyond the limit, which a reload may raise
_ROUNDING = 1 + 1e-9  # 0.4 - 0.3 is a little more than 0.1
# How far small moves may have added up, as shares of the way to the next stage: while the output stands, and just
# after it has changed. The second is less than a half, so that noise does not switch it straight back.
_CARRIED, _CARRIED_OVER_A_CHANGE = 0.49, 0.25


class Timers(Struct, frozen=True):
    """What its past allows a discrete output."""

    last: float  # the stage that it is on, or has last been on
    dwell_left_s: float = 0.0
    start_waits_s: Values = ()  # until the next start is allowed, the one after that, and so on; empty with no limit
    coming: float | None = None  # a stage that has been written, and that the read-back does not show yet


def nearest(output: Output, value: float, standing: float) -> float:
    """Half way between two stages counts as the one on the side of `standing`."""
    value = min(max(value, output.stages[0]), output.stages[-1])
    return min(output.stages, key=lambda stage: (abs(stage - value), abs(stage - standing)))


def shown(output: Output, readback: float) -> float:
    """The stage that a read-back stands for, or the read-back itself where it is on none."""
    return next((stage for stage in output.stages if abs(stage - readback) <= output.tolerance), readback)


def after_scan(setup: Setup, motion: Motion, scan: Scan) -> Motion:
    """Take in each change that the read-backs show."""
    switchings, aims = dict(motion.switchings), dict(motion.aims)
    for index, output in setup.discrete:
        readback, before = scan.outputs[index].readback, switchings.get(output.name)
        if isinstance(readback, str) or (stage := shown(output, readback)) not in output.stages:
            continue
        if not before:
            switchings[output.name] = Switching(stage)
        elif stage != before.stage:
            starts = [at for at in before.starts if scan.now - at < HOUR_S] + [scan.now] * (stage > before.stage)
            remembered = (output.spec.max_starts_per_hour or 0) + _SPARE_STARTS
            switchings[output.name] = Switching(stage, scan.now, tuple(starts[-remembered:]))
            aims[output.name] = _near(output, stage, aims.get(output.name, stage), _CARRIED_OVER_A_CHANGE)
    return motion if switchings == motion.switchings else motion.but(switchings=switchings, aims=aims)


def timers(setup: Setup, index: int, motion: Motion, following: Following, readback: float, now: float) -> Timers:
    output = setup.outputs[index]
    spec, past = output.spec, motion.switchings.get(output.name) or Switching(readback)
    dwell_left_s = 0.0 if past.changed_at is None else max(0, (spec.min_dwell_s or 0) - (now - past.changed_at))
    waits_s: list[float] = []
    if allowed := spec.max_starts_per_hour:
        waits_s = [max(0, HOUR_S - (now - at)) for at in past.starts[-allowed:]]
        waits_s = ([0.0] * min(allowed - len(waits_s), len(output.stages)) + waits_s)[: len(output.stages)]
    # A write that got no answer may yet show, for as long as any write may take to.
    recent = motion.moved_at is not None and now - motion.moved_at < setup.readback_wait_s
    written = (following.unknown if recent else None) or following.expected
    coming = written[index] if written and written[index] != readback else None
    return Timers(past.stage, dwell_left_s, tuple(waits_s), coming)


def obstacles(output: Output, readback: float, past: Timers, stage: float) -> list[str]:
    """The limits on a change's size and time that forbid going to `stage` now."""
    if stage == readback:
        return []
    found = {
        "max_move": is_too_far(output, readback, stage),
        "min_dwell_s": stage != past.last and past.dwell_left_s > 0,
        "max_starts_per_hour": stage > past.last and any(past.start_waits_s[:1]),
    }
    return [name for name, forbids in found.items() if forbids]


def is_too_far(output: Output, start: float, stage: float) -> bool:
    low, high = sorted((start, stage))
    passed = bisect_left(output.stages, high) - bisect_right(output.stages, low)
    return exceeds(high - low, output.spec.max_move) or passed >= (output.spec.max_stages or math.inf)


def exceeds(distance: float, limit: float) -> bool:
    return distance > limit * _ROUNDING


def moved(output: Output, setpoint: float, move: float, motion: Motion) -> float:
    """Where a policy's move leads. Moves too small to change the stage add up, and a whole stage is taken as it is."""
    if move and shown(output, setpoint + move) in set(output.stages) - {setpoint}:
        return setpoint + move
    return _near(output, setpoint, motion.aims.get(output.name, setpoint), _CARRIED) + move


def aims(setup: Setup, wanted: Sequence[float]) -> dict[str, float]:
    return {output.name: wanted[index] for index, output in setup.discrete}


def _near(output: Output, stage: float, aim: float, share: float) -> float:
    """`aim`, but at most this share of the way to the next stage. So what a limit refuses does not wind up."""
    below = max((other for other in output.stages if other < stage), default=stage)
    above = min((other for other in output.stages if other > stage), default=stage)
    return min(max(aim, stage + share * (below - stage)), stage + share * (above - stage))
