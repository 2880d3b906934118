"""Self-contained HTML reports: one file that opens with no network, and can be mailed or printed.

    sections = [Section("Result", ["A paragraph.", Table(["Policy", "IAE"], [["pump", 11.0]]), figure])]
    write_report(path, "Title", sections)

All text is escaped here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from plantgate import __version__, charts
from plantgate.charts.figure import Chart, Figure
from plantgate_common.problems import Problem, ProblemError, file_errors

_MARK = '<meta name="generator" content="plantgate">'
_PAGE = Path(__file__).with_name("html_report.j2")


@dataclass(frozen=True)
class Table:
    """Numbers are set right, and floats to four significant digits. None is a dash."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Notice:
    """A paragraph that must not be missed."""

    text: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Notice | Table | Figure]


def render_report(title: str, sections: Sequence[Section], subtitle: str = "") -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.tests |= {
        "table": lambda part: isinstance(part, Table),
        "notice": lambda part: isinstance(part, Notice),
    }
    environment.filters |= {"cell": _cell, "json": _json}
    has_figures = any(isinstance(part, Figure) for section in sections for part in section.parts)
    return environment.from_string(_PAGE.read_text(encoding="utf-8")).render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        mark=Markup(_MARK),
        files={name: Markup(file.read_text(encoding="utf-8")) for name, file in charts.FILES.items() if has_figures},
        version=__version__,
    )


def write_report(path: Path, title: str, sections: Sequence[Section], subtitle: str = "") -> None:
    """Replaces an earlier report, and no other file."""
    with file_errors(path, "cannot be written", "Name another file."):
        if path.exists():
            with path.open("rb") as file:
                if (head := file.read(400)) and _MARK.encode() not in head:
                    raise ProblemError(Problem(str(path), "", "exists and is not a report", "Name another file."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render_report(title, sections, subtitle), encoding="utf-8")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "–" if value is None else str(value)


def _json(chart: Chart) -> str:
    """A NaN becomes null."""
    return msgspec.json.encode(chart, enc_hook=lambda array: array.tolist()).decode()
