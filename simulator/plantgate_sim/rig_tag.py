"""One tag of the simulated DCS: what it shows, and who may write it. Nothing here speaks OPC UA."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from plantgate_sim.twin import Signal

DataType = Literal["Boolean", "Int16", "Int32", "UInt32", "UInt64", "Float", "Double", "String"]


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


def shown(name: str, data_type: DataType, owner: object, attribute: str, signal: Signal | None = None) -> RigTag:
    return RigTag(name, data_type, partial(getattr, owner, attribute), signal=signal)


def writable(name: str, data_type: DataType, owner: object, attribute: str) -> RigTag:
    return RigTag(name, data_type, partial(getattr, owner, attribute), partial(setattr, owner, attribute))


def require(condition: bool) -> None:
    if not condition:
        raise WriteRefusedError("BadOutOfRange")
