"""A small network with a fading memory, which numpy runs. `plantgate policy train --plant` makes these.

Each observation is a *driver*, which is 0 at rest (an error or a change), or *context* (where the plant is being run).

    x = the drivers, and the memory of those that are changes        c = the context
    action = x @ linear + (tanh(x @ hidden + c @ context + bias) - tanh(c @ context + bias)) @ output + drift
    drift = [tanh(c @ context + bias), c, 1] @ drift, or 0

With no drift, context bends the answer and never makes one. So rest is rest, whatever the weights.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.manifest import Manifest, Observation
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Batch, Proposals, Rule

MAX_MEMORY = 2_000
_MEND = "Restore the file, or train the policy again."


class Weights(NamedTuple):
    linear: Floats
    hidden: Floats
    context: Floats
    bias: Floats
    output: Floats
    drift: Floats

    def to_json(self) -> bytes:
        lines = [f' "{name}": {json.dumps(array.tolist())}' for name, array in self._asdict().items()]
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


class Layers(NamedTuple):
    """One pass through the network, with what a trainer needs of its inside."""

    actions: Floats
    stirred: Floats
    resting: Floats


def layers(weights: Weights, drivers: Floats, context: Floats) -> Layers:
    at_rest = context @ weights.context + weights.bias
    stirred, resting = np.tanh(drivers @ weights.hidden + at_rest), np.tanh(at_rest)
    actions = drivers @ weights.linear + (stirred - resting) @ weights.output
    if len(weights.drift):
        actions += drift_terms(resting, context) @ weights.drift
    return Layers(actions, stirred, resting)


def drift_terms(resting: Floats, context: Floats) -> Floats:
    return np.concatenate([resting, context, np.ones((*context.shape[:-1], 1))], axis=-1)


def is_driver(observation: Observation) -> bool:
    return bool(observation.minus or observation.change)


class Senses:
    """From rows of observations to what the network sees.

    The memory of a change is a chain of Laguerre filters. With a `fading` of 0 it is exactly the last `depth` values.
    Nearer 1 it reaches further back, in less detail. It starts empty, so the policy never waits for it to fill.
    """

    def __init__(self, manifest: Manifest) -> None:
        items, depth, pole = manifest.observations, manifest.depth, manifest.fading
        self.mean, self.std, self.clip = np.array([(item.mean, item.std, item.clip or math.inf) for item in items]).T
        self.drivers = np.flatnonzero([is_driver(item) for item in items])
        self.context = np.flatnonzero([not is_driver(item) for item in items])
        changes = np.eye(len(items))[:, [item.change > 0 for item in items]]
        powers = (-pole) ** np.arange(depth)
        chain = pole * np.eye(depth)
        for row in range(depth):
            chain[row, row + 1 :] = (1 - pole**2) * powers[: depth - row - 1]
        self.keep = np.kron(np.eye(changes.shape[1]), chain)
        self.store = np.kron(changes, math.sqrt(1 - pole**2) * powers)
        self.width = len(self.drivers) + len(self.keep)

    def see(self, observations: Floats, memory: Floats) -> tuple[Floats, Floats, Floats]:
        """The drivers with their memory, the context, and the next memory."""
        scaled = np.minimum(np.maximum((observations - self.mean) / self.std, -self.clip), self.clip)
        drivers = np.concatenate([scaled[:, self.drivers], memory], axis=1)
        return drivers, scaled[:, self.context], memory @ self.keep + scaled @ self.store


class Neural(Rule):
    recurrent = True
    shape = ()

    def __init__(self, manifest: Manifest, senses: Senses, weights: Weights) -> None:
        self._senses, self.weights, self._empty = senses, weights, np.zeros(len(senses.keep))
        self._low, self._high = np.array([action.clip or (-np.inf, np.inf) for action in manifest.actions]).T

    def propose(self, batch: Batch) -> Proposals:
        memory = np.array([self._empty if item is None else item for item in batch.memories])
        drivers, context, memory = self._senses.see(batch.observations, memory)
        actions = layers(self.weights, drivers, context).actions
        # An overflow must not be clipped into a full move.
        return Proposals(np.where(np.isfinite(actions), actions.clip(self._low, self._high), np.nan), None, [*memory])


def load(manifest: Manifest, files: PolicyFiles) -> Neural:
    place = str(files.folder / manifest.file)
    if (remembered := manifest.depth * sum(item.change > 0 for item in manifest.observations)) > MAX_MEMORY:
        cause = f"makes a memory of {remembered:,} values, and the limit is {MAX_MEMORY:,}"
        raise ProblemError(Problem(str(files.manifest_path), "depth", cause, "Lower it."))
    try:
        table = json.loads(files.read(manifest.file, "file"))
        arrays = {name: np.array(table[name], float) for name in Weights._fields}
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
        cause = f"is not a JSON object with the arrays {', '.join(Weights._fields)}"
        raise ProblemError(Problem(place, "", cause, _MEND)) from None
    senses, units, actions = Senses(manifest), arrays["bias"].size, len(manifest.actions)
    shapes = {
        "linear": (senses.width, actions),
        "hidden": (senses.width, units),
        "context": (len(senses.context), units),
        "bias": (units,),
        "output": (units, actions),
        "drift": (units + len(senses.context) + 1 if arrays["drift"].size else 0, actions),
    }
    for name, shape in shapes.items():
        array = arrays[name]
        if array.shape != shape and (array.size or math.prod(shape)):
            raise ProblemError(Problem(place, name, f"has shape {array.shape}, and the manifest needs {shape}", _MEND))
        if not np.isfinite(array).all():
            raise ProblemError(Problem(place, name, "holds a value that is not a finite number", _MEND))
    return Neural(manifest, senses, Weights(**{name: arrays[name].reshape(shape) for name, shape in shapes.items()}))
