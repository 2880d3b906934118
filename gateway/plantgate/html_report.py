"""Self-contained HTML reports: one file that opens with no network, and can be mailed or printed.

    sections = [Section("Result", ["A paragraph.", Table(["Policy", "IAE"], [["pump", 11.0]]), figure])]
    write_report(path, "Title", sections)

Text, tables and titles are escaped here. Plotly reads markup in a figure's labels, so users' text goes into a
figure through `label`.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from plantgate import __version__
from plantgate_common.problems import Problem, ProblemError

COLOURS = ["#2f6690", "#c8691c", "#3a7d44", "#8e5572", "#5c6770", "#b3261e", "#16858c", "#94801c"]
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
    parts: Sequence[str | Notice | Table | go.Figure]


def label(text: str) -> str:
    """Text for a title, trace name, tick or hover label, which plotly then shows as it is."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def render_report(title: str, sections: Sequence[Section], subtitle: str = "") -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.tests |= {
        "table": lambda part: isinstance(part, Table),
        "notice": lambda part: isinstance(part, Notice),
    }
    environment.filters |= {"cell": _cell, "figure": _figure}
    has_figures = any(isinstance(part, go.Figure) for section in sections for part in section.parts)
    return environment.from_string(_PAGE.read_text(encoding="utf-8")).render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        mark=Markup(_MARK),
        plotly=Markup(get_plotlyjs()) if has_figures else "",
        version=__version__,
    )


def write_report(path: Path, title: str, sections: Sequence[Section], subtitle: str = "") -> None:
    """Replaces an earlier report, and no other file."""
    try:
        if path.exists():
            with path.open("rb") as file:
                if (head := file.read(400)) and _MARK.encode() not in head:
                    raise ProblemError(Problem(str(path), "", "exists and is not a report", "Name another file."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render_report(title, sections, subtitle), encoding="utf-8")
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise ProblemError(Problem(str(path), "", cause, "Name another file.")) from None


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "–" if value is None else str(value)


def _figure(figure: go.Figure) -> Markup:
    styled = go.Figure(figure).update_layout(
        template="plotly_white",
        colorway=COLOURS,
        font={"family": "system-ui, sans-serif", "color": "#22282e"},
        margin={"l": 60, "r": 20, "t": 50, "b": 50},
    )
    # Plotly's JSON escapes < and >, so no label can close the script element.
    config = {"displaylogo": False, "responsive": True}
    return Markup(styled.to_html(full_html=False, include_plotlyjs=False, config=config, default_height="420px"))
