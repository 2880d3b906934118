"""Turns the runtime's entries into rows."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from plantgate.core.setup import Setup
from plantgate.runtime.journal_reading import Cause, EventFacts
from plantgate.runtime.ports import Entry, Kept
from plantgate.runtime.recording import cause_of, facts_of, finding_of, proposal_facts, summary_of
from plantgate.storage.journal import chain, packing, schema
from plantgate.storage.journal.chain import Transaction

_SAMPLE_BYTES = 4000
_RECORD, _SAMPLE = 6, 7  # columns
_Row = list[Any]
_Shape = tuple[str, str, object, int]  # a record's mode, verdict, hold and length


class Inserter:
    """It remembers which rows it has made, so it must be replaced when a transaction fails."""

    def __init__(self) -> None:
        self._setups: dict[str, tuple[Setup, int, int]] = {}  # by loop: its setup, its row and the setup's row
        self._samples: dict[object, tuple[int, bytes]] = {}  # by the shape of the record
        self._encode = msgspec.msgpack.Encoder().encode

    def insert(self, entries: Sequence[Entry], open_link: Transaction) -> None:
        decisions, blocks = [], set()
        alike: dict[_Shape, list[_Row]] = defaultdict(list)
        for entry in entries:
            if not entry.setup:
                for e in entry.events:
                    open_link.add_event(None, entry.at, None, EventFacts(e.kind, e.subject, e.text, e.who))
                continue
            loop, setup = self._setup(open_link, entry.setup)
            if made := entry.record:
                entry.id = open_link.decisions = open_link.decisions + 1
                facts = facts_of(made.state, made.scan, made.decision, proposal_facts(made.challenger))
                record, block = self._encode((facts, (made.state, made.scan))), entry.id >> schema.BLOCK_BITS
                checksum = schema.checksum(entry.id, loop, entry.at, setup, record)
                row: _Row = [
                    entry.id,
                    block,
                    loop,
                    entry.at,
                    setup,
                    checksum,
                    record,
                    None,
                    facts.readings_only,
                    facts.free,
                ]
                alike[facts.mode, facts.verdict, facts.hold and facts.hold.condition, len(record)].append(row)
                decisions.append(row)
                blocks.add((block, entry.at))
            for e in entry.events:
                open_link.add_event(loop, entry.at, entry.id, EventFacts(e.kind, e.subject, e.text, e.who))
            if entry.kept:
                open_link.change_loops("UPDATE loops SET kept = ? WHERE id = ?", _write_kept(entry.kept), loop)
        for shape, rows in alike.items():
            for first in range(0, len(rows), packing.MOST):
                self._pack(open_link, shape, rows[first : first + packing.MOST])
        open_link.db.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", decisions)
        open_link.db.executemany(
            "INSERT INTO blocks VALUES (?, ?, ?) ON CONFLICT (block) DO UPDATE"
            " SET first_at = min(first_at, excluded.first_at), last_at = max(last_at, excluded.last_at)",
            [(block, at, at) for block, at in blocks],
        )

    def _pack(self, open_link: Transaction, shape: _Shape, rows: list[_Row]) -> None:
        """A row's `sample` is one of that table. If it is 0 or less, it leads from the row's id to its stencil's."""
        records, like = [row[_RECORD] for row in rows], (*shape[:-1], shape[-1] // 64)
        number, sample = self._samples.get(like) or self._sample(open_link, like, records[0][:_SAMPLE_BYTES])
        shared = packing.share_stencil(records)
        if shared and sum(map(len, shared)) < len(rows) * len(packing.deflate(records[-1], sample)):
            for row, own in zip(rows, shared, strict=True):
                row[_RECORD], row[_SAMPLE] = own, rows[0][0] - row[0]
        else:
            for row in rows:
                row[_RECORD], row[_SAMPLE] = packing.deflate(row[_RECORD], sample), number

    def _sample(self, open_link: Transaction, shape: object, record: bytes) -> tuple[int, bytes]:
        row = (open_link.db.execute("INSERT INTO samples VALUES (NULL, ?)", [record]).lastrowid or 0, record)
        open_link.standing = replace(open_link.standing, samples=chain.fold([row], open_link.standing.samples))
        return self._samples.setdefault(shape, row)

    def _setup(self, open_link: Transaction, setup: Setup) -> tuple[int, int]:
        known, db = self._setups.get(setup.name), open_link.db
        if not known or known[0] is not setup:
            text = msgspec.json.encode(summary_of(setup)).decode()
            digest = hashlib.sha256(text.encode()).hexdigest()
            open_link.change_loops("INSERT OR IGNORE INTO loops (name) VALUES (?)", setup.name)
            (loop,) = db.execute("SELECT id FROM loops WHERE name = ?", [setup.name]).fetchone()
            if found := db.execute("SELECT id FROM setups WHERE digest = ?", [digest]).fetchone():
                (row,) = found  # were its text damaged, the new decisions could not be read either
                db.execute("UPDATE setups SET json = :text WHERE id = :id AND json != :text", {"text": text, "id": row})
            else:
                values = (digest, loop, setup.policy_digest, text)
                row = db.execute("INSERT INTO setups VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
                folded = chain.fold([(row, *values)], open_link.standing.setups)
                open_link.standing = replace(open_link.standing, setups=folded)
            known = self._setups[setup.name] = (setup, loop, row)
        return known[1], known[2]


def _write_kept(kept: Kept) -> str:
    fields = vars(kept) | {"trip": cause_of(kept.trip) if kept.trip else None}
    return msgspec.json.encode({key: value for key, value in fields.items() if key != "moves"}).decode()


def read_kept(text: str) -> Kept:
    fields = msgspec.json.decode(text, type=dict[str, object])
    trip = msgspec.convert(fields.pop("trip", None), Cause | None)
    kept = msgspec.convert(fields, Kept)
    kept.trip = finding_of(trip) if trip else None
    return kept
