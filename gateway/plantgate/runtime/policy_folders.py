"""The policies on disk that a loop may use: the folders beside the one that the site file names."""

import os
from pathlib import Path

from plantgate.config.site import LoopSpec
from plantgate.runtime.policy_runner import misfits
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.apart import load_apart
from plantgate_policies.policy import Policy
from plantgate_policies.sharing import load_shared


class PolicyFolders:
    """Reads files: call it from a thread while plants are being scanned."""

    def __init__(self, site_file: Path) -> None:
        self._site_file = site_file

    def names(self, loop: LoopSpec) -> list[str]:
        return sorted(manifest.parent.name for manifest in self._folder(loop).parent.glob("*/policy.toml"))

    def own_name(self, loop: LoopSpec) -> str:
        return self._folder(loop).name

    def load(self, loop_name: str, loop: LoopSpec, name: str) -> Policy:
        """The policy as its files stand now, checked against the loop. Loops that load the same one share it."""
        if name not in (names := self.names(loop)):
            cause = f"there is no policy folder {name!r:.80} beside {loop.policy}"
            raise ProblemError(Problem("", "", cause, f"Choose one of {', '.join(names)}."))
        policy = load_shared(self._folder(loop).parent / name, load_apart)
        if breaches := list(misfits(loop_name, loop, policy)):
            raise ProblemError(*(Problem(self._site_file.name, *breach) for breach in breaches))
        return policy

    def _folder(self, loop: LoopSpec) -> Path:
        return Path(os.path.abspath(self._site_file.parent / loop.policy))  # noqa: PTH100 (a link keeps its name)
