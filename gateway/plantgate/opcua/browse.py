"""Walk a server's address space, within bounds, and say what each variable is."""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds

from plantgate.config.nodes import Node
from plantgate.opcua.describe import describe, from_node_id, namespace_index, plain, to_node_id
from plantgate.opcua.session import PlantSession, attribute, status_name
from plantgate.opcua.values import text_of
from plantgate.runtime.ports import TEXTS, LinkError, NodeFacts

MAX_DEPTH = 32
MAX_PAGES = 1000  # of one node's children, for a server whose continuation points never end
NODES_PER_REQUEST = 20
ELEMENTS_SHOWN = 3

_BULKY = ("", "ExtensionObject", "ByteString", "XmlElement")  # types whose value is not fetched
_OBJECTS = ua.NodeId(ObjectIds.ObjectsFolder)
_HAS_PROPERTY = ua.NodeId(ObjectIds.HasProperty)


@dataclass(eq=False)
class Branch:
    name: str
    node_id: ua.NodeId
    node: Node
    is_variable: bool
    path: str = ""  # the names from the top, joined by dots
    children: list["Branch"] = field(default_factory=list)
    facts: NodeFacts | None = None
    value: str = ""

    def descend(self, depth: int = 0) -> Iterator[tuple[int, "Branch"]]:
        yield depth, self
        for child in self.children:
            yield from child.descend(depth + 1)


@dataclass
class Tree:
    top: Branch
    complete: bool = True
    unlisted: int = 0  # nodes whose children the server would not give


async def browse(session: PlantSession, start: Node | None, find: str, max_nodes: int) -> Tree:
    """Each node appears once, at its shallowest place. `find` keeps those whose path or id holds that text."""
    namespaces = await session.namespaces()
    tree = Tree(await _top(session, start, namespaces))
    await _TreeWalk(session, namespaces, tree, max_nodes).run()
    _keep_matches(tree.top, find.casefold())
    variables = [branch for _, branch in tree.top.descend() if branch.is_variable]
    for branch, facts in zip(variables, await describe(session, [b.node_id for b in variables]), strict=True):
        branch.facts = facts
    shown = [(b, b.facts) for b in variables if b.facts and len(b.facts.shape) < 2 and b.facts.data_type not in _BULKY]
    results = await session.read([_first_values(branch.node_id, facts) for branch, facts in shown])
    for (branch, facts), result in zip(shown, results, strict=True):
        branch.value = _shown(result, facts)
    return tree


async def _top(session: PlantSession, start: Node | None, namespaces: list[str]) -> Branch:
    if start is None:
        return Branch("Objects", _OBJECTS, from_node_id(_OBJECTS, namespaces), is_variable=False)
    index = namespace_index(start.namespace, namespaces)
    if index is not None:
        node_id = to_node_id(start, index)
        (result,) = await session.read([attribute(node_id, AttributeIds.NodeClass)])
        if node_class := result.to_python():
            return Branch(start.name, node_id, from_node_id(node_id, namespaces), node_class == ua.NodeClass.Variable)
    raise LinkError(f"the server has no node {start}", "Give its whole id, with nsu= or ns=, as browse shows it.")


class _TreeWalk:
    """Breadth first, so that the bound leaves out depth, and not whole branches."""

    def __init__(self, session: PlantSession, namespaces: list[str], tree: Tree, max_nodes: int) -> None:
        self._session, self._namespaces, self._tree, self._max_nodes = session, namespaces, tree, max_nodes
        self._seen = {tree.top.node_id}

    async def run(self) -> None:
        level = [self._tree.top]
        # One request at a time: a server may drop the continuation points of an earlier one.
        step = min(NODES_PER_REQUEST, self._session.limits["browse"])
        for _ in range(MAX_DEPTH):
            for at in range(0, len(level), step):
                await self._expand(level[at : at + step])
                if not self._tree.complete:
                    return
            level = [child for parent in level for child in parent.children]
        self._tree.complete = not level

    async def _expand(self, parents: list[Branch]) -> None:
        results = await self._session.browse([_children_of(parent) for parent in parents])
        again = []
        for parent, result in zip(parents, results, strict=True):
            if status_name(result.StatusCode) == "BadNoContinuationPoints" and len(parents) > 1:
                again.append(parent)
            elif self._tree.complete:
                await self._follow(parent, result)
        for parent in again:
            if self._tree.complete:
                await self._expand([parent])

    async def _follow(self, parent: Branch, result: ua.BrowseResult) -> None:
        for _ in range(MAX_PAGES):
            self._tree.unlisted += not result.StatusCode.is_good()
            for reference in result.References or ():
                self._adopt(parent, reference)
            if not (result.ContinuationPoint and self._tree.complete):
                return
            if not (more := await self._session.browse_next(result.ContinuationPoint)):
                break
            result = more[0]
        self._tree.complete = False

    def _adopt(self, parent: Branch, reference: ua.ReferenceDescription) -> None:
        node_id = plain(reference.NodeId)
        # The standard's own: the Server object, and properties such as EURange. And nodes on other servers.
        standard = reference.BrowseName.NamespaceIndex == 0 and reference.ReferenceTypeId == _HAS_PROPERTY
        standard = standard or (parent.node_id == _OBJECTS and node_id.NamespaceIndex == 0)
        if standard or reference.NodeId.ServerIndex or node_id in self._seen:
            return
        if len(self._seen) > self._max_nodes:
            self._tree.complete = False
            return
        self._seen.add(node_id)
        name = reference.DisplayName.Text or reference.BrowseName.Name or str(node_id.Identifier)
        node, is_variable = from_node_id(node_id, self._namespaces), reference.NodeClass == ua.NodeClass.Variable
        parent.children.append(Branch(name, node_id, node, is_variable, f"{parent.path}.{name}".lstrip(".")))


def _children_of(parent: Branch) -> ua.BrowseDescription:
    return ua.BrowseDescription(
        NodeId=parent.node_id,
        BrowseDirection=ua.BrowseDirection.Forward,
        ReferenceTypeId=ua.NodeId(ObjectIds.HierarchicalReferences),
        IncludeSubtypes=True,
        NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
        ResultMask=ua.BrowseResultMask.All,
    )


def _keep_matches(branch: Branch, find: str) -> bool:
    branch.children = [child for child in branch.children if _keep_matches(child, find)]
    return bool(branch.children) or find in branch.path.casefold() or find in branch.node.name.casefold()


def _first_values(node_id: ua.NodeId, facts: NodeFacts) -> ua.ReadValueId:
    """One more than are shown, to see whether there are more."""
    some = None if facts.scalar else f"0:{ELEMENTS_SHOWN}"
    return ua.ReadValueId(NodeId=node_id, AttributeId=AttributeIds.Value, IndexRange=some)


def _shown(result: ua.DataValue, facts: NodeFacts) -> str:
    value, status = result.Value.Value if result.Value else None, result.StatusCode or ua.StatusCode()
    if status.is_bad():
        return status_name(status)
    if isinstance(value, list | bytes):
        more = ["..."] * (len(value) > ELEMENTS_SHOWN)
        text = f"[{', '.join([*(_spelt(item, facts) for item in value[:ELEMENTS_SHOWN]), *more])}]"
    else:
        text = _spelt(value, facts)
    return text if status_name(status) == "Good" else f"{text} ({status_name(status)})"


def _spelt(value: Any, facts: NodeFacts) -> str:
    if facts.data_type in TEXTS and isinstance(value, str | ua.LocalizedText | None):
        return f'"{text_of(value)[:32]}"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and (name := dict(facts.names).get(value)):
        return f'{value} "{name}"'
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:32]
