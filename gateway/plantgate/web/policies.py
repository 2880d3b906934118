"""Champion and challenger: try a policy beside the active one, activate it, and roll back."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.web import present
from plantgate.web.auth import Engineer, Viewer
from plantgate.web.context import Here
from plantgate.web.loops import state_of
from plantgate.web.schemas import Body, Json, LoopState

router = APIRouter(tags=["policies"])


class PolicyChoice(Body):
    policy: Annotated[str, Field(max_length=255, description="A name from `available`.", examples=["pump"])]


class Activation(PolicyChoice):
    digest: Annotated[str | None, Field(description="Refuse if the policy's files no longer have this digest.")] = None


class Policies(TypedDict):
    available: Annotated[list[str], Field(description="The policy folders beside the one that the site file names.")]
    active: str
    challenger: str | None
    previous: Annotated[str | None, Field(description="What a roll-back would activate.")]
    previous_digest: Annotated[str | None, Field(description="Of its files, as they were when it ran.")]


@router.get("/loops/{loop}/policies", response_model=Policies)
async def list_policies(here: Here, _: Viewer, loop: str) -> Response:
    """The policies on disk, and the part that each plays in this loop."""
    running = here.gateway.loop(loop)
    available = await here.reader.run(lambda: here.gateway.policy_folders.names(running.setup.spec))
    active, kept = present.policy_name(running.view), running.view.kept
    return Json(
        Policies(
            available=available,
            active=active,
            challenger=kept.challenger,
            previous=kept.previous_policy,
            previous_digest=kept.previous_digest if kept.previous_policy else None,
        )
    )


@router.put("/loops/{loop}/challenger", response_model=LoopState)
async def set_challenger(here: Here, who: Engineer, loop: str, choice: PolicyChoice) -> Response:
    """Run a policy beside the active one. Its proposals are shown and recorded, and never written."""
    await here.gateway.set_challenger(loop, choice.policy, who.name)
    return state_of(here.gateway.loop(loop))


@router.delete("/loops/{loop}/challenger", response_model=LoopState)
async def remove_challenger(here: Here, who: Engineer, loop: str) -> Response:
    """Stop running the challenger."""
    await here.gateway.set_challenger(loop, None, who.name)
    return state_of(here.gateway.loop(loop))


@router.put("/loops/{loop}/policy", response_model=LoopState)
async def activate_policy(here: Here, who: Engineer, loop: str, choice: Activation) -> Response:
    """Swap the policy between two decisions. One that fails its checks changes nothing."""
    await here.gateway.activate(loop, choice.policy, who.name, digest=choice.digest)
    return state_of(here.gateway.loop(loop))


@router.post("/loops/{loop}/policy/rollback", response_model=LoopState)
async def roll_back(here: Here, who: Engineer, loop: str) -> Response:
    """Activate the policy that ran before this one."""
    await here.gateway.roll_back(loop, who.name)
    return state_of(here.gateway.loop(loop))
