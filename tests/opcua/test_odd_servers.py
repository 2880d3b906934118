"""What real servers are reported to do, played by the simulator."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from asyncua import ua
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.ua.ua_binary import uatcp_to_binary

from plantgate.commissioning import check
from plantgate.config.nodes import parse_node
from plantgate.core.records import Written
from plantgate.runtime.ports import LinkError
from plantgate.service.site_file import load_site
from plantgate_sim.options import NAMESPACE, Options
from plantgate_sim.server import Simulator
from plantgate_sim.tags import RigTag
from support.proxy import Proxy
from support.rigs import running_rig
from support.sites import pump_site, write_site
from support.waiting import eventually

NODES = [parse_node("s=P101.RemoteSP", NAMESPACE)]


class OldMilo(Proxy):
    """It lists its offers only at /discovery, and opens sessions only at its base path."""

    async def _pass_requests(self, connection, reader):
        hello = await reader.readexactly(8)
        hello += await reader.readexactly(int.from_bytes(hello[4:], "little") - 8)
        connection.server.write(hello)
        wrong = (
            b"\x01\x00\xcd\x01" if hello.endswith(b"/discovery") else b"\x01\x00\xac\x01"
        )  # CreateSession, GetEndpoints
        while message := await reader.read(65536):
            if message[24:28] == wrong or not hello.endswith((b"/milo", b"/milo/discovery")):
                refusal = ua.ErrorMessage(ua.StatusCode(ua.StatusCodes.BadSecurityChecksFailed), "")
                connection.client.write(uatcp_to_binary(ua.MessageType.Error, refusal))
                break
            connection.server.write(message)
        connection.server.close()


def edit_offers(monkeypatch, edit):
    async def edited(*arguments, original=InternalServer.get_endpoints, **options):
        return edit(await original(*arguments, **options))

    monkeypatch.setattr(InternalServer, "get_endpoints", edited)


async def test_a_server_with_a_path_for_discovery_connects_at_either_address(simulate, stack, plant_at, monkeypatch):
    milo = await stack.enter_async_context(OldMilo((await simulate()).port))
    urls = ("opc.tcp://its-own-name:1/milo/discovery", "opc.tcp://its-own-name:1/milo")
    edit_offers(monkeypatch, lambda offers: [replace(offers[0], EndpointUrl=url) for url in urls])
    for path in ("/milo", "/milo/discovery"):
        plant = plant_at(SimpleNamespace(endpoint=milo.endpoint + path))
        await plant.connect(NODES)
        assert await plant.read() == [40]
    with pytest.raises(LinkError, match="refused an unsecured channel") as failure:
        await plant_at(SimpleNamespace(endpoint=milo.endpoint + "/other")).connect(NODES)
    assert "certificate" not in str(failure.value)


async def test_a_login_that_only_the_second_offer_takes_is_found(simulate, plant_at, monkeypatch):
    by_name = [ua.UserTokenPolicy("name", ua.UserTokenType.UserName)]
    edit_offers(monkeypatch, lambda offers: [replace(offers[0], UserIdentityTokens=by_name), *offers])
    plant = plant_at(await simulate())
    await plant.connect(NODES)
    assert await plant.read() == [40]


@pytest.mark.parametrize(("message_size", "chunks"), [(16384, 0), (0, 2)], ids=["bytes", "chunks"])
async def test_1000_tags_with_long_ids_pass_a_16_kb_message_limit(message_size, chunks, stack, proxy_to, plant_at):
    def acknowledge(message):
        limits = ua.Acknowledge(0, 8192, 65535, message_size, chunks)
        return uatcp_to_binary(ua.MessageType.Acknowledge, limits) if message.startswith(b"ACK") else message

    values = {f"Area{number // 25}.{number}".ljust(50, "x"): 0.0 for number in range(1000)}
    tags = [
        RigTag(name, "Double", lambda name=name: values[name], lambda value, name=name: values.update({name: value}))
        for name in values
    ]
    proxy = await proxy_to(await stack.enter_async_context(Simulator(Options(), tags=tags)))
    proxy.rewrite_reply, proxy.record = acknowledge, True
    plant = plant_at(proxy)
    facts = await plant.connect([parse_node(f"s={name}", NAMESPACE) for name in values])
    assert all(fact.writable for fact in facts)
    assert await plant.write([(place, float(place)) for place in range(1000)]) == [""] * 1000
    assert await plant.read() == list(range(1000))
    sizes = [0]
    for chunk in proxy.requests:
        sizes[-1] += len(chunk)
        sizes += [0] * (chunk[3:4] == b"F")
    assert 12_000 < max(sizes) <= 16384


@pytest.mark.parametrize("status", ["GoodCompletesAsynchronously", "GoodClamped"])
async def test_the_commit_tag_follows_only_a_setpoint_that_has_landed(status, tmp_path, monkeypatch):
    def with_commit(site):
        site["loops"]["pump"]["handshake"]["commit"] = "s=P101.Commit"

    async with running_rig(tmp_path, with_commit, commit=True) as rig:
        nodes, on_the_way, overtaken = rig.sim._server.nodes, [], []

        def write(item, apply=nodes.write):
            if item.NodeId.Identifier == "P101.Commit":
                overtaken.extend(on_the_way)
            if item.NodeId.Identifier != "P101.RemoteSP" or item.Value.Value.Value == 40:
                return apply(item)
            on_the_way.append(item)
            if status == "GoodCompletesAsynchronously":
                asyncio.get_running_loop().call_later(0.1, lambda: apply(on_the_way.pop()))
            return ua.StatusCode(getattr(ua.StatusCodes, status))

        monkeypatch.setattr(nodes, "write", write)
        await rig.engage()
        if status == "GoodClamped":
            await eventually(lambda: rig.gateway.loops["pump"].tally.writes[Written.UNCOMMITTED], "a withheld commit")
        else:
            await eventually(lambda: rig.sim.read("P101.WorkingSP") != 40, "a committed move")
        assert not overtaken


async def test_check_waits_for_first_values_and_names_a_status_that_stays(simulate, tmp_path, monkeypatch):
    sim, good_at = await simulate(), time.monotonic() + 3600

    async def read(session, parameters):
        results = await real_read(session, parameters)
        waiting = ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData))
        late = [item.NodeId.NamespaceIndex and item.AttributeId == 13 for item in parameters.NodesToRead]
        return [waiting if tag and time.monotonic() < good_at else r for tag, r in zip(late, results, strict=True)]

    real_read = InternalSession.read
    monkeypatch.setattr(InternalSession, "read", read)
    site = pump_site(sim.endpoint)
    site["plants"]["rig"]["stale_after_s"] = 0.5
    loaded = load_site(write_site(tmp_path, site))
    with monkeypatch.context() as impatient:
        impatient.setattr(check, "FIRST_VALUES_S", 0)
        problems = await check.live_problems(loaded)
    assert problems[0].cause == "node s=DCS.Heartbeat reads BadWaitingForInitialData"
    assert len(problems) > 1
    assert all("subscribed" in problem.remedy and "instrument" not in problem.remedy for problem in problems)

    site["plants"]["rig"]["stale_after_s"] = 1.2
    loaded, good_at = load_site(write_site(tmp_path, site)), time.monotonic() + 1.5
    assert await check.live_problems(loaded) == []
