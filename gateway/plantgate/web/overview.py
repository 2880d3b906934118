"""The overview's order, counts and notices, worked out once for every console that is watching."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Literal

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import WRITING_MODES, Steering
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.loop import Loop
from plantgate.runtime.views import LoopView
from plantgate.web.present import number, permit

Show = Literal["all", "attention", "trips", "interrupted", "recommendations", "auto", "advisory", "shadow", "off"]
Sort = Literal["urgency", "name", "value"]

_FRESH_S = 0.25
_OF_A_WHOLE_PLANT = (Condition.LINK_DOWN, Condition.PLANT_STALE, Condition.CHECK_FAILED)

# What is out of the ordinary in a loop, most urgent first. console/standing.js has the words for each.
_MARKS: dict[str, Callable[[LoopView], object]] = {
    "left_in_remote": lambda view: view.left_in_remote,
    "trips": lambda view: view.latest.state.trip,
    "interrupted": lambda view: view.latest.state.resume_mode,
    "riding_through": lambda view: view.latest.state.handshake.interruption,
    "fallback": lambda view: view.latest.state.steering in (Steering.FALLBACK, Steering.FILTER),
    "substitutes": lambda view: view.latest.scan.substitutes,
    "warnings": lambda view: view.warning,
    "recommendations": lambda view: view.latest.state.recommendation,
    "holds": lambda view: view.findings or view.latest.state.hold,
}
# The others come and go within seconds, and rows that keep changing places cannot be read.
_LEADING = ("left_in_remote", "trips", "interrupted", "fallback", "substitutes", "warnings")


class Census:
    """Every loop at one moment, in the order of their names."""

    def __init__(self, views: dict[str, LoopView], unready: dict[str, str]) -> None:
        self._views, self._unready = views, unready
        self._marked = {mark: [name for name, view in views.items() if has(view)] for mark, has in _MARKS.items()}
        self._attention = {name for names in self._marked.values() for name in names}

    @cached_property
    def summary(self) -> dict[str, object]:
        """`newest` tells a console when to sound, even if one came as another went."""
        tripped, waiting = self._with("trips"), self._with("recommendations")
        return {mark: len(names) for mark, names in self._marked.items()} | {
            "loops": len(self._views),
            "attention": len(self._attention),
            "acknowledged": sum(not view.latest.state.trip for view in self._with("interrupted")),
            "engaged": sum(view.latest.state.mode in WRITING_MODES for view in self._views.values()),
            "newest": {
                "trips": max((view.kept.tripped_at or 0 for view in tripped), default=0),
                "recommendations": max((view.recommended.at for view in waiting if view.recommended), default=0),
            },
        }

    def matching(self, search: str, show: Show, sort: Sort = "urgency") -> list[str]:
        """The names of the loops whose name or plant holds every word of `search`."""
        if show in self._marked:
            names = self._marked[show]
        elif show == "attention":
            names = [name for name in self._views if name in self._attention]
        else:
            names = [name for name, view in self._views.items() if show in ("all", view.latest.state.mode)]
        for word in search.casefold().split():
            names = [name for name in names if word in f"{name} {_plant(self._views[name])}".casefold()]
        if sort == "value":
            return sorted(names, key=lambda name: _value(self._views[name]))
        return sorted(names, key=lambda name: self._ranks.get(name, math.inf)) if sort == "urgency" else names

    @cached_property
    def notices(self) -> dict[str, object]:
        """One for each condition that has tripped loops. A plant that is not ready is told with the trips it caused."""
        by_condition: dict[Condition, list[LoopView]] = defaultdict(list)
        for view in self._with("trips"):
            if trip := view.latest.state.trip:
                by_condition[trip.condition].append(view)
        told = {_plant(view) for condition in _OF_A_WHOLE_PLANT for view in by_condition.get(condition, ())}
        return {
            "left_in_remote": self._marked["left_in_remote"],
            "causes": [self._cause(condition, views) for condition, views in by_condition.items()],
            "acknowledged": [
                view.latest.setup.name for view in self._with("interrupted") if not view.latest.state.trip
            ],
            "unready": {plant: why for plant, why in self._unready.items() if plant not in told},
        }

    @cached_property
    def waiting(self) -> list[LoopView]:
        """The loops with an open recommendation, by the time that it has left."""
        return sorted(self._with("recommendations"), key=_expires_at)

    @cached_property
    def closed(self) -> list[LoopView]:
        """The loops in which a recommendation has ended, the latest first."""
        ended = [(view.closed.at, view) for view in self._views.values() if view.closed]
        return [view for _, view in sorted(ended, key=lambda pair: -pair[0])]

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, mark in reversed(list(enumerate(_LEADING))) for name in self._marked[mark]}

    def _with(self, mark: str) -> list[LoopView]:
        return [self._views[name] for name in self._marked[mark]]

    def _cause(self, condition: Condition, views: list[LoopView]) -> dict[str, object]:
        trips = {view.latest.state.trip for view in views}
        shared = (len(trips) == 1 and trips.pop()) or Finding(condition)
        times = [view.kept.tripped_at for view in views if view.kept.tripped_at]
        plants = set(map(_plant, views)) if condition in _OF_A_WHOLE_PLANT else set()
        return {
            "loops": [view.latest.setup.name for view in views],
            "message": shared.message,
            "remedy": shared.remedy,
            "span": [min(times), max(times)] if times else None,
            "present": sum(view.trip_cause == "present" for view in views),
            "permits_off": sum(permit(view.latest) is False for view in views if condition is not Condition.PERMIT_OFF),
            "cleared": all(view.trip_cause == "cleared" for view in views),
            "resumable": any(view.latest.state.resume_mode for view in views),
            "unready": {plant: why for plant, why in self._unready.items() if plant in plants},
        }


class Board:
    """Takes a census when the last one has grown old."""

    def __init__(self, gateway: Gateway, now: Callable[[], float] = time.monotonic) -> None:
        self._gateway, self._now = gateway, now
        self._loops: dict[str, Loop] = {}
        self._names: list[str] = []
        self._census, self._taken_at = Census({}, {}), -math.inf

    @property
    def census(self) -> Census:
        loops = self._gateway.loops
        if self._loops is not loops:  # a reload puts another in its place
            self._loops, self._names, self._taken_at = loops, sorted(loops, key=_as_people_sort), -math.inf
        if self._now() - self._taken_at >= _FRESH_S:
            self._census = Census({name: loops[name].view for name in self._names}, self._gateway.unready)
            self._taken_at = self._now()
        return self._census


def _as_people_sort(name: str) -> list[str | int]:
    """pump2 comes before pump10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name.casefold()))]


def _plant(view: LoopView) -> str:
    return view.latest.setup.spec.plant


def _value(view: LoopView) -> float:
    value = number(view.decided.scan.proposal.value) if view.decided and view.decided.scan.proposal else None
    return math.inf if value is None else value


def _expires_at(view: LoopView) -> float:
    return standing.expires_at if (standing := view.latest.state.recommendation) else math.inf
