"""A report's charts, as the plain values that chart.js reads. All text is shown as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

# A held value stands until the next point, and a step has stood since the point before.
Style = Literal["line", "held", "step", "marked", "dots", "rings"]


@dataclass(frozen=True)
class Curve:
    """A NaN in `y` is a gap."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Style = "line"
    colour: str | None = None  # a CSS variable of the page; by default the next pen


@dataclass(frozen=True)
class Axis:
    label: str = ""
    range: tuple[float, float] | None = None
    names: Sequence[str] | None = None  # of the values 0, 1, 2 and so on
    offset_s: float | None = None  # makes it an axis of Unix times, shown this far ahead of UTC


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    curves: Sequence[Curve] = ()
    title: str = ""
    levels: Sequence[tuple[str, float]] = ()
    marks: Sequence[dict[str, object]] = ()  # upright lines
    cells: ArrayLike | None = None  # a heat map, by row and column of the axes' names
    diverging: bool = False  # the heat map is white at 0
    height: int = 340


@dataclass(frozen=True)
class Figure:
    """Columns side by side. The charts of a column share their cursor and their zoom."""

    columns: Sequence[Sequence[Chart]]
