"""The REST API and the console, as one ASGI application."""

import sqlite3
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from plantgate import __version__
from plantgate.runtime.gateway import RefusedError, UnknownError
from plantgate.runtime.journal_reading import DamagedRecordError
from plantgate.web import (
    explanation,
    health,
    history,
    live,
    loops,
    pages,
    plants,
    policies,
    service_factor,
    session,
    site,
    step_tests,
    trials,
    unit,
)
from plantgate.web.context import Context
from plantgate.web.demo import Demo, demo_routers
from plantgate.web.description import REFUSALS
from plantgate.web.metrics.route import metrics_router
from plantgate.web.middleware import Envelope
from plantgate.web.schemas import Json
from plantgate_common.problems import ProblemError

_DESCRIPTION = """\
Each example expects `TOKEN` to hold a token from `plantgate token add`, with the role shown or a higher one: \
viewer, operator, engineer. Every refusal has its reason in `detail`."""
_STATUSES: dict[type[Exception], int] = {
    UnknownError: 404,
    RefusedError: 409,
    DamagedRecordError: 409,
    ProblemError: 409,  # such as a journal that cannot be opened
    sqlite3.DatabaseError: 409,
}


def create_app(context: Context, demo: Demo | None = None) -> FastAPI:
    app = FastAPI(title="plantgate", version=__version__, description=_DESCRIPTION, openapi_url=None)
    app.state.context = context
    api = [
        loops.router,
        unit.router,
        plants.router,
        explanation.router,
        history.router,
        service_factor.router,
        policies.router,
        trials.router,
        step_tests.router,
        site.router,
        session.router,
        live.router,
    ]
    outer = [health.router, metrics_router(context), pages.pages_router(demo=bool(demo))]
    if demo:
        panel, link = demo_routers(demo)
        api, outer = [*api, panel], [*outer, link]
    for router in api:
        app.include_router(router, prefix="/api/v1", responses=REFUSALS)
    for router in outer:
        app.include_router(router)
    app.add_middleware(Envelope)
    app.add_exception_handler(RequestValidationError, _malformed)
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, _refusing(status))
    return app


def _refusing(status: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def refuse(_: Request, error: Exception) -> Response:
        return Json({"detail": str(error)}, status)

    return refuse


async def _malformed(_: Request, error: Exception) -> Response:
    """FastAPI's own reply repeats the input, which may be a password or no valid JSON at all."""
    assert isinstance(error, RequestValidationError)
    faults = []
    for item in error.errors()[:10]:
        place = ".".join(part for part in item["loc"][1:] if isinstance(part, str)) or item["loc"][0]
        faults.append(f"{place.encode(errors='replace').decode():.80}: {item['msg']}.")
    return Json({"detail": " ".join(faults)}, 422)
