import shutil
from contextlib import AsyncExitStack

import pytest

from plantgate.config.site import PlantSpec
from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.plant import OpcUaPlant
from plantgate.opcua.trust import TrustList
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator
from support.peer import PASSWORD, USER, Peer
from support.proxy import Proxy


@pytest.fixture(scope="session")
def first_state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    load_identity(folder)
    return folder


@pytest.fixture
def state(tmp_path, first_state):
    """A state folder with the gateway's certificate, which the peer trusts."""
    return shutil.copytree(first_state, tmp_path / "state")


@pytest.fixture(scope="session")
def peer(tmp_path_factory, first_state):
    """node-opcua, as tight as a small PLC."""
    policies = "None,Basic256Sha256,Aes128_Sha256_RsaOaep,Aes256_Sha256_RsaPss"
    limits = {"max_operations": 10, "max_sessions": 10, "channel_lifetime_s": 3}
    with Peer(tmp_path_factory.mktemp("peer"), user=USER, policies=policies, oddities=True, **limits) as peer:
        peer.ask(trust=certificate_path(first_state))
        yield peer


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def simulate(stack):
    return lambda **options: stack.enter_async_context(Simulator(Options(noise=False, **options)))


@pytest.fixture
def proxy_to(stack):
    return lambda server: stack.enter_async_context(Proxy(server.port))


@pytest.fixture
def plant_at(stack, state, monkeypatch):
    monkeypatch.setenv("PLC_PASSWORD", PASSWORD)

    def make(server, **settings):
        usual = {"endpoint": server.endpoint, "heartbeat": "none", "security": "none", "timeout_s": 10}
        plant = OpcUaPlant("rig", PlantSpec(**usual | settings), state.parent / "site.toml", state)
        stack.push_async_callback(plant.close)
        return plant

    return make


@pytest.fixture
def logged_in(plant_at, peer, state):
    """A plant that trusts the peer and logs in to it by name, through `via` if that is given."""

    def make(via=peer, **settings):
        TrustList(state).pin(via.endpoint, peer.certificate)
        return plant_at(via, **{"security": "best", "user": USER, "password_env": "PLC_PASSWORD"} | settings)

    return make
