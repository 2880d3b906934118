"""One copy of each policy in a process, however many loops name it and however often."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from plantgate_common.problems import ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Policy

_COARSEST_CLOCK_S = 2  # of a file system. A file that is younger could change again and keep its times.

Stamps = list[tuple[int, int, float, float]]

_in_use: WeakValueDictionary[str, Policy] = WeakValueDictionary()
_stamps: WeakKeyDictionary[Policy, Stamps] = WeakKeyDictionary()


def load_shared(folder: Path, load: Callable[[Path], Policy] = load_policy) -> Policy:
    """The policy as its files stand now."""
    key = os.path.abspath(folder)  # noqa: PTH100 (a link keeps its name)
    if not ((policy := _in_use.get(key)) and _is_current(policy)):
        policy = _in_use[key] = load(folder)
    return policy


def _is_current(policy: Policy) -> bool:
    try:
        found = [(policy.folder / name).stat() for name in policy.file_names]
        stamps = [(each.st_ino, each.st_size, each.st_mtime, each.st_ctime) for each in found]
        if stamps == _stamps.get(policy):
            return True
        settled = time.time() - max(max(stamp[2:]) for stamp in stamps) > _COARSEST_CLOCK_S
        files = PolicyFiles(policy.folder)
        for name in policy.file_names:
            files.read(name, "")
    except (OSError, ProblemError):
        return False
    if (same := files.digest == policy.digest) and settled:
        _stamps[policy] = stamps
    return same
