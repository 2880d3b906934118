"""One value as the runtime names it, within a variable that may hold many: an array, or a word of bits."""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

import math
import struct
from collections.abc import Callable
from typing import Any, Self

from asyncua import ua
from asyncua.ua.status_codes import StatusCodes
from msgspec import Struct
from msgspec.structs import replace

from plantgate.config.nodes import Node
from plantgate.core.records import Text
from plantgate.opcua.encoding import NUMBER_FORMATS, Result, read_item, write_item
from plantgate.opcua.session import status_name
from plantgate.runtime.ports import TEXTS, WRONG_TYPE, NodeFacts, Poll, Raw
from plantgate.text import printable

MAX_TEXT = 200  # characters. A text is stored with each decision that reads it.
NOT_GOOD = 0xC0000000  # the severity bits of a status: Good has neither, whatever its sub-code
WIDTHS = {"SByte": 8, "Byte": 8, "Int16": 16, "UInt16": 16, "Int32": 32, "UInt32": 32, "Int64": 64, "UInt64": 64}
KINDS = {name: ua.VariantType[name] for name in ("Boolean", *WIDTHS, "Float", "Double", *TEXTS)}

_NUMBERS = frozenset({float, int, bool})
_TYPES = {"Boolean": bool, "Float": float, "Double": float, "String": str, "LocalizedText": ua.LocalizedText}  # or int
# Part 4, 7.39: the code is the upper half. The limit bits count only where the info type is DataValue.
_CODE, _INFO_AND_LIMIT, _CONSTANT = 0xFFFF0000, 0x0F00, 0x0700
_NO_ELEMENT = "BadIndexRangeNoData"


class Slot(Struct, frozen=True):
    """Where a node's value lies on the server."""

    variable: ua.NodeId
    kind: ua.VariantType  # of the variable
    element: int | None
    bit: int | None
    typed: Callable[[Any], Any]  # turns a value into one of its kind
    number: struct.Struct | None  # how its kind is packed, unless that is a text
    is_a_number: bool  # and no part of the variable
    to_read: bytes  # the variable, as an item of a request
    to_write: bytes  # the same for the variable or its element, up to where a number goes

    @classmethod
    def of(cls, variable: ua.NodeId, kind: ua.VariantType, element: int | None = None, bit: int | None = None) -> Self:
        typed, number = _TYPES.get(kind.name, int), NUMBER_FORMATS.get(kind)
        is_a_number = number is not None and element is None and bit is None
        to_write = write_item(variable, kind, element, typed(0))[: -number.size] if number else b""
        return cls(variable, kind, element, bit, typed, number, is_a_number, read_item(variable), to_write)

    @property
    def word(self) -> "Slot":
        return replace(self, bit=None, is_a_number=self.element is None)


def facts_of_part(node: Node, whole: NodeFacts) -> NodeFacts:
    """An element or a bit is a single value like any other."""
    facts = whole
    if node.element is not None and not facts.cause:
        facts = _of_element(node.element, facts)
    if node.bit is not None and not facts.cause:
        facts = _of_bit(node.bit, facts)
    return facts


def _of_element(index: int, array: NodeFacts) -> NodeFacts:
    if array.scalar:
        return NodeFacts("does not exist, as that node is no array", "Remove index.")
    if len(array.shape) > 1:
        return NodeFacts(f"is in an array of {len(array.shape)} dimensions", "Name an array that has one.")
    if array.shape and (length := array.shape[0]) is not None and index >= length:
        remedy = f"The first index is 0, and the last is {length - 1}." if length else "Fill it on the server."
        return NodeFacts(f"is past the end of the array, which has {length} elements", remedy)
    return array._replace(scalar=True, shape=())


def _of_bit(bit: int, word: NodeFacts) -> NodeFacts:
    if not word.scalar:
        return NodeFacts("does not exist, as that node is an array", "Give index too, for a bit of one element.")
    if not (width := WIDTHS.get(word.data_type)):
        return NodeFacts(f"does not exist, as that node is of type {word.data_type}", "Only an integer has bits.")
    if bit >= width:
        cause = f"is past the end of the {word.data_type}, which has {width} bits"
        return NodeFacts(cause, f"The lowest bit is 0, and the highest is {width - 1}.")
    return word._replace(data_type="Boolean", unit=None, names=())


