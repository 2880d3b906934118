"""Tags that hold a state and not a quantity: flags, mode numbers, enumerations and text."""

import math
from collections.abc import Collection

from plantgate.config.handshake import TagTest
from plantgate.config.values import Word
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Text, WordReading


def matches(reading: WordReading | None, words: Collection[Word]) -> bool:
    """Whether it is Good, and one of the words. An enumeration answers to its number and to its name."""
    if isinstance(reading, Text):
        return any(same_text(word, reading.text) if isinstance(word, str) else word == reading.number for word in words)
    return not isinstance(reading, str) and reading in words


def same_text(one: str, other: str) -> bool:
    """A PLC pads its strings, and its manual may spell RCas as RCAS."""
    return one.strip(" \0").casefold() == other.strip(" \0").casefold()


def is_good(name: str, reading: WordReading | None, findings: list[Finding]) -> bool:
    if reading is None or isinstance(reading, str):
        findings.append(Finding(Condition.BAD_STATUS, f"{name} reads {reading}"))
    elif isinstance(reading, float) and not math.isfinite(reading):
        findings.append(Finding(Condition.NOT_FINITE, f"{name} reads {reading}"))
    else:
        return True
    return False


def failure(test: TagTest, reading: WordReading) -> str:
    """Why a test does not hold, in the site's own words if it has any."""
    if test.is_flag and reading in (0, 1) and not test.message:
        return f"{test.node.removeprefix('s=')} is {'on, and must be off' if reading else 'off, and must be on'}"
    wanted = " or ".join(map(shown, test.accepted))
    return test.message or f"{test.node} is {shown(reading)}, not {wanted}"


def shown(value: Word | Text) -> str:
    if isinstance(value, Text):
        return f'"{value.text}"' if value.number is None else f'"{value.text}" ({value.number:g})'
    return f'"{value}"' if isinstance(value, str) else f"{value:.15g}"
