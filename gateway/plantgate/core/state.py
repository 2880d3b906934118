"""All that a loop carries from scan to scan, in three parts. None is ever changed: each step returns a new one."""

from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from plantgate.core.conditions import Finding
from plantgate.core.constraints.observer import Tracking
from plantgate.core.records import (
    WRITING_MODES,
    Arm,
    Decision,
    Ending,
    Event,
    EventKind,
    Heartbeat,
    Mode,
    Phase,
    Proposal,
    Recommendation,
    Scan,
    Steering,
    StepTestPlan,
    TrialPlan,
    Turn,
    Values,
    WordReading,
    Writes,
)

Leg = tuple[int, float, float]
"""Of an output's travel: which output, when, and how far."""


class _Part(Struct, frozen=True, array_like=True):
    if TYPE_CHECKING:

        def but(self, **changes: Any) -> Self: ...

    else:
        but = Struct.__replace__  # a copy with these fields changed, made in C


class Experiment(_Part, frozen=True):
    """One that is running. Each kind adds its `plan`, and how far it has come."""

    who: str
    came_from: Mode
    started_at: float

    @property
    def rests(self) -> bool:
        """Whether it leaves the loop with the DCS for now."""
        return False


class RunningTrial(Experiment, frozen=True, tag="trial"):
    plan: TrialPlan
    period: int = 0  # counted from 0
    since: float = 0.0  # when that began
    arm: Arm = Arm.POLICY
    seen_at: float = 0.0  # when the plant was last in view
    resting: tuple[int, ...] | None = None  # the tests of `in_control` that hold even while the DCS has the loop
    modes: tuple[WordReading, ...] = ()  # as the trial found them, until its next period

    @property
    def rests(self) -> bool:
        return self.arm is Arm.DCS

    @property
    def ends_at(self) -> float:
        return self.since + (self.plan.periods - self.period) * self.plan.period_s


class RunningStepTest(Experiment, frozen=True, tag="step_test"):
    plan: StepTestPlan
    inputs: Values  # as they stood at the start, as are the next
    setpoints: Values

    @property
    def ends_at(self) -> float:
        return self.started_at + self.plan.duration_s


AnyExperiment = RunningTrial | RunningStepTest


class Authority(_Part, frozen=True):
    """What people and trips allow the gateway to do."""

    mode: Mode = Mode.SHADOW
    revision: int = 0
    trip: Finding | None = None
    recommendation: Recommendation | None = None
    unanswered_since: float | None = None  # a constraint has needed a move, and nobody has said yes or no
    failures: tuple[int, int, int] = (0, 0, 0)  # in a row, of each kind of `Attempt`
    resume_mode: Mode | None = None  # the mode that it lost with no person's say, until a person decides
    events: tuple[Event, ...] = ()  # of the scan in progress
    experiment: AnyExperiment | None = None

    def after(self, event: Event, **changes: Any) -> Self:
        return self.but(events=(*self.events, event), **changes)

    def ended(self, ending: Ending, reason: str, who: str = "") -> Self:
        return self.after(Event(EventKind.EXPERIMENT_END, ending, reason, who), experiment=None)

    @property
    def lasting_mode(self) -> Mode:
        """The mode that a person chose for the loop itself, and not for the time of an experiment."""
        return self.experiment.came_from if self.experiment else self.mode

    @property
    def acting_mode(self) -> Mode:
        """While a trial leaves the loop with the DCS, the gateway does what it does in shadow."""
        return Mode.SHADOW if self.experiment and self.experiment.rests else self.mode

    @property
    def wants_the_loop(self) -> bool:
        return self.acting_mode in WRITING_MODES

    @property
    def turn(self) -> Turn | None:
        if (trial := self.experiment) and isinstance(trial, RunningTrial):
            return Turn(trial.plan, trial.period, trial.since, trial.arm)
        return None

    @property
    def step_test(self) -> RunningStepTest | None:
        return self.experiment if self.experiment and isinstance(self.experiment, RunningStepTest) else None

    @property
    def arm(self) -> Arm:
        """With no trial, it is always the active policy's turn."""
        return self.experiment.arm if self.experiment and isinstance(self.experiment, RunningTrial) else Arm.POLICY


