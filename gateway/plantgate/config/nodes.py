"""Node ids, as people copy them from UaExpert or TIA Portal, and the parts of a node.

A part is spelt in front, as in "bit 2 of element 3 of s=Words", since a server's own ids may end in [3] or .2.
"""

import re
from base64 import b64decode
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from plantgate_common.problems import BadValueError

_STANDARD = re.compile(r"(?:ns=(?P<index>\d+);\s*|nsu=(?P<uri>[^;]+);\s*)?(?P<kind>[sigb])=(?P<name>.+)", re.I | re.A)
_UAEXPERT = re.compile(r"ns(?P<index>\d+)\|(?P<kind>string|numeric|guid|opaque)\|(?P<name>.+)", re.I | re.A)
_PART = re.compile(r"(?:bit (\d{1,2}) of )?(?:element (\d{1,10}) of )?(.*)", re.A | re.S)
_KINDS = {"string": "s", "numeric": "i", "guid": "g", "opaque": "b"}


class Node(NamedTuple):
    namespace: str | int | None  # a URI, an index, or none given
    kind: str  # s, i, g or b
    name: str
    element: int | None = None  # its index in an array, from 0
    bit: int | None = None  # of an integer, from 0 for the lowest

    @property
    def whole(self) -> "Node":
        """The server's variable that holds it."""
        return Node(self.namespace, self.kind, self.name)

    def overlaps(self, other: "Node") -> bool:
        """Whether writing one changes the other."""
        parts = (self.element, other.element), (self.bit, other.bit)
        return self.whole == other.whole and all(None in pair or pair[0] == pair[1] for pair in parts)

    def __str__(self) -> str:
        if self.element is not None or self.bit is not None:
            return part_of(str(self.whole), self.element, self.bit)
        if self.namespace is None:
            return f"{self.kind}={self.name}"
        if isinstance(self.namespace, int):
            return f"ns={self.namespace};{self.kind}={self.name}"
        return f"nsu={self.namespace.replace('%', '%25').replace(';', '%3B')};{self.kind}={self.name}"


def part_of(node_id: str, element: int | None, bit: int | None) -> str:
    words = (("bit", bit), ("element", element))
    return "".join(f"{word} {number} of " for word, number in words if number is not None) + node_id


def named(node_id: str) -> str:
    """For a message: "node s=PV", or "bit 2 of s=Status"."""
    return node_id if node_id.startswith(("bit ", "element ")) else f"node {node_id}"


@lru_cache(maxsize=1024)  # a loop names most of its nodes several times over
def parse_node(text: str, namespace: str | None = None) -> Node:
    """One spelling for each node, so that equal nodes compare equal. `namespace` serves ids that name none."""
    bit, element, whole = _PART.fullmatch(text.strip()).groups()  # type: ignore[union-attr]  # any text matches
    match = _STANDARD.fullmatch(whole) or _UAEXPERT.fullmatch(whole)
    if not match:
        raise BadValueError(
            f"{text!r} is not a node id", "Write it like s=P101.PV, ns=3;i=42 or nsu=urn:plc;s=P101.PV."
        )
    kind = _KINDS.get(match["kind"].lower(), match["kind"].lower())
    try:
        name = _canonical(kind, match["name"])
    except ValueError:
        raise BadValueError(f"{text!r} has no valid {kind}= identifier", "Copy it from `plantgate browse`.") from None
    part = int(element) if element else None, int(bit) if bit else None
    if uri := match.groupdict().get("uri"):
        return Node(re.sub("%3[Bb]", ";", uri).replace("%25", "%"), kind, name, *part)
    return Node(int(match["index"]) if match["index"] else namespace, kind, name, *part)


def _canonical(kind: str, name: str) -> str:
    if kind == "i":
        if not 0 <= int(name) < 2**32:
            raise ValueError(name)
        return str(int(name))
    if kind == "g":
        return str(UUID(name))
    if kind == "b":
        b64decode(name, validate=True)
    return name
