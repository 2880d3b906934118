"""Notice a loop that keeps cycling under the gateway's own moves: even swings of an output that do not die away."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Values
from plantgate.core.setup import Setup

SWINGS = 10  # five whole cycles
_LEAST_SWING = 0.03  # of the output's range
_LEAST_EFFECT = 0.01  # of an input's valid range
_LONGEST_SWING = 150  # intervals: slower than this is the weather or the day


class _Swing(NamedTuple):
    size: float
    ended_at: float


class Cycling:
    """One output."""

    def __init__(self, setup: Setup, index: int) -> None:
        self._index = index
        self.retune(setup)
        self._targets = [setup.names.index(target) for _, target in setup.targets]
        self._judged = [setup.names.index(name) for name, _ in setup.targets] or range(len(setup.inputs))
        self._swings: deque[_Swing] = deque(maxlen=SWINGS)
        self._turn = self._extreme = self._extreme_at = 0.0
        self._lows: Values = ()  # of the inputs, since the last turn
        self._highs: Values = ()
        self._until, self.warning = 0.0, ""

    def retune(self, setup: Setup) -> None:
        output = setup.outputs[self._index]
        self._setup, self._least = setup, _LEAST_SWING * (output.spec.range[1] - output.spec.range[0])
        if output.stages:  # switching between two neighbours is how it gives a value between them
            self._least = max(high - low for low, high in pairwise(output.stages)) + 2.01 * output.tolerance

    def see(self, inputs: Values, readbacks: Values, now: float) -> None:
        """On each scan on which an output has moved."""
        position = readbacks[self._index]
        if not self._lows:
            self._turn, self._extreme, self._lows, self._highs = position, position, inputs, inputs
        self._lows, self._highs = tuple(map(min, self._lows, inputs)), tuple(map(max, self._highs, inputs))
        if (position - self._extreme) * (self._extreme - self._turn) >= 0:
            self._extreme, self._extreme_at = position, now
        elif abs(position - self._extreme) >= self._least:
            self._end_swing(now)
            self._turn, self._extreme, self._extreme_at = self._extreme, position, now
            self._lows = self._highs = inputs

    def wait(self, ours: bool, now: float) -> None:
        """On every scan. A warning outlasts the last swing by two cycles."""
        if not ours:
            self._swings.clear()
            self._lows = ()
        if now > self._until:
            self.warning = ""

    def _end_swing(self, now: float) -> None:
        if any(map(self._has_moved, self._targets)) or not any(map(self._has_moved, self._judged)):
            self._swings.clear()
            return
        self._swings.append(_Swing(abs(self._extreme - self._turn), self._extreme_at))
        if len(self._swings) == SWINGS and (period_s := self._period_s()):
            output, size = self._setup.outputs[self._index], self._swings[-1].size
            detail = f"{output.name} swings by {output.with_unit(f'{size:.3g}')} every {period_s:.3g} s"
            finding = Finding(Condition.CYCLING, detail)
            self._until = now + 2 * period_s
            self.warning = self.warning or (f"{finding.message} {finding.remedy}")

    def _has_moved(self, place: int) -> bool:
        low, high = self._setup.inputs[place][1].valid
        return self._highs[place] - self._lows[place] >= _LEAST_EFFECT * (high - low)

    def _period_s(self) -> float:
        """Or 0, where the swings are uneven as those of noise are, or dying away."""
        sizes, ends = zip(*self._swings, strict=True)
        periods, interval_s = [b - a for a, b in zip(ends, ends[2:], strict=False)], self._setup.spec.interval_s
        even = max(periods) <= 1.2 * min(periods) + interval_s and all(
            0.7 * a <= b <= 2 * a for a, b in pairwise(sizes)
        )
        lasting = sum(sizes[-4:]) >= 0.8 * sum(sizes[:4])
        return periods[-1] if even and lasting and periods[-1] <= 2 * _LONGEST_SWING * interval_s else 0
