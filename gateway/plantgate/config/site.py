"""The site file's keys, types and defaults. Rules that span keys are in `rules`."""

import re
from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from plantgate.config.handshake import (
    FaceplateSpec,
    HandshakeSpec,
    TagTest,
)
from plantgate.config.values import (
    Count,
    FormulaText,
    Name,
    NodeId,
    Number,
    Positive,
    Seconds,
    Share,
    SiteTable,
    Span,
    none_by_name,
)
from plantgate_common.problems import BadValueError

FORMAT = 1
MAX_STAGES = 100
SECURITY = ("best", "Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss", "none")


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


def _flag_as_number(value: Any) -> Any:
    return float(value) if isinstance(value, bool) else value


def _stages(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(values)) != len(values) or not 2 <= len(values) <= MAX_STAGES:
        remedy = "List each once, as in [0, 1, 2, 3] or [false, true]."
        raise BadValueError(f"does not hold 2 to {MAX_STAGES} different values", remedy)
    return tuple(sorted(values))


Stage = Annotated[Number, Field(gt=-1e30, lt=1e30), BeforeValidator(_flag_as_number)]
Stages = Annotated[tuple[Stage, ...], AfterValidator(_stages)]
_STAGES = TypeAdapter[tuple[float, ...]](Stages)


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
    heartbeat: Annotated[NodeId | None, BeforeValidator(none_by_name)]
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
    readback_scale: Annotated[Scale | None, BeforeValidator(none_by_name)] = Field(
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
    handshake: Annotated[HandshakeSpec | None, BeforeValidator(none_by_name)]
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
    loops: dict[Name, LoopSpec] = Field(default_factory=dict)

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
