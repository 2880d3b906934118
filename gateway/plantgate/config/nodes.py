"""Node ids, as people copy them from UaExpert or TIA Portal."""

import re
from base64 import b64decode
from typing import NamedTuple
from uuid import UUID

from plantgate_common.problems import BadValueError

_STANDARD = re.compile(r"(?:ns=(?P<index>\d+);\s*|nsu=(?P<uri>[^;]+);\s*)?(?P<kind>[sigb])=(?P<name>.+)", re.I | re.A)
_UAEXPERT = re.compile(r"ns(?P<index>\d+)\|(?P<kind>string|numeric|guid|opaque)\|(?P<name>.+)", re.I | re.A)
_KINDS = {"string": "s", "numeric": "i", "guid": "g", "opaque": "b"}


class Node(NamedTuple):
    namespace: str | int | None  # a URI, an index, or none given
    kind: str  # s, i, g or b
    name: str

    def __str__(self) -> str:
        if self.namespace is None:
            return f"{self.kind}={self.name}"
        if isinstance(self.namespace, int):
            return f"ns={self.namespace};{self.kind}={self.name}"
        return f"nsu={self.namespace.replace('%', '%25').replace(';', '%3B')};{self.kind}={self.name}"


def parse_node(text: str, namespace: str | None = None) -> Node:
    """One spelling for each node, so that equal nodes compare equal. `namespace` serves ids that name none."""
    match = _STANDARD.fullmatch(text.strip()) or _UAEXPERT.fullmatch(text.strip())
    if not match:
        raise BadValueError(
            f"{text!r} is not a node id", "Write it like s=P101.PV, ns=3;i=42 or nsu=urn:plc;s=P101.PV."
        )
    kind = _KINDS.get(match["kind"].lower(), match["kind"].lower())
    try:
        name = _canonical(kind, match["name"])
    except ValueError:
        raise BadValueError(f"{text!r} has no valid {kind}= identifier", "Copy it from `plantgate browse`.") from None
    if uri := match.groupdict().get("uri"):
        return Node(re.sub("%3[Bb]", ";", uri).replace("%25", "%"), kind, name)
    return Node(int(match["index"]) if match["index"] else namespace, kind, name)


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
