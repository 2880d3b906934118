"""Small files in the state folder, written whole or not at all."""

import os
import tempfile
from pathlib import Path

from plantgate_policies.problems import Problem, ProblemError


def save(path: Path, content: bytes) -> None:
    """The file is private to its owner from its first byte."""
    try:
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> ProblemError:
    cause = f"cannot be written ({error.strerror})"
    return ProblemError(Problem(str(path), "", cause, "Give this user a state folder that it can write."))
