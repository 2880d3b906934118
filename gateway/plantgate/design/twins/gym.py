"""A site's loop on a twin, as a Gymnasium environment. Needs the extra `plantgate[gym]`.

The learner sits where a policy will: its observations come from the gateway's own history, and its actions pass through
the gateway's own `decide`. Importing this module registers plantgate/Loop-v0.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from plantgate.config.site import Span
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.twins import view
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.runtime.policy_runner import misfits
from plantgate_common.problems import BadValueError, Problem, ProblemError
from plantgate_policies.manifest import FORMAT
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Batch, Policy, Proposals, Rule
from plantgate_policies.saving import build_policy

Scaled = NDArray[np.float32]

BOUND = 10.0  # of a scaled observation. The exporter makes it the trained range, unless that is narrower
MOVE_COST = 0.05
WORST_ERROR = 3.0
TRIP_STEPS = 100  # a trip costs as much as this many of the worst steps, or it would be a way out
_CHANGES_IN_AN_EPISODE = 2  # of each target and load, on average, after the first
_SHADOW_DECISIONS = 10


class _Learner(Rule):
    """Proposes the moves that it was last given."""

    def __init__(self, outputs: int) -> None:
        self.moves: Floats = np.zeros(outputs)

    def propose(self, batch: Batch) -> Proposals:
        return Proposals(self.moves[None])


class LoopEnv(gymnasium.Env[Scaled, Scaled]):
    """Observations are scaled by their `mean` and `std`. An action of -1 to 1 is a move of up to `max_move`.

    `export_sb3` reads `policy_description`, so nothing has to be described by hand.
    """

    def __init__(
        self,
        site: Path | str,
        plant: str,
        loop: str | None = None,
        *,
        episode_steps: int = 120,
        noise: bool = True,
        gain: Span | None = None,
        dead_time: Span | None = None,
        ranges: Mapping[str, Span] | None = None,
        observations: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self.binding = binding = bind(open_twin(str(plant)), read_loop(Path(site), loop))
        spec, twin = binding.loop.spec, binding.twin
        if not spec.targets:
            raise self._problem("no input has a target, so nothing says what to learn", 'Add target = "NAME" to one.')
        if spec.constraints and not binding.loop.model:
            raise self._problem("the model of its constraints does not exist", "Make it with `plantgate identify`.")
        self.ranges = view.varied_ranges(binding, ranges or {})
        self._gain, self._dead_time = gain or _widened(twin.gain_bounds), dead_time or _widened(twin.dead_time_bounds)
        self._episode_steps, self._noise = episode_steps, noise

        seen = [{"mean": 0.0, "std": 1.0, **keys} for keys in observations or view.observations(binding, self.ranges)]
        moved = list(view.actions(binding))
        self.policy_description = {"interval_s": spec.interval_s, "observations": seen, "actions": moved}
        self._mean, self._std = np.array([(keys["mean"], keys["std"]) for keys in seen]).T
        self._max_moves = np.array([output.max_move for output in spec.outputs.values()])
        self._learner = _Learner(len(moved))
        self._policy = self._stand_in(seen, moved)
        self.observation_space = spaces.Box(-BOUND, BOUND, (len(seen),), np.float32)
        self.action_space = spaces.Box(-1, 1, (len(moved),), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Scaled, dict[str, Any]]:
        """`options` may hold targets and loads by name, which then keep those values for the episode."""
        super().reset(seed=seed)
        binding, chance, self._fixed = self.binding, self.np_random, options or {}
        if unknown := self._fixed.keys() - {*binding.held, *binding.twin.nominal_loads}:
            raise self._problem(f"has no target or load {', '.join(sorted(unknown))}", "Mend the options of reset.")
        gain, dead_time, twin_seed = (
            chance.uniform(*self._gain),
            chance.uniform(*self._dead_time),
            chance.integers(2**31),
        )
        twin = binding.start(gain=gain, dead_time=dead_time, noise=self._noise, seed=int(twin_seed))
        shadow = max(_SHADOW_DECISIONS, self._policy.history)
        self._learner.moves, self._steps = np.zeros_like(self._max_moves), 0
        try:
            self.loop = ClosedLoop(
                binding.loop.spec, self._policy, twin, binding.held, binding.loop.model, shadow_decisions=shadow
            )
        except BadValueError as refusal:
            raise self._problem(f"it cannot engage where the twin rests: {refusal.cause}", refusal.remedy) from None
        self._upset(1.0)
        self._put(self._fixed)
        return self._observe(), self._info()

    def step(self, action: Scaled) -> tuple[Scaled, float, bool, bool, dict[str, Any]]:
        """A trip ends the episode."""
        if not np.isfinite(action).all():
            raise ValueError(f"an action must be finite, not {action}")
        loop, spec, before = self.loop, self.binding.loop.spec, self._setpoints()
        self._learner.moves = np.clip(np.ravel(action), -1, 1) * self._max_moves
        decision = loop.step().decision
        true, cost = loop.true_values(), 0.0
        for controlled, target in spec.targets.items():
            low, high = self.ranges.get(target) or spec.inputs[target].valid
            cost += min(WORST_ERROR, abs(true[controlled] - true[target]) / ((high - low) / 2))
        cost += MOVE_COST * float((np.abs(self._setpoints() - before) / self._max_moves).sum())
        if trip := loop.state.trip:
            cost = TRIP_STEPS * WORST_ERROR * len(spec.targets)
        info = self._info() | {"limits": decision.limits, "trip": trip.message if trip else ""}
        self._upset(_CHANGES_IN_AN_EPISODE / self._episode_steps)
        self._steps += 1
        return self._observe(), -cost, bool(trip), self._steps >= self._episode_steps, info

    def _stand_in(self, seen: list[view.Keys], moved: list[view.Keys]) -> Policy:
        """A policy with the learner's observations. It has no trained range, since that is what is being made."""
        document = {
            "format": FORMAT,
            "kind": "linear",
            "interval_s": self.binding.loop.spec.interval_s,
            "gain": [[0.0] * len(seen)] * len(moved),
            "observations": [_without(keys, "mean", "std", "trained") for keys in seen],
            "actions": [_without(keys, "range") for keys in moved],
        }
        policy, loop = build_policy(document, folder=Path("LoopEnv")), self.binding.loop
        if problems := [Problem(loop.file, *breach) for breach in misfits(loop.name, loop.spec, policy)]:
            raise ProblemError(*problems)
        policy.rule = self._learner
        return policy

    def _upset(self, likelihood: float) -> None:
        names = [name for name in self.ranges if name not in self._fixed and self.np_random.random() < likelihood]
        self._put({name: self.np_random.uniform(*self.ranges[name]) for name in names})

    def _put(self, values: Mapping[str, float]) -> None:
        loop = self.loop
        loop.held |= {name: value for name, value in values.items() if name in loop.held}
        loop.process.set_loads({name: value for name, value in values.items() if name not in loop.held})
        targets = self.binding.loop.spec.targets
        loop.process.targets |= {name: loop.held[target] for name, target in targets.items() if target in loop.held}

    def _observe(self) -> Scaled:
        """While the policy would not be asked, as on a reading that is not a number, the last observation stands."""
        question = self.loop.next_question()
        if question and len(question.samples) >= self._policy.history:
            self._seen = self._policy.observe([question])[0]
        scaled: Scaled = ((self._seen - self._mean) / self._std).clip(-BOUND, BOUND).astype(np.float32)
        return scaled

    def _setpoints(self) -> Floats:
        return np.array([self.loop.process.setpoints[name] for name in self.binding.loop.spec.outputs])

    def _info(self) -> dict[str, Any]:
        return {"true": self.loop.true_values()}

    def _problem(self, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(self.binding.loop.file, f"loops.{self.binding.loop.name}", cause, remedy))


def _widened(bounds: Span) -> Span:
    """A plant changes after its test, however well that pinned it down."""
    return min(bounds[0], 0.85), max(bounds[1], 1.15)


def _without(keys: view.Keys, *names: str) -> view.Keys:
    return {key: value for key, value in keys.items() if key not in names}


gymnasium.register("plantgate/Loop-v0", f"{__name__}:LoopEnv")
