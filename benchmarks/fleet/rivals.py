"""What plantgate is measured against. Each reads and writes the same tags as the gateway, and checks nothing.

    python rivals.py script|floor ENDPOINT LOOPS [PKI_FOLDER]

For each number on standard input it runs that many ticks, one a second, and prints the CPU seconds of each.
"""

import asyncio
import json
import logging
import os
import sys
import time

from asyncua import Client, ua

NAMESPACE = "urn:plantgate:peer"
READS = ("PT{}.PV", "PIC{}.SP", "P{}.WorkingSP", "P{}.InControl", "P{}.Heartbeat")
WRITES = ("P{}.RemoteSP", "P{}.Heartbeat")


def setpoints(pressure, target, working, beat):
    speed = min(60, max(15, working + 0.6 * (target - pressure)))
    return ua.DataValue(ua.Variant(speed, ua.VariantType.Float)), ua.DataValue(ua.Variant(beat, ua.VariantType.Int16))


def script(client, plant_heartbeat, loops):
    """As people write it by hand: one call for each tag."""

    async def tick(beat):
        await plant_heartbeat.read_value()
        for reads, writes in loops:
            pressure, target, working, *_ = [await node.read_value() for node in reads]
            for node, value in zip(writes, setpoints(pressure, target, working, beat), strict=True):
                await node.write_value(value)

    return tick


def floor(client, plant_heartbeat, loops):
    """One read and one write. The read request is built once and asks for no timestamps, as the gateway's does."""
    session, value = client.uaclient.session, ua.AttributeIds.Value
    nodes = [node for reads, _ in loops for node in reads] + [plant_heartbeat]
    wanted = [ua.ReadValueId(NodeId=node.nodeid, AttributeId=value) for node in nodes]
    request = ua.ReadParameters(NodesToRead=wanted, TimestampsToReturn=ua.TimestampsToReturn.Neither)

    async def tick(beat):
        read = [result.Value.Value for result in await session.read(request)]
        written = [
            ua.WriteValue(NodeId=node.nodeid, AttributeId=value, Value=data)
            for at, (_, writes) in enumerate(loops)
            for node, data in zip(writes, setpoints(*read[at * len(READS) : at * len(READS) + 3], beat), strict=True)
        ]
        await session.write(ua.WriteParameters(NodesToWrite=written))

    return tick


async def main(kind, endpoint, count, pki=None):
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    client = Client(endpoint, timeout=30, watchdog_intervall=3600)
    if pki:
        client.application_uri = os.environ["RIVAL_URI"]
        client.set_user(os.environ["RIVAL_USER"])
        client.set_password(os.environ["PEER_PASSWORD"])
        await client.set_security_string(f"Basic256Sha256,SignAndEncrypt,{pki}")
    async with client:
        index = await client.get_namespace_index(NAMESPACE)

        def node(name):
            return client.get_node(ua.NodeId(name, index))

        loops = [
            tuple([node(name.format(number)) for name in names] for names in (READS, WRITES))
            for number in range(101, 101 + int(count))
        ]
        tick = {"script": script, "floor": floor}[kind](client, node("DCS.Heartbeat"), loops)
        while line := await asyncio.to_thread(sys.stdin.readline):
            costs = []
            for beat in range(int(line)):
                due, before = time.monotonic() + 1, time.process_time()
                await tick(beat)
                await asyncio.sleep(due - time.monotonic())
                costs.append(time.process_time() - before)
            print(json.dumps(costs), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
