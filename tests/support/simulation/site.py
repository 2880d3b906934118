"""The simulated site, on default timings, in each of the editions that a reload may bring."""

import math
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tomli_w

from plantgate.service.site_file import load_site
from plantgate_policies.policy import Answer, Policy
from support.models import of_paths
from support.simulation.dcs import BEAT, DISCRETE, LAG_S

INTERVAL_S, MAX_HOLD_S = 3, 15
OUTPUTS = {"bare": 1, "backed": 2, "constrained": 1, "staged": 1}  # the second has a fallback
WIDE, NARROW = (30, 70, 4), (40, 60, 2)  # low, high and max_move


class Edition(NamedTuple):
    loops: tuple[str, ...]
    limits: tuple[float, float, float] = WIDE  # changes under a running loop
    sensor: str = "PV"  # of the first loop, which a change restarts
    endpoint: str = "opc.tcp://plc:4840"  # never opened. A change restarts every loop


class SimulatedPolicy(Policy):
    """Proportional, with a dither that makes each move unlike any other. While it is ill it answers with `illness`."""

    def __init__(self, loaded, timeline, chance):
        vars(self).update(vars(loaded))
        self._timeline, self._chance = timeline, chance
        self.illness, self.ill_until = None, 0.0

    def ask(self, questions):
        return [self._answer(question.samples[-1]) for question in questions]

    def _answer(self, sample):
        error = sample["target"] - sample["level"]
        move = self.illness if self._timeline.now < self.ill_until else error / 3 + self._chance.uniform(-0.2, 0.2)
        if move == "raises":
            raise RuntimeError("the policy is ill")
        if move == "untrained":
            return Answer((error,), None, "untrained")
        return Answer((error,), (move,) * len(self.manifest.actions))


ILLNESSES = ("raises", "untrained", "untrained", math.nan, 1e9, -1e9)


class Library:
    """Loads an edition with this run's own policies."""

    def __init__(self, kind, timeline, chance):
        self._kind, self._timeline, self._chance = kind, timeline, chance
        self.policies = {}  # by folder

    def load(self, edition, read_again):
        loaded = _loaded(edition, self._kind)
        policies, fallbacks = (
            {name: self._own(policy) for name, policy in by_loop.items()}
            for by_loop in (loaded.policies, loaded.fallbacks)
        )
        return replace(loaded, policies=policies, fallbacks=fallbacks, read_again=read_again)

    def _own(self, policy):
        if policy.folder.name not in self.policies:
            self.policies[policy.folder.name] = SimulatedPolicy(policy, self._timeline, self._chance)
        return self.policies[policy.folder.name]


@cache
def _loaded(edition, kind):
    plant = {"endpoint": edition.endpoint, "security": "none", "namespace": "urn:simulated", "heartbeat": f"s={BEAT}"}
    loops = {name: _loop(name, edition, kind) for name in edition.loops}
    model = of_paths({"u0": {"gain": 1, "lags_s": [LAG_S]}}, period_s=INTERVAL_S).model_dump(exclude_defaults=True)
    model["outputs"] = {"level": model["outputs"]["y"]}
    files = {"site.toml": {"plants": {"plant": plant}, "loops": loops}, "model.toml": model}
    for folder, outputs in (OUTPUTS | {"spare": OUTPUTS["backed"]}).items():
        files[f"{folder}/policy.toml"] = _policy(outputs, kp=2 if folder == "spare" else 1)
    with tempfile.TemporaryDirectory() as folder:
        for name, document in files.items():
            (path := Path(folder, name)).parent.mkdir(exist_ok=True)
            path.write_text(tomli_w.dumps(document), encoding="utf-8")
        return load_site(Path(folder, "site.toml"))


def _loop(name, edition, kind):
    (low, high, max_move), signal = edition.limits, {"unit": "kPa", "valid": [0, 100]}
    sensor = edition.sensor if name == edition.loops[0] else "PV"
    output = {"unit": "%", "range": [low, high], "max_move": max_move}
    output |= DISCRETE.get(name, {})
    extras = {
        "backed": {"fallback": "spare"},
        "constrained": {"constraints": {"model": "model.toml", "limits": {"level": {"max": 65}}}},
    }
    return extras.get(name, {}) | {
        "plant": "plant",
        "policy": name,
        "interval_s": INTERVAL_S,
        "max_hold_s": MAX_HOLD_S,
        "inputs": {
            "level": signal | {"node": f"s={name}.{sensor}", "target": "target"},
            "target": signal | {"node": f"s={name}.Wanted"},
        },
        "outputs": {
            f"u{place}": output | {"node": f"s={name}.Remote{place}", "readback": f"s={name}.Working{place}"}
            for place in range(OUTPUTS[name])
        },
        "handshake": kind.table(name) | ({"commit": f"s={name}.Commit"} if OUTPUTS[name] > 1 else {}),
    }


def _policy(outputs, kp):
    """Only its manifest is used."""
    return {
        "format": 1,
        "kind": "linear",
        "interval_s": INTERVAL_S,
        "gain": [[kp]] * outputs,
        "observations": [{"name": "error", "input": "target", "minus": "level", "unit": "kPa"}],
        "actions": [{"output": f"u{place}", "unit": "%", "type": "delta"} for place in range(outputs)],
    }
