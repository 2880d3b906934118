"""Loading a policy beside a running gateway, in a process of its own with a cap on its memory and time.

A parser can hold up every thread for seconds, and a small file can ask for any amount of memory. So the gateway takes
over only the finished policy. This module is also that other process.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from plantgate_common.files import MAX_FILE_BYTES, parse_toml
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.loading import MAKE_IT_SMALLER, load_from, policy_folder
from plantgate_policies.manifest import MANIFEST_NAME
from plantgate_policies.policy import Policy

MAX_MEMORY_BYTES = 400_000_000
MAX_CPU_S, MAX_WAIT_S = 20, 90
_MAX_PROBLEMS = 50
# Files this small cannot ask for much, unless they hold a program, as a network's does. A new process would cost more.
_SMALL_MANIFEST_BYTES, _SMALL_FILE_BYTES = 6_000, 100_000

_one_at_a_time = threading.Lock()


class _NotSmallError(Exception):
    pass


class _SmallFiles(PolicyFiles):
    def read(self, name: str, key: str, limit: int = MAX_FILE_BYTES) -> bytes:
        try:
            content = super().read(name, key, _SMALL_MANIFEST_BYTES if name == MANIFEST_NAME else _SMALL_FILE_BYTES)
        except ProblemError:
            raise _NotSmallError from None
        if name == MANIFEST_NAME and parse_toml(self.manifest_path, content).get("kind") == "onnx":
            raise _NotSmallError
        return content


def load_apart(folder: Path) -> Policy:
    """It waits, so call it from a thread."""
    folder = policy_folder(folder)
    with suppress(_NotSmallError):
        return load_from(_SmallFiles(folder))
    with _one_at_a_time:
        outcome = _ask_another_process(folder)
    if isinstance(outcome, Policy):
        return outcome
    cause = f"cannot be loaded within {MAX_MEMORY_BYTES // 1_000_000} MB of memory and {MAX_CPU_S} s"
    raise ProblemError(*outcome or [Problem(str(folder), "", cause, MAKE_IT_SMALLER)])


def _ask_another_process(folder: Path) -> Policy | list[Problem]:
    """No problems, and no policy, if it ran into a cap."""
    command = [sys.executable, "-P", "-m", __name__, str(folder), str(MAX_MEMORY_BYTES), str(MAX_CPU_S)]
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        process = subprocess.Popen(command, env=os.environ | settings, **streams)  # type: ignore[call-overload]
    except OSError as error:
        cause = f"cannot be loaded, since no process could be started for it ({error.strerror})"
        return [Problem(str(folder), "", cause, "Check this machine's free memory and its limit on processes.")]
    timer = threading.Timer(MAX_WAIT_S, process.kill)
    timer.daemon = True
    timer.start()
    with process:
        try:
            # What this module's `main` made, and no user's file. Other threads run between the reads of the pipe.
            outcome: Policy | list[Problem] = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return []
        finally:
            timer.cancel()
            process.kill()
    return outcome


def _give_way(memory_bytes: int, cpu_s: int) -> None:
    """Only Linux keeps to all of these."""
    if sys.platform != "win32":
        import resource

        os.nice(10)
        for which, most in (
            (resource.RLIMIT_DATA, memory_bytes),
            (resource.RLIMIT_CPU, cpu_s),
            (resource.RLIMIT_CORE, 0),
        ):
            with suppress(ValueError, OSError):  # it is lower already
                resource.setrlimit(which, (most, most))
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(
                "1000", encoding="ascii"
            )  # in a full container, this ends first


def main(folder: str, memory_bytes: str, cpu_s: str) -> None:
    _give_way(int(memory_bytes), int(cpu_s))
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever a library prints must not get into the answer
        outcome: Policy | list[Problem]
        try:
            outcome = load_from(PolicyFiles(Path(folder)))  # with too little memory, it ends without an answer
        except ProblemError as error:
            outcome = list(error.problems[:_MAX_PROBLEMS])
        pickle.dump(outcome, answer, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    main(*sys.argv[1:])
