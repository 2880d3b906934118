"""The journal's terms, as a reader of a report would say them."""

from plantgate.core.records import Arm, Ending, EventKind, Steering
from plantgate.history.service_factor.spells import meaning_of
from plantgate.runtime.journal_reading import SHUTTING_DOWN, EventFacts

DIGEST = 12  # characters
STEERERS: dict[str | None, str] = {
    Steering.POLICY: "the policy",
    Steering.FALLBACK: "the fallback",
    Steering.FILTER: "the constraints alone",
    Steering.TEST: "a step test",
    "test": "a step test",
}
_TEXT = 400
_TITLES: dict[str, str] = {
    EventKind.MODE: "Mode set to {}",
    EventKind.TRIP: "Trip",
    EventKind.ACKNOWLEDGE: "Trip acknowledged",
    EventKind.HOLD: "Hold",
    EventKind.RESUME: "Hold ended",
    EventKind.ENGAGE: "Took control",
    EventKind.HAND_BACK: "The gateway let go",
    EventKind.RECOMMEND: "Move recommended",
    EventKind.APPROVE: "Move approved",
    EventKind.REJECT: "Move rejected",
    EventKind.EXPIRE: "Recommendation expired",
    EventKind.WITHDRAW: "Recommendation withdrawn",
    EventKind.REFUSE: "Command refused",
    EventKind.INPUT: "Input {} set",
    EventKind.SUBSTITUTE: "Substitute for {}",
    EventKind.SUBSTITUTE_END: "Input {} is Good again",
    EventKind.POLICY: "Policy changed",
    EventKind.CHALLENGER: "Challenger set",
    EventKind.FALLBACK: "Fallback took over",
    EventKind.WARNING: "Warning {}",
    EventKind.RELOAD: "Loop {} by a reload",
    EventKind.START: "Gateway started",
    EventKind.PRUNE: "Old decisions removed",
    EventKind.PERMISSIVE: "Permissive lost",
    EventKind.EXPERIMENT: "Step test started",
    EventKind.PERIOD: "Next step of the test",
}
_BY_SUBJECT: dict[tuple[str, str], str] = {
    (EventKind.CHALLENGER, ""): "Challenger removed",
    (EventKind.FALLBACK, ""): "Policy steers again",
    (EventKind.PERMISSIVE, ""): "Permissives met again",
    (EventKind.RELOAD, "site"): "Site file reloaded",
    (EventKind.EXPERIMENT, "trial"): "Trial started",
    (EventKind.PERIOD, Arm.POLICY): "The policy's turn in the trial",
    (EventKind.PERIOD, Arm.RIVAL): "The other policy's turn in the trial",
    (EventKind.PERIOD, Arm.DCS): "The DCS's turn in the trial",
}


def title_of(event: EventFacts, experiment: str = "Trial or step test") -> str:
    """`experiment` names the one that the loop last started."""
    if event.kind == EventKind.STOP:
        return "Stop all" if event.who else "Gateway shut down" if event.text == SHUTTING_DOWN else "Loop stopped"
    if event.kind == EventKind.START and event.who:
        return "Loop started by a reload"
    if event.kind == EventKind.EXPERIMENT_END:
        return f"{experiment} {'finished' if event.subject == Ending.FINISHED else 'ended early'}"
    if title := _BY_SUBJECT.get((event.kind, event.subject)) or _TITLES.get(event.kind):
        return title.format(event.subject)
    return f"{event.kind} {event.subject}".replace("_", " ").strip().capitalize()


def detail_of(event: EventFacts) -> str:
    text = event.text
    if event.kind == EventKind.START:
        text = text[: text.rfind(" ") + 1 + DIGEST]
    elif event.kind in (EventKind.POLICY, EventKind.CHALLENGER) and event.subject:
        text = f"{text} ({event.subject[:DIGEST]})"
    elif event.kind in (EventKind.TRIP, EventKind.HOLD, EventKind.ACKNOWLEDGE):
        text = text or f"{meaning_of(event.subject)}."
    return "" if text == SHUTTING_DOWN else shortened(text)


def shortened(text: str) -> str:
    return text if len(text) <= _TEXT else f"{text[:_TEXT]}…"


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    return "under 0.1%" if 0 < share < 0.001 else "over 99.9%" if 0.999 < share < 1 - 1e-9 else f"{share:.1%}"


def duration(seconds: float) -> str:
    if seconds <= 0:
        return "–"
    for unit, size_s, from_s in (("d", 86400, 172800), ("h", 3600, 7200), ("min", 60, 120)):
        if seconds >= from_s:
            return f"{seconds / size_s:,.1f} {unit}"
    return f"{seconds:.3g} s"
