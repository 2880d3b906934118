"""The site file's keys, types and defaults. Rules that span keys are in `rules`.

The docstring under a key describes it, and any keys just above that have none. `make docs` copies it into the manual
and the JSON Schema.
"""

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
    """The address of the console, the API and the metrics."""
    state_dir: str = "state"
    """The folder for the journal, accounts and certificates, on a local disk. Only one gateway may use it."""
    tls_certificate: str | None = None
    tls_key: str | None = None
    """The PEM files for HTTPS, with no passphrase."""
    allow_plain_http: bool = False
    """If true, the gateway may listen beyond loopback without TLS. This is for a proxy that provides it."""
    public_metrics: bool = False
    """If true, anyone may read `/metrics`, which holds process values."""
    journal_keep_days: Positive = 365
    journal_max_mb: Positive = 20_000
    """The age and the size at which the oldest decisions are removed."""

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
    """The server's address, as `opc.tcp://host:port`."""
    standby_endpoints: Annotated[tuple[Annotated[str, AfterValidator(_endpoint)], ...], Field(max_length=7)] = ()
    """Up to seven redundant servers for the same plant."""
    use_service_level: Annotated[bool, Field(strict=True)] = True
    """A server at ServiceLevel 0 or 1 is not used. Set this to false for one that shows 0 while in service."""
    security: Annotated[str, AfterValidator(_security)] = "best"
    """`"best"` signs and encrypts with the strongest security policy on offer. You can also name one, or `"none"`."""
    user: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    """Log in by name, with the password in an environment variable or a file."""
    user_certificate: str | None = None
    user_key: str | None = None
    """The files with which to log in by certificate."""
    namespace: str | None = None
    """The URI for node ids that name no namespace."""
    scan_s: Annotated[Seconds, Field(ge=0.01)] = 1
    """The time between scans."""
    heartbeat: Annotated[NodeId | None, BeforeValidator(none_by_name)]
    """A counter or bit that the controller keeps changing. `"none"` gives up the only test that data is fresh."""
    stale_after_s: Seconds | None = None
    """Loops trip once the heartbeat has stood still this long. The default is 3 s, or 3 scans if longer."""
    timeout_s: Seconds = 2
    """The deadline for each request."""
    policy_deadline_s: Seconds | None = None
    """How long a scan waits for policies. The default is half a scan, between 0.1 s and a quarter of the watchdog
    time."""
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
    """The node's counts, as `[low, high]`."""
    value: Span
    """The same two points in plant units."""


class OnBad(SiteTable):
    """What stands in for an input that has failed: its last Good value, or a stated one."""

    keep_last_s: Seconds | None = None
    """Use the last Good value for this long."""
    value: Number | None = None
    for_s: Seconds | None = None
    """Use `value` for `for_s` seconds."""

    @property
    def limit_s(self) -> float:
        return self.keep_last_s or self.for_s or 0


class InputSpec(SiteTable):
    node: NodeId | None = None
    """Read the input from this node."""
    plant: str | None = None
    """The plant that has the node, if it is not the loop's own."""
    formula: FormulaText | None = None
    """Calculate the input from other signals."""
    initial: Number | None = None
    """The gateway holds the input, starting from this value. Operators set it, and it survives restarts."""
    unit: str
    """The unit must match the policy's, and the server's if it gives one. Units are never converted."""
    server_unit: str | None = None
    """The server's spelling of the unit, such as `"degC"` for `"°C"`."""
    scale: Scale | None = None
    """Converts raw counts to plant units, as in `{ raw = [0, 27648], value = [0, 60] }`."""
    valid: Span
    """A reading outside `[low, high]` is a bad scan."""
    target: str | None = None
    """Marks this input as controlled, and names the input that holds its target."""
    entered: bool = False
    """Set this to true if an operator enters the value. It may then stand still, or read as forced."""
    trip_above: Number | None = None
    trip_below: Number | None = None
    """A reading beyond this limit trips the loop at once."""
    frozen_after_s: Seconds | None = None
    """No change for this long is a bad scan. By default the gateway learns the time."""
    filter_s: Seconds | None = None
    """The time constant of a first-order filter."""
    on_bad: OnBad | None = None
    """A substitute for a failed reading: `{ keep_last_s = 300 }`, or `{ value = 12, for_s = 300 }`."""
    recommendation_drift: Positive | None = None
    """A change this large withdraws an open recommendation. The default is 5% of `valid`, or any change of a held
    input."""


