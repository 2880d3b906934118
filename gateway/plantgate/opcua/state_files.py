"""Small files in the state folder, written whole or not at all."""

from pathlib import Path

from plantgate.private_files import replace_file
from plantgate_common.problems import file_errors

UNWRITABLE = "cannot be written", "Give this user a state folder that it can write."


def save(path: Path, content: bytes) -> None:
    """The file is private to its owner from its first byte."""
    with file_errors(path, *UNWRITABLE):
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        replace_file(path, content)
