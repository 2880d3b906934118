"""Questions to a person, who may not be there."""

import sys

import typer

from plantgate_common.problems import Problem, ProblemError


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str, in_a_script: str) -> None:
    """Return only after a yes. `in_a_script` says how to give it with no terminal."""
    try:
        agreed = typer.confirm(question) if sys.stdin else None
    except typer.Abort:  # Ctrl-C, or the end of the input
        if has_terminal():
            raise
        agreed = None
    if agreed is None:
        print(flush=True)
        raise ProblemError(Problem("", "", "there is no terminal to answer on, so nothing was done", in_a_script))
    if not agreed:
        raise typer.Abort
