"""Why a recommendation is what it is: what the policy saw, what it asked for, and what changed that."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.core.authority.recommendations import GONE
from plantgate.core.constraints.lookahead import Tracking
from plantgate.core.records import Recommendation
from plantgate.runtime.views import Moment
from plantgate.web import present
from plantgate.web.auth import Viewer
from plantgate.web.context import Here
from plantgate.web.schemas import Json, Numbers
from plantgate_policies.manifest import Observation

router = APIRouter(tags=["loops"])

MAX_NEIGHBOURS = 16


class Seen(TypedDict):
    name: str
    meaning: str
    value: float | None
    unit: str


class Limited(TypedDict):
    limit: str
    message: str


class Row(TypedDict):
    point: Annotated[list[str], Field(description="The row's place in the table, one label for each observation.")]
    weight: float
    actions: list[float]


class Action(TypedDict):
    output: str
    unit: str
    delta: Annotated[bool, Field(description="The policy gives a move, not a setpoint.")]


class Forecast(TypedDict):
    """The first point is the time of the recommendation. The rest follow `step_s` apart."""

    name: str
    unit: str
    min: float | None
    max: float | None
    step_s: float
    expected: list[float]
    lower: list[float]
    upper: list[float]


class Explanation(TypedDict):
    id: str
    observations: list[Seen]
    proposed: Numbers
    values: Numbers
    limits: list[Limited]
    actions: Annotated[list[Action], Field(description="What the columns of each row's `actions` are.")]
    rows: Annotated[list[Row], Field(description="Of a Q-table: the rows that were blended, heaviest first.")]
    forecasts: Annotated[list[Forecast], Field(description="Of each constrained input, if the move is made and held.")]


@router.get("/recommendations/{id}", response_model=Explanation)
async def explain_recommendation(here: Here, _: Viewer, id: str) -> Response:  # noqa: A002
    """Why an open recommendation is what it is, and what the process is predicted to do."""
    raised = here.gateway.loop_of(id).view.recommended
    if not (raised and (standing := raised.state.recommendation) and standing.id == id):
        raise HTTPException(409, GONE)
    return Json(await here.reader.run(lambda: _explain(raised, standing)))


def _explain(raised: Moment, standing: Recommendation) -> Explanation:
    manifest, outputs = raised.policy.manifest, raised.setup.spec.outputs
    observations = raised.scan.proposal.observations if raised.scan.proposal else ()
    neighbours = sorted(raised.policy.explain(observations), key=lambda row: -row.weight)[:MAX_NEIGHBOURS]
    if len(raised.setup.discrete) == len(outputs):  # nothing was blended
        neighbours = [row._replace(weight=1.0) for row in neighbours[:1]]
    return {
        "id": standing.id,
        "observations": [
            {"name": seen.name, "meaning": _meaning(seen), "value": present.number(value), "unit": seen.unit}
            for seen, value in zip(manifest.observations, observations, strict=True)
        ],
        "proposed": present.named(outputs, raised.decision.proposed or standing.values),
        "values": present.named(outputs, standing.values),
        "limits": [{"limit": limit, "message": _in_words(limit, raised)} for limit in raised.decision.limits],
        "actions": [{"output": a.output, "unit": a.unit, "delta": a.type == "delta"} for a in manifest.actions],
        "rows": [{"point": list(row.point), "weight": row.weight, "actions": list(row.actions)} for row in neighbours],
        "forecasts": _forecasts(raised, standing),
    }


def _meaning(seen: Observation) -> str:
    text = f"{seen.source} minus {seen.minus}" if seen.minus else seen.source
    text = "change in " * seen.change + text.replace("_", " ")
    if seen.sum or seen.average > 1:
        text = f"running sum of {text}" if seen.sum else f"{text}, averaged over {seen.average} decisions"
    return f"{text}, {seen.lag} decision{'s' * (seen.lag > 1)} ago" if seen.lag else text


def _in_words(limit: str, raised: Moment) -> str:
    name, _, kind = limit.rpartition(".")
    spec = raised.setup.spec
    if kind in ("min", "max") and spec.constraints:
        bound = f"{getattr(spec.constraints.limits[name], kind):g} {spec.inputs[name].unit}"
        return f"{name} must stay {'below' if kind == 'max' else 'above'} {bound}, and the move asked for risked that."
    output = spec.outputs[name]
    feedback, unit = raised.scan.outputs[list(spec.outputs).index(name)], output.unit
    step = "one stage" if output.max_stages == 1 else f"{output.max_move:g} {unit}"
    return {
        "range": f"{name} must stay from {output.range[0]:g} to {output.range[1]:g} {unit}.",
        "low_limit": f"The operator's low limit on {name} is {present.number(feedback.low_limit) or 0:g} {unit}.",
        "high_limit": f"The operator's high limit on {name} is {present.number(feedback.high_limit) or 0:g} {unit}.",
        "max_move": f"{name} may move by at most {step} at a time.",
        "max_travel_per_min": f"{name} may travel at most {output.max_travel_per_min or 0:g} {unit} in a minute.",
        "windup": f"The DCS reports that {name} can go no further that way.",
        "skip_band": f"{name} may not rest in a skip band.",
        "deadband": f"{name} makes no move smaller than {output.deadband:g} {unit}.",
        "ramp_back": f"{name} is outside its limits, and is being brought back.",
        "min_dwell_s": f"{name} must stay at a stage for {output.min_dwell_s or 0:g} s.",
        "max_starts_per_hour": f"{name} may go to a higher stage {output.max_starts_per_hour} times in an hour.",
        "changing": f"{name} must finish its last change first.",
        "model_range": f"{name} must stay in the range that the process model covers.",
    }.get(kind, limit)


def _forecasts(raised: Moment, standing: Recommendation) -> list[Forecast]:
    if not (lookahead := raised.setup.lookahead):
        return []
    inputs = raised.setup.spec.inputs
    measured = dict(zip(inputs, standing.inputs, strict=True))
    return [
        {
            "name": line.name,
            "unit": inputs[line.name].unit,
            "min": line.low,
            "max": line.high,
            "step_s": line.step_s,
            "expected": list(line.expected),
            "lower": list(line.lower),
            "upper": list(line.upper),
        }
        for line in lookahead.forecast(
            raised.state.motion.tracking or Tracking(), measured, standing.readbacks, standing.values
        )
    ]
