"""A site folder to start from."""

import re
import shutil
from pathlib import Path

from plantgate_common.problems import Problem, ProblemError, file_errors
from plantgate_policies import bundled
from plantgate_sim.blocks.kinds import BlockKind
from plantgate_sim.blocks.recipes import BLOCKS
from plantgate_sim.layouts import layouts

SCHEMA = Path(__file__).parents[1] / "config/site.schema.json"
EXAMPLES = Path(__file__).parent / "examples"
RECIPES = Path(__file__).parent / "recipes"


def sim_command(plant: str, block: BlockKind) -> str:
    """The command that serves a starter site."""
    flags = {f" --plant {plant}": plant != "pump", f" --block {block}": block != BlockKind.PLANTGATE}
    return "plantgate sim" + "".join(flag for flag, needed in flags.items() if needed)


def write_starter(folder: Path, plant: str = "pump", block: BlockKind = BlockKind.PLANTGATE) -> Path:
    """Copy an example site, and return its site file. Nothing that exists is overwritten."""
    sources = {EXAMPLES / plant: folder} | ({bundled.PUMP: folder / "policies/pump"} if plant == "pump" else {})
    copies = {
        file: target / file.relative_to(source)
        for source, target in sources.items()
        for file in sorted(source.rglob("*"))
        if file.is_file()
    } | {SCHEMA: folder / SCHEMA.name}
    if taken := [copy for copy in copies.values() if copy.exists()]:
        raise ProblemError(*(Problem(str(copy), "", "already exists", "Choose another folder.") for copy in taken))
    with file_errors(folder, "cannot be written", "Choose another folder."):
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        site = folder / "site.toml"
        text = site.read_text(encoding="utf-8")
        if block != BlockKind.PLANTGATE:
            text = _with_recipe(text, plant, block)
        site.write_text(f"#:schema ./{SCHEMA.name}\n\n{text}", encoding="utf-8")
    return site


def _with_recipe(site: str, plant: str, block: BlockKind) -> str:
    """An example's text, with another block's setpoint tags and handshake in place of plantgate's own."""
    recipe = (RECIPES / f"{block}.toml").read_text(encoding="utf-8").replace("UNIT", layouts(plant, 1)[0].unit)
    for old, new in zip(BLOCKS[BlockKind.PLANTGATE].setpoint_tags, BLOCKS[block].setpoint_tags, strict=True):
        site = site.replace(f'.{old}"', f'.{new}"')
    site = site.replace(f"`{sim_command(plant, BlockKind.PLANTGATE)}`", f"`{sim_command(plant, block)}`")
    return re.sub(r"(?<=\.handshake\]\n)(?:.+\n)+", lambda _: recipe, site)
