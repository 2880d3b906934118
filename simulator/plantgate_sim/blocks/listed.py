"""A block that knows only what a site file lists: the writes that engage and release it, and the values that answer."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from plantgate_sim.blocks.block import Block
from plantgate_sim.blocks.watchdogs import BlockWatchdog
from plantgate_sim.rig_tag import RigTag, Word, type_for


class ListedWrite(NamedTuple):
    tag: str
    value: Word
    pulse: bool = False


class Lists(NamedTuple):
    engage: Sequence[ListedWrite]
    release: Sequence[ListedWrite]
    in_control: Mapping[str, Sequence[Word]]  # the values of each tag that mean it
    permissives: Mapping[str, Sequence[Word]]  # some sites test a mode tag in these too


def unlike(values: Sequence[Word], text: str = "LOCAL") -> Word:
    """A value of the same type that is none of these."""
    candidates = (text + "?" * extra if isinstance(values[0], str) else extra for extra in count())
    return next(candidate for candidate in candidates if candidate not in values)


class ListedBlock(Block):
    """Once every write of `engage` has come in order, it has a request. Any write of `release` ends that."""

    def __init__(self, watchdog: BlockWatchdog, lists: Lists, *, auto_return: bool = False) -> None:
        super().__init__(watchdog, auto_return=auto_return)
        self._lists = lists
        self._engaged = {write.tag: write.value for write in lists.engage if not write.pulse}
        self._released = {write.tag: write.value for write in lists.release if not write.pulse}
        self._words = {tag: [*values] for tag, values in lists.in_control.items()}  # all that each tag is known to hold
        for write in (*lists.engage, *lists.release):
            self._words.setdefault(write.tag, []).append(write.value)
        self._written: dict[str, Word] = {}
        self._steps = 0

    def tags(self) -> Iterator[RigTag]:
        commands = {write.tag for write in (*self._lists.engage, *self._lists.release)}
        for tag, words in self._words.items():
            write = partial(self._write, tag) if tag in commands else None
            yield RigTag(
                tag, type_for([*words, *self._lists.permissives.get(tag, ())]), partial(self._read, tag), write
            )

    def switch(self, remote: bool) -> None:
        self._written = dict(self._engaged) if remote else {}
        self.request = remote

    def scan(self, dt_s: float, *, setpoints_agree: bool, manual: bool) -> None:
        asked, granted = self.request, self.in_control
        super().scan(dt_s, setpoints_agree=setpoints_agree, manual=manual)
        if asked and not self.request:
            self._withdraw()
        elif self.in_control and not granted:  # so that the next hand-back is a change, even of a bit
            self._written = {tag: word for tag, word in self._written.items() if word != self._released.get(tag)}

    def _read(self, tag: str) -> Word:
        answers = self._lists.in_control.get(tag, ())
        if answers and self.in_control:
            wanted = (self._engaged.get(tag), *self._lists.permissives.get(tag, ()))
            return next((word for word in (*wanted, *answers) if word is not None and word in answers), answers[0])
        word = self._written.get(tag)
        return self._at_rest(tag) if word is None or word in answers else word

    def _at_rest(self, tag: str) -> Word:
        answers = self._lists.in_control.get(tag, ())
        is_a_mode = tag in self._released and (tag in self._engaged or bool(answers))
        wanted = [self._released[tag]] if is_a_mode else self._lists.permissives.get(tag, ())
        return next((word for word in wanted if word not in answers), unlike(self._words[tag]))

    def _write(self, tag: str, word: Word) -> None:
        engage = [write[:2] for write in self._lists.engage]
        releases = any(write[:2] == (tag, word) for write in self._lists.release)
        if self.request and (releases or word != self._engaged.get(tag, word)):
            self._withdraw()
        self._written[tag] = word
        if (tag, word) in engage[self._steps : self._steps + 1]:
            self._steps += 1
        elif (tag, word) in engage[:1]:
            self._steps = 1
        if engage and self._steps == len(engage):
            self.request, self._steps = True, 0

    def _withdraw(self) -> None:
        self.request = False
        self._written = {tag: word for tag, word in self._written.items() if word != self._engaged.get(tag)}

    def _show_takeover(self, on: bool) -> None:
        """Each mode that a hand-back could overwrite gets a value that the site file does not name."""
        modes = [tag for tag in self._released if tag in self._engaged and type_for(self._words[tag]) != "Boolean"]
        for tag in modes:
            self._written[tag] = unlike(self._words[tag], "MAN") if on else self._at_rest(tag)
        self.request &= not (on and modes)
