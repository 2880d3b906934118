"""Each bundled block, driven through its tags as a gateway would, with no server and no clock."""

from typing import NamedTuple

import pytest

from plantgate_common.problems import ProblemError
from plantgate_sim.blocks.kinds import block_kind
from plantgate_sim.blocks.watchdogs import EchoWatchdog, ReloadWatchdog
from plantgate_sim.options import Options
from plantgate_sim.rig import Rig
from plantgate_sim.rig_tag import WriteRefusedError
from plantgate_sim.tags import rig_tags

SCAN_S = 0.125


class Manner(NamedTuple):
    engage: list
    release: list
    answer: tuple
    beat: object  # from the number of the scan, a tag and its value
    setpoints: tuple


MANNERS = {
    "rcas": Manner(
        [("MODE.TARGET", 80)], [("MODE.TARGET", 16)], ("MODE.ACTUAL", 64), None, ("LV601.RCAS_IN", "LV601.RCAS_OUT")
    ),
    "plantpax": Manner(
        [("PCmd_Prog", True), ("PCmd_Prog", False)],
        [("PCmd_Oper", True), ("PCmd_Oper", False)],
        ("Sts_Prog", True),
        lambda scan: ("WatchdogTimer", 5),
        ("LV601.PSet_SP", "LV601.Val_SP"),
    ),
    "mtp": Manner(
        [("StateAutOp", True), ("SrcExtOp", True)],
        [("SrcIntOp", True)],
        ("SrcExtAct", True),
        lambda scan: ("Watchdog", scan % 2 == 1),
        ("LV601.VExt", "LV601.VOut"),
    ),
}
each_block = pytest.mark.parametrize("block", MANNERS)


class Host:
    def __init__(self, block, **settings):
        options = Options(plant="level", block=block, **settings)
        self.rig, self.manner, self.setpoint, self.scans = Rig(options), MANNERS[block], 50, 0
        self.tags = {tag.name.removeprefix("TK601."): tag for tag in rig_tags(self.rig, options)}

    def __getitem__(self, tag):
        return self.tags[tag].read()

    def __setitem__(self, tag, value):
        self.tags[tag].write(value)

    def run(self, seconds=SCAN_S, alive=True):
        """Returns whether the block says that it is in remote."""
        for _ in range(round(seconds / SCAN_S)):
            self.scans += alive
            if alive:
                self[self.manner.setpoints[0]] = self.setpoint
            if alive and self.manner.beat:
                self.__setitem__(*self.manner.beat(self.scans))
            self.rig.scan(SCAN_S)
        return self[self.manner.answer[0]] == self.manner.answer[1]

    def give(self, writes):
        for tag, value in writes:
            self[tag] = value
            self.run()
        return self.run()

    def engaged(self):
        assert self.give(self.manner.engage)
        return self


@each_block
def test_a_block_follows_from_its_engage_to_its_release(block):
    host = Host(block).engaged()
    host.setpoint = 60
    assert host.run(10)
    assert not host.give(host.manner.release)
    host.setpoint = 70
    assert not host.run(1)
    assert (host[host.manner.setpoints[1]], host["ShedAlarm"]) == (60, False)


@each_block
@pytest.mark.parametrize("auto_return", [False, True])
def test_a_block_sheds_at_its_watchdog_time_and_returns_only_if_set_to(block, auto_return):
    host = Host(block, auto_return=auto_return).engaged()
    assert host.run(5 - SCAN_S, alive=False)
    assert not host.run(SCAN_S, alive=False)
    assert not host.run(20, alive=False)
    assert host.run(1) == auto_return


@each_block
def test_a_block_with_no_watchdog_stays_with_a_dead_gateway(block):
    assert Host(block, watchdog_s=None).engaged().run(60, alive=False)


@each_block
def test_a_takeover_is_never_undone_by_the_block(block):
    host = Host(block, auto_return=True).engaged()
    host["Sim.Fault.operator-takeover"] = True
    assert not host.run()
    host["Sim.Fault.operator-takeover"] = False
    assert not host.run(2)
    host["Sim.Remote"] = True
    assert host.run()


@pytest.mark.parametrize("block", ["plantpax", "mtp"])
def test_a_refused_command_does_not_wait_for_the_permit(block):
    host = Host(block)
    host["Sim.Permit"] = False
    assert not host.give(host.manner.engage)
    host["Sim.Permit"] = True
    assert not host.run(2)


def test_remote_cascade_shows_each_mode_and_sheds_to_the_one_it_came_from():
    def modes():
        return host["MODE.TARGET"], host["MODE.ACTUAL"]

    host = Host("rcas")
    host["MODE.TARGET"] = 48
    assert modes() == (48, 32)
    host.engaged().run(6, alive=False)
    assert modes() == (48, 32)
    host.engaged()["Sim.Fault.operator-takeover"] = True
    host.run()
    assert modes() == (8, 8)
    with pytest.raises(WriteRefusedError):
        host["MODE.TARGET"] = 64


def test_a_program_command_that_stays_on_acts_once():
    host = Host("plantpax")
    assert host.give([("PCmd_Prog", True)])
    host.run(6, alive=False)
    assert not host.give([("PCmd_Prog", True)])


def test_an_external_source_needs_the_automatic_state_and_its_command_clears_itself():
    host = Host("mtp")
    assert not host.give([("StateOpOp", True), ("SrcExtOp", True)])
    assert (host["StateOpAct"], host["SrcExtOp"]) == (True, False)


@pytest.mark.parametrize(("behind", "alive"), [(0, True), (3, True), (60, False), (-5, False)])
def test_an_echo_must_be_a_recent_count(behind, alive):
    watchdog = EchoWatchdog(5)
    for _ in range(100):
        watchdog.scan(SCAN_S)
    watchdog.value = watchdog.count - behind
    assert watchdog.scan(SCAN_S) == alive


@pytest.mark.parametrize(("full", "written"), [(None, 2), (None, 1e9), (2000, 2000)])
def test_a_reloaded_timer_runs_for_its_time_and_no_longer(full, written):
    watchdog = ReloadWatchdog(2, full)
    watchdog.value = written
    assert sum(watchdog.scan(SCAN_S) for _ in range(100)) == 2 / SCAN_S


def test_a_block_is_known_by_its_vendors_name():
    assert [block_kind(name) for name in ("DeltaV", "RCAS", "PlantPAx", "vdi-2658")] == [
        "rcas",
        "rcas",
        "plantpax",
        "mtp",
    ]
    with pytest.raises(ProblemError, match="Choose from plantgate, rcas, plantpax, mtp"):
        block_kind("experion")
