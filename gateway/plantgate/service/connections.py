"""uvicorn's server, with its connections accepted, counted and ended here so that a stop can always get in."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import uvicorn

from plantgate.web.auth import KNOWN_CALLER

log = logging.getLogger("plantgate")

MAX_CONNECTIONS = 500  # the journal and the plants' links need file handles too
MAX_BURST = 200  # so many more may wait out their grace
PARTING_S = 1  # for replies that are under way
_GRACE_S = 2  # for a new connection to show who it is


class _Connection(NamedTuple):
    accepted_at: float
    protocol: Any
    opening: asyncio.Task[None]  # the TLS handshake, during which uvicorn knows nothing of it

    @property
    def serves_a_known_caller(self) -> bool:
        cycle = self.protocol.cycle
        return bool(cycle and not cycle.response_complete and KNOWN_CALLER in cycle.scope)

    def drop(self) -> None:
        self.opening.cancel()
        if self.protocol.transport:
            self.protocol.transport.abort()


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self.tls: ssl.SSLContext | None = None  # for the next connection
        self._listener = listener
        self._open: dict[socket.socket, _Connection] = {}  # oldest first

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Stock uvicorn raises SIGTERM again once it has stopped, which would skip the hand-back."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup([])
            self._listener.setblocking(False)
            self._accepting = asyncio.create_task(self._accept())
        finally:
            self.listening.set()

    async def on_tick(self, counter: int) -> bool:
        self._make_room()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A browser that has stopped reading would otherwise hold its connection open for ever."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        for connection in self._open.values():
            connection.opening.cancel()
        cut_off = asyncio.get_running_loop().call_later(PARTING_S, self._drop_all)
        try:
            await super().shutdown([self._listener])
        finally:
            cut_off.cancel()

    async def _accept(self) -> None:
        """asyncio's own server hides unfinished handshakes, and on Windows stops listening after one failed accept."""
        failing = False
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError as error:  # the caller has gone already, or there is no handle free
                if not failing:
                    log.warning("cannot accept a web connection (%s). Check the limit on open files", error)
                failing = True
                await asyncio.sleep(0.01)
                continue
            failing = False
            protocol_class: Any = self.config.http_protocol_class
            protocol = protocol_class(config=self.config, server_state=self.server_state, app_state={})
            opening = asyncio.create_task(self._hand_over(client, protocol))
            self._open[client] = _Connection(time.monotonic(), protocol, opening)
            await asyncio.sleep(0)  # a scan that is due goes first
            self._make_room()

    async def _hand_over(self, client: socket.socket, protocol: asyncio.Protocol) -> None:
        with suppress(OSError):  # a failed handshake has closed its socket
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, client, ssl=self.tls)

    def _make_room(self) -> None:
        """uvicorn's own limit refuses the newcomer, who may bring a stop. This one drops idlers and strangers."""
        self._open = {client: connection for client, connection in self._open.items() if client.fileno() != -1}
        for limit, grace_s in ((MAX_CONNECTIONS, _GRACE_S), (MAX_CONNECTIONS + MAX_BURST, 0)):
            before = time.monotonic() - grace_s
            spare = (
                key for key, old in self._open.items() if old.accepted_at <= before and not old.serves_a_known_caller
            )
            for client in list(islice(spare, max(0, len(self._open) - limit))):
                self._open.pop(client).drop()

    def _drop_all(self) -> None:
        for connection in self._open.values():
            connection.drop()
