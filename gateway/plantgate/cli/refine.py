"""`plantgate policy refine`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from plantgate.cli.arguments import SiteFile
from plantgate_common.problems import Problem, ProblemError

policy_commands = typer.Typer()


@policy_commands.command()
def refine(
    site: SiteFile,
    loop: Annotated[str, typer.Argument(metavar="LOOP", help="The loop whose journal to learn from.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The policy folder to make, beside the loop's own.")],
    policy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The table to start from. Left out: the one that ran last.")
    ] = None,
    hours: Annotated[float | None, typer.Option(help="Use only the journal's last hours, as after a repair.")] = None,
) -> None:
    """Learn a new Q-table from the loop's recorded steps. It is a challenger: nothing is activated."""
    from rich.console import Console
    from rich.progress import track

    from plantgate.design.refine import challenger
    from plantgate.history.reading import Reader
    from plantgate.runtime.policy_folders import PolicyFolders
    from plantgate.service.site_file import load_site
    from plantgate.storage.journal.reader import History
    from plantgate_policies.loading import load_policy
    from plantgate_policies.saving import require_vacant, save_policy

    if hours is not None and not hours > 0:
        raise ProblemError(Problem("", "--hours", f"{hours:g} is not a positive number", "Try 24."))
    require_vacant(out)
    loaded, console = load_site(site), Console(stderr=True)
    if not (spec := loaded.site.loops.get(loop)):
        remedy = f"Use one of: {', '.join(list(loaded.site.loops)[:20])}."
        raise ProblemError(Problem(str(site), "loops", f"has no loop {loop!r}", remedy))
    with History(loaded.state_dir) as past:
        if not (newest := Reader(past).end(loop, -math.inf, math.inf, newest=True)):
            raise ProblemError(Problem(str(site), f"loops.{loop}", "has no decision in the journal", "Run it first."))
        start = load_policy(policy) if policy else PolicyFolders(site).load(loop, spec, newest.setup.policy)
        since = newest.at - 3600 * (hours or math.inf)
        total, quiet = past.count(loop, since), not console.is_terminal
        made = challenger.refine(
            past, loop, start, since, lambda records: track(records, "Reading", total, console=console, disable=quiet)
        )
    saved, shelf = save_policy(out, made.document, made.files), (site.parent / spec.policy).parent
    print(f"Started from {start.folder} ({start.digest[:12]}).", *made.account, sep="\n")
    where = "" if out.resolve().parent == shelf.resolve() else f"Move it into {shelf}. "
    print(f"Wrote {out} ({saved.digest[:12]}). Nothing was activated. {where}Try it as the loop's challenger first.")
