"""The link through the faults of a network and a server."""

import asyncio
import logging
import socket
import struct
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from asyncua.server.internal_session import InternalSession

from plantgate.config.nodes import parse_node
from plantgate.opcua import connection as link
from plantgate.opcua.namespace_pins import ties_path
from plantgate.runtime.ports import LinkError
from plantgate_sim.options import NAMESPACE
from support import peer as peers
from support.proxy import WRITE_REQUEST
from support.waiting import eventually

SETPOINT = [parse_node("s=P101.RemoteSP", NAMESPACE)]
PEER_SETPOINT = [parse_node("s=P101.RemoteSP", peers.NAMESPACE)]
SERVICE_FAULT = b"\x01\x00\x8d\x01"
BARE = [parse_node("ns=2;s=P101.RemoteSP")]


def hurry(plant, timeout_s=0.3):
    """A short deadline from here on, so that a busy machine cannot fail the connect that comes first."""
    plant._tags.session.channel.timeout_s = timeout_s


async def expire_sessions(sim):
    for session in list(sim._server._external_sessions.values()):
        await session.close_session()


async def test_a_plant_that_is_down_says_so_and_connects_once_it_is_up(simulate, proxy_to, plant_at):
    sim = await simulate()
    proxy = await proxy_to(SimpleNamespace(port=None))
    plant = plant_at(proxy)
    with pytest.raises(LinkError, match=r"was lost|cannot be reached"):
        await plant.connect(SETPOINT)
    proxy.server_port = sim.port
    await plant.connect(SETPOINT)
    assert await plant.read() == [40]


async def test_a_closed_port_and_a_silent_one_are_told_apart(plant_at):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        plant = plant_at(SimpleNamespace(endpoint=f"opc.tcp://127.0.0.1:{port.getsockname()[1]}"), timeout_s=0.5)
        with pytest.raises(LinkError, match=r"cannot be reached \(Connection refused\)"):
            await plant.connect(SETPOINT)
        port.listen()
        with pytest.raises(LinkError, match=r"did not answer within 0\.5 s"):
            await plant.connect(SETPOINT)


async def test_a_garbled_answer_is_a_link_error_and_asyncua_logs_nothing(simulate, proxy_to, plant_at, caplog):
    caplog.set_level(logging.DEBUG)
    proxy = await proxy_to(await simulate())
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    proxy.rewrite_reply = lambda message: message[:24] + b"\xff" * (len(message) - 24)
    with pytest.raises(LinkError, match="not valid"):
        await plant.read()
    assert not [record for record in caplog.records if record.name.startswith("asyncua")]


async def test_a_write_carries_no_timestamp(simulate, plant_at):
    sim = await simulate(refuse_timestamps=True)
    plant = plant_at(sim)
    await plant.connect(SETPOINT)
    assert await plant.write([(0, 41.5)]) == [""]
    assert sim.read("P101.RemoteSP") == 41.5


async def test_after_a_missed_deadline_nothing_is_sent_until_the_next_connect(simulate, proxy_to, plant_at):
    sim = await simulate()
    proxy = await proxy_to(sim)
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    hurry(plant)
    proxy.reply_delay_s = 1
    with pytest.raises(LinkError, match="did not answer"):
        await plant.read()
    proxy.heal()
    with pytest.raises(LinkError, match="did not answer"):
        await plant.write([(0, 41.0)])
    await plant.connect(SETPOINT)
    assert sim.write_count == 0


async def test_a_write_that_waits_past_its_deadline_never_leaves(simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate())
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    proxy.reply_delay_s, proxy.record = 1, True
    ahead = asyncio.create_task(plant.read())
    await eventually(lambda: proxy.requests, "the read to leave")
    hurry(plant)
    outcomes = await asyncio.gather(ahead, plant.write([(0, 41.0)]), return_exceptions=True)
    assert all(isinstance(outcome, LinkError) for outcome in outcomes)
    assert not [message for message in proxy.requests if message[24:28] == WRITE_REQUEST]


async def test_one_request_is_outstanding_at_a_time(simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate(max_operations=2))
    plant = plant_at(proxy)
    await plant.connect(SETPOINT * 6)
    asked_by_each_reply = []
    proxy.rewrite_reply = lambda message: asked_by_each_reply.append(len(proxy.requests)) or message
    proxy.reply_delay_s, proxy.record = 0.02, True
    await asyncio.gather(plant.read(), plant.describe([0]), plant.write([(place, 40.0) for place in range(6)]))
    assert asked_by_each_reply == list(range(1, len(proxy.requests) + 1))


