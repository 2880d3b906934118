"""The simulator as an OPC UA server.

async with Simulator(Options(noise=False, time_scale=20)) as sim:
    ...  # connect to sim.endpoint
    sim.set_fault("bad-sensor")
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from asyncua import ua
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from asyncua.server.server import Server

from plantgate_common.simulator_identity import SIMULATOR_URI
from plantgate_sim.blocks.block import Block
from plantgate_sim.faults import Fault
from plantgate_sim.nodes import Write
from plantgate_sim.options import NAMESPACE, Options, Security, SimulatorError
from plantgate_sim.rig import Rig, Unit
from plantgate_sim.rig_tag import RigTag, WriteRefusedError
from plantgate_sim.security import CERTIFICATE_FILE, KEY_FILE, Doorkeeper
from plantgate_sim.strict import Listener, StrictServer
from plantgate_sim.tags import CONTROL_PREFIX, SET_PREFIX, Address, rig_tags

SCAN_S = 0.02
DECOY_NAMESPACE = "urn:plantgate:decoy"

_ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]

_log = logging.getLogger(__name__)


class Simulator:
    """Serves while it is entered. Where a method takes `unit` ("P102"), leaving it out means every unit."""

    port: int
    namespace_index: int
    _server: StrictServer
    _scanning: asyncio.Task[None]

    def __init__(
        self,
        options: Options | None = None,
        rig: Rig | None = None,
        tags: Iterable[RigTag] | None = None,
        nodes: Mapping[Address, RigTag] | None = None,
    ) -> None:
        """`tags` are served under their names, and `nodes` under ids of their own. Left out: a bundled plant."""
        self.options = options or Options()
        self.rig, self._nodes = rig or Rig(self.options), nodes or {}
        self._decoy = Rig(self.options) if self.options.shift_namespace else None
        self._tags = {tag.name: tag for tag in (*(tags or rig_tags(self.rig, self.options)), *self._counters())}
        self._cleanup = AsyncExitStack()

    @property
    def endpoint(self) -> str:
        return endpoint_url(self.options.host, self.port)

    @property
    def unit(self) -> Unit:
        """The first unit. The others are in `rig.units`."""
        return next(iter(self.rig.units.values()))

    @property
    def handshake(self) -> Block:
        """The first unit's: `in_control`, `request`, `shed_alarm`, `grants`, `sheds` and so on."""
        return self.unit.handshake

    @property
    def writes(self) -> list[Write]:
        """The latest writes by clients, oldest first, refused ones too. Writes to `Sim.` tags are left out."""
        return list(self._server.nodes.writes.latest)

    @property
    def write_count(self) -> int:
        return self._server.nodes.writes.count

    @property
    def decoy_write_count(self) -> int:
        return self._server.nodes.decoy_writes.count

    @property
    def session_count(self) -> int:
        return self._server.session_count

    @property
    def settable(self) -> list[str]:
        """The loads and targets that `set_value` takes."""
        return [name.removeprefix(SET_PREFIX) for name in self._tags if name.startswith(SET_PREFIX)]

    def true_values(self) -> dict[str, float]:
        """The first unit's inputs, with no noise and no fault."""
        return self.unit.process.true_values()

    def read(self, tag: str) -> Any:
        return self._tags[tag].read()

    def set(self, tag: str, value: float | bool) -> None:
        """Set a target, an operator's limit or any tag that a client may write. It is not counted as a write."""
        write = self._tags.get(CONTROL_PREFIX + tag, self._tags[tag]).write
        if write is None:
            raise SimulatorError(f"{tag} is the DCS's own", "Set a target, a limit, the permit or a fault.")
        try:
            write(value)
        except WriteRefusedError as refusal:
            raise SimulatorError(f"{tag} refuses {value} ({refusal})", "Give a value in its range.") from None

    def set_fault(self, fault: Fault | str, unit: str | None = None) -> None:
        self.set(switch_tag(f"Fault.{Fault(fault)}", unit), True)

    def clear_fault(self, fault: Fault | str, unit: str | None = None) -> None:
        self.set(switch_tag(f"Fault.{Fault(fault)}", unit), False)

    def set_permit(self, on: bool, unit: str | None = None) -> None:
        self.set(switch_tag("Permit", unit), on)

    def set_remote(self, on: bool, unit: str | None = None) -> None:
        self.set(switch_tag("Remote", unit), on)

    def set_gain(self, gain: float, unit: str | None = None) -> None:
        self.set(switch_tag("Gain", unit), gain)

    def set_value(self, name: str, value: float) -> None:
        self.set(SET_PREFIX + name, value)

    async def serve_until(self, stop: asyncio.Event) -> None:
        """Return when `stop` is set, or as soon as the DCS fails. Leaving the block then raises the failure."""
        self._scanning.add_done_callback(lambda _: stop.set())
        await stop.wait()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            server = await self._build()
            await self._server.start()
            cleanup.push_async_callback(self._server.stop)
            cleanup.push_async_callback((await self._listen(server)).stop)
            self._scanning = asyncio.create_task(self._scan_forever(), name="simulated DCS")
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._cleanup:
            self._scanning.cancel()
            with suppress(asyncio.CancelledError):
                await self._scanning

    def _counters(self) -> Iterator[RigTag]:
        yield RigTag(f"{CONTROL_PREFIX}WriteCount", "UInt32", lambda: self.write_count)
        yield RigTag(f"{CONTROL_PREFIX}SetpointWriteCount", "UInt32", lambda: self._server.nodes.writes.setpoint_count)
        yield RigTag(f"{CONTROL_PREFIX}DecoyWriteCount", "UInt32", lambda: self.decoy_write_count)
        yield RigTag(f"{CONTROL_PREFIX}SessionCount", "UInt32", lambda: self.session_count)

    async def _build(self) -> Server:
        if self.options.security:
            server = await self._secured_server(self.options.security)
        else:
            self._server = StrictServer(self.options, None)
            server = Server(self._server)
            server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
            server.set_identity_tokens([ua.AnonymousIdentityToken])
        server.name, server.manufacturer_name, server.product_uri = "plantgate simulator", "plantgate", NAMESPACE
        server.application_type = ua.ApplicationType.Server
        server.set_endpoint(endpoint_url(self.options.host, self.options.port))
        await server.init()
        await server.set_application_uri(SIMULATOR_URI)
        if self._decoy:
            index = await server.register_namespace(DECOY_NAMESPACE)
            self._server.nodes.add(index, rig_tags(self._decoy, self.options), decoy=True)
        await self._add_own_nodes(server)
        self.namespace_index = await server.register_namespace(NAMESPACE)
        self._server.nodes.add(self.namespace_index, self._tags.values())
        await server._setup_server_nodes()
        if not self.options.security:  # a name is accepted, but no endpoint invites a password in the clear
            server.set_identity_tokens([ua.AnonymousIdentityToken, ua.UserNameIdentityToken])
        return server

    async def _add_own_nodes(self, server: Server) -> None:
        """Each index that an id names exists first, so that no URI can take its place."""
        uris = await server.get_namespace_array()
        highest = max((space for space, _, _ in self._nodes if isinstance(space, int)), default=0)
        uris += [f"{NAMESPACE}:{index}" for index in range(len(uris), highest + 1)]
        uris += dict.fromkeys(space for space, _, _ in self._nodes if isinstance(space, str) and space not in uris)
        await server.nodes.namespace_array.write_value(uris)
        for (space, kind, name), tag in self._nodes.items():
            self._server.nodes.add_at(uris.index(space) if isinstance(space, str) else space or 0, kind, name, tag)

    async def _secured_server(self, security: Security) -> Server:
        remedy = f"Check the folder. With neither {CERTIFICATE_FILE} nor {KEY_FILE} in it, a new pair is made."
        try:
            doorkeeper = Doorkeeper(security)
            self._server = StrictServer(self.options, doorkeeper)
            server = Server(self._server)
            await server.load_certificate(doorkeeper.certificate, "der")
            await server.load_private_key(doorkeeper.key, format="pem")
        except OSError as error:
            raise SimulatorError(f"cannot use {error.filename} ({error.strerror})", remedy) from None
        except ValueError:
            raise SimulatorError(f"{security.folder} holds no usable certificate and key", remedy) from None
        server.set_security_policy(_ENCRYPTED)
        server.set_identity_tokens([ua.UserNameIdentityToken, ua.X509IdentityToken])
        checks = CertificateValidatorOptions.TIME_RANGE | CertificateValidatorOptions.URI
        server.set_certificate_validator(CertificateValidator(checks))
        return server

    async def _listen(self, server: Server) -> Listener:
        host, port = self.options.host, self.options.port
        listener = Listener(self._server, host, port, server.limits)
        listener.set_policies(server._policies)
        try:
            await listener.start()
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            remedy = "Stop the program that has this port, or choose another --port or --host."
            raise SimulatorError(f"cannot listen on {host}:{port} ({cause})", remedy) from None
        self.port = listener.port
        return listener

    async def _scan_forever(self) -> None:
        handshakes = {name: unit.handshake for name, unit in self.rig.units.items()}
        reported = dict.fromkeys(handshakes, False)
        last_s = time.monotonic()
        while True:
            await asyncio.sleep(SCAN_S)
            now_s = time.monotonic()
            self.rig.scan(now_s - last_s)
            if self._decoy:
                self._decoy.scan(now_s - last_s)
            last_s = now_s
            await self._server.nodes.refresh(list(self._server.nodes.watched))
            for name, handshake in handshakes.items():
                if handshake.in_control != reported[name]:
                    reported[name] = handshake.in_control
                    _log.info("%s: %s", name, _describe(handshake))


def endpoint_url(host: str, port: int) -> str:
    return f"opc.tcp://[{host}]:{port}" if ":" in host else f"opc.tcp://{host}:{port}"


def switch_tag(switch: str, unit: str | None) -> str:
    return f"{CONTROL_PREFIX}{unit}.{switch}" if unit else CONTROL_PREFIX + switch


def _describe(handshake: Block) -> str:
    if handshake.in_control:
        return "the DCS follows the remote setpoint"
    return f"shed, because {handshake.last_shed}" if handshake.shed_alarm else "the DCS has the loop back"
