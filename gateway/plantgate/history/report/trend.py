"""A loop's trend over any length of time, in a fixed number of points, with every spike kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.charts.figure import Axis, Chart, Curve, Figure, Style
from plantgate.core.records import EventKind, Mode, Steering, Verdict
from plantgate.downsampling import Extremes, empty, fold, gaps
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import Reading, StoredDecision, Summary

BUCKETS = 700
MAX_PANELS = 8
MAX_LINES = 8  # in one panel
_LEVELS: dict[str, int] = {mode: level for level, mode in enumerate(Mode, 1)}
_COLOURS = {"dots": "quiet", "rings": "pen1"}


class Line(NamedTuple):
    panel: str  # inputs that share a unit share a panel, and each output has its own
    name: str
    style: Style = "line"


_MODE, _BAD, _TRIP = Line("", "mode", "held"), Line("", "bad data"), Line("", "trip")
_STAND_INS = {
    Steering.FALLBACK: Line("", "the fallback steers", "dots"),
    Steering.FILTER: Line("", "only the constraints steer", "rings"),
}
_STATES = (_MODE, _BAD, _TRIP, *_STAND_INS.values())


class LoopTrend:
    """Each value is folded as value + time·j. numpy orders these by value, so every extreme keeps its own moment."""

    def __init__(self, span: Span) -> None:
        self._span, self._slice_s = span, (span.until - span.since) / BUCKETS
        self._extremes: dict[tuple[Line, ...], Extremes] = {}  # for each set of lines that the loop has had
        self._setup: Summary | None = None

    def add(self, stored: StoredDecision) -> None:
        at, facts = stored.at, stored.facts
        if stored.setup is not self._setup:
            self._setup, lines = stored.setup, (*_lines(stored.setup), *_STATES)
            self._filling = self._extremes.setdefault(lines, empty(BUCKETS + 1, len(lines), complex))
        values: list[Reading | None] = list(facts.inputs)
        for index, readback in enumerate(facts.readbacks):
            proposed = facts.proposed[index] if facts.proposed else None
            own = None if facts.verdict == Verdict.APPROVED else proposed
            values += (readback, None if facts.limits else own, own if facts.limits else None)
        good = [None if isinstance(value, str) or not math.isfinite(value or 0) else value for value in values]
        mode, trip = facts.mode, None
        for event in facts.events:
            if event.kind == EventKind.MODE:
                mode = event.subject
            elif event.kind == EventKind.TRIP:
                trip = 0
        stand_ins = [_LEVELS.get(mode) if facts.steering == by else None for by in _STAND_INS]
        row = np.array([*good, _LEVELS.get(mode), None if good == values else 0, trip, *stand_ins], float)
        fold(self._filling[min(max(0, int((at - self._span.since) / self._slice_s)), BUCKETS)], row + at * 1j)

    @property
    def lines(self) -> list[Line]:
        return list(dict.fromkeys(line for lines in self._extremes for line in lines if line not in _STATES))

    @property
    def crowded(self) -> bool:
        sizes = Counter(line.panel for line in self.lines)
        return len(sizes) > MAX_PANELS or max(sizes.values()) > MAX_LINES

    def figure(self) -> Figure:
        assert self._setup
        span, lines, gap_s = self._span, self.lines, 3 * self._setup.interval_s + 2 * self._slice_s
        x = time_axis(span)
        trips = [{"x": at, "trip": True, "text": "Trip"} for at in self._points(_TRIP).imag]
        bounds = [(f"{', '.join(names)}: {key[1]} {key[2]:g}", key) for key, names in _bounds(self._setup).items()]
        charts: list[Chart] = []
        for panel in list(dict.fromkeys(line.panel for line in lines))[:MAX_PANELS]:
            shown = [line for line in lines if line.panel == panel][:MAX_LINES]
            curves = [_curve(line, points, gap_s) for line in shown if len(points := self._points(line))]
            levels = [(text, value) for text, (unit, _, value) in bounds if unit == panel]
            marks = trips if charts else [trip | {"label": "▲ Trip"} for trip in trips]
            charts.append(Chart(x, Axis(panel), curves, levels=levels, marks=marks, height=210))
        bad = self._points(_BAD)
        curves = [_curve(_MODE, self._points(_MODE), gap_s), Curve("bad data", bad.imag, bad.real, "rings", "trip")]
        for line in _STAND_INS.values():
            if len(points := self._points(line)):
                curves.append(Curve(line.name, points.imag, points.real, line.style, "pen1"))
        strip = Axis("mode", names=["", *map(str, _LEVELS)])
        dated = replace(x, label=f"From {span.show(span.since)} ({span.zone})")
        return Figure([[*charts, Chart(dated, strip, curves, marks=trips, height=150)]])

    def _points(self, line: Line) -> NDArray[np.complex128]:
        found = np.concatenate(
            [each[:, :, lines.index(line)] for lines, each in self._extremes.items() if line in lines]
        )
        points = np.unique(found[~np.isnan(found)])
        return points[np.argsort(points.imag)]


def time_axis(span: Span) -> Axis:
    margin_s = (span.until - span.since) / 100
    return Axis("", (span.since - margin_s, span.until + margin_s), offset_s=span.zone.utcoffset(None).total_seconds())


def _curve(line: Line, points: NDArray[np.complex128], gap_s: float) -> Curve:
    times, values = points.imag, points.real
    breaks = gaps(times, gap_s)
    if line is _MODE:  # A loop that is off leaves no records. In any other mode, nothing is known of a gap.
        breaks = breaks[values[breaks] != _LEVELS[Mode.OFF]]
    x, y = np.insert(times, breaks + 1, times[breaks]), np.insert(values, breaks + 1, np.nan)
    return Curve(line.name, x, y, line.style, _COLOURS.get(line.style))


def _lines(setup: Summary) -> Iterator[Line]:
    for name, spec in setup.inputs.items():
        yield Line(spec.unit, name, "line" if spec.node or spec.formula else "held")
    for name, output in setup.outputs.items():
        panel = f"{name}, {output.unit}"
        yield Line(panel, f"{name}, working", "step")
        yield Line(panel, f"{name}, proposed", "dots")
        yield Line(panel, f"{name}, proposed and limited", "rings")


def _bounds(setup: Summary) -> dict[tuple[str, str, float], list[str]]:
    """The inputs that share each bound, by panel, kind and value, as they stood at the end of the range."""
    bounds = defaultdict(list)
    for name, spec in setup.inputs.items():
        ends = {"trip above": spec.trip_above, "trip below": spec.trip_below, "max": spec.max, "min": spec.min}
        for kind, value in ends.items():
            if value is not None:
                bounds[spec.unit, kind, value].append(name)
    return bounds
