"""One call of `decide` in progress: the steps share this, and it ends with the call."""

from msgspec import Struct, field

from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits.outputs import Position
from plantgate.core.records import Decision, Event, EventKind, Scan, State, Values, Writes
from plantgate.core.setup import Setup


class Turn(Struct):
    setup: Setup
    state: State
    scan: Scan
    decision: Decision = field(default_factory=Decision)
    writes: Writes = field(default_factory=Writes)
    findings: list[Finding] = []  # what is wrong on this scan
    wait: Finding | None = None  # nothing is wrong, but this is no scan to move on
    repeats: int = 0  # commands that asked for the mode that the loop had already
    inputs: Values = ()  # these two are complete only while there are no findings
    positions: tuple[Position, ...] = ()

    @property
    def readbacks(self) -> Values:
        return tuple([at.readback for at in self.positions])

    def find(self, condition: Condition, detail: str = "") -> None:
        self.findings.append(Finding(condition, detail))

    def note(self, kind: EventKind, subject: str = "", text: str = "", who: str = "") -> None:
        self.decision.events += (Event(kind, subject, text, who),)
