"""The site file's keys, types and defaults. Rules that span keys are in `rules`.

A validator's message reads "cause. Remedy.".
"""

import math
import re
from collections.abc import Callable
from enum import StrEnum
from functools import cached_property
from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from plantgate.config.formulas import parse_formula
from plantgate.config.nodes import Node, parse_node, part_of
from plantgate_common.problems import BadValueError

FORMAT = 1
MAX_STAGES = 100
HEARTBEAT_WRAP = 32768
SECURITY = ("best", "Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss", "none")


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise BadValueError(f"{text!r} is not a usable name", "Use up to 64 letters, digits, '_', '-' and '.'.")
    return text


def _node(text: str) -> str:
    parse_node(text)
    return text.strip()


def _part(given: Any) -> Any:
    """A table that names an element or a bit becomes text, so that every node id is of one type."""
    if not isinstance(given, dict):
        return given
    if not isinstance(whole := given.get("id"), str) or given.keys() - {"id", "index", "bit"}:
        remedy = 'Write it like { id = "s=AI", index = 3 } or { id = "s=Status", bit = 2 }.'
        raise BadValueError(f"a table with the keys {', '.join(given) or 'none':.70} names no node", remedy)
    for key, most in (("index", 2**31 - 1), ("bit", 63)):
        if key in given and not (type(given[key]) is int and 0 <= given[key] <= most):
            raise BadValueError(f"{key} = {given[key]!r:.60} does not fit", f"Give a whole number from 0 to {most}.")
    return part_of(_node(whole), given.get("index"), given.get("bit"))


def _listen(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536 and "/" not in host):
        raise BadValueError(f"{text!r} is not an address and a port", 'Write it like "127.0.0.1:8080".')
    return text


def _endpoint(text: str) -> str:
    match = re.fullmatch(r"opc\.tcp://(\[[\w:.%]+\]|[^\s/:@]+)(?::(\d{1,5}))?(/.*)?", text.strip(), re.I)
    if not match or int(match[2] or 0) > 65535:
        # The text is not repeated, since it may hold a password.
        raise BadValueError("is not an OPC UA address", 'Write it like "opc.tcp://plc:4840", with no user or password.')
    return f"opc.tcp://{match[1]}:{match[2] or 4840}{match[3] or ''}"


def _security(text: str) -> str:
    for choice in SECURITY:
        if re.sub("[-_]", "", text).lower() == choice.replace("_", "").lower():
            return choice
    raise BadValueError(
        f"{text!r} is not a security policy", f"Leave the key out, or use one of {', '.join(SECURITY)}."
    )


def _none_by_name(value: Any) -> Any:
    """Doing without a safeguard takes the word "none": leaving the key out is an error."""
    return None if isinstance(value, str) and value.lower() == "none" else value


def _flag_as_number(value: Any) -> Any:
    return float(value) if isinstance(value, bool) else value


def _stages(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(values)) != len(values) or not 2 <= len(values) <= MAX_STAGES:
        remedy = "List each once, as in [0, 1, 2, 3] or [false, true]."
        raise BadValueError(f"does not hold 2 to {MAX_STAGES} different values", remedy)
    return tuple(sorted(values))


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _word(value: Any) -> bool | float | str:
    if isinstance(value, bool) or (isinstance(value, str) and len(value) <= 200):
        return value
    if isinstance(value, int | float) and abs(value) <= 2**53 and math.isfinite(value):
        return float(value)
    raise BadValueError(f"{value!r:.60} is no value of a tag", "Give true or false, a number, or a short text.")


Word = Annotated[bool | float | str, PlainValidator(_word)]
"""A state of a tag. True and false are 1 and 0, as Boolean tags read, and text may be an enumeration's name."""
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Seconds = Annotated[Number, Field(ge=0.001, le=1e7)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=0)]
Span = tuple[Number, Number]
Stage = Annotated[Number, Field(gt=-1e30, lt=1e30), BeforeValidator(_flag_as_number)]
Stages = Annotated[tuple[Stage, ...], AfterValidator(_stages)]
_STAGES = TypeAdapter[tuple[float, ...]](Stages)
Name = Annotated[str, AfterValidator(_name)]
FormulaText = Annotated[str, AfterValidator(lambda text: parse_formula(text).text)]
NodeId = Annotated[str, BeforeValidator(_part), AfterValidator(_node)]


class SiteTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ServiceSpec(SiteTable):
    listen: Annotated[str, AfterValidator(_listen)] = "127.0.0.1:8080"
    state_dir: str = "state"
    tls_certificate: str | None = None
    tls_key: str | None = None
    allow_plain_http: bool = False
    public_metrics: bool = False
    journal_keep_days: Positive = 365
    journal_max_mb: Positive = 20_000

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def on_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


class PlantSpec(SiteTable):
    endpoint: Annotated[str, AfterValidator(_endpoint)]
    standby_endpoints: Annotated[tuple[Annotated[str, AfterValidator(_endpoint)], ...], Field(max_length=7)] = ()
    use_service_level: Annotated[bool, Field(strict=True)] = True
    security: Annotated[str, AfterValidator(_security)] = "best"
    user: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    user_certificate: str | None = None
    user_key: str | None = None
    namespace: str | None = None
    scan_s: Annotated[Seconds, Field(ge=0.01)] = 1
    heartbeat: Annotated[NodeId | None, BeforeValidator(_none_by_name)]
    stale_after_s: Seconds | None = None
    timeout_s: Seconds = 2
    policy_deadline_s: Seconds | None = None
    rehearsal: ClassVar[bool] = False  # no key: only a command's --rehearse makes one

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.endpoint, *self.standby_endpoints

    @property
    def stale_s(self) -> float:
        return self.stale_after_s or max(3, 3 * self.scan_s)


class Scale(SiteTable):
    """A straight line from a node's raw counts to plant units."""

    raw: Span
    value: Span


class OnBad(SiteTable):
    """What stands in for an input that has failed: its last Good value, or a stated one."""

    keep_last_s: Seconds | None = None
    value: Number | None = None
    for_s: Seconds | None = None

    @property
    def limit_s(self) -> float:
        return self.keep_last_s or self.for_s or 0


class InputSpec(SiteTable):
    node: NodeId | None = None
    plant: str | None = None  # whose server has the node, if not the loop's own
    formula: FormulaText | None = None
    initial: Number | None = None  # with no node: the gateway holds the value, and operators set it
    unit: str
    server_unit: str | None = None
    scale: Scale | None = None
    valid: Span
    target: str | None = None  # the input that this one is controlled to
    entered: bool = False  # by an operator, as a target is: it may stand still, and read as forced
    trip_above: Number | None = None
    trip_below: Number | None = None
    frozen_after_s: Seconds | None = None
    filter_s: Seconds | None = None
    on_bad: OnBad | None = None
    recommendation_drift: Positive | None = None


class OutputSpec(SiteTable):
    node: NodeId
    readback: NodeId
    unit: str
    server_unit: str | None = None
    scale: Scale | None = None
    readback_scale: Annotated[Scale | None, BeforeValidator(_none_by_name)] = Field(
        default_factory=lambda given: given.get("scale")
    )
    range: Span
    max_move: Positive
    max_travel_per_min: Positive | None = None
    deadband: Annotated[Number, Field(ge=0)] = 0
    skip_bands: tuple[Span, ...] = ()
    low_limit_node: NodeId | None = None
    high_limit_node: NodeId | None = None
    windup_low_node: NodeId | None = None
    windup_high_node: NodeId | None = None
    readback_tolerance: Positive | None = None
    min_recommended_move: Positive | None = None
    values: Stages | None = None  # the only ones that a discrete output takes, lowest first
    max_stages: Annotated[Count, Field(ge=1)] | None = None  # in one move
    min_dwell_s: Annotated[Number, Field(ge=0, le=1e7)] | None = None
    max_starts_per_hour: Annotated[Count, Field(ge=1)] | None = None

    def resting_near(self, value: float) -> float:
        """The nearest value at which the output can stand, within its range."""
        low, high = self.range
        stages = [stage for stage in self.values or () if low <= stage <= high]
        return min(stages, key=lambda stage: abs(stage - value), default=min(max(value, low), high))

    @model_validator(mode="before")
    @classmethod
    def _with_discrete_defaults(cls, given: Any) -> Any:
        """Unless the file says otherwise, a discrete output may take all its values, one stage at a time."""
        if not isinstance(given, dict) or given.get("values") is None:
            return given
        try:
            stages = _STAGES.validate_python(given["values"])
        except ValidationError:
            stages = (0, 1)  # the key's own error says what is wrong
        defaults: dict[str, Any] = {"unit": "", "range": (stages[0], stages[-1])}
        if "max_move" not in given:
            step = given.get("max_stages")
            step = min(step, len(stages) - 1) if type(step) is int and step > 0 else 1
            longest = max(high - low for low, high in zip(stages, stages[step:], strict=False))
            defaults |= {"max_stages": 1, "max_move": longest}
        return defaults | given


