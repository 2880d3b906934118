"""A loaded policy: the checks and bookkeeping that every kind shares, around the kind's own rule."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress, groupby
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from plantgate_policies.files import PolicyFiles
from plantgate_policies.manifest import Manifest
from plantgate_policies.observations import Floats, Sums, needs_of, observe
from plantgate_policies.reward import reward_function


class Question(NamedTuple):
    """One sample per decision, oldest first, keyed by input name or, for a read-back, by output name."""

    samples: Sequence[Mapping[str, float]]
    memory: object = None  # from the last answer; None starts a recurrent policy afresh
    sums: Sums = MappingProxyType({})  # as the last decision left them
    discrete: frozenset[str] = frozenset()  # the outputs that take only listed values, so no blend of actions


class Answer(NamedTuple):
    """Observations and actions are in plant units, in the manifest's order."""

    observations: tuple[float, ...]
    actions: tuple[float, ...] | None
    why_not: str = ""  # with no actions: "history", "untrained", "outside_trained" or "invalid"
    detail: str = ""
    memory: object = None
    value: float | None = None


class Neighbour(NamedTuple):
    """A row of a Q-table that took part in an answer. `point` has one label per observation."""

    point: tuple[str, ...]
    weight: float
    actions: tuple[float, ...]


class Batch(NamedTuple):
    """What a rule is asked: finite observations only, one row per question."""

    observations: Floats
    memories: Sequence[object]
    setpoints: Floats | None = None  # each output's read-back, for a rule that `reads_setpoints`
    discrete: NDArray[np.bool_] | None = None  # for each action, whether its output is
    owners: Sequence["Policy"] = ()  # each row's own policy, where several of one `likeness` are asked together

    def only(self, rows: list[int]) -> "Batch":
        return Batch(
            self.observations[rows],
            [self.memories[row] for row in rows],
            None if self.setpoints is None else self.setpoints[rows],
            None if self.discrete is None else self.discrete[rows],
            self.owners and [self.owners[row] for row in rows],
        )


class Proposals(NamedTuple):
    """What a rule answers, row for row. `refusals` holds `why_not` and `detail` by row."""

    actions: Floats
    values: Floats | None = None
    memories: Sequence[object] | None = None
    refusals: Mapping[int, tuple[str, str]] = {}


class Rule:
    """The part of a policy that differs from kind to kind."""

    recurrent = False
    reads_setpoints = False
    shape: object = None  # what rules of this kind must have in common to be asked together. None: it never is.

    def propose(self, batch: Batch) -> Proposals:
        raise NotImplementedError

    def propose_for(self, shares: Sequence[tuple[Self, slice]], batch: Batch) -> Proposals:
        """For rules of this one's `shape`, each with its rows. A kind that gives values or refusals has its own."""
        parts = [rule.propose(Batch(batch.observations[rows], batch.memories[rows])) for rule, rows in shares]
        memories = [memory for part in parts for memory in part.memories or ()]
        return Proposals(np.concatenate([part.actions for part in parts]), None, memories)

    def explain(self, observations: Floats) -> list[Neighbour]:
        return []


