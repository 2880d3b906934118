"""From wanted setpoints to those that every limit and constraint allows."""

from functools import partial

from plantgate.core.conditions import Condition, Finding
from plantgate.core.constraints.mismatch import warning
from plantgate.core.constraints.observer import Tracking
from plantgate.core.limits.outputs import choices, limit, retreat, stay
from plantgate.core.records import Decision, Steering, Values, Verdict
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup


def track(setup: Setup, survey: Survey) -> Decision:
    """Copy the working setpoints to the remote ones, so that the grant makes no bump."""
    copies = map(stay, setup.outputs, survey.positions)
    return Decision(Verdict.TRACK, values=tuple(value for value in copies if value is not None))


def limited(
    setup: Setup, tracking: Tracking | None, survey: Survey, wanted: Values, steering: Steering | None = None
) -> Decision:
    """The allowed values nearest to the wanted ones, with no verdict yet, or else a hold."""
    values: Values = ()
    limits: tuple[str, ...] = ()
    for output, at, setpoint in zip(setup.outputs, survey.positions, wanted, strict=True):
        value, bit = limit(output, at, setpoint)
        if value is None:
            hold = Finding(Condition.NO_ALLOWED_VALUE, f"the node of {output.name} can hold no value within reach")
            return Decision(Verdict.HOLD, proposed=wanted, hold=hold)
        values += (value,)
        if bit:
            limits += tuple(f"{output.name}.{name}" for name in bit)
    if not setup.lookahead:
        return Decision(proposed=wanted, values=values, limits=limits, steering=steering)
    safe = setup.lookahead.restrain(
        tracking or Tracking(),
        _measured(setup, survey),
        survey.setpoints,
        values,
        [choices(output, at) for output, at in zip(setup.outputs, survey.positions, strict=True)],
        [output.encoding.around for output in setup.outputs],
        {index: partial(retreat, setup, output, survey.positions[index]) for index, output in setup.discrete},
    )
    if safe.values is None:
        hold = Finding(Condition.HISTORY_SHORT if safe.wait else Condition.NO_SAFE_MOVE, safe.why_not)
        return Decision(Verdict.HOLD, proposed=wanted, hold=hold)
    return Decision(proposed=wanted, values=safe.values, limits=limits + safe.bit, steering=steering)


def is_move(setup: Setup, survey: Survey, decision: Decision) -> bool:
    for output, at, now, value in zip(
        setup.outputs, survey.positions, survey.setpoints, decision.values or (), strict=True
    ):
        rounded = value == stay(output, at) and (now == at.readback or f"{output.name}.deadband" in decision.limits)
        if value != now and (not rounded or is_pressed(setup, decision)):
            return True
    return False


def is_pressed(setup: Setup, decision: Decision) -> bool:
    """Whether the wanted values would have crossed a constraint."""
    return any(name.rpartition(".")[0] in setup.spec.inputs for name in decision.limits)


def is_returning(decision: Decision) -> bool:
    """Whether an output is being brought back inside its limits."""
    return any(name.endswith(".ramp_back") for name in decision.limits)


def must_move(setup: Setup, tracking: Tracking | None, survey: Survey) -> bool:
    """Whether staying would cross a constraint, and a move would do better."""
    staying = limited(setup, tracking, survey, survey.setpoints)
    return is_pressed(setup, staying) and is_move(setup, survey, staying)


def observe(
    setup: Setup, tracking: Tracking | None, survey: Survey, now: float, own_moves: bool, testing: bool
) -> tuple[Tracking | None, Finding | None]:
    """Show this decision's measurements to the constraint model, which may find that it no longer fits."""
    if not (lookahead := setup.lookahead):
        return None, None
    measured = _measured(setup, survey)
    before = tracking or Tracking()
    tracking, mismatch = lookahead.tracker.observe(before, now, measured, survey.setpoints, own_moves, testing)
    return tracking, Finding(Condition.MODEL_MISMATCH, mismatch) if mismatch else None


def drift_warning(setup: Setup, tracking: Tracking | None) -> str:
    """That the constraint model is ceasing to fit. Or empty text."""
    return warning(setup.model.outputs, tracking.suspicions) if tracking and setup.model else ""


def _measured(setup: Setup, survey: Survey) -> dict[str, float]:
    return dict(zip(setup.spec.inputs, survey.inputs, strict=True))
