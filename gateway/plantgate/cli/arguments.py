"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def site_file(site: Path) -> Path:
    return site / "site.toml" if (site / "site.toml").is_file() else site


SiteFile = Annotated[Path, typer.Argument(metavar="SITE", callback=site_file, help="The site file, or its folder.")]
