"""The JSON that the API takes and gives. Replies are plain dicts, which a thousand loops can afford."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from typing_extensions import TypedDict

from plantgate.config.handshake import Watchdog
from plantgate.core.conditions import Condition
from plantgate.core.records import Arm, EventKind, Mode, Steering, Verdict, Written

MAX_REASON = 500


def reason_text(given: object) -> str:
    """Whatever was sent, since a reason must never be why a command is refused."""
    return str(given)[:MAX_REASON].encode(errors="replace").decode() if isinstance(given, str | int | float) else ""


Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Numbers = dict[str, float | None]
Reason = Annotated[
    str | None,
    BeforeValidator(reason_text),
    Field(description=f"The journal keeps its first {MAX_REASON} characters.", examples=["Change of shift"]),
]


def time_text(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Json(Response):
    """msgspec writes NaN and infinity as null."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


Revision = Annotated[int, Field(strict=True, ge=0, le=2**53)]


class ModeChange(Body):
    mode: Annotated[Mode, Field(examples=["advisory"])]
    expected_revision: Annotated[
        Revision | None,
        Field(description="Refuse to raise the mode if the loop's `revision` is no longer this."),
    ] = None
    reason: Reason = None


class InputChange(Body):
    value: Annotated[float, Field(strict=True, allow_inf_nan=False, description="In the input's unit.", examples=[30])]


class Remark(Body):
    reason: Reason = None


class Refusal(TypedDict):
    detail: str


class Trouble(TypedDict):
    condition: Condition | str
    message: str
    remedy: str


class Trip(Trouble):
    at: Time | None
    cause: Annotated[
        Literal["present", "cleared", "unknown"], Field(description="Unknown where the gateway cannot see it clear.")
    ]


class RideThrough(Trouble):
    until: Annotated[Time, Field(description="Then the DCS's watchdog runs out, and the loop trips.")]


class StandIn(TypedDict):
    cause: Annotated[str, Field(description="The status of the reading that has failed.")]
    until: Annotated[Time, Field(description="Then the loop holds, and trips.")]


class Input(TypedDict):
    value: Annotated[
        float | None, Field(description="As policies see it: filtered, or a substitute. Null if unusable.")
    ]
    status: str
    raw: Annotated[float | None, Field(description="As read. Null unless Good, finite and from a running controller.")]
    substitute: Annotated[StandIn | None, Field(description="Set while `value` stands in for a failed reading.")]
    unit: str
    valid: tuple[float, float]
    settable: Annotated[bool, Field(description="The gateway holds it, and operators set it.")]
    target_for: Annotated[str | None, Field(description="The input that the policy steers towards this one.")]
    trip_below: float | None
    trip_above: float | None
    min: Annotated[float | None, Field(description="From the loop's constraints, as is `max`.")]
    max: float | None


class Output(TypedDict):
    value: Annotated[float | None, Field(description="The working setpoint in the DCS. Null if it is unreadable.")]
    status: str
    unit: str
    range: tuple[float, float]
    max_move: float
    values: Annotated[
        tuple[float, ...] | None, Field(description="The stages of a discrete output. Null for any other.")
    ]
    low_limit: Annotated[float | None, Field(description="The operator's live limit, as is `high_limit`.")]
    high_limit: float | None


class Choice(TypedDict):
    """What became of one proposal."""

    at: Time
    verdict: Verdict | str
    proposed: Annotated[Numbers | None, Field(description="The policy's setpoints, before the limits.")]
    values: Annotated[Numbers | None, Field(description="The setpoints after the limits.")]
    limits: Annotated[list[str], Field(description="Each limit that bit, such as `speed.max_move`.")]
    value: Annotated[float | None, Field(description="How good the policy holds this state to be.")]
    written: Annotated[Written | str | None, Field(description="What became of the setpoints, if there were any.")]


class PolicyInUse(TypedDict):
    name: str
    kind: str
    digest: str


class Challenger(PolicyInUse):
    proposed: Annotated[Numbers | None, Field(description="Its setpoints at the last decision. Never written.")]
    why_not: str | None


class Fallback(PolicyInUse):
    cause: Annotated[Trouble | None, Field(description="Why it has taken over, if it has.")]


