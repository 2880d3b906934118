"""What the web layer needs from storage. `service.http` supplies the real ones."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from plantgate.downsampling import Trend
from plantgate.runtime.journal_reading import Past
from plantgate.web.schemas import ServiceFactors

OpenPast = Callable[[], AbstractContextManager[Past]]
Scorecard = Callable[[str, str, float], dict[str, Any]]  # of a loop and a policy's digest, over so many days; slow
BenefitJson = Callable[[str], dict[str, Any] | None]  # of a loop's latest trial, if any; slow
BenefitPage = Callable[[str], str | None]
ServiceFactorsOf = Callable[[str | None, float, float], ServiceFactors]  # of a loop or of all, since and until; slow


class AccountPort(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def role(self) -> str: ...

    @property
    def hash(self) -> str:
        """Changes when the password does."""


class AccountsPort(Protocol):
    async def refresh(self) -> None:
        """Take in any change made from the command line. Never fails, and never waits long."""

    def token(self, secret: str) -> AccountPort | None: ...

    def user(self, name: str) -> AccountPort | None: ...

    def verify(self, name: str, password: str) -> AccountPort | None:
        """Slow: call it from a thread."""


class SessionsPort(Protocol):
    async def log_in(self, name: str, password_hash: str) -> str:
        """The secret for the cookie."""

    async def log_out(self, secret: str) -> None: ...

    def user(self, secret: str) -> AccountPort | None: ...

    def why_ended(self, secret: str) -> str:
        """For a cookie that has no user."""


class TrendsPort(Protocol):
    def read(self, loops: Sequence[str], until: float, span_s: float, points: int, age_s: float = 0) -> list[Trend]:
        """Slow: call it from a thread."""
