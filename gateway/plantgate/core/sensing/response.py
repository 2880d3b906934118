"""Does a controlled input answer the gateway's moves, and does it run away while there are none?"""

import math
from bisect import bisect_right
from collections.abc import Sequence

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Values
from plantgate.core.sensing.frozen import Stillness
from plantgate.core.setup import Setup

# Shares of an input's valid range.
_LEAST_CHANGE, _NEAR_TARGET, _LEAP = 0.005, 0.02, 0.15
# Shares of an output's range: a move whose answer is worth timing, and those that must show in a reading. One that is
# exactly constant must show the first that is worth `_COUNTS` of its steps, and any reading must show the last.
_SMALL_MOVE, _CLEAR_MOVES = 0.02, (0.05, 0.1, 0.15, 0.2, 0.25)
_MOVES = (_SMALL_MOVE, *_CLEAR_MOVES)
_COUNTS = 99
_NOISE_BAND = 8
_AT_REST_INTERVALS = 10
# Intervals to wait, by whether the reading is exactly constant, and whether it has been seen to answer from rest.
_PATIENCE = {(True, True): 1, (True, False): 120, (False, True): 120, (False, False): 600}
_STEPS_AWAY = 3
_FORGETTING = 0.99


class Response:
    """One controlled input, while the gateway has the loop."""

    def __init__(self, setup: Setup, name: str, target: str, stillness: Stillness) -> None:
        self._name, self._stillness = name, stillness
        self._place, self._target = setup.names.index(name), setup.names.index(target)
        self.retune(setup)
        self._stood, self._stood_at = math.inf, 0.0  # where the input has been standing, and since when
        self._inputs: Values = ()  # these three: as they were when the present moves began
        self._readbacks: Values = ()
        self._began_at = 0.0
        self._moved_at: dict[float, float] = {}  # when the moves since then came to each size
        self._delay_s, self._way = 0.0, 0
        self._timed: set[int] = set()  # the ways of moving whose answer it has seen from rest
        self._error, self._error_at, self._steps_away = math.inf, 0.0, 0
        self._last, self._largest_step = math.nan, 0.0
        self._dropped_out: Finding | None = None

    def dropped_out(self, inputs: Values, ours: bool) -> Finding | None:
        """A dead instrument or a stopped machine: a leap to exactly 0 or an end of the range, that no move explains."""
        value, span = inputs[self._place], self._spans[self._place]
        if not ours or value != self._last:
            self._dropped_out, step = None, abs(value - self._last)
            leapt = step > max(_LEAP * span, 3 * self._largest_step) and _CLEAR_MOVES[0] not in self._moved_at
            if ours and leapt and self._stillness.at_an_end and abs(value - inputs[self._target]) > _LEAP * span:
                detail = f"{self._name} leapt from {self._last:.4g} to exactly {value:g}, with no move to explain it"
                self._dropped_out = Finding(Condition.FROZEN, detail)
            elif not self._stillness.at_an_end and step > self._largest_step * _FORGETTING:
                self._largest_step = step
            else:
                self._largest_step *= _FORGETTING
            self._last = value
        return self._dropped_out

    def retune(self, setup: Setup) -> None:
        self._setup = setup
        self._spans = [spec.valid[1] - spec.valid[0] for _, spec in setup.inputs]
        self._ranges = [output.spec.range[1] - output.spec.range[0] for output in setup.outputs]

    def unanswered(self, inputs: Values, readbacks: Values, ours: bool, now: float) -> Finding | None:
        value, band = inputs[self._place], self._band()
        # Of several outputs, any one may have no effect on this input.
        moved = min(map(_share_moved, readbacks, self._readbacks or readbacks, self._ranges))
        if (reached := bisect_right(_MOVES, moved)) != len(self._moved_at):
            self._moved_at = {size: self._moved_at.get(size, now) for size in _MOVES[:reached]}
        if self._setup.discrete and self._moved_at:  # a tank that heats in minutes may take hours to cool
            self._way = 1 if readbacks > self._readbacks else -1
        if answered := abs(value - self._stood) > band:
            self._time_the_answer(now)
            self._stood, self._stood_at = value, now
        if answered or not ours or not self._inputs or self._is_explained(inputs, band):
            self._delay_s = max(self._delay_s, now - self._moved_at.get(_SMALL_MOVE, now))
            self._inputs, self._readbacks, self._began_at, self._moved_at = inputs, readbacks, now, {}
            return None
        signal = self._stillness
        constant = signal.since <= self._began_at and not signal.at_an_end
        unseen = _COUNTS * signal.finest / self._spans[self._place] if constant else math.inf
        clear = next((size for size in _CLEAR_MOVES if size > unseen), _CLEAR_MOVES[-1])
        waited_s = now - self._moved_at.get(clear, now)
        if not waited_s or waited_s <= self._patience_s(constant):
            return None
        stood = f"{self._name} has stayed at {value:.4g} {self._setup.inputs[self._place][1].unit}"
        return Finding(Condition.UNRESPONSIVE, f"{stood} for {waited_s:.0f} s after moves of {moved:.0%} of the range")

    def running_away(self, inputs: Values, unsteered: bool, now: float) -> Finding | None:
        """One step of the target or the load is no runaway: the error must grow in each of several intervals."""
        error = abs(inputs[self._place] - inputs[self._target])
        if not unsteered or error < self._error - self._band():
            self._error, self._error_at, self._steps_away = error, now, 0
        elif (
            error > self._error + self._band()
            and now - self._error_at >= self._setup.spec.interval_s - self._setup.jitter_s
        ):
            self._error, self._error_at, self._steps_away = error, now, self._steps_away + 1
        if self._steps_away < _STEPS_AWAY:
            return None
        unit = self._setup.inputs[self._place][1].unit
        return Finding(Condition.RUNNING_AWAY, f"{self._name} is now {error:.4g} {unit} from its target")

    def _band(self) -> float:
        return max(_NOISE_BAND * self._stillness.noise, _LEAST_CHANGE * self._spans[self._place])

    def _is_explained(self, inputs: Sequence[float], band: float) -> bool:
        """A new target starts the moves afresh. On target, moves that cancel a load leave the input where it is."""
        if abs(inputs[self._target] - self._inputs[self._target]) > band:
            return True
        if abs(inputs[self._place] - inputs[self._target]) > max(band, _NEAR_TARGET * self._spans[self._place]):
            return False
        changes = zip(inputs, self._inputs, self._spans, strict=True)
        return inputs[self._place] != self._inputs[self._place] or any(
            abs(a - b) > _NEAR_TARGET * span for a, b, span in changes
        )

    def _time_the_answer(self, now: float) -> None:
        if _SMALL_MOVE not in self._moved_at:
            return
        # An input that was on its way already seems to answer sooner than it can.
        rested_s = self._began_at - self._stood_at
        if rested_s >= max(_AT_REST_INTERVALS * self._setup.spec.interval_s, 2 * (now - self._began_at)):
            self._timed.add(self._way)

    def _patience_s(self, constant: bool) -> float:
        cycle = self._stillness.shortest
        usual_s = max(self._delay_s, cycle * self._setup.scan_s if cycle < math.inf else 0)
        least_s = _PATIENCE[constant, self._way in self._timed] * self._setup.spec.interval_s
        return max(4 * usual_s + least_s, self._setup.inputs[self._place][1].frozen_after_s or 0)


def _share_moved(readback: float, before: float, span: float) -> float:
    return abs(readback - before) / span
