"""The journal's format. Every released version must open in every later release."""

import json
import os
import sqlite3
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import quote

from pydantic import TypeAdapter

from plantgate.core.records import EventKind
from plantgate.core.setup import Setup
from plantgate_common.problems import Problem, ProblemError

FILE = "journal.db"
FORMAT = 1
APPLICATION_ID = 0x504C4A4E  # "PLJN"
BLOCK_BITS = 13
OLDEST_SQLITE = (3, 24)  # the first with ON CONFLICT DO UPDATE

SETUP = TypeAdapter(Setup)
EVENT_COLUMNS = "loop, at, decision, kind, subject, text, who"  # as `event_checksum` takes them


def sql_list(kinds: Iterable[EventKind]) -> str:
    return ", ".join(f"'{EventKind(kind)}'" for kind in kinds)


# These can come with every decision. The others have an index of their own, for queries that say NOTABLE.
FREQUENT = (EventKind.HOLD, EventKind.RESUME, EventKind.RECOMMEND, EventKind.WITHDRAW)
NOTABLE = f"kind NOT IN ({sql_list(FREQUENT)})"

# Decisions are found through blocks of 8,192 consecutive ids. An index on (loop, time) would dirty one page for each
# loop in every commit; one on (block, loop) keeps a commit's pages together. Each block's span of time stands in for
# an index on time, and stays right when the wall clock steps back.
_TABLES = f"""
BEGIN IMMEDIATE;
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
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def sqlite_uri(path: PurePath, mode: str) -> str:
    """Slashes are escaped too: SQLite would take the server of a UNC path for the URI's host, and refuse it."""
    return f"file:{quote(os.fsencode(path.as_posix()), safe='')}?mode={mode}"


def connect(path: Path, *, writable: bool, busy_s: float = 5) -> sqlite3.Connection:
    """In autocommit mode. A writable journal is made if there is none."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        cause = f"this Python has SQLite {sqlite3.sqlite_version}, and the journal needs {oldest} or newer"
        raise ProblemError(Problem(str(path), "", cause, "Use a Python with a newer SQLite, or the container image."))
    if not (writable or path.exists()):
        raise ProblemError(Problem(str(path), "", "there is no journal yet", "Run the gateway on this site first."))
    db = None
    try:
        uri = sqlite_uri(path, "rwc" if writable else "ro")
        db = sqlite3.connect(uri, uri=True, timeout=busy_s, isolation_level=None, check_same_thread=False)
        # One damaged or edited value must not end the query that it is in. Checksums tell of it.
        db.text_factory = lambda text: text.decode(errors="replace")
        if writable and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.executescript(_TABLES)
        _check_format(path, db)
        if writable:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA journal_size_limit = 16000000")
    except (sqlite3.Error, ProblemError) as error:
        if db:
            db.close()
        if isinstance(error, ProblemError):
            raise
        remedy = "Check the folder's permissions and free space. If the file is damaged, restore a backup."
        raise ProblemError(Problem(str(path), "", f"the journal cannot be opened ({error})", remedy)) from None
    return db


def checksum(decision: int, loop: int, at: float, setup: int, record: bytes) -> int:
    """Shows damage or a careless edit. It is no signature: whoever can write the file can work it out again."""
    return zlib.crc32(record, zlib.crc32(struct.pack("<qqdq", decision, loop, at, setup)))


def event_checksum(*columns: object) -> int:
    """For an event of no decision, such as a new target. A record vouches for its own, until retention removes it."""
    return zlib.crc32(json.dumps(columns, default=repr).encode())


def _check_format(path: Path, db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ProblemError(Problem(str(path), "", "is not a plantgate journal", "Move it away, or mend state_dir."))
    if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        cause = f"is in format {found}, from a newer plantgate; this one knows format {FORMAT}"
        raise ProblemError(Problem(str(path), "", cause, "Upgrade plantgate. The file has not been changed."))
