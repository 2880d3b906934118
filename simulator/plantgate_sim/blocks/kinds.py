"""The names of the bundled blocks. The command line needs these without the rest of the simulator."""

import re
from enum import StrEnum

from plantgate_common.problems import Problem, ProblemError


class BlockKind(StrEnum):
    PLANTGATE = "plantgate"
    RCAS = "rcas"
    PLANTPAX = "plantpax"
    MTP = "mtp"


_ALIASES = {
    BlockKind.PLANTGATE: ("default", "threetag", "threetags"),
    BlockKind.RCAS: ("deltav", "deltavrcas", "emerson"),
    BlockKind.PLANTPAX: ("rockwell", "pax", "program"),
    BlockKind.MTP: ("vdi2658",),
}


def block_kind(name: str) -> BlockKind:
    plain = re.sub("[-_ ]", "", name).lower()
    for kind, aliases in _ALIASES.items():
        if plain == kind or plain in aliases:
            return kind
    raise ProblemError(Problem("", "", f"there is no block {name!r}", f"Choose from {', '.join(BlockKind)}."))
