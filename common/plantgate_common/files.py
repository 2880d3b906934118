"""Reading a user's file, up to a size that cannot exhaust the memory."""

import tomllib
from pathlib import Path
from typing import Any

from plantgate_common.problems import Problem, ProblemError, file_errors

MAX_FILE_BYTES = 64_000_000
MAX_TOML_BYTES = 8_000_000


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with file_errors(path, "cannot be read", "Check the path and its permissions."), path.open("rb") as file:
        if path.stat().st_size <= limit and len(content := file.read(limit + 1)) <= limit:
            return content
    raise ProblemError(Problem(str(path), "", f"is larger than {limit:,} bytes", "Check that this is the right file."))


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(path, read_file(path, MAX_TOML_BYTES))


def parse_toml(path: Path, content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        cause, remedy = "is not UTF-8 text", "Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        cause = f"is not valid TOML: {error}"
        remedy = "Mend that line: text goes in straight quotes, decimals take a point, and true is lower case."
    except RecursionError:
        cause, remedy = "is nested too deeply", "Check that this is the right file."
    raise ProblemError(Problem(str(path), "", cause, remedy))
