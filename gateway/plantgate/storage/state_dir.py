"""The state folder: private to its owner, and used by one gateway at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from plantgate_common.problems import Problem, ProblemError, file_errors

_UNUSABLE = "cannot serve as the state folder", "Set service.state_dir to a folder that this user can write."


def make_state_dir(state_dir: Path) -> Path:
    with file_errors(state_dir, *_UNUSABLE):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return state_dir


@contextmanager
def exclusive(state_dir: Path) -> Iterator[None]:
    """The system drops the lock with the process, so a crash leaves none behind."""
    lock = FileLock(make_state_dir(state_dir) / "gateway.lock", blocking=False, thread_local=False)
    with file_errors(state_dir, *_UNUSABLE):
        try:
            lock.acquire()
        except Timeout:
            cause = "another plantgate process is already using this state folder"
            raise ProblemError(Problem(str(state_dir), "", cause, "Stop it, or set another state_dir.")) from None
    try:
        yield
    finally:
        lock.release()