class Recommendation(TypedDict):
    id: str
    values: Annotated[Numbers, Field(description="Absolute setpoints by output name.")]
    readbacks: Annotated[Numbers, Field(description="The working setpoints when it was raised.")]
    proposed: Annotated[Numbers | None, Field(description="The policy's setpoints, before the limits.")]
    limits: Annotated[list[str], Field(description="Each limit or constraint that changed them.")]
    step_test: Annotated[bool, Field(description="Whether a step test asks for it.")]
    raised_at: Time
    expires_at: Time


HandshakeKind = Literal["watchdog", "no_watchdog", "none"]


class ClosedRecommendation(TypedDict):
    id: str
    values: Numbers
    at: Time
    outcome: Annotated[EventKind, Field(description="approve, reject, expire or withdraw.")]
    who: Annotated[str | None, Field(description="Null for the gateway itself.")]
    reason: str
    written: Annotated[Written | None, Field(description="What became of an approval's write. Otherwise null.")]
    message: Annotated[str, Field(description="All of this, for an operator.")]


class RunningExperiment(TypedDict):
    kind: Annotated[str, Field(description="`trial` or `step_test`. Its own route has the rest.")]
    started_by: str
    arm: Annotated[Arm, Field(description="Whose turn it is, in a trial. Otherwise `policy`.")]
    ends_at: Time
    message: Annotated[str, Field(description="What it does now, for an operator.")]


class LoopState(TypedDict):
    name: str
    plant: str
    at: Annotated[Time, Field(description="The time of the scan that all of this comes from.")]
    mode: Mode
    resume_mode: Annotated[
        Mode | None, Field(description="The mode that a trip or a restart took it from, until a person decides.")
    ]
    revision: Annotated[int, Field(description="Moves on with each change of mode, trip or policy.")]
    in_control: Annotated[bool, Field(description="The DCS follows this gateway.")]
    phase: Annotated[str, Field(description="idle, engaging, engaged or releasing.")]
    handshake: Annotated[HandshakeKind, Field(description="Only a `watchdog` takes the loop back if the gateway dies.")]
    watchdog: Annotated[Watchdog | None, Field(description="Its kind.")]
    operator_switches: Annotated[bool, Field(description="Only an operator can put the DCS in remote.")]
    left_in_remote: Annotated[bool, Field(description="The DCS is in remote, and the gateway does not steer.")]
    permit: Annotated[bool | None, Field(description="The operator's permit. Null if it is not named, or unread.")]
    scan_s: float
    interval_s: float
    trip: Trip | None
    hold: Annotated[Trouble | None, Field(description="Why the loop makes no move now.")]
    riding_through: Annotated[RideThrough | None, Field(description="A short fault that the loop is waiting out.")]
    conditions: Annotated[list[Trouble], Field(description="All that is wrong on this scan, worst first.")]
    warning: Annotated[
        str | None, Field(description="That the loop cycles, or the plant no longer fits the model or the policy.")
    ]
    steering: Annotated[Steering | None, Field(description="Where moves come from, while the gateway has the loop.")]
    inputs: dict[str, Input]
    outputs: dict[str, Output]
    decision: Choice | None
    recommendation: Recommendation | None
    last_recommendation: Annotated[ClosedRecommendation | None, Field(description="The last to end since the start.")]
    policy: PolicyInUse
    challenger: Challenger | None
    fallback: Fallback | None
    experiment: RunningExperiment | None


class Happening(TypedDict):
    kind: EventKind | str
    subject: str
    text: str
    who: Annotated[str | None, Field(description="Null for the gateway itself.")]


class Event(Happening):
    id: int
    at: Time


class Decision(Choice):
    id: int
    mode: Annotated[Mode | str, Field(description="As the scan began.")]
    inputs: Numbers
    seen: Annotated[Numbers, Field(description="The inputs after filters and substitutes.")]
    readbacks: Numbers
    steering: Steering | str | None
    observations: Annotated[list[float | None] | None, Field(description="In the order of the policy's manifest.")]
    hold: Trouble | None
    write_detail: str
    policy_digest: Annotated[str, Field(description="Of the active policy, or of a trial's rival in its periods.")]
    trial_arm: Annotated[Arm | str | None, Field(description="Whose period of a trial it was.")]
    challenger_proposed: Numbers | None
    events: list[Happening]


