"""Start a site, check it, run it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from plantgate.cli.arguments import BlockName, Rehearse, RehearsedLoop, SiteFile, load_real_or_rehearsal
from plantgate_common.problems import ProblemError
from plantgate_sim.blocks.kinds import BlockKind, block_kind

commands = typer.Typer()

Example = Literal["pump", "tanks", "pump-pi", "reactor", "heaters", "column", "level", "dead-time"]


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the files.")],
    plant: Annotated[Example, typer.Option(help="The simulated plant that the site is for.")] = "pump",
    block: BlockName = BlockKind.PLANTGATE.value,
) -> None:
    """Write a commented site file and its policy, to edit."""
    from plantgate.demo.starter import sim_command, write_starter

    kind = block_kind(block)
    site, simulator = write_starter(folder, plant, kind), sim_command(plant, kind)
    print(f"Wrote {site} and its policy. With `{simulator}` running in another terminal:\n")
    print(f"  plantgate check {site}\n  plantgate user add {site} NAME --role engineer\n  plantgate run {site}")


@commands.command()
def schema() -> None:
    """Print the site file's JSON Schema. Save it as site.schema.json beside the site, for your editor."""
    from plantgate.demo.starter import SCHEMA

    print(SCHEMA.read_text(encoding="utf-8"), end="")


@commands.command()
def check(
    site: SiteFile,
    offline: Annotated[bool, typer.Option("--offline", help="Check the files only.")] = False,
    rehearse: Rehearse = None,
    loop: RehearsedLoop = None,
) -> None:
    """Check a site's files, then its live servers. Writes nothing to a plant; exits 1 on any problem."""
    from plantgate.config.rules import notes
    from plantgate.storage.journal.retention import outlook

    loaded = load_real_or_rehearsal(site, rehearse, loop)
    for note in (*notes(loaded.site), outlook(loaded.site)):
        print(f"Note: {note}.")
    if not offline:
        import asyncio

        from plantgate.cli.tables import print_problems
        from plantgate.commissioning.check import live_problems

        if problems := asyncio.run(live_problems(loaded, lambda note: print(f"Note: {note}."))):
            print_problems(site, problems)
            raise typer.Exit(1)
    scope = "the files" if offline else f"the files or on the {'simulator' if rehearse else 'plants'}"
    print(f"{site}: {len(loaded.site.loops)} loop(s) on {len(loaded.site.plants)} plant(s), and no problem in {scope}.")


@commands.command()
def run(
    site: SiteFile,
    json_logs: Annotated[
        bool, typer.Option("--json-logs", envvar="PLANTGATE_JSON_LOGS", help="Log one JSON object a line.")
    ] = False,
    rehearse: Rehearse = None,
    loop: RehearsedLoop = None,
) -> None:
    """Run a site's loops, starting in shadow. Ctrl-C or SIGTERM hands them back."""
    import asyncio
    import logging

    from plantgate.service.logs import start_logging
    from plantgate.service.run import run_site

    logs = start_logging(as_json=json_logs)
    try:
        asyncio.run(run_site(load_real_or_rehearsal(site, rehearse, loop)))
    except ProblemError as error:
        if not json_logs:
            raise
        for problem in error.problems:
            logging.getLogger("plantgate").error("%s", problem)
        raise typer.Exit(1) from None
    finally:
        logs.stop()
