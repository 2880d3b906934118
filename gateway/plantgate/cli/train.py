"""`plantgate policy train`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from plantgate.cli.arguments import site_file
from plantgate.cli.policy import NewFolder, Selection, announce
from plantgate.cli.tune import PLANT_HELP, open_source
from plantgate_common.problems import Problem, ProblemError

policy_commands = typer.Typer()

Kind = Literal["neural", "qtable"]
RecipeName = Literal["pump", "paper-one-state", "paper-two-state"]


@policy_commands.command()
def train(
    out: NewFolder,
    site: Annotated[Path | None, typer.Option(help="The site file, or its folder.")] = None,
    plant: Annotated[str | None, typer.Option(help=PLANT_HELP)] = None,
    loop: Annotated[str | None, typer.Option(help="Which of the site's loops, if it has several.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="With --plant. Left out: neural.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same policy.")] = 0,
    recipe: Annotated[
        RecipeName | None, typer.Option(help="With no --plant: the bundled policy's (pump), or the paper's Table 5.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="For a recipe. Left out: its own number.")] = None,
    gain: Annotated[
        float | None, typer.Option(help="For a recipe: the pump's pressure, as a multiple of the paper's model.")
    ] = None,
    selection: Annotated[Selection | None, typer.Option(help="For a recipe. Left out: its own.")] = None,
) -> None:
    """Learn a policy for a site's loop on a twin. It exits 1 unless that beats a tuned PI.

    With no --site and --plant, it trains a Q-table on the simulated pump, by a recipe.
    """
    from plantgate_policies.saving import require_vacant

    require_vacant(out)
    if not (site or plant or loop or kind == "neural"):
        _train_pump(out, recipe or "pump", seed, steps, 1.0 if gain is None else gain, selection)
        return
    for_recipes = {"--recipe": recipe, "--steps": steps, "--gain": gain, "--selection": selection}
    problems = [
        Problem("", option, "is only for the pump's recipes", "Leave it out: training on a twin has no settings.")
        for option, value in for_recipes.items()
        if value is not None
    ]
    problems += [Problem("", "--site", "is missing", "Give the site file with the loop to train for.")] * (not site)
    problems += [Problem("", "--plant", "is missing", f"Give the twin to train on. {PLANT_HELP}")] * (not plant)
    if problems or not (site and plant):
        raise ProblemError(*problems)
    _train_loop(out, site_file(site), loop, plant, kind or "neural", seed)


def _train_loop(out: Path, site: Path, loop: str | None, plant: str, kind: Kind, seed: int) -> None:
    from plantgate.design.train import training
    from plantgate_policies.saving import save_policy

    source = open_source(site, loop, plant)
    with _progress_bar() as progress:
        result = training.train(source, kind, seed, progress)
    policy = save_policy(out, result.document, result.files)
    print(*(f"Note: {note}" for note in result.notes), *result.verdict(), sep="\n")
    if not result.passed:
        cause = "cycles or trips inside the uncertainty" if result.cycles_at else f"does not beat the {result.rival}"
        remedy = "It was written for you to inspect, not to deploy. `plantgate policy tune` writes the PI."
        raise ProblemError(Problem(str(out), "", cause, remedy))
    announce(policy, f"plantgate policy evaluate {out} --site {site} --plant {plant}" + f" --loop {loop}" * bool(loop))


def _train_pump(out: Path, recipe: str, seed: int, steps: int | None, gain: float, selection: str | None) -> None:
    from plantgate.design.train.pump import train_pump
    from plantgate_policies.saving import save_policy

    if not 0 < gain < math.inf:
        raise ProblemError(Problem("", "--gain", f"{gain:g} is not a positive number", "Try 0.8 or 1.2."))
    with _progress_bar() as progress:
        document, files = train_pump(recipe, seed=seed, steps=steps, gain=gain, selection=selection, progress=progress)
    announce(save_policy(out, document, files))


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Training", total=1)
        yield lambda done: bar.update(task, completed=done)
