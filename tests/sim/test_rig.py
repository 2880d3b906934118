"""The DCS's logic and the faults, driven through the tags with no server and no clock."""

import math

import pytest

from plantgate_common.problems import ProblemError
from plantgate_sim.options import Options
from plantgate_sim.rig import Rig
from plantgate_sim.rig_tag import WriteRefusedError
from plantgate_sim.tags import rig_tags

SCAN_S = 0.125


class Bench:
    def __init__(self, **settings):
        options = Options(**{"noise": False, **settings})
        self.rig = Rig(options)
        self.tags = {tag.name: tag for tag in rig_tags(self.rig, options)}
        self.unit = next(iter(self.rig.units))

    def __getitem__(self, tag):
        return self.tags[tag].read()

    def __setitem__(self, tag, value):
        self.tags[tag].write(value)

    def run(self, seconds=SCAN_S, heartbeat=True):
        for _ in range(round(seconds / SCAN_S)):
            self[f"{self.unit}.Heartbeat"] += heartbeat
            self.rig.scan(SCAN_S)
        return self

    def engaged(self):
        self[f"{self.unit}.Request"] = True
        assert self.run()[f"{self.unit}.InControl"]
        return self

    def flags(self):
        return {name for name in ("Request", "InControl", "ShedAlarm") if self[f"{self.unit}.{name}"]}


def test_the_remote_setpoint_is_followed_only_in_control():
    bench = Bench()
    bench["P101.RemoteSP"] = 40.5
    assert bench.run(1)["P101.WorkingSP"] == 40
    bench.engaged()["P101.RemoteSP"] = 50
    assert bench.run(5)["P101.WorkingSP"] == 50
    assert bench["PT101.PV"] == pytest.approx(28.1, abs=0.01)


@pytest.mark.parametrize(
    ("tag", "wrong", "right"),
    [
        ("Sim.Permit", False, True),
        ("Sim.Fault.operator-takeover", True, False),
        ("P101.RemoteSP", 40.7, 40.5),
        ("P101.RemoteSP", math.nan, 40),
    ],
)
def test_a_grant_waits_for_each_condition(tag, wrong, right):
    bench = Bench()
    bench[tag], bench["P101.Request"] = wrong, True
    assert bench.run(20).flags() == {"Request"}
    bench[tag] = right
    assert bench.run().flags() == {"Request", "InControl"}


@pytest.mark.parametrize("once_moved", [False, True])
def test_a_request_with_no_heartbeat_is_never_granted_and_lapses(once_moved):
    bench = Bench().run(heartbeat=once_moved).run(6, heartbeat=False)
    bench["P101.Request"] = True
    assert bench.run(4.5, heartbeat=False).flags() == {"Request"}
    assert bench.run(1, heartbeat=False).flags() == set()
    assert bench.run(1)["Sim.P101.GrantCount"] == 0


def test_the_watchdog_sheds_in_real_seconds_and_grants_only_on_a_new_request():
    bench = Bench(time_scale=20).engaged()
    assert bench.run(5 - SCAN_S, heartbeat=False).flags() == {"Request", "InControl"}
    assert bench.run(heartbeat=False).flags() == {"ShedAlarm"}
    assert bench.run(10).flags() == {"ShedAlarm"}
    assert bench.engaged().flags() == {"Request", "InControl"}


def test_a_stall_of_the_simulator_itself_is_not_a_shed():
    bench = Bench().engaged()
    bench.rig.scan(30)
    assert bench["P101.InControl"]


def test_with_no_watchdog_a_dead_gateway_keeps_the_loop():
    assert Bench(watchdog_s=None).engaged().run(60, heartbeat=False)["P101.InControl"]


@pytest.mark.parametrize(("tag", "value"), [("Sim.Permit", False), ("Sim.Fault.operator-takeover", True)])
def test_the_operator_sheds_at_once_and_for_good(tag, value):
    bench = Bench().engaged()
    bench[tag] = value
    assert bench.run().flags() == {"ShedAlarm"}
    bench[tag] = not value
    assert bench.run(2).flags() == {"ShedAlarm"}
    assert bench["Sim.P101.ShedCount"] == 1


@pytest.mark.parametrize(
    ("plant", "fallback", "tag", "expected"),
    [
        ("pump", "hold", "P101.WorkingSP", 40),
        ("pump", "safe", "P101.WorkingSP", 20),
        ("pump", "pi", "PT101.PV", 14),
        ("tanks", "pi", "LT201.PV", 14),
        ("tanks", "safe", "P202.WorkingSP", 2),
    ],
)
def test_a_hand_back_enters_the_fallback_with_no_alarm(plant, fallback, tag, expected):
    bench = Bench(plant=plant, fallback=fallback, time_scale=20).engaged()
    bench["LIC201.SP" if plant == "tanks" else "PIC101.SP"] = 14
    bench[f"{bench.unit}.Request"] = False
    assert bench.run(60).flags() == set()
    assert bench[tag] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("fault", ["nan-sensor", "bad-sensor", "pump-stopped", "operator-takeover"])
