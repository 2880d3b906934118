"""Who may use a gateway: tokens and users, with their roles, in one small file that holds only hashes.

The file is replaced whole, so a reader never waits on a lock, and nothing that happens to it can stand in the way
of a stop: a running gateway keeps the last version that it could read.
"""

import asyncio
import hashlib
import logging
import math
import re
import secrets
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from filelock import FileLock

from plantgate.private_files import replace_file
from plantgate.storage.state_dir import make_state_dir
from plantgate.versioned_json import read_versioned
from plantgate_common.problems import Problem, ProblemError

log = logging.getLogger("plantgate")

FILE = "accounts.json"
MARK = "accounts.kept"  # it says that the folder has had accounts, so that their loss cannot pass for a first start
FORMAT = 1
MIN_PASSWORD, MAX_PASSWORD = 8, 256
_RETRY_S = 2

Role = Literal["viewer", "operator", "engineer"]

# OWASP's Argon2id setting for little memory. One lane, so that a login takes one core at most from the scans.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


class Account(msgspec.Struct, frozen=True):
    name: str
    role: Role
    hash: str  # Argon2 of a password, or SHA-256 of a token, which is too long to guess
    added_at: float


class Roster(msgspec.Struct):
    format: int
    users: list[Account]
    tokens: list[Account]


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class AccountStore:
    """For commands. Each change is durable when it returns."""

    def __init__(self, state_dir: Path) -> None:
        self.path, self._mark = state_dir / FILE, state_dir / MARK

    def read(self) -> Roster:
        remedy = f"Put it back, or restore a backup. To start with no accounts, move it and {MARK} away."
        had_some = self._mark.exists()  # first, since another command may be adding the first account
        if roster := read_versioned(self.path, Roster, FORMAT, remedy):
            self._leave_mark()
        elif had_some:
            remedy = f"Put it back, or restore a backup. To start with no accounts, delete {self._mark}."
            raise ProblemError(Problem(str(self.path), "", "has gone, and this folder had accounts", remedy))
        return roster or Roster(FORMAT, [], [])

    def add_token(self, name: str, role: Role) -> str:
        token = f"pg_{secrets.token_urlsafe(32)}"
        with self._editing() as roster:
            _check_new(name, roster.tokens, "token", "Choose another name, or `plantgate token revoke` it first.")
            roster.tokens.append(Account(name, role, digest(token), time.time()))
        return token

    def revoke_token(self, name: str) -> None:
        with self._editing() as roster:
            roster.tokens.remove(_existing(name, roster.tokens, "token"))

    def add_user(self, name: str, role: Role, password: str) -> None:
        with self._editing() as roster:
            _check_new(name, roster.users, "user", "Choose another name, or use `plantgate user passwd`.")
            roster.users.append(Account(name, role, _hash_password(password), time.time()))

    def set_password(self, name: str, password: str) -> None:
        with self._editing() as roster:
            user = _existing(name, roster.users, "user")
            roster.users[roster.users.index(user)] = msgspec.structs.replace(user, hash=_hash_password(password))

    def remove_user(self, name: str) -> None:
        with self._editing() as roster:
            roster.users.remove(_existing(name, roster.users, "user"))

    @contextmanager
    def _editing(self) -> Iterator[Roster]:
        make_state_dir(self.path.parent)
        try:
            with FileLock(self.path.with_suffix(".lock"), timeout=10):
                roster = self.read()
                yield roster
                replace_file(self.path, msgspec.json.format(msgspec.json.encode(roster)), for_folder_owner=True)
                self._leave_mark()
        except OSError as error:
            cause = f"cannot be changed ({error.strerror or 'another command holds its lock'})"
            remedy = "Run this as the user that runs the gateway, and check the disk's free space."
            raise ProblemError(Problem(str(self.path), "", cause, remedy)) from None

    def _leave_mark(self) -> None:
        with suppress(OSError):  # a folder that cannot be written must still be read
            if not self._mark.exists():
                replace_file(self._mark, b"", for_folder_owner=True)


class LiveAccounts:
    """For a running gateway: the accounts in memory, read again whenever the file has changed."""

    def __init__(self, state_dir: Path) -> None:
        self._store = AccountStore(state_dir)
        self._reading: asyncio.Task[None] | None = None
        self._version, self._retry_at = self._stat(), math.inf
        self._adopt(self._store.read())
        self._decoy = _HASHER.hash(secrets.token_urlsafe())

    async def refresh(self) -> None:
        """Waits a second at most: a slow disk delays a change of the accounts, and never a command."""
        if not self._reading and (self._stat() != self._version or time.monotonic() >= self._retry_at):
            self._reading = asyncio.create_task(self._read_again())
        if self._reading:
            await asyncio.wait([self._reading], timeout=1)

    def token(self, secret: str) -> Account | None:
        return self._tokens.get(digest(secret))

    def user(self, name: str) -> Account | None:
        return self._users.get(name.strip().casefold())

    def verify(self, name: str, password: str) -> Account | None:
        """Slow on purpose, and as slow for a name that does not exist. Call it from a thread."""
        user = self.user(name)
        try:
            _HASHER.verify(user.hash if user else self._decoy, unicodedata.normalize("NFKC", password))
        except (VerificationError, InvalidHashError):
            return None
        return user

    async def _read_again(self) -> None:
        self._version = self._stat()
        try:
            if not (roster := await asyncio.to_thread(read_versioned, self._store.path, Roster, FORMAT)):
                remedy = f"Put it back before the next restart, or delete {MARK} and add every account again."
                raise ProblemError(Problem(str(self._store.path), "", "has gone", remedy))
            self._adopt(roster)
            self._retry_at = math.inf
        except ProblemError as error:
            if self._retry_at == math.inf:
                log.error("the accounts stay as they were last read. %s", error)
            self._retry_at = time.monotonic() + _RETRY_S
        finally:
            self._reading = None

    def _adopt(self, roster: Roster) -> None:
        self._tokens = {token.hash: token for token in roster.tokens}
        self._users = {user.name.casefold(): user for user in roster.users}

    def _stat(self) -> tuple[int, ...]:
        try:
            found = self._store.path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _named(name: str, accounts: list[Account]) -> Account | None:
    return next((account for account in accounts if account.name.casefold() == name.casefold()), None)


def _existing(name: str, accounts: list[Account], kind: str) -> Account:
    if not (account := _named(name, accounts)):
        raise ProblemError(Problem("", "", f"There is no {kind} {name!r:.80}", f"See `plantgate {kind} list`."))
    return account


def _check_new(name: str, accounts: list[Account], kind: str, remedy: str) -> None:
    if not re.fullmatch(r"\w([\w.@' -]{0,62}[\w.])?", name):
        usable = "Use up to 64 letters and digits, with spaces or any of . _ - @ ' between them."
        raise ProblemError(Problem("", "", f"{name!r:.80} is not a usable name", usable))
    if taken := _named(name, accounts):
        raise ProblemError(Problem("", "", f"There is already a {kind} named {taken.name}", remedy))


def _hash_password(password: str) -> str:
    if not (MIN_PASSWORD <= len(password) <= MAX_PASSWORD and password.isprintable()):
        remedy = f"Use {MIN_PASSWORD} to {MAX_PASSWORD} printable characters."
        raise ProblemError(Problem("", "", "That password will not do", remedy))
    return _HASHER.hash(unicodedata.normalize("NFKC", password))
