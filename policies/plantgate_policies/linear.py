"""State feedback, `u = u0 - K (x - x0)`, as LQR gives."""

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.manifest import Manifest
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Batch, Proposals, Rule


def load(manifest: Manifest, files: PolicyFiles) -> "Linear":
    rows, columns = len(manifest.actions), len(manifest.observations)
    if [len(row) for row in manifest.gain] != [columns] * rows:
        widths = " or ".join(map(str, sorted({len(row) for row in manifest.gain}))) or "0"
        cause = f"has shape {len(manifest.gain)} x {widths}, and the manifest describes {rows} x {columns}"
        remedy = "Give one row for each action, with one number for each observation."
        raise ProblemError(Problem(str(files.manifest_path), "gain", cause, remedy))
    return Linear(manifest, np.array(manifest.gain))


class Linear(Rule):
    shape = ()

    def __init__(self, manifest: Manifest, gain: Floats) -> None:
        self._gain = gain
        self._x0 = np.array([observation.x0 for observation in manifest.observations])
        self._u0 = np.array([action.u0 for action in manifest.actions])
        self._low, self._high = np.array([action.clip or (-np.inf, np.inf) for action in manifest.actions]).T

    def propose(self, batch: Batch) -> Proposals:
        actions = self._u0 - (batch.observations - self._x0) @ self._gain.T
        # An overflow must not be clipped into a full move.
        return Proposals(np.where(np.isfinite(actions), actions.clip(self._low, self._high), np.nan))
