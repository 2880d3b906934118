import math

import pytest

from plantgate.core.sensing.plant_heartbeat import Pulse


def conditions(*readings, stale_after_s=5):
    pulse, found = Pulse(), []
    for now, reading in enumerate(readings):
        pulse = pulse.after(reading, now)
        finding = pulse.finding(now, stale_after_s)
        found.append(finding and finding.condition)
    return found


def test_a_heartbeat_counts_only_once_it_has_been_seen_to_move():
    assert conditions(7, 7, 8) == ["plant_stale", "plant_stale", None]


def test_a_heartbeat_that_moves_every_scan_holds_at_once_when_it_stops_and_then_trips():
    assert conditions(1, 2, 3, 3, 3, 3, stale_after_s=3)[2:] == [None, "plant_paused", "plant_paused", "plant_stale"]


def test_a_slow_heartbeat_is_not_overdue_between_its_beats():
    assert conditions(1, 1, 1, 2, 2, 2, 3, 3, 3, 3)[3:] == [None] * 6 + ["plant_paused"]


@pytest.mark.parametrize("reading", ["BadNoCommunication", math.nan])
def test_an_unreadable_heartbeat_has_not_moved(reading):
    assert conditions(1, 2, reading, reading, 2, stale_after_s=3)[-1] == "plant_stale"


def test_a_bit_gets_one_scan_more_than_a_counter():
    assert conditions(0, 1, 0, 0, 1, 1, 1, 1, stale_after_s=3)[2:] == [None] * 4 + ["plant_paused", "plant_stale"]
    assert conditions(0, 1, 2, 0, 0)[-1] == "plant_paused"


@pytest.mark.parametrize(("glimpse", "moved_at"), [(0.0, 1), (1.0, None), ("BadSensorFailure", None), (math.nan, None)])
def test_a_flip_between_two_scans_is_one_beat(glimpse, moved_at):
    pulse = Pulse().after(1.0, 0).glimpsed(glimpse)
    assert pulse.awaits_a_flip == (moved_at is None)
    assert pulse.after(1.0, 1).after(1.0, 2).moved_at == moved_at
