"""Apply a changed site file."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.reload.changes import ReloadEffect
from plantgate.text import storable
from plantgate.web.auth import Engineer
from plantgate.web.context import Here
from plantgate.web.schemas import Json, Refusal
from plantgate_common.problems import Problem, ProblemError

router = APIRouter(tags=["site"])


class ChangedTable(TypedDict):
    kind: Annotated[str, Field(description="service, plant or loop.")]
    name: str
    effect: Annotated[ReloadEffect, Field(description="`updated` costs no hand-back. A `restarted` loop is in shadow.")]
    details: Annotated[list[str], Field(description="Such as `outputs.speed.max_move: 10 to 5`.")]


class Reload(TypedDict):
    site_digest: str
    changes: list[ChangedTable]
    handed_back: Annotated[list[str], Field(description="The loops that the gateway had, and gave back.")]
    notes: list[str]


class ReloadRefusal(Refusal):
    problems: list[Problem]


@router.post(
    "/site/reload", response_model=Reload, responses={409: {"model": ReloadRefusal, "description": "Nothing changed."}}
)
async def reload_site(here: Here, who: Engineer) -> Response:
    """Read the site file again, and check it whole. A loop with new tags, units or handshake is handed back."""
    try:
        done = await here.reloader.reload(who.name)
    except (ProblemError, RefusedError) as error:
        problems = error.problems if isinstance(error, ProblemError) else ()
        listed = [{key: storable(text) for key, text in asdict(problem).items()} for problem in problems]
        return Json({"detail": storable(str(error)), "problems": listed}, 409)
    return Json(done._asdict() | {"changes": [change._asdict() for change in done.changes]})
