"""The site file's tables for sharing a loop with the DCS: the handshake, its watchdog and the faceplate."""

from collections.abc import Callable
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from plantgate.config.nodes import Node, parse_node
from plantgate.config.values import (
    Count,
    NodeId,
    Positive,
    Seconds,
    SiteTable,
    Word,
    checked_node,
    lower_case,
    none_by_name,
    part_as_text,
)
from plantgate_common.problems import BadValueError

HEARTBEAT_WRAP = 32768


class TagTest(SiteTable):
    """A permissive, or one of the signs that the DCS follows the gateway."""

    node: NodeId
    """The node to read."""
    equals: Word | None = None
    one_of: Annotated[tuple[Word, ...], Field(min_length=1, max_length=64)] | None = None
    """The value that passes, or a list of them."""
    message: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """What operators see on a failure, such as `"The pump is stopped"`."""

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.equals is None) == (self.one_of is None):
            remedy = 'Write it like { node = "s=Running", equals = true }.'
            raise BadValueError("needs exactly one of equals and one_of", remedy)
        return self

    @cached_property
    def accepted(self) -> tuple[Word, ...]:
        return self.one_of or () if self.equals is None else (self.equals,)

    @cached_property
    def is_flag(self) -> bool:
        return isinstance(self.equals, bool)


class TagWrite(SiteTable):
    node: NodeId
    value: Word
    """The node, and what to write to it: true or false, a number, or text."""
    pulse: Annotated[bool, Field(strict=True)] = False
    """If true, the node is set back to false, 0 or empty text on a later scan."""


class ModeTag(NamedTuple):
    """A node that `engage` sets and `release` sets back. Nobody else should change it in between."""

    node: str
    engaged: Word
    released: Word
    engage_at: int  # the places of the two writes in their lists
    release_at: int

    @property
    def is_flag(self) -> bool:
        return self.engaged is True and self.released is False


class Watchdog(StrEnum):
    COUNTER = "counter"
    TOGGLE = "toggle"
    ECHO = "echo"
    RELOAD = "reload"
    REFRESH = "refresh"


class HeartbeatSpec(SiteTable):
    node: NodeId | None = None
    kind: Annotated[Watchdog, BeforeValidator(lower_case)] = Watchdog.COUNTER
    """Where the gateway writes its heartbeat, and what kind of watchdog reads it."""
    wrap: Annotated[Count, Field(ge=2, le=2**31)] | None = None
    """A `counter` goes back to 0 instead of reaching this. The default is 32768, if the node holds it."""
    source: NodeId | None = None
    """The node that an `echo` copies, if not the plant's heartbeat."""
    value: Positive | None = None
    """What a `reload` writes, if not `watchdog_s`."""


def _request(value: bool) -> Callable[[dict[str, Any]], tuple[TagWrite, ...]]:
    """`request` is the short spelling of one write that engages and one that releases."""
    return lambda given: (TagWrite(node=given["request"], value=value),) if given.get("request") else ()


def _in_full(**rest: Any) -> BeforeValidator:
    """A node alone stands for a table."""

    def in_full(given: Any) -> Any:
        is_a_node = isinstance(given, str) or (isinstance(given, dict) and "id" in given)
        return {"node": checked_node(part_as_text(given)), **rest} if is_a_node else given

    return BeforeValidator(in_full)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


_Writes = Annotated[tuple[TagWrite, ...], BeforeValidator(_listed), Field(max_length=16)]
_Tests = Annotated[tuple[TagTest, ...], BeforeValidator(_listed), Field(min_length=1, max_length=16)]


class HandshakeSpec(SiteTable):
    request: NodeId | None = None
    """A flag that the gateway sets to ask for the loop, and clears to hand it back."""
    engage: _Writes = Field(default_factory=_request(True))
    release: _Writes = Field(default_factory=_request(False))
    """In place of `request`, the ordered writes that take the loop and hand it back."""
    in_control: Annotated[_Tests, _in_full(equals=True)]
    """A flag, or a list of tests, which shows that the DCS follows the gateway."""
    heartbeat: Annotated[HeartbeatSpec | None, _in_full(), BeforeValidator(none_by_name)]
    """The node that the gateway counts in, a table for another kind of watchdog, or `"none"`."""
    permit: Annotated[TagTest | None, _in_full(equals=True)] = None
    """The operator's permit, as a flag or a test, so that a trip can name it."""
    commit: NodeId | None = None
    """A counter that changes once all setpoints of a move have landed, so that the DCS can take them together.
    Without it, a partial write trips the loop."""
    watchdog_s: Seconds = 5
    """The watchdog time that is set in the DCS, which must be at least 3 scans."""
    engage_timeout_s: Seconds | None = None
    """Overrides the loop's key of this name."""

    @cached_property
    def writes(self) -> tuple[TagWrite, ...]:
        return self.engage + self.release

    @cached_property
    def pulses(self) -> tuple[int, ...]:
        """Their places in `writes`."""
        return tuple(place for place, write in enumerate(self.writes) if write.pulse)

    @cached_property
    def mode_tags(self) -> tuple[ModeTag, ...]:
        def last_levels(writes: tuple[TagWrite, ...]) -> dict[Node, int]:
            return {parse_node(write.node): place for place, write in enumerate(writes) if not write.pulse}

        engaged, released = last_levels(self.engage), last_levels(self.release)
        pairs = [(at, released[node]) for node, at in engaged.items() if node in released]
        return tuple(ModeTag(self.engage[a].node, self.engage[a].value, self.release[b].value, a, b) for a, b in pairs)


class FaceplateSpec(SiteTable):
    """The gateway on the DCS's own screens."""

    mode: NodeId | None = None
    condition: NodeId | None = None
    """The gateway writes the numbers of its mode and condition here."""
    recommendation: NodeId | None = None
    recommended: dict[str, NodeId] = Field(default_factory=dict)
    """The gateway writes the open recommendation's number here, and its values by output."""
    approve: NodeId | None = None
    reject: NodeId | None = None
    """The operator answers by copying the recommendation's number here."""
