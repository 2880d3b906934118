"""A site file that an editor or a copy has written only in part can be valid, and lack its last loops or tables.

One that was cut at the end of a line, and is left so, is byte for byte a file from which somebody deleted the rest.
"""

import re
import time
from pathlib import Path

from plantgate_common.files import MAX_TOML_BYTES, read_file
from plantgate_common.problems import Problem, ProblemError

QUIET_S = 2.0  # for which a file that has lost its end must stand unchanged
PATIENCE_S = 10.0
_LOOK_S = 0.05
_HEADER = re.compile(rb"^[ \t]*(\[\[?[ \t]*(?:service|plants|loops)\b[^\n#]*\])", re.M)


def has_lost_its_end(running: bytes, content: bytes) -> bool:
    """It is the running file less its last lines, or it lacks the running file's last table."""
    if running.startswith(content):
        return any(line.strip()[:1] not in (b"", b"#") for line in running[len(content) :].splitlines())
    return any(last not in content for last in _HEADER.findall(running)[-1:])


def read_finished(path: Path, running: bytes) -> bytes:
    """The file, once whoever writes it seems to have finished. It may wait, so call it from a thread."""
    content, started = read_file(path, MAX_TOML_BYTES), time.monotonic()
    changed_at = started
    while has_lost_its_end(running, content) and time.monotonic() - changed_at < QUIET_S:
        if time.monotonic() - started > PATIENCE_S:
            raise ProblemError(Problem(str(path), "", "is still being written", "Reload when that has finished."))
        time.sleep(_LOOK_S)
        if (latest := read_file(path, MAX_TOML_BYTES)) != content:
            content, changed_at = latest, time.monotonic()
    if running.startswith(content) and content.rpartition(b"\n")[2].strip():
        rest_of_line, line_end, _ = running[len(content) :].partition(b"\n")
        if line_end and rest_of_line.partition(b"#")[0].strip():
            cause = "is the running file, cut off in the middle of this line"
            remedy = "Save or copy it again. If it is meant to end there, end the line."
            raise ProblemError(Problem(str(path), f"line {len(content.splitlines())}", cause, remedy))
    return content
