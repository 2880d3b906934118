"""The simulated plants as Gymnasium environments. Needs the extra `plantgate[gym]`.

Importing this module registers plantgate/Pump-v0, plantgate/PumpDiscrete-v0 and plantgate/Tanks-v0. Observations and
actions are in the plant's own units, so that a policy's manifest can name them as they are.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from plantgate_sim.pump import PRESSURE, SPEED, Pump
from plantgate_sim.tanks import NOMINAL_V, OVERFLOW_CM, Tanks, steady_levels_cm

Observation = NDArray[np.float32]
Step = tuple[Observation, float, bool, bool, dict[str, Any]]

MAX_MOVE_HZ = 10
MAX_MOVE_V = 1.0
WORST_REWARD = -200.0


def reward(squared_error: float, travel: float) -> float:
    """The paper's reward (Table 5), max(-e² - |Δu|, -200)."""
    return max(-squared_error - travel, WORST_REWARD)


class _PlantEnv(gymnasium.Env[Observation, Any]):
    """What both plants share. A process never ends, so an episode is only ever truncated."""

    observation_space: "spaces.Box[np.float32]"

    def __init__(self, noise: bool, gain: float, episode_steps: int) -> None:
        self.metadata = {"render_modes": [], "plant_units": True}  # the exporter would take ±1 V for a scaled action
        self._noise, self._gain, self._episode_steps = noise, gain, episode_steps
        self._steps = 0

    def _begin(self, seed: int | None) -> dict[str, Any]:
        """Start an episode, and give the settings of its process."""
        super().reset(seed=seed)
        self._steps = 0
        return {"gain": self._gain, "noise": self._noise, "seed": int(self.np_random.integers(2**63))}

    def _observation(self, values: list[float]) -> Observation:
        return np.array(values, np.float32).clip(self.observation_space.low, self.observation_space.high)

    def _step_result(self, observation: Observation, earned: float, info: dict[str, Any]) -> Step:
        self._steps += 1
        return observation, earned, False, self._steps >= self._episode_steps, info


def _moves(action: Any, limit: float) -> list[float]:
    moves = np.asarray(action, np.float64).ravel()
    if not np.isfinite(moves).all():
        raise ValueError(f"an action must be finite, not {action}")
    return [float(move) for move in moves.clip(-limit, limit)]


class PumpEnv(_PlantEnv):
    """Observation: [error, pressure] in kPa, where error = pressure - target. Action: a change of speed every 5 s.

    The change is -10..10 Hz, or with `discrete` an index 0..20 for the whole numbers in that range. Each episode draws
    a target of 2..42 kPa and a speed of 15..60 Hz, unless `reset` is given the options `target` and `speed`.
    """

    process: Pump

    def __init__(self, *, discrete: bool = False, noise: bool = True, gain: float = 1.0, episode_steps: int = 20):
        super().__init__(noise, gain, episode_steps)
        top_kpa = PRESSURE.high * max(1.0, gain) + 5  # with room for noise
        low, high = np.array([[-PRESSURE.high - 5, -5], [top_kpa, top_kpa]], np.float32)
        self.observation_space = spaces.Box(low, high)
        self._discrete = discrete
        if discrete:
            self.action_space = spaces.Discrete(2 * MAX_MOVE_HZ + 1)
        else:
            self.action_space = spaces.Box(-MAX_MOVE_HZ, MAX_MOVE_HZ, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        settings, options = self._begin(seed), options or {}
        self.process = Pump({"speed": options.get("speed", self.np_random.uniform(15, SPEED.high))}, **settings)
        self.process.targets["pressure"] = options.get("target", self.np_random.uniform(2, 42))
        return self._observe(), self._info()

    def step(self, action: Any) -> Step:
        (move_hz,) = _moves(action - MAX_MOVE_HZ if self._discrete else action, MAX_MOVE_HZ)
        self.process.set_setpoints({"speed": self.process.setpoints["speed"] + move_hz})
        self.process.advance(self.process.interval_s)
        observation = self._observe()
        return self._step_result(observation, reward(float(observation[0]) ** 2, abs(move_hz)), self._info())

    def _observe(self) -> Observation:
        pressure_kpa = self.process.measure()["pressure"]
        return self._observation([pressure_kpa - self.process.targets["pressure"], pressure_kpa])

    def _info(self) -> dict[str, Any]:
        return {**self.process.true_values(), **self.process.setpoints, "target": self.process.targets["pressure"]}


class TanksEnv(_PlantEnv):
    """Observation: [error1, error2, level1..level4] in cm. Action: a change of each pump's voltage, -1..1 V every 5 s.

    Each episode starts at rest, with targets for levels 1 and 2 that the pumps can hold. A step that ends with a tank
    at its rim earns the worst reward.
    """

    process: Tanks

    def __init__(self, *, noise: bool = True, gain: float = 1.0, episode_steps: int = 60) -> None:
        super().__init__(noise, gain, episode_steps)
        top_cm = OVERFLOW_CM + 1  # with room for noise
        self.observation_space = spaces.Box(np.array([-top_cm] * 2 + [-1] * 4, np.float32), top_cm)
        self.action_space = spaces.Box(-MAX_MOVE_V, MAX_MOVE_V, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        settings = self._begin(seed)
        start1, start2, goal1, goal2 = (self.np_random.uniform(0.8, 1.15, 4) * NOMINAL_V / self._gain).tolist()
        self.process = Tanks({"pump1": start1, "pump2": start2}, **settings)
        level1, level2, _, _ = steady_levels_cm(goal1, goal2, self._gain)
        self.process.targets = {"level1": level1, "level2": level2}
        return self._observe(), self._info()

    def step(self, action: Any) -> Step:
        move1, move2 = _moves(action, MAX_MOVE_V)
        volts = self.process.setpoints
        self.process.set_setpoints({"pump1": volts["pump1"] + move1, "pump2": volts["pump2"] + move2})
        self.process.advance(self.process.interval_s)
        observation = self._observe()
        earned = reward(float(observation[0]) ** 2 + float(observation[1]) ** 2, abs(move1) + abs(move2))
        overflowing = OVERFLOW_CM in self.process.levels_cm
        return self._step_result(observation, WORST_REWARD if overflowing else earned, self._info())

    def _observe(self) -> Observation:
        levels = self.process.measure()
        errors = [levels[name] - target for name, target in self.process.targets.items()]
        return self._observation([*errors, *levels.values()])

    def _info(self) -> dict[str, Any]:
        return {**self.process.true_values(), **self.process.setpoints}


gymnasium.register("plantgate/Pump-v0", f"{__name__}:PumpEnv")
gymnasium.register("plantgate/PumpDiscrete-v0", f"{__name__}:PumpEnv", kwargs={"discrete": True})
gymnasium.register("plantgate/Tanks-v0", f"{__name__}:TanksEnv")
