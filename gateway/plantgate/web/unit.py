"""One command for many loops. Each loop passes its own checks, and one that is refused stays as it was."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.core.records import Mode
from plantgate.text import storable
from plantgate.web.auth import Operator
from plantgate.web.context import Context, Here
from plantgate.web.schemas import Body, Json, Remark, Revision

router = APIRouter(tags=["many loops"])


class Selection(Body):
    loops: Annotated[list[str], Field(examples=[["pump"]])]
    expected_revisions: Annotated[
        dict[str, Revision],
        Field(description="By loop: refuse it if its `revision` is no longer this. A lowering is never refused."),
    ] = Field({})

    @property
    def seen(self) -> dict[str, int | None]:
        return {storable(name): self.expected_revisions.get(name) for name in self.loops}


class Resumption(Selection, Remark):
    pass


class ModeChanges(Selection, Remark):
    mode: Annotated[Mode, Field(examples=["advisory"])]


class LoopResult(TypedDict):
    loop: str
    mode: Annotated[Mode | None, Field(description="The mode that it is in now. Null if there is no such loop.")]
    detail: Annotated[str | None, Field(description="Why it was refused. Null if it was carried out.")]


class Resumed(LoopResult):
    resumed: bool


@router.post("/resume", response_model=list[Resumed])
async def resume(here: Here, who: Operator, asked: Resumption) -> Response:
    """Acknowledge each loop, and return it to its `resume_mode`."""
    results = _results(here, await here.gateway.resume(asked.seen, who.name, asked.reason or ""))
    return Json([Resumed(**result, resumed=not result["detail"]) for result in results])


@router.post("/mode", response_model=list[LoopResult])
async def set_modes(here: Here, who: Operator, asked: ModeChanges) -> Response:
    """Put each loop in this mode."""
    return Json(_results(here, await here.gateway.set_modes(asked.seen, asked.mode, who.name, asked.reason or "")))


@router.post("/acknowledge", response_model=list[LoopResult])
async def acknowledge_each(here: Here, who: Operator, asked: Selection) -> Response:
    """Clear each loop's trip. It stays in shadow."""
    return Json(_results(here, await here.gateway.acknowledge_each(asked.seen, who.name)))


def _results(here: Context, refusals: Mapping[str, str]) -> list[LoopResult]:
    modes = {name: loop.state.mode for name, loop in here.gateway.loops.items()}
    return [LoopResult(loop=name, mode=modes.get(name), detail=why or None) for name, why in refusals.items()]