class Series(TypedDict):
    kind: Annotated[str, Field(description="input, readback, move, proposal, challenger or value.")]
    name: str
    unit: str
    low: Annotated[list[float | None], Field(description="The lowest value in each bucket; null if it had none.")]
    high: list[float | None]


class RecordedSeries(TypedDict):
    kind: str
    name: str
    unit: str
    times: list[float]
    values: Annotated[list[float | None], Field(description="Null where there was no Good value, or no record.")]


class Trend(TypedDict):
    step_s: int
    times: Annotated[list[int], Field(description="Each bucket's start, in Unix seconds.")]
    series: list[Series]
    recorded: Annotated[
        list[RecordedSeries] | None, Field(description="From the journal, if the buckets are too wide to make a line.")
    ]
    marks: Annotated[list[Event], Field(description="The newest starts, trips and changes of mode or policy.")]


class TrackingError(TypedDict):
    input: str
    target: str
    unit: str
    mode: Mode
    samples: int
    mean_error: Annotated[float, Field(description="Of its size, whatever its sign.")]
    rms_error: float
    worst_error: float


class RejectionReason(TypedDict):
    reason: str
    count: int


class PolicyRecord(TypedDict):
    """A policy's scorecard on one loop. A share is from 0 to 1, and null where there is nothing to share."""

    loop: str
    policy: str
    policy_digest: str
    days: float
    seconds_in_mode: Annotated[dict[str, float], Field(description="For each mode, and for `challenger`.")]
    decisions: int
    decisions_as_challenger: int
    limited_share: float | None
    limits: Annotated[dict[str, int], Field(description="How often each limit bit.")]
    outside_trained_share: float | None
    outside_trained_s: float
    policy_failures: int
    tracking: list[TrackingError]
    approved: int
    rejected: int
    expired: int
    approval_rate: Annotated[float | None, Field(description="Of the recommendations that were answered.")]
    rejection_reasons: Annotated[list[RejectionReason], Field(description="The ten most common.")]
    trips: Annotated[dict[str, int], Field(description="By condition.")]
    complete: Annotated[bool, Field(description="False if only the newest records were read.")]
    basis: Annotated[str, Field(description="What it rests on, in a sentence.")]


class ServerState(TypedDict):
    endpoint: str
    active: bool
    failure: Annotated[str | None, Field(description="Why it cannot be used now.")]
    service_level: Annotated[int | None, Field(description="As last read, if it keeps one. 200 and up is healthy.")]


class PlantState(TypedDict):
    name: str
    ready: bool
    active_endpoint: Annotated[str | None, Field(description="The server that is read and written, if any.")]
    servers: list[ServerState]


class Readiness(TypedDict):
    ready: bool
    plants: Annotated[dict[str, str], Field(description="Why, for each plant that is not ready.")]
    loops: Annotated[dict[str, str], Field(description="Why, for each loop that fails its checks.")]


class TimeByCause(TypedDict):
    cause: Annotated[str, Field(description='Such as "gateway_down", "stop_all" or "trip:link_down".')]
    text: str
    seconds: float


class ServiceFactor(TypedDict):
    """A share is null where there is nothing to share."""

    service_factor: Annotated[float | None, Field(description="`in_control_s`, of `possible_s`.")]
    share_of_all_time: Annotated[float | None, Field(description="`in_control_s`, of `all_s`.")]
    in_control_s: float
    possible_s: Annotated[float, Field(description="`all_s`, less the time that is `left_out`.")]
    all_s: float
    free_share: Annotated[float | None, Field(description="Of the time in control, as are the next two.")]
    fallback_share: float | None
    advisory_share: float | None
    interventions: Annotated[dict[str, int], Field(description="By kind: lowered, stop_all and takeover.")]
    lost: Annotated[list[TimeByCause], Field(description="The largest first.")]
    left_out: list[TimeByCause]


class ServiceFactors(TypedDict):
    since: Time
    until: Time
    total: ServiceFactor
    loops: dict[str, ServiceFactor]
