"""What a drill found, for the terminal and for the commissioning file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from plantgate import __version__
from plantgate.config.site import LoopSpec
from plantgate.runtime.gateway import LoadedSite
from plantgate.text import printable


class Result(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    INTERRUPTED = "INTERRUPTED"
    NOT_RUN = "NOT RUN"


@dataclass
class DrillReport:
    loaded: LoadedSite  # with one loop
    who: str
    show: Callable[[str], None]  # takes each step's line as the step ends
    sharers: Mapping[str, LoopSpec] = field(default_factory=dict)  # the other loops on its watchdog
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    steps: dict[str, tuple[Result, str]] = field(default_factory=dict)
    handed_back: bool = False  # seen at the DCS, at the end
    trip: str = ""  # left for an operator to acknowledge
    not_as_found: str = ""  # what the block's tags were, where the drill could not put them back

    @property
    def loop(self) -> str:
        return next(iter(self.loaded.site.loops))

    @property
    def result(self) -> Result:
        results = {result for result, _ in self.steps.values()}
        if Result.FAIL in results or self.trip or (results and not self.handed_back):
            return Result.FAIL
        return Result.PASS if results == {Result.PASS} else Result.INTERRUPTED

    def plan(self, names: Iterable[str]) -> None:
        self.steps = dict.fromkeys(names, (Result.NOT_RUN, ""))

    def note(self, name: str, result: Result, detail: str) -> None:
        self.steps[name] = result, detail
        self.show(self._line(name))

    def ending(self) -> str:
        if not self.steps:
            return "Nothing was written to the plant."
        ending = "The DCS has the loop." if self.handed_back else "The hand-back was NOT seen. Check the DCS now."
        if self.not_as_found:
            ending += f" Tell the operator that its mode has changed: before the drill, {self.not_as_found}."
        return printable(f"{ending} A trip is left to acknowledge: {self.trip}" if self.trip else ending)

    def text(self) -> str:
        (loop,) = self.loaded.site.loops.values()
        plant = self.loaded.site.plants[loop.plant]
        facts = {
            "Result": self.result,
            "Started": f"{self.started:%Y-%m-%d %H:%M:%S} UTC, by {self.who}",
            "Server": f"{plant.endpoint}, security {plant.security}, scanned every {plant.scan_s:g} s",
            "Site file": f"{self.loaded.path.name}, SHA-256 {self.loaded.digest}",
            "plantgate": __version__,
        }
        if self.sharers:
            facts["Watchdog"] = f"shared with {', '.join(self.sharers)}. Each needs a drill of its own"
        title = (
            f"Drill of loop {self.loop}"
            + ", REHEARSED on a simulator. It proves nothing of the real DCS" * plant.rehearsal
        )
        head = [printable(f"{name + ':':<11}{value}") for name, value in facts.items()]
        return "\n".join([title, "", *head, "", *map(self._line, self.steps), "", self.ending(), ""])

    def _line(self, name: str) -> str:
        result, detail = self.steps[name]
        return printable(f"{name:<21}{result:<9}{detail}").rstrip()
