"""The overview's order and counts, worked out once for every console that is watching."""

import math
import time
from collections.abc import Callable
from typing import Literal

from plantgate.core.records import WRITING_MODES, Steering
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.loop import Loop
from plantgate.runtime.views import LoopView
from plantgate.web.present import number

Show = Literal["all", "attention", "trips", "interrupted", "recommendations", "auto", "advisory", "shadow", "off"]

_FRESH_S = 0.25
_VALUES_STAND_S = 10  # a value is noisy, and rows that swap places every second cannot be read
_MAX_ANNOUNCED = 50
_TRIP, _RECOMMENDATION, _INTERRUPTED, _WARNING, _TROUBLE, _CALM = range(6)


def _urgency(view: LoopView) -> int:
    state = view.latest.state
    if state.trip or state.recommendation:
        return _TRIP if state.trip else _RECOMMENDATION
    if state.resume_mode:
        return _INTERRUPTED
    return (
        _WARNING
        if view.warning or view.latest.scan.substitutes or state.steering is Steering.FALLBACK
        else _TROUBLE
        if view.findings or state.hold
        else _CALM
    )


def _value(view: LoopView) -> float:
    value = number(view.decided.scan.proposal.value) if view.decided and view.decided.scan.proposal else None
    return math.inf if value is None else value


class Board:
    """Trips come first, then recommendations, loops to resume, warnings and holds. Within each, the lowest value."""

    def __init__(self, gateway: Gateway, now: Callable[[], float] = time.monotonic) -> None:
        self._gateway, self._now = gateway, now
        self._ranked_at = self._valued_at = -math.inf
        self._loops = gateway.loops  # a reload puts another in its place
        self._by_value: list[Loop] = []
        self._ranked: list[tuple[int, LoopView]] = []
        self._summary: dict[str, object] = {}

    def summary(self) -> dict[str, object]:
        self._refresh()
        return self._summary

    def matching(self, search: str, show: Show) -> list[str]:
        """The names of the loops whose name or plant holds every word of `search`."""
        self._refresh()
        views = [view for urgency, view in self._ranked if show == "all" or _shows(show, urgency, view)]
        for word in search.casefold().split():
            views = [view for view in views if word in _label(view)]
        return [view.latest.setup.name for view in views]

    def _refresh(self) -> None:
        now = self._now()
        if self._loops is not self._gateway.loops:
            self._loops, self._ranked_at, self._valued_at = self._gateway.loops, -math.inf, -math.inf
        if now - self._ranked_at < _FRESH_S:
            return
        if now - self._valued_at >= _VALUES_STAND_S:
            self._valued_at = now
            self._by_value = sorted(self._gateway.loops.values(), key=lambda loop: _value(loop.view))
        self._ranked_at = now
        self._ranked = sorted([(_urgency(loop.view), loop.view) for loop in self._by_value], key=lambda item: item[0])
        states = [view.latest.state for _, view in self._ranked]
        waiting = [state.recommendation.id for state in states if state.recommendation]
        self._summary = {
            "loops": len(states),
            "attention": sum(urgency < _CALM for urgency, _ in self._ranked),
            "trips": sum(bool(state.trip) for state in states),
            "interrupted": sum(bool(state.resume_mode) for state in states),
            "recommendations": len(waiting),
            "waiting": waiting[:_MAX_ANNOUNCED],
            "engaged": sum(state.mode in WRITING_MODES for state in states),
            "unready": self._gateway.unready,
        }


def _shows(show: Show, urgency: int, view: LoopView) -> bool:
    if show == "attention":
        return urgency < _CALM
    if show == "interrupted":
        return bool(view.latest.state.resume_mode)
    return {_TRIP: "trips", _RECOMMENDATION: "recommendations"}.get(urgency) == show or view.latest.state.mode == show


def _label(view: LoopView) -> str:
    return f"{view.latest.setup.name} {view.latest.setup.spec.plant}".casefold()
