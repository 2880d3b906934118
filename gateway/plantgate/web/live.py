"""The console's own feeds. They change with the console, so they are not part of the published API.

Each stream reads the latest views when its browser is ready for more. Nothing queues up for a slow one.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from plantgate.runtime.waiting import pause
from plantgate.web import present
from plantgate.web.auth import Caller, Viewer, identify
from plantgate.web.context import Context, Here
from plantgate.web.overview import Show, Sort
from plantgate.web.schemas import Json

router = APIRouter(prefix="/console", include_in_schema=False)

PAGE = 25
LOOP_FRAME_S, OVERVIEW_FRAME_S = 0.5, 1.0
# A browser opens six connections to a host at most. If streams held them all, its stop-all would never be sent.
STREAMS_PER_BROWSER = 3
MAX_STREAMS = 100
_CLOSED_SHOWN = 10
_SPARK_S, _SPARK_POINTS = 300, 62

Frame = dict[str, object]


@router.get("/overview")
async def watch_overview(
    here: Here,
    caller: Viewer,
    search: Annotated[str, Query(max_length=100)] = "",
    show: Show = "all",
    sort: Sort = "urgency",
    loop: Annotated[list[str] | None, Query(max_length=PAGE)] = None,
) -> Response:
    """Every name that matches, and the state of the loops asked for: by default, those of the first page."""

    def frame() -> Frame:
        census, running, reload = here.board.census, here.gateway.loops, here.reloader.last
        names = census.matching(search, show, sort)
        loops = [present.loop_state(running[name].view) for name in loop or names[:PAGE] if name in running]
        return census.notices | {
            "names": names,
            "loops": loops,
            "page_size": PAGE,
            "reload": reload and reload._asdict(),
        }

    return _stream(here, caller, frame, OVERVIEW_FRAME_S)


@router.get("/queue")
async def watch_queue(here: Here, caller: Viewer) -> Response:
    def frame() -> Frame:
        census = here.board.census
        shown = {"waiting": census.waiting[:PAGE], "closed": census.closed[:_CLOSED_SHOWN]}
        return {part: list(map(present.loop_state, views)) for part, views in shown.items()}

    return _stream(here, caller, frame, OVERVIEW_FRAME_S)


@router.get("/loops/{loop}")
async def watch_loop(here: Here, caller: Viewer, loop: str) -> Response:
    def frame() -> Frame:
        running = here.gateway.loops.get(loop)
        return {"loop": running and present.loop_state(running.view)}

    return _stream(here, caller, frame, LOOP_FRAME_S)


@router.get("/summary")
async def watch_summary(here: Here, caller: Viewer) -> Response:
    """For a page on which only the top bar is live."""
    return _stream(here, caller, dict, OVERVIEW_FRAME_S)


@router.get("/roster")
async def roster(here: Here, _: Viewer) -> Response:
    """Every loop, with what an operator must see before commanding many at once."""
    return Json([present.loop_outline(loop.view) for loop in here.gateway.loops.values()])


@router.get("/with-dcs")
async def with_dcs(here: Here, _: Viewer) -> Response:
    """The names of the loops that the DCS is seen to have."""
    now = time.time()
    return Json([name for name, loop in here.gateway.loops.items() if present.seen_with_dcs(loop.view, now)])


@router.get("/sparklines")
async def sparklines(here: Here, _: Viewer, loop: Annotated[list[str], Query(max_length=PAGE)]) -> Response:
    """The last five minutes of each loop's inputs."""
    for name in loop:
        here.gateway.loop(name)

    def read() -> Response:
        trends = here.trends.read(loop, time.time(), _SPARK_S, _SPARK_POINTS)
        return Json(
            {
                name: {"times": times, "inputs": {key[1]: line for key, line in lines.items() if key[0] == "input"}}
                for name, (_, times, lines) in zip(loop, trends, strict=True)
            }
        )

    return await here.reader.run(read)


def _stream(here: Context, caller: Caller, frame: Callable[[], Frame], every_s: float) -> Response:
    def event() -> bytes:
        shared = {"now": time.time(), "summary": here.board.census.summary}
        return b"data: %s\n\n" % msgspec.json.encode(shared | frame())

    async def events() -> AsyncIterator[bytes]:
        if here.streams[caller.secret] >= STREAMS_PER_BROWSER or here.streams.total() >= MAX_STREAMS:
            yield event()  # the console connects again a moment later, and so polls
            return
        here.streams[caller.secret] += 1
        try:
            while not here.closing.is_set() and await identify(here, caller.secret, by_cookie=caller.by_cookie):
                yield event()
                await pause(every_s, until=here.closing)
        finally:
            here.streams -= Counter([caller.secret])

    return StreamingResponse(events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
