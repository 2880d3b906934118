"""What a loop did: decisions and events from the journal, trends, and the scorecard. All is read in threads."""

import math
import re
import time
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BeforeValidator

from plantgate.core.records import EventKind
from plantgate.runtime.journal_reading import StoredEvent
from plantgate.web import present
from plantgate.web.auth import Viewer
from plantgate.web.context import Here
from plantgate.web.recorded import recorded
from plantgate.web.schemas import Decision, Event, Json, PolicyRecord, Series, Trend

router = APIRouter(tags=["history"])

MAX_PAGE = 1000
MAX_MARKS = 200
FEWEST_BUCKETS = 90  # that still make a line
_MARKED = (EventKind.START, EventKind.MODE, EventKind.POLICY, EventKind.RELOAD, EventKind.FALLBACK, EventKind.PERIOD)


def _with_plus(text: str) -> str:
    """A query turns the plus of "12:00+01:00" into a space, unless the caller has escaped it."""
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)


When = Annotated[datetime, BeforeValidator(_with_plus)]
Since = Annotated[When | None, Query(description="From this time on: ISO 8601 (UTC if no zone) or Unix seconds.")]
Until = Annotated[When | None, Query(description="Before this time.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most to give.", examples=[5])]
Before = Annotated[int | None, Query(ge=0, le=2**53, description="Only entries with a lower `id`.")]


def span_of(since: datetime | None, until: datetime | None) -> tuple[float, float]:
    def unix(when: datetime) -> float:
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()

    return unix(since) if since else -math.inf, unix(until) if until else math.inf


def _next_page(request: Request, **changed: object) -> dict[str, str]:
    return {"Link": f'<?{request.url.include_query_params(**changed).query}>; rel="next"'}


@router.get("/loops/{loop}/decisions", response_model=list[Decision])
async def list_decisions(
    here: Here,
    _: Viewer,
    request: Request,
    loop: str,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    before: Before = None,
) -> Response:
    """Newest first. While there are more, the `Link` header names the next page."""
    here.gateway.loop(loop)
    span = span_of(since, until)

    def read() -> list[Decision]:
        with here.past() as past:
            found = past.decisions(loop, *span, newest_first=True, beyond=before, page=limit + 1, readings=False)
            return [present.decision(stored) for stored in islice(found, limit + 1)]

    decisions = await here.reader.run(read)
    more = _next_page(request, before=decisions[limit - 1]["id"]) if decisions[limit:] else None
    return Json(decisions[:limit], headers=more)


@router.get("/loops/{loop}/events", response_model=list[Event])
async def list_events(
    here: Here,
    _: Viewer,
    request: Request,
    loop: str,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    before: Before = None,
) -> Response:
    """Who did what, and every trip and hold. Newest first, and paged like the decisions."""
    here.gateway.loop(loop)
    start, end = span_of(since, until)

    def read() -> list[StoredEvent]:
        with here.past() as past:
            found = past.events(loop, start, end, newest_first=True, page=limit + 1)
            # One scan's events share a time, so `until` alone cannot say where the last page ended.
            unseen = (stored for stored in islice(found, limit + MAX_PAGE) if before is None or stored.id < before)
            return list(islice(unseen, limit + 1))

    events = await here.reader.run(read)
    last = events[limit - 1] if events[limit:] else None
    more = _next_page(request, until=f"{last.at + 1e-5:.6f}", before=last.id) if last else None
    return Json([present.event(stored) for stored in events[:limit]], headers=more)


@router.get("/loops/{loop}/trend", response_model=Trend)
async def get_trend(
    here: Here,
    _: Viewer,
    loop: str,
    span_s: Annotated[int, Query(ge=60, le=7 * 86400, description="How far back it reaches.")] = 300,
    points: Annotated[int, Query(ge=10, le=1500, description="The most buckets to give.")] = 1100,
    until: Annotated[When | None, Query(description="Where it ends. By default, now.")] = None,
) -> Response:
    """The lowest and highest value of each series in each bucket of time, so that a spike of one scan survives."""
    here.gateway.loop(loop)
    now = time.time()
    end = span_of(None, until)[1] if until else now
    start = end - span_s

    def read() -> Response:
        ((step_s, times, lines),) = here.trends.read([loop], end, span_s, points, max(0, now - end))
        series = [
            Series(kind=kind, name=name, unit=unit, low=low, high=high)
            for (kind, name, unit), (low, high) in lines.items()
        ]
        with here.past() as past:
            marks = [
                stored
                for kinds in ([EventKind.TRIP], _MARKED)  # apart, so that nothing crowds a trip out
                for stored in islice(past.events(loop, start, end, kinds=kinds, newest_first=True), MAX_MARKS)
            ]
            too_wide = step_s > 1 and step_s * FEWEST_BUCKETS > span_s and points >= 2 * FEWEST_BUCKETS
            exact = recorded(past, loop, start, end, lines) if too_wide else None
        newest_first = [present.event(stored) for stored in sorted(marks, key=lambda mark: -mark.id)]
        return Json(Trend(step_s=step_s, times=times, series=series, recorded=exact, marks=newest_first))

    return await here.reader.run(read)


@router.get("/loops/{loop}/scorecard", response_model=PolicyRecord)
async def get_scorecard(
    here: Here,
    _: Viewer,
    loop: str,
    of: Literal["policy", "challenger", "previous"] = "policy",
    days: Annotated[float | None, Query(gt=0, le=3660, description="By default the site's window, or 30.")] = None,
) -> Response:
    """What the journal shows of a policy on this loop: time in each mode, tracking, limits, approvals and trips."""
    view = here.gateway.loop(loop).view
    digests = {
        "policy": view.latest.policy.digest,
        "challenger": view.challenger.digest if view.challenger else None,
        "previous": view.kept.previous_digest if view.kept.previous_policy else None,
    }
    if not (digest := digests[of]):
        raise HTTPException(409, f"This loop has no {'previous policy' if of == 'previous' else of}.")
    required = view.latest.setup.spec.require_for_auto
    window_days = days or (required.window_days if required else 30)
    return Json(await here.scorer.run(lambda: here.scorecard(loop, digest, window_days)))
