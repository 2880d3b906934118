"""The service factor of the site and of each loop."""

import math
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from plantgate.web.auth import Viewer
from plantgate.web.context import Context, Here
from plantgate.web.history import Since, Until, span_of
from plantgate.web.schemas import Json, ServiceFactors

router = APIRouter(tags=["history"])

Days = Annotated[float, Query(gt=0, le=3660, description="How far back from `until`, if there is no `since`.")]


@router.get("/service-factor", response_model=ServiceFactors)
async def get_service_factor(
    here: Here, _: Viewer, days: Days = 30, since: Since = None, until: Until = None
) -> Response:
    """Time in control, interventions and lost time by cause: of the site, and of each loop that it had in the range."""
    return await _answer(here, None, days, *span_of(since, until))


@router.get("/loops/{loop}/service-factor", response_model=ServiceFactors)
async def get_loop_service_factor(
    here: Here, _: Viewer, loop: str, days: Days = 30, since: Since = None, until: Until = None
) -> Response:
    """The same for one loop alone, which is then all that `total` sums."""
    here.gateway.loop(loop)
    return await _answer(here, loop, days, *span_of(since, until))


async def _answer(here: Context, loop: str | None, days: float, since: float, until: float) -> Response:
    until = min(until, time.time())
    since = max(0, until - days * 86400 if math.isinf(since) else since)
    if since >= until:
        raise HTTPException(422, "since: the range must begin before it ends, and lie in the past.")
    return await here.bookkeeper.run(lambda: Json(here.service_factors(loop, since, until)))
