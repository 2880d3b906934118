"""The ways in which a DCS tells that the gateway still lives. Pure: a scan is told how much time has passed."""

import math
from collections import deque
from collections.abc import Iterable

HEARTBEAT_WRAP = 32768


class BlockWatchdog:
    """This one watches nothing. In each of the others, an infinite `limit_s` is a timer that never runs out."""

    def __init__(self, limit_s: float = math.inf) -> None:
        self.limit_s = limit_s
        self.value: float = 0  # the tag that the gateway writes

    def scan(self, dt_s: float) -> bool:
        """Whether the gateway counts as alive."""
        return True

    def note_write(self, output: str) -> None:
        """A client has written this output's remote setpoint."""


class ChangeWatchdog(BlockWatchdog):
    """For a counter or a toggle: any change of the value is a sign of life."""

    _last: float = 0
    _age_s = math.inf

    def scan(self, dt_s: float) -> bool:
        self._age_s = 0.0 if self._has_beaten() else self._age_s + dt_s
        self._last = self.value
        return self._age_s < self.limit_s

    def _has_beaten(self) -> bool:
        return self.value != self._last


class EchoWatchdog(ChangeWatchdog):
    """The DCS counts, and only a copy of a recent count is a sign of life."""

    def __init__(self, limit_s: float) -> None:
        super().__init__(limit_s)
        self.count = 0
        self._time_s = 0.0
        self._shown_at: deque[float] = deque(maxlen=HEARTBEAT_WRAP)  # of each count, the newest first

    def scan(self, dt_s: float) -> bool:
        self._shown_at.appendleft(self._time_s)
        self._time_s += dt_s
        alive = super().scan(dt_s)
        self.count = (self.count + 1) % HEARTBEAT_WRAP
        return alive

    def _has_beaten(self) -> bool:
        behind = (self.count - int(self.value)) % HEARTBEAT_WRAP
        recent = behind < len(self._shown_at) and self._time_s - self._shown_at[behind] < self.limit_s
        return recent and super()._has_beaten()


class ReloadWatchdog(BlockWatchdog):
    """A timer that runs down from `full` in `limit_s`. Left out, `full` is that time in seconds."""

    def __init__(self, limit_s: float, full: float | None = None) -> None:
        super().__init__(limit_s)
        self._full = full or limit_s
        self._per_s = self._full / limit_s if math.isfinite(limit_s) else 0.0

    def scan(self, dt_s: float) -> bool:
        alive = self.value > 0  # never, for NaN
        self.value = max(0.0, min(self.value, self._full) - self._per_s * dt_s) if alive else 0.0
        return alive


class RefreshWatchdog(BlockWatchdog):
    """Each remote setpoint must be written again in time, changed or not."""

    def __init__(self, limit_s: float, outputs: Iterable[str]) -> None:
        super().__init__(limit_s)
        self._ages_s = dict.fromkeys(outputs, math.inf)

    def scan(self, dt_s: float) -> bool:
        alive = max(self._ages_s.values()) < self.limit_s
        self._ages_s = {output: age_s + dt_s for output, age_s in self._ages_s.items()}
        return alive

    def note_write(self, output: str) -> None:
        self._ages_s[output] = 0.0
