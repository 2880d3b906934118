"""An evaluation in words, as a table, and as an HTML report."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from plantgate.design.evaluate.scores import Evaluation
from plantgate.design.evaluate.trials import Case
from plantgate.html_report import COLOURS, Notice, Section, Table, label

_RESPONSES_SHOWN = 3  # targets, at each gain
_MEANINGS = [
    ("IAE", "The integral of the absolute true error over one trial; the mean of all trials. Lower is better."),
    ("Offset", "The mean error over the second half of a trial, at the worst target."),
    ("Overshoot", "The furthest that the true value passes the target, at the worst target. Noise adds to it."),
    ("Travel", "All the moves of an output in one trial, added up; the mean of all trials."),
    ("Limited", "The share of decisions that a limit changed."),
    ("Held", "The share of decisions with no usable proposal."),
    ("Trips", "Trials that ended in a trip. The setpoints then stay where they are, and the error goes on counting."),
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
    unit, outputs = _unit(evaluation), next(iter(evaluation.benches.values())).process.outputs
    travel = [f"Travel{f' of {output.name}' if outputs[1:] else ''} ({output.unit})" for output in outputs]
    header = ["Gain", "Policy", f"IAE ({unit}·s)", f"Offset ({unit})", f"Overshoot ({unit})", *travel]
    rows: list[list[object]] = []
    for gain in _gains(evaluation):
        for name in evaluation.benches:
            score = evaluation.score(name, gain)
            figures = [round(figure, 2) for figure in (score.iae, score.offset, score.overshoot, *score.travel)]
            shares = [round(100 * share, 1) for share in (score.limited_share, score.held_share)]
            rows.append([gain, name, *figures, *shares, score.trips.total()])
    return Table([*header, "Limited (%)", "Held (%)", "Trips"], rows)


def report_sections(evaluation: Evaluation, limits: str) -> list[Section]:
    policies = [
        [name, bench.policy.manifest.kind, bench.policy.digest[:12], bench.policy.manifest.origin or None]
        for name, bench in evaluation.benches.items()
    ]
    result = [method(evaluation, limits), *map(Notice, remarks(evaluation))]
    return [
        Section("Result", [*result, score_table(evaluation)]),
        Section("Error by target", [_iae_figure(evaluation)]),
        *(Section(f"Responses at gain {gain:g}", [_responses(evaluation, gain)]) for gain in _gains(evaluation)),
        Section("Policies", [Table(["Policy", "Kind", "Digest", "Origin"], policies)]),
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
    return next(iter(evaluation.benches.values())).process.inputs[0].unit


def _gains(evaluation: Evaluation) -> list[float]:
    return sorted({case.gain for case in evaluation.cases})


def _cases(evaluation: Evaluation, gain: float) -> list[Case]:
    return sorted(case for case in evaluation.cases if case.gain == gain)


def _line(name: str, colour: str, first: bool, **shape: object) -> dict[str, object]:
    return {"name": label(name), "legendgroup": label(name), "showlegend": first, "line": {"color": colour, **shape}}


def _iae_figure(evaluation: Evaluation) -> go.Figure:
    gains, unit = _gains(evaluation), _unit(evaluation)
    figure = make_subplots(cols=len(gains), shared_yaxes=True, subplot_titles=[f"Gain {gain:g}" for gain in gains])
    for column, gain in enumerate(gains, 1):
        cases = _cases(evaluation, gain)
        for (name, traces), colour in zip(evaluation.traces.items(), cycle(COLOURS)):
            iae = [np.mean([trace.iae for trace in traces[case]]) for case in cases]
            style = _line(name, colour, column == 1)
            figure.add_scatter(
                x=[case.target for case in cases], y=iae, mode="lines+markers", row=1, col=column, **style
            )
    figure.update_xaxes(title=f"Target ({unit})").update_yaxes(rangemode="tozero")
    return figure.update_yaxes(title=f"IAE ({unit}·s)", col=1).update_layout(legend={"orientation": "h", "y": -0.25})


def _responses(evaluation: Evaluation, gain: float) -> go.Figure:
    """A column for the lowest, the middle and the highest target; a row for each controlled input and each output."""
    cases, unit = _cases(evaluation, gain), _unit(evaluation)
    cases = [cases[place] for place in np.unique(np.linspace(0, len(cases) - 1, _RESPONSES_SHOWN).round().astype(int))]
    process = next(iter(evaluation.benches.values())).process
    controlled = [f"{name} ({unit})" for name in process.nominal_targets]
    titles = [*controlled, *(f"{output.name} ({output.unit})" for output in process.outputs)]
    headings = [f"Target {case.target:g} {unit}" for case in cases]
    figure = make_subplots(len(titles), len(cases), shared_xaxes=True, subplot_titles=headings, vertical_spacing=0.05)
    for column, case in enumerate(cases, 1):
        for (name, traces), colour in zip(evaluation.traces.items(), cycle(COLOURS)):
            trace = traces[case][0]
            for row, values in enumerate(np.hstack([trace.errors + case.target, trace.setpoints]).T, 1):
                style = _line(
                    name, colour, row == column == 1, width=1.3, shape="vh" if row > len(controlled) else None
                )
                figure.add_scatter(x=trace.times_s, y=values, mode="lines", row=row, col=column, **style)
        for row in range(1, len(controlled) + 1):
            figure.add_hline(case.target, line={"dash": "dot", "width": 1, "color": "black"}, row=row, col=column)
    for row, title in enumerate(titles, 1):
        figure.update_yaxes(title=title, row=row, col=1)
    figure.update_xaxes(title="Time (s)", row=len(titles))
    return figure.update_layout(height=120 + 180 * len(titles), legend={"orientation": "h", "y": -0.4 / len(titles)})
