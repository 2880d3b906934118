"""Limits on callers who have not shown who they are. No command of a known caller waits on them."""

import asyncio
import time
from collections.abc import Callable

WINDOW_S = 60
FAILURES_PER_NAME = 5  # from one address, so that a stranger elsewhere cannot lock an operator out
FAILURES_PER_ADDRESS = 30
_MAX_REMEMBERED = 5000
_TURN_S = 0.005
_LONGEST_QUEUE_S = 10


class LoginThrottle:
    """An attempt counts as failed from its start until it succeeds, so a burst gains nothing."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._failures: dict[str, list[tuple[float, str]]] = {}  # by address, the latest last

    def attempt(self, address: str, name: str) -> float:
        """How long the caller must wait first, or 0 if this attempt may go ahead."""
        now = self._now()
        recent = [failure for failure in self._failures.pop(address, ()) if now - failure[0] < WINDOW_S]
        self._failures[address] = recent
        if len(self._failures) > _MAX_REMEMBERED:
            del self._failures[next(iter(self._failures))]
        of_name = [failure for failure in recent if failure[1] == name]
        for failures, most in ((of_name, FAILURES_PER_NAME), (recent, FAILURES_PER_ADDRESS)):
            if len(failures) >= most:
                return failures[0][0] + WINDOW_S - now
        recent.append((now, name))
        return 0

    def succeeded(self, address: str, name: str) -> None:
        self._failures[address] = [failure for failure in self._failures.get(address, ()) if failure[1] != name]


class Turnstile:
    """Lets 200 refusals out a second. One is hardly delayed, but a flood that waits for its replies is slowed."""

    def __init__(self) -> None:
        self._free_at = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        self._free_at = min(max(self._free_at + _TURN_S, now), now + _LONGEST_QUEUE_S)
        await asyncio.sleep(self._free_at - now)
