"""The journal as its readers see it. `storage.journal.reader.History` is the real one.

These types are a stored format, which every later release reads. They owe nothing to `core`: modes, phases, verdicts,
conditions and kinds of event are plain text. Add a field only at the end and with a default, and rename none.
"""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from msgspec import Raw, Struct

Reading = float | str  # a Good value, or else the name of its status
Values = tuple[float, ...]
DRILL = "drill ({})"  # who gives a drill's commands. No account's name has brackets, and a drill is a run of its own.
SHUTTING_DOWN = "The gateway is shutting down."  # the text of the stop that ends a run
MET_FOR_S = 60  # before an event says that the permissives are met again, so that one that chatters makes few events
_SHAPING = (".max_move", ".deadband", ".skip_band")  # limits that change a move, but leave the output free to make it


class Cause(Struct, frozen=True, array_like=True):
    condition: str
    detail: str = ""
    words: str = ""  # what the condition meant to the release that found it

    @property
    def message(self) -> str:
        words = self.words or self.condition
        return f"{words}: {self.detail.rstrip('.')}." if self.detail else f"{words}."


class EventFacts(Struct, frozen=True, array_like=True):
    kind: str
    subject: str = ""
    text: str = ""
    who: str = ""

    @property
    def by_drill(self) -> bool:
        return self.who.startswith(DRILL.partition("{")[0])


class ProposalFacts(Struct, frozen=True, array_like=True):
    observations: Values
    actions: Values = ()
    value: float | None = None
    hold: Cause | None = None  # why it has no actions


class WriteFacts(Struct, frozen=True, array_like=True):
    heartbeat: int | float | None = None
    setpoints: Values | None = None
    request: bool | None = None


class TurnFacts(Struct, frozen=True, array_like=True):
    """Where a trial stood once the scan was decided."""

    arm: str  # whose period it is: "policy", "rival" or "dcs"
    period: int  # counted from 0
    elapsed_s: float  # of that period
    period_s: float
    periods: int
    settle_s: float
    against: str = ""  # the rival policy's folder, and next its digest; none for the DCS's own control
    digest: str = ""
    rival: ProposalFacts | None = None  # only in its own periods


class StepTestFacts(Struct, frozen=True, array_like=True):
    amplitudes: Values  # 0 for an output that is not stepped
    duration_s: float
    beat_s: float
    alone: bool  # with the policy set aside, and not riding on it


class Facts(Struct, frozen=True, array_like=True):
    """One scan of one loop. Tuples run in the order of its `Summary`."""

    mode: str  # this and the phase are as the scan began
    phase: str
    verdict: str
    now: float  # monotonic seconds
    inputs: tuple[Reading, ...]
    readbacks: tuple[Reading, ...]
    proposal: ProposalFacts | None = None
    proposed: Values | None = None
    values: Values | None = None
    writes: WriteFacts | None = None
    limits: tuple[str, ...] = ()
    hold: Cause | None = None
    events: tuple[EventFacts, ...] = ()
    refused: tuple[bool, ...] = ()  # for each command
    challenger: ProposalFacts | None = None
    faults: tuple[str, ...] = ()  # the conditions of the whole plant or gateway
    permissives: tuple[Reading | tuple[str, float | None], ...] = ()  # text comes with its number, if it has one
    live_limits: tuple[tuple[Reading | None, ...], ...] = ()  # of each output: low, high, windup low, windup high
    steering: str | None = None
    fallback: ProposalFacts | None = None  # only where it steered
    seen: tuple[Reading, ...] = ()  # the inputs after filters and substitutes; empty where that changed nothing
    substituted: tuple[int, ...] = ()  # the places of the inputs for which `seen` holds a substitute
    turn: TurnFacts | None = None
    step_test: StepTestFacts | None = None  # only on the scan that starts it

    @property
    def unfiltered(self) -> tuple[Reading, ...]:
        """The inputs as read, and the substitute for each that had failed."""
        if not self.substituted:
            return self.inputs
        return tuple([self.seen[at] if at in self.substituted else read for at, read in enumerate(self.inputs)])

    @property
    def arm(self) -> str:
        """With no trial, it is always the active policy's turn."""
        return self.turn.arm if self.turn else "policy"

    @property
    def proposal_in_turn(self) -> ProposalFacts | None:
        return (self.turn and self.turn.rival) or self.proposal

    @property
    def readings_only(self) -> bool:
        """Nothing was decided, and nothing happened: it was recorded so that the history has no hole."""
        return self.verdict == "none" and not (self.events or self.refused)

    @property
    def free(self) -> bool | None:
        """Whether no hold, limit or constraint kept an output back. None unless it shows a loop in control."""
        if self.phase != "engaged" or self.verdict == "approved" or (self.verdict == "none" and not self.hold):
            return None
        return not self.hold and (not self.limits or all(limit.endswith(_SHAPING) for limit in self.limits))

    @property
    def asked(self) -> bool:
        """Whether the proposal was taken up. One is set aside on a scan with bad data or a change of mode."""
        if not self.proposal or self.readings_only:
            return False
        if self.fallback:
            return True
        if self.proposal.hold:
            return self.hold == self.proposal.hold
        failed = self.hold is not None and self.hold.condition == "policy_invalid"
        return failed or (self.proposed is not None and self.verdict != "approved")


