"""Serve a gateway over HTTP, in the event loop that runs it."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import uvicorn

from plantgate.runtime.gateway import Gateway, LoadedSite
from plantgate.runtime.reload.reloader import FollowUp, Reloader
from plantgate.service.connections import PARTING_S, Server
from plantgate.service.evidence import benefit_json, benefit_page, scorecard_json
from plantgate.service.https import Https, load_https
from plantgate.service.reloading import make_reloader
from plantgate.service.service_factor import LiveServiceFactor
from plantgate.storage.accounts.logins import Sessions
from plantgate.storage.accounts.store import LiveAccounts
from plantgate.storage.trends.store import Trends
from plantgate.web.app import create_app
from plantgate.web.context import Context
from plantgate.web.demo import Demo
from plantgate_common.problems import Problem, ProblemError


@asynccontextmanager
async def serving(gateway: Gateway, demo: Demo | None = None, reloader: Reloader | None = None) -> AsyncIterator[str]:
    """Yields the address, such as "http://127.0.0.1:8080"."""
    loaded, reloader = gateway.loaded, reloader or make_reloader(gateway)
    https = load_https(loaded)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(loaded))
        context = await stack.enter_async_context(
            _context(gateway, reloader, listener.getsockname()[1], demo=bool(demo))
        )
        config = uvicorn.Config(
            create_app(context, demo),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2 * PARTING_S,
        )
        server = Server(config, listener)
        if https:
            _use_https(https, server, context)
        task = asyncio.create_task(server.serve())
        try:
            await server.listening.wait()
            host = loaded.site.service.listen.rpartition(":")[0]
            yield f"{'https' if https else 'http'}://{host}:{context.port}"
        finally:
            server.should_exit = True
            context.closing.set()
            await task


def _use_https(https: Https, server: Server, context: Context) -> None:
    """Each reload reads the certificate again. Connections that are open keep the one that they began with."""

    def use(fresh: Https) -> None:
        nonlocal https
        https, server.tls, context.https_expires_at = fresh, fresh.tls, fresh.expires_at

    def renew(loaded: LoadedSite) -> FollowUp:
        if not (fresh := load_https(loaded)):
            return FollowUp()
        return FollowUp(partial(use, fresh), ("the HTTPS certificate is new",) if fresh.pem != https.pem else ())

    use(https)
    context.reloader.followers.append(renew)


@asynccontextmanager
async def _context(gateway: Gateway, reloader: Reloader, port: int, *, demo: bool) -> AsyncIterator[Context]:
    state_dir = gateway.loaded.state_dir
    accounts = LiveAccounts(state_dir)
    sessions, trends = Sessions(state_dir, accounts), Trends(state_dir, gateway.loaded.site)
    gateway.listen(trends.record)
    reloader.followers.append(lambda loaded: FollowUp(partial(trends.expect, loaded.site)))
    past, scorecard = gateway.journal.history, partial(scorecard_json, state_dir)
    benefit = partial(benefit_json, state_dir), partial(benefit_page, state_dir)
    figures = (scorecard, *benefit, LiveServiceFactor(past))
    context = Context(gateway, reloader, accounts, sessions, past, trends, *figures, port, demo)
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
        listener = socket.create_server((service.host, service.port), family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        cause = f"cannot listen on {service.listen} ({why.lower()})"
        remedy = "Stop the program that uses this port, or choose another address."
        raise ProblemError(Problem(str(loaded.path), "service.listen", cause, remedy)) from None
    # Connections inherit this. Without it a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
