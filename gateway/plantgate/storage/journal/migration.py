"""Format 1, frozen: how it is read, and how a journal goes from it to format 2.

No record is rewritten, so the change takes no room, and one that failed its checksum still does. One short transaction
adds the tables. The old rows are then checked by format 1's own rules, and sealed into the chain, a link at a time.
"""

import json
import sqlite3
import zlib
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from plantgate.runtime.journal_reading import Cause, EventFacts, Facts, ProposalFacts, Summary, WriteFacts
from plantgate.runtime.recording import with_words
from plantgate.storage.journal import chain, schema
from plantgate.storage.journal.chain import ChainLink, ChainStanding, LinkRows, Transaction

LINK_DECISIONS = 500
_Reading = float | str
_Values = tuple[float, ...]
_Proposal = tuple[_Values, _Values, float | None, Cause | None]
_TABLES = (
    "CREATE TABLE {0}.samples (id INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE {0}.chain (id INTEGER PRIMARY KEY, decisions INTEGER NOT NULL, events INTEGER NOT NULL,"
    " ran_s INTEGER NOT NULL, results BLOB, standing BLOB, hash BLOB NOT NULL)",
    "CREATE INDEX {0}.standings ON chain (id) WHERE standing IS NOT NULL",
    "CREATE TABLE {0}.tallies (last INTEGER PRIMARY KEY, first INTEGER NOT NULL, first_at REAL NOT NULL,"
    " last_at REAL NOT NULL, counts BLOB NOT NULL)",
)


class _State(msgspec.Struct, array_like=True):
    mode: str
    revision: int
    phase: str


class _Scan(msgspec.Struct, array_like=True):
    now: float
    nonce: int
    inputs: tuple[_Reading, ...]
    outputs: tuple[tuple[_Reading, _Reading | None, _Reading | None, _Reading | None, _Reading | None], ...]
    permissives: tuple[_Reading, ...]
    in_control: object
    heartbeat: object
    proposal: _Proposal | None
    written: object
    write_detail: str
    faults: tuple[Cause, ...]


class _Decision(msgspec.Struct, array_like=True):
    verdict: str
    writes: WriteFacts | None
    proposed: _Values | None
    values: _Values | None
    limits: tuple[str, ...]
    hold: Cause | None
    events: tuple[EventFacts, ...]
    refusals: tuple[str, ...]


_RECORD = msgspec.msgpack.Decoder(tuple[_State, _Scan, _Decision, _Proposal | None])


def read_record(record: bytes) -> Facts:
    state, scan, decision, challenger = _RECORD.decode(record)
    proposals = [p and ProposalFacts(*p[:3], p[3] and with_words(p[3])) for p in (scan.proposal, challenger)]
    return Facts(
        state.mode,
        state.phase,
        decision.verdict,
        scan.now,
        scan.inputs,
        tuple([output[0] for output in scan.outputs]),
        proposals[0],
        decision.proposed,
        decision.values,
        decision.writes,
        decision.limits,
        decision.hold and with_words(decision.hold),
        decision.events,
        tuple(map(bool, decision.refusals)),
        proposals[1],
        tuple([fault.condition for fault in scan.faults]),
        scan.permissives,
        tuple([output[1:] for output in scan.outputs]),
    )


def read_setup(setup: dict[str, Any]) -> Summary:
    spec = setup["spec"]
    constraints, outputs = spec["constraints"] or {"limits": {}, "horizon": None}, spec["outputs"].items()
    more = {
        "interval_s": spec["interval_s"],
        "inputs": {name: given | constraints["limits"].get(name, {}) for name, given in spec["inputs"].items()},
        "outputs": {name: given | {"delta": d} for (name, given), d in zip(outputs, setup["deltas"], strict=True)},
        "permissives": [[permissive["equals"]] for permissive in spec["permissives"]],
        "horizon": constraints["horizon"],
    }
    return msgspec.convert(setup | more, Summary)


