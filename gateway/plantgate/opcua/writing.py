"""Writes on one session, which leave alone whatever shares a variable with them.

OPC UA cannot write one bit. Its word is read afresh, changed and written back, with no other write of ours between.
"""

import asyncio
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from asyncua import ua

from plantgate.opcua.encoding import Result
from plantgate.opcua.session import PlantSession, status_name
from plantgate.opcua.values import NOT_GOOD, Slot, held, holds, with_bits, write_request
from plantgate.runtime.ports import ACCEPTED, WRONG_TYPE, Poll

_LANDING_POLL_S = 0.02

Change = tuple[Slot, float | str]


class _Unsettled(NamedTuple):
    """Bits that the server took, and that a read of their word may not show yet."""

    bits: list[Change]
    until: float


class SessionWriter:
    def __init__(self, session: PlantSession) -> None:
        self.session = session
        self._turn = asyncio.Lock()
        self._unsettled: dict[Slot, _Unsettled] = {}  # by word

    async def write(self, changes: Sequence[Change]) -> list[str]:
        """Values that their types can hold, in order. A word goes once, in the place of the last of its bits."""
        now, timeout_s = asyncio.get_running_loop().time, self.session.channel.timeout_s
        deadline = now() + timeout_s
        words: dict[Slot, list[int]] = {}  # which of the changes are to each
        for at, (slot, _) in enumerate(changes):
            if slot.bit is not None:
                words.setdefault(slot.word, []).append(at)
        outcomes = [""] * len(changes)
        async with self._turn:
            if not words:
                statuses = await self.session.write(list(starmap(write_request, changes)), deadline)
                return [_outcome(status) if status.value else "" for status in statuses]
            present = await self._read_words(list(words), deadline)
            requests: list[tuple[list[int], bytes]] = []
            for at, (slot, value) in enumerate(changes):
                if slot.bit is None:
                    requests.append(([at], write_request(slot, value)))
                elif isinstance(old := present[slot.word], str):
                    outcomes[at] = old
                elif at == (own := words[slot.word])[-1]:
                    bits = {changes[each][0].bit or 0: bool(changes[each][1]) for each in own}
                    if (new := with_bits(old, slot.kind, bits)) != old:
                        requests.append((own, write_request(slot.word, new)))
            statuses = await self.session.write([request for _, request in requests], deadline)
            for (own, _), status in zip(requests, statuses, strict=True):
                for at in own:
                    outcomes[at] = _outcome(status)
            for word, own in words.items():
                if outcomes[own[0]] in ACCEPTED:
                    self._unsettled[word] = _Unsettled(
                        [*dict(changes[at] for at in own).items()], now() + timeout_s / 2
                    )
        return outcomes

    async def landed(self, changes: Sequence[Change], until: float, deadline: float | None = None) -> list[bool]:
        while True:
            results = await self._read([slot for slot, _ in changes], deadline)
            there = [holds(results[slot.to_read], slot, value) for slot, value in changes]
            if all(there) or asyncio.get_running_loop().time() >= until:
                return there
            await asyncio.sleep(_LANDING_POLL_S)

    async def _read_words(self, words: Sequence[Slot], deadline: float) -> dict[Slot, int | str]:
        """Each word, or why it cannot be built on. A forced one does not show what its other bits really hold."""
        if late := [self._unsettled.pop(word) for word in words if word in self._unsettled]:
            await self.landed([bit for each in late for bit in each.bits], max(each.until for each in late), deadline)
        results = await self._read(words, deadline)
        values = {word: held(results[word.to_read], word, Poll.LIVE) for word in words}
        return {word: value if isinstance(value, int | str) else WRONG_TYPE for word, value in values.items()}

    async def _read(self, slots: Sequence[Slot], deadline: float | None) -> dict[bytes, Result]:
        items = list(dict.fromkeys(slot.to_read for slot in slots))
        return dict(zip(items, await self.session.read_values(items, deadline), strict=True))


def _outcome(status: ua.StatusCode) -> str:
    name = status_name(status)
    return name if status.value & NOT_GOOD or name in ACCEPTED else ""
