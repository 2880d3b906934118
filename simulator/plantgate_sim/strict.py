"""asyncua's server, made to behave as a PLC's does.

As it comes, it enforces none of the limits that it advertises, forgets a session the moment its socket closes, never
lets a channel expire, and opens a session on an unencrypted channel that it did not offer. It has no hooks for these,
so this module overrides its internals. That is why pyproject.toml pins asyncua's minor version.
"""

import asyncio
from collections.abc import Sized
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.common.connection import SecureConnection, TransportLimits
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User
from asyncua.crypto.security_policies import SecurityPolicyNone
from asyncua.server.binary_server_asyncio import BinaryServer, OPCUAProtocol
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes

from plantgate_sim.nodes import Nodes
from plantgate_sim.options import Options
from plantgate_sim.security import Doorkeeper, OpenDoor

# Of the standard's 6,000 nodes, these parts hold the base types, the Server object, analog items and units.
_STANDARD_PARTS = (1, 2, 3, 10)
_CREATE = ObjectIds.CreateSessionRequest_Encoding_DefaultBinary
_ACTIVATE = ObjectIds.ActivateSessionRequest_Encoding_DefaultBinary


class StrictServer(InternalServer):
    def __init__(self, options: Options, doorkeeper: Doorkeeper | None) -> None:
        super().__init__(doorkeeper or OpenDoor())
        self.options = options
        self.doorkeeper = doorkeeper
        self.nodes = Nodes(self, options)

    @property
    def session_count(self) -> int:
        return len(self._external_sessions)

    async def load_standard_address_space(self, shelf_file: Path | None = None) -> None:
        """Load only what a PLC would hold, which takes a quarter of the time."""
        gathered = _Gathered()
        for part in _STANDARD_PARTS:
            module = import_module(f"asyncua.server.standard_address_space.standard_address_space_services_{part}")
            getattr(module, f"create_standard_address_space_Services_{part}")(gathered)
        # A node may come before its parent, so it gets a second try. What is still left belongs to other parts.
        postponed = list(self.node_mgt_service.try_add_nodes(gathered.nodes, check=False))
        list(self.node_mgt_service.try_add_nodes(postponed, check=False))
        list(self.node_mgt_service.try_add_references(gathered.references))

    async def setup_nodes(self) -> None:
        await super().setup_nodes()
        limit = ua.DataValue(ua.Variant(self.options.max_operations, ua.VariantType.UInt32))
        for service in ("Read", "Write", "Browse"):
            node = getattr(ObjectIds, f"Server_ServerCapabilities_OperationLimits_MaxNodesPer{service}")
            await self.write_attribute_value(ua.NodeId(node), limit)

    def create_session(self, name: str, user: User | None = None, external: bool = False) -> InternalSession:
        if self.session_count >= self.options.max_sessions:
            raise ServiceError(StatusCodes.BadTooManySessions)
        return _StrictSession(self, self.aspace, self.subscription_service, name, user or User(), external)

    async def stop(self) -> None:
        if clock := self.time_task:  # asyncua would wait up to a second for it to wake
            self.time_task = None
            clock.cancel()
            with suppress(asyncio.CancelledError):
                await clock
        for session in list(self._external_sessions.values()):
            await session.close_session()
        await super().stop()


class _Gathered:
    def __init__(self) -> None:
        self.nodes: list[ua.AddNodesItem] = []
        self.references: list[ua.AddReferencesItem] = []
        self.add_nodes, self.add_references = self.nodes.extend, self.references.extend


class _StrictSession(InternalSession):
    iserver: StrictServer
    channel: "_Processor | None" = None

    async def read(self, params: ua.ReadParameters) -> list[ua.DataValue]:
        self._check_size(params.NodesToRead)
        await self.iserver.nodes.refresh(item.NodeId for item in params.NodesToRead)
        return await super().read(params)

    async def write(self, params: ua.WriteParameters) -> list[ua.StatusCode]:
        try:
            self._check_size(params.NodesToWrite)
        except ServiceError:
            for item in params.NodesToWrite:
                self.iserver.nodes.record(item, "BadTooManyOperations")
            raise
        return [self.iserver.nodes.write(item) for item in params.NodesToWrite]

    async def browse(self, params: ua.BrowseParameters) -> list[ua.BrowseResult]:
        self._check_size(params.NodesToBrowse)
        return await super().browse(params)

    async def create_monitored_items(
        self, params: ua.CreateMonitoredItemsParameters
    ) -> list[ua.MonitoredItemCreateResult]:
        node_ids = {item.ItemToMonitor.NodeId for item in params.ItemsToCreate}
        await self.iserver.nodes.refresh(node_ids)
        self.iserver.nodes.watched |= {node_id for node_id in node_ids if node_id in self.aspace}
        return await super().create_monitored_items(params)

    def _check_size(self, operations: Sized) -> None:
        if len(operations) > self.iserver.options.max_operations:
            raise ServiceError(StatusCodes.BadTooManyOperations)


