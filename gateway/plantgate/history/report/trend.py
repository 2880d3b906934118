"""A loop's trend over any length of time, in a fixed number of points, with every spike kept."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from plantgate.core.records import EventKind, Mode, Reading, Verdict
from plantgate.core.setup import Setup
from plantgate.history.timespan import Span
from plantgate.html_report import COLOURS, label
from plantgate.runtime.journal_reading import StoredDecision

BUCKETS = 700
MAX_PANELS = 8
MAX_LINES = 8  # in one panel
_ALARM, _MUTED = "#b3261e", "#5c6770"
_MODES = list(Mode)
_LABEL_PLACES = {"trip above": "top right", "max": "bottom left", "min": "top left", "trip below": "bottom right"}
_PANEL_PX, _STRIP_PX = 210, 130


class Series:
    """The lowest and the highest value in each slice of time, each at its own moment."""

    def __init__(self, span: Span) -> None:
        self._since, self.width_s = span.since, (span.until - span.since) / BUCKETS
        self._slices: dict[int, list[tuple[float, float]]] = {}

    def add(self, at: float, value: float) -> None:
        place = min(max(0, int((at - self._since) / self.width_s)), BUCKETS)
        ends = self._slices.setdefault(place, [(at, value), (at, value)])
        if value < ends[0][1]:
            ends[0] = at, value
        elif value > ends[1][1]:
            ends[1] = at, value

    def points(self, gap_s: float = math.inf) -> Iterator[tuple[float, float | None]]:
        """A None breaks the line where nothing is known for longer than `gap_s`."""
        previous = math.inf
        for at, value in sorted({point for ends in self._slices.values() for point in ends}):
            if at - previous > gap_s + 2 * self.width_s:
                yield previous, None
            yield at, value
            previous = at


class Line(NamedTuple):
    panel: str  # inputs that share a unit share a panel, and each output has its own
    name: str
    style: str = "line"


class Trend:
    def __init__(self, span: Span) -> None:
        self._span = span
        self.lines: dict[Line, Series] = {}
        self._mode, self._bad, self._trips = Series(span), Series(span), Series(span)
        self._setup: Setup | None = None
        self._feeds: list[Series] = []

    def add(self, stored: StoredDecision) -> None:
        at, scan, decision = stored.at, stored.record.scan, stored.record.decision
        if stored.setup is not self._setup:
            self._setup = stored.setup
            self._feeds = [self.lines.setdefault(line, Series(self._span)) for line in _lines(stored.setup)]
        values: list[Reading | None] = list(scan.inputs)
        for index, feedback in enumerate(scan.outputs):
            proposed = decision.proposed[index] if decision.proposed else None
            own = None if decision.verdict is Verdict.APPROVED else proposed
            values += (feedback.readback, None if decision.limits else own, own if decision.limits else None)
        for series, value in zip(self._feeds, values, strict=True):
            if isinstance(value, str) or not math.isfinite(value or 0):
                self._bad.add(at, 0)
            elif value is not None:
                series.add(at, value)
        mode = stored.record.state.mode
        for event in decision.events:
            if event.kind is EventKind.MODE:
                mode = Mode(event.subject)
            elif event.kind is EventKind.TRIP:
                self._trips.add(at, 0)
        self._mode.add(at, _MODES.index(mode))

    @property
    def panels(self) -> list[str]:
        return list(dict.fromkeys(line.panel for line in self.lines))

    @property
    def crowded(self) -> bool:
        sizes = [sum(line.panel == panel for line in self.lines) for panel in self.panels]
        return len(sizes) > MAX_PANELS or max(sizes) > MAX_LINES

    def figure(self) -> go.Figure:
        assert self._setup
        panels, gap_s = self.panels[:MAX_PANELS], 3 * self._setup.spec.interval_s
        heights = [*[_PANEL_PX] * len(panels), _STRIP_PX]
        strip = len(heights)
        figure = make_subplots(strip, 1, shared_xaxes=True, row_heights=heights, vertical_spacing=22 / sum(heights))
        drawn = 0
        for row, panel in enumerate(panels, 1):
            figure.update_yaxes(title_text=label(panel), row=row, col=1)
            for line in [line for line in self.lines if line.panel == panel][:MAX_LINES]:
                drawn += line.style in ("line", "held", "step")
                colour = [colour for colour in COLOURS if colour != _ALARM][(drawn - 1) % (len(COLOURS) - 1)]
                self._draw(figure, row, label(line.name), list(self.lines[line].points(gap_s)), line.style, colour)
        for (panel, kind, value), names in _bounds(self._setup).items():
            if panel in panels:
                figure.add_hline(
                    value,
                    row=panels.index(panel) + 1,
                    col=1,
                    line={"color": _MUTED, "width": 1, "dash": "dash"},
                    annotation_text=label(f"{', '.join(names)}: {kind} {value:g}"),
                    annotation_font={"color": _MUTED, "size": 11},
                    annotation_position=_LABEL_PLACES[kind],
                )
        # A loop that is off leaves no records. In any other mode, a gap is a time of which nothing is known.
        points = pairwise([(0.0, None), *self._mode.points(gap_s)])
        modes = [point for before, point in points if point[1] is not None or before[1] != _MODES.index(Mode.OFF)]
        self._draw(figure, strip, "mode", modes, "mode", _MUTED)
        for series, name, style in ((self._trips, "trip", "trip"), (self._bad, "bad data", "bad")):
            height = len(_MODES) if style == "trip" else -1
            self._draw(figure, strip, name, [(at, height) for at, _ in series.points()], style, _ALARM)
        ticks = {"tickvals": list(range(len(_MODES))), "ticktext": list(map(str, _MODES))}
        figure.update_yaxes(row=strip, col=1, range=[-1.7, len(_MODES) + 0.7], zeroline=False, fixedrange=True, **ticks)
        margin_s = (self._span.until - self._span.since) / 100
        ends = [self._local(self._span.since - margin_s), self._local(self._span.until + margin_s)]
        figure.update_xaxes(range=ends, showspikes=True, spikemode="across")
        figure.update_xaxes(spikethickness=1, spikecolor=_MUTED)
        legend = {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"}
        return figure.update_layout(height=sum(heights) + 100, legend=legend)

    def _draw(
        self, figure: go.Figure, row: int, name: str, points: Sequence[tuple[float, float | None]], style: str, hue: str
    ) -> None:
        if not points:
            return
        looks: dict[str, dict[str, object]] = {
            "line": {"mode": "lines", "line": {"color": hue, "width": 1.4}},
            "held": {"mode": "lines", "line": {"color": hue, "width": 1.4, "shape": "hv"}},
            "step": {"mode": "lines", "line": {"color": hue, "width": 1.4, "shape": "vh"}},
            "mode": {"mode": "lines", "line": {"color": hue, "width": 2, "shape": "hv"}, "showlegend": False},
            "dots": {"mode": "markers", "marker": {"color": _MUTED, "size": 3, "opacity": 0.6}},
            "limited": {"mode": "markers", "marker": {"color": COLOURS[1], "size": 6, "symbol": "circle-open"}},
            "trip": {"mode": "markers", "marker": {"color": hue, "size": 11, "symbol": "triangle-down"}},
            "bad": {"mode": "markers", "marker": {"color": hue, "size": 6, "symbol": "x"}},
        }
        times, values = [self._local(at) for at, _ in points], [y and float(f"{y:.6g}") for _, y in points]
        hover = "x+name" if style in ("mode", "trip", "bad") else "all"
        figure.add_trace(go.Scatter(x=times, y=values, name=name, hoverinfo=hover, **looks[style]), row=row, col=1)

    def _local(self, at: float) -> str:
        return datetime.fromtimestamp(at, self._span.zone).replace(tzinfo=None).isoformat(timespec="milliseconds")


def _lines(setup: Setup) -> Iterator[Line]:
    for name, spec in setup.inputs:
        yield Line(spec.unit, name, "line" if spec.node else "held")
    for output in setup.outputs:
        panel = f"{output.name}, {output.spec.unit}"
        yield Line(panel, f"{output.name}, working", "step")
        yield Line(panel, f"{output.name}, proposed", "dots")
        yield Line(panel, f"{output.name}, proposed and limited", "limited")


def _bounds(setup: Setup) -> dict[tuple[str, str, float], list[str]]:
    """The inputs that share each bound, by panel, kind and value, as they stood at the end of the range."""
    constraints, bounds = setup.spec.constraints.limits if setup.spec.constraints else {}, defaultdict(list)
    for name, spec in setup.inputs:
        ends = {"trip above": spec.trip_above, "trip below": spec.trip_below}
        if limits := constraints.get(name):
            ends |= {"max": limits.max, "min": limits.min}
        for kind, value in ends.items():
            if value is not None:
                bounds[spec.unit, kind, value].append(name)
    return bounds
