"""The one rule for whether two spellings name the same unit. Units are never converted."""

import re

# An m that starts a symbol is milli or mega, unless the symbol is the metre or one of these words.
_MILLI_OR_MEGA = re.compile(r"(?<![a-z])m(?!ins?\b|inutes?\b|ole?\b|et(?:er|re)|ph\b)(?=[a-zω])", re.IGNORECASE)


def same_unit(ours: str, theirs: str) -> bool:
    """Letter case is ignored, as a DCS or historian often spells units in capitals. But milli is not mega."""
    same_letters = ours.strip().casefold() == theirs.strip().casefold()
    return same_letters and _MILLI_OR_MEGA.findall(ours) == _MILLI_OR_MEGA.findall(theirs)
