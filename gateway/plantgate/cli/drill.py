"""`plantgate drill`: prove the handshake on the real plant."""

from pathlib import Path
from typing import Annotated

import typer

from plantgate.cli.arguments import Rehearse, SiteFile
from plantgate.cli.prompts import confirm
from plantgate_common.problems import file_errors

commands = typer.Typer()

_WARNING = """\
This takes loop {loop} at {endpoint} three times, and gives it up by a hand-back, by stopping the heartbeat
and by dropping the connection. The gateway never moves the setpoint. But each time the DCS goes to its fallback,
which may move it, and twice the DCS should raise its alarm. Tell the operator first."""
_SHARED = "Its watchdog also serves {loops}. These must stay out of remote, and their watchdog alarms may sound."
_REHEARSAL = "This is a REHEARSAL of loop {loop}, on the simulator at {endpoint}. It reaches no real plant."


@commands.command()
def drill(
    site: SiteFile,
    loop: Annotated[str | None, typer.Argument(metavar="[LOOP]", help="Which loop, if the site has several.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file for the report. Left out: in the state folder.")
    ] = None,
    rehearse: Rehearse = None,
) -> None:
    """Prove a loop's handshake on the plant.

    The DCS must give the loop with no bump, and take it back from a dead gateway. Exits 1 unless it passes.
    """
    import asyncio
    import getpass
    import logging
    from functools import partial

    from plantgate.commissioning.drill.report import DrillReport, Result
    from plantgate.commissioning.drill.steps import drill_site, run_drill, watchdog_sharers
    from plantgate.service.site_file import load_rehearsal, load_site
    from plantgate.storage.state_dir import make_state_dir

    whole = load_rehearsal(site, rehearse, loop) if rehearse else load_site(site)
    loaded = drill_site(whole, loop)
    ((name, spec),) = loaded.site.loops.items()
    print(
        (_REHEARSAL if rehearse else _WARNING).format(loop=name, endpoint=loaded.site.plants[spec.plant].endpoint),
        flush=True,
    )
    if sharers := watchdog_sharers(whole.site, name):
        print(_SHARED.format(loops=", ".join(sharers)), flush=True)
    if not (yes or rehearse):
        confirm("Start the drill?", "Once the operator knows, add --yes.")
    try:
        who = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        who = "unknown user"
    report = DrillReport(loaded, who, partial(print, flush=True), sharers)
    logging.getLogger("plantgate").setLevel(logging.ERROR)  # its trips are the drill's own doing

    path = out or make_state_dir(loaded.state_dir) / f"drill-{name}-{report.started:%Y%m%dT%H%M%SZ}.txt"
    with file_errors(path, "cannot be created", "Name a new file with --out."):
        path.touch(exist_ok=False)  # before the drill, so that its result cannot be lost
    print()
    try:
        asyncio.run(run_drill(loaded, report))
    finally:
        if report.steps:
            path.write_text(report.text(), encoding="utf-8")
        else:
            path.unlink()
    print(f"\n{report.result}. {report.ending()}" + (f" The report is in {path}" if report.steps else ""))
    if report.result is not Result.PASS:
        raise typer.Exit(1)
