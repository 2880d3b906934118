"""Checks the journal against its chain. It reads a page at a time, so a gateway may write and prune beside it."""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterator

from plantgate.runtime.journal_reading import Audit, Flaw
from plantgate.storage.journal import chain, migration, schema
from plantgate.storage.journal.chain import ChainLink

_PAGE = 2000  # decisions


def audit(db: sqlite3.Connection, decisions: range | None, held: str) -> Audit:
    """Of the links around these decisions, or of all. `held` is an earlier head, which must be among them."""
    flaws: list[Flaw] = []
    head = ""
    try:
        chained = schema.pragma(db, "user_version") > 1  # or else a gateway of format 1 may be adding rows
        flaws.extend(_links(db, decisions, held, to_the_end=chained and decisions is None))
        if chained:
            with db:
                db.execute("BEGIN")
                flaws.extend(map(Flaw, (*standing_flaws(db), *_lasting_flaws(db))))
                head = chain.head(db).name
        if decisions is None and not flaws:
            flaws.extend(_block_flaws(db))
        if decisions is None and (found := schema.quick_check(db)) != "ok":  # the chain's rows need only some pages
            flaws.append(Flaw(f"a page of the file is damaged ({found})"))
    except (*chain.DAMAGE, AttributeError):
        flaws.append(Flaw("the chain is damaged"))
    return Audit(head, flaws)


def standing_flaws(db: sqlite3.Connection) -> Iterator[str]:
    """What a gateway must not carry on from. It is quick, whatever the journal's size."""
    head = chain.head(db)
    if chain.loops_digest(db) != chain.standing(db).loops:
        yield "a loop's name, latched trip, held input or chosen policy was changed after it was written"
    if head.events and not db.execute("SELECT 1 FROM events LIMIT 1").fetchone():  # retention leaves every start
        yield "it has been emptied of its events"
    for table, last in (("decisions", head.decisions), ("events", head.events)):
        if db.execute(f"SELECT 1 FROM {table} WHERE id > ? LIMIT 1", [last]).fetchone():
            yield f"there are {table} past the end of the chain"


def _links(db: sqlite3.Connection, decisions: range | None, held: str, *, to_the_end: bool) -> Iterator[Flaw]:
    previous = chain.standing(db).cut if decisions is None else _link_before(db, decisions.start)
    unclaimed: set[int] = set()  # write results, which a later link than their decision's covers
    results_from, links = -(2**63), [previous]
    while links and (decisions is None or previous.decisions < decisions.stop):
        with db:
            db.execute("BEGIN")
            standing = chain.standing(db)
            if previous.id < standing.cut.id:  # retention has overtaken us
                previous, unclaimed, results_from = standing.cut, set(), -(2**63)
            if standing.sealed.id <= previous.id < -1:
                link, cause = migration.next_link(db, previous)
                links, found = [link], [Flaw(cause, range(previous.decisions + 1, link.decisions + 1))] * bool(cause)
            else:
                links = chain.links_after(db, previous, _PAGE, standing)
                found = [
                    broken(before, link)
                    for before, link, rows in (chain.rows_of(db, previous, links) if links else ())
                    if link.hash != chain.hash_of(before, link, rows)
                ]
            results_to = links[-1].decisions if links else 2**63 - 1
            query = "SELECT decision FROM results WHERE decision > ? AND decision <= ?"
            unclaimed.update(row for (row,) in db.execute(query, [results_from, results_to]))
        yield from found
        held = "" if held in (link.name for link in (previous, *links)) else held
        unclaimed.difference_update(*(link.result_ids for link in links))
        previous, results_from = links[-1] if links else previous, results_to
    if unclaimed and to_the_end:
        yield Flaw(f"the write result of decision {min(unclaimed)} is not in the chain")
    if held:
        yield Flaw(f"the chain does not pass through {held}: it was rewritten or cut short, or retention has passed it")


def broken(previous: ChainLink, link: ChainLink) -> Flaw:
    cause = f"a row was changed, removed or added at link {link.id} of the chain"
    place = f"which ends with decision {link.decisions} and event {link.events}"
    return Flaw(f"{cause}, {place}", range(previous.decisions + 1, link.decisions + 1))


def _link_before(db: sqlite3.Connection, decision: int) -> ChainLink:
    """The last link that ends before the decision before this one."""
    cut = chain.standing(db).cut

    def link_at(place: int) -> ChainLink:
        row = db.execute("SELECT * FROM chain WHERE id <= ? ORDER BY id DESC LIMIT 1", [place]).fetchone()
        return ChainLink(*row) if row else cut

    places = range(cut.id, chain.head(db).id + 1)
    return link_at(cut.id + bisect_left(places, decision - 1, key=lambda place: link_at(place).decisions) - 1)


def _lasting_flaws(db: sqlite3.Connection) -> Iterator[str]:
    standing, head = chain.standing(db), chain.head(db)
    cut, sealed = standing.cut, standing.sealed
    if standing.flaw:
        yield standing.flaw
    for what, query, folded in (
        ("the stored settings", "SELECT * FROM setups ORDER BY id", standing.setups),
        ("the sample records", "SELECT * FROM samples ORDER BY id", standing.samples),
        ("the hourly tallies", "SELECT * FROM tallies ORDER BY last", standing.tallies),
        ("the events that retention left", f"{chain.EVENTS} WHERE id <= {cut.events} ORDER BY id", standing.survivors),
    ):
        if chain.fold(db.execute(query)) != folded:
            yield f"one of {what} was changed, removed or added"
    for table, last in (("decisions", cut.decisions), ("chain", cut.id)):
        if db.execute(f"SELECT 1 FROM {table} WHERE id <= ? LIMIT 1", [last]).fetchone():
            yield f"the table {table} has rows before the start of the chain"
    last_sealed = db.execute("SELECT id, hash FROM chain WHERE id < 0 ORDER BY id DESC LIMIT 1").fetchone()
    if last_sealed != ((sealed.id, sealed.hash) if cut.id < sealed.id else None):
        yield "the links that cover the rows of format 1 were changed"
    counters = [row for row in db.execute("SELECT * FROM main.sqlite_sequence ORDER BY name") if row[1] != 0]
    if counters != [row for row in (("decisions", head.decisions), ("events", head.events)) if row[1]]:
        yield "the newest rows were removed, or SQLite's count of them was changed"


def _block_flaws(db: sqlite3.Connection) -> Iterator[Flaw]:
    """A wrong block would hide its decisions from every reader."""
    standing = chain.standing(db)
    first, last = (
        (decision >> schema.BLOCK_BITS) for decision in (standing.cut.decisions + 1, chain.head(db).decisions)
    )
    query = """
        SELECT min(at) IS (SELECT first_at FROM blocks WHERE block = :block)
            AND max(at) IS (SELECT last_at FROM blocks WHERE block = :block) FROM decisions WHERE block = :block
    """
    for block in sorted({*range(first, last + 1), *(row for (row,) in db.execute("SELECT block FROM blocks"))}):
        untrimmed = block == first and standing.cut.decisions and standing.sealed.id < -1  # as format 1 left it
        if not (untrimmed or db.execute(query, {"block": block}).fetchone()[0]):
            yield Flaw(f"the index of times was changed at block {block}, so decisions may be hidden")