def migrate(db: sqlite3.Connection, *, writable: bool) -> None:
    """For a reader, the new tables exist only in its own memory."""
    if schema.pragma(db, "user_version") > 1:
        return
    db.execute("PRAGMA temp_store = MEMORY")
    with db:
        db.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
        for statement in _TABLES:
            db.execute(statement.format("main" if writable else "temp"))
        if writable:
            db.execute("ALTER TABLE decisions ADD COLUMN sample INTEGER")  # none: the record is in format 1
            db.execute("ALTER TABLE decisions ADD COLUMN readings_only INTEGER NOT NULL DEFAULT 0")
            db.execute("ALTER TABLE decisions ADD COLUMN free INTEGER")
            db.execute("PRAGMA user_version = 2")
            _complete_kept(db)
        else:
            added = "NULL sample, 0 readings_only, NULL free"
            db.execute(f"CREATE TEMP VIEW decisions AS SELECT *, {added} FROM main.decisions")
        last = [
            db.execute(
                f"SELECT coalesce(max(id), 0) FROM (SELECT max(id) id FROM main.{table}"
                f" UNION SELECT seq FROM main.sqlite_sequence WHERE name = '{table}')"
            ).fetchone()[0]
            for table in ("decisions", "events")
        ]
        query = "SELECT coalesce(max(CAST(subject AS INTEGER)), 0) FROM events WHERE loop IS NULL AND kind = 'prune'"
        pruned = min(max(0, db.execute(query).fetchone()[0]), last[0])
        origin = ChainLink(-2 - (last[0] - pruned) // LINK_DECISIONS, pruned, 0, 0)
        setups = chain.fold(db.execute("SELECT * FROM setups ORDER BY id"))
        standing = msgspec.msgpack.encode(ChainStanding(origin, origin, chain.loops_digest(db), setups))
        first = ChainLink(0, last[0], last[1], 0, None, standing)
        chain.add_link(db, first, first)
        if writable:
            trim_block(db, pruned)


def trim_block(db: sqlite3.Connection, removed: int) -> None:
    """Make the blocks agree with the decisions that are left."""
    block = (removed + 1) >> schema.BLOCK_BITS
    db.execute("DELETE FROM blocks WHERE block <= ?", [block])
    query = "INSERT INTO blocks SELECT block, min(at), max(at) FROM decisions WHERE block = ? GROUP BY block"
    db.execute(query, [block])


def next_link(db: sqlite3.Connection, previous: ChainLink) -> tuple[ChainLink, str]:
    """The link for the next rows of format 1, with no hash yet, and what format 1's own checks find in them."""
    end = ChainLink(*db.execute("SELECT * FROM chain WHERE id = 0").fetchone())
    decisions, events = min(previous.decisions + LINK_DECISIONS, end.decisions), end.events
    if previous.id < -2:
        query = "SELECT id - 1 FROM events WHERE id > ? AND id <= ? AND decision > ? ORDER BY id LIMIT 1"
        (events,) = db.execute(query, [previous.events, events, decisions]).fetchone() or (events,)
    query = "SELECT CAST(at AS INTEGER) FROM decisions WHERE id <= ? ORDER BY id DESC LIMIT 1"
    at, newest = ((db.execute(query, [last]).fetchone() or (0,))[0] for last in (decisions, end.decisions))
    query = "SELECT decision FROM results WHERE decision > ? AND decision <= ?"
    results = chain.pack_ids(row for (row,) in db.execute(query, [previous.decisions, decisions]))
    link = ChainLink(previous.id + 1, decisions, events, min(0, at - newest), results)
    ((_, _, rows),) = chain.rows_of(db, previous, [link])
    return link, _flaw(previous, link, rows)


def seal(open_link: Transaction) -> bool:
    """One more link, in a few milliseconds. False if all rows of format 1 are in the chain already."""
    standing = open_link.standing
    if standing.sealed.id == -1:
        return False
    link, flaw = next_link(open_link.db, standing.sealed)
    link = chain.add_link(open_link.db, standing.sealed, link)
    open_link.standing = replace(standing, sealed=link.bare(), flaw=standing.flaw or flaw)
    return True


def _flaw(previous: ChainLink, link: ChainLink, rows: LinkRows) -> str:
    """A record vouched for its own events. The others had a checksum, except for those of retention."""
    records = {row[0]: row for row in rows.decisions}
    if missing := set(range(previous.decisions + 1, link.decisions + 1)) - records.keys():
        return f"decision {min(missing)} is missing, and retention did not remove it"
    for event, loop, at, decision, *words, checksum in rows.events:
        expected = zlib.crc32(json.dumps([loop, at, decision, *words], default=repr).encode())
        if record := records.get(decision):
            with suppress(*chain.DAMAGE):  # a damaged record is reported by itself
                if (loop, at) != record[2:4] or EventFacts(*words) not in read_record(record[6]).events:
                    return f"event {event} differs from what decision {decision} holds"
        elif checksum != expected and (loop, words[0]) != (None, "prune"):
            return f"event {event} was added, or changed after it was written"
    thinned = previous.decisions and not previous.events  # by retention, before the first decision that is left
    if not thinned and (gone := link.events - previous.events - len(rows.events)):
        return f"{gone:,} event(s) are missing, and retention did not remove them"
    return ""


def _complete_kept(db: sqlite3.Connection) -> None:
    """Format 1 kept neither the units of held inputs nor the digest of the site's policy. The last setup has both."""
    query = """
        SELECT json FROM setups WHERE id = coalesce(
            (SELECT setup FROM blocks b CROSS JOIN decisions d ON d.block = b.block AND d.loop = :loop
                ORDER BY b.block DESC, d.id DESC LIMIT 1),
            (SELECT max(id) FROM setups WHERE loop = :loop))
    """
    for loop, text in db.execute("SELECT id, kept FROM loops WHERE kept IS NOT NULL").fetchall():
        with suppress(*chain.DAMAGE, KeyError, AttributeError):  # a damaged value is refused when it is read
            kept, last = json.loads(text), read_setup(json.loads(db.execute(query, {"loop": loop}).fetchone()[0]))
            kept["units"] = {name: unit for name, unit in last.units.items() if name in kept["inputs"]}
            kept["policy_digest"] = kept["policy_digest"] or last.policy_digest
            db.execute("UPDATE loops SET kept = ? WHERE id = ?", [json.dumps(kept), loop])
