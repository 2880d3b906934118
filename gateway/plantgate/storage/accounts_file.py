"""Small private JSON files that carry a format number and are replaced whole."""

import os
import sys
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from plantgate_policies.problems import Problem, ProblemError

Content = TypeVar("Content")


class _Header(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[Content], known_format: int) -> Content | None:
    """None if there is no such file."""
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=_Header).format) <= known_format:
            return msgspec.json.decode(text, type=kind)
        cause = f"is in format {found}, from a newer plantgate; this one knows format {known_format}"
        remedy = "Upgrade plantgate. The file has not been changed."
    except FileNotFoundError:
        return None
    except OSError as error:
        cause, remedy = f"cannot be read ({error.strerror})", "It must belong to the user that runs the gateway."
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        cause, remedy = f"is damaged ({error})", "Restore a backup, or move it away and start afresh."
    raise ProblemError(Problem(str(path), "", cause, remedy))


def replace_file(path: Path, content: bytes) -> None:
    """Readable by its owner alone. After a crash it holds the old content or the new."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        if sys.platform != "win32" and os.geteuid() == 0:  # under sudo, or the gateway could no longer read it
            folder = path.parent.stat()
            os.chown(draft, folder.st_uid, folder.st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
