"""`plantgate identify` and `plantgate policy lqr`."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from plantgate.cli.arguments import site_file
from plantgate_common.problems import Problem, ProblemError

commands = typer.Typer()
policy_commands = typer.Typer()


def _positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter("must be a number above 0")
    return value


@commands.command()
def identify(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="HISTORY.csv|SITE",
            callback=site_file,
            help="A historian's CSV export or, with --loop, a site file.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The model file to write. The fit report goes beside it, as .html.")
    ],
    setpoints: Annotated[
        list[str] | None,
        typer.Option("--setpoints", "--inputs", help="What the loop writes: NAME or NAME=HEADING, with commas."),
    ] = None,
    measurements: Annotated[
        list[str] | None, typer.Option("--measurements", "--outputs", help="What to predict, in the same form.")
    ] = None,
    loads: Annotated[
        list[str] | None, typer.Option(help="Measured disturbances, such as a feed rate, in the same form.")
    ] = None,
    loop: Annotated[
        str | None,
        typer.Option(help="Take the data from this loop's journal: its latest step test, if it has had one."),
    ] = None,
    hours: Annotated[
        float | None, typer.Option(callback=_positive, help="With --loop, use the journal's last hours instead.")
    ] = None,
    old: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The model to compare with. Left out: the loop's constraint model."),
    ] = None,
    degree: Annotated[
        int | None, typer.Option(min=1, max=3, help="Of the polynomial in each setpoint. Left out: the best fit.")
    ] = None,
    period_s: Annotated[
        float | None, typer.Option(callback=_positive, help="The loop's interval_s. Left out: the step of the data.")
    ] = None,
    unit: Annotated[list[str] | None, typer.Option(help="NAME=UNIT, where a heading does not give it.")] = None,
    time: Annotated[str | None, typer.Option(help="The time column, if it is not found.")] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2025.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="How to read a number such as 1,234.")] = None,
    setpoints_stood: Annotated[
        Literal["before", "after"] | None,
        typer.Option(help="Whether a row's setpoints stood before its measurements or after. Left out: from the data."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model file if it exists.")] = False,
) -> None:
    """Fit a process model, for constraints, tuning and training. If the data cannot support one, it says why."""
    from plantgate.core.constraints.model import MAX_VARIABLES
    from plantgate.design.identify import fit, renewal
    from plantgate.design.identify.historian import Spelling, read_historian
    from plantgate.design.identify.model_file import write_model
    from plantgate.design.identify.recording import Timing
    from plantgate.design.identify.report import summary, write_fit_report
    from plantgate.service.site_file import load_model
    from plantgate.service.state_folder import state_dir_of

    if out.suffix.lower() != ".toml" or out.resolve() == source.resolve():
        raise ProblemError(Problem(str(out), "", "cannot be the model file", "Give --out a new name ending in .toml."))
    if out.exists() and not force:
        raise ProblemError(Problem(str(out), "", "already exists", "Name another file, or add --force to replace it."))
    moved, measured = _pairs("--setpoints", setpoints), _pairs("--measurements", measurements)
    acting, units = _pairs("--loads", loads), _pairs("--unit", unit, "")
    roles = {"--setpoints": moved, "--loads": acting, "--measurements": measured}
    for (one, first), (other, second) in itertools.combinations(roles.items(), 2):
        if both := first.keys() & second.keys() or set(first.values()) & set(second.values()):
            raise typer.BadParameter(f"{', '.join(sorted(both))} cannot be in both {one} and {other}")
    if max(map(len, roles.values())) > MAX_VARIABLES:
        raise typer.BadParameter(f"a model has at most {MAX_VARIABLES} each of setpoints, loads and measurements")

    earlier, renewing = load_model(old) if old else None, False
    if loop:
        from plantgate.design.identify.journal import read_journal
        from plantgate.storage.journal.reader import History

        with History(state_dir_of(source)) as past:
            recording, interval_s, in_use, renewing = read_journal(
                past, str(source), loop, list(moved), list(measured), hours, list(acting)
            )
        period_s, earlier = period_s or interval_s, earlier or in_use
    elif moved and measured:
        spelling = Spelling(time, day_first, decimal, Timing(setpoints_stood) if setpoints_stood else None, period_s)
        recording = replace(read_historian(source, moved, measured | acting, spelling), loads=tuple(acting))
    else:
        raise typer.BadParameter("give --setpoints and --measurements with a CSV file, or --loop with a site file")
    if unknown := units.keys() - {*recording.inputs, *recording.outputs}:
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is not in the model", param_hint="--unit")

    recording = replace(recording, units=recording.units | units)
    if renewing and earlier:
        found = renewal.renew(recording, earlier, period_s, degree)
    else:
        found = fit.identify(recording, period_s, degree)
    changes = renewal.changes(earlier, found) if earlier else []
    report = out.with_suffix(".html")
    write_fit_report(report, found, changes)
    write_model(out, found.model)
    print(*summary(found, changes), f"Wrote {out}. Judge the fit in {report}.", sep="\n")


@policy_commands.command()
def lqr(
    model: Annotated[Path, typer.Argument(metavar="MODEL.toml", help="A model file from `plantgate identify`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The policy folder to make.")],
    track: Annotated[
        list[str] | None,
        typer.Option(help="The measurements to hold on target: NAME, or NAME=INPUT unless its target is NAME_target."),
    ] = None,
    move_weight: Annotated[
        float,
        typer.Option(
            callback=_positive,
            help="The cost of moves against errors. It is raised if the model's uncertainty needs it.",
        ),
    ] = 1.0,
    interval_s: Annotated[
        float | None, typer.Option(callback=_positive, help="The loop's interval. Left out: the model's period.")
    ] = None,
    site: Annotated[
        Path | None, typer.Option(help="Take the targets, the interval and missing units from here.")
    ] = None,
    loop: Annotated[str | None, typer.Option(help="Which of the site's loops, if it has several.")] = None,
) -> None:
    """Compute an LQR policy from an identified model."""
    from plantgate.design.lqr import lqr_for_loop, lqr_policy
    from plantgate.design.twins.binding import read_loop
    from plantgate.service.site_file import load_model
    from plantgate_policies.saving import save_policy

    if site and (track or interval_s):
        raise typer.BadParameter(
            "gives the targets and the interval: leave out --track and --interval-s", param_hint="--site"
        )
    if site:
        document = lqr_for_loop(load_model(model), read_loop(site, loop), move_weight, str(model))
    elif loop:
        raise typer.BadParameter("needs --site", param_hint="--loop")
    else:
        document = lqr_policy(
            load_model(model), _pairs("--track", track, "{}_target"), move_weight, str(model), interval_s
        )
    manifest = save_policy(out, document).manifest
    targets = ", ".join(item.minus for item in manifest.observations if item.minus)
    print(manifest.origin)
    print(f"Wrote {out}. It takes its targets from these inputs of the loop: {targets}.")
    if not all(item.unit for item in manifest.observations) or not all(item.unit for item in manifest.actions):
        print(f"The model lacks some units. Give --site, or fill in each empty unit in {out / 'policy.toml'}.")


def _pairs(option: str, given: list[str] | None, default: str = "{}") -> dict[str, str]:
    """`a,b=c`, from an option that may also be repeated. A bare name is paired with `default`, formatted."""
    pairs: dict[str, str] = {}
    for item in filter(str.strip, ",".join(given or ()).split(",")):
        name, _, other = (part.strip() for part in item.partition("="))
        if not name or name in pairs or not (other or default):
            raise typer.BadParameter(f"{item!r} is incomplete or repeated", param_hint=option)
        pairs[name] = other or default.format(name)
    return pairs
