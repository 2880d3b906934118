"""Like records of one commit share a stencil."""

import asyncio
import random
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from msgspec import structs

from plantgate.history.reading import Reader
from plantgate.history.replay import parallel
from plantgate.history.timespan import Span
from plantgate.runtime.ports import Entry
from plantgate.storage.journal import packing
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from support.journals import a_move, append, copy_format_1, prune, records, replayed, sql
from support.waiting import eventually

LOOPS = 300


@pytest.mark.parametrize("seed", range(30))
def test_any_records_come_back_as_they_were(seed):
    chance = random.Random(seed)
    sources = chance.choices(range(chance.choice((1, 9, 900))), k=chance.choice((1, 40, 700)))
    constant, made = chance.randbytes(900), []
    for _ in range(chance.randint(packing.FEWEST, packing.MOST)):
        own = chance.randbytes(900)
        made.append(bytes(own[place] if place % 3 else constant[place] for place in sources))
    first, *others = packing.share_stencil(made)
    assert [packing.through_stencil(own, first) for own in (None, *others)] == made
    assert len(others[0]) <= len({place for place in sources if place % 3})


@pytest.fixture
def state(tmp_path):
    """Two scans of many loops, each with its own readings."""
    (setup, move), chance = a_move(), random.Random(0)
    entries = [
        Entry(
            replace(setup, name=f"p{number % LOOPS}"),
            1.8e9 + number // LOOPS,
            structs.replace(move, scan=structs.replace(move.scan, inputs=(chance.uniform(10, 30), 20.0))),
        )
        for number in range(2 * LOOPS)
    ]
    append(tmp_path, entries, each=LOOPS)
    assert [stored.facts.inputs for stored in records(tmp_path)] == [entry.record.scan.inputs for entry in entries]
    return tmp_path


def test_a_record_takes_little_more_than_what_sets_it_apart(state):
    assert sql(state, "SELECT avg(length(record)) FROM decisions")[0][0] < 8 + 5
    assert [stored.id for stored in records(state, "p200")] == [201, 501]


@pytest.mark.parametrize(
    ("statement", "lost"),
    [
        ("UPDATE decisions SET record = x'00' WHERE id = 5", 1),
        ("UPDATE decisions SET record = 'text' WHERE id = 5", 1),
        ("UPDATE decisions SET sample = -3 WHERE id = 5", 1),
        ("UPDATE decisions SET record = substr(record, 1, 50) WHERE id = 1", packing.MOST),
        ("DELETE FROM decisions WHERE id = 1", packing.MOST),
    ],
)
def test_damage_is_found_and_stays_within_one_group(state, statement, lost):
    sql(state, statement)
    with History(state) as history:
        assert len(list(Reader(history).decisions(None, 0, 2e9))) == 2 * LOOPS - lost
    assert replayed(state).differences


def test_retention_never_parts_a_record_from_its_stencil(state):
    prune(state, 0, journal_max_mb=0.001)
    assert [stored.intact for stored in records(state)] == [True] * LOOPS


def test_a_journal_of_format_1_takes_packed_records_and_replays_in_parts(tmp_path, monkeypatch):
    state, (setup, move) = copy_format_1(tmp_path / "state"), a_move()
    before = records(state)
    append(state, [Entry(replace(setup, name=f"p{number}"), 1.9e9, move) for number in range(40)])
    assert sql(state, "SELECT count(*) FROM decisions WHERE sample <= 0") == [(40,)]
    assert [repr(each.facts) for each in records(state)[:-40]] == [repr(each.facts) for each in before]  # some hold NaN
    monkeypatch.setattr(parallel, "PART", 30)
    found = parallel.replay_in_parts(partial(History, state), None, Span(), lambda: None, "", 2)
    assert (found.verified, found.decisions, found.differences) == (len(before) + 40, 40, 0)


async def test_the_commits_of_several_plants_that_wait_together_share_a_link_and_a_stencil(tmp_path):
    (setup, move), busy, free = a_move(), threading.Event(), threading.Event()
    names = [f"p{number}" for number in range(40)]
    with closing(SqliteJournal(tmp_path)) as journal:
        journal.maintain(lambda _: (busy.set(), free.wait(60)))
        await eventually(busy.is_set)
        commits = asyncio.gather(*(journal.commit([Entry(replace(setup, name=name), 1e9, move)], 60) for name in names))
        asyncio.get_running_loop().call_soon(free.set)
        await commits
    assert sql(tmp_path, "SELECT decisions FROM chain WHERE decisions") == [(len(names),)]
    assert sql(tmp_path, "SELECT count(*) FROM decisions WHERE sample <= 0") == [(len(names),)]
    assert [stored.setup.name for stored in records(tmp_path)] == names
    assert not replayed(tmp_path).differences
