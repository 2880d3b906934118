"""Blocks that have one text tag for their mode, which both the gateway and the operator write."""

import pytest
from asyncua import ua

from plantgate.core.conditions import Condition
from plantgate.core.records import Mode
from plantgate.storage.journal.reader import History
from support.rigs import gateway_on
from support.tag_server import heaters_on, tag_server
from support.waiting import eventually


def heater(number, heartbeat):
    mode = {"node": f"s=Mode{number}"}
    handshake = {"engage": mode | {"value": "RCAS"}, "release": mode | {"value": "CAS"}, "heartbeat": heartbeat}
    handshake |= {"in_control": mode | {"equals": "RCAS"}, "watchdog_s": 4}
    return {"handshake": handshake, "valve": {"node": f"s=V{number}", "readback": f"s=R{number}"}}


@pytest.fixture
async def tags(stack):
    blocks = {f"{tag}{n}": value for n in (1, 2) for tag, value in {"Mode": "CAS", "V": 0.0, "R": 40.0}.items()}
    return await stack.enter_async_context(tag_server(T=50.0, W=50.0, F=10.0, Beat=0, Shown=0, **blocks))


async def test_loops_share_a_watchdog_and_each_is_handed_back_by_itself(tmp_path, tags):
    site = heaters_on(tmp_path, tags.endpoint, one=heater(1, "s=Beat"), two=heater(2, "s=Beat"))
    async with gateway_on(site, None) as rig:
        await rig.engage(loop="one")
        await rig.engage(loop="two")
        await tags.set("Mode1", "MAN")
        assert (await rig.tripped("one")).condition == "control_lost"
        beat = await tags.get("Beat")
        await rig.scans(5)
        assert (await tags.get("Beat") != beat, rig.state("two").trip) == (True, None)
    assert (await tags.get("Mode1"), await tags.get("Mode2")) == ("MAN", "CAS")


async def test_a_shared_watchdog_stops_for_all_when_one_hand_back_fails(tmp_path, tags):
    site = heaters_on(tmp_path, tags.endpoint, one=heater(1, "s=Beat"), two=heater(2, "s=Beat"))
    async with gateway_on(site, None) as rig:
        await rig.engage(loop="one")
        await rig.engage(loop="two")
        await tags.nodes["Mode1"].set_writable(False)
        await rig.gateway.set_mode("one", Mode.SHADOW, "ada")
        assert (await rig.tripped("two")).condition == "shared_watchdog"
        await rig.scans(2)
        assert (rig.view("one").left_in_remote, rig.view("two").left_in_remote) == (True, False)
        beat = await tags.get("Beat")
        await rig.scans(5)
        assert await tags.get("Beat") == beat
        await eventually(lambda: rig.state("two").phase == "idle", "the other hand-back")
        await tags.set("Mode2", "RCAS")  # as a block does that returns to remote by itself
        await eventually(lambda: rig.view("two").left_in_remote, "a loop in remote that nothing steers")


@pytest.mark.parametrize(("meanwhile", "at_last"), [("RCAS", "CAS"), ("MAN", "MAN")])
async def test_with_no_watchdog_the_next_run_hands_back_what_the_last_could_not(tmp_path, tags, meanwhile, at_last):
    site = heaters_on(tmp_path, tags.endpoint, one=heater(1, "none"))
    async with gateway_on(site, None) as rig:
        await rig.engage(loop="one")
        await tags.nodes["Mode1"].set_writable(False)
    assert await tags.get("Mode1") == "RCAS"
    await tags.nodes["Mode1"].set_writable()
    await tags.set("Mode1", meanwhile)
    async with gateway_on(site, None) as rig:
        await rig.scans(5)
        assert (await tags.get("Mode1"), rig.state("one").phase) == (at_last, "idle")


async def test_a_loop_left_in_remote_despite_its_watchdog_is_journaled_once_and_shown_in_the_dcs(tmp_path, tags):
    def shows(wanted):
        return tags.until("Shown", lambda number: number == wanted)

    site = heaters_on(tmp_path, tags.endpoint, one=heater(1, "s=Beat") | {"faceplate": {"condition": "s=Shown"}})
    async with gateway_on(site, None) as rig:
        await rig.engage(loop="one")
        await tags.nodes["Mode1"].set_writable(False)
        await tags.set("T", 500.0)
        trip = (await rig.tripped("one")).condition.number
        await shows(Condition.LEFT_IN_REMOTE.number)  # ahead of the trip, as in the console
        await tags.nodes["Mode1"].write_value(ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadNoData)))
        await shows(trip)
        await tags.set("Mode1", "RCAS")
        await shows(Condition.LEFT_IN_REMOTE.number)
        await tags.set("Mode1", "CAS")
        await shows(trip)
    warnings = [(event.subject, event.text) for event in rig.events() if event.kind == "warning"]
    assert [subject for subject, _ in warnings] == ["raised", "cleared"]
    assert "still in remote" in warnings[0][1]


async def test_a_start_gives_the_watchdog_its_time_to_shed_what_a_killed_gateway_left(tmp_path, tags):
    block = heater(1, "s=Beat") | {"faceplate": {"condition": "s=Shown"}}
    block["handshake"]["watchdog_s"] = 2
    await tags.set("Mode1", "RCAS")
    async with gateway_on(heaters_on(tmp_path, tags.endpoint, one=block), None) as rig:
        await tags.until("Shown", lambda number: number == Condition.LEFT_IN_REMOTE.number)
    with History(rig.gateway.loaded.state_dir) as history:
        first_at = {stored.event.kind: stored.at for stored in list(history.events(None))[::-1]}
    assert first_at["warning"] - first_at["start"] >= 2
