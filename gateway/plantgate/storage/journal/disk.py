"""The journal's place on its disk: a reserve for when that fills, and checkpoints that no commit waits for."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

from plantgate.storage.journal import schema

RESERVE_FILE = "journal.reserve"
_RESERVE_BYTES = 16_000_000
_ROOMY_BYTES = 1e9
_SLICES = 32
_LOG_PAGES = 500
_CHECKPOINT_EVERY_S = 0.5


class Reserve:
    """A file that holds room, and gives it up a slice at a time, so that whatever filled the disk gets little of it.

    Retention begins to make room once half is spent. The last quarter is for trips and what people do.
    """

    def __init__(self, state_dir: Path) -> None:
        self._folder, self._path = state_dir, state_dir / RESERVE_FILE
        self.full_bytes = min(_RESERVE_BYTES, shutil.disk_usage(state_dir).total // 4)

    @property
    def spare_bytes(self) -> int:
        """How far the journal may grow before retention must make room."""
        return self._free_bytes + self._bytes - self.full_bytes // 2

    @property
    def is_tight(self) -> bool:
        return self._free_bytes < self.full_bytes

    def fill(self) -> None:
        """As far as the disk allows. The bytes are random, since a file system may store zeros in no space."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            while (missing := self.full_bytes - self._bytes) > 0 and self._free_bytes > self.full_bytes // 4:
                file.write(os.urandom(min(missing, self.full_bytes // _SLICES)))

    def spend(self) -> bool:
        with suppress(OSError):
            if held := self._bytes:
                os.truncate(self._path, max(0, held - self.full_bytes // _SLICES))
                return True
        return False

    def make_room_to_start(self) -> None:
        while self._free_bytes < self.full_bytes // 16 and self.spend():
            pass

    def close(self) -> None:
        """It stays where the next start may need it."""
        with suppress(OSError):
            if self._free_bytes > _ROOMY_BYTES:
                self._path.unlink()

    @property
    def _bytes(self) -> int:
        return found.st_size if (found := stat_of(self._path)) else 0

    @property
    def _free_bytes(self) -> int:
        with suppress(OSError):  # the writer reports a folder that is gone
            return shutil.disk_usage(self._folder).free
        return self.full_bytes


class Checkpoints:
    """Copies SQLite's log into the file, on a thread of its own: after a backup there can be hundreds of MB of it.

    The log starts again only if no commit comes during a checkpoint, so the writer makes the last, short one itself.
    """

    def __init__(self, path: Path, reserve: Reserve) -> None:
        self.held_up = False  # by a reader, such as a backup, while the disk is tight
        self._reserve, self._nearly_done, self._closing = reserve, False, threading.Event()
        self._turn = threading.Lock()  # SQLite refuses a second checkpoint while one runs
        self._db, self._log_pages = schema.connect(path, writable=True), min(_LOG_PAGES, reserve.full_bytes // 40_000)
        self._thread = threading.Thread(target=self._serve, name="journal-checkpoints", daemon=True)
        self._thread.start()

    def after_commit(self, db: sqlite3.Connection) -> None:
        """On a tight disk the log must not grow into the reserve, so it is copied every time."""
        tight = self._reserve.is_tight
        due, self._nearly_done = self._nearly_done or tight, False
        self.held_up = due and not self.now(db) and tight

    def now(self, db: sqlite3.Connection) -> bool:
        """On the writer's own connection, and with the reserve if it must. Whether all of the log was copied."""
        with self._turn:
            while True:
                try:
                    return _checkpoint(db) >= 0
                except sqlite3.Error as error:  # the next commit meets any other trouble, and reports it
                    if not (is_full(error) and self._reserve.spend()):
                        return False

    def close(self, within_s: float) -> None:
        self._closing.set()
        self._thread.join(within_s)

    def _serve(self) -> None:
        with closing(self._db):
            while not self._closing.wait(_CHECKPOINT_EVERY_S):
                # The second pass takes what was committed during a long first one.
                with self._turn, suppress(sqlite3.Error):
                    if _checkpoint(self._db) > self._log_pages and _checkpoint(self._db) >= 0:
                        self._nearly_done = True


def stat_of(path: Path) -> os.stat_result | None:
    """None if there is no such file. Every commit asks this of several, so it takes one call."""
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_full(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _checkpoint(db: sqlite3.Connection) -> int:
    """How many pages the log has, or -1 if not all could be copied. It waits for no reader or writer."""
    _, pages, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return int(pages) if pages == copied else -1
