"""What the web layer needs from storage. `service.http` supplies the real ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from plantgate.runtime.stored import Past

OpenPast = Callable[[], AbstractContextManager[Past]]


class Account(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def role(self) -> str: ...

    @property
    def hash(self) -> str:
        """Changes when the password does."""


class Accounts(Protocol):
    async def refresh(self) -> None:
        """Take in any change made from the command line. Never fails, and never waits long."""

    def token(self, secret: str) -> Account | None: ...

    def user(self, name: str) -> Account | None: ...

    def verify(self, name: str, password: str) -> Account | None:
        """Slow: call it from a thread."""
