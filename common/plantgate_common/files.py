"""A user's file as bytes, within a size limit."""

from pathlib import Path

from plantgate_common.problems import Problem, ProblemError

MAX_FILE_BYTES = 64_000_000


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size <= limit and len(content := file.read(limit + 1)) <= limit:
                return content
        cause, remedy = f"is larger than {limit:,} bytes", "Check that this is the right file."
    except OSError as error:
        cause, remedy = f"cannot be read ({error.strerror})", "Check the path and its permissions."
    raise ProblemError(Problem(str(path), "", cause, remedy))
