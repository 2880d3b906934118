"""Replay, report on, export and back up a site's journal, and judge its trials. All are safe while it runs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plantgate.cli.arguments import SiteFile, site_file
from plantgate.text import one_line
from plantgate_common.problems import Problem, ProblemError

if TYPE_CHECKING:
    from plantgate.history.timespan import Span
    from plantgate.storage.journal.reader import History

commands = typer.Typer()

_TIMES = 'such as 2h, yesterday, "2026-03-14 09:30" (local), 2026-03-14T08:30Z or "last trip"'
SiteOrBackup = Annotated[
    Path, typer.Argument(metavar="SITE", callback=site_file, help="The site file, or the folder of a backup.")
]
LoopName = Annotated[str | None, typer.Option("--loop", metavar="NAME", help="Only this loop.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"From this time, {_TIMES}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, or day's end.")]
Around = Annotated[str | None, typer.Option(metavar="TIME", help='Each side of this time, such as "last trip".')]
Window = Annotated[str, typer.Option(metavar="LENGTH", help="How far each side of --around.")]
_LISTED = 20
_PROGRESS_STEP = 500


class Format(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


@commands.command()
def replay(
    site: SiteOrBackup,
    policy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also show where this policy would have acted differently.")
    ] = None,
    loop: LoopName = None,
    since: Since = None,
    until: Until = None,
    around: Around = None,
    window: Window = "15m",
    head: Annotated[
        str, typer.Option("--head", metavar="HEAD", help="An earlier head that the chain must still pass through.")
    ] = "",
    jobs: Annotated[
        int | None, typer.Option(min=1, max=60, metavar="N", help="Processes for a large journal. Left out: up to 4.")
    ] = None,
) -> None:
    """Verify every record, and repeat this release's decisions. Exits 1 and shows the first difference, if any."""
    from plantgate.history.replay import verify
    from plantgate.history.replay.candidate import Candidate
    from plantgate.history.replay.parallel import default_jobs, replay_in_parts
    from plantgate.history.replay.summary import comparison, verdict
    from plantgate_policies.loading import load_policy

    loaded = load_policy(policy) if policy else None
    with (
        _journal(site, loop, since, until, around, window) as (history, span),
        _progress("Replaying", lambda: history.count(loop, *span)) as progress,
    ):
        candidate = Candidate(loaded, history) if loaded else None
        if candidate:  # whose history runs from each record to the next
            result = verify.replay(history, loop, span, progress, candidate.watch, head.strip())
        else:
            again = partial(type(history), history.state_dir)
            result = replay_in_parts(again, loop, span, progress, head.strip(), jobs or default_jobs())
    unasked = bool(candidate and not candidate.loops)
    for line in (*(comparison(candidate, span) if candidate else ()), *verdict(result, span)):
        _say(line)
    raise typer.Exit(1 if result.differences or unasked else 0)


@commands.command()
def report(
    site: SiteOrBackup,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file.")] = Path("report.html"),
    loop: LoopName = None,
    since: Since = None,
    until: Until = None,
    around: Around = None,
    window: Window = "15m",
) -> None:
    """Write one HTML file with trends, scorecards and a timeline. By default it covers the journal's last day."""
    from plantgate.history.report.page import Report, closed_span
    from plantgate.html_report import write_report

    with _journal(site, loop, since, until, around, window) as (history, asked):
        if not (span := closed_span(history, loop, asked)):
            raise ProblemError(Problem(str(site), "", f"the journal holds nothing from {asked}", "Widen the range."))
        made = Report(history, loop, span)
        with _progress("Reading", lambda: made.reads) as progress:
            sections = made.sections(progress)
    folder = site.resolve() if site.is_dir() else site.resolve().parent
    write_report(out, f"Operating report: {loop or folder.name}", sections, str(span))
    print(f"Wrote {out}, for {span}.")


@commands.command()
def benefit(
    site: SiteOrBackup,
    loop: Annotated[
        str | None, typer.Option("--loop", metavar="NAME", help="Which loop, if there are several.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file.")] = Path("benefit.html"),
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Take the last trial that began by this time.")
    ] = None,
) -> None:
    """Say whether the latest trial shows the policy to be better, and by how much. It also writes that as one page."""
    from plantgate.cli.tables import print_scores
    from plantgate.history.benefit.page import page, table
    from plantgate.history.benefit.verdict import latest_benefit
    from plantgate.html_report import write_report

    with _journal(site, loop, None, until, None, "15m") as (history, span):
        if len(loops := [loop] if loop else history.loops()) > 1:
            raise ProblemError(Problem("", "--loop", "the journal has several loops", _its_loops(loops)))
        with _progress("Reading", lambda: None) as progress:
            found = latest_benefit(history, loops[0], span.until, progress) if loops else None
    if not found:
        remedy = "Start one in the console, or with POST /api/v1/loops/LOOP/trial."
        raise ProblemError(
            Problem(str(site), "", f"the journal holds no trial{f' of loop {loop}' if loop else ''}", remedy)
        )
    for line in filter(None, (found.headline, found.standing, found.outlook)):
        _say(line)
    if found.pairs:
        print()
        print_scores(table(found))
        print()
    for line in found.notes():
        _say(line)
    write_report(out, *page(found))
    print(f"Wrote {out}.")


