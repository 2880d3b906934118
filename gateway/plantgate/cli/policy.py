"""`plantgate policy act`, `import` and `inspect`."""

import csv
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from plantgate_common.problems import Problem, ProblemError
from plantgate_common.units import same_unit

if TYPE_CHECKING:
    from plantgate.design.inspect.findings import OutputLimits
    from plantgate_policies.policy import Policy

policy_commands = typer.Typer()

PolicyFolder = Annotated[Path, typer.Argument(metavar="POLICY", help="A folder with policy.toml.")]
NewFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The policy folder to make.")]

_REASONS_SHOWN = 20

Selection = Literal["interpolated", "greedy"]


@policy_commands.command()
def act(
    folder: PolicyFolder,
    observations: Annotated[Path, typer.Argument(metavar="OBSERVATIONS.csv", help="One row per decision.")],
) -> None:
    """Print the policy's actions for each row of observations, as CSV.

    Columns go by name: the observations', or those of the inputs that they are made from. Rows are successive
    decisions of one loop. Where the policy proposes nothing the cells are empty, and the reason goes to stderr.
    """
    from plantgate_common.files import read_file
    from plantgate_policies.known_answers import action_cells
    from plantgate_policies.loading import load_policy
    from plantgate_policies.observation_file import ObservationFile
    from plantgate_policies.policy import Answer

    policy = load_policy(folder)
    file = ObservationFile(observations, read_file(observations), policy.manifest)
    rows, warm_up = file.observations()
    answers = [Answer((), None, "history", "the history is not full yet")] * len(rows[:warm_up])
    answers += policy.act(rows[warm_up:])
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(action.output for action in policy.manifest.actions)
    writer.writerows(action_cells(policy.manifest, answer.actions) for answer in answers)
    reasons = [(line, answer.detail) for line, answer in zip(file.lines, answers, strict=True) if answer.why_not]
    for line, detail in reasons[:_REASONS_SHOWN]:
        typer.echo(f"{observations}: line {line}: no action: {detail}.", err=True)
    if len(reasons) > _REASONS_SHOWN:
        typer.echo(f"{observations}: {len(reasons) - _REASONS_SHOWN:,} more rows have no action.", err=True)


@policy_commands.command("import")
def import_(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A table (.txt, .csv, .tsv, .npy) or an .onnx file.")],
    out: NewFolder,
    interval_s: Annotated[float, typer.Option(help="The time between decisions in training.")],
    observation: Annotated[
        list[str],
        typer.Option(help='Once for each, in order: "error input=pressure minus=target unit=kPa grid=-20:20:2".'),
    ],
    action: Annotated[
        list[str], typer.Option(help='Once for each, in order: "speed unit=Hz type=delta values=-10:10:1".')
    ],
    known_answers: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Observations and the trainer's own actions for them.")
    ] = None,
    selection: Annotated[Selection | None, typer.Option(help="For a table. Left out: interpolated.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other key of the manifest: action_output=mean."),
    ] = None,
    allow_flat: Annotated[
        bool, typer.Option("--allow-flat", help="The policy is meant to be constant, or nearly always saturated.")
    ] = False,
) -> None:
    """Make a policy folder from a table or an ONNX file.

    An observation or action is its name, then the manifest's keys as key=value. Write a list as 10,20,30, a range as
    start:stop:step, and a scale as from=-1,1 to=-10,10.
    """
    from plantgate_policies.importing import import_policy

    policy = import_policy(
        source,
        out,
        interval_s=interval_s,
        observations=observation,
        actions=action,
        known_answers=known_answers,
        selection=selection,
        settings=settings or (),
        allow_flat=allow_flat,
    )
    if output := policy.manifest.action_output:
        typer.echo(f"The actions are the network's output {output}.")
    if known_answers:
        typer.echo(f"It gives all {len(policy.known_observations):,} known answers.")
    else:
        typer.echo("Its present answers are recorded, so later changes will be caught.")
        typer.echo("Only the trainer's own answers (--known-answers) can show that it is described correctly.")
    announce(policy)


@policy_commands.command()
def inspect(
    folder: PolicyFolder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Left out: POLICY-inspection.html, here.")] = None,
    site: Annotated[Path | None, typer.Option(help="Also find moves beyond this site's limits.")] = None,
    loop: Annotated[str | None, typer.Option(help="Left out: each loop that has the policy's outputs.")] = None,
) -> None:
    """Write a report on a policy's flaws. It looks for untrained rows, dead bands, cliffs and moves beyond limits."""
    from plantgate.design.inspect.findings import findings_of
    from plantgate.design.inspect.report import report_sections, summary_lines
    from plantgate.html_report import write_report
    from plantgate_policies.loading import load_policy

    if loop and not site:
        raise ProblemError(Problem("", "--loop", "names a loop of a site", "Give --site too."))
    policy = load_policy(folder)
    findings = findings_of(policy, _site_limits(policy, site, loop) if site else [])
    for line in summary_lines(policy, findings):
        typer.echo(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", line))
    name = policy.folder.resolve().name
    out = out or Path(f"{name}-inspection.html")
    write_report(out, f"Policy {name}", report_sections(policy, findings))
    typer.echo(f"\nReport: {out}")


def _site_limits(policy: "Policy", path: Path, chosen: str | None) -> list["OutputLimits"]:
    from plantgate.design.inspect.findings import OutputLimits
    from plantgate.service.site_file import load_site

    units = {action.output: action.unit for action in policy.manifest.actions}
    limits = [
        OutputLimits(name, output, loop.outputs[output].range, loop.outputs[output].max_move, loop.discrete.get(output))
        for name, loop in load_site(path).site.loops.items()
        if chosen in (None, name)
        and all(key in loop.outputs and same_unit(loop.outputs[key].unit, unit) for key, unit in units.items())
        for output in units
    ]
    if not limits:
        wanted = ", ".join(f"{output} ({unit})" for output, unit in units.items())
        cause = f"has no loop {f'named {chosen} ' if chosen else ''}with the policy's outputs: {wanted}"
        raise ProblemError(Problem(str(path), "loops", cause, "Check the names and units."))
    return limits


def announce(policy: "Policy", next_command: str = "") -> None:
    typer.echo(f"Wrote {policy.folder}: {', '.join(policy.file_names)} (digest {policy.digest[:12]}).")
    typer.echo(f"Next: {next_command or f'plantgate policy inspect {policy.folder}'}")
