"""Reads the journal. It is safe beside a running gateway, and holds no read lock between pages."""

import hashlib
import json
import math
import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

import msgspec

from plantgate.runtime.journal_reading import (
    Audit,
    DamagedRecordError,
    EventFacts,
    Facts,
    Freedom,
    StoredDecision,
    StoredEvent,
    Summary,
)
from plantgate.storage.journal import audit, chain, migration, packing, schema
from plantgate.storage.journal.tallies import Tallies

_RECORD = msgspec.msgpack.Decoder(tuple[Facts, msgspec.Raw])
_UNREADABLE = (*chain.DAMAGE, LookupError, AttributeError, struct.error, zlib.error)
_TRAVEL_S = 60
_PAGE = 1000
_FIRST_PAGE = 10  # a reader that steps over damage starts again after each damaged record
_LAST_ID = 2**62
_DECISIONS = """
    FROM blocks b CROSS JOIN decisions d ON {of}
    WHERE b.last_at >= :since AND b.first_at < :until AND d.at >= :since AND d.at < :until
        AND (:readings OR NOT d.readings_only)
"""
_EVENTS = """
    SELECT e.id, e.at, l.name, e.decision,
        CAST(e.kind AS TEXT), CAST(e.subject AS TEXT), CAST(e.text AS TEXT), CAST(e.who AS TEXT)
    FROM events e LEFT JOIN loops l ON l.id = e.loop
"""
_OF_LOOP = "d.block = b.block AND d.loop = (SELECT id FROM loops WHERE name = :loop)"
_OF_ALL = f"d.id BETWEEN b.block << {schema.BLOCK_BITS} AND ((b.block + 1) << {schema.BLOCK_BITS}) - 1"


