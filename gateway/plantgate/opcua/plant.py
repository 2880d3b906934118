"""The `Plant` port over OPC UA."""

import asyncio
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.ua_binary import pack_uatype

from plantgate.config.nodes import Node
from plantgate.config.site import PlantSpec
from plantgate.core.records import Reading
from plantgate.opcua.connection import Connection
from plantgate.opcua.credentials import load_login
from plantgate.opcua.describe import describe, namespace_index, to_node_id
from plantgate.opcua.health import HEALTH_READS, MAINTENANCE, Health, UnfitError
from plantgate.opcua.namespace_pins import load_ties, save_ties, ties_path
from plantgate.opcua.session import MAX_BATCH, PlantSession, attribute, good_value, status_name
from plantgate.opcua.trust import command_line
from plantgate.runtime.ports import ACCEPTED, NODES_AT_A_TIME, LinkError, NodeFacts, Poll, Polled, ServerView, Staged
from plantgate.text import printable
from plantgate_common.problems import ProblemError

log = logging.getLogger(__name__)

_NUMERIC = {ua.VariantType(number).name: ua.VariantType(number) for number in range(1, 12)}  # Boolean to Double
_NUMBERS = frozenset({float, int, bool})
_REAL = (ua.VariantType.Float, ua.VariantType.Double)
_NOT_GOOD = 0xC0000000  # the severity bits of a status: Good has neither, whatever its sub-code
# Part 4, 7.39: the code is the upper half. The limit bits count only where the info type is DataValue.
_CODE, _INFO_AND_LIMIT, _CONSTANT = 0xFFFF0000, 0x0F00, 0x0700
_VALUE = ua.UInt32(AttributeIds.Value)
_UNKNOWN, _NO_NUMBER = "BadNodeIdUnknown", "BadTypeMismatch"
_OWN_NAMESPACE = 1  # its URI is the server's own, so it differs between the halves of a pair
_LANDING_POLL_S = 0.02


class _Tags:
    """The nodes as one session knows them. Only what was `described` can serve the next."""

    def __init__(self, session: PlantSession, nodes: Sequence[Node], polled: Polled | None) -> None:
        self.session, self.nodes, self.polled = session, tuple(nodes), polled
        self.usable: dict[int, tuple[ua.NodeId, ua.VariantType]] = {}
        self.polls: dict[int, Poll] = {}
        self.blank: list[Reading] = [_UNKNOWN] * len(nodes)  # what the other nodes read as
        self.reads: tuple[list[int], list[ua.ReadValueId]] = ([], [])
        self.spelling: dict[ua.NodeId, Node] = {}
        self.uris: list[str] = []
        self.described: dict[ua.NodeId, NodeFacts] = {}  # of the nodes that were found, under these URIs

    def note(self, uris: list[str], facts: dict[ua.NodeId, NodeFacts]) -> None:
        kept = self.described if uris == self.uris else {}
        self.uris, self.described = uris, {node: fact for node, fact in (kept | facts).items() if not fact.cause}


