"""`plantgate policy evaluate`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plantgate.cli.arguments import site_file
from plantgate.cli.tune import PLANT_HELP, open_source
from plantgate_common.problems import Problem, ProblemError, convert_each

if TYPE_CHECKING:
    from plantgate.design.evaluate.bench import Bench
    from plantgate.design.scenarios.scenario import Scenario
    from plantgate.design.scenarios.source import ScenarioSource
    from plantgate.design.twins.binding import SiteLoop
    from plantgate_policies.policy import Policy

policy_commands = typer.Typer()

_LARGEST = 1e6


@policy_commands.command()
def evaluate(
    folders: Annotated[list[Path], typer.Argument(metavar="POLICY...", help="Folders with policy.toml.")],
    site: Annotated[Path | None, typer.Option(help="Apply this site's limits, not just the equipment's range.")] = None,
    plant: Annotated[str | None, typer.Option(help=f"{PLANT_HELP} It needs --site.")] = None,
    loop: Annotated[str | None, typer.Option(help="Which of the site's loops, if several would do.")] = None,
    gains: Annotated[
        str | None, typer.Option(help="Where the nominal gain is 1. Left out: 0.8,1,1.25, or the twin's uncertainty.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=10_000, help="Trials for each case.")] = None,
    noise: Annotated[bool, typer.Option(help="Sensor noise.")] = True,
    targets: Annotated[str | None, typer.Option(help="With no --plant: such as 5,20,35.")] = None,
    start_error: Annotated[
        float | None, typer.Option(help="With no --plant: a trial starts this far above its target.")
    ] = None,
    duration_s: Annotated[int | None, typer.Option(min=1, max=10**7, help="Of one trial, in the plant's time.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = Path("evaluation.html"),
) -> None:
    """Compare policies in closed loop, through the gateway's own limits.

    With --plant they run on a twin of the site's loop, beside a tuned PI and a linear MPC, and each gets a verdict.
    Without it, they run on the bundled plant that has their outputs.
    """
    if (loop or plant) and not site:
        raise ProblemError(Problem("", "--loop" if loop else "--plant", "needs a loop of a site", "Give --site too."))
    site = site and site_file(site)
    chosen = None if gains is None else _numbers("--gains", gains, above=0)
    if site and plant:
        if targets is not None or start_error is not None:
            cause = "draws its own targets, from those that the twin can reach"
            raise ProblemError(Problem("", "--plant", cause, "Leave out --targets and --start-error."))
        from plantgate.design.evaluate.comparison import trial_scenarios

        policies, source = _policies(folders), open_source(site, loop, plant)
        _compare(source, policies, trial_scenarios(source, seeds, chosen, duration_s, noise=noise), out)
        return
    changes: dict[str, Any] = {"seeds": range((seeds or 5) if noise else 1), "noise": noise}
    changes |= {"gains": chosen} if chosen else {}
    changes |= {"duration_s": duration_s} if duration_s else {}
    if targets is not None:
        changes["targets"] = _numbers("--targets", targets)
    if start_error is not None:
        changes["start_error"] = _numbers("--start-error", repr(start_error))[0]
    _step_to_targets(_benches(_policies(folders), site, loop), changes, site, out)


def _compare(source: "ScenarioSource", policies: dict[str, "Policy"], scenarios: list["Scenario"], out: Path) -> None:
    from plantgate.cli.tables import print_scores
    from plantgate.design.evaluate import verdict
    from plantgate.design.evaluate.comparison import compare
    from plantgate.html_report import write_report

    fallback = _fallback(source.binding.loop)
    with _progress() as progress:
        comparison = compare(source, policies, scenarios, progress, fallback)
    print(verdict.method(comparison), *comparison.notes, sep="\n")
    for table in (verdict.score_table(comparison), verdict.cycling_table(comparison)):
        print()
        print_scores(table, digits=4)
    print("", *(f"Verdict: {text}" for text in verdict.verdicts(comparison)), sep="\n")
    write_report(out, "Policy evaluation", verdict.report_sections(comparison))
    print(f"Report: {out}")


def _fallback(loop: "SiteLoop") -> "Policy | None":
    from plantgate_policies.loading import load_policy

    if not loop.spec.fallback:
        return None
    if not (folder := Path(loop.file).parent / loop.spec.fallback).exists():
        print(f"The loop's fallback {loop.spec.fallback} does not exist yet, so the policies run without one.")
        return None
    return load_policy(folder)


def _step_to_targets(benches: dict[str, "Bench"], changes: dict[str, Any], site: Path | None, out: Path) -> None:
    from plantgate.cli.tables import print_scores
    from plantgate.design.evaluate import report, scores
    from plantgate.html_report import write_report

    plan = replace(scores.PLANS[next(iter(benches.values())).plant], **changes)
    with _progress() as progress:
        evaluation = scores.evaluate(benches, plan, progress)
    limits = f"the limits of {site}" if site else "the equipment's range"
    print(report.method(evaluation, limits), end="\n\n")
    print_scores(report.score_table(evaluation))
    write_report(out, "Policy evaluation", report.report_sections(evaluation, limits))
    print("", *report.remarks(evaluation), f"Report: {out}", sep="\n")


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Evaluating")
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _numbers(option: str, text: str, above: float = -_LARGEST) -> list[float]:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = [math.nan]
    if not (numbers and all(above < number < _LARGEST for number in numbers)):
        remedy = f"Give numbers between {above:,.0f} and {_LARGEST:,.0f}, with a point for decimals."
        raise ProblemError(Problem("", option, f"{text!r:.60} does not fit", remedy))
    return numbers


def _policies(folders: list[Path]) -> dict[str, "Policy"]:
    """By folder name, or by path where two folders have one name."""
    from plantgate_policies.loading import load_policy

    names = [folder.resolve().name for folder in folders]
    paths = {
        name if names.count(name) == 1 else str(folder): folder for name, folder in zip(names, folders, strict=True)
    }
    return convert_each(paths, load_policy)


def _benches(policies: dict[str, "Policy"], site: Path | None, loop: str | None) -> dict[str, "Bench"]:
    from plantgate.design.evaluate.bench import make_bench

    limits = _site_loop(site, loop, next(iter(policies.values()))) if site else None
    return convert_each(policies, lambda policy: make_bench(policy, limits))


def _site_loop(path: Path, chosen: str | None, policy: "Policy") -> "SiteLoop":
    from plantgate.design.twins.binding import SiteLoop
    from plantgate.service.site_file import load_site

    loaded, outputs = load_site(path), {action.output for action in policy.manifest.actions}
    fitting = [name for name, spec in loaded.site.loops.items() if spec.outputs.keys() == outputs]
    if len(names := [name for name in fitting if chosen in (None, name)]) != 1:
        cause = f"has {len(names) or 'no'} loops {f'named {chosen} ' if chosen else ''}with the policy's outputs"
        remedy = f"Give --loop, as one of: {', '.join(fitting[:20])}." if fitting else "Leave out --site."
        raise ProblemError(Problem(str(path), "loops", cause, remedy))
    return SiteLoop(str(path), names[0], loaded.site.loops[names[0]], loaded.models.get(names[0]))