class TagTest(SiteTable):
    """A permissive, or one of the signs that the DCS follows the gateway."""

    node: NodeId
    equals: Word | None = None
    one_of: Annotated[tuple[Word, ...], Field(min_length=1, max_length=64)] | None = None
    message: Annotated[str, Field(min_length=1, max_length=200)] | None = None  # the site's own words for a failure

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.equals is None) == (self.one_of is None):
            remedy = 'Write it like { node = "s=Running", equals = true }.'
            raise BadValueError("needs exactly one of equals and one_of", remedy)
        return self

    @cached_property
    def accepted(self) -> tuple[Word, ...]:
        return self.one_of or () if self.equals is None else (self.equals,)

    @cached_property
    def is_flag(self) -> bool:
        return isinstance(self.equals, bool)


class TagWrite(SiteTable):
    node: NodeId
    value: Word
    pulse: Annotated[bool, Field(strict=True)] = False  # set back to false, 0 or no text on a later scan


class ModeTag(NamedTuple):
    """A node that `engage` sets and `release` sets back. Nobody else should change it in between."""

    node: str
    engaged: Word
    released: Word
    engage_at: int  # the places of the two writes in their lists
    release_at: int

    @property
    def is_flag(self) -> bool:
        return self.engaged is True and self.released is False


class Watchdog(StrEnum):
    COUNTER = "counter"
    TOGGLE = "toggle"
    ECHO = "echo"
    RELOAD = "reload"
    REFRESH = "refresh"


class HeartbeatSpec(SiteTable):
    node: NodeId | None = None
    kind: Annotated[Watchdog, BeforeValidator(_lower_case)] = Watchdog.COUNTER
    wrap: Annotated[Count, Field(ge=2, le=2**31)] | None = None  # a counter goes back to 0 instead of reaching it
    source: NodeId | None = None  # what an echo copies, if not the plant's heartbeat
    value: Positive | None = None  # what a reload writes, if not watchdog_s


def _request(value: bool) -> Callable[[dict[str, Any]], tuple[TagWrite, ...]]:
    """`request` is the short spelling of one write that engages and one that releases."""
    return lambda given: (TagWrite(node=given["request"], value=value),) if given.get("request") else ()


def _in_full(**rest: Any) -> BeforeValidator:
    """A node alone stands for a table."""

    def in_full(given: Any) -> Any:
        is_a_node = isinstance(given, str) or (isinstance(given, dict) and "id" in given)
        return {"node": _node(_part(given)), **rest} if is_a_node else given

    return BeforeValidator(in_full)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


_Writes = Annotated[tuple[TagWrite, ...], BeforeValidator(_listed), Field(max_length=16)]
_Tests = Annotated[tuple[TagTest, ...], BeforeValidator(_listed), Field(min_length=1, max_length=16)]


class HandshakeSpec(SiteTable):
    request: NodeId | None = None
    engage: _Writes = Field(default_factory=_request(True))
    release: _Writes = Field(default_factory=_request(False))
    in_control: Annotated[_Tests, _in_full(equals=True)]
    heartbeat: Annotated[HeartbeatSpec | None, _in_full(), BeforeValidator(_none_by_name)]
    permit: Annotated[TagTest | None, _in_full(equals=True)] = None
    commit: NodeId | None = None
    watchdog_s: Seconds = 5
    engage_timeout_s: Seconds | None = None

    @cached_property
    def writes(self) -> tuple[TagWrite, ...]:
        return self.engage + self.release

    @cached_property
    def pulses(self) -> tuple[int, ...]:
        """Their places in `writes`."""
        return tuple(place for place, write in enumerate(self.writes) if write.pulse)

    @cached_property
    def mode_tags(self) -> tuple[ModeTag, ...]:
        def last_levels(writes: tuple[TagWrite, ...]) -> dict[Node, int]:
            return {parse_node(write.node): place for place, write in enumerate(writes) if not write.pulse}

        engaged, released = last_levels(self.engage), last_levels(self.release)
        pairs = [(at, released[node]) for node, at in engaged.items() if node in released]
        return tuple(ModeTag(self.engage[a].node, self.engage[a].value, self.release[b].value, a, b) for a, b in pairs)