class OpcUaPlant:
    """One server: the plant's `endpoint`, unless another is given."""

    def __init__(self, name: str, spec: PlantSpec, site_file: Path, state_dir: Path, endpoint: str = "") -> None:
        self.endpoint = endpoint or spec.endpoint
        self.health = Health()  # as last read
        self._failure: LinkError | None = LinkError("not connected yet")
        self._name, self._spec, self._site_file = name, spec, site_file
        self._ties_path = ties_path(state_dir, name)
        self._link = Connection(self.endpoint, spec.security, spec.timeout_s, state_dir, rehearsal=spec.rehearsal)
        self._tags: _Tags | None = None
        self._earlier: _Tags | None = None  # of the latest session, even once that has failed

    @property
    def max_writes(self) -> int:
        return self._tags.session.limits["write"] if self._tags else MAX_BATCH

    def certificate_expiry(self) -> dict[str, float]:
        """Unix times for those that are in use, once a connect has come to them."""
        return dict(self._link.expiry)

    def servers(self) -> list[ServerView]:
        answers = self._failure is None or isinstance(self._failure, UnfitError)
        level = self.health.level if answers else None
        return [ServerView(self.endpoint, self._failure is None, str(self._failure or ""), level)]

    async def connect(self, nodes: Sequence[Node], polled: Polled | None = None) -> Sequence[NodeFacts]:
        self._tags, earlier = None, self._earlier
        with self._noting_failure():
            if earlier and isinstance(self._failure, UnfitError) and self.health.level != MAINTENANCE:
                session, earlier = earlier.session, None  # wait on it, to spare the server a login at every look
            else:
                login = await asyncio.to_thread(load_login, self._name, self._spec, self._site_file)
                session = await self._link.open(login)
        self._earlier = tags = _Tags(session, nodes, polled)
        try:
            with self._ending_on_failure(tags):
                self._require_fit(await session.read(HEALTH_READS))
                facts = await self._resolve(tags, range(len(nodes)), earlier if session.follows_on else None)
        except UnfitError:
            if self.health.level == MAINTENANCE:  # which asks clients to leave
                await self.close()
            raise
        self._tags, self._failure = tags, None
        return facts

    async def check_health(self) -> None:
        """Every `read` does this too, in the same request."""
        with self._ending_on_failure(self._tags) as tags:
            self._require_fit(await tags.session.read(HEALTH_READS))

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        with self._ending_on_failure(self._tags) as tags:
            return await self._resolve(tags, places)

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        with self._ending_on_failure(self._tags) as present:
            tags, old = _Tags(present.session, nodes, polled), {present.nodes[place] for place in present.usable}
            known, new = (
                [place for place, node in enumerate(nodes) if (node in old) is is_old] for is_old in (True, False)
            )
            facts = dict(zip(known, await self._resolve(tags, known, present), strict=True))
            for some in (new[start : start + NODES_AT_A_TIME] for start in range(0, len(new), NODES_AT_A_TIME)):
                facts |= zip(some, await self._resolve(tags, some), strict=True)

        def adopt() -> bool:
            if self._tags is present:
                self._tags = self._earlier = tags
            return self._tags is tags

        return Staged([facts[place] for place in range(len(nodes))], adopt)

    def set_timeout(self, timeout_s: float) -> None:
        self._link.set_timeout(timeout_s)

    async def read(self) -> Sequence[Reading]:
        with self._ending_on_failure(self._tags) as tags:
            (places, requests), readings = tags.reads, tags.blank.copy()
            results = await tags.session.read(requests + HEALTH_READS)
            self._require_fit(results[len(requests) :])
        for place, result in zip(places, results, strict=False):
            status, variant = result.StatusCode, result.Value
            if status is not None and status.value and (doubt := _doubt(status, tags.polls[place])):
                readings[place] = doubt
            elif variant is not None and type(variant.Value) in _NUMBERS and variant.VariantType.value < 12:
                readings[place] = float(variant.Value)
            else:
                readings[place] = _NO_NUMBER
        return readings

    async def write(self, values: Sequence[tuple[int, float]]) -> Sequence[str]:
        with self._ending_on_failure(self._tags) as tags:
            outcomes, sent, requests = [""] * len(values), [], []
            for at, (place, value) in enumerate(values):
                if place not in tags.usable:
                    outcomes[at] = str(tags.blank[place])
                elif (request := _write_request(*tags.usable[place], value)) is None:
                    outcomes[at] = "BadOutOfRange"
                else:
                    sent.append(at)
                    requests.append(request)
            for at, status in zip(sent, await tags.session.write(requests), strict=True):
                if status.value & _NOT_GOOD or (status.value and status_name(status) in ACCEPTED):
                    outcomes[at] = status_name(status)
        return outcomes

    async def landed(self, values: Sequence[tuple[int, float]], within_s: float) -> Sequence[bool]:
        now = asyncio.get_running_loop().time
        deadline = now() + within_s
        while True:
            with self._ending_on_failure(self._tags) as tags:
                targets = [(*tags.usable[place], value) for place, value in values]
                results = await tags.session.read([attribute(node) for node, _, _ in targets])
            there = [_holds(result, kind, value) for result, (_, kind, value) in zip(results, targets, strict=True)]
            if all(there) or now() >= deadline:
                return there
            await asyncio.sleep(_LANDING_POLL_S)

    async def close(self) -> None:
        self._tags = self._earlier = None
        await self._link.close()

    async def drop(self) -> None:
        """Reset the connection with no goodbye, as a dying gateway does."""
        self._tags = self._earlier = None
        await self._link.drop()

    def _require_fit(self, results: Sequence[ua.DataValue]) -> None:
        self.health = Health.of(results, use_level=self._spec.use_service_level)
        self.health.require_fit()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            with _file_problems_as_link_errors():
                yield
        except LinkError as error:
            self._failure = error
            raise

    @contextmanager
    def _ending_on_failure(self, tags: _Tags | None) -> Iterator[_Tags]:
        """After any failure nothing more is sent on this session, unless it is to see whether the server is fit."""
        if tags is None:
            raise LinkError("the plant is not connected")
        try:
            with _file_problems_as_link_errors():
                yield tags
        except LinkError as error:
            if tags is self._earlier:  # or it comes late, from a session that has been replaced
                self._failure = error
                self._tags = None if isinstance(error, UnfitError) else self._tags
            if not isinstance(error, UnfitError):
                tags.session.channel.drop(error)
            raise

    async def _resolve(self, tags: _Tags, places: Sequence[int], earlier: _Tags | None = None) -> list[NodeFacts]:
        """Ask the server about these nodes, and from now on read and write them as it answered.

        What it told an `earlier` session is not asked again, unless its namespaces have changed since.
        """
        nodes = {place: tags.nodes[place] for place in places}
        uris = await tags.session.namespaces()
        bare = {node.namespace for node in nodes.values() if isinstance(node.namespace, int) and node.namespace}
        ties = await asyncio.to_thread(load_ties, self._ties_path) if bare else {}
        indexes = {namespace: namespace_index(namespace, uris) for namespace in {n.namespace for n in nodes.values()}}
        indexes |= {index: namespace_index(uri, uris) for index, uri in ties.items() if uris[index:][:1] != [uri]}
        if self._spec.standby_endpoints and _OWN_NAMESPACE in bare and indexes[_OWN_NAMESPACE] is None:
            indexes[_OWN_NAMESPACE] = namespace_index(_OWN_NAMESPACE, uris)
        ids = {p: to_node_id(n, index) for p, n in nodes.items() if (index := indexes[n.namespace]) is not None}
        known = earlier.described if earlier and earlier.uris == uris else {}
        facts = {place: known[node] for place, node in ids.items() if node in known}
        if earlier and earlier.session is not tags.session:
            facts = {place: fact._replace(remembered=True) for place, fact in facts.items()}
        asked = {place: node for place, node in ids.items() if place not in facts}
        facts |= zip(asked, await describe(tags.session, list(asked.values())), strict=True)
        tags.note(uris, {ids[place]: fact for place, fact in facts.items()})

        # An index at which nothing was found is a slip of the pen, or a server that is still starting.
        found = {nodes[place].namespace for place, fact in facts.items() if not fact.cause}
        if fresh := {index: uris[index] for index in bare if index in found and index not in ties}:
            await asyncio.to_thread(save_ties, self._ties_path, ties | fresh)
        for index in bare & ties.keys():
            if tags is not self._tags and indexes[index] not in (None, index):
                log.warning("plant %s: ns=%d means %r, now at ns=%s", self._name, index, ties[index], indexes[index])

        for place, node in nodes.items():
            fact = facts.get(place) or self._no_namespace(node, uris, ties)
            if fact.writable and (first := tags.spelling.setdefault(ids[place], node)) != node:
                # The site file's rule against two writers of one node cannot see this.
                fact = NodeFacts(f"is the same node as {first}", "Spell its id one way throughout the site file.")
            facts[place] = fact
            tags.usable.pop(place, None)
            tags.blank[place] = _UNKNOWN if fact.cause else _NO_NUMBER
            if not fact.cause and fact.scalar and fact.data_type in _NUMERIC:
                tags.usable[place] = ids[place], _NUMERIC[fact.data_type]
            tags.polls[place] = tags.polled(place, fact) if tags.polled else Poll.ANY_GOOD
        order = sorted(place for place in tags.usable if tags.polls[place] is not Poll.NEVER)
        tags.reads = order, [attribute(tags.usable[place][0]) for place in order]
        return [facts[place] for place in places]

    def _no_namespace(self, node: Node, uris: Sequence[str], ties: dict[int, str]) -> NodeFacts:
        if isinstance(node.namespace, int) and node.namespace in ties:
            return NodeFacts(
                f"is tied to the namespace {printable(ties[node.namespace])}, which the server no longer has",
                f"If the index is right as it stands, run: {command_line('untie', self._site_file, self._name)}",
            )
        listed = ", ".join(f"{index} = {printable(uri)}" for index, uri in enumerate(uris[:20]) if index)
        return NodeFacts("is in a namespace that the server does not have", f"Use one of its own: {listed}.")


