"""Known answers: what the policy said where it was trained, and must still say here."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.manifest import Manifest
from plantgate_policies.observation_file import ObservationFile
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Answer, Policy

KNOWN_ANSWERS_NAME = "expected.csv"
MAX_KNOWN_ANSWERS_BYTES = 8_000_000
TOLERANCE = 1e-4
RELATIVE_TOLERANCE = 1e-5  # of an action's largest answer: float32 cannot hold 3,000 rpm to 1e-4
_ROWS_SHOWN = 3


def check_known_answers(policy: Policy, path: Path, content: bytes) -> Floats:
    """Raises unless every row agrees. Returns their observations. Empty actions mean "proposes nothing"."""
    file = ObservationFile(path, content, policy.manifest)
    if not file.has_header:
        remedy = "Name the columns: only names can show that two observations were swapped."
        raise ProblemError(Problem(str(path), "", "has no header", remedy))
    observations, warm_up = file.observations()
    observations, expected, lines = observations[warm_up:], file.actions()[warm_up:], file.lines[warm_up:]
    if not np.isfinite(expected).all(axis=1).any():
        raise ProblemError(Problem(str(path), "", "holds no answer, so it proves nothing", "Add rows with actions."))
    largest = np.where(np.isfinite(expected), np.abs(expected), 0).max(axis=0)
    tolerance = np.maximum(TOLERANCE, RELATIVE_TOLERANCE * largest)

    def agrees(answer: Answer, wanted: Floats) -> bool:
        if answer.actions is None:
            return bool(np.isnan(wanted).all())
        return bool((np.abs(answer.actions - wanted) <= tolerance).all())

    # Narrowing `trained` fences a policy in and leaves it the same policy, so its answers beyond the fence count.
    answers = [
        fenced if np.isnan(wanted).all() else unfenced
        for fenced, unfenced, wanted in zip(
            policy.act(observations), policy.act(observations, beyond_trained=True), expected, strict=True
        )
    ]
    wrong = [index for index, answer in enumerate(answers) if not agrees(answer, expected[index])]
    if wrong:
        rows = [
            Problem(
                str(path), f"line {lines[index]}", _difference(policy.manifest, answers[index], expected[index]), ""
            )
            for index in wrong[:_ROWS_SHOWN]
        ]
        cause = f"{len(wrong)} of {len(answers)} known answers differ, so this is not the policy that gave them"
        remedy = "Check the observations' order, their mean and std, the actions' scale, and the data file."
        raise ProblemError(*rows, Problem(str(path), "", cause, remedy))
    return observations


def _difference(manifest: Manifest, answer: Answer, expected: Floats) -> str:
    def named(names: Iterable[str], values: Iterable[float]) -> str:
        return ", ".join(f"{name} {value:.9g}" for name, value in zip(names, values, strict=True))

    outputs = [action.output for action in manifest.actions]
    at = named((observation.name for observation in manifest.observations), answer.observations)
    gives = f"nothing ({answer.detail})" if answer.actions is None else named(outputs, answer.actions)
    wanted = "nothing" if np.isnan(expected).all() else named(outputs, expected)
    return f"at {at} the policy proposes {gives}, and the known answer is {wanted}"


def write_known_answers(manifest: Manifest, observations: Floats, actions: Iterable[Sequence[float] | None]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([item.name for item in manifest.observations] + [item.output for item in manifest.actions])
    for row, answer in zip(observations.tolist(), actions, strict=True):
        writer.writerow(row + action_cells(manifest, answer))
    return text.getvalue().encode()


def action_cells(manifest: Manifest, actions: Sequence[float] | None) -> list[str]:
    return [""] * len(manifest.actions) if actions is None else [f"{value + 0.0:.10g}" for value in actions]
