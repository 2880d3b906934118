"""What happens to a plant in one trial, or in a batch of trials, and how to play it on a twin."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plantgate_sim.twin import Twin, Value, Values


class Stage(NamedTuple):
    """What stands from one step to the next."""

    kind: str  # what changes as it begins: "start", "target", "load" or "upset"
    held: Mapping[str, Value]  # the loop's inputs that the twin does not give, such as targets and prices
    targets: Mapping[str, Value]  # by controlled input
    loads: Mapping[str, Value] = {}
    upsets: Mapping[str, Value] = {}  # added to an output on its way to the plant, where nothing measures it


class StagedTwin(Twin):
    """A twin behind the upsets of a scenario. `setpoints` are those that were written, as a read-back shows them."""

    def __init__(self, twin: Twin, loop_gain: float = 1.0) -> None:
        self.twin, self._loop_gain, self._first = twin, loop_gain, dict(twin.setpoints)
        self.inputs, self.outputs, self.loads, self.copies = twin.inputs, twin.outputs, twin.loads, twin.copies
        self.interval_s, self.delay_s, self.setpoints = twin.interval_s, 0.0, dict(twin.setpoints)
        self._upsets: Mapping[str, Value] = {}

    def enter(self, stage: Stage) -> None:
        self.twin.set_loads(stage.loads)
        self.twin.targets, self._upsets = self.twin.targets | dict(stage.targets), stage.upsets

    def true_values(self) -> Values:
        return self.twin.true_values()

    def measure(self) -> Values:
        return self.twin.measure()

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        arriving = {name: value + self._upsets.get(name, 0.0) for name, value in setpoints.items()}
        if self._loop_gain != 1:
            arriving = {name: at + self._loop_gain * (arriving[name] - at) for name, at in self._first.items()}
        self.twin.set_setpoints(arriving)
        self.twin.advance(dt_s)

    def _settle(self) -> None:
        self.twin.settle()

    def _inputs(self) -> Values:
        return self.twin._inputs()


@dataclass(frozen=True)
class Scenario:
    """The plant is at rest in `rest`, and then each stage lasts `stage_s`. In a batch, each value is an array."""

    setpoints: Mapping[str, Value]
    rest: Stage
    stages: tuple[Stage, ...]
    stage_s: float
    gain: Value = 1.0
    dead_time: Value = 1.0
    seed: int = 0
    noise: bool = True
    delay_s: float = 0.0
    loop_gain: float = 1.0  # like `gain`, but about `setpoints`, so that it never moves the starting point
    hidden_dead_time_s: float = field(default=0.0, repr=False)  # one that the twin has, and cannot scale

    @property
    def copies(self) -> int | None:
        return len(self.gain) if isinstance(self.gain, np.ndarray) else None

    def pick(self, which: Any) -> "Scenario":
        """From a batch: one scenario by its index, or another batch by an array of indices, which may repeat."""
        single = np.ndim(which) == 0

        def of(values: Mapping[str, Value]) -> Values:
            return {name: float(value[which]) if single else value[which] for name, value in values.items()}

        rest, *stages = (Stage(stage[0], *map(of, stage[1:])) for stage in (self.rest, *self.stages))
        variant = of({"gain": self.gain, "dead_time": self.dead_time})
        if single:
            variant["seed"] = self.seed * 1_000_003 + int(which)
            variant["delay_s"] = self.delay_s + max(0.0, variant["dead_time"] - 1) * self.hidden_dead_time_s
        return replace(self, setpoints=of(self.setpoints), rest=rest, stages=tuple(stages), **variant)

    def start(self, twin: Twin) -> StagedTwin:
        """Resets `twin`. For a batch, give one of `twin.batch(copies)`."""
        twin.reset(
            self.setpoints,
            loads=self.rest.loads,
            targets=self.rest.targets,
            gain=self.gain,
            dead_time=self.dead_time,
            delay_s=self.delay_s,
            noise=self.noise,
            seed=self.seed,
        )
        return StagedTwin(twin, self.loop_gain)

    def play(self, plant: StagedTwin, interval_s: float) -> Iterator[Stage]:
        """The stage in force at each decision. The caller measures, decides, and lets the interval pass."""
        for stage in self.stages:
            plant.enter(stage)
            for _ in range(max(1, round(self.stage_s / interval_s))):
                yield stage