def _doubt(status: ua.StatusCode, poll: Poll) -> str:
    """The name of a status under which the value cannot be used. Not every Good one means a live reading."""
    code, live = status.value & _CODE, poll is Poll.LIVE
    if code & _NOT_GOOD or code == StatusCodes.GoodNoData or (live and code == StatusCodes.GoodLocalOverride):
        return status_name(status)
    return "GoodConstant" if live and status.value & _INFO_AND_LIMIT == _CONSTANT else ""


def _write_request(node: ua.NodeId, kind: ua.VariantType, value: float) -> ua.WriteValue | None:
    """None if the type cannot hold the value. No server converts, and every server takes NaN."""
    if not math.isfinite(value):
        return None
    typed = value if kind in _REAL else bool(value) if kind is ua.VariantType.Boolean else int(value)
    try:
        pack_uatype(kind, typed)
    except (struct.error, OverflowError):
        return None
    if typed != value:
        return None
    # With no timestamp and no status: many controllers refuse a write that carries either.
    data = ua.DataValue(ua.Variant(typed, kind, is_array=False), None)
    return ua.WriteValue(NodeId=node, AttributeId=_VALUE, Value=data)


def _holds(result: ua.DataValue, kind: ua.VariantType, value: float) -> bool:
    held = good_value(result)
    if kind is ua.VariantType.Float:
        (value,) = struct.unpack("f", struct.pack("f", value))
    return bool(held == value)


@contextmanager
def _file_problems_as_link_errors() -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        first = error.problems[0]
        raise LinkError(f"{first.key or first.file}: {first.cause}", first.remedy) from None
    except OSError as error:
        raise LinkError(f"{error.filename} cannot be read ({error.strerror})", "Check its permissions.") from None
