"""Reads the journal. It is safe beside a running gateway, and holds no read lock between pages."""

import hashlib
import math
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

import msgspec
from pydantic import ValidationError

from plantgate.core.records import Event, EventKind, Record, Written
from plantgate.core.setup import Setup
from plantgate.runtime.journal_reading import DamagedRecordError, StoredDecision, StoredEvent
from plantgate.storage.journal import schema

_PAGE = 1000
_FIRST_PAGE = 10  # a reader that steps over damage starts again after each damaged record
_LAST_ID = 2**62
_DECISIONS = """
    FROM blocks b CROSS JOIN decisions d ON d.block = b.block {loop}
    WHERE b.last_at >= :since AND b.first_at < :until AND d.at >= :since AND d.at < :until
"""
_OF_LOOP = "AND d.loop = (SELECT id FROM loops WHERE name = :loop)"
_OF_ALL = f"AND d.id BETWEEN b.block << {schema.BLOCK_BITS} AND ((b.block + 1) << {schema.BLOCK_BITS}) - 1"


class History:
    """Times are Unix times; `since` is included and `until` is not. Use each one from one thread at a time."""

    def __init__(self, state_dir: Path, file: str = schema.FILE) -> None:
        self._db = schema.connect(state_dir / file, writable=False)
        self._decode = msgspec.msgpack.Decoder(Record).decode
        self._setup = lru_cache(maxsize=4096)(self._read_setup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def loops(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM loops ORDER BY name")]

    def count(self, loop: str | None = None, since: float = -math.inf, until: float = math.inf) -> int:
        query = f"SELECT count(*) {_source(loop)}"
        return int(self._db.execute(query, {"loop": loop, "since": since, "until": until}).fetchone()[0])

    def decisions(
        self,
        loop: str | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        newest_first: bool = False,
        beyond: int | None = None,
        page: int = _PAGE,
    ) -> Iterator[StoredDecision]:
        """In the order they were made, or its reverse, starting past the id `beyond`. Raises `DamagedRecordError`."""
        past, order = ("<", "DESC") if newest_first else (">", "ASC")
        query = f"""
            SELECT p.*, r.result, r.detail FROM (
                SELECT d.id, d.loop, d.at, d.setup, d.record, d.checksum {_source(loop)}
                AND b.block {past}= :beyond >> {schema.BLOCK_BITS} AND d.id {past} :beyond
                ORDER BY b.block {order}, d.id {order} LIMIT :page
            ) p LEFT JOIN results r ON r.decision = p.id ORDER BY p.id {order}
        """
        beyond = beyond if beyond is not None else _LAST_ID if newest_first else 0
        asked, size = {"loop": loop, "since": since, "until": until}, min(page, _FIRST_PAGE)
        while rows := self._db.execute(query, asked | {"beyond": beyond, "page": size}).fetchall():
            size = page
            for beyond, loop_row, at, setup, record, checksum, result, detail in rows:
                try:
                    intact = checksum == schema.checksum(beyond, loop_row, at, setup, record)
                    stored = (self._setup(setup), self._decode(record), result and Written(result))
                except (msgspec.MsgspecError, ValidationError, struct.error, TypeError, ValueError) as error:
                    raise DamagedRecordError(beyond, str(error)) from None
                yield StoredDecision(beyond, at, *stored, detail or "", intact)

    def events(
        self,
        loop: str | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        kinds: Collection[EventKind] = tuple(EventKind),
        newest_first: bool = False,
        page: int = _PAGE,
    ) -> Iterator[StoredEvent]:
        """By time."""
        past, order = ("<", "DESC") if newest_first else (">", "ASC")
        query = f"""
            SELECT e.id, e.at, l.name, e.decision, e.kind,
                CAST(e.subject AS TEXT), CAST(e.text AS TEXT), CAST(e.who AS TEXT)
            FROM events e LEFT JOIN loops l ON l.id = e.loop
            WHERE {"e.loop = (SELECT id FROM loops WHERE name = :loop) AND" if loop else ""}
                e.at >= :since AND e.at < :until AND (e.at, e.id) {past} (:at, :id)
                AND e.kind IN ({schema.sql_list(kinds)})
                {"" if set(kinds) & set(schema.FREQUENT) else f"AND {schema.NOTABLE}"}
            ORDER BY e.at {order}, e.id {order} LIMIT :page
        """
        asked = {"loop": loop, "since": since, "until": until, "page": page}
        at, row = (until if newest_first else since), 0
        while rows := self._db.execute(query, asked | {"at": at, "id": row}).fetchall():
            for row, at, name, decision, kind, *words in rows:
                yield StoredEvent(row, at, name, decision, Event(EventKind(kind), *words))
            # SQLite seeks by these bounds, so each page must narrow them.
            asked |= {"until": math.nextafter(at, math.inf)} if newest_first else {"since": at}

    def setups(self, loop: str | None = None) -> Iterator[Setup]:
        """All that the loop ever ran with, oldest first. Altered ones are left out, as their decisions are damaged."""
        query = "SELECT s.id FROM setups s JOIN loops l ON l.id = s.loop WHERE :loop IS NULL OR l.name = :loop"
        for (row,) in self._db.execute(f"{query} ORDER BY s.id", {"loop": loop}).fetchall():
            with suppress(ValueError):
                yield self._setup(row)

    def last_id(self) -> int:
        """Of the newest decision that was ever stored."""
        (newest,) = self._db.execute("SELECT coalesce(max(id), 0) FROM decisions").fetchone()
        return max(int(newest), self._sequence("decisions"))

    def pruned_through(self) -> int:
        """The id of the last decision that retention removed, or 0."""
        query = "SELECT coalesce(max(CAST(subject AS INTEGER)), 0) FROM events WHERE loop IS NULL AND kind = ?"
        return int(self._db.execute(query, [str(EventKind.PRUNE)]).fetchone()[0])

    def missing_events(self) -> int:
        """How many events are gone from the stretch that retention has not reached."""
        with self._db:
            self._db.execute("BEGIN")
            first = 1
            if pruned := self.pruned_through():
                query = "SELECT id FROM events WHERE decision > ? ORDER BY id LIMIT 1"
                (first,) = self._db.execute(query, [pruned]).fetchone() or (self._sequence("events") + 1,)
            (found,) = self._db.execute("SELECT count(*) FROM events WHERE id >= ?", [first]).fetchone()
            return int(self._sequence("events") - first + 1 - found)

    def altered_event(self, loop: str | None = None, since: float = -math.inf, until: float = math.inf) -> int | None:
        """The id of the first event that neither a stored decision nor its own checksum vouches for."""
        query = f"""
            SELECT id, checksum, {schema.EVENT_COLUMNS} FROM events e
            WHERE {"e.loop = (SELECT id FROM loops WHERE name = :loop) AND" if loop else ""}
                {"" if (since, until) == (-math.inf, math.inf) else "e.at >= :since AND e.at < :until AND"}
                NOT (e.loop IS NULL AND e.kind = '{EventKind.PRUNE}')
                AND NOT EXISTS (SELECT 1 FROM decisions d WHERE (d.id, d.loop, d.at) = (e.decision, e.loop, e.at))
        """
        with closing(self._db.execute(query, {"loop": loop, "since": since, "until": until})) as rows:
            altered = (row for row, checksum, *columns in rows if checksum != schema.event_checksum(*columns))
            return min(altered, default=None)

    def _sequence(self, table: str) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?"
        return int(self._db.execute(query, [table]).fetchone()[0])

    def _read_setup(self, row: int) -> Setup:
        digest, text = self._db.execute("SELECT digest, json FROM setups WHERE id = ?", [row]).fetchone()
        if hashlib.sha256(text.encode()).hexdigest() != digest:
            raise ValueError("the settings stored for it have been altered")
        return schema.SETUP.validate_json(text)


def _source(loop: str | None) -> str:
    if loop:
        return _DECISIONS.format(loop=_OF_LOOP)
    return _DECISIONS.format(loop=_OF_ALL).replace("decisions d", "decisions d NOT INDEXED")
