"""A pause that an event cuts short."""

import asyncio
from contextlib import suppress


async def pause(for_s: float | None, *, until: asyncio.Event) -> None:
    """With no time given, only the event ends it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(for_s):  # on Python 3.11, wait_for can swallow a cancellation
            await until.wait()
