"""What the scan needs from the world."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

from msgspec import Struct

from plantgate.config.nodes import Node
from plantgate.core.conditions import Finding
from plantgate.core.records import Event, Mode, WordReading, Written
from plantgate.core.setup import Setup
from plantgate.core.state import Record
from plantgate.runtime.journal_reading import Past
from plantgate.runtime.workers import Workers

NODES_AT_A_TIME = 100  # to describe on a live link: a scan's read may have to wait behind them
TEXTS = frozenset({"String", "LocalizedText"})  # the data types that read as `Text`
WRONG_TYPE = "BadTypeMismatch"

Raw = WordReading
"""What a node reads as."""


class LinkError(Exception):
    """The plant could not be reached, or did not answer in time. The message is for users, and holds no secret."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}".rstrip())
        self.cause, self.remedy = cause, remedy


class NodeFacts(NamedTuple):
    """What the server says of a node, for the user that the gateway logs in as."""

    cause: str = ""  # why it cannot be used at all, such as "does not exist". Then only `remedy` means anything.
    remedy: str = ""
    data_type: str = ""  # the built-in type that it is, or derives from: "Float", "Int16", "Boolean", "String", ...
    scalar: bool = True
    readable: bool = True
    writable: bool = False
    unit: str | None = None
    remembered: bool = False  # from before a reconnection to the same run of the server, and not yet asked again
    names: tuple[tuple[int, str], ...] = ()  # of an enumeration's numbers
    shape: tuple[int | None, ...] = ()  # of an array: the length of each dimension, where the server tells it
    only_whole: bool = False  # the server cannot write one element of this array by itself


class ServerView(NamedTuple):
    endpoint: str
    active: bool  # the scan reads and writes through it
    failure: str  # why it cannot be used; empty while it can
    service_level: int | None  # as last read, if the server keeps one and still answers


ACCEPTED = ("GoodCompletesAsynchronously", "GoodClamped")  # a write was taken, but the node may not hold its value


class Poll(Enum):
    NEVER = auto()
    ANY_GOOD = auto()
    LIVE = auto()  # a measurement: one that is forced or marked constant is not Good


Polled = Callable[[int, NodeFacts], Poll]
"""How each scan must read the node at this place. With none given, all are read, and any Good value will do."""


class Staged(NamedTuple):
    """Another list of nodes, resolved on the live session and not yet in use."""

    facts: Sequence[NodeFacts]
    adopt: Callable[[], bool]  # from now on, places are those of this list. False if that session has ended.


class Plant(Protocol):
    """One link to one server. Nodes are known by their place in the list given to `connect`.

    Every call has a deadline and raises only `LinkError`. After one, nothing is sent until `connect` succeeds again.
    """

    @property
    def max_writes(self) -> int:
        """How many writes fit in one request."""

    def certificate_expiry(self) -> Mapping[str, float]:
        """The Unix time at which each certificate in use expires: "client", "server", "user", "revocation_list"."""

    def servers(self) -> Sequence[ServerView]:
        """The endpoint, then its standbys."""

    async def connect(self, nodes: Sequence[Node], polled: Polled | None = None) -> Sequence[NodeFacts]:
        """Open a link, in place of any earlier one, and resolve every namespace afresh."""

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        """Look at some of the nodes again. May be called while a read or write is under way."""

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        """Reads and writes go on meanwhile, on the present list."""

    def set_timeout(self, timeout_s: float) -> None:
        """For every call from now on."""

    async def read(self) -> Sequence[Raw]:
        """Each node that is polled and Good: a float (true is 1.0), or `Text`. Any other: a status name."""

    async def read_one(self, place: int) -> Raw:
        """One node by itself, between two scans."""

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str]:
        """Raw values that the nodes' types can hold, in order. No other element or bit of their variables changes.

        For each: empty text if it landed, one of `ACCEPTED`, or the status that refused it.
        """

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        """Whether each node comes to hold its value within this time."""

    async def close(self) -> None:
        """End the session if the server still answers, and drop the link. Never raises."""


class JournalError(Exception):
    """The journal could not be written in time."""


@dataclass
class Kept:
    """What a loop keeps across restarts."""

    off: bool = False
    revision: int = 0
    trip: Finding | None = None
    tripped_at: float | None = None
    inputs: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # of those inputs
    site_policy: str = ""  # the site file's policy when those below were chosen
    policy: str | None = None  # an engineer's choice in its place
    policy_digest: str | None = None  # of whichever is active
    previous_policy: str | None = None
    previous_digest: str | None = None
    challenger: str | None = None
    resume_mode: Mode | None = None  # as the next start will find it: a crash has no time to note the mode
    owes_hand_back: bool = False  # to a DCS that has no watchdog, and so waits for it even after a crash
    moves: tuple[tuple[str, float, float], ...] = ()  # of its last minute: output, Unix time, distance. Never stored.
    # Of each discrete output: its stage, the Unix time of its last change, and those of its recent starts.
    switchings: dict[str, tuple[float, float | None, tuple[float, ...]]] = field(default_factory=dict)


class Entry(Struct):
    """What one scan adds to the journal for one loop."""

    setup: Setup | None  # None: events of the whole gateway
    at: float  # Unix time
    record: Record | None
    events: Sequence[Event] = ()
    kept: Kept | None = None
    id: int | None = None  # of the record; the journal sets it


class Journal(Protocol):
    head: str  # of its hash chain
    damage: str  # why no loop may be raised on it, although it may still be written; empty while none is known
    removed_early: Counter[str]  # decisions that went before `journal_keep_days`, by cause

    @property
    def failure(self) -> str:
        """Why it cannot be written now. Empty while all is well."""

    def kept(self, loop: str) -> Kept:
        """As the last run left it."""

    def history(self) -> AbstractContextManager[Past]:
        """For one thread. Damage that a reader meets shows in `damage`."""

    async def commit(self, entries: Sequence[Entry], within_s: float) -> None:
        """Return once the entries are durable, or raise `JournalError`. A commit that timed out may still land."""

    def append(self, entries: Sequence[Entry]) -> None:
        """Store the entries as soon as that is possible, without waiting."""

    def record_results(self, results: Sequence[tuple[Entry, Written, str]]) -> None:
        """Store what became of these entries' writes, without waiting."""


class Clock:
    """Time, chance and threads: all that would differ between two runs on the same plant.

    Intervals use `now`, which never jumps. `wall` only labels things for people.
    """

    def now(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def nonce(self) -> int:
        return secrets.randbits(48)

    def start_thread(self, name: str, work: Callable[[], None]) -> None:
        self._workers.start(name, work)

    @cached_property
    def _workers(self) -> Workers:
        return Workers()

    async def wait(self, event: asyncio.Event, until: float) -> None:
        """Return when the event is set, or at the time `until`."""
        timer = asyncio.get_running_loop().call_later(max(0, until - self.now()), event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
