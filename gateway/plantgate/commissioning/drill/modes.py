"""Tell the modes that the drill has caused from one that an operator has chosen since."""

from plantgate.config.handshake import HandshakeSpec, ModeTag
from plantgate.config.nodes import parse_node
from plantgate.core.records import Scan, Text, WordReading
from plantgate.core.sensing.words import matches, shown


class KnownModes:
    """At first these are the state in which the block was found, and what `engage` and `release` write."""

    def __init__(self, spec: HandshakeSpec, found: Scan) -> None:
        self._spec, self._found = spec, found
        self._failing = self._failing_tests(found)
        self._unreleased = {tag: at for tag, at in _unreleased(spec).items() if at in self._failing}
        self._modes = {tag: {reading} for tag, reading in self._read(found).items()}

    def learn_modes(self, seen: Scan) -> None:
        for tag, reading in self._read(seen).items():
            self._modes[tag].add(reading)

    def learn_tests(self, seen: Scan) -> None:
        self._failing |= self._failing_tests(seen)
        for tag, at in self._unreleased.items():
            self._modes[tag].add(seen.in_control[at])

    def strangers(self, seen: Scan) -> str:
        """In words, or nothing if all is known."""
        modes = [
            (tag.node, reading)
            for tag, reading in self._read(seen).items()
            if reading not in self._modes[tag] and not matches(reading, (tag.engaged, tag.released))
        ]
        tests = sorted(self._failing_tests(seen) - self._failing)
        return _in_words(modes + [(self._spec.in_control[at].node, seen.in_control[at]) for at in tests])

    def to_put_back(self, seen: Scan) -> dict[ModeTag, float | Text]:
        """A mode that asked for remote is never put back."""
        now = self._read(seen)
        return {
            tag: before
            for tag, before in self._read(self._found).items()
            if now[tag] != before and not (tag.is_flag or isinstance(before, str) or matches(before, (tag.engaged,)))
        }

    def not_as_found(self, seen: Scan) -> str:
        """What these were before the drill, in words."""
        tests = sorted(self._failing_tests(seen) ^ self._failing_tests(self._found))
        modes: list[tuple[str, WordReading]] = [(tag.node, before) for tag, before in self.to_put_back(seen).items()]
        return _in_words(modes + [(self._spec.in_control[at].node, self._found.in_control[at]) for at in tests], "was")

    def _read(self, seen: Scan) -> dict[ModeTag, WordReading]:
        released = dict(zip(self._spec.mode_tags, seen.modes, strict=True))
        return released | {tag: seen.in_control[at] for tag, at in self._unreleased.items()}

    def _failing_tests(self, seen: Scan) -> set[int]:
        tests = zip(self._spec.in_control, seen.in_control, strict=True)
        return {at for at, (test, reading) in enumerate(tests) if not matches(reading, test.accepted)}


def _unreleased(spec: HandshakeSpec) -> dict[ModeTag, int]:
    """The modes that `engage` sets and `release` leaves so, each with the place of the test that reads it."""
    tested = {parse_node(test.node): at for at, test in enumerate(spec.in_control)}
    released = {parse_node(write.node) for write in spec.release}
    levels = {parse_node(write.node): (place, write) for place, write in enumerate(spec.engage) if not write.pulse}
    return {
        ModeTag(write.node, write.value, write.value, place, -1): tested[node]
        for node, (place, write) in levels.items()
        if node in tested and node not in released
    }


def standing(spec: HandshakeSpec, seen: Scan) -> list[ModeTag]:
    """The modes that still ask for remote."""
    return [tag for tag, reading in zip(spec.mode_tags, seen.modes, strict=True) if matches(reading, (tag.engaged,))]


def _in_words(readings: list[tuple[str, WordReading]], verb: str = "is") -> str:
    return ", and ".join(f"{node} {verb} {shown(reading)}" for node, reading in dict(readings).items())