def test_the_local_pi_holds_when_it_must_not_act(fault):
    bench = Bench(fallback="pi").engaged()
    bench[f"Sim.Fault.{fault}"], bench["P101.Request"] = True, False
    assert bench.run(5)["P101.WorkingSP"] == 40


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_no_setpoint_is_followed_while_one_is_not_finite(value):
    bench = Bench(plant="tanks").engaged()
    bench["P201.RemoteSP"], bench["P202.RemoteSP"] = 4, value
    bench.run(1)
    assert (bench["P201.WorkingSP"], bench["P202.WorkingSP"]) == (3, 3)


def test_the_operators_limits_stop_moves_and_make_none():
    bench = Bench().engaged()
    bench["Sim.P101.HighLimit"], bench["Sim.P101.LowLimit"] = 35, 30
    for remote, working, low, high in [(45, 40, False, True), (33, 33, False, False), (0, 30, True, False)]:
        bench["P101.RemoteSP"] = remote
        bench.run()
        assert (bench["P101.WorkingSP"], bench["P101.WindupLow"], bench["P101.WindupHigh"]) == (working, low, high)


def test_the_commit_tag_latches_all_setpoints_together():
    bench = Bench(plant="tanks", commit=True).engaged()
    bench["P201.RemoteSP"], bench["P202.RemoteSP"] = 4, 2
    assert bench.run(1)["P201.WorkingSP"] == 3
    bench["TK201.Commit"] = 1
    bench.run()["P201.RemoteSP"] = 5
    bench.run(1)
    assert (bench["P201.WorkingSP"], bench["P202.WorkingSP"]) == (4, 2)


def test_the_read_back_can_be_late_and_rounded():
    bench = Bench(readback_delay_s=1, readback_step=0.5).engaged()
    bench["P101.RemoteSP"] = 45.3
    assert bench.run(1)["P101.WorkingSP"] == 40
    assert bench["PT101.PV"] > 20
    assert bench.run()["P101.WorkingSP"] == 45.5


def test_a_lab_rig_follows_with_no_handshake():
    bench = Bench(handshake=False)
    bench["P101.RemoteSP"] = 50
    assert bench.run(10, heartbeat=False)["P101.WorkingSP"] == 50


def test_the_gains_of_the_pi_controller_are_outputs_like_any_other():
    bench = Bench(plant="pump-pi").engaged()
    bench["PIC101.Ki.RemoteSP"], bench["PIC101.SP"] = 0, 20
    assert bench.run(10)["PT101.PV"] > 28
    bench["PIC101.Ki.RemoteSP"] = 0.6
    assert bench.run(15)["PT101.PV"] == pytest.approx(20, abs=0.01)


def test_a_frozen_sensor_hides_a_real_change():
    bench = Bench(noise=True)
    bench["Sim.Fault.frozen-sensor"], bench["Sim.Gain"] = True, 2
    before = bench["PT101.PV"]
    assert bench.run(5)["PT101.PV"] == before
    assert bench["Sim.PT101.PV"] == pytest.approx(34.86, abs=0.01)


def test_a_stopped_controller_changes_no_tag():
    bench = Bench(noise=True).engaged()
    bench["Sim.Fault.controller-stopped"], bench["P101.RemoteSP"] = True, 50
    before = {name: bench[name] for name in bench.tags}
    bench.run(10, heartbeat=False)
    assert {name: bench[name] for name in bench.tags} == before


def test_a_reverted_write_is_gone_after_one_scan():
    bench = Bench().engaged()
    bench["Sim.Fault.write-reverted"], bench["P101.RemoteSP"] = True, 50
    assert bench["P101.RemoteSP"] == 50
    assert bench.run()["P101.RemoteSP"] == bench["P101.WorkingSP"] == 40


def test_one_output_can_refuse_its_write_alone():
    bench = Bench(plant="tanks")
    bench["Sim.Fault.one-write-refused"], bench["P201.RemoteSP"] = True, 4
    with pytest.raises(WriteRefusedError):
        bench["P202.RemoteSP"] = 4
    assert (bench["P201.RemoteSP"], bench["P202.RemoteSP"]) == (4, 3)


def test_one_stopped_pump_reads_a_good_zero_and_the_next_runs_on():
    bench = Bench(pumps=2)
    bench["Sim.P101.Fault.pump-stopped"] = True
    assert bench.run(5)["PT101.PV"] == pytest.approx(0, abs=0.01)
    assert bench.tags["PT101.PV"].status() == "Good"
    assert (bench["P101.Running"], bench["P102.Running"], bench["PT102.PV"] > 17) == (False, True, True)


def test_the_gain_drifts_in_process_time():
    assert Bench(gain_drift_per_h=-0.2, time_scale=360).run(10)["Sim.Gain"] == pytest.approx(0.8)


def test_the_plant_heartbeat_wraps_inside_an_int16():
    bench = Bench()
    bench.rig.heartbeat = 32767
    assert bench.run()["DCS.Heartbeat"] == 0


def test_wrong_options_are_all_named_at_once():
    with pytest.raises(ProblemError, match=r"(?s)time scale.*gain.*no fallback 'off'.*no plant 'boiler'"):
        Options(time_scale=0, gain=math.nan, fallback="off", plant="boiler")
