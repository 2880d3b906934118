"""The series of each loop. Breakdowns with many values, such as trips by condition, are per plant instead."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plantgate.core.conditions import Finding
from plantgate.core.records import EventKind, Mode, Reading, Values, Verdict
from plantgate.core.setup import Setup
from plantgate.runtime.views import LoopTally, LoopView, Moment
from plantgate.web.metrics.text import Samples, counter, gauge, label

_MODES = [(mode, label("mode", mode)) for mode in Mode]
_VERDICTS = [(each, label("verdict", each)) for each in Verdict if each not in (Verdict.NONE, Verdict.TRACK)]
_OUTCOMES = [
    (EventKind.APPROVE, label("outcome", "approved")),
    (EventKind.REJECT, label("outcome", "rejected")),
    (EventKind.EXPIRE, label("outcome", "expired")),
    (EventKind.WITHDRAW, label("outcome", "withdrawn")),
]


class ScrapedLoop(NamedTuple):
    """A loop as one scrape sees it."""

    labels: str
    view: LoopView
    tally: LoopTally


def loop_families(loops: Sequence[ScrapedLoop]) -> Iterator[str]:
    yield from _standing(loops)
    yield from _process(loops)
    yield from _counts(loops)


def _standing(loops: Sequence[ScrapedLoop]) -> Iterator[str]:
    def flags(is_so: Callable[[LoopView], object]) -> Samples:
        return ((labels, bool(is_so(view))) for labels, view, _ in loops)

    def conditions(finding_of: Callable[[LoopView], Finding | None]) -> Samples:
        for labels, view, _ in loops:
            if finding := finding_of(view):
                yield f"{labels},{label('condition', finding.condition)}", 1

    yield from gauge("plantgate_policy_info", "The active policy.", map(_policy, loops))
    yield from gauge(
        "plantgate_mode",
        "1 for the loop's mode, and 0 for the others.",
        ((f"{labels},{name}", view.latest.state.mode is mode) for labels, view, _ in loops for mode, name in _MODES),
    )
    yield from gauge("plantgate_in_control", "1 while the DCS follows the gateway.", flags(lambda v: v.in_control))
    yield from gauge(
        "plantgate_handshake_missing",
        "1 if the loop has no handshake or no watchdog, so that nothing takes it back when the gateway dies.",
        flags(lambda view: not view.latest.setup.spec.has_watchdog),
    )
    yield from gauge("plantgate_tripped", "1 until a trip is acknowledged.", flags(lambda v: v.latest.state.trip))
    yield from gauge("plantgate_trip_info", "The latched trip, if any.", conditions(lambda v: v.latest.state.trip))
    yield from gauge("plantgate_hold_info", "Why the loop holds, if so.", conditions(lambda v: v.latest.state.hold))
    yield from gauge(
        "plantgate_early_warning",
        "1 while the process keeps doing worse than the policy expects.",
        flags(lambda view: view.early_warning),
    )
    yield from gauge(
        "plantgate_model_drift",
        "1 while the plant answers moves otherwise than the constraint model predicts.",
        flags(lambda view: view.drift),
    )
    yield from gauge("plantgate_cycling", "1 while the loop keeps cycling.", flags(lambda view: view.cycling))
    yield from gauge(
        "plantgate_steering_info",
        "Where the loop's moves come from.",
        ((f"{labels},{label('by', view.latest.state.steering or 'none')}", 1) for labels, view, _ in loops),
    )
    yield from gauge(
        "plantgate_experiment_info",
        "The trial or step test that is running, if any, and whose turn it is.",
        (
            (f"{labels},{label('kind', running.plan.kind)},{label('arm', view.latest.state.authority.arm)}", 1)
            for labels, view, _ in loops
            if (running := view.latest.state.experiment)
        ),
    )
    yield from gauge(
        "plantgate_recommendation_open",
        "1 while a recommendation waits for an answer.",
        flags(lambda view: view.latest.state.recommendation),
    )


def _process(loops: Sequence[ScrapedLoop]) -> Iterator[str]:
    live = [(labels, view.latest) for labels, view, _ in loops if not view.latest.is_stale]
    decided = [(labels, view.decided) for labels, view, _ in loops if view.decided and _is_current(view.decided, view)]
    yield from gauge(
        "plantgate_input",
        "An input, in its own unit. Absent while it cannot be read.",
        (
            (f"{labels},{label('input', name)},{label('unit', spec.unit)}", reading)
            for labels, moment in live
            for (name, spec), reading in zip(moment.setup.inputs, moment.scan.inputs, strict=True)
            if not isinstance(reading, str)
        ),
    )
    yield from gauge(
        "plantgate_input_substituted",
        "1 while a substitute stands in for an input that has `on_bad`.",
        (
            (f"{labels},{label('input', name)}", any(each.place == place for each in view.latest.scan.substitutes))
            for labels, view, _ in loops
            for place, (name, spec) in enumerate(view.latest.setup.inputs)
            if spec.on_bad
        ),
    )
    yield from gauge(
        "plantgate_working_setpoint",
        "The setpoint that the DCS follows. Absent while it cannot be read.",
        _by_output(live, lambda moment: [output.readback for output in moment.scan.outputs]),
    )
    yield from gauge(
        "plantgate_proposed_setpoint",
        "What the policy last asked for, before the limits.",
        _by_output(decided, lambda moment: moment.decision.proposed),
    )
    yield from gauge(
        "plantgate_filtered_setpoint",
        "What the policy last asked for, after the limits.",
        _by_output(decided, lambda moment: moment.decision.values),
    )
    yield from gauge(
        "plantgate_policy_value",
        "The policy's own estimate of its return, if it gives one.",
        (
            (labels, moment.scan.proposal.value)
            for labels, moment in decided
            if moment.scan.proposal and moment.scan.proposal.value is not None
        ),
    )
    yield from gauge(
        "plantgate_prediction_error",
        "An input as measured, minus the constraint model's prediction of it.",
        (
            (f"{labels},{label('input', name)}", error)
            for labels, moment in decided
            if moment.setup.model and moment.state.motion.tracking and moment.state.motion.tracking.errors
            for name, error in zip(moment.setup.model.outputs, moment.state.motion.tracking.errors, strict=True)
        ),
    )


def _counts(loops: Sequence[ScrapedLoop]) -> Iterator[str]:
    def events(kind: EventKind) -> Iterator[tuple[str, int]]:
        return ((labels, tally.events.get(kind, 0)) for labels, _, tally in loops)

    yield from counter(
        "plantgate_decisions_total",
        "Decisions, by verdict.",
        ((f"{labels},{name}", tally.verdicts.get(each, 0)) for labels, _, tally in loops for each, name in _VERDICTS),
    )
    yield from counter(
        "plantgate_limited_decisions_total",
        "Decisions in which any limit changed the proposal.",
        ((labels, tally.limited) for labels, _, tally in loops),
    )
    yield from counter(
        "plantgate_limit_interventions_total",
        "Decisions in which this limit changed the proposal.",
        (
            (f"{labels},{label('limit', limit)}", count)
            for labels, view, tally in loops
            for limit, count in (dict.fromkeys(limit_names(view.latest.setup), 0) | tally.limits).items()
        ),
    )
    yield from counter("plantgate_loop_trips_total", "Trips of this loop.", events(EventKind.TRIP))
    yield from counter("plantgate_loop_holds_total", "Holds that this loop began.", events(EventKind.HOLD))
    yield from counter(
        "plantgate_recommendations_total",
        "Recommendations that have ended, by outcome.",
        ((f"{labels},{name}", tally.events.get(kind, 0)) for labels, _, tally in loops for kind, name in _OUTCOMES),
    )


def limit_names(setup: Setup) -> list[str]:
    """Every limit that can bite on this loop, so that its series exists before it first does."""
    names = []
    constraints = setup.spec.constraints
    for name, spec in setup.spec.outputs.items():
        can_bite = {
            "range": True,
            "max_move": True,
            "ramp_back": True,
            "low_limit": spec.low_limit_node,
            "high_limit": spec.high_limit_node,
            "max_travel_per_min": spec.max_travel_per_min,
            "windup": spec.windup_low_node or spec.windup_high_node,
            "skip_band": spec.skip_bands,
            "deadband": spec.deadband,
            "min_dwell_s": spec.min_dwell_s,
            "max_starts_per_hour": spec.max_starts_per_hour,
            "changing": spec.values,
            "model_range": constraints,
        }
        names += [f"{name}.{limit}" for limit, can in can_bite.items() if can]
    for name, bounds in constraints.limits.items() if constraints else ():
        names += [f"{name}.{end}" for end, value in (("min", bounds.min), ("max", bounds.max)) if value is not None]
    return names


def _policy(loop: ScrapedLoop) -> tuple[str, int]:
    policy = loop.view.latest.policy
    name, kind = label("policy", policy.folder.name), label("kind", policy.manifest.kind)
    return f"{loop.labels},{name},{kind},{label('digest', policy.digest)}", 1


def _by_output(
    moments: Sequence[tuple[str, Moment]], values_of: Callable[[Moment], Sequence[Reading] | Values | None]
) -> Samples:
    for labels, moment in moments:
        if values := values_of(moment):
            for (name, spec), value in zip(moment.setup.spec.outputs.items(), values, strict=True):
                if not isinstance(value, str):
                    yield f"{labels},{label('output', name)},{label('unit', spec.unit)}", value


def _is_current(decided: Moment, view: LoopView) -> bool:
    setup = view.latest.setup
    return view.latest.scan.now - decided.scan.now <= 2 * setup.spec.interval_s + setup.scan_s
