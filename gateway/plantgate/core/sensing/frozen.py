"""Catch an input that has stopped changing, from what it has shown of itself.

Only a noisy signal is expected to keep changing. One that is noise-free, coarse or reported by exception may stand
still for as long as the process does, and is judged by whether it answers moves: see `response`.
"""

import math

from plantgate.config.site import InputSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.setup import Setup

_MEMORY = 30  # changes, over which noise is averaged
_EVIDENCE = 10  # changes, before a signal can count as noisy
_REVERSING = 0.35  # of changes. White noise turns round at two in three, and a process at few
_FORGETTING = 0.999
_LEAST_NOISE = 1e-6  # of the valid range


class Stillness:
    """One input. Pauses are counted in scans, so that a late scan or a paused plant is not held against it."""

    def __init__(self, name: str, spec: InputSpec) -> None:
        self._name, self._spec = name, spec
        self._value, self.since, self._step = math.nan, 0.0, 0.0
        self._reversing, self._own_turns, self._longest, self._expected = 0.0, 0, 1.0, False
        self._lately = 0.0  # the size of its last few steps
        self._looked_at, self._unread_s = 0.0, 0.0  # of the time since it changed, how much had no Good reading
        self.changes = 0
        self.pause = 1  # scans since it last changed, that scan included
        self.shortest = math.inf  # pause: a slow analyser's cycle
        self.finest = math.inf  # step: its resolution, or its deadband
        self.noise = 0.0  # about 0.6 standard deviations

    def retune(self, setup: Setup) -> None:
        self._spec = setup.spec.inputs[self._name]

    def miss(self, now: float) -> None:
        """Its reading is not Good, which is a fault of its own and no sign that it has frozen."""
        self._looked_at, self._unread_s = now, self._unread_s + now - self._looked_at

    def see(self, value: float, outputs_moved: bool, now: float) -> Finding | None:
        self._looked_at = now
        if value != self._value:
            if not math.isnan(self._value):
                self._learn(value - self._value, outputs_moved)
            self._value, self.since, self.pause, self._unread_s = value, now, 1, 0.0
            return None
        self.pause += 1
        if self.pause == 2:
            self._expected = self._is_noisy(outputs_moved) and not self.at_an_end
        if after_s := self._spec.frozen_after_s:
            frozen, still = now - self.since - self._unread_s >= after_s, False
        else:
            # Waiting for the next change costs little, so a hold comes long before the evidence for a trip.
            frozen, still = self._is_frozen(), self._expected and self.pause >= 4 * self._longest - 2
        if not (frozen or still):
            return None
        detail = f"{self._name} has not changed at all for {after_s or now - self.since:.3g} s"
        return Finding(Condition.FROZEN if frozen else Condition.INPUT_STILL, detail)

    @property
    def at_an_end(self) -> bool:
        """A stopped flow, or an instrument at the end of its range, is really constant."""
        return self._value == 0 or self._value in self._spec.valid

    def _is_frozen(self) -> bool:
        return self._expected and self.pause >= 6 * self._longest + 4

    def _is_noisy(self, outputs_moved: bool) -> bool:
        if self.changes < _EVIDENCE or self._reversing < _REVERSING:
            return False
        # Ringing that has died away, down to the last digits, is no noise that has stopped.
        if self._lately < self.noise / 30 or self.noise < _LEAST_NOISE * (self._spec.valid[1] - self._spec.valid[0]):
            return False
        # Flicker between two counts stops by itself, and so does a noise-free echo of the moves when they stop.
        fine = self.noise >= 3 * self.finest or (self._longest == 1 and self.noise > 1.01 * self.finest)
        return fine and (outputs_moved or self._own_turns >= _EVIDENCE / 2)

    def _learn(self, step: float, outputs_moved: bool) -> None:
        size, turned, self.changes = abs(step), step * self._step < 0, self.changes + 1
        weight = 1 / (self.changes if self.changes < _MEMORY else _MEMORY)
        self._reversing += weight * (turned - self._reversing)
        self.noise += weight * ((min(size, abs(self._step)) if turned else 0) - self.noise)
        self._own_turns += turned and not outputs_moved
        self._step, self._lately = step, max(size, self._lately / 3)
        if size < self.finest:
            self.finest = size
        if self.pause < self.shortest and self.changes > 1:  # the first pause began before the gateway looked
            self.shortest = self.pause
        if not self._is_frozen():
            self._longest = max(self._longest * _FORGETTING, self.pause)
