"""Keeps the journal inside its age, its size and its disk, a small step at a time.

The oldest links go, and with them their decisions, write results and routine events. What a person did, and every trip,
start and change of policy, stays for good. Age is counted in the time that gateways have run, never by a wall clock.
"""

import math
import time
from collections import Counter
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from plantgate.config.site import ServiceSpec, Site
from plantgate.runtime.journal_reading import EventFacts
from plantgate.storage.journal import audit, chain, migration, packing, schema
from plantgate.storage.journal.chain import ChainLink, Transaction

STEP_DECISIONS = 250
STEP_PAGES = 64
ALWAYS_KEPT = 100  # the newest decisions, which only age takes
_MAX_SLACK_BYTES = 4_000_000
_MAX_MARGIN_BYTES = 64_000_000  # left on the disk for accounts and trends
_DAY_S = 86400
_ROUTINE = schema.sql_list((*schema.FREQUENT, "expire"))


class Backlog(Enum):
    DONE = auto()
    MORE = auto()  # another step is wanted soon
    OVERSIZE = auto()  # the journal is too large, and holds nothing more that may go


class Pruned(NamedTuple):
    outcome: Backlog
    pressure: str = ""  # "size" or "disk", if the journal has no room to grow
    early: int = 0  # decisions that went before their time


def outlook(site: Site) -> str:
    """How much history the journal will hold if no loop is off. Sizes are those of a loop in auto."""
    service, rate, commits = site.service, 0.0, dict.fromkeys(site.plants, 0.0)
    alike = Counter(
        (loop.plant, loop.interval_s, len(loop.inputs), len(loop.outputs), bool(loop.constraints))
        for loop in site.loops.values()
    )
    for (plant, interval_s, inputs, outputs, constrained), loops in alike.items():
        together = min(packing.MOST, loops * site.plants[plant].scan_s / interval_s)  # on one scan
        own = 12 * inputs + 45 * outputs + 80 * constrained
        rate += loops * (own + (min(140, 40 + 400 / together) if together >= packing.FEWEST else 140)) / interval_s
        commits[plant] = max(commits[plant], 1 / interval_s)
    mb_a_day = (rate + 60 * sum(commits.values())) * _DAY_S / 1e6
    days = min(service.journal_keep_days, service.journal_max_mb / mb_a_day if mb_a_day else math.inf)
    text = f"the journal grows by about {mb_a_day:,.0f} MB a day, so journal_max_mb = {service.journal_max_mb:g} holds "
    if days == service.journal_keep_days:
        return f"{text}all {days:g} days of journal_keep_days"
    held = f"{days:.0f} days" if days >= 2 else f"{24 * days:.1f} hours"
    needed = (
        f"For journal_keep_days = {service.journal_keep_days:g}, it needs {mb_a_day * service.journal_keep_days:.0f}"
    )
    return f"{text}only about {held}. {needed}"


def step(open_link: Transaction, service: ServiceSpec, spare_bytes: float) -> Pruned:
    """A few milliseconds of work. `spare_bytes` is the room on the disk and in the file, and may be negative."""
    sealing = migration.seal(open_link)
    db, cut, max_bytes = open_link.db, open_link.standing.cut, service.journal_max_mb * 1e6
    page_bytes, pages, free = (schema.pragma(db, name) for name in ("page_size", "page_count", "freelist_count"))
    # New decisions fill the pages that old ones left, so a little free space is not worth giving back.
    slack_bytes = min(_MAX_SLACK_BYTES, max_bytes / 20)
    spare_bytes -= min(_MAX_MARGIN_BYTES, pages * page_bytes / 20)
    too_large = (pages - free) * page_bytes > max_bytes - slack_bytes
    pressure = "size" if too_large else "disk" if spare_bytes < 0 else ""

    keep_s, links = service.journal_keep_days * _DAY_S, chain.links_after(db, cut, STEP_DECISIONS, open_link.standing)
    going = list(takewhile(lambda link: open_link.ran_s - link.ran_s > keep_s, links))
    if going and len(going) < len(links) and open_link.ran_s - going[0].ran_s < keep_s * 1.01:
        going = []  # each removal adds a link, so it waits until it is worth one
    why, early = f"older than {service.journal_keep_days:g} days", False
    spare = list(takewhile(lambda link: link.decisions <= open_link.decisions - ALWAYS_KEPT, links))
    if pressure and len(spare) > len(going):
        going, early = spare, True
        why = f"to keep the journal within {service.journal_max_mb:g} MB" if too_large else "as the disk is full"
    if going and going[-1].id == open_link.head.id and going[-1].decisions == cut.decisions:
        going = []  # only the record of the last removal is left
    if going:
        _remove(open_link, going, why)

    # Space given back to a full disk would go to whatever filled it, and the history would drain away after it.
    if loose := spare_bytes > free * page_bytes and schema.pragma(db, "freelist_count") * page_bytes > slack_bytes:
        for _ in range(STEP_PAGES):  # Python runs this statement one step only, which frees one page
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    if going and early:
        return Pruned(Backlog.MORE, pressure, going[-1].decisions - cut.decisions)
    if going or sealing or (loose and schema.pragma(db, "page_count") < pages):
        return Pruned(Backlog.MORE)
    return Pruned(Backlog.OVERSIZE if pressure else Backlog.DONE, pressure)


def _remove(open_link: Transaction, going: list[ChainLink], why: str) -> None:
    db, standing, last = open_link.db, open_link.standing, going[-1]
    flaw, newest_at = standing.flaw, None
    for before, link, rows in chain.rows_of(db, standing.cut, going):
        newest_at = rows.decisions[-1][3] if rows.decisions else newest_at
        if not flaw and link.hash != chain.hash_of(before, link, rows):  # removal must not hide an edit
            flaw = f"before retention removed it, {audit.broken(before, link).cause}"
    db.execute("DELETE FROM chain WHERE id <= ?", [last.id])
    db.execute("DELETE FROM decisions WHERE id <= ?", [last.decisions])
    db.executemany("DELETE FROM results WHERE decision = ?", [(row,) for link in going for row in link.result_ids])
    migration.trim_block(db, last.decisions)
    theirs, bounds = "WHERE id > ? AND id <= ?", [standing.cut.events, last.events]
    db.execute(f"DELETE FROM events {theirs} AND who = '' AND kind IN ({_ROUTINE})", bounds)
    survivors = chain.fold(db.execute(f"{chain.EVENTS} {theirs} ORDER BY id", bounds), standing.survivors)

    # For people, one event a day for each reason. The chain itself records every step.
    query = "SELECT 1 FROM events WHERE loop IS NULL AND at BETWEEN ? AND ? AND kind = 'prune' AND instr(text, ?)"
    now = time.time()
    if isinstance(newest_at, float) and not db.execute(query, [now - _DAY_S, now, why]).fetchone():
        when = f"{datetime.fromtimestamp(newest_at, UTC):%Y-%m-%d %H:%M} UTC"
        text = f"Removed decisions up to number {last.decisions:,}, of {when}: {why}."
        open_link.add_event(None, now, None, EventFacts("prune", str(last.decisions), text))
    open_link.standing = replace(standing, cut=last.bare(), survivors=survivors, flaw=flaw)
