import pytest
from msgspec.structs import replace

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Mode
from plantgate.web import present
from plantgate.web.overview import Board, Census
from support.rigs import running_rig
from support.waiting import eventually


async def test_what_lasts_leads_and_the_rest_keep_the_order_of_their_names(tmp_path):
    def edit(site):
        site["loops"]["pump10"] = site["loops"].pop("pump2")

    async with running_rig(tmp_path, edit, pumps=5) as rig:
        await rig.gateway.set_input("pump", "target", 17.5, "ada")  # on target, where the value is highest
        await rig.engage(Mode.ADVISORY, "pump4")
        await rig.engage(Mode.AUTO, "pump5")
        rig.sim.set_fault("bad-sensor", "P105")
        await rig.tripped("pump5")
        await eventually(lambda: rig.state("pump4").recommendation and rig.view().decided.scan.inputs[1] == 17.5)
        rig.gateway.loops["pump3"].view = replace(rig.view("pump3"), early_warning="The plant surprises the policy.")

        census = Board(rig.gateway).census
        assert census.matching("", "all") == ["pump5", "pump3", "pump", "pump4", "pump10"]
        assert census.matching("", "all", "name") == ["pump", "pump3", "pump4", "pump5", "pump10"]
        by_value = census.matching("", "shadow", "value")
        assert by_value.index("pump10") < by_value.index("pump")
        assert census.matching("", "attention") == ["pump5", "pump3", "pump4"]
        assert census.matching("", "trips") == ["pump5"]
        assert census.matching("", "advisory") == census.matching("", "recommendations") == ["pump4"]
        assert census.matching("RIG 10", "shadow") == ["pump10"]


async def test_a_lost_plant_is_told_once_with_the_trips_that_it_caused(tmp_path):
    async with running_rig(tmp_path, pumps=3) as rig:
        views = {name: loop.view for name, loop in rig.gateway.loops.items()}
    lost, other = Finding(Condition.LINK_DOWN, "no answer"), Finding(Condition.TRIP_LIMIT)
    for name, trip in {"pump": lost, "pump2": other, "pump3": lost}.items():
        latest = views[name].latest
        state = replace(latest.state, authority=latest.state.authority.but(trip=trip))
        views[name] = replace(views[name], latest=replace(latest, state=state))

    notices = Census(views, {"rig": lost.message, "far": "Not connected yet."}).notices
    told = [(cause["loops"], cause["message"], list(cause["unready"])) for cause in notices["causes"]]
    assert told == [(["pump", "pump3"], lost.message, ["rig"]), (["pump2"], other.message, [])]
    assert list(notices["unready"]) == ["far"]


@pytest.mark.asyncio(loop_scope="module")
async def test_only_a_fresh_and_readable_handshake_shows_that_the_dcs_has_a_loop(web):
    async def seen(*names):
        return (await web.viewer.get("/api/v1/console/with-dcs")).json() == list(names)

    await eventually(lambda: seen("pump"), "the one with a handshake")
    view = web.rig.view()
    assert not present.seen_with_dcs(view, view.latest.at + 10)
    unread = replace(view.latest, scan=replace(view.latest.scan, in_control=("BadNoCommunication",)))
    assert not present.seen_with_dcs(replace(view, latest=unread), view.latest.at)
    web.rig.sim.set_fault("controller-stopped")
    await eventually(seen, "a stopped controller's values not to count")
    await web.calm()
    await web.rig.engage()
    assert await seen()
