"""Read the loops, and command them. A command waits for its scan, and replies with the loop as that left it."""

import asyncio
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from plantgate.runtime.loop import Loop
from plantgate.web import present
from plantgate.web.auth import Operator, Viewer
from plantgate.web.context import Context, Here
from plantgate.web.lowering import mode_change, read_body
from plantgate.web.schemas import Body, InputChange, Json, LoopState, ModeChange, Remark, reason_text

router = APIRouter(tags=["loops"])

_LOOPS_PER_TURN = 20


def _described(body: type[Body], *, required: bool) -> dict[str, Any]:
    """For a route that reads its own body."""
    schema = body.model_json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


def state_of(loop: Loop) -> Json:
    return Json(present.loop_state(loop.view))


async def _all_states(here: Context) -> Response:
    """A few loops a turn, so that a scan never waits long for the event loop."""
    states = []
    for count, loop in enumerate(here.gateway.loops.values(), 1):
        states.append(msgspec.json.encode(present.loop_state(loop.view)))
        if not count % _LOOPS_PER_TURN:
            await asyncio.sleep(0)
    return Response(b"[" + b",".join(states) + b"]", media_type=Json.media_type)


@router.get("/loops", response_model=list[LoopState])
async def list_loops(here: Here, _: Viewer) -> Response:
    """Every loop, in the site file's order."""
    async with here.listing:  # however many ask, a scan has only one of them in its way
        return await _all_states(here)


@router.get("/loops/{loop}", response_model=LoopState)
async def get_loop(here: Here, _: Viewer, loop: str) -> Response:
    """One loop, as of its last scan."""
    return state_of(here.gateway.loop(loop))


@router.put("/loops/{loop}/mode", response_model=LoopState, openapi_extra=_described(ModeChange, required=True))
async def set_mode(here: Here, who: Operator, loop: str, request: Request) -> Response:
    """Lowering is never refused. Raising is, while the loop is tripped or anything is wrong with it."""
    body, state = await request.body(), here.gateway.loop(loop).state
    change = mode_change(body, state.mode, state.revision)
    await here.gateway.set_mode(loop, change.mode, who.name, change.reason or "", change.expected_revision)
    return state_of(here.gateway.loop(loop))


@router.post("/loops/{loop}/acknowledge", response_model=LoopState)
async def acknowledge(here: Here, who: Operator, loop: str) -> Response:
    """Clear a latched trip. The loop stays in shadow."""
    await here.gateway.acknowledge(loop, who.name)
    return state_of(here.gateway.loop(loop))


@router.put("/loops/{loop}/inputs/{name}", response_model=LoopState)
async def set_input(here: Here, who: Operator, loop: str, name: str, change: InputChange) -> Response:
    """Set an input that the gateway holds, such as a target. It is kept across restarts."""
    await here.gateway.set_input(loop, name, change.value, who.name)
    return state_of(here.gateway.loop(loop))


@router.post("/recommendations/{id}/approve", response_model=LoopState)
async def approve(here: Here, who: Operator, id: str) -> Response:  # noqa: A002
    """Write exactly the recommended values, once, after checking them on a fresh scan."""
    await here.gateway.approve(id, who.name)
    return state_of(here.gateway.loop_of(id))


@router.post("/recommendations/{id}/reject", response_model=LoopState)
async def reject(here: Here, who: Operator, id: str, remark: Remark | None = None) -> Response:  # noqa: A002
    """Close a recommendation without a write."""
    await here.gateway.reject(id, who.name, (remark and remark.reason) or "")
    return state_of(here.gateway.loop_of(id))


@router.post("/stop", response_model=list[LoopState], openapi_extra=_described(Remark, required=False))
async def stop_all(here: Here, who: Operator, request: Request) -> Response:
    """Hand every loop back to the DCS. It needs no body, and a faulty body costs only the reason."""
    sent, _ = read_body(await request.body())
    await here.gateway.stop_all(who.name, reason_text(sent.get("reason")))
    return await _all_states(here)
