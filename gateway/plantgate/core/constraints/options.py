"""What the filter may choose from at one decision."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from plantgate.core.constraints.dynamics import Array
from plantgate.core.constraints.nearest import Interval, Snap

_NEAREST_STAGES, _MOST_COMBINATIONS = 5, 32

_Item = TypeVar("_Item")


class MoveOptions(NamedTuple):
    """Each sequence runs over the loop's outputs."""

    wanted: Sequence[float]
    choices: Sequence[Sequence[Interval]]
    tested: Sequence[Sequence[Interval]]  # the choices inside the range that the model covers
    start: Sequence[float]  # of those, the nearest to `wanted`
    snap: Sequence[Snap]

    def with_stages(self, stages: Mapping[int, float]) -> "MoveOptions":
        """With no choice left for these outputs."""
        only = {place: [(stage, stage)] for place, stage in stages.items()}
        choices, tested = replaced(self.choices, only), replaced(self.tested, only)
        return MoveOptions(replaced(self.wanted, stages), choices, tested, replaced(self.start, stages), self.snap)

    def stages(self, places: Collection[int], spans: Array) -> list[dict[int, float]]:
        """For the discrete outputs at `places`, nearest first. Of very many, the nearest and the outermost."""
        start = self.start
        ordered = [sorted((stage for stage, _ in self.choices[i]), key=lambda x: abs(x - start[i])) for i in places]
        some = [dict.fromkeys([*each[:_NEAREST_STAGES], min(each), max(each)]) for each in ordered]
        outermost = [tuple(map(end, ordered)) for end in (min, max)]
        combinations = dict.fromkeys([*itertools.islice(itertools.product(*some), _MOST_COMBINATIONS), *outermost])

        def distance(stages: Mapping[int, float]) -> tuple[bool, float]:
            untested = any((stage, stage) not in self.tested[i] for i, stage in stages.items())
            return untested, sum(((stage - start[i]) / spans[i]) ** 2 for i, stage in stages.items())

        return sorted((dict(zip(places, stages, strict=True)) for stages in combinations), key=distance)


def replaced(items: Iterable[_Item], changes: Mapping[int, _Item]) -> list[_Item]:
    return [changes.get(place, item) for place, item in enumerate(items)]


def covered(choices: Sequence[Interval], known: Interval, setpoint: float, snap: Snap) -> list[Interval]:
    """The choices inside the model's range. A setpoint that is already outside it may stay, or come nearer."""
    low = snap(setpoint)[0] if setpoint < known[0] else snap(known[0])[1]
    high = snap(setpoint)[1] if setpoint > known[1] else snap(known[1])[0]
    return [(max(a, low), min(b, high)) for a, b in choices if max(a, low) <= min(b, high)]
