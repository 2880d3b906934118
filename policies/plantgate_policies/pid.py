"""PID in velocity form (the paper's Eq. 54): `Δu = ki e + kp Δe + kd Δ²e`, with gains per decision."""

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.linear import Linear
from plantgate_policies.manifest import Manifest


def load(manifest: Manifest, files: PolicyFiles) -> tuple[Manifest, Linear]:
    """The manifest gains the error's changes as observations, so that they are journaled like any other."""
    error, action = manifest.observations[0], manifest.actions[0]
    checks = [
        (len(manifest.observations) > 1, "observations", "a PID has one observation", "Keep only the error."),
        (error.change > 0, "observations.0.change", "a PID takes the error's changes itself", "Remove it."),
        (bool(error.sum), "observations.0.sum", "a PID's moves add the error up already", "Remove it."),
        (len(manifest.actions) > 1, "actions", "a PID has one action", "Keep one, or use a linear policy."),
        (action.type != "delta", "actions.0.type", "a PID in velocity form gives moves", 'Write "delta".'),
        (not (manifest.kp or manifest.ki or manifest.kd), "ki", "kp, ki and kd are all 0", "Give the gains."),
    ]
    if problems := [Problem(str(files.manifest_path), *found) for failed, *found in checks if failed]:
        raise ProblemError(*problems)
    order = 2 if manifest.kd else 1 if manifest.kp else 0
    changes = [
        error.model_copy(update={"name": error.name + suffix, "change": change, "trained": None})
        for change, suffix in ((1, "_change"), (2, "_change2"))[:order]
    ]
    manifest = manifest.model_copy(update={"observations": [error, *changes]})
    return manifest, Linear(manifest, -np.array([[manifest.ki, manifest.kp, manifest.kd][: order + 1]]))
