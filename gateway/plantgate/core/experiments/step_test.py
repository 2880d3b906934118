"""A step test: the gateway steps the outputs up and down, so that a model can be fitted to the answer.

It only changes what is wanted. The limits, the constraints and the guard then treat that like any proposal. *Alone*, it
sets the policy aside, and steps to either side of where the setpoints stood. *Riding*, it adds each step to what the
policy wants, and the policy works it off as it would a change of load.
"""

import math
from collections.abc import Iterator

from plantgate.config.site import Bounds
from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits import moves
from plantgate.core.records import WRITING_MODES, Decision, Ending, Mode, Steering, StepTestPlan, Values
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Motion, RunningStepTest, Stepping

LONGEST_S = 7 * 86400
FEWEST_INTERVALS = 4

# Each stepped output follows its own row of a Hadamard matrix, so no two are correlated. The columns are in an order
# that mixes long and short steps, since an even wave fits many dead times, and would pass for cycling.
_COLUMNS = (8, 14, 13, 9, 15, 0, 1, 10, 2, 12, 4, 11, 3, 6, 7, 5)
_LONGEST_BEAT = 60  # intervals: a longer test makes more steps, and not longer ones

# How much of its room a measurement may use. At a constraint the filter holds it, and at the others nothing does.
_ROOM_TO_A_TRIP, _ROOM_TO_A_CONSTRAINT = 0.5, 0.8
# Shares of a controlled input's valid range.
_ROOM_WITH_NO_MODEL, _NEW_TARGET = 0.1, 0.02
_FREE = Bounds()
_UNTRAINED = (Condition.OUTSIDE_TRAINED, Condition.POLICY_UNTRAINED)


def plan_for(setup: Setup, amplitudes: Values, duration_s: float, alone: bool | None = None) -> StepTestPlan:
    """By default the policy is set aside only where the loop's model shows that the process settles by itself."""
    alone, interval_s = _settles(setup) if alone is None else alone, setup.spec.interval_s
    longest = max(_LONGEST_BEAT, setup.lookahead.settling_steps if setup.lookahead else 0)
    ramp = max(2 * size / output.spec.max_move for output, size in zip(setup.outputs, amplitudes, strict=True))
    shortest_s = min(max(ramp, 2) * interval_s, duration_s / FEWEST_INTERVALS)
    beat_s = max(min(duration_s / (len(_COLUMNS) + 1), longest * interval_s), shortest_s)
    return StepTestPlan(amplitudes, duration_s, beat_s, alone)


def obstacle(setup: Setup, plan: StepTestPlan, mode: Mode, survey: Survey) -> str:
    if mode not in WRITING_MODES:
        return f"A step test needs advisory or auto, and the loop is in {mode}. Choose one of them first."
    if survey.fault:
        return f"{survey.fault.message} {survey.fault.remedy}"
    if not (shortest_s := FEWEST_INTERVALS * setup.spec.interval_s) <= plan.duration_s <= LONGEST_S:
        return f"For this loop, duration_s must be from {shortest_s:g} s to {LONGEST_S // 86400} days."
    if not 0 < sum(map(bool, plan.amplitudes)) < len(_COLUMNS):
        return f"A step test moves from 1 to {len(_COLUMNS) - 1} outputs. Give each of them an amplitude above 0."
    return next(_misfits(setup, plan, mode, survey), "")


def describe(setup: Setup, plan: StepTestPlan) -> str:
    steps = ", ".join(
        f"{output.name} by {output.with_unit(f'{size:g}')}"
        for output, size in zip(setup.outputs, plan.amplitudes, strict=True)
        if size
    )
    way = "with the policy set aside" if plan.alone else "riding on the policy"
    return f"It steps {steps}, for {plan.duration_s:g} s, {way}."


def ending(setup: Setup, test: RunningStepTest, survey: Survey, now: float) -> tuple[Ending, str] | None:
    """On every scan: why the test ends now, if it does."""
    if now - test.started_at >= test.plan.duration_s - setup.jitter_s:
        return Ending.FINISHED, "It has run for its whole time."
    if reason := "" if survey.fault else next(_strayings(setup, test, survey.inputs), ""):
        return Ending.STRAYED, f"{reason} The policy has the loop again."
    return None


def levels_at(plan: StepTestPlan, elapsed_s: float) -> Values:
    """Each output's distance from where it would be with no test. The last beat leads back there."""
    if elapsed_s >= plan.duration_s - plan.beat_s:
        return (0.0,) * len(plan.amplitudes)
    column, rows = _COLUMNS[int(elapsed_s / plan.beat_s) % len(_COLUMNS)], iter(range(1, len(_COLUMNS)))
    share = 1 if plan.alone else 0.5
    return tuple(size and share * size * (-1) ** (next(rows) & column).bit_count() for size in plan.amplitudes)


