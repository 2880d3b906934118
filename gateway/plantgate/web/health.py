"""Probes. They need no token."""

from fastapi import APIRouter, Response

from plantgate.web.context import Here
from plantgate.web.schemas import Json, Readiness

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=dict[str, str])
async def health() -> Response:
    """The process answers. Point container probes here, so that a dead plant does not take stop-all away."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Readiness, responses={503: {"model": Readiness}})
async def readiness(here: Here) -> Response:
    """200 once every plant is connected and checked, and its heartbeat was seen to move. Otherwise 503."""
    plants = here.gateway.unready
    loops = {
        name: " ".join(f"{breach.key}: {breach.cause}." for breach in loop.breaches)
        for name, loop in here.gateway.loops.items()
        if loop.breaches
    }
    return Json(Readiness(ready=not plants, plants=plants, loops=loops), 503 if plants else 200)
