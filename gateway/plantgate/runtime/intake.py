"""One loop's inputs on their way in: from its plant, the gateway and other plants, through formulas and filters."""

from collections.abc import Mapping, Sequence
from typing import Self

from plantgate.config.site import LoopSpec
from plantgate.core.conditions import Finding
from plantgate.core.records import Reading
from plantgate.core.sensing.conditioning import Conditioned, SignalConditioner
from plantgate.runtime.borrowing import Borrower, Bulletins
from plantgate.runtime.ports import Raw
from plantgate.runtime.wiring import LoopWiring, Sensed


class Intake:
    def __init__(self, name: str, spec: LoopSpec, scan_s: float, before: Self | None = None) -> None:
        self.spec, self.borrower = spec, Borrower(name, spec)
        self._conditioner: SignalConditioner = SignalConditioner(spec, scan_s, before._conditioner if before else None)
        self.is_needed = self._conditioner.is_needed or bool(self.borrower.inputs)

    def take(
        self,
        wiring: LoopWiring,
        readings: Sequence[Raw],
        held: Mapping[str, Reading],
        bulletins: Bulletins,
        now: float,
        plant_fault: Finding | None = None,
    ) -> tuple[Sensed, Conditioned]:
        sensed = wiring.sense(readings, {**held, **self.borrower.readings(bulletins, now)})
        conditioned = self._conditioner.see(sensed.inputs, sensed.outputs, now, plant_fault)
        return sensed._replace(inputs=conditioned.inputs), conditioned
