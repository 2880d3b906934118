"""The service factor inside a live gateway, for the API and the metrics."""

from collections.abc import Sequence

from plantgate.history.service_factor import figures
from plantgate.history.service_factor.ledger import Ledger
from plantgate.history.service_factor.spells import LeftOut, Lost, Tripped, words_of
from plantgate.service.pace import Pace
from plantgate.web import schemas
from plantgate.web.ports import OpenPast

MOST_RECORDS = 100_000  # to count outside whole tallies


class LiveServiceFactor:
    """Call it from one thread. The first call reads every event, and each later one only those that are new."""

    def __init__(self, open_past: OpenPast) -> None:
        self._open_past, self._ledger = open_past, Ledger()

    def __call__(self, loop: str | None, since: float, until: float) -> schemas.ServiceFactors:
        rest = Pace().rest
        with self._open_past() as past:
            self._ledger.catch_up(past, rest)
            loops = figures.by_loop(self._ledger, past, loop, since, until, MOST_RECORDS, rest)
        shown = {}
        for name, own in loops.items():
            shown[name] = _json(own)
            rest()
        total = _json(figures.of_site(loops.values()))
        return {"since": schemas.time_text(since), "until": schemas.time_text(until), "total": total, "loops": shown}


def _json(own: figures.ServiceFactor) -> schemas.ServiceFactor:
    return {
        "service_factor": own.factor,
        "share_of_all_time": own.share_of_all_time,
        "in_control_s": own.in_control_s,
        "possible_s": own.possible_s,
        "all_s": own.all_s,
        "free_share": own.free_share,
        "fallback_share": own.fallback_share,
        "advisory_share": own.advisory_share,
        "interventions": {str(kind): count for kind, count in own.interventions.items()},
        "lost": _causes(own.lost),
        "left_out": _causes(own.left_out),
    }


def _causes(ranked: Sequence[tuple[Tripped | Lost | LeftOut, float]]) -> list[schemas.TimeByCause]:
    return [{"cause": str(cause), "text": words_of(cause), "seconds": seconds} for cause, seconds in ranked]