async def test_the_kernel_is_told_to_give_up_on_a_late_write(simulate, plant_at):
    plant = plant_at(await simulate(), timeout_s=7)
    await plant.connect(SETPOINT)
    connection = plant._tags.session.channel._transport.get_extra_info("socket")
    linger = struct.Struct("HH" if sys.platform == "win32" else "ii")
    on, seconds = linger.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger.size))
    assert (bool(on), seconds) == (True, 0)
    if sys.platform == "linux":
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 7000


@pytest.mark.parametrize("server", ["simulator", "node-opcua"])
async def test_a_held_write_released_after_reconnection_does_not_land(server, request, simulate, proxy_to, plant_at):
    if server == "simulator":
        proxy = await proxy_to(await simulate())
        plant, nodes = plant_at(proxy), SETPOINT
    else:
        proxy = await proxy_to(request.getfixturevalue("peer"))
        plant, nodes = request.getfixturevalue("logged_in")(proxy, security="none"), PEER_SETPOINT
    await plant.connect(nodes)
    hurry(plant)
    proxy.hold_write()
    with pytest.raises(LinkError):
        await plant.write([(0, 55.0)])
    await plant.connect(nodes)
    assert await plant.write([(0, 40.0)]) == [""]
    await proxy.release_write()
    assert await plant.read() == [40]


async def test_20_cuts_leave_one_session_on_the_simulator(simulate, proxy_to, plant_at):
    sim = await simulate(max_sessions=10)
    proxy = await proxy_to(sim)
    plant = plant_at(proxy)
    for _ in range(20):
        await plant.connect(SETPOINT)
        assert sim.session_count == 1
        proxy.cut()
        with pytest.raises(LinkError, match="was lost"):
            await plant.read()
    await plant.connect(SETPOINT)
    await plant.close()
    assert sim.session_count == 0


async def test_20_cuts_leave_no_session_behind_on_node_opcua(peer, proxy_to, logged_in):
    proxy = await proxy_to(peer)
    plant, others = logged_in(proxy), peer.ask()["sessions"]
    for _ in range(20):
        await plant.connect(PEER_SETPOINT)
        assert peer.ask()["sessions"] <= others + 1
        proxy.cut()
    await plant.connect(PEER_SETPOINT)
    await plant.close()
    assert peer.ask()["sessions"] <= others


async def test_a_server_that_hangs_up_on_an_old_session_still_gets_a_new_one(simulate, proxy_to, plant_at):
    def hang_up_on_a_refusal(message):
        if message[24:28] == SERVICE_FAULT:
            proxy.cut()
        return message

    sim = await simulate()
    proxy = await proxy_to(sim)
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    await expire_sessions(sim)
    proxy.rewrite_reply = hang_up_on_a_refusal
    for _ in range(link.RESUME_TRIES):
        with pytest.raises(LinkError, match="was lost"):
            await plant.connect(SETPOINT)
    await plant.connect(SETPOINT)
    assert await plant.read() == [40]


async def test_another_clients_session_is_left_alone_after_a_restart(simulate, proxy_to, plant_at, monkeypatch):
    """asyncua's server numbers its tokens, so the first client of each run gets the same one."""
    before, after = await simulate(), await simulate()
    proxy = await proxy_to(before)
    plant, other = plant_at(proxy), plant_at(after)
    for client in (plant, other):
        monkeypatch.setattr(InternalSession, "_auth_counter", 500)
        await client.connect(SETPOINT)
    proxy.server_port = after.port
    await plant.connect(SETPOINT)
    assert await plant.read() == await other.read() == [40]


async def test_a_cut_does_not_lock_the_gateway_out_of_a_servers_last_session(simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate(max_sessions=1))
    plant = plant_at(proxy)
    await plant.connect(SETPOINT)
    proxy.cut()
    await plant.connect(SETPOINT)
    assert await plant.read() == [40]


async def test_an_answer_that_arrives_while_the_gateway_is_frozen_is_dropped_and_the_pause_named(logged_in):
    plant = logged_in()
    await plant.connect(PEER_SETPOINT)
    hurry(plant, 0.1)
    reading = asyncio.create_task(plant.read())
    await asyncio.sleep(0)
    time.sleep(0.4)  # noqa: ASYNC251 - the freeze
    with pytest.raises(LinkError, match="the gateway was paused or starved"):
        await reading


async def test_a_full_server_says_so(simulate, plant_at):
    sim = await simulate(max_sessions=1)
    await plant_at(sim).connect(SETPOINT)
    with pytest.raises(LinkError, match=r"no session free \(BadTooManySessions\)"):
        await plant_at(sim).connect(SETPOINT)


