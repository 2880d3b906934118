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
_CHECKPOINT_EVERY_S = 0.5


class Reserve:
    """A file that holds room, and gives it up a slice at a time, so that whatever filled the disk gets little of it.

    Retention begins to make room once half is spent. The last quarter is for trips and what people do.
    """

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / RESERVE_FILE
        self.full_bytes = min(_RESERVE_BYTES, shutil.disk_usage(state_dir).total // 4)

    @property
    def spare_bytes(self) -> int:
        """How far the journal may grow before retention must make room."""
        return self._free_bytes + self._bytes - self.full_bytes // 2

    def fill(self) -> None:
        """As far as the disk allows. The bytes are random, since a file system may store zeros in no space."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            while (missing := self.full_bytes - self._bytes) > 0 and self._free_bytes > self.full_bytes // 4:
                file.write(os.urandom(min(missing, self.full_bytes // _SLICES)))

    def spend(self) -> bool:
        if held := self._bytes:
            os.truncate(self._path, max(0, held - self.full_bytes // _SLICES))
        return bool(held)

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
        return self._path.stat().st_size if self._path.exists() else 0

    @property
    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free


class Checkpoints:
    """Copies SQLite's log into the file, on a thread of its own: after a backup there can be hundreds of MB of it.

    The log starts again only if no commit comes during a checkpoint, so the writer makes the last, short one itself.
    """

    def __init__(self, path: Path, log_pages: int) -> None:
        self.nearly_done, self._closing = threading.Event(), threading.Event()
        self._db, self._log_pages = schema.connect(path, writable=True), log_pages
        self._thread = threading.Thread(target=self._serve, name="journal-checkpoints", daemon=True)
        self._thread.start()

    def close(self, within_s: float) -> None:
        self._closing.set()
        self._thread.join(within_s)

    def _serve(self) -> None:
        with closing(self._db):
            while not self._closing.wait(_CHECKPOINT_EVERY_S):
                # The second pass takes what was committed during a long first one.
                if checkpoint(self._db) > self._log_pages and checkpoint(self._db) >= 0:
                    self.nearly_done.set()


def checkpoint(db: sqlite3.Connection) -> int:
    """How many pages the log has, or -1 if not all could be copied. It waits for no reader or writer."""
    try:
        _, pages, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    except sqlite3.Error:
        return -1  # the next commit meets the same trouble, and reports it
    return int(pages) if pages == copied else -1