@commands.command()
def export(
    site: SiteOrBackup,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new .csv or .parquet file. Left out: stdout.")
    ] = None,
    kind: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Left out: by the file's name.")
    ] = None,
    events: Annotated[bool, typer.Option("--events", help="Export who did what, in place of decisions.")] = False,
    loop: LoopName = None,
    since: Since = None,
    until: Until = None,
    around: Around = None,
    window: Window = "15m",
) -> None:
    """Write the journal's decisions or events as CSV or Parquet."""
    from plantgate.history import export as exporting
    from plantgate.history.reading import Reader

    out = None if out == Path("-") else out
    parquet = _format_of(out, kind) is Format.PARQUET
    with _journal(site, loop, since, until, around, window) as (history, span):
        reader, on_screen = Reader(history), not out and sys.stdout.isatty()
        with _progress("Exporting", lambda: None if events else history.count(loop, *span), on_screen) as progress:
            if events:
                sheet = exporting.events_sheet(history, loop, span, progress)
            else:
                sheet = exporting.decisions_sheet(history, reader, loop, span, progress)
            if out:
                count = exporting.write_file(sheet, out, parquet=parquet)
            else:
                sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
                count = exporting.write_csv(sheet, sys.stdout)
    print(f"Exported {count} {'events' if events else 'records'}, from {span}.", file=None if out else sys.stderr)
    if reader.damaged:
        cause = f"{reader.damaged:,} damaged or altered record(s) were left out"
        raise ProblemError(Problem(str(site), "", cause, "Run `plantgate replay` to see the first."))


@commands.command()
def backup(
    site: SiteFile,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the copy.")],
) -> None:
    """Copy the state folder. It holds the journal, accounts, certificates and trends. The gateway may keep running."""
    from plantgate.service.state_folder import state_dir_of
    from plantgate.storage.backup import back_up

    sizes, damaged = back_up(state_dir_of(site), folder)
    print(f"Copied {len(sizes)} file(s), {sum(sizes.values()) / 1e6:,.1f} MB, to {folder}.")
    print("It holds accounts and any private keys. The site file, policies and models are not in it.")
    if damaged:
        raise ProblemError(*damaged)


@contextmanager
def _journal(site: Path, loop: str | None, *times: str | None) -> Iterator[tuple["History", "Span"]]:
    import sqlite3

    from plantgate.history.timespan import choose_span
    from plantgate.service.state_folder import state_dir_of
    from plantgate.storage.journal.reader import History

    since, until, around, window = times
    state_dir = site if site.is_dir() else state_dir_of(site)
    try:
        with History(state_dir) as history:
            if loop is not None and loop not in (loops := history.loops()):
                raise ProblemError(Problem("", "--loop", f"the journal has no loop {loop!r:.80}", _its_loops(loops)))
            yield history, choose_span(history, loop, time.time(), since, until, around, window or "")
    except sqlite3.Error as error:
        cause = f"the journal cannot be read ({error})"
        raise ProblemError(Problem(str(state_dir), "", cause, "If it is damaged, restore a backup.")) from None


@contextmanager
def _progress(title: str, total: Callable[[], int | None], hidden: bool = False) -> Iterator[Callable[[], None]]:
    """A bar on stderr, if that is a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, done = Console(stderr=True), 0
    if hidden or not console.is_terminal:
        yield lambda: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total())

        def advance() -> None:
            nonlocal done
            done += 1
            if done % _PROGRESS_STEP == 0:
                bar.update(task, completed=done)

        yield advance


def _format_of(out: Path | None, asked: Format | None) -> Format:
    named = {".csv": Format.CSV, ".parquet": Format.PARQUET}.get(out.suffix.lower()) if out else Format.CSV
    if not (kind := asked or named):
        raise ProblemError(Problem(str(out), "", "is not named .csv or .parquet", "Rename it, or give --format."))
    if named not in (kind, None):
        raise ProblemError(Problem("", "--format", f"{kind} needs a file of that kind", f"Give --out NAME.{kind}."))
    return kind


def _its_loops(loops: list[str]) -> str:
    return f"Its loops are {', '.join(loops[:_LISTED])}{' and more' * (len(loops) > _LISTED)}."


def _say(line: str) -> None:
    print(one_line(line))
