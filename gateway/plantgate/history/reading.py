"""Reading past damage: after an incident, the records that survive are the ones that matter."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plantgate.runtime.journal_reading import DamagedRecordError, Past, StoredDecision

Progress = Callable[[], object]
"""Called for each record that is read."""

Found = StoredDecision | DamagedRecordError
"""A record, or the place of one that cannot be read."""


@dataclass
class Reader:
    """Gives only the records that are as the gateway wrote them, and counts the others."""

    past: Past
    damaged: int = 0

    def decisions(self, loop: str | None, since: float, until: float, **how: Any) -> Iterator[StoredDecision]:
        for stored in with_damage(self.past, loop, since, until, **how):
            if isinstance(stored, StoredDecision) and stored.intact:
                yield stored
            else:
                self.damaged += 1

    def end(self, loop: str | None, since: float, until: float, *, newest: bool) -> StoredDecision | None:
        return next(Reader(self.past).decisions(loop, since, until, newest_first=newest, page=1), None)


def with_damage(
    past: Past, loop: str | None, since: float, until: float, beyond: int | None = None, **how: Any
) -> Iterator[Found]:
    """`how` is as for `Past.decisions`."""
    while True:
        try:
            yield from past.decisions(loop, since, until, beyond=beyond, **how)
            return
        except DamagedRecordError as error:
            beyond = error.decision
            yield error
