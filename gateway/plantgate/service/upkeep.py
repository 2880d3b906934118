"""Runs the journal's retention beside the scans."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from plantgate.config.site import ServiceSpec
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.ports import JournalError
from plantgate.storage.journal import retention
from plantgate.storage.journal.retention import Outcome
from plantgate.storage.journal.writer import SqliteJournal

log = logging.getLogger("plantgate")

_BETWEEN_STEPS_S = 0.02
_IDLE_S = 1.0
_AFTER_FAILURE_S = 30.0


@asynccontextmanager
async def keeping_up(gateway: Gateway, journal: SqliteJournal) -> AsyncIterator[None]:
    """Leave it before the journal is closed."""
    task = asyncio.create_task(keep_up(journal, gateway.loaded.site.service))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def keep_up(journal: SqliteJournal, service: ServiceSpec) -> None:
    """Until it is cancelled."""
    clock_offset_s, warned = time.time() - time.monotonic(), False
    while True:
        # A wall clock that leaps ahead by years must not age the whole journal away.
        now = min(time.time(), time.monotonic() + clock_offset_s)
        outcome = await _step(journal, service, now)
        if outcome is Outcome.OVERSIZE and not warned:
            warned = True
            log.warning(
                "journal: larger than journal_max_mb = %g, and only the newest decisions and the record of who did "
                "what are left. Raise the limit.",
                service.journal_max_mb,
            )
        await asyncio.sleep({Outcome.MORE: _BETWEEN_STEPS_S, None: _AFTER_FAILURE_S}.get(outcome, _IDLE_S))


async def _step(journal: SqliteJournal, service: ServiceSpec, now: float) -> Outcome | None:
    """None if it failed."""
    outcome = None

    def work(db: sqlite3.Connection) -> None:
        # Scans share this transaction, and a failure that reached it would trip their loops.
        nonlocal outcome
        db.execute("SAVEPOINT retention")
        try:
            outcome = retention.step(db, now, service.journal_keep_days, service.journal_max_mb)
        except Exception as error:
            if not db.in_transaction:
                raise
            db.execute("ROLLBACK TO retention")
            log.error("journal: old decisions could not be removed (%s)", error)
        db.execute("RELEASE retention")

    try:
        await asyncio.wrap_future(journal.maintain(work))
    except JournalError:
        return None  # the journal has logged it
    return outcome
