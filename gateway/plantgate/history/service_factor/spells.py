"""What a loop's time can be spent on. At every moment it is in control, or lost, or left out."""

from enum import StrEnum
from typing import NamedTuple

from plantgate.core.conditions import MEANINGS, Condition


class InControl(NamedTuple):
    advisory: bool
    fallback: bool


class Tripped(NamedTuple):
    """Lost, from a trip until the gateway has the loop again."""

    condition: str

    def __str__(self) -> str:
        return f"trip:{self.condition}"


class Lost(StrEnum):
    DOWN = "gateway_down"
    RESTART = "restart"
    RELOAD = "reload"
    SHADOW = "shadow"
    STOP_ALL = "stop_all"
    ENGAGING = "engaging"
    TRIAL = "trial"
    STEP_TEST = "step_test"


class LeftOut(StrEnum):
    """The loop could not have been in control."""

    NOT_COMMISSIONED = "not_commissioned"
    OFF = "off"
    PERMISSIVE = "permissive"
    DRILL = "drill"
    UNKNOWN = "unknown"


Spell = InControl | Tripped | Lost | LeftOut | None
"""None while the site has no such loop."""


class Intervention(StrEnum):
    LOWERED = "lowered"
    STOP_ALL = "stop_all"
    TAKEOVER = "takeover"


_WORDS = {
    Lost.DOWN: "The gateway was down",
    Lost.RESTART: "Not resumed after a restart",
    Lost.RELOAD: "Not resumed after a reload",
    Lost.SHADOW: "A person left the loop in shadow",
    Lost.STOP_ALL: "Stop all",
    Lost.ENGAGING: "Waiting for the DCS to grant control",
    Lost.TRIAL: "The DCS's turn in a trial",
    Lost.STEP_TEST: "A step test",
    LeftOut.NOT_COMMISSIONED: "Before the loop was first in control",
    LeftOut.OFF: "The loop was off",
    LeftOut.PERMISSIVE: "A permissive was not met",
    LeftOut.DRILL: "A drill",
    LeftOut.UNKNOWN: "The gateway crashed at a time that the journal no longer holds",
}


def words_of(cause: Tripped | Lost | LeftOut) -> str:
    return f"Trip: {meaning_of(cause.condition)}" if isinstance(cause, Tripped) else _WORDS[cause]


def meaning_of(condition: str) -> str:
    """Also of a condition that only another release knows."""
    return MEANINGS[Condition(condition)].message if condition in MEANINGS else condition.replace("_", " ")
