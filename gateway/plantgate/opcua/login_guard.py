"""Many servers lock an account after a few wrong passwords, so one that may be wrong is seldom sent.

A server may be slow to refuse a login, on purpose, or may hang up on it. So silence counts against a password too.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from plantgate.opcua.channel import Channel, RequestRefusedError, SilenceError
from plantgate.opcua.credentials import Credentials
from plantgate.runtime.ports import LinkError

REFUSED_PAUSE_S = 900
PATIENCE_S = 20  # for the answer to a login, once the one before it got none
# After each unanswered login in a row. With a password that has worked, the link is the likelier cause.
UNPROVEN_PAUSES_S = (0, 300, 900)
PROVEN_PAUSES_S = (0, 0, 30, 300, 900)


class LoginGuard:
    """For one server. Another password starts afresh."""

    def __init__(self) -> None:
        self._login: Credentials | None = None
        self._proven, self._unanswered = False, 0
        self._refused_at = self._unanswered_at = -math.inf
        self._failure = LinkError("")

    def admit(self, login: Credentials) -> None:
        """Raises while this login must not be sent."""
        if login != self._login:
            self._login, self._proven, self._unanswered, self._refused_at = login, False, 0, -math.inf
        now = time.monotonic()
        if now - self._refused_at < REFUSED_PAUSE_S or now - self._unanswered_at < self._pause_s():
            raise LinkError(self._failure.cause, self._failure.remedy)

    def refused(self, error: RequestRefusedError) -> LinkError:
        self._refused_at, self._unanswered = time.monotonic(), 0
        return self._pause(error.cause, error.remedy, REFUSED_PAUSE_S)

    @contextmanager
    def sending(self, channel: Channel, login: Credentials) -> Iterator[None]:
        usual_s = channel.timeout_s
        if self._unanswered:
            channel.set_timeout(max(usual_s, PATIENCE_S))
        try:
            yield
        except SilenceError as error:
            if not login.password:
                raise
            self._unanswered, self._unanswered_at = self._unanswered + 1, time.monotonic()
            if not (pause_s := self._pause_s()):
                raise
            cause = f"{self._unanswered} logins in a row got no answer: {error.cause}"
            raise self._pause(cause, "Check the password, and the server's log.", pause_s) from None
        else:
            self._proven, self._unanswered = True, 0
        finally:
            channel.set_timeout(usual_s)

    def _pause_s(self) -> float:
        pauses_s = PROVEN_PAUSES_S if self._proven else UNPROVEN_PAUSES_S
        return pauses_s[min(self._unanswered, len(pauses_s)) - 1] if self._unanswered else 0

    def _pause(self, cause: str, remedy: str, for_s: float) -> LinkError:
        after = f"{for_s / 60:g} minutes" if for_s > 60 else f"{for_s:g} s"
        self._failure = LinkError(
            cause, f"{remedy} A running gateway tries again with a new password, or after {after}."
        )
        return self._failure
