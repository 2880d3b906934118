"""Shape a proposal into the nearest value that every limit of an output allows and that its node can hold.

Range, the operator's live limits and skip bands say where the setpoint may be: the *allowed* stretches. Move size,
travel and windup say how far it may go now: its *reach*. A setpoint found outside what is allowed can only come nearer.
For a discrete output each stretch is one of its stages, and `stages` says how far and how soon it may change.
"""

import math
from collections.abc import Iterator

from msgspec import Struct

from plantgate.core.limits import stages
from plantgate.core.setup import HOUR_S, Output, Setup

Stretch = tuple[float, float]


class Position(Struct, frozen=True):
    """Where an output stands on this scan. The read-back is finite."""

    readback: float
    low_limit: float = -math.inf
    high_limit: float = math.inf
    windup_low: bool = False
    windup_high: bool = False
    travel_left: float = math.inf
    timers: stages.Timers | None = None  # of a discrete output


def allowed(output: Output, at: Position) -> list[Stretch]:
    """The closed stretches where the setpoint may be, lowest first. A skip band's edges are allowed."""
    low, high = max(output.spec.range[0], at.low_limit), min(output.spec.range[1], at.high_limit)
    if output.stages:
        return [(stage, stage) for stage in output.stages if low <= stage <= high]
    stretches = [(low, high)] if low <= high else []
    for band in output.spec.skip_bands:
        stretches = _without(stretches, band)
    return stretches


def stay(output: Output, at: Position) -> float | None:
    """The value that leaves the setpoint where it is, or None if the node cannot hold such a value."""
    if output.stages:
        return at.readback if at.readback in output.stages else None
    below, above = output.encoding.around(at.readback)
    if below == above:
        return below
    stretches = allowed(output, at)
    distance = _distance(stretches, at.readback)
    usable = [
        value
        for value in (below, above)
        if abs(value - at.readback) <= output.spec.max_move
        and _distance(stretches, value) <= distance
        and _band_at(output, value) in (None, _band_at(output, at.readback))
    ]
    return min(usable, key=lambda value: abs(value - at.readback), default=None)


def choices(output: Output, at: Position) -> list[Stretch]:
    """All that may be written now, as closed stretches whose ends the node can hold."""
    if at.timers:
        return [(stage, stage) for stage in _stage_choices(output, at, at.timers)]
    stretches = allowed(output, at)
    reach = _reach(output, at)
    within = _held(output, [(max(low, reach[0]), min(high, reach[1])) for low, high in stretches])
    if _distance(stretches, at.readback) > 0:
        return within or _only(_ramp_back(output, at, stretches, reach))
    if deadband := output.spec.deadband:
        within = _held(output, _without(within, (at.readback - deadband, at.readback + deadband)))
    return sorted({*within, *_only(stay(output, at))})


def limit(output: Output, at: Position, wanted: float) -> tuple[float | None, list[str]]:
    """The choice nearest the finite `wanted`, or None if there is none, and the name of each limit that bit."""
    if at.timers:
        return _limit_to_a_stage(output, at, at.timers, stages.nearest(output, wanted, at.readback))
    spec = output.spec
    step = min(spec.max_move, at.travel_left)
    low = max(spec.range[0], at.low_limit, at.readback if at.windup_low else at.readback - step)
    high = min(spec.range[1], at.high_limit, at.readback if at.windup_high else at.readback + step)
    value = output.encoding.nearest(wanted)
    if not (spec.skip_bands or spec.deadband) and low < wanted < high and low < value < high:
        return value, []  # the usual case: clear of every limit

    move = wanted - at.readback
    clamped = min(max(wanted, low), high)
    outside = _distance(allowed(output, at), at.readback) > 0
    too_small = not outside and 0 < abs(clamped - at.readback) < spec.deadband
    bit = {
        "range": not spec.range[0] <= wanted <= spec.range[1],
        "low_limit": wanted < at.low_limit,
        "high_limit": wanted > at.high_limit,
        "max_move": not at.readback - spec.max_move <= wanted <= at.readback + spec.max_move,
        "max_travel_per_min": abs(move) > at.travel_left,
        "windup": (move > 0 and at.windup_high) or (move < 0 and at.windup_low),
        "skip_band": _band_at(output, clamped) is not None,
        "deadband": too_small,
    }
    # Aiming at the clamped value keeps a huge proposal from being equally far from every choice.
    aim = at.readback if too_small else clamped if low <= high else at.readback
    value = output.encoding.nearest(aim)
    options = [min(max(value, start), end) for start, end in choices(output, at)]
    best = min(options, key=lambda option: (abs(option - aim), abs(option - at.readback)), default=None)
    bit["ramp_back"] = outside and best != output.encoding.nearest(wanted)
    return best, [name for name, did in bit.items() if did]


