"""What a server says of its variables: type, shape, access and unit, asked in a few large batches."""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

from base64 import b64decode, b64encode
from collections.abc import Container, Sequence
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds

from plantgate.config.nodes import Node
from plantgate.opcua.channel import RequestRefusedError
from plantgate.opcua.session import PlantSession, attribute, good_value, status_name
from plantgate.opcua.values import WIDTHS, text_of
from plantgate.runtime.ports import NodeFacts
from plantgate.text import printable

MAX_TYPE_DEPTH = 16
MAX_DIMENSIONS = 8

Names = tuple[tuple[int, str], ...]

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
_NAME_LISTS = ("EnumStrings", "EnumValues")  # properties of an enumeration's type, or of a multi-state variable
_FULL_ARRAY_ONLY = int(ua.AccessLevelExType.WriteFullArrayOnly)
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


class _DataType(NamedTuple):
    built_in: str
    names: Names = ()


async def describe(
    session: PlantSession, nodes: Sequence[ua.NodeId], measure: Container[ua.NodeId] = ()
) -> list[NodeFacts]:
    """An array can be large, so it is fetched only if it is among those to `measure`."""
    results = await session.read([attribute(node, which) for node in nodes for which in _ATTRIBUTES])
    rows = [results[at : at + len(_ATTRIBUTES)] for at in range(0, len(results), len(_ATTRIBUTES))]
    declared = {kind for row in rows if isinstance(kind := good_value(row[0]), ua.NodeId)}
    types = {kind: await _data_type(session, kind) for kind in declared}
    facts = [_from_attributes(row, types) for row in rows]

    usable = [at for at, fact in enumerate(facts) if not fact.cause]
    vague = [at for at in usable if facts[at].data_type == _ANY_TYPE or good_value(rows[at][1]) in _ANY_RANK]
    for at, result in zip(vague, await session.read([attribute(nodes[at]) for at in vague]), strict=True):
        facts[at] = _from_value(facts[at], result.Value or ua.Variant())
    arrays = {at: _array_reads(nodes[at], measure=nodes[at] in measure) for at in usable if not facts[at].scalar}
    answers = map(good_value, await session.read([item for items in arrays.values() for item in items]))
    for at, items in arrays.items():
        facts[at] = _of_array(facts[at], *islice(answers, len(items)))

    analog = [at for at in usable if facts[at].data_type != "Boolean"]
    for at, unit in zip(
        analog, await _property(session, [nodes[at] for at in analog], "EngineeringUnits"), strict=True
    ):
        if isinstance(unit, ua.EUInformation):
            facts[at] = facts[at]._replace(unit=printable((unit.DisplayName.Text or "").strip()) or None)
    whole = [at for at in usable if facts[at].data_type in WIDTHS and not facts[at].names]
    for at, names in zip(whole, await _names(session, [nodes[at] for at in whole]), strict=True):
        facts[at] = facts[at]._replace(names=names)
    return facts


def _from_attributes(row: Sequence[ua.DataValue], types: dict[ua.NodeId, _DataType]) -> NodeFacts:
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
        data_type=types[kind].built_in,
        names=types[kind].names,
        shape=(None,) * min(rank, MAX_DIMENSIONS) if isinstance(rank, int) else (),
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


def _array_reads(node: ua.NodeId, *, measure: bool) -> list[ua.ReadValueId]:
    stated = [attribute(node, AttributeIds.ArrayDimensions), attribute(node, AttributeIds.AccessLevelEx)]
    first = ua.ReadValueId(NodeId=node, AttributeId=AttributeIds.Value, IndexRange="0")
    return [*stated, attribute(node), first] if measure else stated


def _of_array(facts: NodeFacts, stated: Any, access: Any, whole: Any = None, first: Any = None) -> NodeFacts:
    """The stated length is only the most that it may have. A server that ignores an IndexRange gives itself away."""
    shape = tuple(length or None for length in stated) if isinstance(stated, list) and stated else facts.shape
    if isinstance(whole, list | bytes) and len(shape) < 2:
        shape = (len(whole), len(whole[0])) if whole and isinstance(whole[0], list) else (len(whole),)
    ignores_range = isinstance(first, list | bytes) and len(first) > 1
    only_whole = ignores_range or (isinstance(access, int) and bool(access & _FULL_ARRAY_ONLY))
    return facts._replace(shape=shape, only_whole=only_whole)


async def _data_type(session: PlantSession, kind: ua.NodeId) -> _DataType:
    """Controllers have types of their own, such as a WORD that derives from UInt16."""
    lineage: list[ua.NodeId] = []
    while kind not in _BUILT_IN and len(lineage) < MAX_TYPE_DEPTH:
        lineage.append(kind)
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
    names = await _enumerated(session, lineage) if kind == ua.NodeId(ObjectIds.Enumeration) else ()
    return _DataType(_BUILT_IN.get(kind, _ANY_TYPE), names)


async def _enumerated(session: PlantSession, lineage: Sequence[ua.NodeId]) -> Names:
    """A type gives its names in a property, or only in its definition."""
    if names := next(filter(None, await _names(session, lineage)), ()):
        return names
    results = await session.read([attribute(kind, AttributeIds.DataTypeDefinition) for kind in lineage])
    fields = (each.Fields or () for each in map(good_value, results) if isinstance(each, ua.EnumDefinition))
    named = [(int(field.Value), text_of(field.Name) or text_of(field.DisplayName)) for field in next(fields, ())]
    return tuple((number, name) for number, name in named if name)


async def _names(session: PlantSession, nodes: Sequence[ua.NodeId]) -> list[Names]:
    lists = [await _property(session, nodes, name) for name in _NAME_LISTS]
    return [tuple(_numbered(by_place) or _numbered(by_value)) for by_place, by_value in zip(*lists, strict=True)]


def _numbered(items: Any) -> list[tuple[int, str]]:
    pairs = [
        (int(item.Value), item.DisplayName) if isinstance(item, ua.EnumValueType) else (place, item)
        for place, item in enumerate(items if isinstance(items, list) else ())
    ]
    return [(n, text) for n, name in pairs if isinstance(name, str | ua.LocalizedText) and (text := text_of(name))]


async def _property(session: PlantSession, nodes: Sequence[ua.NodeId], name: str) -> list[Any]:
    """Its value for each node, or None where the node has no such property."""
    step = ua.RelativePathElement(
        ReferenceTypeId=ua.NodeId(ObjectIds.HasProperty),
        IsInverse=False,
        IncludeSubtypes=True,
        TargetName=ua.QualifiedName(name, 0),
    )
    paths = [ua.BrowsePath(StartingNode=node, RelativePath=ua.RelativePath(Elements=[step])) for node in nodes]
    try:
        results = await session.translate(paths)
    except RequestRefusedError as error:
        if error.status in ("BadServiceUnsupported", "BadNotImplemented", "BadNotSupported"):
            return [None] * len(nodes)
        raise
    found = {at: attribute(plain(result.Targets[0].TargetId)) for at, result in enumerate(results) if result.Targets}
    values = dict(zip(found, map(good_value, await session.read(list(found.values()))), strict=True))
    return [values.get(at) for at in range(len(nodes))]


def plain(node: ua.NodeId) -> ua.NodeId:
    """Answers hold expanded ids, and requests take plain ones."""
    return ua.NodeId(node.Identifier, node.NamespaceIndex)
