"""Probes. They need no token."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from plantgate.web.auth import is_local_or_viewer
from plantgate.web.context import Here
from plantgate.web.schemas import Json, Readiness

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=dict[str, str])
async def health() -> Response:
    """The process answers. Point container probes here, so that a dead plant does not take stop-all away."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Readiness, responses={503: {"model": Readiness, "description": "Not ready."}})
async def readiness(here: Here, may_know_why: Annotated[bool, Depends(is_local_or_viewer)]) -> Response:
    """200 once every plant is connected and checked, and its heartbeat was seen to move. Otherwise 503.

    The causes name endpoints and nodes, so beyond loopback `plants` and `loops` are empty without a viewer's token.
    """
    plants = here.gateway.unready
    status = 503 if plants else 200
    if not may_know_why:
        return Json(Readiness(ready=not plants, plants={}, loops={}), status)
    loops = {
        name: " ".join(f"{breach.key}: {breach.cause}." for breach in loop.breaches)
        for name, loop in here.gateway.loops.items()
        if loop.breaches
    }
    return Json(Readiness(ready=not plants, plants=plants, loops=loops), status)
