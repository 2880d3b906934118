"""`Twin`: what every simulated plant offers, whether it is bundled, identified, a Gymnasium environment or an FMU.

Signals are named from the controller's side, as in a site file. An output is set, an input is measured, and a load
acts on the plant from outside. A twin is pure: the caller moves time, and noise comes from a seed.

    twin = TWINS["reactor"]()                    # or plantgate.design.twins.loading.open_twin(PLANT)
    twin.reset({"coolant": 299}, gain=1.25, seed=7)          # at rest there; whatever is left out is nominal
    twin.set_loads({"feed_temperature": 352})
    readings = twin.step({"coolant": 298}, dt_s=26)          # set_setpoints, advance and measure in one
    twin.true_values()                           # like the readings, these hold the inputs and the loads

A batch is a twin too. Each value that it gives is an array with an item for each copy, and each value that it takes
may be one. It steps its copies together with numpy where `vectorised` is true, and otherwise one by one.

    batch = twin.batch(512)
    batch.reset(gain=rng.uniform(0.8, 1.25, 512), dead_time=rng.uniform(0.8, 1.2, 512), seed=1)
    readings = batch.step({"coolant": coolants}, dt_s=26)

`plantgate.design.twins.binding` joins a twin to a loop of a site.
"""

import copy
import math
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

Value: TypeAlias = Any  # a float, or in a batch an array with an item for each copy
Values = dict[str, Value]

# Keeps a sum of short steps, such as ten of 0.1 s, from falling just short of what is due after 1 s.
TIME_MARGIN_S = 1e-9


def clip(value: Value, low: float, high: float) -> Value:
    if isinstance(value, np.ndarray):
        return np.minimum(high, np.maximum(low, value))
    return low if value < low else high if value > high else value


@dataclass(frozen=True)
class Signal:
    """A quantity, with the range that the equipment can reach. Either end may be infinite."""

    name: str
    unit: str | None  # None if the twin's source does not say
    low: float = -math.inf
    high: float = math.inf
    usual: tuple[float, float] | None = None  # where the plant is run, or was tested, if that is known
    noise: float = 0.0  # the sensor's standard deviation
    resolution: float = 0.0  # the sensor's step

    def clamp(self, value: Value) -> Value:
        if not (np.isfinite(value).all() if isinstance(value, np.ndarray) else math.isfinite(value)):
            raise ValueError(f"{self.name} must be finite, not {value}")
        return clip(value, self.low, self.high)


class LoopShape(NamedTuple):
    """What a twin may need to know of the loop that it stands in for."""

    inputs: Mapping[str, tuple[float, float]]  # each one's valid range, in the site file's order
    targets: frozenset[str]  # those of them that are no measurement
    outputs: tuple[str, ...]
    interval_s: float
    step_s: float  # how often the twin will be looked at


