"""The console's files and the API reference. Nothing loads from anywhere but the gateway."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from plantgate import charts
from plantgate.web.description import describe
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

    @router.get("/openapi.json")
    async def description(request: Request) -> Response:
        async with describing:
            return Json(request.app.openapi_schema or await asyncio.to_thread(describe, request.app))

    @router.get("/console/{name}")
    async def console_file(name: str) -> Response:
        return page(name)

    return router
