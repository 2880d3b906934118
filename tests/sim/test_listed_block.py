"""A site's own block and packed tags, with no server and no clock."""

import pytest

from plantgate_sim.blocks.listed import ListedBlock, ListedWrite, Lists
from plantgate_sim.blocks.watchdogs import BlockWatchdog
from plantgate_sim.options import SimulatorError
from plantgate_sim.packed import packed
from plantgate_sim.rig_tag import RigTag, WriteRefusedError

LISTS = Lists(
    engage=[ListedWrite("Arm", True, pulse=True), ListedWrite("Target", 80)],
    release=[ListedWrite("Target", 16)],
    in_control={"Actual": ["RCAS"]},
    permissives={"Actual": ["RCAS", "CAS"]},
)


def after(*writes, manual=False):
    block = ListedBlock(BlockWatchdog(), LISTS)
    tags = {tag.name: tag for tag in block.tags()}
    for tag, value in writes:
        tags[tag].write(value)
        block.scan(0.1, setpoints_agree=True, manual=False)
    block.scan(0.1, setpoints_agree=True, manual=manual)
    return tags["Target"].read(), tags["Actual"].read()


@pytest.mark.parametrize(
    ("writes", "shown"),
    [
        ([], (16, "CAS")),
        ([("Arm", True), ("Arm", False), ("Target", 80)], (80, "RCAS")),
        ([("Target", 80), ("Arm", True)], (80, "CAS")),
        ([("Arm", True), ("Target", 80), ("Target", 16)], (16, "CAS")),
        ([("Arm", True), ("Target", 80), ("Target", 48)], (48, "CAS")),
    ],
)
def test_only_the_whole_list_in_its_order_engages_and_any_other_mode_ends_that(writes, shown):
    assert after(*writes) == shown


def test_a_takeover_shows_a_mode_that_the_site_does_not_name():
    target, actual = after(("Arm", True), ("Target", 80), manual=True)
    assert (target in (16, 80), actual) == (False, "CAS")


def test_a_write_to_a_packed_variable_reaches_only_the_parts_that_clients_own():
    written = []
    status, command = RigTag("s", "Boolean", lambda: True), RigTag("c", "Boolean", lambda: False, written.append)
    array = packed("Words", {(1, 0): status, (1, 4): command, (2, None): RigTag("v", "Float", lambda: 7.0)})
    assert array.read() == [0, 1, 7]
    array.write_element(1, 0b10000)
    assert (written, array.read()) == ([True], [0, 1, 7])
    with pytest.raises(WriteRefusedError, match="BadNotWritable"):
        array.write_element(2, 0)


@pytest.mark.parametrize("places", [[(2**31 - 1, None)], [(0, None), (None, None)]])
def test_an_array_that_cannot_be_served_is_refused(places):
    with pytest.raises(SimulatorError, match="Words"):
        packed("Words", dict.fromkeys(places, RigTag("v", "Float", float)))
