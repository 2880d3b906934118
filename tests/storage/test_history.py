from dataclasses import replace

import pytest

from plantgate.core.records import Event, EventKind
from plantgate.runtime.ports import Entry
from plantgate.storage.journal.reader import History
from support.journals import a_move, append

# Past one block of ids, with several records at each time and a clock that steps back.
MADE = [("abc"[n % 3], float(n // 6 - (1000 if 8000 <= n < 8400 else 0))) for n in range(8600)]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    setup, record = a_move()
    setups, state = {name: replace(setup, name=name) for name in "abc"}, tmp_path_factory.mktemp("state")
    kinds = (EventKind.HOLD, EventKind.TRIP)
    append(state, [Entry(setups[name], at, record, [Event(kinds[n % 2])]) for n, (name, at) in enumerate(MADE)], 1000)
    with History(state) as history:
        yield history


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("loop", [None, "b"])
@pytest.mark.parametrize("span", [(330, 380), (1320, 1410), (5000, 6000)])
def test_pages_give_each_row_of_a_range_once_and_in_order(history, span, loop, newest_first):
    wanted = [(at, n) for n, (name, at) in enumerate(MADE, 1) if loop in (None, name) and span[0] <= at < span[1]]
    decisions = history.decisions(loop, *span, newest_first=newest_first, page=7)
    assert [stored.id for stored in decisions] == sorted((n for _, n in wanted), reverse=newest_first)
    assert history.count(loop, *span) == len(wanted)
    trips = history.events(loop, *span, kinds=[EventKind.TRIP], newest_first=newest_first, page=2)
    assert [(e.at, e.id) for e in trips] == sorted(((at, n) for at, n in wanted if n % 2 == 0), reverse=newest_first)
