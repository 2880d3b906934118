"""Servers that say they are unfit, and standbys that take over."""

import asyncio
from types import SimpleNamespace

import pytest

from plantgate.commissioning.check import live_problems
from plantgate.config.nodes import parse_node
from plantgate.config.rehearsal import rehearsal_of
from plantgate.config.site import PlantSpec
from plantgate.opcua import redundancy
from plantgate.runtime.ports import LinkError
from plantgate.service.site_file import load_site
from plantgate_common.problems import ProblemError
from plantgate_sim.options import NAMESPACE
from support.server_health import set_level, set_state
from support.sites import pump_site, write_site
from support.waiting import eventually
from support.web import served

NODES = [parse_node("s=P101.RemoteSP", NAMESPACE)]


@pytest.fixture
async def pair(simulate, proxy_to, stack, state, monkeypatch):
    """The standby has its namespaces in another order, and a decoy where the first server has the tags."""
    monkeypatch.setattr(redundancy, "POLL_S", 0.02)
    sims = await simulate(), await simulate(shift_namespace=True)
    proxies = [await proxy_to(sim) for sim in sims]
    first, standby = (proxy.endpoint for proxy in proxies)
    spec = PlantSpec(endpoint=first, standby_endpoints=[standby], heartbeat="none", security="none", timeout_s=10)
    plant = redundancy.live_plant("rig", spec, state.parent / "site.toml", state)
    stack.push_async_callback(plant.close)

    async def connect(nodes=NODES):
        await plant.connect(nodes)
        return [server.active for server in plant.servers()].index(True)

    async def set_levels(*levels):
        for sim, level in zip(sims, levels, strict=True):
            await set_level(sim, level)

    return SimpleNamespace(plant=plant, sims=sims, proxies=proxies, connect=connect, set_levels=set_levels)


async def test_an_unfit_server_is_neither_read_nor_written_until_it_is_fit_again(simulate, plant_at):
    sim = await simulate()
    plant = plant_at(sim)
    for state, level, said in [
        ("Test", 255, "state Test"),
        ("Suspended", 255, "state Suspended"),
        ("Running", 1, "ServiceLevel 1"),
        ("Running", 0, "ServiceLevel 0"),
    ]:
        await set_state(sim, "Running")
        await set_level(sim, 2)
        await plant.connect(NODES)
        await set_state(sim, state)
        await set_level(sim, level)
        with pytest.raises(LinkError, match=said):
            await plant.read()
        with pytest.raises(LinkError):
            await plant.write([(0, 41.0)])
        with pytest.raises(LinkError, match=said):
            await plant.connect(NODES)
        assert sim.session_count == bool(level)  # maintenance asks clients to leave
    assert sim.write_count == 0


@pytest.mark.parametrize(("level", "settings"), [(None, {}), (0, {"use_service_level": False})])
async def test_a_server_that_keeps_no_service_level_is_used(level, settings, simulate, plant_at):
    await set_level(sim := await simulate(), level)
    plant = plant_at(sim, **settings)
    await plant.connect(NODES)
    assert await plant.read() == [40]


async def test_the_highest_level_is_chosen_and_the_first_among_equals(pair):
    for levels, chosen in [((255, 255), 0), ((227, 255), 1), ((1, 100), 1), ((None, 150), 0)]:
        await pair.set_levels(*levels)
        assert await pair.connect() == chosen
        await pair.plant.close()
    await pair.set_levels(0, 1)
    with pytest.raises(LinkError, match=r"no server can be used: at .*ServiceLevel 0.*; at .*ServiceLevel 1"):
        await pair.connect()


@pytest.mark.parametrize("node", [NODES[0], parse_node("ns=2;s=P101.RemoteSP")], ids=["nsu", "ns"])
async def test_a_black_hole_fails_over_to_the_standbys_own_namespace_and_stays_there(pair, node):
    assert await pair.connect([node]) == 0
    pair.plant._active.plant._tags.session.channel.timeout_s = 0.3
    pair.proxies[0].black_hole()
    with pytest.raises(LinkError):
        await pair.plant.read()
    with pytest.raises(LinkError, match="not connected"):
        await pair.plant.write([(0, 39.0)])
    async with asyncio.timeout(5):  # the attempt on the first server takes 10 s
        assert await pair.connect([node]) == 1
    assert await pair.plant.write([(0, 41.0)]) == [""]
    assert [(sim.write_count, sim.decoy_write_count) for sim in pair.sims] == [(0, 0), (1, 0)]

    pair.proxies[0].heal()
    pair.proxies[0].cut()
    await eventually(lambda: not pair.plant.servers()[0].failure, "the first server")
    assert await pair.plant.read() == [41]


async def test_a_write_held_up_on_the_way_to_the_old_server_is_void_after_the_failover(pair, monkeypatch):
    monkeypatch.setattr(redundancy, "GRACE_S", 10)
    await pair.connect()
    pair.plant._active.plant._tags.session.channel.timeout_s = 0.3
    pair.proxies[0].hold_write()
    with pytest.raises(LinkError):
        await pair.plant.write([(0, 55.0)])
    assert await pair.connect() == 1
    await pair.proxies[0].release_write()
    assert pair.sims[0].write_count == 0