class _Channel(SecureConnection):
    """A secure channel that ends when its token is not renewed in time."""

    def __init__(self, limits: TransportLimits, transport: asyncio.BaseTransport) -> None:
        super().__init__(SecurityPolicyNone(), limits)  # type: ignore[no-untyped-call]
        self._transport = transport
        self.expiry: asyncio.TimerHandle | None = None

    def open(self, params: Any, server: StrictServer) -> ua.OpenSecureChannelResult:
        longest_ms = round(server.options.channel_lifetime_s * 1000)
        params.RequestedLifetime = min(params.RequestedLifetime or longest_ms, longest_ms)
        if self.expiry:
            self.expiry.cancel()
        # OPC UA Part 4 grants a quarter of the lifetime as grace.
        self.expiry = asyncio.get_running_loop().call_later(params.RequestedLifetime / 800, self._transport.close)
        return super().open(params, server)


class _Processor(UaProcessor):
    """One connection. A session outlives it until the session times out, and obeys only its newest channel."""

    iserver: StrictServer
    session: _StrictSession | None
    _connection: _Channel

    def __init__(self, server: StrictServer, transport: asyncio.BaseTransport, limits: TransportLimits) -> None:
        super().__init__(server, transport, limits)
        self._connection = _Channel(self._limits, transport)

    async def _process_message(self, typeid: ua.NodeId, requesthdr: Any, seqhdr: Any, body: Any) -> Any:
        opens_session = typeid.NamespaceIndex == 0 and typeid.Identifier in (_CREATE, _ACTIVATE)
        if opens_session:
            self._check_client()
            if typeid.Identifier == _CREATE and self.session and not self.session.is_activated():
                await self.session.close_session()  # it has no timeout yet, and would hold its place for ever
        elif self.session and self.session.channel is not self:
            raise ServiceError(StatusCodes.BadSecureChannelIdInvalid)
        keep_open = await super()._process_message(typeid, requesthdr, seqhdr, body)  # type: ignore[no-untyped-call]
        if opens_session and self.session:
            self.session.channel = self
        return keep_open

    def _check_client(self) -> None:
        """Judge the certificate that secures the channel: the one in the request proves nothing."""
        if doorkeeper := self.iserver.doorkeeper:
            policy = self._connection.security_policy
            if policy.Mode != ua.MessageSecurityMode.SignAndEncrypt:
                raise ServiceError(StatusCodes.BadSecurityPolicyRejected)
            if not policy.peer_certificate or not doorkeeper.trusts_client(policy.peer_certificate):
                raise ServiceError(StatusCodes.BadCertificateUntrusted)

    def _should_close_session_on_transport_loss(self) -> bool:
        return self.session is not None and not self.session.is_activated()

    async def close(self) -> None:
        if self._connection.expiry:
            self._connection.expiry.cancel()
        await super().close()  # type: ignore[no-untyped-call]


class _Protocol(OPCUAProtocol):
    iserver: StrictServer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.processor:
            self.processor = _Processor(self.iserver, transport, self.limits)
            self.processor.set_policies(self.policies)  # type: ignore[no-untyped-call]


class Listener(BinaryServer):
    def _make_protocol(self) -> OPCUAProtocol:
        return _Protocol(self.iserver, self._policies, self.clients, self.closing_tasks, self.limits)

    async def stop(self) -> None:
        if self._server:
            self._server.close()
        while self.iserver.asyncio_transports:
            for transport in self.iserver.asyncio_transports:
                transport.abort()  # close() would wait for a client that has stopped reading
            await asyncio.sleep(0)
        await self._close_tasks()
        await super().stop()
