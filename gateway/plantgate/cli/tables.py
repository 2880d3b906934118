"""Tables on the terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from plantgate_common.problems import Problem

if TYPE_CHECKING:
    from plantgate import html_report

_UNWRAPPED = 2000


def print_problems(site: Path, problems: Sequence[Problem]) -> None:
    console = _console()
    table = Table(box=box.SIMPLE_HEAD, show_lines=console.is_terminal, pad_edge=False, show_edge=False)
    for heading in ("Where", "Problem", "Remedy"):
        table.add_column(heading, overflow="fold")
    for problem in problems:
        table.add_row(problem.key or problem.file, problem.cause.rstrip("."), problem.remedy)
    console.print(f"{site}: {len(problems)} problem(s)\n")
    console.print(table)


def print_scores(scores: "html_report.Table", digits: int | None = None) -> None:
    """Floats have two decimals, or `digits` significant ones where their units may be anything."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in scores.header:
        table.add_column(
            heading.replace(" (", "\n("),
            justify="left" if heading in ("Policy", "Measure") else "right",
            overflow="fold",
        )
    for row in scores.rows:
        table.add_row(*(_number(cell, digits) if isinstance(cell, float) else str(cell) for cell in row))
    _console().print(table)


def _number(value: float, digits: int | None) -> str:
    return f"{value:.2f}" if digits is None else f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


def _console() -> Console:
    """In a pipe or a file each row keeps to one line, so that it can be searched and a command in it copied."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    return console
