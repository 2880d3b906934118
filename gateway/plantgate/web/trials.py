"""Trials of the active policy against the DCS's own control or another policy, and the benefit that they show."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse
from pydantic import Field, field_validator
from typing_extensions import TypedDict

from plantgate.core.experiments import trial
from plantgate.core.records import Arm, Ending, TrialPlan
from plantgate.core.state import RunningTrial
from plantgate.runtime.journal_reading import TurnFacts
from plantgate.runtime.past_experiments import PastExperiment, latest_experiment
from plantgate.runtime.views import LoopView
from plantgate.web import present
from plantgate.web.auth import Engineer, Viewer
from plantgate.web.context import Context, Here
from plantgate.web.schemas import Body, Json, Revision, Time, time_text

router = APIRouter(tags=["trials"])

# The page carries its own script and style, so it is kept from the console's origin.
_PAGE_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)

_Seconds = Annotated[float, Field(strict=True, ge=0, le=trial.LONGEST_S)]


class TrialRequest(Body):
    against: Annotated[
        str, Field(min_length=1, max_length=255, description="`dcs`, or a name from the loop's `policies`.")
    ] = Arm.DCS.value
    period_s: Annotated[_Seconds | None, Field(description="By default an hour, or 120 intervals if longer.")] = None
    periods: Annotated[int, Field(strict=True, ge=2, le=trial.MOST_PERIODS)] = trial.PERIODS
    settle_s: Annotated[
        _Seconds | None, Field(description="The start of each period, which is not scored. By default a quarter.")
    ] = None
    expected_revision: Revision | None = None

    @field_validator("periods")
    @classmethod
    def _in_pairs(cls, periods: int) -> int:
        if periods % 2:
            raise ValueError("periods run in pairs, so give an even number")
        return periods


class TrialState(TypedDict):
    loop: str
    running: bool
    against: str
    period_s: float
    periods: int
    settle_s: float
    started_at: Time
    started_by: str
    period: Annotated[int, Field(description="The present one, or the last that began. The first is 1.")]
    arm: Annotated[Arm | None, Field(description="Whose period it is. Null, as are the next three, once it has ended.")]
    steers: Annotated[str | None, Field(description="That policy's name, or `dcs`.")]
    period_ends_at: Time | None
    ends_at: Time | None
    ended_at: Time | None
    ending: Ending | str | None
    reason: str | None
    ended_by: Annotated[str | None, Field(description="Null for the gateway itself.")]


class BenefitMeasure(TypedDict):
    """Lower is better. A change is the policy's score minus its rival's."""

    aspect: Annotated[str, Field(description="error, cost, travel or outside.")]
    signal: str
    name: str
    unit: str
    policy: float
    rival: float
    change: float
    interval: Annotated[tuple[float, float] | None, Field(description="Of the change. Null with too few pairs.")]
    relative_change: Annotated[float | None, Field(description="As a share of the rival's score.")]
    relative_interval: tuple[float, float] | None
    verdict: str


class BenefitVerdict(TypedDict):
    loop: str
    policy: str
    policy_digest: str
    against: str
    verdict: Annotated[str, Field(description="better, worse, mixed or not shown yet.")]
    headline: str
    standing: str
    outlook: str | None
    ending: Ending | str | None
    pairs: Annotated[int, Field(description="The pairs of periods that were scored.")]
    periods_needed: int | None
    more_s: Annotated[
        float | None, Field(description="The time to show a difference: the rest of this trial, or a new one.")
    ]
    measures: list[BenefitMeasure]
    notes: list[str]


@router.post("/loops/{loop}/trial", response_model=TrialState)
async def start_trial(here: Here, who: Engineer, loop: str, asked: TrialRequest | None = None) -> Response:
    """Let the active policy and a rival take turns. The loop is in auto until the trial ends."""
    asked, interval_s = asked or TrialRequest(), here.gateway.loop(loop).setup.spec.interval_s
    period_s = trial.usual_period_s(interval_s) if asked.period_s is None else asked.period_s
    settle_s = trial.SETTLING * period_s if asked.settle_s is None else asked.settle_s
    plan = TrialPlan(period_s, asked.periods, settle_s, "" if asked.against == Arm.DCS else asked.against)
    await here.gateway.start_trial(loop, plan, who.name, asked.expected_revision)
    return await _latest(here, loop)


@router.get("/loops/{loop}/trial", response_model=TrialState)
async def get_trial(here: Here, _: Viewer, loop: str) -> Response:
    """The trial that is running, or else the last one and why it ended."""
    return await _latest(here, loop)


@router.delete("/loops/{loop}/trial", response_model=TrialState)
async def end_trial(here: Here, who: Engineer, loop: str) -> Response:
    """The loop goes back to the mode that the trial was started from, or to shadow if the DCS has it."""
    await here.gateway.end_experiment(loop, TrialPlan.kind, who.name)
    return await _latest(here, loop)


@router.get("/loops/{loop}/benefit", response_model=BenefitVerdict)
async def get_benefit(here: Here, _: Viewer, loop: str) -> Response:
    """The latest trial's verdict, and each measure with its interval."""
    here.gateway.loop(loop)
    return Json(await here.scorer.run(lambda: here.benefit(loop)) or _refuse(loop))


