import asyncio
import math
from contextlib import asynccontextmanager

import pytest
from asyncua import Client, ua

from plantgate_sim.options import NAMESPACE, Options, SimulatorError
from plantgate_sim.server import Simulator
from support.waiting import eventually

FLOAT, INT16, BOOLEAN = ua.VariantType.Float, ua.VariantType.Int16, ua.VariantType.Boolean


@asynccontextmanager
async def connected(user=None, **settings):
    async with Simulator(Options(**settings)) as sim:
        client = Client(sim.endpoint, timeout=30, watchdog_intervall=60)
        if user:
            client.set_user(user)
            client.set_password("anything")
        async with client:
            yield sim, client


def node_id(tag, index=2):
    return ua.NodeId(tag, index)


async def read(client, *tags, index=2):
    return await client.uaclient.read_attributes([node_id(tag, index) for tag in tags], ua.AttributeIds.Value)


async def write(client, *items, index=2):
    node_ids = [node_id(tag, index) for tag, _, _ in items]
    values = [ua.DataValue(ua.Variant(value, kind)) for _, value, kind in items]
    return [status.name for status in await client.uaclient.write_attributes(node_ids, values)]


async def test_a_client_engages_moves_the_pump_and_is_shed_when_it_falls_silent():
    async with connected(noise=False, time_scale=50, watchdog_s=1) as (sim, client):

        async def beat_until(condition):
            async def beat():
                await write(client, ("P101.Heartbeat", sim.read("P101.Heartbeat") + 1, INT16))
                return condition([item.Value.Value for item in await read(client, "P101.InControl", "PT101.PV")])

            await eventually(beat)

        await write(client, ("P101.Request", True, BOOLEAN))
        await beat_until(lambda values: values[0])
        await write(client, ("P101.RemoteSP", 50, FLOAT))
        await beat_until(lambda values: abs(values[1] - 28.1) < 0.01)
        await eventually(lambda: sim.handshake.shed_alarm, "the shed")
        assert [item.Value.Value for item in await read(client, "P101.Request", "P101.InControl")] == [False, False]


async def test_wrong_writes_are_refused_even_for_admin_and_all_are_counted():
    async with connected(user="admin") as (sim, client):
        cases = [
            ("P101.RemoteSP", 41, FLOAT, "Good"),
            ("P101.RemoteSP", 42, ua.VariantType.Double, "BadTypeMismatch"),
            ("P101.RemoteSP", [43], FLOAT, "BadTypeMismatch"),
            ("P101.Heartbeat", 1, ua.VariantType.Int32, "BadTypeMismatch"),
            ("P101.WorkingSP", 44, FLOAT, "BadNotWritable"),
            ("P101.InControl", True, BOOLEAN, "BadNotWritable"),
            ("P101.Permit", False, BOOLEAN, "BadNotWritable"),
            ("PIC101.SP", math.inf, FLOAT, "BadOutOfRange"),
        ]
        assert await write(client, *(case[:3] for case in cases)) == [case[3] for case in cases]
        assert await write(client, ("Sim.Fault.write-refused", True, BOOLEAN)) == ["Good"]
        assert await write(client, ("P101.RemoteSP", 45, FLOAT), ("Nothing", 1, FLOAT)) == [
            "BadUserAccessDenied",
            "BadNodeIdUnknown",
        ]
        with pytest.raises(ua.uaerrors.BadUserAccessDenied):
            await client.delete_nodes([client.get_node(node_id("PT101.PV"))])

        assert [(each.tag, each.value, each.status) for each in sim.writes[:8]] == [(t, v, s) for t, v, _, s in cases]
        counts = await read(client, "P101.RemoteSP", "Sim.WriteCount", "Sim.SetpointWriteCount")
        assert [item.Value.Value for item in counts] == [41, 10, 4]


