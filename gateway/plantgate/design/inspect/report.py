"""`policy inspect`, for the terminal and as a page."""

from collections.abc import Iterator, Sequence

import numpy as np

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.design.inspect.findings import PolicyFinding, place_of
from plantgate.design.inspect.sweeps import plane, spans_of, steady_sweep
from plantgate.html_report import Notice, Section, Table
from plantgate_policies.manifest import ActionSpec, Observation
from plantgate_policies.policy import Policy
from plantgate_policies.qtable import QTable

_PLACES_IN_TERMINAL = 4
_CURVES = 8


def facts_of(policy: Policy) -> list[tuple[str, str]]:
    manifest = policy.manifest
    kind: str = manifest.kind
    if isinstance(policy.rule, QTable):
        kind += ", {:,} x {:,}, ".format(*policy.rule.q.shape) + manifest.selection
    facts = [
        ("Kind", kind + (", recurrent (swept from a fresh state)" if policy.rule.recurrent else "")),
        ("Digest", policy.digest),
        ("Interval", f"{manifest.interval_s:g} s"),
        ("Known answers", f"{count:,}, all given" if (count := len(policy.known_observations)) else "none"),
    ]
    if manifest.origin:
        facts.append(("Origin", manifest.origin))
    for item, (low, high) in zip(manifest.observations, spans_of(policy), strict=True):
        edges = ", ".join(f"{edge:g}" for edge in item.edges or ())
        extent = f"in regions split at {edges}" if edges else f"swept from {low:.4g} to {high:.4g}"
        facts.append(("Observation", f"{item.name} = {_formula(item)}, {extent} {item.unit}"))
    return facts + [("Action", f"{item.output}, {item.type}, in {item.unit}") for item in manifest.actions]


def summary_lines(policy: Policy, findings: Sequence[PolicyFinding]) -> Iterator[str]:
    for name, value in facts_of(policy):
        yield f"{name:<14} {value}"
    for finding in findings:
        yield f"\n{finding.topic}: {finding.summary}"
        yield from (f"    {place}" for place in finding.places[:_PLACES_IN_TERMINAL])
        if len(finding.places) > _PLACES_IN_TERMINAL:
            yield "    and more, in the report"
        yield f"  {finding.remedy}"
    if not findings:
        yield "\nNo findings."


def report_sections(policy: Policy, findings: Sequence[PolicyFinding]) -> list[Section]:
    overview = Table(["Finding", "What it means"], [(finding.topic, finding.summary) for finding in findings])
    sections = [
        Section("Policy", [Table(["Item", "Value"], facts_of(policy))]),
        Section("Findings", [overview if findings else "None."]),
        Section("Action map", list(_maps(policy))),
    ]
    for finding in findings:
        places = [Table(["Where"], [[place] for place in finding.places])] if finding.places else []
        sections.append(Section(finding.topic, [Notice(finding.summary), finding.remedy, *places]))
    return sections


def _formula(item: Observation) -> str:
    text = f"read-back of {item.readback}" if item.readback else item.source
    text += f" - {item.minus}" if item.minus else ""
    if item.change:
        text = f"{'Δ²' if item.change == 2 else 'Δ'}({text})"
    if item.sum:
        text = f"sum of {text}, within {item.sum.clip[0]:g} to {item.sum.clip[1]:g}"
    elif item.average > 1:
        text = f"average of {text} over {item.average} decisions"
    return text + (f" at lag {item.lag}" if item.lag else "")


def _title(item: Observation | ActionSpec) -> str:
    if isinstance(item, Observation):
        return f"{item.name} ({item.unit})"
    return f"{'move of ' if item.type == 'delta' else ''}{item.output} ({item.unit})"


def _maps(policy: Policy) -> Iterator[str | Figure]:
    observations, actions = policy.manifest.observations, policy.manifest.actions
    if len(observations) > 1:
        yield "Grey where the policy proposes nothing." + (
            " The other observations stand in the middle of their ranges." if len(observations) > 2 else ""
        )
        across, up, proposed = plane(policy)
        ticks = [[f"{point:.4g}" for point in points] for points in (across, up)]
        if isinstance(policy.rule, QTable):
            ticks = [[*policy.rule.labels[axis]] if observations[axis].edges else ticks[axis] for axis in (0, 1)]
        x, y = (Axis(_title(observations[axis]), names=ticks[axis]) for axis in (0, 1))
        for index, action in enumerate(actions):
            cells, diverging = proposed[..., index], action.type == "delta"
            yield Figure([[Chart(x, y, title=_title(action), cells=cells, diverging=diverging)]])
    yield f"What the policy proposes as {observations[0].name} varies, with the plant otherwise at rest."
    values = np.linspace(*spans_of(policy)[0], 401)
    sweep = steady_sweep(policy, 0, values, _CURVES)
    for index, action in enumerate(actions):
        curves = [
            Curve(place_of(policy, points[0], 0) or action.output, values, proposed[:, index])
            for points, proposed in zip(sweep.points, sweep.actions, strict=True)
        ]
        yield Figure([[Chart(Axis(_title(observations[0])), Axis(_title(action)), curves)]])
