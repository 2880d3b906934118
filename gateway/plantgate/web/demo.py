"""Routes that only `plantgate demo` has: the simulated plant's switches, and the one-time login link."""

import secrets
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from plantgate.web.auth import Operator, Viewer
from plantgate.web.context import Here
from plantgate.web.schemas import Body
from plantgate.web.session import give_cookie

LINK_PATH = "/demo/login"


class Switches(Body):
    permit: Annotated[bool, Field(examples=[False])] = True
    running: bool = True
    sensor: Literal["good", "bad", "frozen"] = "good"
    gain: Annotated[float, Field(ge=0.5, le=1.5)] = 1


class SimulatedPlant(Protocol):
    def switches(self) -> Switches: ...

    def set_switches(self, switches: Switches) -> None: ...


@dataclass
class Demo:
    plant: SimulatedPlant
    user: str
    login_code: str | None  # None once it has been used


def demo_routers(demo: Demo) -> tuple[APIRouter, APIRouter]:
    panel, link = APIRouter(tags=["demo"]), APIRouter(include_in_schema=False)

    @panel.get("/demo/plant")
    async def get_switches(_: Viewer) -> Switches:
        """The simulated plant's switches."""
        return demo.plant.switches()

    @panel.patch("/demo/plant")
    async def set_switches(_: Operator, change: Switches) -> Switches:
        """Work the simulated plant. A switch that is left out stays as it is."""
        demo.plant.set_switches(demo.plant.switches().model_copy(update=change.model_dump(exclude_unset=True)))
        return demo.plant.switches()

    @link.get(LINK_PATH)
    async def log_in_by_link(here: Here, request: Request, code: str = "") -> Response:
        user = here.accounts.user(demo.user)
        if not (user and demo.login_code and secrets.compare_digest(code.encode(), demo.login_code.encode())):
            return RedirectResponse("/#link-used", 303)
        demo.login_code = None
        secret = await here.sessions.log_in(user.name, user.hash)
        return give_cookie(here, request, RedirectResponse(f"/#/loops/{next(iter(here.gateway.loops))}", 303), secret)

    return panel, link
