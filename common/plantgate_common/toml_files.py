"""Reading a user's TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from plantgate_common.problems import Problem, ProblemError

MAX_TOML_BYTES = 8_000_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size <= MAX_TOML_BYTES:
            return parse_toml(path, path.read_bytes())
        cause, remedy = f"larger than {MAX_TOML_BYTES:,} bytes", "Check that this is the right file."
    except OSError as error:
        cause, remedy = f"cannot be read ({error.strerror})", "Check the path."
    raise ProblemError(Problem(str(path), "", cause, remedy))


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
