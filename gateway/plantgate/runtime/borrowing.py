"""Inputs that a loop takes from another plant.

That plant's own task reads them with the rest of its scan, and posts them. The loop takes what was last posted, and so
never waits for that plant.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec, PlantSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Reading
from plantgate.runtime import checks
from plantgate.runtime.ports import NodeFacts, Raw
from plantgate.runtime.wiring import NOT_READ, Wiring, scaled

STALE, MISFIT = "Stale", "BadConfigurationError"


class Bulletin:
    """What one plant last read for the loops of others."""

    def __init__(self, spec: PlantSpec, wiring: Wiring) -> None:
        self._spec, self._lent = spec, wiring.lent
        self._readings: Sequence[Raw] = ()
        self._trouble = NOT_READ
        self.read_at = -math.inf  # when the last scan with fresh data began
        self.misfits: set[int] = set()  # places of the nodes that failed their checks

    def rewire(self, spec: PlantSpec, wiring: Wiring) -> None:
        """What was last read stands, at its new places, so that a reload leaves no gap."""
        readings: list[Raw] = [NOT_READ] * len(wiring.nodes)
        for key, (tag, place) in wiring.lent.items() if self._readings else ():
            if (old := self._lent.get(key)) and old[0].node == tag.node:
                readings[place] = MISFIT if old[1] in self.misfits else self._readings[old[1]]
        self._spec, self._lent, self._readings, self.misfits = spec, wiring.lent, readings, set()

    def check(self, facts: Sequence[NodeFacts]) -> list[Breach]:
        found = {
            (loop, name): list(checks.tag_breaches(f"loops.{loop}.{tag.key}", tag, facts[place], self._spec))
            for (loop, name), (tag, place) in self._lent.items()
        }
        self.misfits = {self._lent[key][1] for key, breaches in found.items() if breaches}
        return [breach for breaches in found.values() for breach in breaches]

    def post(self, readings: Sequence[Raw], fault: Finding | None, now: float) -> None:
        """While the plant's heartbeat is only overdue, the last fresh scan stands, and grows old."""
        if not fault:
            self._readings, self._trouble, self.read_at = readings, "", now
        elif fault.condition is not Condition.PLANT_PAUSED:
            self._trouble = STALE if fault.condition is Condition.PLANT_STALE else NOT_READ

    def reading(self, loop: str, name: str, now: float) -> Raw:
        if self._trouble or (loop, name) not in self._lent:
            return self._trouble or NOT_READ
        if (place := self._lent[loop, name][1]) in self.misfits:
            return MISFIT
        return self._readings[place] if now - self.read_at < self._spec.stale_s else STALE


Bulletins = Mapping[str, Bulletin]  # by plant


class Borrower:
    """One loop's inputs from other plants."""

    def __init__(self, name: str, spec: LoopSpec) -> None:
        self._name, self.inputs = name, {key: (plant, spec.inputs[key].scale) for key, plant in spec.borrowed.items()}
        self._read_at: dict[str, float] = {}

    def readings(self, bulletins: Bulletins, now: float) -> dict[str, Reading]:
        return {
            name: scaled(bulletins[plant].reading(self._name, name, now), scale)
            for name, (plant, scale) in self.inputs.items()
        }

    def repeats(self, bulletins: Bulletins) -> Iterator[str]:
        """Those that their plant has not read again since the last call. That is no sign of a frozen sensor."""
        for name, (plant, _) in self.inputs.items():
            if self._read_at.get(name) == bulletins[plant].read_at:
                yield name
            self._read_at[name] = bulletins[plant].read_at
