"""A surge tank, whose level integrates the difference between what flows in and what is let out."""

from types import MappingProxyType

from plantgate_sim.twin import Signal, Twin, Value, Values, clip

_RISE_PER_S = 0.02


class Level(Twin):
    """Output `valve`, input `level` and load `inflow`, all in % and all starting at 50."""

    inputs = (Signal("level", "%", 0.0, 100.0, usual=(35.0, 65.0), noise=0.3),)
    outputs = (Signal("valve", "%", 0.0, 100.0),)
    loads = (Signal("inflow", "%", 0.0, 100.0, usual=(30.0, 72.0), noise=0.3),)
    nominal_setpoints = MappingProxyType({"valve": 50.0})
    nominal_loads = MappingProxyType({"inflow": 50.0})
    nominal_targets = MappingProxyType({"level": 50.0})
    integrating = frozenset({"level"})
    vectorised = True

    _level: Value

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        rise = self.gain * _RISE_PER_S * (self.load_values["inflow"] - setpoints["valve"]) * dt_s
        self._level = clip(self._level + rise, 0.0, 100.0)

    def _settle(self) -> None:
        self._level = self.inputs[0].clamp(self._for_each_copy(self.targets["level"]))

    def _inputs(self) -> Values:
        return {"level": self._level}
