"""Tell the modes that the drill has caused from one that an operator has chosen since."""

from plantgate.config.handshake import HandshakeSpec, ModeTag
from plantgate.core.records import Scan, Text, WordReading
from plantgate.core.sensing.words import matches, shown


class KnownModes:
    """At first these are the state in which the block was found, and what `engage` and `release` write."""

    def __init__(self, spec: HandshakeSpec, found: Scan) -> None:
        self._spec, self._found = spec, found
        self._modes = [{reading} for reading in found.modes]
        self._failing = self._failing_tests(found)

    def learn_modes(self, seen: Scan) -> None:
        for known, reading in zip(self._modes, seen.modes, strict=True):
            known.add(reading)

    def learn_tests(self, seen: Scan) -> None:
        self._failing |= self._failing_tests(seen)

    def strangers(self, seen: Scan) -> str:
        """In words, or nothing if all is known."""
        modes = [
            (tag.node, reading)
            for tag, known, reading in zip(self._spec.mode_tags, self._modes, seen.modes, strict=True)
            if reading not in known and not matches(reading, (tag.engaged, tag.released))
        ]
        tests = sorted(self._failing_tests(seen) - self._failing)
        return _in_words(modes + [(self._spec.in_control[at].node, seen.in_control[at]) for at in tests])

    def to_put_back(self, seen: Scan) -> dict[ModeTag, float | Text]:
        """A mode that asked for remote is never put back."""
        return {
            tag: before
            for tag, before, now in zip(self._spec.mode_tags, self._found.modes, seen.modes, strict=True)
            if now != before and not (tag.is_flag or isinstance(before, str) or matches(before, (tag.engaged,)))
        }

    def not_as_found(self, seen: Scan) -> str:
        """What these were before the drill, in words."""
        tests = sorted(self._failing_tests(seen) ^ self._failing_tests(self._found))
        modes: list[tuple[str, WordReading]] = [(tag.node, before) for tag, before in self.to_put_back(seen).items()]
        return _in_words(modes + [(self._spec.in_control[at].node, self._found.in_control[at]) for at in tests], "was")

    def _failing_tests(self, seen: Scan) -> set[int]:
        tests = zip(self._spec.in_control, seen.in_control, strict=True)
        return {at for at, (test, reading) in enumerate(tests) if not matches(reading, test.accepted)}


def standing(spec: HandshakeSpec, seen: Scan) -> list[ModeTag]:
    """The modes that still ask for remote."""
    return [tag for tag, reading in zip(spec.mode_tags, seen.modes, strict=True) if matches(reading, (tag.engaged,))]


def _in_words(readings: list[tuple[str, WordReading]], verb: str = "is") -> str:
    return ", and ".join(f"{node} {verb} {shown(reading)}" for node, reading in dict(readings).items())