class Policy:
    """Holds no state of any loop, so loops and threads can share one."""

    def __init__(self, document: Mapping[str, Any], manifest: Manifest, rule: Rule, files: PolicyFiles) -> None:
        self.folder = files.folder
        self.document = document  # policy.toml as written, for making a changed copy
        self.manifest = manifest
        self.rule = rule
        self.file_names = files.names
        self.digest = files.digest
        self.known_observations: Floats = np.empty((0, len(manifest.observations)))
        self.history = max(observation.history for observation in manifest.observations)
        # Observations that a kind derives read nothing new, and have no key in the file.
        self.needs = list(needs_of(manifest.observations[: len(document["observations"])]))
        if rule.reads_setpoints:
            for index, action in enumerate(manifest.actions):
                self.needs.append((f"actions.{index}.output", "readback", action.output, action.unit))
        self._reward = reward_function(manifest)
        largest = np.finfo(float).max
        self._finite = np.array([(-largest, largest)] * len(manifest.observations)).T
        self._trained = np.array([item.trained or (-largest, largest) for item in manifest.observations]).T
        self.likeness = _likeness(manifest, rule)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reward": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _reward=reward_function(state["manifest"]))

    def ask(self, questions: Sequence[Question], owners: Sequence["Policy"] = ()) -> list[Answer]:
        """With `owners`, each question is to the policy in its place there, which has this one's `likeness`."""
        is_ready = [len(question.samples) >= self.history for question in questions]
        ready, owners = list(compress(questions, is_ready)), list(compress(owners, is_ready))
        observations, setpoints = self.observe(ready), None
        if self.rule.reads_setpoints:
            outputs = [action.output for action in self.manifest.actions]
            setpoints = np.array([[item.samples[-1].get(name, math.nan) for name in outputs] for item in ready], float)
        discrete = None
        if any(item.discrete for item in ready):
            discrete = np.array(
                [[action.output in item.discrete for action in self.manifest.actions] for item in ready]
            )
        answers = iter(self.answer(Batch(observations, [item.memory for item in ready], setpoints, discrete, owners)))
        return [next(answers) if fit else self._too_soon(item) for item, fit in zip(questions, is_ready, strict=True)]

    def observe(self, questions: Sequence[Question]) -> Floats:
        """One row for each question, which must hold enough samples."""
        samples, sums = [item.samples for item in questions], [item.sums for item in questions]
        with np.errstate(all="ignore"):
            return observe(self.manifest.observations, samples, sums)

    def act(self, observations: Floats, *, beyond_trained: bool = False) -> list[Answer]:
        """Answers to rows of ready-made observations, as successive decisions of one loop."""
        if not self.rule.recurrent:
            return self.answer(Batch(observations, [None] * len(observations)), beyond_trained=beyond_trained)
        answers: list[Answer] = []
        for row in observations:
            memory = answers[-1].memory if answers else None
            answers += self.answer(Batch(row[None], [memory]), beyond_trained=beyond_trained)
        return answers

    def answer(self, batch: Batch, *, beyond_trained: bool = False) -> list[Answer]:
        """Answers to rows of ready-made observations, each from a loop of its own."""
        trained = np.stack([owner._trained for owner in batch.owners], axis=1) if batch.owners else self._trained
        low, high = self._finite if beyond_trained else trained
        # Checked before the rule runs: given NaN, a network can return a plausible index and no error.
        usable = ((batch.observations >= low) & (batch.observations <= high)).all(axis=1)
        rows = list(map(tuple, batch.observations.tolist()))
        if usable.all():
            return self._propose(rows, batch)
        kept = np.flatnonzero(usable).tolist()
        answers = iter(self._propose([rows[index] for index in kept], batch.only(kept)))
        owners = batch.owners or [self] * len(rows)
        return [
            next(answers) if fit else Answer(row, None, *owner._why_unusable(row), memory)
            for row, fit, memory, owner in zip(rows, usable.tolist(), batch.memories, owners, strict=True)
        ]

    def explain(self, observations: Sequence[float]) -> list[Neighbour]:
        row = np.array(observations, float)
        if len(row) != len(self.manifest.observations) or not np.isfinite(row).all():
            return []
        with np.errstate(all="ignore"):
            return self.rule.explain(row)

    def reward(self, observations_after: Sequence[float], moves: Sequence[float]) -> float | None:
        return self._reward(observations_after, moves) if self._reward else None

    def _propose(self, rows: list[tuple[float, ...]], batch: Batch) -> list[Answer]:
        if not rows:
            return []
        with np.errstate(all="ignore"):
            proposals = (
                self.rule.propose_for(_shares(batch.owners), batch) if batch.owners else self.rule.propose(batch)
            )
        values: Sequence[float | None] = [None] * len(rows)
        if proposals.values is not None:
            values = [value if math.isfinite(value) else None for value in proposals.values.tolist()]
        memories = proposals.memories or batch.memories
        answers = [
            Answer(row, tuple(actions), "", "", memory, value)
            for row, actions, memory, value in zip(rows, proposals.actions.tolist(), memories, values, strict=True)
        ]
        broken = np.flatnonzero(~np.isfinite(proposals.actions).all(axis=1)).tolist()
        refusals = dict.fromkeys(broken, ("invalid", "the policy's result is not a finite number"))
        for index, (why_not, detail) in {**refusals, **proposals.refusals}.items():
            answers[index] = Answer(rows[index], None, why_not, detail, batch.memories[index])
        return answers

    def _too_soon(self, question: Question) -> Answer:
        detail = f"the policy needs {self.history} samples and has {len(question.samples)}"
        return Answer((), None, "history", detail, question.memory)

    def _why_unusable(self, row: tuple[float, ...]) -> tuple[str, str]:
        pairs = list(zip(self.manifest.observations, row, strict=True))
        if broken := [f"{item.name} is {value}" for item, value in pairs if not math.isfinite(value)]:
            return "invalid", f"{', '.join(broken)}: not a finite number"
        return "outside_trained", "; ".join(
            f"{item.name} is {value:g} {item.unit}, outside the trained {item.trained[0]:g} to {item.trained[1]:g}"
            for item, value in pairs
            if item.trained and not item.trained[0] <= value <= item.trained[1]
        )


def _likeness(manifest: Manifest, rule: Rule) -> str:
    """Policies with the same one observe alike and drive the same outputs, so one call can ask them all. Or empty."""
    if rule.shape is None:
        return ""
    seen = [(item.source, item.minus, item.lag, item.change, item.average, item.sum) for item in manifest.observations]
    return repr((type(rule), rule.shape, rule.reads_setpoints, seen, [action.output for action in manifest.actions]))


def _shares(owners: Sequence[Policy]) -> list[tuple[Rule, slice]]:
    shares, end = [], 0
    for owner, rows in groupby(owners):
        start, end = end, end + len(list(rows))
        shares.append((owner.rule, slice(start, end)))
    return shares
