"""The gateway on the DCS's own screens: its mode, condition and open recommendation, and the operator's answer.

An answer is the recommendation's number. It counts only if the tag changes to it after the number was chosen, so a
value that is left over approves nothing, and it counts once.
"""

import logging
from collections.abc import Mapping, Sequence

from plantgate.config.handshake import HEARTBEAT_WRAP
from plantgate.config.nodes import parse_node
from plantgate.config.tags import tags
from plantgate.core.conditions import Condition
from plantgate.core.records import Approve, Mode, Reject
from plantgate.runtime.link import Link
from plantgate.runtime.loop import Loop
from plantgate.runtime.ports import ACCEPTED, NodeFacts, Raw
from plantgate.runtime.views import LoopView
from plantgate.runtime.wiring import Write

log = logging.getLogger("plantgate")

_MODE_CODES = {Mode.OFF: 0, Mode.SHADOW: 1, Mode.ADVISORY: 2, Mode.AUTO: 3}
_ANSWERS = ("approve", "reject")
_TAGS = ("mode", "condition", "recommendation", *_ANSWERS)


def name_of_dcs(plant: str) -> str:
    """No account can have this name, since it has a space."""
    return f"DCS {plant}"


class Faceplate:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._read: dict[str, Raw] = {}
        self._open: str | None = None  # the recommendation that `_number` stands for
        self._number = 0
        self._listed = False  # its values have landed
        self._published = False  # and its number has been sent
        self._armed: set[str] = set()  # the answers whose tags have been seen without that number
        self._refused: dict[int, str] = {}
        self._proven = False  # the loop has passed its whole check in this run
        self._barred: set[str] = set()  # the keys of the tags that must be left alone

    def take_check(self) -> None:
        """A namespace index may be what made the loop fail, and then names a stranger's node. A URI cannot."""
        self._proven |= not self.loop.breaches
        self._barred = {breach.key.removeprefix(f"loops.{self.loop.name}.") for breach in self.loop.breaches}
        for tag in () if self._proven else tags(self.loop.setup.spec):
            if isinstance(parse_node(tag.node).namespace, int):
                self._barred.add(tag.key)

    def see(self, readings: Sequence[Raw], *, fresh: bool) -> None:
        """Before the loop decides. An answer joins the commands from the console, and takes its turn among them."""
        self._read = {tag: readings[at] for tag in _TAGS if (at := self._place(tag)) is not None}
        if not (self._open and fresh) or self.loop.leaving or self._barred:
            return
        given = {tag for tag in self._armed if self._read[tag] == self._number} if self._published else set()
        self._arm()
        if given:
            who = name_of_dcs(self.loop.setup.spec.plant)
            self.loop.inbox.append((Reject(who, self._open) if "reject" in given else Approve(who, self._open), None))
            self._choose_number(None)  # if it is refused, and stays open, it gets a new number

    def status(self, *, closing: bool) -> list[Write]:
        """The first of three requests. It takes down a number whose values are about to change."""
        view, standing = self.loop.view, self.loop.state.recommendation
        if (now_open := standing.id if standing and not self._barred else None) != self._open:
            self._choose_number(now_open)
        left_in_remote = self.loop.remote_warning.raised and view.left_in_remote  # graver than the trip that led to it
        condition = Condition.LEFT_IN_REMOTE.number if left_in_remote else _condition(view)
        wanted = {"mode": _MODE_CODES[Mode.OFF if closing else view.latest.state.mode], "condition": condition}
        if not self._listed:
            wanted["recommendation"] = 0
        return self._changes(wanted)

    def values(self) -> list[Write]:
        """A DCS that has lost the number, as in a restart, may have lost them too."""
        standing, setup = self.loop.state.recommendation, self.loop.setup
        if not standing or self._barred or (self._listed and self._read.get("recommendation") == self._number):
            return []
        if not self._listed and self._read.get("recommendation", 0) != 0:
            return []  # an earlier number may still be on the screen
        self._listed = True
        places = (self._place(f"recommended.{output.name}") for output in setup.outputs)
        return [(at, value) for at, value in zip(places, standing.values, strict=True) if at is not None]

    def number(self) -> list[Write]:
        if not self._listed:
            return []
        self._published = True
        return self._changes({"recommendation": self._number})

    def hear(self, writes: Sequence[Write], statuses: Mapping[int, str]) -> None:
        """A faceplate that cannot be written trips nothing. Its number is never shown without its values."""
        for at, value in writes:
            status = statuses[at]
            tag = next(key for key, place in self.loop.wiring.places.items() if place == at).removeprefix("faceplate.")
            if status and self._refused.get(at) != status:
                log.warning("loop %s: the DCS did not take faceplate.%s (%s)", self.loop.name, tag, status)
            if status:
                self._refused[at] = status
                self._listed &= not tag.startswith("recommended.")
            else:
                self._refused.pop(at, None)
                self._read[tag] = value

    def _choose_number(self, recommendation: str | None) -> None:
        """They count up from a random start, past any number that stands on the screen."""
        self._open, self._listed, self._published, self._armed = recommendation, False, False, set()
        if recommendation:
            taken = [self._read.get(tag) for tag in ("recommendation", *_ANSWERS)]
            number = self._number or self.loop.view.latest.scan.nonce
            while (number := number % (HEARTBEAT_WRAP - 1) + 1) in taken:
                pass
            self._number = number
            self._arm()

    def _arm(self) -> None:
        for tag in _ANSWERS:
            if isinstance(reading := self._read.get(tag), float) and reading != self._number:
                self._armed.add(tag)

    def _changes(self, wanted: Mapping[str, int]) -> list[Write]:
        places = {tag: self._place(tag) for tag in wanted if self._read.get(tag) != wanted[tag]}
        return [
            (at, float(wanted[tag]))
            for tag, at in places.items()
            if at is not None and f"faceplate.{tag}" not in self._barred
        ]

    def _place(self, tag: str) -> int | None:
        return self.loop.wiring.places.get(f"faceplate.{tag}")


