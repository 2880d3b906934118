"""Problems as one table."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from plantgate_policies.problems import Problem

_UNWRAPPED = 2000


def print_problems(site: Path, problems: Sequence[Problem]) -> None:
    """In a pipe or a file each problem keeps to one line, so that it can be searched and its command copied."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    table = Table(box=box.SIMPLE_HEAD, show_lines=console.is_terminal, pad_edge=False, show_edge=False)
    for heading in ("Where", "Problem", "Remedy"):
        table.add_column(heading, overflow="fold")
    for problem in problems:
        table.add_row(problem.key or problem.file, problem.cause.rstrip("."), problem.remedy)
    console.print(f"{site}: {len(problems)} problem(s)\n")
    console.print(table)
