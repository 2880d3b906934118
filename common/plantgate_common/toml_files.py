"""Reading a user's TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from plantgate_common.files import read_file
from plantgate_common.problems import Problem, ProblemError

MAX_TOML_BYTES = 8_000_000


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
