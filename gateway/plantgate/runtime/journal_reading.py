"""The journal as its readers see it. `storage.history.History` is the real one."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from plantgate.core.records import Event, EventKind, Record, Written
from plantgate.core.setup import Setup


class DamagedRecordError(Exception):
    def __init__(self, decision: int, cause: str) -> None:
        super().__init__(f"decision {decision} cannot be read: {cause}")
        self.decision = decision


class StoredDecision(NamedTuple):
    id: int
    at: float
    setup: Setup
    record: Record
    written: Written | None  # None with writes in the record: the gateway died before it knew
    write_detail: str
    intact: bool  # its checksum agrees


class StoredEvent(NamedTuple):
    id: int
    at: float
    loop: str | None  # None: of the whole gateway
    decision: int | None
    event: Event


class Past(Protocol):
    def loops(self) -> list[str]: ...

    def count(self, loop: str | None = ..., since: float = ..., until: float = ...) -> int: ...

    def decisions(
        self,
        loop: str | None = ...,
        since: float = ...,
        until: float = ...,
        *,
        newest_first: bool = ...,
        beyond: int | None = ...,
        page: int = ...,
    ) -> Iterator[StoredDecision]: ...

    def events(
        self,
        loop: str | None = ...,
        since: float = ...,
        until: float = ...,
        *,
        kinds: Collection[EventKind] = ...,
        newest_first: bool = ...,
        page: int = ...,
    ) -> Iterator[StoredEvent]: ...
