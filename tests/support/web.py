"""A real gateway, simulator and web server in the test's own event loop, with a caller for each role."""

import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx

from plantgate.core.records import Mode, Phase
from plantgate.service.http import serving
from plantgate.storage.accounts.store import AccountStore
from plantgate_sim.faults import Fault
from support.rigs import Rig, running_rig
from support.waiting import eventually

PASSWORD = "correct horse battery"
NAMES = {"viewer": "vera", "operator": "omar", "engineer": "erin"}
PUMP = "/api/v1/loops/pump"

_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual ones costs every client 20 ms


def client(address, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(
        base_url=address, headers=headers, timeout=30, trust_env=False, **{"verify": _NO_ROOTS} | options
    )


@dataclass
class Web:
    rig: Rig
    address: str
    accounts: AccountStore
    viewer: httpx.AsyncClient
    operator: httpx.AsyncClient
    engineer: httpx.AsyncClient
    anonymous: httpx.AsyncClient

    async def loop(self):
        return (await self.viewer.get(PUMP)).json()

    async def recommendation(self):
        """Put the pump in advisory, far from its target, and return what it recommends."""
        pressure = self.rig.sim.true_values()["pressure"]
        await self.rig.gateway.set_input("pump", "target", 10 if pressure > 22 else 35, "test")
        await self.rig.engage(Mode.ADVISORY)
        await eventually(lambda: self.rig.state().recommendation, "a recommendation")
        return (await self.loop())["recommendation"]

    async def calm(self):
        """As at the start, but for the setpoints: tests that share one rig call this between them."""
        rig = self.rig
        await rig.gateway.stop_all("test")
        for fault in Fault:
            rig.sim.clear_fault(fault)
        for name, loop in rig.gateway.loops.items():
            await eventually(lambda loop=loop: not loop.view.findings and loop.state.phase is Phase.IDLE, "calm")
            if loop.state.trip:
                await rig.gateway.acknowledge(name, "test")


@asynccontextmanager
async def served(folder, edit=None, **options):
    """Each role has a token and a user, named as in NAMES."""
    async with AsyncExitStack() as stack:
        rig = await stack.enter_async_context(running_rig(folder, edit, **options))
        address = await stack.enter_async_context(serving(rig.gateway))
        accounts, callers = AccountStore(rig.gateway.loaded.state_dir), []
        for role, name in NAMES.items():
            accounts.add_user(name, role, PASSWORD)
            callers.append(await stack.enter_async_context(client(address, accounts.add_token(name, role))))
        yield Web(rig, address, accounts, *callers, await stack.enter_async_context(client(address)))
