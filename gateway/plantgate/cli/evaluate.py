"""`plantgate policy evaluate`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plantgate_common.problems import Problem, ProblemError

if TYPE_CHECKING:
    from plantgate.design.evaluate.bench import Bench
    from plantgate.design.twins.binding import SiteLoop
    from plantgate_policies.policy import Policy

policy_commands = typer.Typer()

_LARGEST = 1e6


@policy_commands.command()
def evaluate(
    folders: Annotated[list[Path], typer.Argument(metavar="POLICY...", help="Folders with policy.toml.")],
    site: Annotated[Path | None, typer.Option(help="Apply this site's limits, not just the equipment's range.")] = None,
    loop: Annotated[str | None, typer.Option(help="Which of the site's loops, if several have these outputs.")] = None,
    targets: Annotated[str | None, typer.Option(help="Such as 5,20,35. Left out: some across the range.")] = None,
    gains: Annotated[str, typer.Option(help="The plant's gains, where the nominal one is 1.")] = "0.8,1,1.25",
    seeds: Annotated[int, typer.Option(min=1, max=10_000, help="Trials for each target and gain.")] = 5,
    start_error: Annotated[float | None, typer.Option(help="A trial starts this far above its target.")] = None,
    duration_s: Annotated[int | None, typer.Option(min=1, max=10**7, help="Of one trial, in the plant's time.")] = None,
    noise: Annotated[bool, typer.Option(help="Sensor noise.")] = True,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = Path("evaluation.html"),
) -> None:
    """Compare policies on a simulated plant. They run in closed loop, through the gateway's own limits."""
    from rich.console import Console
    from rich.progress import Progress

    from plantgate.cli.tables import print_scores
    from plantgate.design.evaluate import report, scores
    from plantgate.html_report import write_report

    if loop and not site:
        raise ProblemError(Problem("", "--loop", "names a loop of a site", "Give --site too."))
    changes: dict[str, Any] = {"gains": _numbers("--gains", gains, above=0), "seeds": range(seeds if noise else 1)}
    if targets is not None:
        changes["targets"] = _numbers("--targets", targets)
    if start_error is not None:
        changes["start_error"] = _numbers("--start-error", repr(start_error))[0]
    benches = _benches(folders, site, loop)
    plan = scores.PLANS[next(iter(benches.values())).plant]
    plan = replace(plan, duration_s=duration_s or plan.duration_s, noise=noise, **changes)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Evaluating")
        evaluation = scores.evaluate(benches, plan, lambda done, total: bar.update(task, completed=done, total=total))
    limits = f"the limits of {site}" if site else "the equipment's range"
    print(report.method(evaluation, limits), end="\n\n")
    print_scores(report.score_table(evaluation))
    write_report(out, "Policy evaluation", report.report_sections(evaluation, limits))
    print("", *report.remarks(evaluation), f"Report: {out}", sep="\n")


def _numbers(option: str, text: str, above: float = -_LARGEST) -> list[float]:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = [math.nan]
    if not (numbers and all(above < number < _LARGEST for number in numbers)):
        remedy = f"Give numbers between {above:,.0f} and {_LARGEST:,.0f}, with a point for decimals."
        raise ProblemError(Problem("", option, f"{text!r:.60} does not fit", remedy))
    return numbers


def _benches(folders: list[Path], site: Path | None, loop: str | None) -> dict[str, "Bench"]:
    """By folder name, or by path where two folders have one name."""
    from plantgate.design.evaluate.bench import make_bench
    from plantgate_policies.loading import load_policy

    problems: list[Problem] = []
    benches, limits = [], None
    for folder in folders:
        try:
            policy = load_policy(folder)
            limits = limits or (_site_loop(site, loop, policy) if site else None)
            benches.append(make_bench(policy, limits))
        except ProblemError as error:
            problems += error.problems
    if problems:
        raise ProblemError(*dict.fromkeys(problems))
    names = [bench.policy.folder.resolve().name for bench in benches]
    return {
        name if names.count(name) == 1 else str(bench.policy.folder): bench
        for name, bench in zip(names, benches, strict=True)
    }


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
