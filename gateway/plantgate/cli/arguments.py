"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.blocks.kinds import BlockKind

if TYPE_CHECKING:
    from plantgate.runtime.gateway import LoadedSite


def site_file(site: Path) -> Path:
    return site / "site.toml" if (site / "site.toml").is_file() else site


SiteFile = Annotated[Path, typer.Argument(metavar="SITE", callback=site_file, help="The site file, or its folder.")]
BlockName = Annotated[str, typer.Option("--block", help=f"The DCS's kind of block: {', '.join(BlockKind)}.")]
Rehearse = Annotated[
    int | None,
    typer.Option(metavar="PORT", min=1, max=65535, help="Use `plantgate sim` on this port, and never the real plant."),
]
RehearsedLoop = Annotated[str | None, typer.Option("--loop", help="Which loop to rehearse, if the site has several.")]


def load_real_or_rehearsal(site: Path, rehearse: int | None, loop: str | None) -> "LoadedSite":
    from plantgate.service.site_file import load_rehearsal, load_site

    if rehearse:
        return load_rehearsal(site, rehearse, loop)
    if loop:
        raise ProblemError(
            Problem("", "--loop", "chooses the loop of a rehearsal", "Add --rehearse PORT, or leave it out.")
        )
    return load_site(site)