class InputSummary(Struct, frozen=True):
    unit: str
    valid: tuple[float, float]
    node: str | None = None  # None: the gateway holds the value, or works it out
    trip_above: float | None = None
    trip_below: float | None = None
    min: float | None = None  # this and `max` are its constraint
    max: float | None = None
    plant: str | None = None  # where the node is, if not on the loop's own plant
    formula: str | None = None
    conditioned: bool = False  # a filter or a substitute may change what the policy sees of it


class OutputSummary(Struct, frozen=True):
    unit: str
    range: tuple[float, float]
    max_move: float
    delta: bool  # the policy gives a move, not a setpoint
    max_travel_per_min: float | None = None
    deadband: float = 0
    skip_bands: tuple[tuple[float, float], ...] = ()
    min_recommended_move: float | None = None
    values: Values | None = None  # of a discrete output, as are the next three
    max_stages: int | None = None
    min_dwell_s: float | None = None
    max_starts_per_hour: int | None = None


class Summary(Struct, frozen=True, eq=False, dict=True):
    """A loop's settings at one time."""

    name: str
    interval_s: float
    scan_s: float
    policy: str  # its folder
    policy_digest: str
    inputs: dict[str, InputSummary]
    outputs: dict[str, OutputSummary]
    targets: tuple[tuple[str, str], ...] = ()  # each input that the policy compares with another, and that other
    permissives: tuple[tuple[float | str, ...], ...] = ()  # for each, the values that permit
    model: Any = None  # the constraint model, as its file gives it
    horizon: int | None = None
    derived: dict[str, float] = {}  # what the logic worked out for itself, such as "speed.tolerance"
    logic: str = ""  # which logic decided with these settings; empty in format 1
    settings: Raw = Raw(b"null")  # all of them, in a shape that only that logic can read
    fallback_digest: str = ""
    cost_per_hour: str = ""  # the formula
    cost_unit: str = ""

    @cached_property
    def units(self) -> dict[str, str]:
        """Of the inputs, and then of the outputs."""
        return {name: signal.unit for signals in (self.inputs, self.outputs) for name, signal in signals.items()}


class DamagedRecordError(Exception):
    def __init__(self, decision: int, cause: str) -> None:
        super().__init__(f"decision {decision} cannot be read: {cause}")
        self.decision = decision


class StoredDecision(NamedTuple):
    id: int
    at: float
    setup: Summary
    facts: Facts
    given: Raw  # all that `decide` was given, in a shape that only the same logic can read
    written: str | None  # None with writes in the facts: the gateway died before it knew
    write_detail: str
    intact: bool  # its checksum agrees

    @property
    def digest_in_turn(self) -> str:
        """Of the active policy, or of a trial's rival in its own periods."""
        turn = self.facts.turn
        return turn.digest if turn and turn.arm == "rival" else self.setup.policy_digest

    @property
    def sample(self) -> dict[str, float] | None:
        """Inputs and read-backs by name, as a policy sees them, if all are Good and finite."""
        return self._named(self.facts.seen or self.facts.inputs)

    @property
    def unfiltered_sample(self) -> dict[str, float] | None:
        return self._named(self.facts.unfiltered)

    def _named(self, inputs: tuple[Reading, ...]) -> dict[str, float] | None:
        read = zip(self.setup.units, inputs + self.facts.readbacks, strict=True)
        good = {name: value for name, value in read if not isinstance(value, str) and math.isfinite(value)}
        return good if len(good) == len(self.setup.units) else None


class StoredEvent(NamedTuple):
    id: int
    at: float
    loop: str | None  # None: of the whole gateway
    decision: int | None
    event: EventFacts


class Freedom(NamedTuple):
    """A loop's records in control, which come at its interval, and those of them that are `Facts.free`."""

    records: float
    free: float


class Flaw(NamedTuple):
    """A place where the journal is not as the gateway wrote it."""

    cause: str
    decisions: range = range(0)  # those that it may concern


class Audit(NamedTuple):
    head: str  # of the chain; empty for a journal in format 1
    flaws: list[Flaw]


class Past(Protocol):
    def loops(self) -> list[str]: ...

    def count(self, loop: str | None = ..., since: float = ..., until: float = ..., *, readings: bool = ...) -> int: ...

    def decisions(
        self,
        loop: str | None = ...,
        since: float = ...,
        until: float = ...,
        *,
        newest_first: bool = ...,
        beyond: int | None = ...,
        page: int = ...,
        readings: bool = ...,
    ) -> Iterator[StoredDecision]: ...

    def events(
        self,
        loop: str | None = ...,
        since: float = ...,
        until: float = ...,
        *,
        kinds: Collection[str] = ...,
        newest_first: bool = ...,
        page: int = ...,
    ) -> Iterator[StoredEvent]: ...

    def events_by_id(self, after: int, through: int, kinds: Collection[str]) -> Iterator[StoredEvent]: ...

    def last_event_id(self) -> int: ...

    def last_record_before(self, at: float) -> float | None: ...

    def freedom(self, since: float, until: float, most: float = ...) -> dict[str, Freedom]: ...

    def setups(self, loop: str | None = ...) -> Iterator[Summary]: ...

    def ids(self, since: float = ..., until: float = ...) -> range: ...

    def last_id(self) -> int: ...

    def pruned_through(self) -> int: ...

    def audit(self, decisions: range | None = ..., head: str = ...) -> Audit: ...
