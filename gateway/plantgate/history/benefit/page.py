"""A trial's verdict as one page."""

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.history.benefit.intervals import Estimate
from plantgate.history.benefit.periods import Measure
from plantgate.history.benefit.verdict import Benefit, amount, duration, judgement_of, percent
from plantgate.history.timespan import Span
from plantgate.html_report import Notice, Section, Table

_CHARTS_IN_A_ROW = 2


def page(benefit: Benefit) -> tuple[str, list[Section], str]:
    """Its title, sections and subtitle."""
    course, trial = benefit.course, benefit.trial
    verdict: list[str | Notice] = [Notice(benefit.headline), benefit.standing, *filter(None, [benefit.outlook])]
    sections = [Section("Verdict", [*verdict, *([table(benefit)] if benefit.pairs else []), *benefit.notes()])]
    if benefit.pairs:
        sections.append(Section("Pair by pair", [_figure(benefit)]))
    method = (
        f"Policy {course.setup.policy} and {benefit.rival} took turns of {duration(course.turn.period_s)}, in pairs "
        f"whose order was drawn at random. The first {duration(course.turn.settle_s)} of each turn is left out, while "
        f"the process settles. The figures rest on {benefit.pairs} pair(s). Lower is better in every measure. With 95% "
        "confidence, all the true changes lie inside their intervals at once, and a change counts as shown only when "
        "its interval leaves out zero. The result holds for the conditions that the plant had during the trial."
    )
    subtitle = f"{Span(trial.start.at, course.last_at)}. Started by {trial.start.event.who}."
    return f"Benefit: {course.setup.name}", [*sections, Section("How it was measured", [method])], subtitle


def table(benefit: Benefit) -> Table:
    header = ["Measure", *reversed(_sides(benefit)), "Change", "Interval", "Verdict"]
    return Table(header, [_row(measure, found) for measure, found in benefit.estimates.items()])


def _sides(benefit: Benefit) -> tuple[str, str]:
    ours, against = benefit.course.setup.policy, benefit.course.turn.against
    return f"Policy {ours}", f"Rival {against}" if against else "DCS"


def _row(measure: Measure, found: Estimate) -> list[str]:
    if not (found.ours or found.theirs):  # an interval of no width would claim that it never happens
        return [_title(measure), "0", "0", "none seen", "", judgement_of(found)]
    change, interval = amount(found.change, "+"), "too few pairs"
    if found.interval:
        interval = " to ".join(amount(end, "+") for end in found.interval)
    if found.relative and found.share is not None:
        change += f" ({percent(found.share, '+')})"
        interval += f" ({' to '.join(percent(end, '+') for end in found.relative)})"
    return [_title(measure), amount(found.theirs), amount(found.ours), change, interval, judgement_of(found)]


def _title(measure: Measure) -> str:
    return f"{measure.name[0].upper()}{measure.name[1:]}" + (f", {measure.unit}" if measure.unit else "")


def _figure(benefit: Benefit) -> Figure:
    numbers, *scores = zip(*benefit.course.pairs(), strict=True)
    charts = [
        Chart(
            Axis("Pair of periods"),
            Axis(measure.unit),
            [
                Curve(side, [number + 1 for number in numbers], [float(row[place]) for row in rows], "marked")
                for side, rows in zip(_sides(benefit), scores, strict=True)
            ],
            _title(measure),
            height=200,
        )
        for place, measure in enumerate(benefit.course.measures)
    ]
    return Figure([charts[column::_CHARTS_IN_A_ROW] for column in range(min(len(charts), _CHARTS_IN_A_ROW))])
