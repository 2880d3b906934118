"""Runs the journal's tallies and retention beside the scans."""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from plantgate.config.site import ServiceSpec
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.ports import JournalError
from plantgate.storage.journal import retention, tallies
from plantgate.storage.journal.chain import Transaction
from plantgate.storage.journal.retention import Backlog, Pruned
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.problems import ProblemError

log = logging.getLogger("plantgate")

_BETWEEN_STEPS_S = 0.02
_IDLE_S = 1.0
_AFTER_FAILURE_S = 10.0
_WARN_EVERY_S = 3600
_TALLY_EVERY_S = 60
_REMEDIES = {"size": "Raise journal_max_mb", "disk": "Free space on the state folder's disk"}


@asynccontextmanager
async def keeping_up(gateway: Gateway, journal: SqliteJournal) -> AsyncIterator[None]:
    """Leave it before the journal is closed."""
    await asyncio.to_thread(journal.reserve.fill)
    jobs = (keep_up(journal, lambda: gateway.loaded.site.service), _keep_tallying(journal))
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _keep_tallying(journal: SqliteJournal) -> None:
    while True:
        await asyncio.sleep(_TALLY_EVERY_S)
        await tally(journal)


async def tally(journal: SqliteJournal) -> None:
    """Store every tally that has ended."""

    def due() -> tallies.Tally | None:
        with journal.history() as history:
            return history.tallies.due()

    try:
        while ended := await asyncio.to_thread(due):
            await asyncio.wrap_future(journal.maintain(partial(tallies.store, tally=ended)))
            await asyncio.sleep(_BETWEEN_STEPS_S)
    except (JournalError, ProblemError, sqlite3.Error, TypeError) as error:  # the last is an edited row's
        log.error("journal: decisions could not be tallied for the service factor (%s)", error)


async def keep_up(journal: SqliteJournal, settings: Callable[[], ServiceSpec]) -> None:
    """Until it is cancelled."""
    warned_at = -math.inf
    while True:
        pruned = await _step(journal, service := settings())
        outcome = pruned.outcome if pruned else None
        if pruned and pruned.pressure:
            journal.removed_early[pruned.pressure] += pruned.early
            if time.monotonic() - warned_at > _WARN_EVERY_S:
                warned_at = time.monotonic()
                what = "only the newest decisions and the record of who did what are left"
                if pruned.early:
                    what = f"decisions are removed before journal_keep_days = {service.journal_keep_days:g}"
                log.warning("journal: it has no room to grow, and %s. %s.", what, _REMEDIES[pruned.pressure])
        if outcome is not Backlog.MORE:
            await asyncio.to_thread(journal.reserve.fill)
        await asyncio.sleep({Backlog.MORE: _BETWEEN_STEPS_S, None: _AFTER_FAILURE_S}.get(outcome, _IDLE_S))


async def _step(journal: SqliteJournal, service: ServiceSpec) -> Pruned | None:
    """None if it failed."""
    outcome = None

    def work(open_link: Transaction) -> None:
        # Scans share this transaction, and a failure that reached it would trip their loops.
        nonlocal outcome
        db = open_link.db
        db.execute("SAVEPOINT retention")
        before = open_link.standing, open_link.events
        try:
            # While the log cannot start again, a removal takes as much room as it makes.
            held_up = journal.checkpoints.held_up
            outcome = Pruned(Backlog.DONE) if held_up else retention.step(open_link, service, journal.spare_bytes)
        except Exception as error:
            if not db.in_transaction:
                raise
            db.execute("ROLLBACK TO retention")
            open_link.standing, open_link.events = before
            log.error("journal: old decisions could not be removed (%s)", error)
        db.execute("RELEASE retention")

    try:
        await asyncio.wrap_future(journal.maintain(work))
    except JournalError:
        return None  # the journal has logged it
    return outcome