async def test_a_spare_with_no_data_is_watched_on_one_session_and_takes_over_once_it_has_data(pair):
    await pair.set_levels(255, 1)
    assert await pair.connect() == 0
    await pair.set_levels(1, 255)
    with pytest.raises(LinkError, match="ServiceLevel 1"):
        await pair.plant.read()
    await eventually(lambda: not pair.plant.servers()[1].failure, "the spare")
    assert await pair.connect() == 1
    assert pair.proxies[1].accepted == 2  # the discovery, and the session


async def test_a_degraded_server_gives_way_only_to_a_healthy_one_and_ever_more_slowly(pair, monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(redundancy, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def seconds_until_it_gives_way(*levels):
        await pair.set_levels(*levels)
        await pair.plant._active.plant.check_health()
        await eventually(lambda: tuple(server.service_level for server in pair.plant.servers()) == levels)
        for seconds in range(20):
            try:
                await pair.plant.read()
            except LinkError as error:
                return seconds, "is degraded" in str(error), await pair.connect()
            clock.now += 1
        return None

    await pair.connect()
    assert await seconds_until_it_gives_way(200, 255) is None
    assert await seconds_until_it_gives_way(100, 199) is None
    assert await seconds_until_it_gives_way(100, 255) == (1, True, 1)
    assert await seconds_until_it_gives_way(255, 255) is None
    assert await seconds_until_it_gives_way(255, 100) == (4, True, 0)
    assert await seconds_until_it_gives_way(100, 255) == (16, True, 1)


async def test_check_names_the_standby_that_has_a_problem(simulate, tmp_path):
    first, standby = await simulate(pumps=2), await simulate()
    site = pump_site(first.endpoint, pumps=2)
    site["plants"]["rig"]["standby_endpoints"] = [standby.endpoint]
    loaded = load_site(write_site(tmp_path, site))
    problems = await live_problems(loaded)
    assert problems
    assert all(problem.cause.startswith(f"on {standby.endpoint}, ") for problem in problems)

    await set_level(standby, 1)
    notes = []
    assert await live_problems(loaded, notes.append) == []
    assert "its tags were not checked" in notes[0]


def test_a_rehearsal_has_no_standby(tmp_path):
    site = pump_site()
    site["plants"]["rig"]["standby_endpoints"] = ["opc.tcp://dcs-b"]
    loaded = load_site(write_site(tmp_path, site))
    assert rehearsal_of(loaded.site, loaded.path, 5000).plants["rig"].endpoints == ("opc.tcp://127.0.0.1:5000",)


def test_a_second_writer_is_found_through_the_other_half_of_a_pair(tmp_path):
    site = pump_site("opc.tcp://dcs-a")
    site["plants"]["other"] = site["plants"]["rig"] | {"endpoint": "opc.tcp://dcs-b"}
    site["loops"]["copy"] = site["loops"]["pump"] | {"plant": "other"}
    load_site(write_site(tmp_path, site))
    site["plants"]["rig"]["standby_endpoints"] = ["opc.tcp://dcs-b:4840", "opc.tcp://DCS-A/"]
    with pytest.raises(ProblemError, match="repeats an address"):
        load_site(write_site(tmp_path, site))
    site["plants"]["rig"]["standby_endpoints"].pop()
    with pytest.raises(ProblemError, match=r"writes s=P101\.RemoteSP, as"):
        load_site(write_site(tmp_path, site))


async def test_the_api_the_metrics_and_the_log_name_the_active_server(simulate, tmp_path, caplog):
    caplog.set_level("INFO", "plantgate")
    standby = await simulate()
    async with served(tmp_path, lambda site: site["plants"]["rig"].update(standby_endpoints=[standby.endpoint])) as web:
        await set_level(web.rig.sim, 1)
        await eventually(lambda: f"the active server is {standby.endpoint}" in caplog.text, "the failover")
        (plant,) = (await web.viewer.get("/api/v1/plants")).json()
        metrics = (await web.viewer.get("/metrics")).text
    assert plant["active_endpoint"] == standby.endpoint
    assert [(s["active"], s["service_level"]) for s in plant["servers"]] == [(False, 1), (True, 255)]
    assert "no data" in plant["servers"][0]["failure"]
    assert f'plantgate_server_active{{plant="rig",endpoint="{standby.endpoint}"}} 1' in metrics
    assert f'plantgate_server_up{{plant="rig",endpoint="{web.rig.sim.endpoint}"}} 0' in metrics


async def test_a_standby_takes_up_the_nodes_of_a_reload(pair):
    await pair.connect()
    nodes = [parse_node("s=P101.Heartbeat", NAMESPACE), *NODES]
    assert (await pair.plant.stage(nodes, None)).adopt()
    pair.proxies[0].server_port = None
    pair.proxies[0].cut()
    with pytest.raises(LinkError):
        await pair.plant.read()
    assert await pair.connect(nodes) == 1
    assert await pair.plant.read() == [0, 40]
