"""What a server says of its variables: type, shape, access and unit, asked in a few large batches."""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from uuid import UUID

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds

from plantgate.config.nodes import Node
from plantgate.opcua.channel import RequestRefusedError
from plantgate.opcua.session import PlantSession, attribute, good_value, status_name
from plantgate.runtime.ports import NodeFacts
from plantgate.text import printable

MAX_TYPE_DEPTH = 16

_ATTRIBUTES = (
    AttributeIds.DataType,
    AttributeIds.ValueRank,
    AttributeIds.AccessLevel,
    AttributeIds.UserAccessLevel,
)
_READ, _WRITE = 1, 2  # bits of an access level
_ANY_TYPE = ""  # the node declares only "a number", or less: its value tells
_BUILT_IN = {ua.NodeId(number): ua.VariantType(number).name for number in range(1, 24)} | {
    ua.NodeId(ObjectIds.BaseDataType): _ANY_TYPE,
    ua.NodeId(ObjectIds.Number): _ANY_TYPE,
    ua.NodeId(ObjectIds.Integer): _ANY_TYPE,
    ua.NodeId(ObjectIds.UInteger): _ANY_TYPE,
    ua.NodeId(ObjectIds.Enumeration): "Int32",
}
_ANY_RANK = (ua.ValueRank.Any, ua.ValueRank.ScalarOrOneDimension)
_TO_UNIT = ua.RelativePath(
    Elements=[
        ua.RelativePathElement(
            ReferenceTypeId=ua.NodeId(ObjectIds.HasProperty),
            IsInverse=False,
            IncludeSubtypes=True,
            TargetName=ua.QualifiedName("EngineeringUnits", 0),
        )
    ]
)
_FIND_IT = "Find its id with `plantgate browse`."


def namespace_index(namespace: str | int | None, uris: list[str]) -> int | None:
    """None if the server has no such namespace."""
    if isinstance(namespace, str):
        return uris.index(namespace) if namespace in uris else None
    index = namespace or 0
    return index if index < len(uris) else None


def to_node_id(node: Node, index: int) -> ua.NodeId:
    match node.kind:
        case "i":
            return ua.NodeId.numeric(int(node.name), index)
        case "g":
            return ua.NodeId.guid(UUID(node.name), index)
        case "b":
            return ua.NodeId.bytestring(b64decode(node.name), index)
    return ua.NodeId.string(node.name, index)


def from_node_id(node_id: ua.NodeId, namespaces: Sequence[str]) -> Node:
    index, name = node_id.NamespaceIndex, node_id.Identifier
    namespace = (namespaces[index] if 0 < index < len(namespaces) else None) or index
    if isinstance(name, bytes):
        return Node(namespace, "b", b64encode(name).decode())
    return Node(namespace, "i" if isinstance(name, int) else "g" if isinstance(name, UUID) else "s", str(name))


async def describe(session: PlantSession, nodes: Sequence[ua.NodeId]) -> list[NodeFacts]:
    results = await session.read([attribute(node, which) for node in nodes for which in _ATTRIBUTES])
    rows = [results[at : at + len(_ATTRIBUTES)] for at in range(0, len(results), len(_ATTRIBUTES))]
    declared = {kind for row in rows if isinstance(kind := good_value(row[0]), ua.NodeId)}
    type_names = {kind: await _built_in_type(session, kind) for kind in declared}
    facts = [_from_attributes(row, type_names) for row in rows]

    usable = [at for at, fact in enumerate(facts) if not fact.cause]
    vague = [at for at in usable if facts[at].data_type == _ANY_TYPE or good_value(rows[at][1]) in _ANY_RANK]
    for at, result in zip(vague, await session.read([attribute(nodes[at]) for at in vague]), strict=True):
        facts[at] = _from_value(facts[at], result.Value or ua.Variant())

    analog = [at for at in usable if facts[at].data_type != "Boolean"]
    for at, unit in zip(analog, await _units(session, (nodes[at] for at in analog)), strict=True):
        if unit:
            facts[at] = facts[at]._replace(unit=unit)
    return facts


def _from_attributes(row: Sequence[ua.DataValue], type_names: dict[ua.NodeId, str]) -> NodeFacts:
    kind, rank, access, user_access = map(good_value, row)
    if not isinstance(kind, ua.NodeId):
        status = status_name(row[0].StatusCode or ua.StatusCode())
        if status in ("BadNodeIdUnknown", "BadNodeIdInvalid"):
            return NodeFacts("does not exist", _FIND_IT)
        if status == "BadAttributeIdInvalid":
            return NodeFacts("is not a variable", _FIND_IT)
        return NodeFacts(f"cannot be looked at ({status})", "Check this user's rights on the server.")
    levels = [level for level in (access, user_access) if isinstance(level, int)]
    return NodeFacts(
        data_type=type_names[kind],
        scalar=rank == ua.ValueRank.Scalar or rank in _ANY_RANK,
        readable=all(level & _READ for level in levels),
        writable=bool(levels) and all(level & _WRITE for level in levels),
    )


def _from_value(facts: NodeFacts, value: ua.Variant) -> NodeFacts:
    if facts.data_type == _ANY_TYPE and value.Value is None:
        return NodeFacts("declares no type, and has no value to tell it by", "Give it a numeric type on the server.")
    return facts._replace(
        data_type=facts.data_type or value.VariantType.name, scalar=facts.scalar and not value.is_array
    )


async def _built_in_type(session: PlantSession, kind: ua.NodeId) -> str:
    """Controllers have types of their own, such as a WORD that derives from UInt16."""
    for _ in range(MAX_TYPE_DEPTH):
        if kind in _BUILT_IN:
            return _BUILT_IN[kind]
        parent = ua.BrowseDescription(
            NodeId=kind,
            BrowseDirection=ua.BrowseDirection.Inverse,
            ReferenceTypeId=ua.NodeId(ObjectIds.HasSubtype),
            ResultMask=0,
        )
        (result,) = await session.browse([parent])
        if not result.References:
            break
        kind = plain(result.References[0].NodeId)
    return _ANY_TYPE


async def _units(session: PlantSession, nodes: Iterable[ua.NodeId]) -> list[str | None]:
    paths = [ua.BrowsePath(StartingNode=node, RelativePath=_TO_UNIT) for node in nodes]
    units: list[str | None] = [None] * len(paths)
    try:
        results = await session.translate(paths)
    except RequestRefusedError as error:
        if error.status in ("BadServiceUnsupported", "BadNotImplemented", "BadNotSupported"):
            return units
        raise
    found = {at: attribute(plain(result.Targets[0].TargetId)) for at, result in enumerate(results) if result.Targets}
    for at, result in zip(found, await session.read(list(found.values())), strict=True):
        if isinstance(unit := good_value(result), ua.EUInformation):
            units[at] = printable((unit.DisplayName.Text or "").strip()) or None
    return units


def plain(node: ua.NodeId) -> ua.NodeId:
    """Answers hold expanded ids, and requests take plain ones."""
    return ua.NodeId(node.Identifier, node.NamespaceIndex)