@router.get("/loops/{loop}/benefit/page", response_class=HTMLResponse)
async def get_benefit_page(here: Here, _: Viewer, loop: str) -> Response:
    """The page that `plantgate benefit` writes."""
    here.gateway.loop(loop)
    page = await here.scorer.run(lambda: here.benefit_page(loop)) or _refuse(loop)
    return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})


def _refuse(loop: str) -> Any:
    raise HTTPException(404, f"The journal holds no trial of loop {loop}.")


async def _latest(here: Context, loop: str) -> Response:
    view = here.gateway.loop(loop).view
    if isinstance(running := view.latest.state.experiment, RunningTrial):
        return Json(_running(view, running))

    def read() -> TrialState | None:
        with here.past() as past:
            if not (found := latest_experiment(past, loop, TrialPlan.kind)):
                return None
            records = past.decisions(loop, found.start.at, found.until, newest_first=True, page=10)
            turn = next((stored.facts.turn for stored in records if stored.facts.turn), None)
        return _ended(loop, found, turn) if turn else None

    return Json(await here.reader.run(read) or _refuse(loop))


def _running(view: LoopView, running: RunningTrial) -> TrialState:
    latest, plan = view.latest, running.plan
    return {
        "loop": latest.setup.name,
        "running": True,
        "against": plan.against or Arm.DCS,
        "period_s": plan.period_s,
        "periods": plan.periods,
        "settle_s": plan.settle_s,
        "started_at": time_text(latest.wall(running.started_at)),
        "started_by": running.who,
        "period": running.period + 1,
        "arm": running.arm,
        "steers": present.policy_name(view) if running.arm is Arm.POLICY else plan.against or Arm.DCS,
        "period_ends_at": time_text(latest.wall(running.since + plan.period_s)),
        "ends_at": time_text(latest.wall(running.ends_at)),
        "ended_at": None,
        "ending": None,
        "reason": None,
        "ended_by": None,
    }


def _ended(loop: str, found: PastExperiment, turn: TurnFacts) -> TrialState:
    return {
        "loop": loop,
        "running": False,
        "against": turn.against or Arm.DCS,
        "period_s": turn.period_s,
        "periods": turn.periods,
        "settle_s": turn.settle_s,
        "started_at": time_text(found.start.at),
        "started_by": found.start.event.who,
        "period": turn.period + 1,
        "arm": None,
        "steers": None,
        "period_ends_at": None,
        "ends_at": None,
        "ended_at": time_text(found.until) if found.ending else None,
        "ending": found.ending,
        "reason": found.reason or None,
        "ended_by": found.ended_by or None,
    }
