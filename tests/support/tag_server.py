"""An OPC UA server that only holds tags, with no logic of its own, and a site of heaters on it."""

import tomllib
from contextlib import asynccontextmanager

import tomli_w
from asyncua import Server, ua
from asyncua.server.internal_server import InternalServer

from plantgate_sim.strict import StrictServer
from support.heated_tank import PI, SITE, write_site
from support.machine import free_port
from support.waiting import eventually

INTERVAL_S = 0.1


class _QuickToStart(InternalServer):
    load_standard_address_space = StrictServer.load_standard_address_space


class Tags:
    def __init__(self, endpoint, nodes, server):
        self.endpoint, self.nodes, self.server = endpoint, nodes, server

    async def get(self, name):
        return await self.nodes[name].read_value()

    async def set(self, name, value):
        await self.nodes[name].write_value(_variant(value))

    async def until(self, name, holds):
        """The tag's value, once `holds` is true of it."""

        async def seen():
            return [value] if holds(value := await self.get(name)) else []

        return (await eventually(seen, f"a change in {name}"))[0]


def _variant(value):
    return ua.Variant(value, ua.VariantType.Int16) if type(value) is int else ua.Variant(value)


@asynccontextmanager
async def tag_server(**values):
    """Whole numbers are Int16."""
    endpoint, server, nodes = f"opc.tcp://127.0.0.1:{free_port()}", Server(_QuickToStart()), {}
    await server.init()
    server.set_endpoint(endpoint)
    space = await server.register_namespace("urn:works")
    for name, value in values.items():
        nodes[name] = await server.nodes.objects.add_variable(ua.NodeId(name, space), name, _variant(value))
        await nodes[name].set_writable()
    async with server:
        yield Tags(endpoint, nodes, server)


def heaters_on(folder, endpoint, **loops):
    """Each loop is the heated tank's, with these keys changed. `valve` changes keys of its output."""
    site = tomllib.loads(SITE)
    site["plants"]["dcs"] |= {"endpoint": endpoint, "security": "none", "scan_s": 0.05, "timeout_s": 5}
    site["plants"]["dcs"]["policy_deadline_s"] = 2
    heater = site["loops"].pop("heater") | {"interval_s": INTERVAL_S, "max_hold_s": 20, "readback_wait_s": 5}
    for name, keys in loops.items():
        site["loops"][name] = heater | keys
        site["loops"][name]["outputs"] = {"valve": heater["outputs"]["valve"] | site["loops"][name].pop("valve", {})}
    return write_site(folder, tomli_w.dumps(site), PI.replace("interval_s = 5", f"interval_s = {INTERVAL_S}"))