def reading(result: Result, slot: Slot, poll: Poll) -> Raw:
    """`result` is of the whole variable."""
    if slot.is_a_number and not isinstance(result, ua.DataValue):
        return float(result)
    value = held(result, slot, poll)
    if slot.bit is not None and not isinstance(value, str):
        return float(value >> slot.bit & 1) if type(value) is int else WRONG_TYPE
    return float(value) if isinstance(value, int) else value


def held(result: Result, slot: Slot, poll: Poll) -> Raw:
    """The variable's or the element's value. An integer stays one, since a float cannot hold all bits of a long one."""
    if not isinstance(result, ua.DataValue):
        return result if slot.number and slot.element is None else WRONG_TYPE
    status, variant = result.StatusCode, result.Value
    if status is not None and status.value and (doubt := _doubt(status, poll)):
        return doubt
    if variant is None:
        return WRONG_TYPE
    value, number = variant.Value, variant.VariantType in NUMBER_FORMATS
    if slot.element is not None:
        if not isinstance(value, list | bytes):
            return WRONG_TYPE
        if slot.element >= len(value):
            return _NO_ELEMENT
        # A server may send an array of Byte as a ByteString.
        value, number = value[slot.element], number or isinstance(value, bytes)
    if slot.number:
        return value if number and type(value) in _NUMBERS else WRONG_TYPE
    return Text(text_of(value)) if variant.VariantType is slot.kind and not isinstance(value, list) else WRONG_TYPE


def text_of(value: str | ua.LocalizedText | None) -> str:
    """Without the NULs with which a controller pads a text of fixed length."""
    text = value.Text if isinstance(value, ua.LocalizedText) else value
    return printable((text or "")[:MAX_TEXT].rstrip("\0"))[:MAX_TEXT]


def holds(result: Result, slot: Slot, value: float | str) -> bool:
    if isinstance(value, str):
        return reading(result, slot, Poll.ANY_GOOD) == Text(text_of(value))
    if slot.kind is ua.VariantType.Float:
        (value,) = struct.unpack("f", struct.pack("f", value))
    return reading(result, slot, Poll.ANY_GOOD) == value


def refusal(slot: Slot, value: float | str) -> str:
    """The status for a value that the type cannot hold. No server converts, and every server takes NaN."""
    if isinstance(value, str):
        return WRONG_TYPE if slot.number else ""
    if not slot.number:
        return WRONG_TYPE
    if not math.isfinite(value) or (typed := slot.typed(value) if slot.bit is None else bool(value)) != value:
        return "BadOutOfRange"
    try:
        slot.number.pack(typed)
    except (struct.error, OverflowError):
        return "BadOutOfRange"
    return ""


def with_bits(word: int, kind: ua.VariantType, bits: dict[int, bool]) -> int:
    """In two's complement where the type is signed: setting the highest bit makes the word negative."""
    for bit, on in bits.items():
        word = word | 1 << bit if on else word & ~(1 << bit)
    span = 1 << WIDTHS[kind.name]
    signed = kind.name.startswith(("Int", "SByte"))
    return (word + span // 2) % span - span // 2 if signed else word % span


def write_request(slot: Slot, value: float | str) -> bytes:
    if slot.number:
        return slot.to_write + slot.number.pack(slot.typed(value))
    return write_item(slot.variable, slot.kind, slot.element, slot.typed(value))


def _doubt(status: ua.StatusCode, poll: Poll) -> str:
    """The name of a status under which the value cannot be used. Not every Good one means a live reading."""
    code, live = status.value & _CODE, poll is Poll.LIVE
    if code & NOT_GOOD or code == StatusCodes.GoodNoData or (live and code == StatusCodes.GoodLocalOverride):
        return status_name(status)
    return "GoodConstant" if live and status.value & _INFO_AND_LIMIT == _CONSTANT else ""
