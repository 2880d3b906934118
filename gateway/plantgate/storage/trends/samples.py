"""Which series a loop has, and their values on one scan. This runs in the scan task, for every loop."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plantgate.config.site import LoopSpec
from plantgate.core.records import Mode, Reading, Verdict, Written
from plantgate.runtime.views import LoopView, Moment
from plantgate.storage.trends.database import Key

_MOVED = (Verdict.MOVE, Verdict.APPROVED)
_LARGEST = float(np.finfo(np.float32).max)


def keys_of(spec: LoopSpec) -> list[Key]:
    """In the order of `sample`."""
    kinds = ("readback", "move", "proposal", "challenger")
    return [
        *(("input", name, item.unit) for name, item in spec.inputs.items()),
        *((kind, name, item.unit) for kind in kinds for name, item in spec.outputs.items()),
        ("value", "value", ""),
    ]


def sample(views: Sequence[LoopView]) -> NDArray[np.float32] | None:
    """Every series of a plant's loops. None while the controller has stopped, and its values only look Good."""
    if views[0].latest.is_stale:
        return None
    row: list[Reading | None] = []
    for view in views:
        latest, decided = view.latest, view.decided
        scan, decision = latest.scan, latest.decision
        blank = (None,) * len(scan.outputs)
        row += scan.seen or scan.inputs
        for output in scan.outputs:
            row.append(output.readback)
        row += (decision.verdict in _MOVED and latest.written is Written.OK and decision.values) or blank
        if decided and (decided is latest or _still_stands(decided, latest)):
            row += decided.decision.proposed or blank
            row += _challenger_setpoints(decided) if decided.challenger and decided.challenger.actions else blank
            row.append(decided.scan.proposal.value if decided.scan.proposal else None)
        else:
            row += (*blank, *blank, None)
    try:
        values = np.array(row, float)
    except ValueError:  # a status stands in the place of some value
        values = np.array([None if isinstance(item, str) else item for item in row], float)
    return np.where(np.abs(values) <= _LARGEST, values, math.nan).astype(np.float32)


def _still_stands(decided: Moment, latest: Moment) -> bool:
    age_s = latest.scan.now - decided.scan.now
    return latest.state.mode is not Mode.OFF and age_s <= 2 * latest.setup.spec.interval_s


def _challenger_setpoints(decided: Moment) -> list[float]:
    actions = decided.challenger.actions if decided.challenger else ()
    return [
        action + float(output.readback) if delta else action
        for action, output, delta in zip(actions, decided.scan.outputs, decided.setup.deltas, strict=True)
    ]
