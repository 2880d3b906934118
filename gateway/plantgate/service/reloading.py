"""A gateway's reloader, and the SIGHUP that asks for it."""

import asyncio
import logging
import math
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from plantgate.opcua.credentials import credential_problems
from plantgate.opcua.redundancy import live_plant
from plantgate.runtime.gateway import Gateway, LoadedSite, RefusedError
from plantgate.runtime.ports import Plant
from plantgate.runtime.reload.reloader import FollowUp, Reloader
from plantgate.runtime.waiting import pause
from plantgate_common.problems import ProblemError

log = logging.getLogger("plantgate")

_LOOK_S = 0.5  # between looks at the terminal
_TOGETHER_S = 2  # a signal this near to the terminal's end is the terminal's


def make_plant(loaded: LoadedSite, name: str) -> Plant:
    return live_plant(name, loaded.site.plants[name], loaded.path, loaded.state_dir)


def check_credentials(loaded: LoadedSite) -> FollowUp:
    plants = loaded.site.plants.items()
    if problems := [found for name, spec in plants for found in credential_problems(name, spec, loaded.path)]:
        raise ProblemError(*problems)
    return FollowUp()


def make_reloader(gateway: Gateway) -> Reloader:
    reloader = Reloader(gateway, make_plant)
    reloader.followers.append(check_credentials)
    return reloader


@asynccontextmanager
async def reloading_on_sighup(reloader: Reloader, end: Callable[[], object]) -> AsyncIterator[None]:
    """A closing terminal sends SIGHUP too. That calls `end`, or under nohup does nothing: nobody asked for a reload."""
    if not (number := getattr(signal, "SIGHUP", None)):
        yield
        return
    loop, hangup = asyncio.get_running_loop(), asyncio.Event()
    before = signal.signal(number, lambda *_: loop.call_soon_threadsafe(hangup.set))
    task = asyncio.create_task(_answer_hangups(hangup, reloader, None if before == signal.SIG_IGN else end))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        signal.signal(number, before)


async def _answer_hangups(hangup: asyncio.Event, reloader: Reloader, end: Callable[[], object] | None) -> None:
    attached, lost_at = _has_terminal(), -math.inf
    while True:
        await pause(_LOOK_S if attached else None, until=hangup)
        if heard := hangup.is_set():
            if _has_terminal():
                await asyncio.sleep(2 * _LOOK_S)  # a shell passes the signal on before its terminal has gone
            hangup.clear()
        if attached and not _has_terminal():
            attached, lost_at = False, time.monotonic()
        if not heard:
            continue
        if time.monotonic() - lost_at > _TOGETHER_S:
            try:
                with suppress(ProblemError, RefusedError):  # it has logged them
                    await reloader.reload("SIGHUP")
            except Exception:
                log.exception("the reload failed")
        else:
            log.info("its terminal has closed, and the gateway %s", "ends" if end else "carries on")
            if end:
                end()


def _has_terminal() -> bool:
    if sys.platform == "win32":
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
