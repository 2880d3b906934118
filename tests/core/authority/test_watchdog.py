import pytest
from msgspec.structs import replace

from plantgate.core.records import Mode, SetMode, Written
from support.desk import BlockDesk
from support.handshakes import Kind


def engaged(watchdog, **keys):
    kind = Kind(watchdog=watchdog)
    return BlockDesk(kind, {"heartbeat": kind.table("pump")["heartbeat"] | keys}).engage()


def beats(desk, count):
    return [decision.writes and decision.writes.heartbeat for decision in desk.scans(count, move=0)]


def test_a_counter_wraps_where_the_site_says():
    counted = beats(engaged("counter", wrap=100), 101)
    assert sorted(counted[:100]) == list(range(100))
    assert counted[100] == counted[0]


def test_a_toggle_flips_what_the_tag_shows_after_a_write_that_may_not_have_landed():
    desk = engaged("toggle")
    assert beats(desk, 4) in ([0, 1, 0, 1], [1, 0, 1, 0])
    desk.result = Written.WITHHELD
    desk.scan()
    desk.result, shown = Written.OK, desk.block.heartbeat
    assert beats(desk, 1) == [1 - shown]


def test_a_toggle_flips_the_tag_even_if_its_very_first_write_did_not_land():
    desk = BlockDesk(Kind(watchdog="toggle"))
    desk.result, shown = Written.WITHHELD, desk.block.heartbeat
    assert desk.scan(SetMode("ada", Mode.AUTO)).writes.heartbeat == 1 - shown
    desk.result = Written.OK
    assert beats(desk, 3) == [1 - shown, shown, 1 - shown]


def test_an_echo_copies_the_count_of_the_dcs_and_invents_none():
    desk = engaged("echo")
    desk.reads = {"heartbeat": 1234.0}
    assert beats(desk, 1) == [1234]
    desk.reads = {"heartbeat": "BadNoData"}
    assert beats(desk, 1) == [None]


@pytest.mark.parametrize(("keys", "written"), [({}, 5), ({"value": 3000}, 3000)])
def test_a_reload_writes_the_same_start_value_each_scan(keys, written):
    assert beats(engaged("reload", **keys), 2) == [written] * 2


def test_a_refresh_writes_the_last_setpoint_again_and_not_the_one_that_is_read():
    desk = engaged("refresh")
    desk.follows = False
    desk.scan(move=4)
    writes = desk.scan().writes
    assert (writes.refresh, writes.setpoints, writes.heartbeat) == ((44,), None, None)


def test_a_refresh_does_not_undo_a_move_that_got_no_answer_and_landed():
    desk = engaged("refresh")
    desk.result = Written.UNKNOWN
    desk.scan(move=4)
    desk.result, desk.working, desk.remote = Written.OK, 44.0, 44.0
    desk.scans(4)
    assert (desk.trip, desk.working, desk.block.fed_at) == (None, 44, desk.now)


def test_loops_that_share_a_counter_go_on_from_the_same_count():
    desk = engaged("counter")
    shared = replace(desk.state.handshake.heartbeat, count=7000)
    desk.reads = {"shared": shared, "heartbeat": 7000.0}
    assert (beats(desk, 1), desk.trip) == ([7001], None)