def wanted(
    setup: Setup, test: RunningStepTest, motion: Motion, survey: Survey, now: float, by: Steering, own: Values | Finding
) -> tuple[Stepping | None, Steering, Values | Finding]:
    """What the test makes of what the loop's `own` controller wants, which steers `by` that name."""
    levels = levels_at(test.plan, now - test.started_at + setup.jitter_s)
    last = motion.stepping or Stepping((0.0,) * len(levels), survey.setpoints, (0.0,) * len(levels))
    if isinstance(own, Finding):
        if test.plan.alone and own.condition in _UNTRAINED:  # this step went where the policy could not take over
            return Stepping(levels, test.setpoints), Steering.TEST, test.setpoints
        return motion.stepping, by, own
    if test.plan.alone:
        if levels != last.levels:
            last = Stepping(levels, tuple(start + level for start, level in zip(test.setpoints, levels, strict=True)))
        return last, Steering.TEST, last.goals
    if by is Steering.FALLBACK:
        return motion.stepping, by, own
    stepping = _riding(last, levels, survey.setpoints, own, landed=(motion.moved_at or 0) >= (motion.decided_at or 0))
    pushed = tuple(
        value + left if output.delta else _shifted(value, level, goal)
        for output, value, level, goal, left in zip(
            setup.outputs, own, levels, stepping.goals, stepping.left, strict=True
        )
    )
    return stepping, Steering.TEST, pushed


def after(setup: Setup, test: RunningStepTest, stepping: Stepping | None, decision: Decision) -> Stepping | None:
    """A step that a constraint has cut short stays short. If the plant answers late, more would only seem to fit."""
    if stepping and decision.values and test.plan.alone and moves.is_pressed(setup, decision):
        return stepping.but(goals=decision.values)
    return stepping


def _riding(last: Stepping, levels: Values, setpoints: Values, own: Values, *, landed: bool) -> Stepping:
    """A policy that gives moves keeps a step once it is made, so only what is `left` of it is added again."""
    goals, left = list(last.goals), list(last.left)
    for place, now in enumerate(setpoints):
        if step := levels[place] - last.levels[place]:
            goals[place], left[place] = now + step, step
        elif landed and last.own:
            left[place] -= _between(now - last.own[place], 0, left[place])
    return Stepping(levels, tuple(goals), tuple(left), own)


def _shifted(value: float, level: float, goal: float) -> float:
    """A policy may build its setpoint on the read-back. A shift would then pile up, so it stops at the step's goal."""
    return _between(goal, value, value + level)


def _between(value: float, one: float, other: float) -> float:
    return min(max(value, min(one, other)), max(one, other))


def _settles(setup: Setup) -> bool:
    covered = setup.model.outputs.keys() if setup.model else set()
    return bool(setup.lookahead and setup.lookahead.settles) and all(name in covered for name, _ in setup.targets)


def _misfits(setup: Setup, plan: StepTestPlan, mode: Mode, survey: Survey) -> Iterator[str]:
    for output, size in zip(setup.outputs, plan.amplitudes, strict=True):
        spec, name = output.spec, output.name
        # Riding, the first step is half as large.
        least = max(spec.deadband, output.tolerance, output.trivial if mode is Mode.ADVISORY else 0) * (2 - plan.alone)
        most = (spec.range[1] - spec.range[0]) / 2
        if size and output.stages:
            yield f"{name} is discrete, and a step test moves only analog outputs. Give those their amplitudes by name."
        if size and not least <= size <= most:
            yield f"The amplitude of {name} must be from {least:.4g} to {most:.4g} {spec.unit}, and {size:g} is not."
    limits = setup.spec.constraints.limits if setup.spec.constraints else {}
    for name, value in zip(setup.spec.inputs, survey.inputs, strict=True):
        if name in limits and not limits[name].admit(value):
            yield f"{name} is outside its constraint. Wait until it is back inside."


def _strayings(setup: Setup, test: RunningStepTest, inputs: Values) -> Iterator[str]:
    """The test gives way while the policy still has room to bring the process back."""
    began, now = (dict(zip(setup.spec.inputs, values, strict=True)) for values in (test.inputs, inputs))
    targets, limits = dict(setup.targets), setup.spec.constraints.limits if setup.spec.constraints else {}
    for name, spec in setup.inputs:
        bounds, target, span = limits.get(name, _FREE), targets.get(name), spec.valid[1] - spec.valid[0]
        tripping = (spec.trip_below, spec.trip_above) != (None, None) and name not in targets.values()
        if not (name in limits or target or tripping):
            continue
        if target and test.plan.alone and abs(now[target] - began[target]) > _NEW_TARGET * span:
            yield f"{target} has changed."
        homes = (began[name], now[target]) if target else (began[name],)
        gone = f"{name} went from {began[name]:.4g} to {now[name]:.4g} {spec.unit}"
        fences = [(end, _ROOM_TO_A_TRIP, "the end of its valid range") for end in spec.valid]
        fences += [(end, _ROOM_TO_A_TRIP, "its trip limit") for end in _ends(spec.trip_below, spec.trip_above)]
        fences += [(end, _ROOM_TO_A_CONSTRAINT, "its constraint") for end in _ends(bounds.min, bounds.max)]
        for end, share, words in fences:
            side = math.copysign(1, end - began[name])
            room = min((side * (end - home) for home in homes if side * (end - home) > 0), default=0)
            if side * (end - now[name]) < (1 - share) * room:
                yield f"{gone}, too near {words} at {end:g}."
        beyond = max(now[name] - max(homes), min(homes) - now[name])
        if test.plan.alone and beyond > _ROOM_WITH_NO_MODEL * span and not _settles(setup):
            yield f"{gone}, and may not settle by itself."


def _ends(*ends: float | None) -> list[float]:
    return [end for end in ends if end is not None]
