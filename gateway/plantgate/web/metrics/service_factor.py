"""The service factor of the last day. It is worked out on a thread, and scrapes share the newest result."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence

from plantgate.web.context import Context
from plantgate.web.metrics.loops import ScrapedLoop
from plantgate.web.metrics.text import Samples, gauge, label
from plantgate.web.schemas import ServiceFactor, ServiceFactors

log = logging.getLogger("plantgate")

WINDOW_S = 86400
_WAIT_S = 2.0  # of a scrape, which then goes on with the result before
_RESTS, _LONGEST_REST_S = 200, 300  # it is kept for so many times the CPU time that it took


class LastDay:
    def __init__(self, here: Context) -> None:
        self._here, self._stale_at = here, -math.inf
        self._task: asyncio.Task[None] | None = None
        self._figures: ServiceFactors | None = None

    async def figures(self) -> ServiceFactors | None:
        if time.monotonic() >= self._stale_at:
            self._stale_at, self._task = math.inf, asyncio.create_task(self._refresh())
            await asyncio.wait([self._task], timeout=_WAIT_S)
        return self._figures

    async def _refresh(self) -> None:
        def work() -> tuple[ServiceFactors, float]:
            started, now = time.thread_time(), time.time()
            figures = self._here.service_factors(None, now - WINDOW_S, now)
            return figures, min(_LONGEST_REST_S, _RESTS * (time.thread_time() - started))

        try:
            self._figures, rest_s = await self._here.bookkeeper.run(work)
        except Exception as error:  # the other metrics are what will tell of a damaged journal
            log.warning("metrics: the service factor cannot be worked out (%s)", error)
            self._figures, rest_s = None, _LONGEST_REST_S
        self._stale_at = time.monotonic() + rest_s


def service_families(loops: Sequence[ScrapedLoop], figures: ServiceFactors | None) -> Iterator[str]:
    by_name = figures["loops"] if figures else {}
    found = [(labels, own) for labels, view, _ in loops if (own := by_name.get(view.latest.setup.name))]
    yield from gauge(
        "plantgate_service_factor_ratio",
        "Of the last day's time in which the loop could have been in control, the share in which it was.",
        ((labels, own["service_factor"]) for labels, own in found if own["service_factor"] is not None),
    )
    yield from gauge(
        "plantgate_service_seconds",
        "The loop's time in the last day: all, possible, in_control, and of that free and fallback.",
        (sample for labels, own in found for sample in _times(labels, own)),
    )
    yield from gauge(
        "plantgate_service_interventions",
        "Times in the last day that people took loops from the gateway. One Stop all counts once.",
        ((label("kind", kind), n) for kind, n in (figures["total"]["interventions"].items() if figures else ())),
    )
    lost: dict[str, float] = {"gateway_down": 0} if figures else {}
    lost |= {each["cause"]: each["seconds"] for each in (figures["total"]["lost"] if figures else ())}
    yield from gauge(
        "plantgate_service_lost_seconds",
        "The time that all loops together lost in the last day.",
        ((label("cause", cause), seconds) for cause, seconds in lost.items()),
    )


def _times(labels: str, own: ServiceFactor) -> Samples:
    in_control_s = own["in_control_s"]
    times = {"all": own["all_s"], "possible": own["possible_s"], "in_control": in_control_s}
    times["fallback"] = in_control_s * (own["fallback_share"] or 0)
    if own["free_share"] is not None or not in_control_s:
        times["free"] = in_control_s * (own["free_share"] or 0)
    return ((f"{labels},{label('time', name)}", seconds) for name, seconds in times.items())
