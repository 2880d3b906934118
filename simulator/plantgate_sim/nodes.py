"""Tags as OPC UA nodes: how they are browsed, read and written."""

import logging
import time
from base64 import b64decode
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from asyncua import ua
from asyncua.server.internal_server import InternalServer
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes

from plantgate_sim.blocks.recipes import BLOCKS
from plantgate_sim.options import Options, SimulatorError
from plantgate_sim.rig_tag import RigTag, WriteRefusedError, as_type
from plantgate_sim.tags import CONTROL_PREFIX
from plantgate_sim.twin import Signal

WRITE_LOG_LENGTH = 100_000

_UNECE_CODES = {"kPa": b"KPA", "Hz": b"HTZ", "cm": b"CMT", "V": b"VLT"}
_UNECE_URI = "http://www.opcfoundation.org/UA/units/un/cefact"
_IDENTIFIERS: dict[str, Callable[[str], Any]] = {"s": str, "i": int, "g": UUID, "b": b64decode}
_REMOTE_SETPOINTS = tuple(f".{block.setpoint_tags[0]}" for block in BLOCKS.values())
_READ, _READ_WRITE = 0b01, 0b11

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Write:
    """A client's write as the server received it, whether or not it was taken."""

    time_s: float  # Unix time
    tag: str
    value: Any
    status: str


class WriteLog:
    """The latest writes, and a count of all of them."""

    def __init__(self) -> None:
        self.latest: deque[Write] = deque(maxlen=WRITE_LOG_LENGTH)
        self.count = 0
        self.setpoint_count = 0

    def add(self, write: Write) -> None:
        self.latest.append(write)
        self.count += 1
        self.setpoint_count += write.tag.endswith(_REMOTE_SETPOINTS)


def status_code(name: str) -> ua.StatusCode:
    return ua.StatusCode(getattr(StatusCodes, name))


