"""How often each loop's outputs were free to move, hour by hour. Tallies outlive the decisions that they count.

A tally also ends where the gateway stood still, so that the time of its last record before a crash stays known.
"""

import math
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantgate.runtime.journal_reading import Freedom
from plantgate.storage.journal import chain, migration, schema
from plantgate.storage.journal.chain import Transaction

PERIOD_S = 3600
_OUT_OF_ORDER_S = 60  # plants commit out of order by less than this. More is a clock that was set back.
_COUNT = """
    SELECT loop, count(*), sum(free) FROM (
        SELECT loop, CASE WHEN sample IS NULL THEN free_in_format_1(record) ELSE free END free FROM decisions
        WHERE id BETWEEN ? AND ? AND at >= ? AND at < ? LIMIT -1
    ) WHERE free IN (0, 1) AND loop IN (SELECT id FROM loops) GROUP BY loop
"""
_STANDSTILL = f"""
    SELECT min(at) FROM events WHERE at > ? AND at < ? AND {schema.NOTABLE}
        AND (kind = 'start' OR (kind = 'trip' AND subject = 'gateway_paused'))
"""

Counts = NDArray[np.float64]  # for each row of `loops`: its records in control, and those with free outputs


class Tally(NamedTuple):
    last: int  # this and the next are ids of decisions
    first: int
    first_at: float
    last_at: float
    counts: bytes


class Tallies:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.create_function("free_in_format_1", 1, _free_in_format_1)

    def due(self) -> Tally | None:
        """The next one, if it has ended. It reads all of its decisions, so it is no work for the writer's thread."""
        db = self._db
        query = "SELECT id, at FROM decisions WHERE id > ? ORDER BY id LIMIT 1"
        if not (found := db.execute(query, [self._tallied()]).fetchone()):
            return None
        first, since = found
        until = db.execute(_STANDSTILL, [since, since + PERIOD_S]).fetchone()[0] or since + PERIOD_S
        (newest_at,) = db.execute("SELECT at FROM decisions ORDER BY id DESC LIMIT 1").fetchone()
        if since - _OUT_OF_ORDER_S <= newest_at < until:
            return None
        query = "SELECT id - 1 FROM decisions WHERE id > ? AND (at < ? OR at >= ?) ORDER BY id LIMIT 1"
        (last,) = db.execute(query, [first, since - _OUT_OF_ORDER_S, until]).fetchone()
        (last_at,) = db.execute("SELECT max(at) FROM decisions WHERE id BETWEEN ? AND ?", [first, last]).fetchone()
        counts = self._count(first, last, -math.inf, math.inf, math.inf).astype("<u4")
        return Tally(last, first, since, last_at or since, zlib.compress(counts.tobytes()))

    def freedom(self, since: float, until: float, pruned: int, most: float) -> dict[str, Freedom]:
        tallied = self._tallied()
        total = self._count(tallied + 1, 2**62, since, until, most)
        query = "SELECT * FROM tallies WHERE last_at >= ? AND first_at < ? AND last <= ?"
        for tally in map(Tally._make, self._db.execute(query, [since, until, tallied]).fetchall()):
            with suppress(*chain.DAMAGE, zlib.error):  # which `audit` reports
                counts = np.frombuffer(zlib.decompress(tally.counts), "<u4").reshape(-1, 2)
                outside_s = max(0, since - tally.first_at) + max(0, tally.last_at - until)
                if outside_s and tally.first > pruned:
                    total[: len(counts)] += self._count(tally.first, tally.last, since, until, most)[: len(counts)]
                else:
                    total[: len(counts)] += counts * (1 - (outside_s and outside_s / (tally.last_at - tally.first_at)))
        loops = self._db.execute("SELECT id, name FROM loops WHERE id BETWEEN 0 AND ?", [len(total) - 1])
        return {name: Freedom(*total[row].tolist()) for row, name in loops if total[row, 0]}

    def last_record_before(self, at: float) -> float | None:
        query = "SELECT last_at FROM tallies WHERE last_at < ? ORDER BY last DESC LIMIT 1"
        return next((found for (found,) in self._db.execute(query, [at])), None)

    def _tallied(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(last), 0) FROM tallies").fetchone()[0])

    def _count(self, first: int, last: int, since: float, until: float, most: float) -> Counts:
        """Of more than `most` records, it counts blocks that are evenly spread, and scales them up."""
        bits = schema.BLOCK_BITS
        query = "SELECT block FROM blocks WHERE block BETWEEN ? AND ? AND last_at >= ? AND first_at < ? ORDER BY block"
        blocks: Sequence[tuple[int]] = self._db.execute(query, [first >> bits, last >> bits, since, until]).fetchall()
        chosen = blocks[:: max(1, math.ceil((len(blocks) << bits) / most))]
        rows = [
            row
            for (block,) in chosen
            for row in self._db.execute(
                _COUNT, [max(first, block << bits), min(last, ((block + 1) << bits) - 1), since, until]
            )
        ]
        counts = np.zeros((self._db.execute("SELECT coalesce(max(id), 0) + 1 FROM loops").fetchone()[0], 2))
        if rows:
            found = np.array(rows)
            np.add.at(counts, found[:, 0], found[:, 1:] * (len(blocks) / len(chosen)))
        return counts


def store(open_link: Transaction, tally: Tally) -> None:
    if open_link.db.execute("INSERT OR IGNORE INTO tallies VALUES (?, ?, ?, ?, ?)", tally).rowcount:
        folded = chain.fold([tally], open_link.standing.tallies)
        open_link.standing = replace(open_link.standing, tallies=folded)


def _free_in_format_1(record: bytes) -> bool | None:
    with suppress(*chain.DAMAGE):
        return migration.read_record(record).free
    return None
