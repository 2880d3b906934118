"""The `plantgate` command."""

import io
import sys
from typing import Annotated

import typer

from plantgate import __version__
from plantgate.cli import (
    accounts,
    browse,
    cert,
    demo,
    drill,
    evaluate,
    identify,
    journal,
    policy,
    refine,
    sim,
    site,
    train,
    tune,
)
from plantgate_common.problems import ProblemError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (demo, site, sim, accounts, browse, cert, drill, identify, journal):
    app.add_typer(module.commands)

policy_app = typer.Typer(no_args_is_help=True, help="Make, check and compare policies.")
for module in (policy, train, tune, evaluate, identify, refine):
    policy_app.add_typer(module.policy_commands)
app.add_typer(policy_app, name="policy")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"plantgate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Put a learned controller on a real plant, over OPC UA, inside safety limits. Start with `plantgate demo`."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # Windows gives a pipe or a file its legacy code page, which lacks Δ and many units. A terminal keeps its own.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="plantgate")
    except ProblemError as error:
        sys.exit(str(error))
