"""The reference PLC code, run scan by scan."""

from itertools import product
from math import inf, nan

import pytest

from plantgate_sim.dcs import Setpoint
from plantgate_sim.pump import Pump
from support.structured_text import SCAN_S, Block

WATCHDOG_SCANS = round(5 / SCAN_S)


@pytest.fixture
def pump():
    """Granted to the gateway, at 40 Hz."""
    pump = Block("PumpExample").scan(WorkingSP=40, RemoteSP=40, Permit=True)
    assert (pump["InControl"], pump["WorkingSP"]) == (False, 40)
    assert pump.scan(Heartbeat=1, Request=True)["InControl"]
    return pump


def test_a_takeover_in_the_scan_after_a_move_keeps_that_speed(pump):
    assert pump.scan(RemoteSP=45)["WorkingSP"] == 45
    pump.scan(Manual=True)
    assert (pump["InControl"], pump["ShedAlarm"], pump["WorkingSP"]) == (False, True, 45)
    assert pump.scan(ManualSP=30)["WorkingSP"] == 30


def test_a_still_heartbeat_sheds_after_the_watchdog_time_and_the_speed_holds(pump):
    assert pump.scan(WATCHDOG_SCANS, RemoteSP=45)["InControl"]
    pump.scan(RemoteSP=50)
    assert (pump["InControl"], pump["Request"], pump["WorkingSP"]) == (False, False, 45)


def test_a_request_in_the_scan_after_a_clear_gets_its_whole_wait(pump):
    assert pump.scan(WATCHDOG_SCANS)["Request"]
    assert not pump.scan()["Request"]
    for _ in range(2):  # after the shed, and after a lapse
        assert pump.scan(WATCHDOG_SCANS + 1, Request=True)["Request"]
        assert not pump.scan()["Request"]


@pytest.mark.parametrize("in_control", [False, True])
@pytest.mark.parametrize(
    ("wanted", "low", "high", "working"),
    [
        *((bad, 15, 60, 40) for bad in (nan, inf, -inf)),
        *((30, nan, 60, 40), (70, nan, 60, 60), (50, 15, nan, 40), (10, 15, nan, 15), (50, nan, nan, 40)),
    ],
)
def test_a_setpoint_or_a_limit_that_is_no_number_makes_no_move(in_control, wanted, low, high, working):
    source = {"RemoteSP" if in_control else "LocalSP": wanted}
    block = Block("PlantgateSetpoint").scan(InControl=in_control, LowLimit=low, HighLimit=high, WorkingSP=40, **source)
    assert block["WorkingSP"] == working


def test_the_limits_act_as_the_simulators_do():
    for working, wanted, low, high in product((10, 20, 30, 40), repeat=4):
        block = Block("PlantgateSetpoint").scan(LocalSP=wanted, LowLimit=low, HighLimit=high, WorkingSP=working)
        setpoint = Setpoint(Pump.outputs[0], working)
        setpoint.low_limit, setpoint.high_limit = low, high
        setpoint.move_to(wanted)
        expected = (setpoint.working, setpoint.windup_low, setpoint.windup_high)
        assert (block["WorkingSP"], block["WindupLow"], block["WindupHigh"]) == expected
