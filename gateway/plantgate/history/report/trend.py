"""A loop's trend over any length of time, in a fixed number of points, with every spike kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.charts.figure import Axis, Chart, Curve, Figure, Style
from plantgate.core.records import EventKind, Mode, Steering, Verdict
from plantgate.downsampling import Extremes, empty
from plantgate.history.service_factor.spells import LeftOut, Lost, Spell
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import Reading, StoredDecision, Summary

BUCKETS = 700
MAX_PANELS = 8
MAX_LINES = 8  # in one panel
_LEVELS: dict[str, int] = {mode: level for level, mode in enumerate(Mode, 1)}
_MARKERS = {"dots": "quiet", "rings": "pen1"}  # styles with no line, and their colours
_BATCH = 2000  # records


class Line(NamedTuple):
    panel: str  # inputs that share a unit share a panel, and each output has its own
    name: str
    style: Style = "line"


_MODE, _BAD, _TRIP = Line("", "mode", "held"), Line("", "bad data"), Line("", "trip")
_STAND_INS: dict[object, Line] = {
    Steering.FALLBACK: Line("", "the fallback steers", "dots"),
    Steering.FILTER: Line("", "only the constraints steer", "rings"),
    Lost.TRIAL: Line("", "the DCS's turn in a trial", "dots"),
    Lost.STEP_TEST: Line("", "a step test", "dots"),
}
_STATES = (_MODE, _BAD, _TRIP, *_STAND_INS.values())


class LoopTrend:
    """Each value is folded as value + time·j. numpy orders these by value, so every extreme keeps its own moment."""

    def __init__(self, span: Span, spell_at: Callable[[float], Spell]) -> None:
        self._span, self._slice_s = span, (span.until - span.since) / BUCKETS
        self._extremes: dict[tuple[Line, ...], Extremes] = {}  # for each set of lines that the loop has had
        self._breaks: dict[Line, dict[int, float]] = defaultdict(dict)  # in each slice, a time that a gap reaches
        self._setup: Summary | None = None
        self._lines: tuple[Line, ...] = ()
        self._rows: list[list[Reading | None]] = []  # not yet folded: a time, and a value for each of those lines
        self._spell_at, self._last_at = spell_at, math.inf

    def add(self, stored: StoredDecision) -> None:
        at, facts = stored.at, stored.facts
        if stored.setup is not self._setup or len(self._rows) == _BATCH:
            self._fold()
            self._setup, self._lines = stored.setup, (*_lines(stored.setup), *_STATES)
        row: list[Reading | None] = [at, *facts.inputs]
        for index, readback in enumerate(facts.readbacks):
            own = facts.proposed[index] if facts.proposed and facts.verdict != Verdict.APPROVED else None
            row += (readback, None, own) if facts.limits else (readback, own, None)
        mode, bad, trip, spell = facts.mode, None, None, self._spell_at(at)
        if any(isinstance(value, str) or not math.isfinite(value or 0) for value in row):
            row, bad = [None if isinstance(value, str) or not math.isfinite(value or 0) else value for value in row], 0
        for event in facts.events:
            if event.kind == EventKind.MODE:
                mode = event.subject
            elif event.kind == EventKind.TRIP and spell is not LeftOut.DRILL:
                trip = 0
        level, by = _LEVELS.get(mode), spell if spell in _STAND_INS else facts.steering
        self._rows.append([*row, level, bad, trip, *[level if by == each else None for each in _STAND_INS]])

    def _fold(self) -> None:
        if not (self._rows and self._setup):
            return
        table, self._rows = np.array(self._rows, float), []
        times, values = table[:, 0], table[:, 1:]
        slices = np.clip((times - self._span.since) / self._slice_s, 0, BUCKETS).astype(int)
        extremes = self._extremes.setdefault(self._lines, empty(BUCKETS + 1, len(self._lines), complex))
        starts, points = np.flatnonzero(np.diff(slices, prepend=-1)), values + times[:, None] * 1j
        for end, extreme in enumerate((np.fmin, np.fmax)):
            extreme.at(extremes[:, end], slices[starts], extreme.reduceat(points, starts))
        # Nothing is known of the time before a record that is overdue, or of a reading that was not Good.
        overdue = np.diff(times, prepend=self._last_at) > 2 * self._setup.interval_s + self._setup.scan_s
        for line, column in zip(self._lines, values.T, strict=True):
            unknown = overdue | np.isnan(column)
            if line.style not in _MARKERS:
                self._breaks[line].update(zip(slices[unknown].tolist(), times[unknown].tolist(), strict=True))
        self._last_at = times[-1]

    @property
    def lines(self) -> list[Line]:
        self._fold()
        return list(dict.fromkeys(line for lines in self._extremes for line in lines if line not in _STATES))

    @property
    def crowded(self) -> bool:
        sizes = Counter(line.panel for line in self.lines)
        return len(sizes) > MAX_PANELS or max(sizes.values()) > MAX_LINES

    def figure(self) -> Figure:
        assert self._setup
        span, lines = self._span, self.lines
        x = time_axis(span)
        trips = [{"x": at, "trip": True, "text": "Trip"} for at in self._points(_TRIP).imag]
        bounds = [(f"{', '.join(names)}: {key[1]} {key[2]:g}", key) for key, names in _bounds(self._setup).items()]
        charts: list[Chart] = []
        for panel in list(dict.fromkeys(line.panel for line in lines))[:MAX_PANELS]:
            shown = [line for line in lines if line.panel == panel][:MAX_LINES]
            curves = [
                _curve(line, points, self._breaks[line].values(), self._slice_s)
                for line in shown
                if len(points := self._points(line))
            ]
            levels = [(text, value) for text, (unit, _, value) in bounds if unit == panel]
            marks = trips if charts else [trip | {"label": "▲ Trip"} for trip in trips]
            charts.append(Chart(x, Axis(panel), curves, levels=levels, marks=marks, height=210))
        bad = self._points(_BAD)
        curves = [
            _curve(_MODE, self._points(_MODE), self._breaks[_MODE].values(), self._slice_s),
            Curve("bad data", bad.imag, bad.real, "rings", "trip"),
        ]
        for pen, line in enumerate(_STAND_INS.values(), 1):
            if len(points := self._points(line)):
                curves.append(Curve(line.name, points.imag, points.real, line.style, f"pen{pen}"))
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


def _curve(line: Line, points: NDArray[np.complex128], unknown_at: Collection[float], slice_s: float) -> Curve:
    times, values = points.imag, points.real
    breaks = np.unique(np.searchsorted(times, list(unknown_at))) - 1
    breaks = breaks[(breaks >= 0) & (breaks < len(times) - 1)]
    # A point between two gaps would not be drawn, and it may be a spike.
    lonely = np.isin(breaks - 1, breaks) | np.isin(breaks + 1, breaks)
    breaks = breaks[~lonely | (np.diff(times)[breaks] > 2 * slice_s)]
    if line is _MODE:  # A loop that is off leaves no records. In any other mode, nothing is known of a gap.
        breaks = breaks[values[breaks] != _LEVELS[Mode.OFF]]
    x, y = np.insert(times, breaks + 1, times[breaks]), np.insert(values, breaks + 1, np.nan)
    return Curve(line.name, x, y, line.style, _MARKERS.get(line.style))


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
