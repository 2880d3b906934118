"""A comparison in words, as tables, and as an HTML report."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.design.evaluate.comparison import MPC, PI, Comparison
from plantgate.design.evaluate.cycling import GAINS, Onset
from plantgate.design.evaluate.report import SHARED_MEANINGS, policy_table
from plantgate.design.evaluate.scores import score_of
from plantgate.design.scenarios.scenario import Scenario
from plantgate.html_report import Notice, Section, Table

_STAGES = {"target": "a step of the targets", "load": "a step of the loads", "upset": "an upset that nothing measures"}
_MEANINGS = [
    (
        "Loss",
        "The loop's objective: errors, moves, crossed limits and any cost, against the first rival's 100. The tables "
        "include the time after a trip, in which nothing steers. The verdict leaves those trials out.",
    ),
    ("Cost", "The mean of the site's cost_per_hour."),
    ("Outside", "The share of decisions at which a true value was past a constraint or a trip limit."),
    *SHARED_MEANINGS,
    (
        "Cycles at",
        "Where a small step from the loop's starting point, with no noise, ends in a lasting swing or a trip.",
    ),
]


def variants_tried(comparison: Comparison) -> str:
    gains = sorted({scenario.gain for scenario in comparison.scenarios})
    dead_times = sorted({scenario.dead_time for scenario in comparison.scenarios})
    return f"gains of {_listed(gains)}" + (f" and dead times of {_listed(dead_times)}" if dead_times[1:] else "")


def method(comparison: Comparison) -> str:
    first, binding, variants = comparison.scenarios[0], comparison.source.binding, variants_tried(comparison)
    stages = ", then ".join(_STAGES[stage.kind] for stage in first.stages)
    return (
        f"Loop {binding.loop.name} of {binding.loop.file}, in {len(comparison.scenarios)} trials at {variants} times "
        f"the twin's, with {'its sensor noise' if first.noise else 'no noise'}. A trial has {stages}, each for "
        f"{first.stage_s:g} s."
    )


def verdicts(comparison: Comparison) -> Iterator[str]:
    """One paragraph for each policy that was given."""
    rivals = [rival for rival in (PI, MPC) if rival in comparison.traces]
    discrete = comparison.source.binding.loop.spec.discrete
    switching = ["Switching between two neighbouring stages does not count as cycling."] * bool(discrete)
    for name in comparison.traces:
        if name not in rivals:
            standings = ", and ".join(standing_in_words(comparison, name, rival) for rival in rivals)
            sentences = figures_in_words(comparison, name, rivals[0]), _worst(comparison, name, rivals[0])
            share = _fallback_share(comparison, name)
            helped = [f"The fallback steered {share:.1%} of its decisions."] * bool(share)
            yield " ".join([f"{name} is {standings}.", *helped, *sentences, _cycling(comparison, name), *switching])


def score_table(comparison: Comparison) -> Table:
    spec, objective = comparison.source.binding.loop.spec, comparison.source.objective
    header = ["Policy", "Loss (%)", *(f"IAE of {name} ({spec.inputs[name].unit}·s)" for name in spec.targets)]
    header += [f"Travel of {name} ({output.unit})" for name, output in spec.outputs.items()]
    header += ["Cost (per hour)"] * bool(objective.cost) + ["Outside (%)"] * bool(objective.limits)
    base = max(comparison.losses(_first_rival(comparison)).sum(), 1e-9)
    rows = []
    for name, traces in comparison.traces.items():
        score, terms = score_of([traces]), comparison.terms(name)
        row = [round(100 * comparison.losses(name).sum() / base), *np.mean([trace.iaes for trace in traces], axis=0)]
        row += [*score.travel, *[_cost(comparison, name)] * bool(objective.cost)]
        if objective.limits:
            row.append(round(100 * np.mean([objective.in_steps(each.outside) > 0 for each in terms]), 1))
        shares = [round(100 * share, 1) for share in (score.limited_share, score.held_share)]
        rows.append([name, *row, *shares, score.trips.total()])
    return Table([*header, "Limited (%)", "Held (%)", "Trips"], rows)


def cycling_table(comparison: Comparison) -> Table:
    late = bool(comparison.source.binding.twin.dead_time_s)
    rows = [
        [
            name,
            f"over {GAINS[-1]:g}" if onset.gain is None else f"{onset.gain:.2g}",
            f"over {onset.longest_delay_s:g}" if onset.delay_s is None else _rounded(onset.delay_s),
            *["never" if onset.dead_time is None else f"{onset.dead_time:.2f}"] * late,
        ]
        for name, onset in comparison.onsets.items()
    ]
    return Table(["Policy", "Cycles at gain (×)", "At added delay (s)", *["At shorter dead time (×)"] * late], rows)


def report_sections(comparison: Comparison) -> list[Section]:
    rival = _first_rival(comparison)
    given = [name for name in comparison.traces if name not in (PI, MPC)]
    worst = [comparison.standing(name, rival).worst_trial for name in given]
    rivals = [f"{bench.policy.manifest.origin}." for name, bench in comparison.benches.items() if name not in given]
    notes = [*comparison.source.binding.notes, *comparison.notes]
    return [
        Section("Verdict", [*verdicts(comparison), *map(Notice, notes)]),
        Section("Scores", [method(comparison), score_table(comparison)]),
        Section("Where each starts to cycle", [cycling_table(comparison)]),
        Section("Loss by variant of the plant", [_variant_table(comparison)]),
        Section(
            "The first trial, and the worst", [Figure([_charts(comparison, i) for i in dict.fromkeys([0, *worst])])]
        ),
        Section("Policies", [policy_table({name: comparison.benches[name] for name in given}), *rivals]),
        Section(
            "How to read this",
            [
                "Every decision went through the gateway's own limits, constraints and guard. The DCS is ideal, and "
                "the plant is a twin: the verdict is only as good as that. The rivals were tuned on other scenarios.",
                Table(["Figure", "Meaning"], _MEANINGS),
            ],
        ),
    ]


def _first_rival(comparison: Comparison) -> str:
    return PI if PI in comparison.traces else MPC


def standing_in_words(comparison: Comparison, name: str, rival: str) -> str:
    standing = comparison.standing(name, rival)
    if standing.extra_trips:
        return f"worse than the {rival} (it tripped in {standing.extra_trips} trial(s) where that did not)"
    word = "better than" if standing.better else "worse than" if standing.worse else "not clearly different from"
    loss, fair = f"loss {standing.change:+.0%} ± {standing.doubt:.0%}", comparison.fair(name, rival)
    if not fair.all():
        loss += f" in the {fair.sum()} trials with no trip"
    trips = f"; that tripped in {standing.rival_trips} trial(s) where it did not" * bool(standing.rival_trips)
    return f"{word} the {rival} ({loss}{trips})"


def figures_in_words(comparison: Comparison, name: str, rival: str) -> str:
    objective, fair, changes = comparison.source.objective, comparison.fair(name, rival), []
    for word, term in [("error", "error")] * bool(objective.targets) + [("travel", "travel")]:
        ours, theirs = (
            np.mean([objective.in_steps(getattr(terms, term)) for terms in compress(comparison.terms(each), fair)])
            for each in (name, rival)
        )
        changes += [f"{word} {ours / theirs - 1:+.0%}"] if theirs else []
    if objective.cost:
        changes.append(f"cost {_cost(comparison, name, fair) - _cost(comparison, rival, fair):+.3g} an hour")
    return f"Against the {rival}: {', '.join(changes)}."


def _worst(comparison: Comparison, name: str, rival: str) -> str:
    standing = comparison.standing(name, rival)
    trip = comparison.traces[name][standing.worst_trial].trip
    result = f"a trip: {trip.rstrip('.')}" if trip else f"loss {standing.worst_change:+.0%}"
    return f"Its worst case, at {_variant(comparison, comparison.scenarios[standing.worst_trial])}, is {result}."


def _cycling(comparison: Comparison, name: str) -> str:
    onset = comparison.onsets[name]
    if onset.already:
        return "It cycles or trips on the twin as it is. Do not put it in auto."
    found = [
        onset.gain and f"at {onset.gain:.2g} times the gain",
        onset.delay_s and f"with {_rounded(onset.delay_s)} s more delay",
        onset.dead_time and f"at {onset.dead_time:.2f} of the dead time",
    ]
    if not any(found):
        return f"It does not cycle at {GAINS[-1]:g} times the gain, nor with {onset.longest_delay_s:g} s more delay."
    warning = " That is inside the model's uncertainty. Do not put it in auto." * _is_fragile(comparison, onset)
    return f"It starts to cycle {', or '.join(text for text in found if text)}.{warning}"


def _is_fragile(comparison: Comparison, onset: Onset) -> bool:
    source = comparison.source
    longer_s = (source.dead_times[1] - 1) * source.model.longest_dead_time_s
    return (
        (onset.gain or np.inf) <= source.gains[1]
        or (onset.delay_s or np.inf) <= longer_s
        or (onset.dead_time or 0) >= source.dead_times[0]
    )


def _fallback_share(comparison: Comparison, name: str) -> float:
    traces = comparison.traces[name]
    return sum(trace.by_fallback for trace in traces) / max(1, sum(trace.decisions for trace in traces))


def _cost(comparison: Comparison, name: str, trials: NDArray[np.bool_] | slice = slice(None)) -> float:
    return float(np.array([terms.cost_per_hour for terms in comparison.terms(name)])[trials].mean())


def _variant(comparison: Comparison, scenario: Scenario) -> str:
    late = f" and dead time {scenario.dead_time:.3g}" * bool(comparison.source.model.longest_dead_time_s)
    return f"gain {scenario.gain:.3g}{late}"


def _variant_table(comparison: Comparison) -> Table:
    variants = np.array([_variant(comparison, scenario) for scenario in comparison.scenarios])
    losses = {name: comparison.losses(name) for name in comparison.traces}
    rows = [
        [variant, *(round(100 * each[chosen].sum() / base) for each in losses.values())]
        for variant in dict.fromkeys(variants.tolist())
        for chosen in [variants == variant]
        for base in [max(losses[_first_rival(comparison)][chosen].sum(), 1e-9)]
    ]
    return Table(["Plant", *(f"{name} (%)" for name in losses)], rows)


def _charts(comparison: Comparison, trial: int) -> list[Chart]:
    """One for each input that has a target or a limit, each output, and each load."""
    binding, objective = comparison.source.binding, comparison.source.objective
    spec, traces = binding.loop.spec, {name: each[trial] for name, each in comparison.traces.items()}
    first, charts = next(iter(traces.values())), list[Chart]()
    shown = [name for name in binding.measured if name in spec.targets or name in objective.limits]
    for signal in (*shown, *spec.outputs, *binding.loads):
        curves = [
            Curve(name, trace.times_s, trace.values[signal], "step" if signal in spec.outputs else "line")
            for name, trace in traces.items()
        ]
        if given := signal if signal in binding.loads else spec.targets.get(signal):
            line = Curve(given, first.times_s, first.values[given], "step", "quiet")
            curves = [line] if given == signal else [*curves, line]
        unit = (spec.inputs.get(signal) or spec.outputs[signal]).unit
        title = "" if charts else f"Trial {trial + 1}: {_variant(comparison, comparison.scenarios[trial])}"
        levels = [("limit", end) for end in objective.limits.get(signal, ()) if np.isfinite(end)]
        charts.append(Chart(Axis("Time (s)"), Axis(f"{signal} ({unit})"), curves, title, levels, height=220))
    return charts


def _listed(numbers: list[float]) -> str:
    return ", ".join(f"{number:.3g}" for number in numbers)


def _rounded(seconds: float) -> str:
    return f"{float(f'{seconds:.2g}'):g}"
