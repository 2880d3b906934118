"""A site folder to start from."""

import shutil
from pathlib import Path

from plantgate_common.problems import Problem, ProblemError, file_errors
from plantgate_policies import bundled

EXAMPLES = Path(__file__).parent / "examples"


def write_starter(folder: Path, plant: str = "pump") -> Path:
    """Copy an example site, and return its site file. Nothing that exists is overwritten."""
    sources = {EXAMPLES / plant: folder} | ({bundled.PUMP: folder / "policies/pump"} if plant == "pump" else {})
    copies = {
        file: target / file.relative_to(source)
        for source, target in sources.items()
        for file in sorted(source.rglob("*"))
        if file.is_file()
    }
    if taken := [copy for copy in copies.values() if copy.exists()]:
        raise ProblemError(*(Problem(str(copy), "", "already exists", "Choose another folder.") for copy in taken))
    with file_errors(folder, "cannot be written", "Choose another folder."):
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return folder / "site.toml"