class Faceplates:
    """Those of one plant."""

    def __init__(self, link: Link) -> None:
        self._link, self._by_loop = link, dict[Loop, Faceplate]()
        self._checked: Sequence[NodeFacts] | None = None

    def serve(self, loops: Sequence[Loop]) -> None:
        self._by_loop = {
            loop: self._by_loop.get(loop) or Faceplate(loop) for loop in loops if loop.setup.spec.faceplate
        }

    def take_check(self, facts: Sequence[NodeFacts]) -> None:
        """Once every loop has been held against these facts."""
        self._checked = facts
        for faceplate in self._by_loop.values():
            faceplate.take_check()

    def see(self, readings: Sequence[Raw], *, fresh: bool) -> None:
        for faceplate in self._by_loop.values():
            faceplate.see(readings, fresh=fresh)

    async def show(self, *, closing: bool) -> None:
        """After all that steers the plant has been written. A scan on which nothing has changed writes nothing."""
        shown = [each for loop, each in self._by_loop.items() if hasattr(loop, "view")]
        if shown and self._may_write():
            await self._write({each: each.status(closing=closing or each.loop.leaving) for each in shown})
            await self._write({each: each.values() for each in shown})
            await self._write({each: each.number() for each in shown})

    def _may_write(self) -> bool:
        """Not on a connection that was made since the check."""
        return not self._link.failure and self._link.facts is self._checked

    async def _write(self, parcels: Mapping[Faceplate, list[Write]]) -> None:
        writes, statuses = [write for values in parcels.values() for write in values], dict[int, str]()
        for start in range(0, len(writes), most := self._link.plant.max_writes):
            some = writes[start : start + most]
            given = await self._link.write(some) if self._may_write() else None
            for (at, _), status in zip(some, given or ["no answer"] * len(some), strict=True):
                statuses[at] = "" if status in ACCEPTED else status
        for faceplate, values in parcels.items():
            faceplate.hear(values, statuses)


def _condition(view: LoopView) -> int:
    state = view.latest.state
    if finding := state.trip or state.hold or state.motion.standby.cause:
        return finding.condition.number
    return Condition.CYCLING.number if view.cycling else 0