class History:
    """Times are Unix times; `since` is included and `until` is not. Use each one from one thread at a time."""

    def __init__(self, state_dir: Path, on_damage: Callable[[BaseException], object] = lambda _: None) -> None:
        with schema.opening(state_dir / schema.FILE):
            self._db = schema.connect(state_dir / schema.FILE, writable=False)
            migration.migrate(self._db, writable=False)
        self.state_dir, self._on_damage, self.tallies = state_dir, on_damage, Tallies(self._db)
        self._setup = lru_cache(maxsize=8192)(self._read_setup)
        self._sample = lru_cache(maxsize=1024)(self._read_sample)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if error and schema.is_damage(error):
            self._on_damage(error)

    def close(self) -> None:
        self._db.close()

    def loops(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM loops ORDER BY name")]

    def count(
        self, loop: str | None = None, since: float = -math.inf, until: float = math.inf, *, readings: bool = True
    ) -> int:
        asked = {"loop": loop, "since": since, "until": until, "readings": readings}
        return int(self._db.execute(f"SELECT count(*) {_source(loop)}", asked).fetchone()[0])

    def decisions(
        self,
        loop: str | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        newest_first: bool = False,
        beyond: int | None = None,
        page: int = _PAGE,
        readings: bool = True,
    ) -> Iterator[StoredDecision]:
        """In the order they were made, or its reverse, starting past the id `beyond`. Raises `DamagedRecordError`.

        Without `readings`, records that hold nothing but readings are left out.
        """
        past, order = ("<", "DESC") if newest_first else (">", "ASC")
        query = f"""
            SELECT p.*, f.record, r.result, r.detail FROM (
                SELECT d.id, d.loop, d.at, d.setup, d.record, d.checksum, d.sample {_source(loop)}
                AND b.block {past}= :beyond >> {schema.BLOCK_BITS} AND d.id {past} :beyond
                ORDER BY b.block {order}, d.id {order} LIMIT :page
            ) p LEFT JOIN decisions f ON f.id = CASE WHEN p.sample < 0 THEN p.id + p.sample END
            LEFT JOIN results r ON r.decision = p.id ORDER BY p.id {order}
        """
        beyond = beyond if beyond is not None else _LAST_ID if newest_first else 0
        asked, size = {"loop": loop, "since": since, "until": until, "readings": readings}, min(page, _FIRST_PAGE)
        while rows := self._db.execute(query, asked | {"beyond": beyond, "page": size}).fetchall():
            size = page
            for beyond, loop_row, at, setup, record, checksum, sample, first, result, detail in rows:
                try:
                    if sample is None:
                        facts, given = migration.read_record(record), msgspec.Raw()
                    else:
                        if sample > 0:
                            record = packing.inflate(record, self._sample(sample))
                        else:
                            record = packing.through_stencil(*(record, first) if sample else (None, record))
                        facts, given = _RECORD.decode(record)
                    intact = checksum == schema.checksum(beyond, loop_row, at, setup, record)
                    summary = self._setup(setup)
                except _UNREADABLE as error:
                    raise DamagedRecordError(beyond, str(error)) from None
                yield StoredDecision(beyond, at, summary, facts, given, result, detail or "", intact)

    def events(
        self,
        loop: str | None = None,
        since: float = -math.inf,
        until: float = math.inf,
        *,
        kinds: Collection[str] = (),
        newest_first: bool = False,
        page: int = _PAGE,
    ) -> Iterator[StoredEvent]:
        """By time, and of every kind unless `kinds` names some."""
        past, order = ("<", "DESC") if newest_first else (">", "ASC")
        query = f"""
            {_EVENTS} WHERE {"e.loop = (SELECT id FROM loops WHERE name = :loop) AND" if loop else ""}
                e.at >= :since AND e.at < :until AND (e.at, e.id) {past} (:at, :id)
                {f"AND e.kind IN ({schema.sql_list(kinds)})" if kinds else ""}
                {"" if not kinds or set(kinds) & set(schema.FREQUENT) else f"AND {schema.NOTABLE}"}
            ORDER BY e.at {order}, e.id {order} LIMIT :page
        """
        asked = {"loop": loop, "since": since, "until": until, "page": page}
        at, row = (until if newest_first else since), 0
        while rows := self._db.execute(query, asked | {"at": at, "id": row}).fetchall():
            for row, at, name, decision, *words in rows:
                yield StoredEvent(row, at, name, decision, EventFacts(*words))
            # SQLite seeks by these bounds, so each page must narrow them.
            asked |= {"until": math.nextafter(at, math.inf)} if newest_first else {"since": at}

    def events_by_id(self, after: int, through: int, kinds: Collection[str]) -> Iterator[StoredEvent]:
        """In the order they were stored, whatever the clock did."""
        query = f"""
            {_EVENTS} WHERE e.id > ? AND e.id <= ? AND e.kind IN ({schema.sql_list(kinds)}) AND typeof(e.at) = 'real'
            ORDER BY e.id LIMIT {_PAGE}
        """
        while rows := self._db.execute(query, [after, through]).fetchall():
            for after, at, name, decision, *words in rows:
                yield StoredEvent(after, at, name, decision, EventFacts(*words))

    def last_event_id(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def last_record_before(self, at: float) -> float | None:
        """Its time. After a crash or a pause of the gateway, that is known even once retention has removed it."""
        query = f"SELECT d.at {_source(None)} ORDER BY b.block DESC, d.id DESC LIMIT 1"
        found = self._db.execute(query, {"since": -math.inf, "until": at, "readings": True}).fetchone()
        return found[0] if found else self.tallies.last_record_before(at)

    def freedom(self, since: float, until: float, most: float = math.inf) -> dict[str, Freedom]:
        """By loop. Where more than `most` records are in no whole tally, a sample of them stands for all."""
        return self.tallies.freedom(since, until, self.pruned_through(), most)

    def setups(self, loop: str | None = None) -> Iterator[Summary]:
        """All that the loop ever ran with, oldest first. Altered ones are left out, as their decisions are damaged."""
        query = "SELECT s.id FROM setups s JOIN loops l ON l.id = s.loop WHERE :loop IS NULL OR l.name = :loop"
        for (row,) in self._db.execute(f"{query} ORDER BY s.id", {"loop": loop}).fetchall():
            with suppress(*_UNREADABLE):
                yield self._setup(row)

    def ids(self, since: float = -math.inf, until: float = math.inf) -> range:
        """Among which all decisions of that time lie."""
        query = "SELECT min(block), max(block) + 1 FROM blocks WHERE last_at >= ? AND first_at < ?"
        first, end = ((block or 0) << schema.BLOCK_BITS for block in self._db.execute(query, [since, until]).fetchone())
        return range(max(1, first), min(end, self.last_id() + 1))

    def last_id(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM decisions").fetchone()[0])

    def pruned_through(self) -> int:
        """The id of the last decision that retention removed, or 0."""
        with suppress(*chain.DAMAGE):  # which `audit` reports
            return chain.standing(self._db).cut.decisions
        return 0

    def audit(self, decisions: range | None = None, head: str = "") -> Audit:
        return audit.audit(self._db, decisions, head)

    def last_moves(self, loop: str) -> tuple[tuple[str, float, float], ...]:
        """The output, time and distance of each move in the loop's last recorded minute, if its travel is limited."""
        moves, at, later = [], math.nan, None
        with suppress(DamagedRecordError):
            for stored in self.decisions(loop, newest_first=True, page=20):
                if not later:
                    at, until = stored.at, stored.at - _TRAVEL_S
                else:  # a clock that stepped back between two records counts as no time at all
                    at -= max(0, later.at - stored.at)
                outputs, facts, later = stored.setup.outputs, stored.facts, stored
                if at < until or not any(output.max_travel_per_min for output in outputs.values()):
                    break
                if stored.intact and facts.writes and facts.writes.setpoints and facts.verdict != "track":
                    ends = zip(outputs, facts.writes.setpoints, facts.readbacks, strict=True)
                    moves += [(name, at, abs(to - float(start))) for name, to, start in ends]
        return tuple(reversed(moves))

    def _read_setup(self, row: int) -> Summary:
        digest, text = self._db.execute("SELECT digest, json FROM setups WHERE id = ?", [row]).fetchone()
        if hashlib.sha256(text.encode()).hexdigest() != digest:
            raise ValueError("the settings stored for it have been altered")
        if "logic" in msgspec.json.decode(text, type=dict[str, msgspec.Raw]):
            return msgspec.json.decode(text, type=Summary)
        return migration.read_setup(json.loads(text))

    def _read_sample(self, row: int) -> bytes:
        return bytes(self._db.execute("SELECT CAST(record AS BLOB) FROM samples WHERE id = ?", [row]).fetchone()[0])


def _source(loop: str | None) -> str:
    return _DECISIONS.format(of=_OF_LOOP if loop else _OF_ALL)
