"""What the rest of the gateway may see of a running loop. A view never changes; each scan publishes a new one."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from plantgate.core.authority.grant import is_granted
from plantgate.core.authority.handshake import is_left_in_remote
from plantgate.core.conditions import MEANINGS, Condition, Finding
from plantgate.core.limits.moves import drift_warning
from plantgate.core.records import Decision, EventKind, Phase, Proposal, Scan, Verdict, Written
from plantgate.core.setup import Setup
from plantgate.core.state import State
from plantgate.runtime.closing import Closing
from plantgate.runtime.ports import Kept
from plantgate_policies.policy import Policy


def time_to_let_go_s(setup: Setup) -> float:
    """How long a DCS may stay in remote after a hand-back before that counts as a fault."""
    return max(setup.watchdog_s / 2, 3 * setup.scan_s)


class Moment(Struct, frozen=True):
    """One scan of one loop."""

    at: float  # Unix time
    setup: Setup
    policy: Policy
    scan: Scan
    decision: Decision
    state: State  # after it
    challenger: Proposal | None = None
    written: Written | None = None  # what became of all that it sent

    def wall(self, monotonic: float) -> float:
        return self.at + monotonic - self.scan.now

    @property
    def is_stale(self) -> bool:
        """A server whose controller has stopped goes on serving the last values, as Good."""
        return any(fault.condition is Condition.PLANT_STALE for fault in self.scan.faults)


class LoopView(Struct, frozen=True):
    latest: Moment
    findings: Sequence[Finding]  # all that is wrong now, worst first
    decided: Moment | None  # the last scan that put a proposal through `decide`
    recommended: Moment | None  # the scan that raised the open recommendation
    kept: Kept
    challenger: Policy | None
    fallback: Policy | None = None
    early_warning: str = ""
    cycling: str = ""
    closed: Closing | None = None  # the last recommendation that has ended

    @property
    def warning(self) -> str:
        return self.cycling or self.drift or self.early_warning

    @property
    def drift(self) -> str:
        return drift_warning(self.latest.setup, self.latest.state.motion.tracking)

    @property
    def trip_cause(self) -> Literal["present", "cleared", "unknown"]:
        """Any other fault may hide the cause, as a lost link hides a permissive."""
        state = self.latest.state
        found = {finding.condition for finding in (*self.findings, state.hold) if finding}
        if state.trip and state.trip.condition in found:
            return "present"
        seen = state.trip and MEANINGS[state.trip.condition].seen_clearing
        return "cleared" if seen and not self.findings else "unknown"

    @property
    def left_in_remote(self) -> bool:
        """In any mode. A watchdog should end it, but may be slow, broken, or kept going by another writer."""
        setup, state, scan = self.latest.setup, self.latest.state, self.latest.scan
        if is_left_in_remote(setup, state.phase, state.authority, scan):
            return True
        spec = setup.spec.handshake
        if not spec or state.authority.wants_the_loop or not is_granted(spec, scan.in_control):
            return False
        overdue = scan.now - state.handshake.heartbeat.at >= time_to_let_go_s(setup)
        return overdue and all(finding.condition is not Condition.PLANT_STALE for finding in self.findings)

    @property
    def in_control(self) -> bool:
        """Whether the DCS follows this gateway."""
        phase = self.latest.state.phase
        if not (spec := self.latest.setup.spec.handshake):
            return phase is Phase.ENGAGED
        return phase not in (Phase.IDLE, Phase.ENGAGING) and bool(is_granted(spec, self.latest.scan.in_control))


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # up to and including each bound, then the rest; not cumulative
        self.total = 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


def _latency() -> Histogram:
    return Histogram(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


@dataclass
class LoopTally:
    """Counts since the gateway started. Only the scan task changes them."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    events: Counter[EventKind] = field(default_factory=Counter)
    trips: Counter[str] = field(default_factory=Counter)  # by condition
    holds: Counter[str] = field(default_factory=Counter)
    limits: Counter[str] = field(default_factory=Counter)  # such as "speed.max_move"
    limited: int = 0  # decisions in which any limit bit
    writes: Counter[Written] = field(default_factory=Counter)  # of setpoints
    answer_s: Histogram = field(default_factory=lambda: Histogram(2, 5, 10, 20, 30, 60, 120, 300))


@dataclass
class PlantTally:
    scans: int = 0
    missed_scans: int = 0
    scan_s: Histogram = field(default_factory=_latency)
    start_delay_s: Histogram = field(default_factory=_latency)
    inference_s: Histogram = field(default_factory=_latency)
    commit_s: Histogram = field(default_factory=_latency)
