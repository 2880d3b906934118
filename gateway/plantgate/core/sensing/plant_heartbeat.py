"""Judge the plant's heartbeat. An OPC UA server goes on serving Good values after the controller behind it stops."""

import math
from dataclasses import dataclass, replace

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Reading, Text

_RHYTHM = 8  # beats remembered
NO_BEAT_YET = Finding(Condition.PLANT_STALE, "no beat since connecting")


@dataclass(frozen=True, slots=True)
class Pulse:
    value: float | None = None
    moved_at: float | None = None
    still: int = 0  # scans since it moved
    pauses: tuple[int, ...] = ()  # how many scans it stood still before each recent beat
    first_read_at: float | None = None
    toggles: bool = True  # it has held nothing but 0 and 1
    flipped: bool = False  # between scans, since the last one
    looked_at: float | None = None
    gap_s: float = 0  # between the last two looks. It may have moved at the very start of that time

    @property
    def awaits_a_flip(self) -> bool:
        return self.toggles and self.value is not None and not self.flipped

    def glimpsed(self, reading: Reading | Text) -> "Pulse":
        """After a look at a toggling heartbeat between two scans."""
        return replace(self, flipped=True) if reading in (0, 1) and reading != self.value else self

    def after(self, reading: Reading | Text, now: float) -> "Pulse":
        gap_s = 0 if self.looked_at is None else now - self.looked_at
        return replace(self._moved_on(reading, now), looked_at=now, gap_s=gap_s)

    def _moved_on(self, reading: Reading | Text, now: float) -> "Pulse":
        first_read_at = now if self.first_read_at is None else self.first_read_at
        if (
            isinstance(reading, str | Text)
            or not math.isfinite(reading)
            or (reading == self.value and not self.flipped)
        ):
            return Pulse(self.value, self.moved_at, self.still + 1, self.pauses, first_read_at, self.toggles)
        toggles = self.toggles and reading in (0, 1)
        if self.value is None:
            return Pulse(reading, first_read_at=first_read_at, toggles=toggles)
        return Pulse(reading, now, 0, (*self.pauses, self.still)[-_RHYTHM:], toggles=toggles)

    def finding(self, now: float, stale_after_s: float) -> Finding | None:
        """Long before it counts as stale, a heartbeat that is overdue by its own rhythm holds moves."""
        if self.moved_at is None and (self.first_read_at is None or now - self.first_read_at < stale_after_s):
            return NO_BEAT_YET
        if self.moved_at is None or now - self.moved_at >= stale_after_s:
            return Finding(Condition.PLANT_STALE, f"it has stood still for {stale_after_s:g} s")
        # A clock bit's flips are not in step with the scans, so now and then one more scan passes between two.
        usual = sorted(self.pauses)[len(self.pauses) // 2] + self.toggles
        return Finding(Condition.PLANT_PAUSED) if self.still > usual or self.gap_s >= stale_after_s else None
