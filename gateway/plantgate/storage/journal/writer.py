"""Writes the journal, on a thread of its own."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from plantgate.core.records import Written
from plantgate.runtime.ports import Entry, JournalError, Kept
from plantgate.storage.journal import chain, schema
from plantgate.storage.journal.chain import Transaction
from plantgate.storage.journal.disk import Checkpoints, Reserve, is_full, stat_of
from plantgate.storage.journal.inserter import Inserter
from plantgate.storage.journal.opening import open_journal
from plantgate.storage.journal.reader import History

log = logging.getLogger("plantgate")

RETRY_S = 0.5
_CLOSE_WITHIN_S = 5.0
_SLICES = 10
_GATHER_S_A_PLANT, _LONGEST_GATHER_S = 0.002, 0.02  # the first is about the CPU time of a plant's scan


@dataclass
class _Job:
    work: Callable[[Transaction], object] | None = None
    done: Future[None] | None = None  # where somebody waits, a failure is theirs to handle; otherwise it is retried
    entries: Sequence[Entry] = ()


class SqliteJournal:
    """The `Journal` port. Jobs that are waiting together share one transaction: entries first, then other work."""

    def __init__(self, state_dir: Path, now: Callable[[], float] = time.monotonic) -> None:
        self.path, self._log_path = state_dir / schema.FILE, state_dir / f"{schema.FILE}-wal"
        self.failure = self.damage = ""
        self.failures = 0
        self.spare_bytes = 0  # before retention must make room, as of the last transaction
        self.removed_early: Counter[str] = Counter()
        with schema.opening(self.path):
            self.reserve = Reserve(state_dir)
            self.reserve.make_room_to_start()
            self._db, self._kept = open_journal(self.path)
            head, self._page_bytes = chain.head(self._db), schema.pragma(self._db, "page_size")
            self.checkpoints = Checkpoints(self.path, self.reserve)
            self._past = History(state_dir)
        self.head, self._now, self._ran_from = head.name, now, now() - head.ran_s
        self._files, self._inserter = self._identities(), Inserter()
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="journal", daemon=True)
        self._thread.start()

    def kept(self, loop: str) -> Kept:
        if loop not in self._kept:
            return Kept()
        with schema.opening(self.path):
            return replace(self._kept[loop], moves=self._past.last_moves(loop))

    def history(self) -> History:
        """For readers inside the gateway. Damage that one of them meets stops loops from being raised."""
        return History(self.path.parent, on_damage=self._damaged)

    async def commit(self, entries: Sequence[Entry], within_s: float) -> None:
        done: Future[None] = Future()
        self._submit(_Job(None, done, entries))
        committed = asyncio.wrap_future(done)
        for _ in range(_SLICES):  # a pause of the whole gateway uses up only one, so the disk is not blamed for it
            await asyncio.wait([committed], timeout=within_s / _SLICES)
            if committed.done():
                return committed.result()
        done.cancel()  # at once, and not on the event loop's next turn. It fails if the thread has begun the job.
        committed.cancel()
        with self._changed:
            self._fail(f"no commit within {within_s:g} s")
            self._submit(_Job(_probe))
        raise JournalError(f"no commit within {within_s:g} s")

    def append(self, entries: Sequence[Entry]) -> None:
        if entries:
            self._submit(_Job(entries=entries))

    def record_results(self, results: Sequence[tuple[Entry, Written, str]]) -> None:
        def insert(open_link: Transaction) -> None:
            rows = [(entry.id, str(result), detail) for entry, result, detail in results if entry.id]
            open_link.db.executemany("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", rows)
            open_link.results.update(row[0] for row in rows)

        if results:
            self._submit(_Job(insert))

    def maintain(self, work: Callable[[Transaction], object]) -> Future[None]:
        """Run `work` in the writer's transaction. Scans wait on that, so it must take only milliseconds."""
        done: Future[None] = Future()
        self._submit(_Job(work, done))
        return done

    def close(self) -> None:
        """Store what is waiting, if the disk lets us."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._past.close()
        self.checkpoints.close(_CLOSE_WITHIN_S)
        self._thread.join(_CLOSE_WITHIN_S)
        self.reserve.close()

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
            self.checkpoints.after_commit(self._db)
            self._gather(sum(bool(job.done and job.entries) for job in (*jobs, *self._jobs)))
        if retry:
            log.error("journal: closed with records that could not be stored (%s)", self.failure)
        self._db.close()

    def _gather(self, plants: int) -> None:
        """While many plants are committing, a short rest lets more of them share the next transaction."""
        if plants > 2:
            time.sleep(min(plants * _GATHER_S_A_PLANT, _LONGEST_GATHER_S))

    def _attempt(self, jobs: list[_Job]) -> list[_Job]:
        """Returns the jobs to try again."""
        try:
            if exhausted := self._exhausted():
                for job in jobs:
                    # Nothing is written to a plant any more. What room is left goes to trips and what people do.
                    job.entries = [] if job.done else [entry for entry in job.entries if entry.kept]
            self._store(jobs)
        except Exception as error:
            self._fail(str(error))
            if schema.is_damage(error):
                self._damaged(error)
            for job in jobs:
                if job.done:
                    job.done.set_exception(JournalError(str(error)))
            return [job for job in jobs if not job.done] or [_Job(_probe)]
        with self._changed:
            if exhausted:
                self._fail("the disk is full, and the reserve is nearly spent")
            elif self.failure:
                log.info("journal: writable again")
                self.failure = ""
        for job in jobs:
            if job.done and exhausted and not job.work:
                job.done.set_exception(JournalError(self.failure))
            elif job.done:
                job.done.set_result(None)
        return [_Job()] if exhausted else []

    def _exhausted(self) -> bool:
        size, free = (self._page_bytes * schema.pragma(self._db, name) for name in ("page_count", "freelist_count"))
        only_in_log = max(0, size - found.st_size) if (found := stat_of(self.path)) else 0
        self.spare_bytes = self.reserve.spare_bytes - only_in_log + free
        return self.spare_bytes < -self.reserve.full_bytes // 4

    def _store(self, jobs: list[_Job]) -> None:
        restarted, entries = False, [entry for job in jobs for entry in job.entries]
        while True:
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    open_link = Transaction(self._db, self._now() - self._ran_from)
                    if entries:
                        self._inserter.insert(entries, open_link)
                    for work in (job.work for job in jobs if job.work):
                        work(open_link)
                    head = open_link.finish()
                    if self._identities() != self._files:
                        # SQLite would go on writing to the open files, and all of it would vanish with the process.
                        raise JournalError(f"{schema.FILE} was removed or replaced, so the gateway must be restarted")
                self.head = head.name
                return
            except Exception as error:
                self._inserter = Inserter()
                for entry in entries:
                    entry.id = None
                if not is_full(error):
                    raise
                # After a checkpoint the log starts again, in the room that it has. Only if that fails is more spent.
                restarted = not restarted and self.checkpoints.now(self._db)
                if not (restarted or self.reserve.spend()):
                    raise

    def _damaged(self, error: BaseException) -> None:
        if not self.damage:
            log.error("journal: %s is damaged (%s). %s", self.path, error, schema.RESTORE)
        self.damage = f"The journal is damaged ({error}). Ask the engineer to restore a backup."

    def _identities(self) -> list[int | None]:
        return [found.st_ino if found else None for found in map(stat_of, (self.path, self._log_path))]

    def _fail(self, cause: str) -> None:
        if not self.failure:
            log.error("journal: cannot be written (%s)", cause)
            self.failures += 1
        self.failure = cause or "unknown cause"


def _probe(open_link: Transaction) -> None:
    """A write that changes nothing, but reaches the disk: the journal is well again only once one succeeds."""
    open_link.db.execute(f"PRAGMA user_version = {schema.FORMAT}")
