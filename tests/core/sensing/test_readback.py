import math

import pytest

from support.desk import Desk


@pytest.mark.parametrize(("start", "moves"), [(40.03, 4), (40.0, 12)])
def test_small_moves_that_the_dcs_ignores_add_up_to_a_trip(start, moves):
    desk = Desk(interval_s=1)
    desk.working = start
    desk.engage().follows = False
    desk.scans(30, move=0.1)
    assert (desk.trip, len(desk.setpoints) <= moves) == ("readback_differs", True)


@pytest.mark.parametrize("data_type", ["Float", "Double"])
@pytest.mark.parametrize(
    "shown",
    [round, math.floor, lambda x: round(x * 2) / 2, lambda x: round(x, 1)],
    ids=["whole", "cut", "half", "tenth"],
)
@pytest.mark.parametrize("wanted", [41.37, 22.62])
def test_a_coarse_readback_neither_trips_nor_leaves_an_offset(data_type, shown, wanted):
    desk = Desk(interval_s=1, data_type=data_type).engage()
    desk.shown = lambda working: float(shown(working))
    for _ in range(80):
        desk.scan(move=(wanted - desk.working) / 4)
    assert (desk.trip, desk.working) == (None, pytest.approx(wanted, abs=1e-4))


def test_a_setpoint_that_a_coarse_readback_hides_is_not_written_again_and_again():
    desk = Desk(interval_s=1, delta=False, speed={"deadband": 0.4}).engage()
    desk.shown = lambda working: float(round(working))
    desk.scans(5, move=42.45)
    desk.scans(5, move=42.3)
    assert desk.setpoints == [42.45]


def test_a_stated_tolerance_is_not_widened():
    desk = Desk(interval_s=1, speed={"readback_tolerance": 0.2}).engage()
    desk.follows = False
    desk.scans(5, move=0.3)
    assert desk.trip == "readback_differs"


def ramp(desk, scans, rate, move, towards=None):
    """The working setpoint follows the remote one at this rate."""
    desk.follows, made = False, []
    for _ in range(scans):
        made.append(desk.scan(move=move(desk.working)))
        desk.working += min(max((towards or desk.remote) - desk.working, -rate), rate)
    return made


@pytest.mark.parametrize(("rate", "shown"), [(2, float), (0.05, float), (0.3, round)])
def test_a_working_setpoint_that_ramps_is_followed_with_a_decision_in_every_interval(rate, shown):
    desk = Desk().engage()
    desk.shown = lambda working: float(shown(working))
    made = ramp(desk, 400, rate, lambda working: 55 - working)
    assert (desk.trip, desk.working) == (None, pytest.approx(55, abs=0.2))
    assert sum(decision.verdict != "none" for decision in made) == 400 / 5


@pytest.mark.parametrize(("towards", "scans"), [(44, 15), (30, 4)], ids=["stalls", "heads elsewhere"])
def test_a_ramp_that_does_not_arrive_trips(towards, scans):
    desk = Desk().engage()
    ramp(desk, scans, 1, lambda _: 10, towards)
    assert (desk.trip, desk.setpoints) == ("readback_differs", [50])


def test_a_ramp_that_passes_a_round_number_has_not_arrived():
    desk = Desk(interval_s=1).engage()
    made = ramp(desk, 12, 0.25, lambda _: 2.9)
    assert (desk.setpoints, [decision.hold for decision in made[2:]]) == ([42.9], [None] * 10)


SLOW = {"interval_s": 60, "speed": {"range": [0, 1000], "max_move": 5}}


def test_a_slow_loop_follows_a_ramp_of_a_degree_a_minute():
    desk = Desk(**SLOW).engage()
    ramp(desk, 1000, 1 / 60, lambda working: 50 - working)
    assert (desk.trip, desk.working) == (None, pytest.approx(50))


def test_a_read_back_that_only_creeps_is_no_ramp():
    desk = Desk(**SLOW).engage()
    desk.working = 40.3
    ramp(desk, 65, 0.1 / 60, lambda _: 5)
    assert desk.trip == "readback_differs"


def test_a_stage_with_no_unit_leaves_no_gap_in_the_message():
    desk = Desk(interval_s=1, speed={"values": [40, 50], "unit": ""}).engage()
    desk.follows = False
    desk.scans(6, move=10)
    assert desk.state.trip.detail == "speed is 40, and 50 was written"
