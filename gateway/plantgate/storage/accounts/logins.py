"""Who is logged in to the console. Sessions are served from memory, and saved so that a restart logs nobody out."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from plantgate.private_files import replace_file
from plantgate.storage.accounts.store import Account, LiveAccounts, digest
from plantgate.versioned_json import read_versioned

log = logging.getLogger("plantgate")

FILE = "sessions.json"
FORMAT = 1
IDLE_S = 12 * 3600  # an open console is never idle
LIFE_S = 30 * 86400
MAX_PER_USER = 50
_SAVE_USE_EVERY_S = 1800
_ENDS_REMEMBERED = 1000


class _Session(msgspec.Struct):
    user: str
    stamp: str  # of the password that opened it
    opened_at: float
    used_at: float


class _Saved(msgspec.Struct):
    format: int = FORMAT
    sessions: dict[str, _Session] = {}  # by the hash of the cookie


class Sessions:
    def __init__(self, state_dir: Path, accounts: LiveAccounts, wall: Callable[[], float] = time.time) -> None:
        self._path, self._accounts, self._wall = state_dir / FILE, accounts, wall
        self._sessions = (read_versioned(self._path, _Saved, FORMAT) or _Saved()).sessions
        self._ended: dict[str, str] = {}  # why, by the hash of the cookie
        self._writer = ThreadPoolExecutor(1, "plantgate-sessions")

    async def log_in(self, name: str, password_hash: str) -> str:
        """The secret for the cookie. The session ends when the user's password is no longer this one."""
        secret, now = secrets.token_urlsafe(32), self._wall()
        own = sorted((session.used_at, key) for key, session in self._sessions.items() if session.user == name)
        for _, key in own[: 1 - MAX_PER_USER]:
            self._end(key, f"{name} has logged in from {MAX_PER_USER} other browsers since.")
        self._sessions[digest(secret)] = _Session(name, digest(password_hash), now, now)
        await asyncio.wait([self._save()], timeout=1)
        return secret

    async def log_out(self, secret: str) -> None:
        if digest(secret) in self._sessions:
            self._end(digest(secret), "You logged out.")
            await asyncio.wait([self._save()], timeout=1)

    def user(self, secret: str) -> Account | None:
        if not (session := self._sessions.get(digest(secret))) or self._lapse(session):
            return None
        if self._wall() - session.used_at > _SAVE_USE_EVERY_S:
            session.used_at = self._wall()
            self._save()
        return self._accounts.user(session.user)

    def why_ended(self, secret: str) -> str:
        session = self._sessions.get(digest(secret))
        return self._lapse(session) if session else self._ended.get(digest(secret), "The gateway no longer knows it.")

    def close(self) -> None:
        self._writer.shutdown(wait=False)

    def _lapse(self, session: _Session) -> str:
        """Why it no longer holds: empty text if it does."""
        if not (user := self._accounts.user(session.user)):
            return f"The account {session.user} was removed."
        if digest(user.hash) != session.stamp:
            return f"The password or the role of {session.user} was changed."
        if self._wall() - session.opened_at >= LIFE_S:
            return f"A login lasts {LIFE_S // 86400} days at most."
        return f"No console was open for {IDLE_S // 3600} hours." if self._wall() - session.used_at >= IDLE_S else ""

    def _end(self, key: str, why: str) -> None:
        del self._sessions[key]
        self._ended[key] = why
        if len(self._ended) > _ENDS_REMEMBERED:
            del self._ended[next(iter(self._ended))]

    def _save(self) -> asyncio.Future[None]:
        for key, session in list(self._sessions.items()):
            if why := self._lapse(session):
                self._end(key, why)
        content = msgspec.json.encode(_Saved(sessions=self._sessions))
        return asyncio.get_running_loop().run_in_executor(self._writer, self._write, content)

    def _write(self, content: bytes) -> None:
        try:
            replace_file(self._path, content, for_folder_owner=True)
        except OSError as error:
            log.warning("%s cannot be written (%s): a restart will forget this login or logout", FILE, error.strerror)