class OutputSpec(SiteTable):
    node: NodeId
    """The remote setpoint, which the gateway writes. It may be a Float, a Double or an integer."""
    readback: NodeId
    """The DCS's working setpoint, which confirms each write."""
    unit: str
    server_unit: str | None = None
    scale: Scale | None = None
    """The unit, the server's spelling of it, and any scale, as for an input."""
    readback_scale: Annotated[Scale | None, BeforeValidator(none_by_name)] = Field(
        default_factory=lambda given: given.get("scale")
    )
    """Replaces `scale` for the read-back and the live limits. `"none"` means plant units."""
    range: Span
    """The setpoint stays within `[low, high]`."""
    max_move: Positive
    """The largest change in one decision."""
    max_travel_per_min: Positive | None = None
    """The largest sum of moves, up and down, in any 60 s, even across a restart."""
    deadband: Annotated[Number, Field(ge=0)] = 0
    """Smaller moves are not made."""
    skip_bands: tuple[Span, ...] = ()
    """The setpoint never rests inside these bands, such as `[[44, 46]]`. One move must be able to cross each."""
    low_limit_node: NodeId | None = None
    high_limit_node: NodeId | None = None
    """The operator's live limits."""
    windup_low_node: NodeId | None = None
    windup_high_node: NodeId | None = None
    """While one is true, no move is made in that direction."""
    readback_tolerance: Positive | None = None
    """A read-back this near confirms a write. The default is 0.25% of `range`, and allows for rounding."""
    min_recommended_move: Positive | None = None
    """A smaller move is not recommended. The default is 1% of `range`."""
    values: Stages | None = None
    """The stages of a discrete output, which needs no `unit`, `range` or `max_move`."""
    max_stages: Annotated[Count, Field(ge=1)] | None = None
    """The most stages in one move. The default is 1, unless `max_move` is given."""
    min_dwell_s: Annotated[Number, Field(ge=0, le=1e7)] | None = None
    """The shortest stay at a stage."""
    max_starts_per_hour: Annotated[Count, Field(ge=1)] | None = None
    """The most changes to a higher stage in any hour."""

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
    """The limits that the input must not cross."""

    def admit(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class ConstraintsSpec(SiteTable):
    model: str
    """The model file that predicts the process."""
    limits: Annotated[dict[str, Bounds], Field(min_length=1)]
    """The `min` or `max` of each constrained input."""
    horizon: Annotated[Count, Field(ge=1, le=500)] | None = None
    """How many decisions ahead to predict. By default it follows from the model's settling time."""


class ObjectiveSpec(SiteTable):
    cost_per_hour: FormulaText
    """A formula for the cost, such as `"price * valve / 100"`."""
    unit: str = ""
    """The cost's unit, such as `"EUR"`."""


class EvidenceSpec(SiteTable):
    """What the journal must show of the active policy before the loop may go to auto."""

    window_days: Positive = 30
    """How far back the scorecard looks."""
    min_decisions: Count = 0
    min_approvals: Count = 0
    min_approval_rate: Share = 0
    """The least that the scorecard must show. A rate runs from 0 to 1."""
    max_limited_share: Share = 1
    max_outside_trained_share: Share = 1
    """The most that the scorecard may show, from 0 to 1."""


class LoopSpec(SiteTable):
    plant: str
    """The plant's name."""
    policy: str
    """The policy's folder. Engineers can activate the folders beside it, until the file names another."""
    fallback: str | None = None
    """The folder of a second policy, which steers while the first has no answer."""
    interval_s: Seconds
    """The time between decisions, which must equal the policy's. It is rounded up to whole scans."""
    bad_scans: Annotated[Count, Field(ge=1)] = 3
    """One bad scan or failed decision holds the loop, and this many in a row trip it."""
    recommendation_ttl_s: Seconds = 60
    """How long a recommendation stays open."""
    max_hold_s: Seconds | None = None
    """In `auto`, a hold this long trips. The default is 10 intervals, or `watchdog_s` plus 5 intervals if longer."""
    readback_wait_s: Seconds | None = None
    """How long the read-back may differ from a write without coming nearer. The default is 3 scans, and at least 1
    s."""
    engage_timeout_s: Seconds | None = None
    """How long the DCS may take to grant control. The default is 10 s, or 600 s if the operator switches the mode."""
    permissives: tuple[TagTest, ...] = ()
    """Tests that must all pass. A failure blocks engaging, and trips."""
    inputs: Annotated[dict[Name, InputSpec], Field(min_length=1)]
    """What the loop reads, by name."""
    outputs: Annotated[dict[Name, OutputSpec], Field(min_length=1)]
    """The setpoints that the loop writes, by name."""
    handshake: Annotated[HandshakeSpec | None, BeforeValidator(none_by_name)]
    """How the gateway takes the loop and hands it back. A lab rig may say `"none"`."""
    constraints: ConstraintsSpec | None = None
    """Limits on the process itself. A model predicts whether a move would cross them."""
    require_for_auto: EvidenceSpec | None = None
    """What the policy's scorecard must show before the loop may go to `auto`."""
    objective: ObjectiveSpec | None = None
    """What the loop should minimise. By default it follows each `target`, with a small cost on moves."""
    faceplate: FaceplateSpec | None = None
    """Tags that show the gateway on the DCS's own screens."""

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
    """The version of the file's format."""
    service: ServiceSpec = ServiceSpec()
    """Where the gateway listens, and keeps its state."""
    plants: Annotated[dict[Name, PlantSpec], Field(min_length=1)]
    """The OPC UA servers, by name."""
    loops: dict[Name, LoopSpec] = Field(default_factory=dict)
    """The control loops, by name."""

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
