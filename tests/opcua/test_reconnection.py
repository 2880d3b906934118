"""A link that comes back while the DCS's watchdog is still running."""

import asyncio
import time

import pytest

from plantgate.config.nodes import parse_node
from plantgate.runtime.link import retry_delay_s
from plantgate.runtime.ports import LinkError
from plantgate_sim.options import NAMESPACE
from support import peer as peers
from support.proxy import Proxy
from support.rigs import gateway_on
from support.sites import pump_site, write_site
from support.waiting import eventually

SETPOINT = [parse_node("s=P101.RemoteSP", NAMESPACE)]


async def test_the_requests_of_a_reconnection_do_not_grow_with_the_plant(peer, proxy_to, logged_in):
    proxy = await proxy_to(peer)
    plant, nodes = logged_in(proxy), [parse_node("s=PT101.PV", peers.NAMESPACE)] * 100
    first = await plant.connect(nodes)
    proxy.cut()
    proxy.record = True
    again = await plant.connect(nodes)
    assert len([message for message in proxy.requests if message.startswith(b"MSG")]) == 10
    assert again == [facts._replace(remembered=True) for facts in first]
    assert await plant.describe([0]) == first[:1]


async def test_nothing_is_remembered_of_a_server_that_has_restarted(simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate())
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    proxy.server_port = (await simulate()).port
    assert not (await plant.connect(SETPOINT))[0].remembered


async def test_a_gateway_asks_again_about_what_it_remembered(simulate, tmp_path):
    sim = await simulate()
    async with Proxy(sim.port) as proxy, gateway_on(write_site(tmp_path, pump_site(proxy.endpoint)), sim) as rig:
        link = rig.gateway.scanners["rig"].link
        proxy.cut()
        await eventually(lambda: all(facts.remembered for facts in link.facts), "the reconnection")
        await eventually(lambda: not any(facts.remembered for facts in link.facts), "the nodes to be described")


async def test_a_pause_that_ends_just_before_the_deadline_is_not_blamed_on_the_network(simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate())
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    plant._tags.session.channel.timeout_s, proxy.reply_delay_s = 0.6, 0.3
    reading = asyncio.create_task(plant.read())
    await asyncio.sleep(0)
    time.sleep(0.5)  # noqa: ASYNC251 - the pause
    with pytest.raises(LinkError, match="the gateway was paused") as failure:
        await reading
    assert "network" not in str(failure.value)


def test_retries_are_quick_for_ten_seconds_and_then_spare_the_server():
    assert [retry_delay_s(outage_s) for outage_s in (0, 9.9, 10, 3600)] == [0.1, 0.1, 1, 3]
