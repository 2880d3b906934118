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
