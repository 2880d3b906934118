"""All that a route may use, and the means to keep slow work from delaying a scan."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from plantgate.runtime.gateway import Gateway
from plantgate.web.ports import Accounts, OpenPast

Result = TypeVar("Result")


class Worker:
    """One thread with a short queue, so that no number of requests can take more than one core."""

    def __init__(self, name: str, most_waiting: int) -> None:
        self._thread = ThreadPoolExecutor(1, f"plantgate-{name}")
        self._room = most_waiting

    async def run(self, job: Callable[[], Result]) -> Result:
        if not self._room:
            raise HTTPException(429, "The gateway is busy with other requests. Try again.", {"Retry-After": "1"})
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job)
        finally:
            self._room += 1

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


@dataclass
class Context:
    gateway: Gateway
    accounts: Accounts
    past: OpenPast
    reader: Worker = field(default_factory=lambda: Worker("reader", 64))
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def close(self) -> None:
        self.reader.close()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Here = Annotated[Context, Depends(_context)]
