"""The console's files and the API reference. Nothing loads from anywhere but the gateway."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from plantgate import charts
from plantgate.web.auth import Viewer
from plantgate.web.context import Here
from plantgate.web.description import Schema, describe, site_examples
from plantgate.web.schemas import Json

FOLDER = Path(__file__).parent / "console"

# Not from `mimetypes`: on Windows the registry may call a script plain text, and a browser then refuses it.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def pages_router(*, demo: bool) -> APIRouter:
    router, describing = APIRouter(include_in_schema=False), asyncio.Lock()
    files = charts.FILES | {file.name: file for file in FOLDER.iterdir() if demo or file.stem != "demo"}
    contents = {name: (file.read_bytes(), _TYPES[file.suffix]) for name, file in files.items() if file.suffix in _TYPES}

    def page(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404)
        content, media_type = contents[name]
        return Response(content, media_type=media_type)

    @router.get("/")
    async def console() -> Response:
        return page("index.html")

    @router.get("/docs")
    async def reference() -> Response:
        return page("reference.html")

    async def described(request: Request) -> Schema:
        async with describing:
            known: Schema | None = request.app.openapi_schema
            return known or await asyncio.to_thread(describe, request.app)

    @router.get("/openapi.json")
    async def description(request: Request) -> Response:
        return Json(await described(request))

    @router.get("/docs/examples")
    async def examples(here: Here, _: Viewer, request: Request) -> Response:
        return Json(site_examples(await described(request), [loop.view for loop in here.gateway.loops.values()]))

    @router.get("/console/{name}")
    async def console_file(name: str) -> Response:
        return page(name)

    return router
