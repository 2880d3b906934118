"""Keeps the journal inside its age and size, a small step at a time.

Only the oldest decisions go, so the ids of those that are kept have no gap, and each replays by itself. With a decision
go its result and its routine events. What a person did, and every trip, start and change of policy, stays for good.
"""

import sqlite3
from datetime import UTC, datetime
from enum import Enum, auto

from plantgate.core.records import EventKind
from plantgate.storage.journal import schema

STEP_DECISIONS = 250
STEP_PAGES = 64
ALWAYS_KEPT = 100  # the newest decisions, which the limit on size never takes
_MAX_SLACK_BYTES = 4_000_000
_ONE_EVENT_S = 86400
_ROUTINE = schema.sql_list((*schema.FREQUENT, EventKind.EXPIRE))


class Outcome(Enum):
    DONE = auto()
    MORE = auto()  # another step is wanted soon
    OVERSIZE = auto()  # the journal is too large, and holds nothing more that may go


def step(db: sqlite3.Connection, now: float, keep_days: float, max_mb: float) -> Outcome:
    """A few milliseconds of work, inside the caller's transaction."""
    page_bytes, pages, free = (_pragma(db, name) for name in ("page_size", "page_count", "freelist_count"))
    # New decisions fill the pages that old ones left, so a little free space is not worth giving back.
    slack_bytes = min(_MAX_SLACK_BYTES, max_mb * 1e6 / 20)
    too_large = (pages - free) * page_bytes > max_mb * 1e6 - slack_bytes

    query, cutoff = "SELECT id, CAST(at AS REAL) FROM decisions ORDER BY id LIMIT ?", now - keep_days * 86400
    oldest = db.execute(query, [1]).fetchall()
    if oldest and (too_large or oldest[0][1] < cutoff):
        oldest = db.execute(query, [STEP_DECISIONS]).fetchall()
    going = oldest[: next((place for place, (_, at) in enumerate(oldest) if at >= cutoff), None)]
    why = f"older than {keep_days:g} days"
    if too_large and oldest:
        (newest,) = db.execute("SELECT max(id) FROM decisions").fetchone()
        if len(spare := [row for row in oldest if row[0] <= newest - ALWAYS_KEPT]) > len(going):
            going, why = spare, f"to keep the journal within {max_mb:g} MB"
    if going:
        _remove(db, going)
        _record(db, now, going, why)

    if loose := _pragma(db, "freelist_count") * page_bytes > slack_bytes:
        for _ in range(STEP_PAGES):  # Python runs this statement one step only, which frees one page
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    if len(going) == STEP_DECISIONS or (loose and _pragma(db, "page_count") < pages):
        return Outcome.MORE
    return Outcome.OVERSIZE if too_large and not going else Outcome.DONE


def _remove(db: sqlite3.Connection, going: list[tuple[int, float]]) -> None:
    last, times = going[-1][0], [at for _, at in going]
    db.execute("DELETE FROM decisions WHERE id <= ?", [last])
    db.execute("DELETE FROM results WHERE decision <= ?", [last])
    db.execute("DELETE FROM blocks WHERE block < ?", [(last + 1) >> schema.BLOCK_BITS])
    theirs, bounds = "at BETWEEN ? AND ? AND decision <= ?", [min(times), max(times), last]
    db.execute(f"DELETE FROM events WHERE {theirs} AND who = '' AND kind IN ({_ROUTINE})", bounds)
    # Their decisions vouched for the events that stay. From now on a checksum must.
    query = f"SELECT id, {schema.EVENT_COLUMNS} FROM events WHERE {theirs} AND checksum IS NULL"
    sealed = [(schema.event_checksum(*columns), row) for row, *columns in db.execute(query, bounds)]
    db.executemany("UPDATE events SET checksum = ? WHERE id = ?", sealed)


def _record(db: sqlite3.Connection, now: float, going: list[tuple[int, float]], why: str) -> None:
    """One event a day, kept up to date. Replay tells a removed row from a pruned one by it."""
    last, at = going[-1]
    text = f"Removed decisions up to number {last:,}, of {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC: {why}."
    updated = db.execute(
        "UPDATE events SET subject = ?, text = ? WHERE id ="
        " (SELECT max(id) FROM events WHERE loop IS NULL AND at > ? AND kind = ?)",
        [str(last), text, now - _ONE_EVENT_S, str(EventKind.PRUNE)],
    )
    if not updated.rowcount:
        values = [now, str(EventKind.PRUNE), str(last), text]
        db.execute("INSERT INTO events VALUES (NULL, NULL, ?, NULL, ?, ?, ?, '', NULL)", values)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
