"""`plantgate policy tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plantgate.cli.arguments import site_file
from plantgate.cli.policy import NewFolder

if TYPE_CHECKING:
    from plantgate.design.scenarios.source import ScenarioSource

policy_commands = typer.Typer()

PLANT_HELP = "A bundled plant, a model file, module:callable for a Gymnasium environment, or an .fmu file."


@policy_commands.command()
def tune(
    site: Annotated[Path, typer.Option(callback=site_file, help="The site file, or its folder.")],
    plant: Annotated[str, typer.Option(help=PLANT_HELP)],
    out: NewFolder,
    loop: Annotated[str | None, typer.Option(help="Which of the site's loops, if it has several.")] = None,
) -> None:
    """Tune a robust PI on a twin, one for each pairing. It is ready to be the loop's fallback."""
    from plantgate.design import tune as tuner
    from plantgate_policies.saving import require_vacant, save_policy

    require_vacant(out)
    source = open_source(site, loop, plant)
    tuning = tuner.tune(source)
    save_policy(out, tuning.document)
    print(*tuner.describe(tuning, source), f"Wrote {out}. Name it as the loop's policy or fallback.", sep="\n")


def open_source(site: Path, loop: str | None, plant: str) -> "ScenarioSource":
    """Says on the way what the twin had to assume."""
    from plantgate.design.scenarios.source import ScenarioSource
    from plantgate.design.twins.binding import bind, read_loop
    from plantgate.design.twins.loading import open_twin

    binding = bind(open_twin(plant), read_loop(site, loop)).with_free_targets()
    for note in binding.notes:
        print(f"Note: {note}")
    return ScenarioSource(binding)
