"""Step tests that the gateway runs itself."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.config.site import LoopSpec
from plantgate.core.experiments import step_test
from plantgate.core.records import Ending, StepTestPlan, Values
from plantgate.runtime.past_step_tests import latest_step_test, sufficiency
from plantgate.web.auth import Engineer, Viewer
from plantgate.web.context import Context, Here
from plantgate.web.schemas import Body, Json, Revision, Time, time_text

router = APIRouter(tags=["step tests"])

_Size = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]


class StepTestRequest(Body):
    amplitude: Annotated[
        _Size | dict[str, _Size] | list[_Size],
        Field(
            description="In each output's own unit: one for all, or by name, or in the site file's order.", examples=[5]
        ),
    ]
    duration_s: Annotated[float, Field(strict=True, gt=0, le=step_test.LONGEST_S, examples=[1800])]
    alone: Annotated[
        bool | None,
        Field(
            strict=True, description="Set the policy aside. By default, only if the loop's model shows that it settles."
        ),
    ] = None
    expected_revision: Revision | None = None


class StepTestState(TypedDict):
    loop: str
    running: bool
    amplitude: Annotated[dict[str, float], Field(description="By output. 0 for one that is not stepped.")]
    duration_s: float
    alone: Annotated[bool, Field(description="Whether the policy is set aside. Otherwise the steps ride on it.")]
    started_at: Time
    started_by: str
    progress: Annotated[float, Field(description="The share of its time that it has run.")]
    enough_data: Annotated[bool, Field(description="Whether its samples so far fix the gains well enough for a model.")]
    gain_uncertainty: Annotated[float | None, Field(description="Of the least certain gain, as a share of it.")]
    data: Annotated[str, Field(description="Those two, in words.")]
    ends_at: Annotated[Time | None, Field(description="Null once it has ended.")]
    ended_at: Time | None
    ending: Ending | str | None
    reason: str | None
    ended_by: Annotated[str | None, Field(description="Null for the gateway itself.")]


@router.post("/loops/{loop}/step-test", response_model=StepTestState)
async def start_step_test(here: Here, who: Engineer, loop: str, asked: StepTestRequest) -> Response:
    """Step the outputs up and down, inside every limit and constraint. The loop must be in advisory or auto."""
    setup = here.gateway.loop(loop).setup
    plan = step_test.plan_for(setup, _amplitudes(setup.spec, asked.amplitude), asked.duration_s, asked.alone)
    await here.gateway.start_experiment(loop, plan, who.name, asked.expected_revision)
    return await _latest(here, loop)


@router.get("/loops/{loop}/step-test", response_model=StepTestState)
async def get_step_test(here: Here, _: Viewer, loop: str) -> Response:
    """The step test that is running, or else the last one and why it ended."""
    return await _latest(here, loop)


@router.delete("/loops/{loop}/step-test", response_model=StepTestState)
async def end_step_test(here: Here, who: Engineer, loop: str) -> Response:
    """The policy takes over from where the setpoints stand. The data so far is kept."""
    await here.gateway.end_experiment(loop, StepTestPlan.kind, who.name)
    return await _latest(here, loop)


def _amplitudes(spec: LoopSpec, given: float | dict[str, float] | list[float]) -> Values:
    if isinstance(given, dict) and given.keys() <= spec.outputs.keys():
        return tuple(given.get(name, 0.0) for name in spec.outputs)
    if isinstance(given, list) and len(given) == len(spec.outputs):
        return tuple(given)
    if isinstance(given, dict | list):
        raise HTTPException(422, f"amplitude does not fit the loop's outputs, which are {', '.join(spec.outputs)}.")
    return (given,) * len(spec.outputs)


async def _latest(here: Context, loop: str) -> Response:
    now = here.gateway.loop(loop).view.latest.at

    def read() -> StepTestState | None:
        with here.past() as past:
            if not (test := latest_step_test(past, loop)):
                return None
            (start, until, ending, reason, ended_by), plan, data = test.experiment, test.plan, sufficiency(past, test)
        share = 1 if ending == Ending.FINISHED else (min(now, until) - start.at) / plan.duration_s
        return {
            "loop": loop,
            "running": not ending,
            "amplitude": dict(zip(test.setup.outputs, plan.amplitudes, strict=True)),
            "duration_s": plan.duration_s,
            "alone": plan.alone,
            "started_at": time_text(start.at),
            "started_by": start.event.who,
            "progress": round(min(max(share, 0), 1), 3),
            "enough_data": data.enough,
            "gain_uncertainty": data.doubt,
            "data": data.detail,
            "ends_at": None if ending else time_text(start.at + plan.duration_s),
            "ended_at": time_text(until) if ending else None,
            "ending": ending,
            "reason": reason or None,
            "ended_by": ended_by or None,
        }

    if not (state := await here.reader.run(read)):
        raise HTTPException(404, f"The journal holds no step test of loop {loop}.")
    return Json(state)
