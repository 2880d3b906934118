"""The `Plant` port over OPC UA."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, starmap
from operator import not_
from pathlib import Path

from asyncua import ua

from plantgate.config.nodes import Node
from plantgate.config.site import PlantSpec
from plantgate.opcua.connection import Connection
from plantgate.opcua.credentials import load_login
from plantgate.opcua.describe import describe, namespace_index, to_node_id
from plantgate.opcua.encoding import Result
from plantgate.opcua.health import HEALTH_READS, MAINTENANCE, Health, UnfitError
from plantgate.opcua.namespace_pins import load_ties, save_ties, ties_path
from plantgate.opcua.session import MAX_BATCH
from plantgate.opcua.trust import command_line
from plantgate.opcua.values import KINDS, Slot, facts_of_part, reading, refusal
from plantgate.opcua.writing import SessionWriter
from plantgate.runtime.ports import (
    NODES_AT_A_TIME,
    WRONG_TYPE,
    LinkError,
    NodeFacts,
    Poll,
    Polled,
    Raw,
    ServerView,
    Staged,
)
from plantgate.text import printable
from plantgate_common.problems import ProblemError

log = logging.getLogger(__name__)

_UNKNOWN = "BadNodeIdUnknown"
_OWN_NAMESPACE = 1  # its URI is the server's own, so it differs between the halves of a pair


class _Tags:
    """The nodes as one session knows them. Only what was `described` can serve the next."""

    def __init__(self, writer: SessionWriter, nodes: Sequence[Node], polled: Polled | None) -> None:
        self.writer, self.session, self.nodes, self.polled = writer, writer.session, tuple(nodes), polled
        self.usable: dict[int, Slot] = {}
        self.only_whole: set[int] = set()
        self.polls: dict[int, Poll] = {}
        self.blank: list[Raw] = [_UNKNOWN] * len(nodes)  # what the other nodes read as
        self.reads: tuple[list[tuple[int, int, Slot, Poll]], list[bytes]] = ([], [])
        self.spelling: dict[ua.NodeId, Node] = {}
        self.uris: list[str] = []
        self.described: dict[ua.NodeId, NodeFacts] = {}  # of the nodes that were found, under these URIs

    def note(self, uris: list[str], facts: dict[ua.NodeId, NodeFacts]) -> None:
        kept = self.described if uris == self.uris else {}
        self.uris, self.described = uris, {node: fact for node, fact in (kept | facts).items() if not fact.cause}

    def use(self, place: int, variable: ua.NodeId | None, whole: NodeFacts) -> NodeFacts:
        """From now on, read and write the node at this place as the server has described its variable."""
        node = self.nodes[place]
        facts = facts_of_part(node, whole)
        if variable and facts.writable and (first := self.spelling.setdefault(variable, node.whole)) != node.whole:
            # The site file's rule against two writers of one node cannot see this.
            cause = f"is {'' if node == node.whole else 'in '}the same node as {first}"
            facts = NodeFacts(cause, "Spell its id one way throughout the site file.")
        self.usable.pop(place, None)
        self.blank[place] = _UNKNOWN if facts.cause else WRONG_TYPE
        if variable and not facts.cause and facts.scalar and whole.data_type in KINDS:
            self.usable[place] = Slot.of(variable, KINDS[whole.data_type], node.element, node.bit)
        (self.only_whole.add if facts.only_whole else self.only_whole.discard)(place)
        self.polls[place] = self.polled(place, facts) if self.polled else Poll.ANY_GOOD
        return facts

    def plan_reads(self) -> None:
        """Each variable is asked for once, however many of its parts are named. A place has its answer's number."""
        polled = [(place, slot) for place, slot in sorted(self.usable.items()) if self.polls[place] is not Poll.NEVER]
        answers: dict[bytes, int] = {}
        places = [(p, answers.setdefault(slot.to_read, len(answers)), slot, self.polls[p]) for p, slot in polled]
        self.reads = places, list(answers)

    def refusal(self, place: int, value: float | str) -> str:
        if place not in self.usable:
            return str(self.blank[place])
        return "BadWriteNotSupported" if place in self.only_whole else refusal(self.usable[place], value)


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
        self._earlier = tags = _Tags(SessionWriter(session), nodes, polled)
        try:
            with self._ending_on_failure(tags):
                self._require_fit(await session.read_values(HEALTH_READS))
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
            self._require_fit(await tags.session.read_values(HEALTH_READS))

    async def describe(self, places: Sequence[int]) -> Sequence[NodeFacts]:
        with self._ending_on_failure(self._tags) as tags:
            return await self._resolve(tags, places)

    async def stage(self, nodes: Sequence[Node], polled: Polled) -> Staged:
        with self._ending_on_failure(self._tags) as present:
            tags, old = _Tags(present.writer, nodes, polled), {present.nodes[place] for place in present.usable}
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

    async def read(self) -> Sequence[Raw]:
        with self._ending_on_failure(self._tags) as tags:
            (places, requests), readings = tags.reads, tags.blank.copy()
            results = await tags.session.read_values(requests + HEALTH_READS)
            self._require_fit(results[len(requests) :])
        for place, at, slot, poll in places:
            readings[place] = reading(results[at], slot, poll)
        return readings

    async def read_one(self, place: int) -> Raw:
        with self._ending_on_failure(self._tags) as tags:
            if not (slot := tags.usable.get(place)):
                return tags.blank[place]
            (result,) = await tags.session.read_values([slot.to_read])
        return reading(result, slot, tags.polls[place])

    async def write(self, values: Sequence[tuple[int, float | str]]) -> Sequence[str]:
        with self._ending_on_failure(self._tags) as tags:
            refusals = list(starmap(tags.refusal, values))
            sent = compress(values, map(not_, refusals))
            statuses = iter(await tags.writer.write([(tags.usable[place], value) for place, value in sent]))
        return [refused or next(statuses) for refused in refusals]

    async def landed(self, values: Sequence[tuple[int, float | str]], within_s: float) -> Sequence[bool]:
        with self._ending_on_failure(self._tags) as tags:
            until = asyncio.get_running_loop().time() + within_s
            return await tags.writer.landed([(tags.usable[place], value) for place, value in values], until)

    async def close(self) -> None:
        self._tags = self._earlier = None
        await self._link.close()

    async def drop(self) -> None:
        """Reset the connection with no goodbye, as a dying gateway does."""
        self._tags = self._earlier = None
        await self._link.drop()

    def _require_fit(self, results: Sequence[Result]) -> None:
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
        variables = list(dict.fromkeys(asked.values()))
        arrays = {node for place, node in asked.items() if nodes[place].element is not None}
        told = dict(zip(variables, await describe(tags.session, variables, arrays), strict=True))
        facts |= {place: told[node] for place, node in asked.items()}
        tags.note(uris, {ids[place]: fact for place, fact in facts.items()})

        # An index at which nothing was found is a slip of the pen, or a server that is still starting.
        found = {nodes[place].namespace for place, fact in facts.items() if not fact.cause}
        if fresh := {index: uris[index] for index in bare if index in found and index not in ties}:
            await asyncio.to_thread(save_ties, self._ties_path, ties | fresh)
        for index in bare & ties.keys():
            if tags is not self._tags and indexes[index] not in (None, index):
                log.warning("plant %s: ns=%d means %r, now at ns=%s", self._name, index, ties[index], indexes[index])

        for place, node in nodes.items():
            facts[place] = tags.use(place, ids.get(place), facts.get(place) or self._no_namespace(node, uris, ties))
        tags.plan_reads()
        return [facts[place] for place in places]

    def _no_namespace(self, node: Node, uris: Sequence[str], ties: dict[int, str]) -> NodeFacts:
        if isinstance(node.namespace, int) and node.namespace in ties:
            return NodeFacts(
                f"is tied to the namespace {printable(ties[node.namespace])}, which the server no longer has",
                f"If the index is right as it stands, run: {command_line('untie', self._site_file, self._name)}",
            )
        listed = ", ".join(f"{index} = {printable(uri)}" for index, uri in enumerate(uris[:20]) if index)
        return NodeFacts("is in a namespace that the server does not have", f"Use one of its own: {listed}.")


@contextmanager
def _file_problems_as_link_errors() -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        first = error.problems[0]
        raise LinkError(f"{first.key or first.file}: {first.cause}", first.remedy) from None
    except OSError as error:
        raise LinkError(f"{error.filename} cannot be read ({error.strerror})", "Check its permissions.") from None
