"""The hash chain. Each transaction adds one link, whose hash covers the link before it and every row that it added.

What is replaced or outlives its link is covered through `Standing`, which a link carries whenever it has changed.
"""

import hashlib
import math
import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from plantgate.runtime.journal_reading import EventFacts

Row = tuple[Any, ...]
DAMAGE = (msgspec.MsgspecError, TypeError, ValueError, OverflowError)  # what a value of the wrong sort raises
DECISIONS = "SELECT id, block, loop, at, setup, checksum, record, sample, readings_only, free FROM decisions"
EVENTS = "SELECT id, loop, at, decision, kind, subject, text, who, checksum FROM events"
_MAX_LINKS = 500


class ChainLink(NamedTuple):
    """Links below 0 cover the rows of format 1. Link 0 was made with the chain."""

    id: int
    decisions: int  # the id of the last one so far
    events: int
    ran_s: int  # how long gateways had run on this journal, which no wall clock can change
    results: bytes | None = None  # the decisions whose write results it added, each as the step from the one before
    standing: bytes | None = None
    hash: bytes = b""

    @property
    def name(self) -> str:
        return f"{self.id}:{self.hash.hex()}"

    @property
    def result_ids(self) -> list[int]:
        return list(accumulate(msgspec.msgpack.decode(self.results, type=list[int]))) if self.results else []

    def bare(self) -> "ChainLink":
        return self._replace(results=None, standing=None)


class LinkRows(NamedTuple):
    decisions: list[Row]
    results: list[Row | None]
    events: list[Row]


class ChainStanding(msgspec.Struct, frozen=True, array_like=True):
    cut: ChainLink  # the last link that retention removed
    sealed: ChainLink  # the last link that covers rows of format 1; -1 once all are covered
    loops: bytes  # the digest of that table, which holds latched trips and held inputs
    setups: bytes  # this and the next two are folds over the rows
    samples: bytes = b""
    survivors: bytes = b""  # the events that outlived their links
    flaw: str = ""  # the first that was found in rows as they were sealed or removed
    tallies: bytes = b""  # a fold too


def digest(*values: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(values)).digest()[:16]


def fold(rows: Iterable[Row], folded: bytes = b"") -> bytes:
    for row in rows:
        folded = digest(folded, row)
    return folded


def hash_of(previous: ChainLink, link: ChainLink, rows: LinkRows) -> bytes:
    return digest(previous.hash if link.id else b"", link[:-1], rows)


def loops_digest(db: sqlite3.Connection) -> bytes:
    return digest(db.execute("SELECT id, name, kept FROM loops ORDER BY id").fetchall())


def pack_ids(ids: Iterable[int]) -> bytes | None:
    steps = [after - before for before, after in pairwise([0, *sorted(ids)])]
    return msgspec.msgpack.encode(steps) if steps else None


def head(db: sqlite3.Connection) -> ChainLink:
    return ChainLink(*db.execute("SELECT * FROM chain ORDER BY id DESC LIMIT 1").fetchone())


def standing(db: sqlite3.Connection) -> ChainStanding:
    (packed,) = db.execute("SELECT standing FROM chain WHERE standing IS NOT NULL ORDER BY id DESC LIMIT 1").fetchone()
    return msgspec.msgpack.decode(packed, type=ChainStanding)


def links_after(db: sqlite3.Connection, previous: ChainLink, decisions: int, now: ChainStanding) -> list[ChainLink]:
    """The next links, up to the one that brings so many decisions, and never past rows that are yet to be sealed."""
    links, below = [], 0 if previous.id <= now.sealed.id < -1 else math.inf
    query = "SELECT * FROM chain WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
    for row in db.execute(query, [previous.id, below, _MAX_LINKS]).fetchall():
        links.append(ChainLink(*row))
        if links[-1].decisions - previous.decisions >= decisions:
            break
    return links


def rows_of(
    db: sqlite3.Connection, previous: ChainLink, links: Sequence[ChainLink]
) -> Iterator[tuple[ChainLink, ChainLink, LinkRows]]:
    """Each link, between the one before it and the rows that the tables hold for it now."""
    between, last, key = "WHERE id > ? AND id <= ? ORDER BY id", links[-1], itemgetter(0)
    decisions = db.execute(f"{DECISIONS} {between}", [previous.decisions, last.decisions]).fetchall()
    events = db.execute(f"{EVENTS} {between}", [previous.events, last.events]).fetchall()
    claims = [link.result_ids for link in links]
    first = min((ids[0] for ids in claims if ids), default=None)
    query = "SELECT decision, result, detail FROM results WHERE decision BETWEEN ? AND ?"
    results = {row[0]: row for row in db.execute(query, [first, last.decisions])}

    def part(rows: list[Row], after: int, through: int) -> list[Row]:
        return rows[bisect_right(rows, after, key=key) : bisect_right(rows, through, key=key)]

    for (before, link), ids in zip(pairwise([previous, *links]), claims, strict=True):
        own = part(decisions, before.decisions, link.decisions)
        yield before, link, LinkRows(own, list(map(results.get, ids)), part(events, before.events, link.events))


def add_link(db: sqlite3.Connection, previous: ChainLink, link: ChainLink) -> ChainLink:
    ((_, _, rows),) = rows_of(db, previous, [link])
    link = link._replace(hash=hash_of(previous, link, rows))
    db.execute("INSERT INTO chain VALUES (?, ?, ?, ?, ?, ?, ?)", link)
    return link


class Transaction:
    """The link that one transaction is making. Every change to the journal is noted here."""

    def __init__(self, db: sqlite3.Connection, ran_s: float) -> None:
        self.db, self.head, self.ran_s = db, head(db), ran_s
        self.standing = self._before = standing(db)
        self.decisions, self.events = self.head.decisions, self.head.events
        self.results: set[int] = set()
        self._loops_intact: bool | None = None

    def add_event(self, loop: int | None, at: float, decision: int | None, event: EventFacts) -> None:
        row = (self.events + 1, loop, at, decision, str(event.kind), str(event.subject), event.text, event.who)
        self.db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
        self.events += 1

    def change_loops(self, statement: str, *values: object) -> sqlite3.Cursor:
        if self._loops_intact is None:
            self._loops_intact = loops_digest(self.db) == self.standing.loops
        return self.db.execute(statement, values)

    def finish(self) -> ChainLink:
        """Returns the chain's head."""
        if self._loops_intact:  # somebody else's edit must not pass into the chain with ours
            self.standing = replace(self.standing, loops=loops_digest(self.db))
        changed = None if self.standing == self._before else msgspec.msgpack.encode(self.standing)
        if not (changed or self.results or (self.decisions, self.events) != self.head[1:3]):
            return self.head
        link = ChainLink(
            self.head.id + 1, self.decisions, self.events, int(self.ran_s), pack_ids(self.results), changed
        )
        return add_link(self.db, self.head, link)
