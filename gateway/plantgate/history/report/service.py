"""The report's section on the service factor."""

from collections.abc import Iterator, Sequence

import numpy as np

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.history.report.trend import BUCKETS, time_axis
from plantgate.history.report.wording import duration, percent
from plantgate.history.service_factor.figures import ServiceFactor
from plantgate.history.service_factor.ledger import LoopLedger
from plantgate.history.service_factor.spells import InControl, Intervention, words_of
from plantgate.history.timespan import Span
from plantgate.html_report import Table

HEADER = ("Service factor", "Of all time", "Free to move", "Fallback", "Interventions", "Largest loss")
_INTERVENTIONS = {
    Intervention.TAKEOVER: "Taken over in the DCS",
    Intervention.LOWERED: "Mode lowered",
    Intervention.STOP_ALL: "Stop all",
}


def cells(own: ServiceFactor) -> list[object]:
    """Under `HEADER`."""
    shares = map(percent, (own.factor, own.share_of_all_time, own.free_share, own.fallback_share))
    return [*shares, len(own.acts), next((words_of(cause) for cause, _ in own.lost), None)]


def headline(total: ServiceFactor) -> str:
    if total.factor is None:
        return "There is no service factor for this range, since no loop could have been in control."
    return (
        f"The service factor was {percent(total.factor)}: the gateway was in control for that share of the time in "
        f"which it could have been, and for {percent(total.share_of_all_time)} of all time."
    )


def parts(total: ServiceFactor, loops: Sequence[LoopLedger], span: Span) -> Iterator[str | Table | Figure]:
    if len(loops) > 1:
        yield _in_control(loops, span)
        yield f"Each time below is the sum over {len(loops):,} loops."
    control_s = total.in_control_s
    rows: list[list[object]] = [["In control", duration(control_s), percent(total.factor), "of the possible time"]]
    for what, share in (
        ("Outputs free to move", total.free_share),
        ("The fallback steering", total.fallback_share),
        ("In advisory", total.advisory_share),
    ):
        rows.append([what, duration(control_s * (share or 0)), percent(share), "of the time in control"])
    yield Table(["State", "Time", "Share", ""], rows)
    if total.acts:
        yield Table(["Intervention", "Times"], [[_INTERVENTIONS[kind], n] for kind, n in total.interventions.items()])
    yield from losses(total)


def losses(own: ServiceFactor) -> Iterator[Table]:
    for header, causes, whole_s in (
        (["Why time was lost", "Time", "Share of the possible time"], own.lost, own.possible_s),
        (["Why it could not have been in control", "Time", "Share of all time"], own.left_out, own.all_s),
    ):
        if causes:
            yield Table(header, [[words_of(cause), duration(s), percent(s / whole_s)] for cause, s in causes])


def _in_control(loops: Sequence[LoopLedger], span: Span) -> Figure:
    """The fewest in each slice of time, so that a short outage shows."""
    steps = [(span.since, 0)]
    for loop in loops:
        for spell, start, end in loop.between(*span):
            steps += [(start, 1), (end, -1)] if isinstance(spell, InControl) else []
    times, places = np.unique([at for at, _ in steps], return_inverse=True)
    counts = np.bincount(places, [step for _, step in steps]).cumsum()[times < span.until]
    times = times[times < span.until]
    if len(times) > BUCKETS:
        edges = np.linspace(span.since, span.until, BUCKETS + 1)[:-1]
        fewest = counts[np.searchsorted(times, edges, "right") - 1]
        np.minimum.at(fewest, np.searchsorted(edges, times, "right") - 1, counts)
        times, counts = edges, fewest
    curve = Curve("loops in control", np.append(times, span.until), np.append(counts, counts[-1]), "held")
    return Figure([[Chart(time_axis(span), Axis("loops", (0, 1.05 * len(loops))), [curve], height=180)]])
