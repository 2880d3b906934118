"""A twin that also measures some of a loop's formulas, so that they can be probed and steered like any measurement."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

from plantgate.config.derived import with_formulas
from plantgate.config.formulas import Formula
from plantgate_sim.twin import Signal, Twin, Value, Values

_DESCRIPTION = (
    *("outputs", "loads", "nominal_setpoints", "nominal_loads", "nominal_targets", "interval_s", "dead_time_s"),
    *("gain_bounds", "dead_time_bounds", "integrating", "notes", "vectorised"),
)


class FormulaTwin(Twin):
    def __init__(
        self, twin: Twin, formulas: Mapping[str, Formula], signals: Sequence[Signal], held: Mapping[str, float]
    ) -> None:
        """`signals` are those of the formulas that it measures. What else they use stands at `held`."""
        self.twin, self._formulas, self._signals, self._held = twin, formulas, signals, held
        vars(self).update({key: getattr(twin, key) for key in _DESCRIPTION})
        self.inputs = (*twin.inputs, *signals)
        self.integrating |= {each.name for each in signals if twin.integrating & set(formulas[each.name].names)}
        super().__init__(twin.setpoints)

    def another(self) -> Self:
        return self._around(self.twin.another())

    def batch(self, copies: int) -> Twin:
        return self._around(self.twin.batch(copies))

    def set_loads(self, loads: Mapping[str, Value]) -> None:
        super().set_loads(loads)
        self.twin.set_loads(loads)

    def measure(self) -> Values:
        return self._extended(self.twin.measure())

    def noise_std(self, signal: Signal, value: Value) -> Value:
        return 0.0 if signal in self._signals else self.twin.noise_std(signal, value)

    def _around(self, twin: Twin) -> Self:
        other = copy.copy(self)
        other.twin, other.copies = twin, twin.copies
        other.reset()
        return other

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        self.twin.gain, self.twin.targets, self.twin.running = self.gain, self.targets, self.running
        self.twin.set_setpoints(setpoints)
        self.twin.advance(dt_s)

    def _settle(self) -> None:
        self.twin.integrating = self.integrating - {signal.name for signal in self._signals}
        settings = {key: getattr(self, key) for key in ("targets", "gain", "dead_time", "noise", "seed")}
        self.twin.reset(self.setpoints, loads=self.load_values, **settings)

    def _inputs(self) -> Values:
        return self._extended(self.twin.true_values())

    def _extended(self, values: Values) -> Values:
        results = with_formulas(self._formulas, {**self._held, **values, **self.twin.setpoints})
        return values | {signal.name: results[signal.name] for signal in self._signals}
