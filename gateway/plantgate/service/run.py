"""A gateway's life: take the state folder, start, serve, and hand every loop back however it ends."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

from plantgate.config.rules import notes
from plantgate.runtime.gateway import Gateway, LoadedSite
from plantgate.runtime.ports import Clock
from plantgate.service.evidence import journal_evidence
from plantgate.service.reloading import check_credentials, make_plant, make_reloader, reloading_on_sighup
from plantgate.service.upkeep import keeping_up
from plantgate.storage.journal.writer import SqliteJournal
from plantgate.storage.state_dir import exclusive

log = logging.getLogger("plantgate")

_YOUNG_OBJECTS, _OBJECTS_A_LOOP = 50_000, 50  # the second is more than a scan has alive at one time
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@asynccontextmanager
async def opened(loaded: LoadedSite) -> AsyncIterator[Gateway]:
    """A gateway whose loops have their first views. It reaches no plant until `scanning`."""
    check_credentials(loaded)
    state_dir = loaded.state_dir
    with exclusive(state_dir), closing(SqliteJournal(state_dir)) as journal:
        plants = {name: make_plant(loaded, name) for name in loaded.site.plants}
        gateway = Gateway(loaded, plants, journal, journal_evidence(state_dir), Clock())
        await gateway.start()
        for note in notes(loaded.site):
            log.warning("%s", note)
        async with keeping_up(gateway, journal):
            yield gateway


@asynccontextmanager
async def scanning(gateway: Gateway) -> AsyncIterator[asyncio.Task[None]]:
    """The task ends once `gateway.close()` has been called and the loops are handed back. Leaving does both."""
    task = asyncio.create_task(gateway.run())
    try:
        yield task
    finally:
        gateway.close()
        await task


@contextmanager
def on_signals(end: Callable[[], object]) -> Iterator[None]:
    """Call `end` in the event loop on Ctrl-C, SIGTERM or a closed terminal. A second signal cannot cut it short."""
    loop = asyncio.get_running_loop()
    wanted = [number for number in _ENDINGS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(end)) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def run_site(loaded: LoadedSite) -> None:
    from plantgate.service.http import serving

    async with opened(loaded) as gateway:
        reloader = make_reloader(gateway)
        with on_signals(gateway.close):
            async with (
                reloading_on_sighup(reloader, gateway.close),
                serving(gateway, reloader=reloader) as address,
                scanning(gateway) as scans,
            ):
                # A scan's objects die with the scan. At Python's usual threshold the collector walks them, and all
                # that start-up made, several times before that: a third of the CPU at 1,000 loops.
                gc.freeze()
                gc.set_threshold(_YOUNG_OBJECTS + _OBJECTS_A_LOOP * len(gateway.loops))
                log.info("serving %d loop(s) at %s", len(gateway.loops), address)
                await asyncio.wait([scans])
    log.info("stopped")
