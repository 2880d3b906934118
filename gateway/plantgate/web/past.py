"""What a loop did, from the journal."""

import math
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from plantgate.web import present
from plantgate.web.auth import Viewer
from plantgate.web.context import Here
from plantgate.web.shapes import Decision, Json

router = APIRouter(tags=["History"])

MAX_PAGE = 1000

Since = Annotated[datetime | None, Query(description="From this time on: ISO 8601 (UTC if no zone) or Unix seconds.")]
Until = Annotated[datetime | None, Query(description="Before this time.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


def _unix(time: datetime | None, otherwise: float) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else otherwise


@router.get("/loops/{loop}/decisions", response_model=list[Decision])
async def list_decisions(
    here: Here,
    _: Viewer,
    request: Request,
    loop: str,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    before: Annotated[int | None, Query(ge=0, le=2**53, description="Only decisions with a lower `id`.")] = None,
) -> Response:
    """Newest first. While there are more, the `Link` header names the next page."""
    here.gateway.loop(loop)
    span = _unix(since, -math.inf), _unix(until, math.inf)

    def read() -> list[Decision]:
        with here.past() as past:
            found = past.decisions(loop, *span, newest_first=True, beyond=before, page=limit + 1)
            return [present.decision(stored) for stored in islice(found, limit + 1)]

    decisions = await here.reader.run(read)
    response = Json(decisions[:limit])
    if len(decisions) > limit:
        query = request.url.include_query_params(before=decisions[limit - 1]["id"]).query
        response.headers["Link"] = f'<?{query}>; rel="next"'
    return response
