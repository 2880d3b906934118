"""An evaluation in words, as a table, and as an HTML report."""

from collections.abc import Iterator, Mapping

import numpy as np

from plantgate.charts.figure import Axis, Chart, Curve, Figure, Style
from plantgate.design.evaluate.bench import Bench
from plantgate.design.evaluate.scores import Case, Evaluation
from plantgate.html_report import Notice, Section, Table

_RESPONSES_SHOWN = 3  # targets, at each gain
SHARED_MEANINGS = [
    ("IAE", "The integral of the absolute true error over one trial; the mean of all trials. Lower is better."),
    ("Travel", "All the moves of an output in one trial, added up; the mean of all trials."),
    ("Limited", "The share of decisions that a limit changed."),
    ("Held", "The share of decisions with no usable proposal."),
    ("Trips", "Trials that ended in a trip. The setpoints then stay where they are, and the error goes on counting."),
]
_MEANINGS = [
    *SHARED_MEANINGS,
    ("Offset", "The mean error over the second half of a trial, at the worst target."),
    ("Overshoot", "The furthest that the true value passes the target, at the worst target. Noise adds to it."),
]


def method(evaluation: Evaluation, limits: str) -> str:
    plan, unit = evaluation.plan, _unit(evaluation)
    side = "above" if plan.start_error >= 0 else "below"
    noise = f"sensor noise (seeds: {len(plan.seeds)})" if plan.noise else "no noise"
    return (
        f"Simulated {next(iter(evaluation.benches.values())).plant}, within {limits}. "
        f"Targets of {', '.join(f'{target:g}' for target in plan.targets)} {unit}, each for {plan.duration_s:g} s "
        f"from {abs(plan.start_error):g} {unit} {side} it (or as far as the plant goes), with {noise}."
    )


def remarks(evaluation: Evaluation) -> Iterator[str]:
    if cases := evaluation.out_of_reach:
        listed = ", ".join(f"{case.target:g} {_unit(evaluation)} at gain {case.gain:g}" for case in cases)
        yield f"Left out, as out of the loop's reach: {listed}."
    for name in evaluation.benches:
        if trips := evaluation.score(name).trips:
            yield f"{name} tripped in {trips.total()} of its trials. For example: {trips.most_common(1)[0][0]}"


def score_table(evaluation: Evaluation) -> Table:
    unit, outputs = _unit(evaluation), next(iter(evaluation.benches.values())).spec.outputs
    travel = [f"Travel{f' of {name}' * (len(outputs) > 1)} ({output.unit})" for name, output in outputs.items()]
    header = ["Gain", "Policy", f"IAE ({unit}·s)", f"Offset ({unit})", f"Overshoot ({unit})", *travel]
    rows: list[list[object]] = []
    for gain in _gains(evaluation):
        for name in evaluation.benches:
            score = evaluation.score(name, gain)
            figures = [round(figure, 2) for figure in (score.iae, score.offset, score.overshoot, *score.travel)]
            shares = [round(100 * share, 1) for share in (score.limited_share, score.held_share)]
            rows.append([gain, name, *figures, *shares, score.trips.total()])
    return Table([*header, "Limited (%)", "Held (%)", "Trips"], rows)


def policy_table(benches: Mapping[str, Bench]) -> Table:
    rows = [
        [name, bench.policy.manifest.kind, bench.policy.digest[:12], bench.policy.manifest.origin or None]
        for name, bench in benches.items()
    ]
    return Table(["Policy", "Kind", "Digest", "Origin"], rows)


def report_sections(evaluation: Evaluation, limits: str) -> list[Section]:
    result: list[str | Notice] = [method(evaluation, limits), *map(Notice, remarks(evaluation))]
    return [
        Section("Result", [*result, score_table(evaluation)]),
        Section("Error by target", [_iae_figure(evaluation)]),
        *(Section(f"Responses at gain {gain:g}", [_responses(evaluation, gain)]) for gain in _gains(evaluation)),
        Section("Policies", [policy_table(evaluation.benches)]),
        Section(
            "How to read this",
            [
                "Every decision went through the gateway's own limits and guard. The DCS is ideal, and the plant is a "
                "model: a gain of 0.8 is one that delivers 20% less. The responses are those of the first seed.",
                Table(["Figure", "Meaning"], _MEANINGS),
            ],
        ),
    ]


def _unit(evaluation: Evaluation) -> str:
    return next(iter(evaluation.benches.values())).twin.inputs[0].unit or ""


def _gains(evaluation: Evaluation) -> list[float]:
    return sorted({case.gain for case in evaluation.cases})


def _cases(evaluation: Evaluation, gain: float) -> list[Case]:
    return sorted(case for case in evaluation.cases if case.gain == gain)


def _iae_figure(evaluation: Evaluation) -> Figure:
    unit, traces = _unit(evaluation), evaluation.traces
    iae = {(name, case): np.mean([t.iae for t in traces[name][case]]) for name in traces for case in evaluation.cases}
    up = Axis(f"IAE ({unit}·s)", (0, 1.1 * float(max(iae.values())) or 1))
    columns = []
    for gain in _gains(evaluation):
        cases = _cases(evaluation, gain)
        targets = [case.target for case in cases]
        curves = [Curve(name, targets, [iae[name, case] for case in cases], "marked") for name in traces]
        columns.append([Chart(Axis(f"Target ({unit})"), up, curves, f"Gain {gain:g}")])
    return Figure(columns)


def _responses(evaluation: Evaluation, gain: float) -> Figure:
    """A column for the lowest, the middle and the highest target."""
    cases = _cases(evaluation, gain)
    places = np.unique(np.linspace(0, len(cases) - 1, _RESPONSES_SHOWN).round().astype(int))
    return Figure([list(_response(evaluation, cases[place])) for place in places])


def _response(evaluation: Evaluation, case: Case) -> Iterator[Chart]:
    """A chart for each controlled input and each output."""
    unit, bench = _unit(evaluation), next(iter(evaluation.benches.values()))
    rows: list[tuple[str, Style]] = [(f"{name} ({unit})", "line") for name in bench.twin.nominal_targets]
    rows += [(f"{name} ({output.unit})", "step") for name, output in bench.spec.outputs.items()]
    firsts = {name: traces[case][0] for name, traces in evaluation.traces.items()}
    for row, (label, style) in enumerate(rows):
        curves = [
            Curve(name, trace.times_s, np.hstack([trace.errors + case.target, trace.setpoints])[:, row], style)
            for name, trace in firsts.items()
        ]
        title = "" if row else f"Target {case.target:g} {unit}"
        levels = [("", case.target)] if style == "line" else []
        yield Chart(Axis("Time (s)"), Axis(label), curves, title, levels, height=200)