async def test_the_channel_is_renewed_and_an_idle_session_kept(simulate, plant_at, logged_in, monkeypatch):
    """The simulator closes a channel after 3.75 s and a session after 5 s. node-opcua's channel lasts 3 s."""
    monkeypatch.setattr(link, "SESSION_TIMEOUT_S", 5)
    idle = plant_at(await simulate(), timeout_s=1.6)
    renewed, busy = plant_at(await simulate(channel_lifetime_s=3)), logged_in()
    for plant, nodes in ((idle, SETPOINT), (renewed, SETPOINT), (busy, PEER_SETPOINT)):
        await plant.connect(nodes)
    end = time.monotonic() + 6.5
    while time.monotonic() < end:
        assert await busy.write([(0, 40.0)]) == [""]
        await asyncio.sleep(0.05)
    assert await idle.read() == await renewed.read() == [40]


async def test_an_expired_session_is_a_link_error(simulate, plant_at):
    sim = await simulate()
    plant = plant_at(sim)
    await plant.connect(SETPOINT)
    await expire_sessions(sim)
    with pytest.raises(LinkError):
        await plant.read()
    await plant.connect(SETPOINT)
    assert await plant.read() == [40]


async def test_a_black_hole_delays_no_other_plant_and_no_close(simulate, proxy_to, plant_at):
    sim = await simulate()
    proxy = await proxy_to(sim)
    dark, other = plant_at(proxy), plant_at(sim)
    await dark.connect(SETPOINT)
    await other.connect(SETPOINT)
    proxy.black_hole()
    stuck = asyncio.create_task(dark.read())
    assert await other.read() == [40]
    assert not stuck.done()
    hurry(dark)
    await dark.close()
    with pytest.raises(LinkError):
        await stuck


async def test_a_name_server_that_hangs_delays_no_other_plant(simulate, plant_at, monkeypatch):
    sim, answered, look_up = await simulate(), threading.Event(), socket.getaddrinfo

    def hang_on_one_name(host, *arguments, **options):
        if host != "plc7.invalid":
            return look_up(host, *arguments, **options)
        answered.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang_on_one_name)
    lost = plant_at(SimpleNamespace(endpoint="opc.tcp://plc7.invalid:4840"), timeout_s=0.01)
    other = plant_at(SimpleNamespace(endpoint=f"opc.tcp://localhost:{sim.port}"))
    try:
        async with asyncio.timeout(20):
            for _ in range(33):  # more than the threads that an event loop shares
                with pytest.raises(LinkError) as failure:
                    await lost.connect(SETPOINT)
            await other.connect(SETPOINT)
    finally:
        answered.set()
    assert "was not looked up within 0.01 s" in str(failure.value)
    assert await other.read() == [40]
    with pytest.raises(LinkError, match="is not known"):
        await plant_at(SimpleNamespace(endpoint="opc.tcp://plc7.invalid:4840")).connect(SETPOINT)


@pytest.mark.parametrize("nodes", [SETPOINT, BARE], ids=["nsu", "ns"])
async def test_a_shifted_namespace_is_followed_past_the_decoy(nodes, simulate, proxy_to, plant_at):
    proxy = await proxy_to(await simulate())
    running = plant_at(proxy)
    await running.connect(nodes)
    shifted = await simulate(shift_namespace=True)
    proxy.server_port = shifted.port
    for plant in (running, plant_at(proxy)):  # the second is a gateway that has restarted too
        await plant.connect(nodes)
        assert await plant.write([(0, 41.0)]) == [""]
    assert (shifted.write_count, shifted.decoy_write_count) == (2, 0)


async def test_an_index_tied_to_a_namespace_that_is_gone_is_never_written(simulate, plant_at, state):
    await plant_at(await simulate(shift_namespace=True)).connect(BARE)
    sim = await simulate()
    plant = plant_at(sim)
    (facts,) = await plant.connect(BARE)
    assert "tied to the namespace urn:plantgate:decoy" in facts.cause
    assert "plantgate untie" in facts.remedy
    assert await plant.write([(0, 41.0)]) == await plant.read() == ["BadNodeIdUnknown"]
    assert sim.write_count == 0

    ties_path(state, "rig").unlink()
    assert not (await plant.describe([0]))[0].cause
    assert await plant.read() == [40]


async def test_an_index_at_which_nothing_was_found_is_not_tied(simulate, plant_at, state):
    await plant_at(await simulate()).connect([parse_node("ns=1;s=P101.RemoteSP")])
    assert not ties_path(state, "rig").exists()


async def test_damaged_or_newer_ties_stop_the_link(simulate, plant_at, state):
    plant = plant_at(await simulate())
    await plant.connect(BARE)
    for content, message in (("[", "is damaged"), ('{"format": 2}', "newer plantgate")):
        ties_path(state, "rig").write_text(content)
        with pytest.raises(LinkError, match=message):
            await plant.connect(BARE)
