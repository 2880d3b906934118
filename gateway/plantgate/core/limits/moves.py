"""From a proposal to setpoints that every limit and constraint allows."""

import math
from typing import NamedTuple

from plantgate.core.conditions import Condition, Finding
from plantgate.core.constraints.lookahead import Tracking
from plantgate.core.limits.outputs import choices, limit, stay
from plantgate.core.records import Phase, Proposal, Values
from plantgate.core.turn import Turn

_LEG_S = 5  # moves this close together are kept as one, at the later time, so that the state stays small


class Filtered(NamedTuple):
    values: Values
    limits: tuple[str, ...]


def as_setpoints(turn: Turn, proposal: Proposal) -> Values | Finding:
    if proposal.why_not:
        return proposal.why_not
    outputs = turn.setup.outputs
    if len(proposal.actions) != len(outputs):
        return Finding(Condition.POLICY_INVALID, f"it gave {len(proposal.actions)} actions for {len(outputs)} outputs")
    wanted = []
    for output, at, action in zip(outputs, turn.positions, proposal.actions, strict=True):
        wanted.append(at.readback + action if output.delta else action)
        # Before any comparison: min and max turn NaN into a full move.
        if not math.isfinite(wanted[-1]):
            return Finding(Condition.POLICY_INVALID, f"it gave {action} for {output.name}")
    return tuple(wanted)


def observe(turn: Turn) -> Finding | None:
    """Show this decision's measurements to the constraint model, which may find that it no longer fits."""
    if not (lookahead := turn.setup.lookahead):
        return None
    state, tracking = turn.state, turn.state.tracking or Tracking()
    own_moves = state.phase is Phase.ENGAGED and state.decided_at is not None and state.decided_at > state.requested_at
    state.tracking, mismatch = lookahead.observe(tracking, turn.scan.now, _measured(turn), turn.readbacks, own_moves)
    return Finding(Condition.MODEL_MISMATCH, mismatch) if mismatch else None


def filtered(turn: Turn, wanted: Values) -> Filtered | Finding:
    setup = turn.setup
    values: Values = ()
    limits: tuple[str, ...] = ()
    for output, at, setpoint in zip(setup.outputs, turn.positions, wanted, strict=True):
        value, bit = limit(output, at, setpoint)
        if value is None:
            return Finding(Condition.NO_ALLOWED_VALUE, f"the node of {output.name} can hold no value within reach")
        values += (value,)
        if bit:
            limits += tuple(f"{output.name}.{name}" for name in bit)
    if not setup.lookahead:
        return Filtered(values, limits)
    safe = setup.lookahead.restrain(
        turn.state.tracking or Tracking(),
        _measured(turn),
        turn.readbacks,
        values,
        [choices(output, at) for output, at in zip(setup.outputs, turn.positions, strict=True)],
        [output.encoding.around for output in setup.outputs],
    )
    if safe.values is None:
        return Finding(Condition.HISTORY_SHORT if safe.wait else Condition.NO_SAFE_MOVE, safe.why_not)
    return Filtered(safe.values, limits + safe.bit)


def is_move(turn: Turn, values: Values) -> bool:
    for output, at, value in zip(turn.setup.outputs, turn.positions, values, strict=True):
        if value != stay(output, at):
            return True
    return False


def count_travel(turn: Turn, values: Values) -> None:
    """A move counts once it is decided, whatever becomes of the write."""
    now = turn.scan.now
    for index, (output, at, value) in enumerate(zip(turn.setup.outputs, turn.positions, values, strict=True)):
        if output.spec.max_travel_per_min:
            legs = turn.state.travel
            joined = [leg for leg in legs if leg[0] == index and leg[1] // _LEG_S == now // _LEG_S]
            distance = abs(value - at.readback) + sum(leg[2] for leg in joined)
            turn.state.travel = (*(leg for leg in legs if leg not in joined), (index, now, distance))


def _measured(turn: Turn) -> dict[str, float]:
    return dict(zip(turn.setup.spec.inputs, turn.inputs, strict=True))
