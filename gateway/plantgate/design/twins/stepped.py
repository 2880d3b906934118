"""What the twins that users bring have in common: they move in steps of one length, and take roles from the loop."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plantgate_common.problems import BadValueError
from plantgate_sim.twin import TIME_MARGIN_S, LoopShape, Signal, Twin, Values, clip

_FEWEST_SETTLING_STEPS = 64  # or a dead time would pass for rest
_MOST_SETTLING_STEPS = 2048


class SteppedTwin(Twin):
    """Its *sources* are all that can be set. Those that the loop writes are its outputs, and the rest its loads."""

    step_s: float
    _into_step_s: float
    _means: Values

    def fit_loop(self, loop: LoopShape) -> None:
        sources, nominal = (*self.outputs, *self.loads), {**self.nominal_setpoints, **self.nominal_loads}
        if set(loop.outputs) <= nominal.keys():
            self._cast(sources, nominal, loop.outputs)
        self.interval_s = loop.interval_s

    def _cast(self, sources: tuple[Signal, ...], nominal: Mapping[str, float], outputs: tuple[str, ...]) -> None:
        self.outputs = tuple(signal for signal in sources if signal.name in outputs)
        self.loads = tuple(signal for signal in sources if signal.name not in outputs)
        self.nominal_setpoints = {signal.name: nominal[signal.name] for signal in self.outputs}
        self.nominal_loads = {signal.name: nominal[signal.name] for signal in self.loads}

    def _require_whole_steps(self, interval_s: float) -> None:
        if not math.isclose(max(1, round(interval_s / self.step_s)) * self.step_s, interval_s, rel_tol=1e-6):
            cause = f"interval_s is {interval_s:g}, but the twin moves only in steps of {self.step_s:g} s"
            raise BadValueError(cause, "Make interval_s a whole number of those.")

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        """A source that changes within a step acts with its mean."""
        sources = setpoints | self.load_values
        while dt_s > TIME_MARGIN_S:
            spent_s = min(dt_s, self.step_s - self._into_step_s)
            self._into_step_s, dt_s = self._into_step_s + spent_s, dt_s - spent_s
            share = spent_s / self._into_step_s
            self._means = (
                sources
                if share == 1
                else {name: old + share * (sources[name] - old) for name, old in self._means.items()}
            )
            if self._into_step_s >= self.step_s * (1 - 1e-6):
                self._into_step_s = 0.0
                self._step(self._means)

    def _settle(self) -> None:
        self._into_step_s, self._means = 0.0, {}
        self._start()

    @abstractmethod
    def _start(self) -> None:
        """Make the whole state anew, at rest."""

    @abstractmethod
    def _step(self, sources: Values) -> None: ...


class ProgramTwin(SteppedTwin):
    """Somebody's own program. It cannot jump to rest, so it is run until it stands still."""

    _values: dict[str, float]

    def _start(self) -> None:
        self._values = self._restart(self._scaled(self.setpoints | self.load_values))
        if not self.integrating and (restless := self._run_to_rest()):
            self.integrating = restless
            self._start()

    def _step(self, sources: Values) -> None:
        self._values = self._run(self._scaled(sources))

    def _inputs(self) -> Values:
        return dict(self._values)

    def _scaled(self, sources: Values) -> dict[str, float]:
        scaled = dict(sources)
        for signal in self.outputs:
            nominal = self.nominal_setpoints[signal.name]
            scaled[signal.name] = clip(nominal + self.gain * (sources[signal.name] - nominal), signal.low, signal.high)
        return scaled

    def _run_to_rest(self) -> frozenset[str]:
        """The inputs that never came to rest, or only by running into the end of their range."""
        rows = [[self._values[signal.name] for signal in self.inputs]]
        low, high = np.array([(signal.low, signal.high) for signal in self.inputs]).T
        intervals = _FEWEST_SETTLING_STEPS
        while True:
            while len(rows) <= intervals:
                self._advance(self.setpoints, self.interval_s)
                rows.append([self._values[signal.name] for signal in self.inputs])
            run = np.array(rows)
            with np.errstate(all="ignore"):  # an unstable plant overflows
                earlier, later = np.split(run[-intervals // 2 :], 2)
                noise = np.diff(later, axis=0).std(axis=0) / math.sqrt(2)
                allowed = np.maximum(4 * noise * math.sqrt(2 / len(later)), 1e-3 * np.ptp(run, axis=0))
                still = np.abs(later.mean(axis=0) - earlier.mean(axis=0)) <= allowed
            stopped = (run[-1] != run[0]) & ((run[-1] <= low) | (run[-1] >= high))
            if still.all() or intervals >= _MOST_SETTLING_STEPS:
                return frozenset(self.inputs[index].name for index in np.flatnonzero(~still | stopped))
            intervals *= 2

    def fit_loop(self, loop: LoopShape) -> None:
        """A program seldom says where its inputs end, and the loop's valid ranges do."""
        super().fit_loop(loop)
        self.integrating = frozenset()
        self.inputs = tuple(
            replace(signal, low=max(signal.low, ends[0]), high=min(signal.high, ends[1]))
            for signal in self.inputs
            for ends in [loop.inputs.get(signal.name, (signal.low, signal.high))]
        )

    @abstractmethod
    def _restart(self, sources: dict[str, float]) -> dict[str, float]:
        """Start the program from its own first state, and give its inputs."""

    @abstractmethod
    def _run(self, sources: dict[str, float]) -> dict[str, float]:
        """One step of the program."""
