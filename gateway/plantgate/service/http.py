"""Serve a gateway over HTTP, in the event loop that runs it."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import uvicorn

from plantgate.runtime.gateway import Gateway, LoadedSite
from plantgate.service.evidence import scorecard_json
from plantgate.storage.accounts.logins import Sessions
from plantgate.storage.accounts.store import LiveAccounts
from plantgate.storage.journal.reader import History
from plantgate.storage.trends.store import Trends
from plantgate.web.app import create_app
from plantgate.web.auth import KNOWN_CALLER
from plantgate.web.context import Context
from plantgate.web.demo import Demo
from plantgate_common.problems import Problem, ProblemError

MAX_CONNECTIONS = 500  # the journal and the plants' links need file handles too
_GRACE_S = 2  # for a new connection to show who it is
_PARTING_S = 1  # for replies that are under way


class _Server(uvicorn.Server):
    """Stock uvicorn raises SIGTERM again once it has stopped, which would skip the hand-back."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self._first_seen: dict[Any, float] = {}  # by connection, oldest first

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
        finally:
            self.listening.set()

    async def on_tick(self, counter: int) -> bool:
        """uvicorn's own limit refuses the newcomer, who may bring a stop. This one drops idlers and strangers."""
        now, connections = time.monotonic(), self.server_state.connections
        known = {connection: at for connection, at in self._first_seen.items() if connection in connections}
        self._first_seen = known | dict.fromkeys(connections - known.keys(), now)
        spare = (old for old, at in known.items() if now - at > _GRACE_S and not _serves_a_known_caller(old))
        for connection in islice(spare, max(0, len(connections) - MAX_CONNECTIONS)):
            connection.transport.abort()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A browser that has stopped reading would otherwise hold its connection open for ever."""
        cut_off = asyncio.get_running_loop().call_later(_PARTING_S, self._drop_connections)
        try:
            await super().shutdown(sockets)
        finally:
            cut_off.cancel()

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _serves_a_known_caller(connection: Any) -> bool:
    cycle = connection.cycle
    return bool(cycle and not cycle.response_complete and KNOWN_CALLER in cycle.scope)


@asynccontextmanager
async def serving(gateway: Gateway, demo: Demo | None = None) -> AsyncIterator[str]:
    """Yields the address, such as "http://127.0.0.1:8080"."""
    loaded = gateway.loaded
    certificate, key = _tls_files(loaded)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(loaded))
        context = await stack.enter_async_context(_context(gateway, listener.getsockname()[1], demo=bool(demo)))
        config = uvicorn.Config(
            create_app(context, demo),
            ssl_certfile=certificate,
            ssl_keyfile=key,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2 * _PARTING_S,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            await server.listening.wait()
            host = loaded.site.service.listen.rpartition(":")[0]
            yield f"{'https' if certificate else 'http'}://{host}:{context.port}"
        finally:
            server.should_exit = context.closing = True
            await task


@asynccontextmanager
async def _context(gateway: Gateway, port: int, *, demo: bool) -> AsyncIterator[Context]:
    state_dir = gateway.loaded.state_dir
    accounts = LiveAccounts(state_dir)
    sessions, trends = Sessions(state_dir, accounts), Trends(state_dir, gateway.loaded.site)
    gateway.listen(trends.record)
    past, scorecard = partial(History, state_dir), partial(scorecard_json, state_dir)
    context = Context(gateway, accounts, sessions, past, trends, scorecard, port, demo)
    try:
        yield context
    finally:
        context.close()
        sessions.close()
        await asyncio.wrap_future(trends.close())


def _listen(loaded: LoadedSite) -> socket.socket:
    service = loaded.site.service
    family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
    try:
        listener = socket.create_server((service.host, service.port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        cause = f"cannot listen on {service.listen} ({why.lower()})"
        remedy = "Stop the program that uses this port, or choose another address."
        raise ProblemError(Problem(str(loaded.path), "service.listen", cause, remedy)) from None
    # Connections inherit this. Without it a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _tls_files(loaded: LoadedSite) -> tuple[str, str] | tuple[None, None]:
    service = loaded.site.service
    if not (service.tls_certificate and service.tls_key):
        return None, None
    certificate, key = (str(loaded.path.parent / name) for name in (service.tls_certificate, service.tls_key))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        why = "they are not a matching pair" if isinstance(error, ssl.SSLError) else str(error.strerror).lower()
        cause = f"cannot use {service.tls_certificate} with {service.tls_key} ({why})"
        remedy = "Give a PEM certificate and its PEM key, with no passphrase."
        raise ProblemError(Problem(str(loaded.path), "service.tls_certificate", cause, remedy)) from None
    return certificate, key
