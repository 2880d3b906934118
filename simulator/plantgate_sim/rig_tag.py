"""One tag of the simulated DCS: what it shows, and who may write it. Nothing here speaks OPC UA."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from plantgate_sim.twin import Signal

DataType = Literal["Boolean", "Int16", "Int32", "UInt32", "Int64", "UInt64", "Float", "Double", "String"]
Word = float | str  # a mode or a command. True and false are 1 and 0


class WriteRefusedError(Exception):
    """A write is refused. The argument names the OPC UA status."""


@dataclass(frozen=True)
class RigTag:
    name: str
    data_type: DataType
    read: Callable[[], Any]
    write: Callable[[Any], None] | None = None
    signal: Signal | None = None  # gives the engineering unit and range
    status: Callable[[], str] = lambda: "Good"
    write_element: Callable[[int, Any], None] | None = None  # in place of `write`, where `read` gives a list


def type_for(words: Sequence[Word]) -> DataType:
    """The plainest type that holds them all, and one value more."""
    if any(isinstance(word, str) for word in words):
        return "String"
    if all(word in (0, 1) for word in words):
        return "Boolean"
    return "Int32" if all(float(word).is_integer() and abs(float(word)) < 2**31 for word in words) else "Double"


def as_type(data_type: DataType, value: Any) -> Any:
    if isinstance(value, list):
        return [as_type(data_type, item) for item in value]
    if "Int" in data_type:
        return round(value) if math.isfinite(value) else 0
    return {"Boolean": bool, "String": str}.get(data_type, float)(value)


def shown(name: str, data_type: DataType, owner: object, attribute: str, signal: Signal | None = None) -> RigTag:
    return RigTag(name, data_type, partial(getattr, owner, attribute), signal=signal)


def writable(name: str, data_type: DataType, owner: object, attribute: str) -> RigTag:
    return RigTag(name, data_type, partial(getattr, owner, attribute), partial(setattr, owner, attribute))


def require(condition: bool) -> None:
    if not condition:
        raise WriteRefusedError("BadOutOfRange")
