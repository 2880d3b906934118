"""Opens the journal for a gateway: makes or migrates it, and refuses one that cannot be trusted."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from plantgate.runtime.ports import Kept
from plantgate.storage.journal import audit, chain, migration, schema
from plantgate.storage.journal.inserter import read_kept
from plantgate_common.problems import Problem, ProblemError

CHECK_UP_TO_BYTES = 200e6  # a larger journal is left to its readers, who report the damage that they meet
SEAL_FOR_S = 1.0  # the rest is sealed beside the scans
_BUSY_S = 1.0  # how long another program may hold the write lock


def open_journal(path: Path) -> tuple[sqlite3.Connection, dict[str, Kept]]:
    """The connection, and what each loop has kept."""
    if not path.exists():
        _create(path)
    db = schema.connect(path, writable=True, busy_s=_BUSY_S)
    try:
        if path.stat().st_size < CHECK_UP_TO_BYTES and (found := schema.quick_check(db)) != "ok":
            raise ProblemError(Problem(str(path), "", f"is damaged ({found})", schema.RESTORE))
        for setting in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 16000000"):
            db.execute(f"PRAGMA {setting}")
        migration.migrate(db, writable=True)
        kept = _trusted(path, db)
        until, more = time.monotonic() + SEAL_FOR_S, True
        while more and time.monotonic() < until:
            with db:
                db.execute("BEGIN IMMEDIATE")
                open_link = chain.Transaction(db, chain.head(db).ran_s)
                more = migration.seal(open_link)
                open_link.finish()
        db.execute("PRAGMA wal_autocheckpoint = 0")
    except BaseException:
        db.close()
        raise
    return db, kept


def _create(path: Path) -> None:
    """It gets its name once it is whole, so an empty journal.db is never the gateway's own doing."""
    if path.with_name("trends.db").exists():
        raise ProblemError(Problem(str(path), "", "is missing, but a gateway has run here before", schema.RESTORE))
    partial = path.with_suffix(".new")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(partial, isolation_level=None)) as db:
        db.executescript(schema.FIRST_TABLES)
    partial.rename(path)


def _trusted(path: Path, db: sqlite3.Connection) -> dict[str, Kept]:
    kept, place = {}, ""
    try:
        for name, text in db.execute("SELECT name, kept FROM loops WHERE kept IS NOT NULL").fetchall():
            place = f"loop {name}"
            kept[name] = read_kept(text)
        place = ""
        cause = next(audit.standing_flaws(db), "")
    except chain.DAMAGE as error:
        cause = f"what it kept is damaged ({error})" if place else "its chain is damaged, or it has been emptied"
    if cause:
        raise ProblemError(Problem(str(path), place, cause, schema.RESTORE))
    return kept
