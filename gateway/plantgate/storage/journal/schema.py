"""The journal's tables, and how one record is stored. Every released format must open in every later release."""

import os
import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path, PurePath
from urllib.parse import quote

from plantgate_common.problems import Problem, ProblemError, check_format

FILE = "journal.db"
FORMAT = 2
APPLICATION_ID = 0x504C4A4E  # "PLJN"
BLOCK_BITS = 13
OLDEST_SQLITE = (3, 26)  # the oldest that the tests have run on
RESTORE = (
    "Restore a backup. To start afresh, with no history, latched trips or held inputs, move journal.db* and trends.db* "
    "out of the state folder."
)
_ROW = struct.Struct("<qqdq")


def sql_list(kinds: Iterable[str]) -> str:
    return ", ".join("'" + kind.replace("'", "''") + "'" for kind in kinds)


# These can come with every decision. The others have an index of their own, for queries that say NOTABLE.
FREQUENT = ("hold", "resume", "recommend", "withdraw")
NOTABLE = f"kind NOT IN ({sql_list(FREQUENT)})"

# A new journal is made in format 1 and taken through each migration, so that all journals have the same tables.
#
# Decisions are found through blocks of 8,192 consecutive ids. An index on (loop, time) would dirty one page for each
# loop in every commit; one on (block, loop) keeps a commit's pages together. Each block's span of time stands in for
# an index on time, and stays right when the wall clock steps back.
FIRST_TABLES = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE loops (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, kept TEXT);
CREATE TABLE setups (
    id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, loop INTEGER NOT NULL, policy_digest TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, block INTEGER NOT NULL, loop INTEGER NOT NULL, at REAL NOT NULL,
    setup INTEGER NOT NULL, checksum INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE INDEX decisions_by_loop ON decisions (block, loop);
CREATE TABLE blocks (block INTEGER PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL);
CREATE TABLE results (decision INTEGER PRIMARY KEY, result TEXT NOT NULL, detail TEXT NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, loop INTEGER, at REAL NOT NULL, decision INTEGER,
    kind TEXT NOT NULL, subject TEXT NOT NULL, text TEXT NOT NULL, who TEXT NOT NULL, checksum INTEGER
);
CREATE INDEX events_by_loop ON events (loop, at);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX notable_events ON events (loop, at) WHERE {NOTABLE};
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""


def sqlite_uri(path: PurePath, mode: str) -> str:
    """Slashes are escaped too: SQLite would take the server of a UNC path for the URI's host, and refuse it."""
    return f"file:{quote(os.fsencode(path.as_posix()), safe='')}?mode={mode}"


def connect(path: Path, *, writable: bool, busy_s: float = 5) -> sqlite3.Connection:
    """To a journal of this format or an earlier one, in autocommit mode."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        cause = f"this Python has SQLite {sqlite3.sqlite_version}, and the journal needs {oldest} or newer"
        raise ProblemError(Problem(str(path), "", cause, "Use a Python with a newer SQLite, or the container image."))
    if not path.exists():
        raise ProblemError(Problem(str(path), "", "there is no journal yet", "Run the gateway on this site first."))
    if not path.stat().st_size:
        raise ProblemError(Problem(str(path), "", "the journal has been emptied", RESTORE))
    uri = sqlite_uri(path, "rw" if writable else "ro")
    db = sqlite3.connect(uri, uri=True, timeout=busy_s, isolation_level=None, check_same_thread=False)
    # One damaged or edited value must not end the query that it is in. The chain tells of it.
    db.text_factory = methodcaller("decode", "utf-8", "replace")
    try:
        if pragma(db, "application_id") != APPLICATION_ID:
            raise ProblemError(Problem(str(path), "", "is not a plantgate journal", "Move it away, or mend state_dir."))
        check_format(path, pragma(db, "user_version"), FORMAT)
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        remedy = RESTORE if is_damage(error) else "Check the folder's permissions and free space."
        raise ProblemError(Problem(str(path), "", f"the journal cannot be opened ({error})", remedy)) from None


def is_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def quick_check(db: sqlite3.Connection) -> str:
    """The first fault in the file's pages, or "ok". It reads them all."""
    return " ".join(db.execute("PRAGMA quick_check(1)").fetchone()[0].split())


def checksum(decision: int, loop: int, at: float, setup: int, record: bytes) -> int:
    """Lets a reader leave out a damaged record without following the chain."""
    return zlib.crc32(record, zlib.crc32(_ROW.pack(decision, loop, at, setup)))