class Twin(ABC):
    """A simulated plant. `gain`, `targets` and `running` may be changed at any time."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    loads: tuple[Signal, ...] = ()
    nominal_setpoints: Mapping[str, float]
    nominal_loads: Mapping[str, float] = MappingProxyType({})
    nominal_targets: Mapping[str, float] = MappingProxyType({})
    interval_s: float = 5.0  # a decision interval that suits the plant
    dead_time_s: float = 0.0  # the longest one that `dead_time` scales
    gain_bounds = dead_time_bounds = (1.0, 1.0)  # what `gain` and `dead_time` may truly be, if it was identified
    integrating: frozenset[str] = frozenset()  # inputs with no steady state: they start at `targets` where they can
    notes: tuple[str, ...] = ()  # what `fit_loop` assumed
    vectorised = False
    copies: int | None = None  # None unless it is a batch

    _time_s: float
    _arrived: Values  # the setpoints that `delay_s` has let through

    def __init__(self, setpoints: Mapping[str, Value] | None = None, **settings: Any) -> None:
        """Takes the arguments of `reset`."""
        self.reset(setpoints, **settings)

    def reset(
        self,
        setpoints: Mapping[str, Value] | None = None,
        *,
        loads: Mapping[str, Value] | None = None,
        targets: Mapping[str, Value] | None = None,
        gain: Value = 1.0,
        dead_time: Value = 1.0,
        delay_s: float = 0.0,
        noise: bool = True,
        seed: int = 0,
    ) -> None:
        """Start again, at rest.

        `gain` scales the effect of the outputs, and `dead_time` scales the plant's own dead times. `delay_s` makes
        every setpoint arrive that much later, even at a plant that has no dead time.
        """
        self.gain, self.dead_time, self.delay_s, self.noise, self.seed = gain, dead_time, delay_s, noise, seed
        self.running = True
        self.targets: Values = {**self.nominal_targets, **(targets or {})}
        self.setpoints: Values = {}
        self.load_values: Values = {}
        self._random: Any = random.Random(seed) if self.copies is None else np.random.default_rng(seed)
        self.set_setpoints({**self.nominal_setpoints, **(setpoints or {})})
        self.set_loads({**self.nominal_loads, **(loads or {})})
        self.settle()

    def fit_loop(self, loop: LoopShape) -> None:  # noqa: B027 (a bundled plant leaves nothing open)
        """Take from the loop what the twin's own source leaves open. Reset it afterwards. Raises `BadValueError`."""

    def another(self) -> Self:
        """A twin of the same plant that shares no state with this one. It is newly reset."""
        other = copy.copy(self)
        other.reset()
        return other

    def batch(self, copies: int) -> "Twin":
        """That many copies as one twin, newly reset."""
        if not self.vectorised:
            return _OneByOne([self.another() for _ in range(copies)])
        batch = copy.copy(self)
        batch.copies = copies
        batch.reset()
        return batch

    def set_setpoints(self, setpoints: Mapping[str, Value]) -> None:
        """Set some or all outputs. Each stops at the end of its range."""
        self.setpoints.update(self._within(self.outputs, setpoints))

    def set_loads(self, loads: Mapping[str, Value]) -> None:
        self.load_values.update(self._within(self.loads, loads))

    def step(self, setpoints: Mapping[str, Value], dt_s: float | None = None) -> Values:
        """Set outputs, let `dt_s` or `interval_s` pass, and read the sensors."""
        self.set_setpoints(setpoints)
        self.advance(self.interval_s if dt_s is None else dt_s)
        return self.measure()

    def advance(self, dt_s: float) -> None:
        """Let time pass at the present setpoints and loads."""
        if not self.delay_s:
            self._advance(self.setpoints, dt_s)
            return
        self._on_the_way.append((self._time_s + self.delay_s, dict(self.setpoints)))
        end_s = self._time_s + dt_s
        while self._on_the_way and self._on_the_way[0][0] < end_s - TIME_MARGIN_S:
            due_s, setpoints = self._on_the_way.popleft()
            if due_s > self._time_s + TIME_MARGIN_S:
                self._advance(self._arrived, due_s - self._time_s)
                self._time_s = due_s
            self._arrived = setpoints
        self._advance(self._arrived, end_s - self._time_s)
        self._time_s = end_s

    def settle(self) -> None:
        """Jump to the steady state of the present setpoints, loads and gain."""
        self._time_s = 0.0
        self._arrived = dict(self.setpoints)
        self._on_the_way: deque[tuple[float, Values]] = deque()
        self._settle()

    def true_values(self) -> Values:
        """The inputs and the loads, with no noise."""
        return self._inputs() | self.load_values

    def measure(self) -> Values:
        """The inputs and the loads as the sensors give them, with new noise at each call."""
        values = self.true_values()
        if self.noise:
            for signal in (*self.inputs, *self.loads):
                values[signal.name] = self._sensed(signal, values[signal.name])
        return values

    def noise_std(self, signal: Signal, value: Value) -> Value:
        """The standard deviation of a sensor's noise at this true value."""
        return signal.noise

    @abstractmethod
    def _advance(self, setpoints: Values, dt_s: float) -> None:
        """Let time pass. It must not change an array in place, since a caller may still hold it."""

    @abstractmethod
    def _settle(self) -> None:
        """Make the whole state anew."""

    @abstractmethod
    def _inputs(self) -> Values: ...

    def _for_each_copy(self, value: Value) -> Value:
        return float(value) if self.copies is None else np.full(self.copies, value, float)

    def _within(self, signals: tuple[Signal, ...], values: Mapping[str, Value]) -> Values:
        known = {signal.name: signal for signal in signals}
        return {name: known[name].clamp(self._for_each_copy(value)) for name, value in values.items()}

    def _sensed(self, signal: Signal, value: Value) -> Value:
        error = self._random.gauss(0, 1) if self.copies is None else self._random.standard_normal(self.copies)
        value = value + error * self.noise_std(signal, value)
        return (value / signal.resolution + 0.5) // 1 * signal.resolution if signal.resolution else value


class _OneByOne(Twin):
    """A batch of twins that cannot compute with arrays."""

    def __init__(self, twins: list[Twin]) -> None:
        self._twins, self.copies, first = twins, len(twins), twins[0]
        self.inputs, self.outputs, self.loads = first.inputs, first.outputs, first.loads
        self.nominal_setpoints, self.nominal_loads = first.nominal_setpoints, first.nominal_loads
        self.nominal_targets, self.integrating = first.nominal_targets, first.integrating
        self.interval_s, self.dead_time_s = first.interval_s, first.dead_time_s
        self.gain_bounds, self.dead_time_bounds = first.gain_bounds, first.dead_time_bounds
        super().__init__()

    def another(self) -> Self:
        return type(self)([twin.another() for twin in self._twins])

    def batch(self, copies: int) -> Twin:
        return self._twins[0].batch(copies)

    def measure(self) -> Values:
        return _stacked([twin.measure() for twin in self._twins])

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        for index, twin in enumerate(self._twins):
            twin.gain, twin.targets, twin.running = _item(self.gain, index), _items(self.targets, index), self.running
            twin.set_setpoints(_items(setpoints, index))
            twin.advance(dt_s)

    def set_loads(self, loads: Mapping[str, Value]) -> None:
        super().set_loads(loads)
        for index, twin in enumerate(self._twins):
            twin.set_loads(_items(self.load_values, index))

    def _settle(self) -> None:
        for index, twin in enumerate(self._twins):
            twin.reset(
                _items(self.setpoints, index),
                loads=_items(self.load_values, index),
                targets=_items(self.targets, index),
                gain=_item(self.gain, index),
                dead_time=_item(self.dead_time, index),
                noise=self.noise,
                seed=int(self._random.integers(2**31)),
            )

    def _inputs(self) -> Values:
        return _stacked([twin.true_values() for twin in self._twins])


def _item(value: Value, index: int) -> float:
    return float(value[index] if isinstance(value, np.ndarray) else value)


def _items(values: Values, index: int) -> Values:
    return {name: _item(value, index) for name, value in values.items()}


def _stacked(rows: list[Values]) -> Values:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