class Following(_Part, frozen=True):
    """Whether the working setpoints follow what was written."""

    expected: Values | None = None  # the last setpoints that the DCS accepted
    differs_since: float | None = None
    unknown: Values | None = None  # later ones, whose write got no answer
    nearest: Values | None = None  # the read-backs, as near as they have come while they differ
    ramping: bool = False  # they have been seen to come nearer


class Interruption(_Part, frozen=True):
    """A fault that the loop is riding through."""

    cause: Finding
    since: float  # the last heartbeat before it


class Handshake(_Part, frozen=True):
    """What the DCS has been told, and has agreed to."""

    phase: Phase = Phase.IDLE
    requested_at: float = 0.0
    heartbeat: Heartbeat = Heartbeat()
    sent: Writes | None = None  # the last scan's writes, until their result is in
    following: Following = Following()
    interruption: Interruption | None = None
    interrupted_at: tuple[float, ...] = ()  # recently
    events: tuple[Event, ...] = ()  # of the scan in progress
    steps: int = 0  # how many writes of `engage` have been made
    stepped_at: float = 0.0  # when the last write of either list was
    pulses: tuple[int, ...] = ()  # that have yet to be ended
    modes: tuple[WordReading, ...] | None = None  # as they read at the grant


class Standby(_Part, frozen=True):
    """The fallback's turn."""

    cause: Finding | None = None  # why it steers, if it does
    answers: int = 0  # of the policy, in a row
    needed: int = 0  # before the policy steers again
    offsets: Values = ()  # what is left of the step between the two, for one that gives setpoints and not moves
    new_turn: bool = False  # an experiment has changed who steers, and the newcomer has yet to decide


class Switching(_Part, frozen=True):
    """What the read-back of a discrete output has shown."""

    stage: float
    changed_at: float | None = None
    starts: tuple[float, ...] = ()  # when it went to a higher stage, oldest first


class Stepping(_Part, frozen=True):
    """A step test's present step."""

    levels: Values
    goals: Values  # the setpoints that it aims for
    left: Values = ()  # riding: the part that is not yet made
    own: Values = ()  # riding: what the policy wanted at the last decision


class Motion(_Part, frozen=True):
    """When the loop last acted, how far it has moved, and what the process has done."""

    decided_at: float | None = None
    steered_at: float = 0.0  # when the mode began, or the loop last had a usable proposal
    moved_at: float | None = None
    hold: Finding | None = None  # why the loop makes no move now
    decision_hold: Finding | None = None  # why its last decision had no proposal to act on
    travel: tuple[Leg, ...] = ()
    steering: Steering | None = None  # at that decision
    standby: Standby = Standby()
    tracking: Tracking | None = None
    switchings: dict[str, Switching] = {}  # by output, as are the next two
    guard_switchings: dict[str, Switching] = {}  # the same facts, as the guard has counted them for itself
    aims: dict[str, float] = {}  # the last proposal, before it was rounded to a stage
    stepping: Stepping | None = None


class State(_Part, frozen=True):
    authority: Authority = Authority()
    handshake: Handshake = Handshake()
    motion: Motion = Motion()

    @property
    def mode(self) -> Mode:
        return self.authority.mode

    @property
    def revision(self) -> int:
        return self.authority.revision

    @property
    def trip(self) -> Finding | None:
        return self.authority.trip

    @property
    def resume_mode(self) -> Mode | None:
        return self.authority.resume_mode

    @property
    def recommendation(self) -> Recommendation | None:
        return self.authority.recommendation

    @property
    def experiment(self) -> AnyExperiment | None:
        return self.authority.experiment

    @property
    def phase(self) -> Phase:
        return self.handshake.phase

    @property
    def hold(self) -> Finding | None:
        return self.motion.hold

    @property
    def steering(self) -> Steering | None:
        """None while the gateway does not have the loop, or a hold stops even the constraints."""
        motion = self.motion
        return motion.steering if self.phase is Phase.ENGAGED and motion.hold == motion.decision_hold else None


class Record(Struct, frozen=True, array_like=True):
    """With its `Setup`, all that it takes to repeat a decision."""

    state: State  # before
    scan: Scan
    decision: Decision
    challenger: Proposal | None = None
