"""A user's Gymnasium environment, in plant units, as a twin. Its actions are setpoints, and its reward is not used."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from plantgate.design.twins.stepped import ProgramTwin
from plantgate_common.problems import BadValueError, Problem, ProblemError
from plantgate_sim.twin import LoopShape, Signal, clip

_UNBOUNDED = 1e30  # environments often write "no bound" as the largest float32


class EnvironmentTwin(ProgramTwin):
    """Names come from Dict spaces or from `metadata`. With neither, they are the loop's own, in its order."""

    def __init__(self, plant: str) -> None:
        self._plant, self._make = plant, _callable(plant)
        self._env = env = self._made()
        self._metadata = env.metadata or {}
        try:
            self.inputs = self._observed = self._signals("observation", env.observation_space)
            sources = self._signals("action", env.action_space)
            self.interval_s = self.step_s = self._metadata.get("step_s", self.interval_s)
            if not (isinstance(self.step_s, int | float) and 0 < self.step_s < math.inf):
                raise BadValueError(f"metadata has a step_s of {self.step_s!r:.40}", "Give a number of seconds.")
        except BadValueError as error:
            raise ProblemError(error.at(plant)) from None
        self._take(sources)
        super().__init__()

    def another(self) -> Self:
        env, self._env = self._env, self._made()
        try:
            return super().another()
        finally:
            self._env = env

    def fit_loop(self, loop: LoopShape) -> None:
        notes, sources = [], self._sources
        if not self._names("observation", self._env.observation_space):
            choices = [name for name in loop.inputs if name not in loop.targets], list(loop.inputs)
            self._observed = _renamed("observation", self._observed, *choices)
            notes.append(f"The environment's observation is read as [{', '.join(s.name for s in self._observed)}].")
        self.inputs = tuple(signal for signal in self._observed if signal.name not in loop.targets)
        if not self._names("action", self._env.action_space):
            sources = _renamed("action", sources, list(loop.outputs))
            notes.append(f"Its action is given the setpoints [{', '.join(loop.outputs)}].")
        if "step_s" not in self._metadata:
            self.step_s = loop.interval_s
            notes.append(f"One step of the environment is taken to last interval_s, {loop.interval_s:g} s.")
        self._require_whole_steps(loop.interval_s)
        self._take(sources)
        self.notes = tuple(notes)
        super().fit_loop(loop)

    def _take(self, sources: tuple[Signal, ...]) -> None:
        self._sources = sources
        given = self._metadata.get("nominal", {})
        nominal = {signal.name: float(given.get(signal.name, _middle(signal))) for signal in sources}
        self._cast(sources, nominal, tuple(nominal))

    def _restart(self, sources: dict[str, float]) -> dict[str, float]:
        with _running(self._plant, "reset"):
            observation, _ = self._env.reset(seed=self.seed)
            return self._read(observation)

    def _run(self, sources: dict[str, float]) -> dict[str, float]:
        """A plant does not end, so it is stepped on past the end of an episode."""
        with _running(self._plant, "step"):
            action = spaces.unflatten(self._env.action_space, np.array([sources[s.name] for s in self._sources]))
            observation, _, _, _, _ = self._env.step(action)
            return self._read(observation)

    def _read(self, observation: Any) -> dict[str, float]:
        space = self._env.observation_space
        parts = [observation[key] for key in space] if isinstance(space, spaces.Dict) else [observation]
        numbers = np.concatenate(parts, axis=None)
        values = {signal.name: float(number) for signal, number in zip(self._observed, numbers, strict=True)}
        return {signal.name: values[signal.name] for signal in self.inputs}

    def _made(self) -> gymnasium.Env[Any, Any]:
        with _running(self._plant, "the call"):
            env = self._make()
        if not isinstance(env, gymnasium.Env):
            cause = f"gives a {type(env).__name__}, and not a Gymnasium environment"
            raise ProblemError(Problem(self._plant, "", cause, "Name a class or a function that makes one."))
        return env

    def _names(self, side: str, space: spaces.Space[Any]) -> Sequence[str]:
        return list(space) if isinstance(space, spaces.Dict) else self._metadata.get(f"{side}s", ())

    def _signals(self, side: str, space: spaces.Space[Any]) -> tuple[Signal, ...]:
        parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
        boxes = [part for part in parts if isinstance(part, spaces.Box)]
        if len(boxes) != len(parts):
            raise BadValueError(f"its {side} space is {space}", "Use a Box, or a Dict with a Box for each signal.")
        ends = [(low, high) for box in boxes for low, high in zip(box.low.flat, box.high.flat, strict=True)]
        names = self._names(side, space) or [f"{side}{index}" for index in range(len(ends))]
        if not len(names) == len(set(names)) == len(ends):
            raise BadValueError(f"its {side} has {len(ends)} numbers and {len(set(names))} names", "Name each once.")
        units = self._metadata.get("units", {})
        return tuple(
            Signal(name, units.get(name), _bound(pair[0]), _bound(pair[1]))
            for name, pair in zip(names, ends, strict=True)
        )


def _bound(end: Any) -> float:
    """0.1, where widening the float32 would give 0.10000000149."""
    return float(str(end)) if abs(float(end)) < _UNBOUNDED else math.copysign(math.inf, end)


def _middle(signal: Signal) -> float:
    middle = (signal.low + signal.high) / 2
    return middle if math.isfinite(middle) else clip(0.0, signal.low, signal.high)


def _renamed(side: str, signals: tuple[Signal, ...], *choices: list[str]) -> tuple[Signal, ...]:
    for names in choices:
        if len(names) == len(signals):
            return tuple(replace(signal, name=name) for signal, name in zip(signals, names, strict=True))
    cause = (
        f"the environment's {side} has {len(signals)} numbers with no names, and the loop has {', '.join(choices[0])}"
    )
    raise BadValueError(cause, f'List their names in the environment\'s metadata["{side}s"].')


def _callable(plant: str) -> Callable[[], object]:
    """As with `python -m`, a module may be in the current folder. So may a path to its file be given."""
    module, _, name = plant.rpartition(":")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    with _running(plant, "the import", "Run the command in the module's folder, or put that on PYTHONPATH."):
        found: Any = importlib.import_module(module)
    if not callable(make := getattr(found, name, None)):
        cause = f"{module} has no class or function {name!r}"
        raise ProblemError(Problem(plant, "", cause, "Name one that makes the environment with no arguments."))
    return make  # type: ignore[no-any-return]


@contextmanager
def _running(plant: str, what: str, remedy: str = "Try the environment with gymnasium's check_env.") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's own code
        raise ProblemError(Problem(plant, "", f"{what} failed with {error!r:.300}", remedy)) from error
