"""From a loop's journal to a new policy, and an account of the evidence behind it."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plantgate.design.refine.evidence import KEPT_PER_CELL, Evidence, evidence_of
from plantgate.design.refine.steps import steps_of
from plantgate.design.refine.update import MIN_STEPS_PER_ACTION, updated_table
from plantgate.history.reading import Found, with_damage
from plantgate.runtime.journal_reading import Past
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.policy import Policy
from plantgate_policies.qtable import QTable
from plantgate_policies.table_file import write_table

MIN_STEPS = 500
MAX_STEPS = 200_000  # the newest
TABLE_NAME = "q.txt"
_CHANGES_SHOWN = 10
_MORE = "Run the loop longer in advisory or auto, through changes of target."


@dataclass(frozen=True)
class Refinement:
    """`document` and `files` are for `save_policy`."""

    document: dict[str, Any]
    files: dict[str, bytes]
    account: list[str]


def refine(
    past: Past,
    loop: str,
    policy: Policy,
    since: float = -math.inf,
    watch: Callable[[Iterator[Found]], Iterable[Found]] = iter,
) -> Refinement:
    """`watch` wraps the journal's records, as a progress bar does."""
    table, discount = _learnable(policy)
    skipped: Counter[str] = Counter()
    steps = deque(steps_of(watch(with_damage(past, loop, since, math.inf)), policy, skipped), maxlen=MAX_STEPS)
    hours = sum(step.intervals for step in steps) * policy.manifest.interval_s / 3600
    left_out = ", ".join(f"{count:,} {why}" for why, count in skipped.most_common()) or "none"
    newest = "the newest " if len(steps) == MAX_STEPS else ""
    found = f"{newest}{len(steps):,} usable steps over {hours:.1f} h (records left out: {left_out})"
    if len(steps) < MIN_STEPS:
        cause = f"too little evidence: the journal holds {found}, and it takes {MIN_STEPS}"
        raise ProblemError(Problem("", f"loops.{loop}", cause, _MORE))

    evidence = evidence_of(steps, policy.manifest, table)
    updated = updated_table(policy, table, discount, evidence) if evidence.steps else None
    if not (updated and updated.compared.any()):
        cause = f"too little evidence: in {found}, no row has {MIN_STEPS_PER_ACTION} steps for its action and another"
        raise ProblemError(Problem("", f"loops.{loop}", cause, _MORE))
    origin = f"{policy.folder.name} ({policy.digest[:12]}), refined on {len(steps):,} steps of loop {loop}"
    document = {**policy.document, "file": TABLE_NAME, "origin": origin, "known_answers": None}
    account = [
        f"Read {found}.",
        _replayed(evidence),
        *_changes(policy, table, QTable(policy.manifest, updated.q), int(updated.compared.sum())),
    ]
    return Refinement(document, {TABLE_NAME: write_table(updated.q)}, account)


def _learnable(policy: Policy) -> tuple[QTable, float]:
    manifest, place = policy.manifest, str(policy.folder / "policy.toml")
    if not isinstance(policy.rule, QTable):
        remedy = "Train this policy again on the data of `plantgate export`."
        raise ProblemError(Problem(place, "kind", f"is {manifest.kind}, and only a Q-table can be refined", remedy))
    if manifest.reward is None or manifest.discount is None:
        missing = [key for key in ("reward", "discount") if getattr(manifest, key) is None]
        raise ProblemError(*(Problem(place, key, "is missing", "Add the one used in training.") for key in missing))
    return policy.rule, manifest.discount


def _replayed(evidence: Evidence) -> str:
    shared = f", each at every grid point of {evidence.shared_over}" if evidence.shared_over else ""
    return f"Replayed {evidence.steps:,} of them (the newest {KEPT_PER_CELL} of each state and action){shared}."


def _changes(policy: Policy, old: QTable, new: QTable, compared: int) -> Iterator[str]:
    def action(table: QTable, row: int) -> str:
        pairs = zip(policy.manifest.actions, table.choices[table.best_column[row]], strict=True)
        return ", ".join(f"{item.output} {value:g} {item.unit}" for item, value in pairs)

    changed = np.flatnonzero(old.best_column != new.best_column)
    yield f"{compared:,} of {len(old.q):,} rows had evidence to compare actions, and {len(changed):,} changed action."
    gains = new.best_value[changed] - new.q[changed, old.best_column[changed]]
    for row in changed[np.argsort(-gains)][:_CHANGES_SHOWN].tolist():
        yield f"  {old.describe(row)}: {action(old, row)} becomes {action(new, row)}"
    if len(changed) > _CHANGES_SHOWN:
        yield f"  and {len(changed) - _CHANGES_SHOWN:,} more, which matter less"