def retreat(setup: Setup, output: Output, at: Position, stage: float, way: int) -> Iterator[tuple[int, float]]:
    """If a discrete output took `stage` now and then went one way as fast as it may: each change, and its decision."""
    timers, interval_s = at.timers or stages.Timers(stage), setup.spec.interval_s
    dwell = setup.decisions_after(output.spec.min_dwell_s or 0)
    after = max(math.ceil(timers.dwell_left_s / interval_s), 1) if stage == timers.last else dwell
    waits_s = iter(timers.start_waits_s[stage > timers.last :])
    inside = [each for each, _ in allowed(output, at)][::way]
    while near := [each for each in inside if (each - stage) * way > 0 and not stages.is_too_far(output, stage, each)]:
        if way > 0 and output.spec.max_starts_per_hour:
            after = max(after, math.ceil(next(waits_s, HOUR_S + after * interval_s) / interval_s))
        yield after, near[-1]
        stage, after = near[-1], after + dwell


def _limit_to_a_stage(
    output: Output, at: Position, timers: stages.Timers, wanted: float
) -> tuple[float | None, list[str]]:
    options = _stage_choices(output, at, timers)
    best = min(options, key=lambda stage: abs(stage - wanted), default=None)
    if best == wanted:
        return best, []
    bit = {
        "range": not output.spec.range[0] <= wanted <= output.spec.range[1],
        "low_limit": wanted < at.low_limit,
        "high_limit": wanted > at.high_limit,
        "ramp_back": _distance(allowed(output, at), at.readback) > 0,
        "changing": timers.coming is not None,
    }
    return best, [name for name, did in bit.items() if did] + _stage_obstacles(output, at, timers, wanted)


def _stage_choices(output: Output, at: Position, timers: stages.Timers) -> list[float]:
    """A change that is on its way is finished first: taking it back would be two changes with no dwell between."""
    inside = [stage for stage, _ in allowed(output, at)]
    reached = [stage for stage in output.stages if not _stage_obstacles(output, at, timers, stage)]
    options = [stage for stage in reached if stage in inside]
    if inside and not options:
        goal = min(inside, key=lambda stage: abs(stage - at.readback))
        options = [stage for stage in reached if min(at.readback, goal) <= stage <= max(at.readback, goal)]
        options = options if timers.coming is not None else sorted(options, key=lambda stage: abs(stage - goal))[:1]
    if timers.coming is None:
        return options
    return [timers.coming] if timers.coming in options else [stage for stage in reached if stage == at.readback]


def _stage_obstacles(output: Output, at: Position, timers: stages.Timers, stage: float) -> list[str]:
    move = stage - at.readback
    found = {
        "max_travel_per_min": stages.exceeds(abs(move), at.travel_left),
        "windup": (move > 0 and at.windup_high) or (move < 0 and at.windup_low),
    }
    return stages.obstacles(output, at.readback, timers, stage) + [name for name, did in found.items() if did]


def _reach(output: Output, at: Position) -> Stretch:
    ends = []
    for direction, wound_up in ((-1, at.windup_low), (1, at.windup_high)):
        step = 0 if wound_up else min(output.spec.max_move, at.travel_left)
        end = at.readback + direction * step
        # The sum is rounded, and can land a hair too far.
        ends.append(math.nextafter(end, at.readback) if abs(end - at.readback) > step else end)
    return ends[0], ends[1]


def _ramp_back(output: Output, at: Position, stretches: list[Stretch], reach: Stretch) -> float | None:
    """The longest step towards the nearest allowed value, stopping short of a skip band on the way."""
    if not stretches:
        return None
    nearest = min((end for stretch in stretches for end in stretch), key=lambda end: abs(end - at.readback))
    upward = nearest > at.readback

    def short_of(value: float) -> float:
        return output.encoding.around(value)[0 if upward else 1]

    value = short_of(min(max(nearest, reach[0]), reach[1]))
    while math.isfinite(value) and (band := _band_at(output, value)) and band != _band_at(output, at.readback):
        value = short_of(band[0 if upward else 1])
    return value if (value > at.readback if upward else value < at.readback) else stay(output, at)


def _held(output: Output, stretches: list[Stretch]) -> list[Stretch]:
    """Each stretch, narrowed to values that the node can hold."""
    around = output.encoding.around
    narrowed = [(around(low)[1], around(high)[0]) for low, high in stretches if low <= high]
    return [(low, high) for low, high in narrowed if low <= high]


def _without(stretches: list[Stretch], gap: Stretch) -> list[Stretch]:
    parts = [part for low, high in stretches for part in ((low, min(high, gap[0])), (max(low, gap[1]), high))]
    return [(low, high) for low, high in parts if low <= high]


def _only(value: float | None) -> list[Stretch]:
    return [] if value is None else [(value, value)]


def _distance(stretches: list[Stretch], value: float) -> float:
    return min((max(low - value, value - high, 0) for low, high in stretches), default=math.inf)


def _band_at(output: Output, value: float) -> Stretch | None:
    return next((band for band in output.spec.skip_bands if band[0] < value < band[1]), None)