async def test_a_sensor_has_its_unit_shows_its_faults_and_can_be_subscribed_to():
    async with connected() as (sim, client):
        assert await client.get_namespace_index(NAMESPACE) == 2
        sensor = await client.nodes.objects.get_child(["2:PT101", "2:PV"])
        units = await (await sensor.get_child("0:EngineeringUnits")).read_value()
        assert (units.DisplayName.Text, units.UnitId) == ("kPa", 0x4B5041)
        assert await sensor.read_data_type_as_variant_type() == FLOAT
        assert await sensor.get_user_access_level() == {ua.AccessLevel.CurrentRead}

        for fault, status in [("bad-sensor", "BadSensorFailure"), ("uncertain-sensor", "UncertainSensorNotAccurate")]:
            sim.set_fault(fault)
            assert (await read(client, "PT101.PV"))[0].StatusCode.name == status
            sim.clear_fault(fault)

        seen = []

        class Handler:
            def datachange_notification(self, node, value, data):
                seen.append(value)

        await (await client.create_subscription(20, Handler())).subscribe_data_change(sensor)
        await eventually(lambda: len(set(seen)) > 2, "noise")
        sim.set_fault("nan-sensor")
        await eventually(lambda: math.isnan(seen[-1]), "NaN")
        assert (await read(client, "PT101.PV"))[0].StatusCode.is_good()


async def test_an_awkward_server_refuses_timestamps_and_large_requests_and_hides_a_decoy():
    async with connected(refuse_timestamps=True, max_operations=3, shift_namespace=True) as (sim, client):
        assert await client.get_namespace_index(NAMESPACE) == sim.namespace_index == 3
        assert await write(client, ("P101.RemoteSP", 55, FLOAT), index=2) == ["Good"]
        assert (sim.write_count, sim.decoy_write_count, sim.read("P101.RemoteSP")) == (0, 1, 40)

        with pytest.raises(ua.uaerrors.BadWriteNotSupported):
            await client.get_node(node_id("P101.RemoteSP", 3)).write_value(41.0, FLOAT)

        assert [await client.get_node(limit).read_value() for limit in ("i=11705", "i=11707")] == [3, 3]
        assert len(await read(client, *["PT101.PV"] * 3, index=3)) == 3
        with pytest.raises(ua.uaerrors.BadTooManyOperations):
            await read(client, *["PT101.PV"] * 4, index=3)
        with pytest.raises(ua.uaerrors.BadTooManyOperations):
            await write(client, *[("P101.RemoteSP", 42, FLOAT)] * 4, index=3)
        assert (sim.write_count, sim.read("P101.RemoteSP")) == (5, 40)


@asynccontextmanager
async def bare_channel(sim):
    """A client that runs no task of its own, so that it neither renews its channel nor closes its session."""
    client = Client(sim.endpoint, timeout=30)
    await client.connect_socket()
    try:
        await client.send_hello()
        await client.open_secure_channel()
        yield client
    finally:
        client.disconnect_socket()


async def create_session(client):
    params = ua.CreateSessionParameters(RequestedSessionTimeout=60_000, ClientNonce=bytes(32))
    return await client.uaclient.create_session(params)


async def activate_session(client):
    await client.uaclient.activate_session(ua.ActivateSessionParameters(UserIdentityToken=ua.AnonymousIdentityToken()))


async def test_a_lost_session_keeps_its_place_and_obeys_only_its_newest_channel():
    async with Simulator(Options(max_sessions=1)) as sim:
        async with bare_channel(sim) as old, bare_channel(sim) as new:
            await create_session(old)  # never activated, so it gives way to the next
            session = await create_session(old)
            await activate_session(old)
            new.uaclient.protocol.authentication_token = session.AuthenticationToken
            await activate_session(new)
            with pytest.raises(ua.uaerrors.BadSecureChannelIdInvalid):
                await write(old, ("P101.RemoteSP", 50, FLOAT))
            assert await write(new, ("P101.RemoteSP", 41, FLOAT)) == ["Good"]
        async with bare_channel(sim) as third:
            with pytest.raises(ua.uaerrors.BadTooManySessions):
                await create_session(third)
        assert (sim.session_count, sim.write_count) == (1, 1)


async def test_a_channel_that_is_not_renewed_is_closed():
    async with Simulator(Options(channel_lifetime_s=0.8)) as sim, bare_channel(sim) as client:
        assert client.secure_channel_timeout == 800
        transport = client.uaclient.protocol.transport
        await eventually(transport.is_closing, "the channel to expire")


async def test_a_port_in_use_is_one_line_and_leaves_nothing_running():
    async with Simulator() as sim:
        before = asyncio.all_tasks()
        with pytest.raises(SimulatorError, match=rf"^cannot listen on 127.0.0.1:{sim.port} \(.*\)\. Stop"):
            await Simulator(Options(port=sim.port)).__aenter__()
        assert asyncio.all_tasks() == before
