"""Find a loop's trials and step tests in the journal, and how each ended."""

import math
from typing import NamedTuple

from plantgate.core.records import Ending, EventKind
from plantgate.runtime.journal_reading import Past, StoredEvent

_RESTARTED = "The gateway was restarted."


class PastExperiment(NamedTuple):
    start: StoredEvent
    until: float = math.inf
    ending: str | None = None  # None: it runs, or the gateway died and has not started since
    reason: str = ""
    ended_by: str = ""


def latest_experiment(past: Past, loop: str, kind: str, until: float = math.inf) -> PastExperiment | None:
    """`kind` is its plan's. `until` is the time by which it began."""
    starts = past.events(loop, until=until, kinds=[EventKind.EXPERIMENT], newest_first=True)
    if not (start := next((stored for stored in starts if stored.event.subject == kind), None)):
        return None
    ends = past.events(loop, since=start.at, kinds=[EventKind.EXPERIMENT_END, EventKind.START])
    if not (end := next((stored for stored in ends if stored.id > start.id), None)):
        return PastExperiment(start)
    if end.event.kind == EventKind.START:
        return PastExperiment(start, end.at, Ending.RESTART, _RESTARTED)
    return PastExperiment(start, end.at, end.event.subject, end.event.text, end.event.who)
