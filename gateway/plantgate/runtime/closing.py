"""How a recommendation ended: who closed it, why, and whether anything was written."""

from typing import Self

from msgspec import Struct

from plantgate.core.records import Decision, Event, EventKind, Recommendation, Verdict, Written

_ENDINGS = {
    EventKind.APPROVE: "Approved",
    EventKind.REJECT: "Rejected",
    EventKind.EXPIRE: "Expired",
    EventKind.WITHDRAW: "Withdrawn",
}
_RESULTS = {
    Written.OK: "It was written",
    Written.REFUSED: "The DCS refused the write",
    Written.UNKNOWN: "The write got no answer, and may have landed",
    Written.WITHHELD: "Nothing was written",
    Written.UNCOMMITTED: "The setpoints were sent, but not committed",
    Written.LATE: "Nothing was written, as the scan had grown too old",
}


class Closing(Struct, frozen=True):
    recommendation: Recommendation
    at: float  # Unix time
    event: Event
    written: Written | None = None  # only of an approval
    write_detail: str = ""

    @classmethod
    def of(cls, standing: Recommendation, at: float, made: Decision, written: Written | None, why: str) -> Self | None:
        """None if this scan left it open. `written` and `why` tell of all that the scan sent."""
        event = next((e for e in made.events if e.subject == standing.id and e.kind in _ENDINGS), None)
        if not event:
            return None
        if event.kind is not EventKind.APPROVE:
            return cls(standing, at, event)
        if made.verdict is not Verdict.APPROVED:  # a trip came after the approval, so only a hand-back was sent
            trip = next((e.text for e in made.events if e.kind is EventKind.TRIP), "")
            return cls(standing, at, event, Written.WITHHELD, trip)
        return cls(standing, at, event, written or Written.WITHHELD, why)

    @property
    def reason(self) -> str:
        return "" if self.event.kind is EventKind.APPROVE else self.event.text

    @property
    def result(self) -> str:
        return _sentence(_RESULTS[self.written or Written.WITHHELD], self.write_detail)

    @property
    def message(self) -> str:
        ending = _ENDINGS[self.event.kind] + (f" by {self.event.who}" if self.event.who else "")
        return f"{_sentence(ending, self.reason)} {self.result}"


def _sentence(head: str, detail: str) -> str:
    return f"{head}: {detail.rstrip('.')}." if detail else f"{head}."
