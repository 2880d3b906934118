"""What goes into `decide` and what comes out.

Tuples of inputs, outputs and permissives run in the site file's order. Times are monotonic seconds.
"""

from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from plantgate.core.conditions import Finding

Reading = float | str
"""A Good value, or else the name of its status: a value that is not Good cannot be used by mistake."""

Values = tuple[float, ...]


class Text(Struct, frozen=True, array_like=True):
    """A Good text, or the name of an enumeration's number."""

    text: str
    number: float | None = None


WordReading = Reading | Text
"""Of a tag that holds a state."""


class Mode(StrEnum):
    OFF = "off"
    SHADOW = "shadow"
    ADVISORY = "advisory"
    AUTO = "auto"

    def below(self, other: "Mode") -> bool:
        return _RANK[self] < _RANK[other]


_RANK = {mode: rank for rank, mode in enumerate(Mode)}
WRITING_MODES = frozenset({Mode.ADVISORY, Mode.AUTO})


class Phase(StrEnum):
    """Where the handshake stands."""

    IDLE = "idle"
    ENGAGING = "engaging"
    ENGAGED = "engaged"
    RELEASING = "releasing"
    RELEASED = "released"  # the DCS has heard the hand-back, and has yet to let go


class Written(StrEnum):
    """What became of a scan's writes."""

    OK = "ok"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    WITHHELD = "withheld"  # never sent: the mode was lowered, or the link or the journal had failed
    LATE = "late"  # never sent: the scan was too old
    UNCOMMITTED = "uncommitted"  # sent, but the commit tag or a step of the handshake, which was to follow, was not


class Steering(StrEnum):
    """Where a loop's moves come from."""

    POLICY = "policy"
    FALLBACK = "fallback"
    FILTER = "filter"  # no policy has an answer, and the constraints alone may move the setpoints
    TEST = "test"  # a step test, alone or riding on the policy


class Arm(StrEnum):
    """Whose turn a period of a trial is."""

    POLICY = "policy"  # the active one
    RIVAL = "rival"  # another policy
    DCS = "dcs"  # the DCS's own control


class Ending(StrEnum):
    """Why an experiment ended."""

    FINISHED = "finished"
    CANCELLED = "cancelled"  # by a person
    MODE = "mode"
    STOP = "stop"
    TRIP = "trip"
    POLICY = "policy"
    RELOAD = "reload"
    RESTART = "restart"  # in no event: a reader finds the loop's next start, and no end before it
    STRAYED = "strayed"  # a step test gave way to the policy


class Plan(Struct, frozen=True, array_like=True):
    """What a person has asked of an experiment."""

    kind: ClassVar[str]  # in the journal and the API
    name: ClassVar[str]  # in a sentence

    def mode_from(self, mode: Mode) -> Mode:
        """The mode in which it runs, if it is started in `mode`."""
        return Mode.AUTO


class TrialPlan(Plan, frozen=True, tag="trial"):
    kind = name = "trial"

    period_s: float
    periods: int  # an even number
    settle_s: float  # of each period, the first part, which is not scored
    against: str = ""  # the rival policy's folder; none for the DCS's own control
    digest: str = ""  # the rival policy's, as for the next
    deltas: tuple[bool, ...] = ()

    @property
    def rival(self) -> Arm:
        return Arm.RIVAL if self.against else Arm.DCS


class StepTestPlan(Plan, frozen=True, tag="step_test"):
    kind, name = "step_test", "step test"

    amplitudes: Values  # 0 for an output that is not stepped
    duration_s: float
    beat_s: float  # each step stands for one beat or several
    alone: bool  # with the policy set aside, and not riding on it

    def mode_from(self, mode: Mode) -> Mode:
        return mode


AnyPlan = TrialPlan | StepTestPlan


class Command(Struct, frozen=True, array_like=True):
    who: str


class SetMode(Command, frozen=True, tag="mode"):
    mode: Mode
    reason: str = ""
    expected_revision: int | None = None


class Stop(Command, frozen=True, tag="stop"):
    reason: str = ""


class Acknowledge(Command, frozen=True, tag="acknowledge"):
    pass


class Resume(Command, frozen=True, tag="resume"):
    """Acknowledge any trip and go back to `resume_mode`: both, or neither."""

    expected_revision: int
    reason: str = ""


class Approve(Command, frozen=True, tag="approve"):
    id: str


class Reject(Command, frozen=True, tag="reject"):
    id: str
    reason: str = ""


class PolicyChanged(Command, frozen=True, tag="policy"):
    pass


class SettingsChanged(Command, frozen=True, tag="settings"):
    pass


class StartExperiment(Command, frozen=True, tag="experiment"):
    """It is also the command to go to the experiment's mode."""

    plan: AnyPlan
    expected_revision: int | None = None


class EndExperiment(Command, frozen=True, tag="experiment_end"):
    kind: str = ""  # only if it is of this kind


AnyCommand = (
    SetMode
    | Stop
    | Acknowledge
    | Resume
    | Approve
    | Reject
    | PolicyChanged
    | SettingsChanged
    | StartExperiment
    | EndExperiment
)


class Feedback(Struct, frozen=True, array_like=True):
    """What the DCS says of one output. None where the site file names no node."""

    readback: Reading
    low_limit: Reading | None = None
    high_limit: Reading | None = None
    windup_low: Reading | None = None
    windup_high: Reading | None = None


class Proposal(Struct, frozen=True, array_like=True):
    """What the policy saw and asked for: a move or a setpoint for each output, or why it has none."""

    observations: Values
    actions: Values = ()
    value: float | None = None
    hold: Finding | None = None


class Substitute(Struct, frozen=True, array_like=True):
    """A value that stands in for an input that has failed."""

    place: int  # of the input
    value: float
    since: float  # when the input was last Good