class Nodes:
    """The nodes of every tag. A node is brought up to date only when it is read or watched, so idle tags are free."""

    def __init__(self, server: InternalServer, options: Options) -> None:
        self.writes = WriteLog()
        self.decoy_writes = WriteLog()
        self.watched: set[ua.NodeId] = set()
        self._server = server
        self._refuse_timestamps = options.refuse_timestamps
        self._tags: dict[ua.NodeId, RigTag] = {}
        self._shown: dict[ua.NodeId, tuple[Any, str]] = {}
        self._decoy_index: int | None = None

    def add(self, namespace_index: int, tags: Iterable[RigTag], *, decoy: bool = False) -> None:
        if decoy:
            self._decoy_index = namespace_index
        for tag in tags:
            node_id = ua.NodeId(tag.name, namespace_index)  # type: ignore[arg-type]
            self._add_tag(node_id, tag, *self._place(tag.name, namespace_index))

    def add_at(self, namespace_index: int, kind: str, identifier: str, tag: RigTag) -> None:
        """Serve a tag under an id of any kind, directly in the Objects folder."""
        node_id = ua.NodeId(_IDENTIFIERS[kind](identifier), namespace_index)  # type: ignore[arg-type]
        if node_id in self._server.aspace:
            raise SimulatorError(f"the node {node_id.to_string()} is the server's own", "Name one of the plant's.")
        self._add_tag(node_id, tag, _standard("ObjectsFolder"), identifier)

    async def refresh(self, node_ids: Iterable[ua.NodeId]) -> None:
        for node_id in node_ids:
            if (tag := self._tags.get(node_id)) is None:
                continue
            value, status = present = tag.read(), tag.status()
            if present != self._shown.get(node_id):
                self._shown[node_id] = present
                data = ua.DataValue(_variant(tag, value), status_code(status), datetime.now(UTC))  # type: ignore[arg-type]
                await self._server.write_attribute_value(node_id, data)

    def write(self, item: ua.WriteValue) -> ua.StatusCode:
        try:
            self._apply(item)
            status = "Good"
        except WriteRefusedError as refusal:
            status = str(refusal)
        self.record(item, status)
        return status_code(status)

    def record(self, item: ua.WriteValue, status: str) -> None:
        tag = self._tags.get(item.NodeId)
        value = item.Value.Value.Value if item.Value.Value else None
        write = Write(time.time(), tag.name if tag else item.NodeId.to_string(), value, status)
        if item.NodeId.NamespaceIndex == self._decoy_index:
            self.decoy_writes.add(write)
        elif write.tag.startswith(CONTROL_PREFIX):
            _log.info("%s = %.40r: %s", write.tag, value, status)
        else:
            self.writes.add(write)

    def _apply(self, item: ua.WriteValue) -> None:
        tag, data = self._tags.get(item.NodeId), item.Value
        if item.NodeId not in self._server.aspace:
            raise WriteRefusedError("BadNodeIdUnknown")
        if tag is None or not (tag.write or tag.write_element) or item.AttributeId != AttributeIds.Value:
            raise WriteRefusedError("BadNotWritable")
        stamped = data.SourceTimestamp is not None or data.ServerTimestamp is not None
        has_status = data.StatusCode is not None and not data.StatusCode.is_good()
        addressed = (item.IndexRange or "").isdecimal() if tag.write_element else not item.IndexRange
        if not addressed or has_status or (stamped and self._refuse_timestamps):
            raise WriteRefusedError("BadWriteNotSupported")
        if data.Value is None or data.Value.VariantType.name != tag.data_type:
            raise WriteRefusedError("BadTypeMismatch")
        value = data.Value.Value
        if tag.write_element and isinstance(value, list) and len(value) == 1:
            tag.write_element(int(item.IndexRange or 0), value[0])
        elif tag.write and not data.Value.is_array:
            tag.write(value)
        else:
            raise WriteRefusedError("BadTypeMismatch")

    def _add_tag(self, node_id: ua.NodeId, tag: RigTag, parent: ua.NodeId, name: str) -> None:
        self._tags[node_id] = tag
        access = _READ_WRITE if tag.write or tag.write_element else _READ
        attributes = _variable(_variant(tag, tag.read()), tag.data_type, access)
        kind = "AnalogItemType" if tag.signal else "BaseDataVariableType"
        self._add_node(node_id, parent, name, attributes, "HasComponent", kind)
        if tag.signal:
            limits = ua.Range(tag.signal.low, tag.signal.high)
            for key, value in (("EngineeringUnits", _engineering_units(tag.signal)), ("EURange", limits)):
                property_id = ua.NodeId(f"{tag.name}.{key}", node_id.NamespaceIndex)  # type: ignore[arg-type]
                attributes = _variable(ua.Variant(value), type(value).__name__, _READ)
                self._add_node(property_id, node_id, key, attributes, "HasProperty", "PropertyType")

    def _place(self, dotted: str, namespace_index: int) -> tuple[ua.NodeId, str]:
        """The dots in a tag's name give its parent and its own name. Folders are made as they are needed."""
        path, _, name = dotted.rpartition(".")
        if not path:
            return _standard("ObjectsFolder"), name
        parent = ua.NodeId(path, namespace_index)  # type: ignore[arg-type]
        if parent not in self._server.aspace:
            self._add_node(
                parent, *self._place(path, namespace_index), ua.ObjectAttributes(), "Organizes", "FolderType"
            )
        return parent, name

    def _add_node(
        self, node_id: ua.NodeId, parent: ua.NodeId, name: str, attributes: Any, reference: str, type_definition: str
    ) -> None:
        attributes.DisplayName = ua.LocalizedText(name)
        item = ua.AddNodesItem(
            ParentNodeId=parent,
            ReferenceTypeId=_standard(reference),
            RequestedNewNodeId=node_id,
            BrowseName=ua.QualifiedName(name, 0 if reference == "HasProperty" else node_id.NamespaceIndex),
            NodeClass=ua.NodeClass.Object if type_definition == "FolderType" else ua.NodeClass.Variable,
            NodeAttributes=attributes,
            TypeDefinition=_standard(type_definition),
        )
        self._server.node_mgt_service.add_nodes([item])[0].StatusCode.check()


def _standard(name: str) -> ua.NodeId:
    return ua.NodeId(getattr(ObjectIds, name))


def _variant(tag: RigTag, value: Any) -> ua.Variant:
    return ua.Variant(as_type(tag.data_type, value), ua.VariantType[tag.data_type])


def _variable(value: ua.Variant, data_type: str, access: int) -> ua.VariableAttributes:
    attributes = ua.VariableAttributes(Value=value, DataType=_standard(data_type))
    attributes.ValueRank = ua.Int32(ua.ValueRank.OneDimension if value.is_array else ua.ValueRank.Scalar)
    attributes.AccessLevel = attributes.UserAccessLevel = ua.Byte(access)
    return attributes


def _engineering_units(signal: Signal) -> ua.EUInformation:
    # OPC UA Part 8: the unit's id is its UNECE code read as a number, or -1 if it has none.
    code = _UNECE_CODES.get(signal.unit or "")
    unit_id = ua.Int32(int.from_bytes(code) if code else -1)
    text = ua.LocalizedText(signal.unit)
    return ua.EUInformation(ua.String(_UNECE_URI), unit_id, text, text)