class FaceplateSpec(SiteTable):
    """The gateway on the DCS's own screens."""

    mode: NodeId | None = None
    condition: NodeId | None = None
    recommendation: NodeId | None = None
    recommended: dict[str, NodeId] = {}  # by output
    approve: NodeId | None = None
    reject: NodeId | None = None


class Bounds(SiteTable):
    min: Number | None = None
    max: Number | None = None

    def admit(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class ConstraintsSpec(SiteTable):
    model: str
    limits: Annotated[dict[str, Bounds], Field(min_length=1)]
    horizon: Annotated[Count, Field(ge=1, le=500)] | None = None


class ObjectiveSpec(SiteTable):
    cost_per_hour: FormulaText
    unit: str = ""  # of the cost, such as "EUR"


class EvidenceSpec(SiteTable):
    """What the journal must show of the active policy before the loop may go to auto."""

    window_days: Positive = 30
    min_decisions: Count = 0
    min_approvals: Count = 0
    min_approval_rate: Share = 0
    max_limited_share: Share = 1
    max_outside_trained_share: Share = 1


class LoopSpec(SiteTable):
    plant: str
    policy: str
    fallback: str | None = None
    interval_s: Seconds
    bad_scans: Annotated[Count, Field(ge=1)] = 3
    recommendation_ttl_s: Seconds = 60
    max_hold_s: Seconds | None = None
    readback_wait_s: Seconds | None = None
    engage_timeout_s: Seconds | None = None
    permissives: tuple[TagTest, ...] = ()
    inputs: Annotated[dict[Name, InputSpec], Field(min_length=1)]
    outputs: Annotated[dict[Name, OutputSpec], Field(min_length=1)]
    handshake: Annotated[HandshakeSpec | None, BeforeValidator(_none_by_name)]
    constraints: ConstraintsSpec | None = None
    require_for_auto: EvidenceSpec | None = None
    objective: ObjectiveSpec | None = None
    faceplate: FaceplateSpec | None = None

    @property
    def has_watchdog(self) -> bool:
        """Whether the DCS takes the loop back by itself if the gateway dies."""
        return bool(self.handshake and self.handshake.heartbeat)

    @property
    def grant_within_s(self) -> float:
        """An operator who has to switch the mode needs longer than a block does."""
        given = (self.handshake and self.handshake.engage_timeout_s) or self.engage_timeout_s
        return given or (600 if self.handshake and not self.handshake.engage else 10)

    @property
    def targets(self) -> dict[str, str]:
        """Each controlled input, and its target."""
        return {name: spec.target for name, spec in self.inputs.items() if spec.target}

    @property
    def discrete(self) -> dict[str, tuple[float, ...]]:
        """Each discrete output, and its values."""
        return {name: spec.values for name, spec in self.outputs.items() if spec.values}

    @property
    def borrowed(self) -> dict[str, str]:
        """Each input that is read from another plant, and that plant."""
        return {name: spec.plant for name, spec in self.inputs.items() if spec.plant and spec.plant != self.plant}

    def is_measured(self, name: str) -> bool:
        """Whether the input comes from an instrument, and not from a person."""
        spec = self.inputs[name]
        return bool(spec.node) and not spec.entered and name not in self.targets.values()


class Site(SiteTable):
    format: Literal[1] = 1
    service: ServiceSpec = ServiceSpec()
    plants: Annotated[dict[Name, PlantSpec], Field(min_length=1)]
    loops: dict[Name, LoopSpec] = {}

    @property
    def rehearsal(self) -> bool:
        return any(plant.rehearsal for plant in self.plants.values())

    def with_only(self, name: str | None) -> "Site":
        """The site with one loop, and the plants that it reads. The name may be left out if there is no other."""
        name = name or (next(iter(self.loops)) if len(self.loops) == 1 else None)
        if name not in self.loops:
            cause = f"has no loop {name!r}" if name else f"has {len(self.loops)} loops"
            raise BadValueError(
                cause, f"Name one of them: {', '.join(list(self.loops)[:20])}." if self.loops else "Add one."
            )
        loop = self.loops[name]
        plants = {plant: self.plants[plant] for plant in (loop.plant, *loop.borrowed.values())}
        return self.model_copy(update={"loops": {name: loop}, "plants": plants})