def with_substitutes(inputs: tuple[Reading, ...], substitutes: tuple[Substitute, ...]) -> tuple[Reading, ...]:
    values = {substitute.place: substitute.value for substitute in substitutes}
    return tuple([values.get(place, reading) for place, reading in enumerate(inputs)])


class Heartbeat(Struct, frozen=True, array_like=True):
    count: int = 0
    beats: int = 0  # since the request
    at: float = 0.0
    found: Reading | None = None  # what the tag held before the request
    landed_at: float = 0.0  # `at`, of the last beat that the DCS is known to have taken


class Scan(Struct, frozen=True, array_like=True):
    """All that one scan brings to one loop."""

    now: float
    nonce: int  # random: starts the heartbeat and names recommendations
    inputs: tuple[Reading, ...]
    outputs: tuple[Feedback, ...]
    permissives: tuple[WordReading, ...] = ()
    in_control: tuple[WordReading, ...] = ()  # for each of its tests
    heartbeat: Reading | None = None  # its node, or an echo's source
    modes: tuple[WordReading, ...] = ()  # the handshake's `mode_tags`
    permit: WordReading | None = None
    proposal: Proposal | None = None
    written: Written | None = None  # of the scan before
    write_detail: str = ""
    faults: tuple[Finding, ...] = ()  # found outside `decide`: in the link, the gateway, or a run of scans
    commands: tuple[AnyCommand, ...] = ()
    fallback: Proposal | None = None
    cycling: bool = False
    deferred: bool = False  # other loops have used up this scan, so a decision that is due waits for the next
    seen: tuple[Reading, ...] = ()  # the inputs after filters and substitutes; empty where that changes nothing
    substitutes: tuple[Substitute, ...] = ()
    rival: Proposal | None = None  # of the other policy in a trial
    shared: Heartbeat | None = None  # the last beat of a watchdog that several loops share


class Recommendation(Struct, frozen=True, array_like=True):
    id: str
    values: Values
    readbacks: Values
    inputs: Values
    raised_at: float
    expires_at: float
    for_test: bool = False


class Writes(Struct, frozen=True, array_like=True):
    """Steps and resets are places in the handshake's `writes`."""

    heartbeat: int | float | None = None
    setpoints: Values | None = None
    request: bool | None = None  # whether the steps engage or release
    steps: tuple[int, ...] = ()  # one after the other, once the rest has landed
    resets: tuple[int, ...] = ()  # pulses that end
    refresh: Values | None = None  # the setpoints, where writing them is the heartbeat

    @property
    def beats(self) -> bool:
        return self.heartbeat is not None or self.refresh is not None


class EventKind(StrEnum):
    """The comment names the event's `subject`."""

    MODE = "mode"  # the new mode
    TRIP = "trip"  # the condition
    ACKNOWLEDGE = "acknowledge"  # the condition
    HOLD = "hold"  # the condition
    RESUME = "resume"
    ENGAGE = "engage"
    HAND_BACK = "hand_back"
    RECOMMEND = "recommend"  # the recommendation's id, as for the next four
    APPROVE = "approve"
    REJECT = "reject"
    EXPIRE = "expire"
    WITHDRAW = "withdraw"
    REFUSE = "refuse"  # the kind of command
    INPUT = "input"  # the input's name
    SUBSTITUTE = "substitute"  # the input's name, as for the next
    SUBSTITUTE_END = "substitute_end"
    POLICY = "policy"  # the digest
    CHALLENGER = "challenger"  # the digest, or nothing when it is removed
    FALLBACK = "fallback"  # the condition for which it takes over, or nothing when the policy steers again
    WARNING = "warning"  # "raised" or "cleared"
    RELOAD = "reload"  # what it did to the loop, or "site" for the event of the whole gateway
    START = "start"  # the mode. By a person: a reload started the loop
    STOP = "stop"  # by nobody: the gateway shut down, or a reload ended the loop
    PRUNE = "prune"  # the id of the last decision removed
    EXPERIMENT = "experiment"  # its kind, as it starts
    PERIOD = "period"  # of an experiment. In a trial, the `Arm` whose turn begins
    EXPERIMENT_END = "experiment_end"  # the `Ending`
    PERMISSIVE = "permissive"  # "unmet", or nothing once all are met again


class Event(Struct, frozen=True, array_like=True):
    kind: EventKind
    subject: str = ""
    text: str = ""
    who: str = ""  # nobody: the gateway itself


class Verdict(StrEnum):
    NONE = "none"  # nothing was decided on this scan
    HOLD = "hold"
    SHADOW = "shadow"  # shown, not written
    STAY = "stay"  # no move is needed, or none is left after the limits
    RECOMMEND = "recommend"
    WAIT = "wait"  # an earlier recommendation stands, or the working setpoint is still ramping
    MOVE = "move"
    APPROVED = "approved"
    TRACK = "track"  # the working setpoint, copied while engaging


class Turn(Struct, frozen=True, array_like=True):
    """Where a trial stands."""

    plan: TrialPlan
    period: int = 0  # counted from 0
    since: float = 0.0  # when that began
    arm: Arm = Arm.POLICY


class Decision(Struct, frozen=True, array_like=True):
    verdict: Verdict = Verdict.NONE
    writes: Writes | None = None
    proposed: Values | None = None  # the proposal as setpoints
    values: Values | None = None  # after the limits
    limits: tuple[str, ...] = ()  # each one that bit, such as "speed.max_move" or "pressure.max"
    hold: Finding | None = None
    events: tuple[Event, ...] = ()
    refusals: tuple[str, ...] = ()  # for each command, why not; empty text where it was carried out
    steering: Steering | None = None
    turn: Turn | None = None
