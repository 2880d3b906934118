"""All that a route may use, and the means to keep slow work from delaying a scan."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from plantgate.runtime.gateway import Gateway
from plantgate.runtime.reload.reloader import Reloader
from plantgate.web.overview import Board
from plantgate.web.ports import (
    AccountsPort,
    BenefitJson,
    BenefitPage,
    OpenPast,
    Scorecard,
    ServiceFactorsOf,
    SessionsPort,
    TrendsPort,
)
from plantgate.web.throttle import LoginThrottle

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
    reloader: Reloader
    accounts: AccountsPort
    sessions: SessionsPort
    past: OpenPast
    trends: TrendsPort
    scorecard: Scorecard
    benefit: BenefitJson
    benefit_page: BenefitPage
    service_factors: ServiceFactorsOf
    port: int
    demo: bool = False
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    https_expires_at: float = math.nan
    reader: Worker = field(default_factory=lambda: Worker("reader", 64))
    scorer: Worker = field(default_factory=lambda: Worker("scorer", 4))
    bookkeeper: Worker = field(default_factory=lambda: Worker("bookkeeper", 16))
    hasher: Worker = field(default_factory=lambda: Worker("hasher", 32))
    logins: LoginThrottle = field(default_factory=LoginThrottle)
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)
    streams: Counter[str] = field(default_factory=Counter)  # held open, by the caller's secret

    @cached_property
    def board(self) -> Board:
        return Board(self.gateway)

    @property
    def cookie(self) -> str:
        """Browsers share cookies between the ports of a host, and a host may run several gateways."""
        return f"plantgate_{self.port}"

    def close(self) -> None:
        for worker in (self.reader, self.scorer, self.bookkeeper, self.hasher):
            worker.close()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Here = Annotated[Context, Depends(_context)]
