"""Small JSON files that carry a format number."""

from pathlib import Path
from typing import TypeVar

import msgspec

from plantgate_common.problems import Problem, ProblemError, check_format

Content = TypeVar("Content")
_RESTORE = "Restore a backup, or move it away and start afresh."


class _Header(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[Content], known_format: int, if_damaged: str = _RESTORE) -> Content | None:
    """None if there is no such file."""
    try:
        text = path.read_bytes()
        check_format(path, msgspec.json.decode(text, type=_Header).format, known_format)
        return msgspec.json.decode(text, type=kind)
    except FileNotFoundError:
        return None
    except OSError as error:
        cause, remedy = f"cannot be read ({error.strerror})", "It must belong to the user that runs the gateway."
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        cause, remedy = f"is damaged ({error})", if_damaged
    raise ProblemError(Problem(str(path), "", cause, remedy))
