"""The service factor of each loop and of the site, over any range of time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from plantgate.history.reading import Progress
from plantgate.history.service_factor.ledger import Act, Ledger, LoopLedger
from plantgate.history.service_factor.spells import InControl, Intervention, LeftOut, Lost, Spell, Tripped
from plantgate.runtime.journal_reading import Freedom, Past

Cause = TypeVar("Cause")


@dataclass
class ServiceFactor:
    """Of one loop, or the sum of many. A share is None where there is nothing to share."""

    seconds: dict[Spell, float] = field(default_factory=lambda: defaultdict(float))
    acts: set[Act] = field(default_factory=set)
    judged_s: float = 0.0  # the time in control of which records or tallies are left
    free_s: float = 0.0

    @property
    def all_s(self) -> float:
        return sum(self.seconds.values())

    @property
    def possible_s(self) -> float:
        return sum(seconds for spell, seconds in self.seconds.items() if not isinstance(spell, LeftOut))

    @property
    def in_control_s(self) -> float:
        return sum(self._control.values())

    @property
    def lost_s(self) -> float:
        return sum(seconds for _, seconds in self.lost)

    @property
    def factor(self) -> float | None:
        return _share(self.in_control_s, self.possible_s)

    @property
    def share_of_all_time(self) -> float | None:
        return _share(self.in_control_s, self.all_s)

    @property
    def free_share(self) -> float | None:
        return _share(self.free_s, self.judged_s)

    @property
    def fallback_share(self) -> float | None:
        return _share(sum(seconds for spell, seconds in self._control.items() if spell.fallback), self.in_control_s)

    @property
    def advisory_share(self) -> float | None:
        return _share(sum(seconds for spell, seconds in self._control.items() if spell.advisory), self.in_control_s)

    @property
    def interventions(self) -> dict[Intervention, int]:
        return {kind: sum(act.kind is kind for act in self.acts) for kind in Intervention}

    @property
    def lost(self) -> list[tuple[Tripped | Lost, float]]:
        return _ranked((spell, seconds) for spell, seconds in self.seconds.items() if isinstance(spell, Tripped | Lost))

    @property
    def left_out(self) -> list[tuple[LeftOut, float]]:
        return _ranked((spell, seconds) for spell, seconds in self.seconds.items() if isinstance(spell, LeftOut))

    @property
    def _control(self) -> dict[InControl, float]:
        return {spell: seconds for spell, seconds in self.seconds.items() if isinstance(spell, InControl)}


def by_loop(
    ledger: Ledger,
    past: Past,
    loop: str | None,
    since: float,
    until: float,
    most: float = math.inf,
    progress: Progress = lambda: None,
) -> dict[str, ServiceFactor]:
    """Of this loop, or of each that the site had in the range. `most` is as for `Past.freedom`."""
    freedom, found = past.freedom(since, until, most), {}
    for name in sorted(name for name in ledger.loops if loop in (None, name)):
        if (figures := _of_loop(ledger.loops[name], freedom.get(name), since, until)).seconds:
            found[name] = figures
        progress()
    return found


def of_site(loops: Iterable[ServiceFactor]) -> ServiceFactor:
    site = ServiceFactor()
    for loop in loops:
        for spell, seconds in loop.seconds.items():
            site.seconds[spell] += seconds
        site.acts |= loop.acts
        site.judged_s += loop.judged_s
        site.free_s += loop.free_s
    return site


def _of_loop(ledger: LoopLedger, freedom: Freedom | None, since: float, until: float) -> ServiceFactor:
    figures = ServiceFactor(acts={act for act in ledger.acts if since <= act.at < until})
    for spell, start, end in ledger.between(since, until):
        if spell and end > start:
            figures.seconds[spell] += end - start
    if freedom:
        figures.judged_s = figures.in_control_s
        figures.free_s = figures.judged_s * freedom.free / freedom.records
    return figures


def _ranked(causes: Iterable[tuple[Cause, float]]) -> list[tuple[Cause, float]]:
    return sorted(causes, key=lambda item: -item[1])


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
