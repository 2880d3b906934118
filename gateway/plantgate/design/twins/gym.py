"""A site's loop on a twin, as a Gymnasium environment. Needs the extra `plantgate[gym]`.

The learner sits where a policy will: its observations come from the gateway's own history, and its actions pass through
the gateway's own `decide`. An episode is one of the scenarios of tuning, training and evaluation, and the reward is
minus their loss. Importing this module registers plantgate/Loop-v0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from plantgate.config.values import Span
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.scenarios.scenario import Stage
from plantgate.design.scenarios.source import ScenarioSource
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
TRIP_STEPS = 100  # a trip costs as much as this many bad steps, or it would be a way out
BAD_LOSS = 3.0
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
        noise: bool = True,
        gain: Span | None = None,
        dead_time: Span | None = None,
        observations: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self.source = ScenarioSource(bind(open_twin(str(plant)), read_loop(Path(site), loop)))
        self.binding = binding = self.source.binding
        spec = binding.loop.spec
        if spec.constraints and not binding.loop.model:
            raise self._problem("the model of its constraints does not exist", "Make it with `plantgate identify`.")
        self.source.gains, self.source.dead_times = gain or self.source.gains, dead_time or self.source.dead_times
        self._noise = noise

        seen = [{"mean": 0.0, "std": 1.0, **keys} for keys in observations or view.observations(self.source)]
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
        binding, fixed = self.binding, options or {}
        if unknown := fixed.keys() - {*binding.held, *binding.twin.nominal_loads}:
            raise self._problem(f"has no target or load {', '.join(sorted(unknown))}", "Mend the options of reset.")
        drawn = self.source.draw(1, int(self.np_random.integers(2**31))).pick(0)
        stages = tuple(self._with_fixed(stage, fixed) for stage in drawn.stages)
        self.scenario = scenario = replace(drawn, stages=stages, noise=self._noise)
        plant, spec = scenario.start(binding.twin), binding.loop.spec
        shadow = max(_SHADOW_DECISIONS, self._policy.history)
        self._learner.moves = np.zeros_like(self._max_moves)
        try:
            self.loop = ClosedLoop(
                spec, self._policy, plant, scenario.rest.held, binding.loop.model, shadow_decisions=shadow
            )
        except BadValueError as refusal:
            raise self._problem(f"it cannot engage where the twin rests: {refusal.cause}", refusal.remedy) from None
        self._at_rest, self._stages = self.loop.true_values(), scenario.play(plant, spec.interval_s)
        self._next_stage()
        return self._observe(), self._info()

    def step(self, action: Scaled) -> tuple[Scaled, float, bool, bool, dict[str, Any]]:
        """A trip ends the episode."""
        if not np.isfinite(action).all():
            raise ValueError(f"an action must be finite, not {action}")
        loop, objective, before = self.loop, self.source.objective, dict(self.loop.process.setpoints)
        self._learner.moves = np.clip(np.ravel(action), -1, 1) * self._max_moves
        decision = loop.step().decision
        moves = {name: loop.process.setpoints[name] - before[name] for name in self.source.limits}
        terms = objective.terms(loop.true_values(), moves)
        if objective.cost:  # counted from that of the start, or a fixed charge would make a trip worth its price
            unmoved = self.binding.completed({**self._at_rest, **self._stage.held, **self._stage.loads})
            terms = terms._replace(cost_per_hour=terms.cost_per_hour - objective.cost(unmoved))
        loss = float(objective.loss(terms))
        if trip := loop.state.trip:
            loss = TRIP_STEPS * max(BAD_LOSS, loss)
        info = self._info() | {"limits": decision.limits, "trip": trip.message if trip else ""}
        is_over = not self._next_stage()
        return self._observe(), -loss, bool(trip), is_over, info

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

    def _with_fixed(self, stage: Stage, fixed: Mapping[str, float]) -> Stage:
        held = {name: fixed.get(name, value) for name, value in stage.held.items()}
        loads = {**stage.loads, **{name: value for name, value in fixed.items() if name not in held}}
        targets = {name: held[target] for name, target in self.source.objective.targets.items()}
        return stage._replace(held=held, targets=targets, loads=loads)

    def _next_stage(self) -> bool:
        """Past the end of the scenario, its last stage stands."""
        if stage := next(self._stages, None):
            self._stage, self.loop.held = stage, dict(stage.held)
        return stage is not None

    def _observe(self) -> Scaled:
        """While the policy would not be asked, as on a reading that is not a number, the last observation stands."""
        question = self.loop.next_question()
        if question and len(question.samples) >= self._policy.history:
            self._seen = self._policy.observe([question])[0]
        scaled: Scaled = ((self._seen - self._mean) / self._std).clip(-BOUND, BOUND).astype(np.float32)
        return scaled

    def _info(self) -> dict[str, Any]:
        return {"true": self.loop.true_values()}

    def _problem(self, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(self.binding.loop.file, f"loops.{self.binding.loop.name}", cause, remedy))


def _without(keys: view.Keys, *names: str) -> view.Keys:
    return {key: value for key, value in keys.items() if key not in names}


gymnasium.register("plantgate/Loop-v0", f"{__name__}:LoopEnv")
