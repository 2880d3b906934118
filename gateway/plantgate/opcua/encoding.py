"""The reads and writes of every scan, in OPC UA's binary encoding (Part 6, 5.2).

asyncua encodes each node id again in each request, and makes three objects of each value. That costs more than deciding
does. So an item is encoded once, by asyncua, and a plain number is taken straight from the answer. The headers, the
security and every other kind of value stay with asyncua.
"""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from asyncua import ua
from asyncua.client.ua_session import UaSession
from asyncua.common.utils import Buffer
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import Primitives, Primitives1, nodeid_from_binary, struct_from_binary, struct_to_binary

Result = float | ua.DataValue
"""Of a read. A lone number or Boolean, whose status is Good and nothing more, stands for itself."""

NUMBER_FORMATS: dict[ua.VariantType, struct.Struct] = {
    kind: struct.Struct(getattr(Primitives1, kind.name).format)
    for kind in ua.VariantType
    if hasattr(Primitives1, kind.name)
}

_COUNT = struct.Struct("<i")
_GOOD = ua.StatusCode()
_READ = ua.FourByteNodeId(ObjectIds.ReadRequest_Encoding_DefaultBinary)
_WRITE = ua.FourByteNodeId(ObjectIds.WriteRequest_Encoding_DefaultBinary)

# The bits of a DataValue's first byte, which say what it has. Some servers send times that were not asked for.
_HAS_VALUE, _HAS_STATUS = 0x01, 0x02
_SIZES_OF_TIMES = {0x04: 8, 0x08: 8, 0x10: 2, 0x20: 2}


def _layout(has: int, number: struct.Struct) -> struct.Struct:
    """It unpacks to the number, and then the status if there is one."""
    times = sum(size for bit, size in _SIZES_OF_TIMES.items() if has & bit)
    return struct.Struct(f"<2x{number.format[-1]}{'I' if has & _HAS_STATUS else ''}{times}x")


_LAYOUTS = {  # of a DataValue that holds one number, by its first two bytes
    bytes([has, kind.value]): _layout(has, number)
    for has, (kind, number) in product(range(0x40), NUMBER_FORMATS.items())
    if has & _HAS_VALUE
}


class Encoded(bytes):
    """A field that goes out as it is."""

    pack = bytes


Primitives.Encoded = Encoded  # type: ignore[attr-defined]  # asyncua looks for a field's `pack` under its type's name


@dataclass
class _Request:
    TypeId: ua.NodeId
    RequestHeader: ua.RequestHeader
    Parameters: Encoded


def how_to_read(items: list[ua.ReadValueId]) -> ua.ReadParameters:
    # Timestamps are no test of freshness, and take as long to decode as the values.
    return ua.ReadParameters(MaxAge=0, TimestampsToReturn=ua.TimestampsToReturn.Neither, NodesToRead=items)


_HOW_TO_READ = struct_to_binary(how_to_read([]))[: -_COUNT.size]


def read_item(variable: ua.NodeId) -> bytes:
    return struct_to_binary(ua.ReadValueId(NodeId=variable, AttributeId=AttributeIds.Value))


def write_item(variable: ua.NodeId, kind: ua.VariantType, element: int | None, value: Any) -> bytes:
    """It ends with the value. An element goes by itself, under an IndexRange, so that the others stay as they are."""
    alone = element is None
    variant = ua.Variant(value if alone else [value], kind, is_array=not alone)
    # With no timestamp and no status: many controllers refuse a write that carries either.
    data, index_range = ua.DataValue(variant, None), None if alone else str(element)
    item = ua.WriteValue(NodeId=variable, AttributeId=AttributeIds.Value, IndexRange=index_range, Value=data)
    return struct_to_binary(item)


async def read(services: UaSession, items: Sequence[bytes]) -> list[Result]:
    return results_of(*await _exchange(services, _READ, _HOW_TO_READ, items))


async def write(services: UaSession, items: Sequence[bytes]) -> list[ua.StatusCode]:
    count, data = await _exchange(services, _WRITE, b"", items)
    return [ua.StatusCode(code) if code else _GOOD for code in struct.unpack_from(f"<{count}I", data)]


def results_of(count: int, data: bytes) -> list[Result]:
    """Raises if the data ends too soon."""
    results: list[Result] = []
    at = 0
    for _ in range(count):
        if layout := _LAYOUTS.get(data[at : at + 2]):
            fields = layout.unpack_from(data, at)
            if len(fields) == 1 or not fields[1]:
                results.append(fields[0])
                at += layout.size
                continue
        rest = Buffer(data, at)
        results.append(struct_from_binary(ua.DataValue, rest))
        at = rest.cur_pos
    return results


async def _exchange(services: UaSession, service: ua.NodeId, how: bytes, items: Sequence[bytes]) -> tuple[int, bytes]:
    """How many results the answer has, and the bytes from the first of them on."""
    parameters = Encoded(how + _COUNT.pack(len(items)) + b"".join(items))
    answer = await services._send_request(_Request(service, ua.RequestHeader(), parameters))
    nodeid_from_binary(answer)
    struct_from_binary(ua.ResponseHeader, answer).ServiceResult.check()
    (count,) = _COUNT.unpack(answer.read(_COUNT.size))
    return max(count, 0), bytes(answer)  # -1 is a list that is null
