"""The console's files and the API reference. Nothing loads from anywhere but the gateway."""

import asyncio
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse

from plantgate.web.auth import Viewer
from plantgate.web.schemas import Json

FOLDER = Path(__file__).parent / "console"

# Not from `mimetypes`: on Windows the registry may call a script plain text, and a browser then refuses it.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@cache
def _style_stand_ins(bundle: Path) -> bytes:
    """Plotly adds an inline style sheet for its maps, which the content policy forbids, unless its id is taken."""
    ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', bundle.read_bytes())
    return b"".join(b'<template id="%s"></template>' % found for found in ids)


def pages_router(*, demo: bool) -> APIRouter:
    router, describing = APIRouter(include_in_schema=False), asyncio.Lock()
    charts = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    contents = {
        file.name: (file.read_bytes().replace(b"<!-- plotly -->", _style_stand_ins(charts)), _TYPES[file.suffix])
        for file in FOLDER.iterdir()
        if file.suffix in _TYPES and (demo or file.stem != "demo")
    }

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

    @router.get("/openapi.json")
    async def description(request: Request) -> Response:
        async with describing:  # the first call is slow
            return Json(request.app.openapi_schema or await asyncio.to_thread(request.app.openapi))

    @router.get("/console/plotly.min.js")
    async def plotly(_: Viewer) -> Response:
        return FileResponse(charts, media_type=_TYPES[".js"], headers={"Cache-Control": "private, max-age=86400"})

    @router.get("/console/{name}")
    async def console_file(name: str) -> Response:
        return page(name)

    return router
