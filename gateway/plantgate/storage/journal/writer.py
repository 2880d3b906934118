"""Writes the journal, on a thread of its own."""

import asyncio
import hashlib
import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from plantgate.core.records import Written
from plantgate.core.setup import Setup
from plantgate.runtime.ports import Entry, JournalError, Kept
from plantgate.storage.journal import schema

log = logging.getLogger("plantgate")

RETRY_S = 0.5
_BUSY_S = 1.0  # how long another program may hold the write lock
_CLOSE_WITHIN_S = 5.0


@dataclass
class _Job:
    work: Callable[[sqlite3.Connection], object]
    done: Future[None] | None = None  # where somebody waits, a failure is theirs to handle; otherwise it is retried
    entries: Sequence[Entry] = ()


class SqliteJournal:
    """The `Journal` port. Jobs that are waiting together share one transaction, in the order they came."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / schema.FILE
        self.failure = ""
        self.failures = 0
        self._db = schema.connect(self.path, writable=True, busy_s=_BUSY_S)
        self._kept = dict(self._db.execute("SELECT name, kept FROM loops WHERE kept IS NOT NULL"))
        self._files = self._identities()
        self._known: dict[str, tuple[Setup, int, int]] = {}  # by loop: its setup, its row and the setup's row
        self._encode = msgspec.msgpack.Encoder().encode
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="journal", daemon=True)
        self._thread.start()

    def kept(self, loop: str) -> Kept:
        return msgspec.json.decode(self._kept.get(loop, "{}"), type=Kept)

    async def commit(self, entries: Sequence[Entry], within_s: float) -> None:
        done: Future[None] = Future()
        self._submit(_Job(partial(self._insert, entries), done, entries))
        try:
            await asyncio.wait_for(asyncio.wrap_future(done), within_s)
        except TimeoutError:
            # Giving up has cancelled the job, unless the thread had begun it.
            with self._changed:
                self._fail(f"no commit within {within_s:g} s")
                self._submit(_Job(_probe))
            raise JournalError(f"no commit within {within_s:g} s") from None

    def append(self, entries: Sequence[Entry]) -> None:
        if entries:
            self._submit(_Job(partial(self._insert, entries), entries=entries))

    def record_results(self, results: Sequence[tuple[Entry, Written, str]]) -> None:
        def insert(db: sqlite3.Connection) -> None:
            rows = [(entry.id, str(result), detail) for entry, result, detail in results if entry.id]
            db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

        if results:
            self._submit(_Job(insert))

    def maintain(self, work: Callable[[sqlite3.Connection], object]) -> Future[None]:
        """Run `work` in the writer's transaction. Scans wait on that, so it must take only milliseconds."""
        done: Future[None] = Future()
        self._submit(_Job(work, done))
        return done

    def close(self) -> None:
        """Store what is waiting, if the disk lets us."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_CLOSE_WITHIN_S)

    def _submit(self, job: _Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def _serve(self) -> None:
        retry: list[_Job] = []
        closing = False
        while not closing:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closing, RETRY_S if retry else None)
                fresh, self._jobs, closing = self._jobs, [], self._closing
            jobs = retry + [job for job in fresh if not job.done or job.done.set_running_or_notify_cancel()]
            retry = self._attempt(jobs)
        if retry:
            log.error("journal: closed with records that could not be stored (%s)", self.failure)
        self._db.close()

    def _attempt(self, jobs: list[_Job]) -> list[_Job]:
        """Returns the jobs to try again."""
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for job in jobs:
                    job.work(self._db)
                if self._identities() != self._files:
                    # SQLite would go on writing to the open files, and all of it would vanish with the process.
                    raise JournalError(f"{self.path.name} was removed or replaced, so the gateway must be restarted")
        except Exception as error:
            self._known.clear()
            self._fail(str(error))
            for job in jobs:
                for entry in job.entries:
                    entry.id = None
                if job.done:
                    job.done.set_exception(JournalError(str(error)))
            return [job for job in jobs if not job.done] or [_Job(_probe)]
        with self._changed:
            if self.failure:
                log.info("journal: writable again")
            self.failure = ""
        for job in jobs:
            if job.done:
                job.done.set_result(None)
        return []

    def _identities(self) -> list[int | None]:
        files = (self.path, self.path.with_name(f"{self.path.name}-wal"))
        return [file.stat().st_ino if file.exists() else None for file in files]

    def _fail(self, cause: str) -> None:
        if not self.failure:
            log.error("journal: cannot be written (%s)", cause)
            self.failures += 1
        self.failure = cause or "unknown cause"

    def _insert(self, entries: Sequence[Entry], db: sqlite3.Connection) -> None:
        last = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'decisions'").fetchone()[0]
        decisions, events, kept, blocks = [], [], [], set()
        for entry in entries:
            loop, setup = self._rows(db, entry.setup)
            if entry.record:
                entry.id = last = last + 1
                record, block = self._encode(entry.record), last >> schema.BLOCK_BITS
                checksum = schema.checksum(last, loop, entry.at, setup, record)
                decisions.append((last, block, loop, entry.at, setup, checksum, record))
                blocks.add((block, entry.at))
            for event in entry.events:
                row = (loop, float(entry.at), entry.id, str(event.kind), str(event.subject), event.text, event.who)
                events.append((*row, None if entry.record else schema.event_checksum(*row)))
            if entry.kept:
                kept.append((msgspec.json.encode(entry.kept).decode(), loop))
        db.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?)", decisions)
        db.executemany(
            "INSERT INTO blocks VALUES (?, ?, ?) ON CONFLICT (block) DO UPDATE"
            " SET first_at = min(first_at, excluded.first_at), last_at = max(last_at, excluded.last_at)",
            [(block, at, at) for block, at in blocks],
        )
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", events)
        db.executemany("UPDATE loops SET kept = ? WHERE id = ?", kept)

    def _rows(self, db: sqlite3.Connection, setup: Setup) -> tuple[int, int]:
        known = self._known.get(setup.name)
        if not known or known[0] is not setup:
            text = schema.SETUP.dump_json(setup)
            digest = hashlib.sha256(text).hexdigest()
            db.execute("INSERT OR IGNORE INTO loops (name) VALUES (?)", [setup.name])
            (loop,) = db.execute("SELECT id FROM loops WHERE name = ?", [setup.name]).fetchone()
            values = [digest, loop, setup.policy_digest, text.decode()]
            db.execute("INSERT OR IGNORE INTO setups VALUES (NULL, ?, ?, ?, ?)", values)
            (row,) = db.execute("SELECT id FROM setups WHERE digest = ?", [digest]).fetchone()
            known = self._known[setup.name] = (setup, loop, row)
        return known[1], known[2]


def _probe(db: sqlite3.Connection) -> None:
    """A write that changes nothing, but reaches the disk: the journal is well again only once one succeeds."""
    db.execute(f"PRAGMA user_version = {schema.FORMAT}")
