"""The `Plant` port, over a simulated network and a pair of servers."""

from dataclasses import dataclass

from plantgate.core.records import Text
from plantgate.runtime.ports import LinkError, NodeFacts, Staged


@dataclass(eq=False)
class _Session:
    server: int
    nodes: list
    reset: bool = False
    dark: bool = False  # nothing passes, and neither end is told
    void: bool = False  # the server has ended it, and drops what still arrives


class Network:
    """It outlives a gateway. Faults set its attributes."""

    def __init__(self, timeline, dcs, chance):
        self.timeline, self.dcs, self.chance = timeline, dcs, chance
        self.server, self.sessions, self.waiting = 0, [], {}
        self.down_until = self.dark_until = self.slow_until = 0.0
        self.next_request_late_s = self.next_reply_late_s = 0.0
        self.cut_next_write = False

    def reset(self):
        for session in self.sessions:
            session.reset = True
        for fail in list(self.waiting.values()):
            fail("the connection was reset")

    def stop_listening(self, for_s):
        self.down_until = max(self.down_until, self.timeline.now + for_s)
        for session in self.sessions:
            session.void = True
        self.reset()

    def black_hole(self, for_s):
        self.dark_until = max(self.dark_until, self.timeline.now + for_s)
        for session in self.sessions:
            session.dark = True

    def fail_over(self):
        """Nothing ends the session on the old server, so a write that is on its way there can still land."""
        self.server = 1 - self.server
        self.reset()

    def open(self, nodes):
        for earlier in self.sessions:
            earlier.void = earlier.void or earlier.server == self.server
        self.sessions = [*(earlier for earlier in self.sessions if not earlier.void), _Session(self.server, nodes)]
        return self.sessions[-1]

    def delay_s(self):
        return self.chance.uniform(0.001, 0.5 if self.timeline.now < self.slow_until else 0.01)


class SimulatedPlant:
    def __init__(self, network, process, timeout_s, max_writes):
        self._network, self._process, self._timeline, self._dcs = network, process, network.timeline, network.dcs
        self._timeout_s, self.max_writes, self._session = timeout_s, max_writes, None

    def set_timeout(self, timeout_s):
        self._timeout_s = timeout_s

    async def connect(self, nodes, polled=None):
        network, self._session = self._network, None
        hello = _Session(network.server, [], self._timeline.now < network.down_until)
        hello.dark = self._timeline.now < network.dark_until
        await self._ask(hello, "connect", lambda: None)
        if self._timeline.now < network.down_until:
            raise LinkError("the connection was refused")
        session = network.open(_names(nodes))
        session.dark = self._timeline.now < network.dark_until
        facts = await self._ask(session, "connect", lambda: self._facts(session.nodes))
        self._session = session
        return facts

    async def describe(self, places):
        session = self._session
        return await self._ask(session, "describe", lambda: self._facts([session.nodes[place] for place in places]))

    async def stage(self, nodes, polled):
        session, names = self._session, _names(nodes)

        def adopt():
            if session is self._session:
                session.nodes = names
            return session is self._session

        return Staged(await self._ask(session, "stage", lambda: self._facts(names)), adopt)

    async def read(self, noted_as="read"):
        session = self._session
        true_at, values, following = await self._ask(session, "read", self._dcs.shown)
        self._timeline.note(noted_as, None, true_at, values, following)
        return [values[name].get(tag, "BadNotReadable") for name, tag in session.nodes]

    async def read_one(self, place):
        session = self._session
        _, values, _ = await self._ask(session, "read", self._dcs.shown)
        name, tag = session.nodes[place]
        return values[name].get(tag, "BadNotReadable")

    async def write(self, values):
        session, network = self._session, self._network
        if not (session and self._process.alive):
            raise LinkError("the plant is not connected")
        writes, meant = [(*session.nodes[place], value) for place, value in values], {}
        for name, tag, value in writes:
            setpoints, others = meant.setdefault(name, ([], []))
            if tag.startswith("Remote"):
                setpoints.append(value)
            else:
                others.append(self._dcs.kind.meaning(tag, value))
        for name, (setpoints, others) in meant.items():
            self._timeline.note("sent", name, tuple(setpoints), tuple(others))
        if any(setpoints for setpoints, _ in meant.values()):
            self._timeline.reach("move")

        def serve():
            if session is not network.sessions[-1]:
                self._timeline.note("landed_late")
            if not network.cut_next_write:
                return self._dcs.write(writes)
            network.cut_next_write = False
            self._dcs.write(writes[: network.chance.randrange(len(writes) + 1)])
            return network.reset()

        statuses = await self._ask(session, "write", serve)
        if not any(statuses):
            for name, (_, others) in meant.items():
                if {"release", "set back"} & set(others):
                    self._timeline.note("release_heard", name)
        return statuses

    async def landed(self, values, within_s):
        readings = await self.read("looked_again")
        return [readings[place] == (Text(value) if isinstance(value, str) else value) for place, value in values]

    async def close(self):
        self._session = None

    def _facts(self, names):
        types = ["Int16" if name == "DCS" else self._dcs.kind.data_type(tag) for name, tag in names]
        return [NodeFacts(data_type=data_type, writable=True) for data_type in types]

    async def _ask(self, session, moment, serve):
        """One request. As over OPC UA, an answer that is met after its deadline counts for nothing."""
        network, process, timeline = self._network, self._process, self._timeline
        if not (session and process.alive):
            raise LinkError("the plant is not connected")
        reply, deadline = process.create_future(), timeline.now + self._timeout_s

        def hear(failure, result=None):
            if not reply.done():
                reply.set_result((failure or ("no answer in time" if timeline.now > deadline else ""), result))
                timeline.reach("answer")

        def arrive():
            if not (session.dark or session.void):
                late_s, network.next_reply_late_s = network.next_reply_late_s, 0.0
                timeline.after(network.delay_s() + late_s, come_back, serve())

        def come_back(result):
            if not (session.dark or session.reset):
                process.call_soon(hear, "", result)

        if session.reset:
            process.call_later(network.delay_s(), hear, "the connection was reset")
        else:
            network.waiting[reply] = lambda failure: process.call_soon(hear, failure)
            timeline.reach(moment)
            late_s, network.next_request_late_s = network.next_request_late_s, 0.0
            timeline.after(network.delay_s() + late_s, arrive)
        timer = process.call_at(deadline, hear, "no answer in time")
        try:
            failure, result = await reply
        finally:
            timer.cancel()
            network.waiting.pop(reply, None)
        if failure:
            session.reset = True
            self._session = None if session is self._session else self._session
            raise LinkError(failure)
        return result


def _names(nodes):
    return [tuple(node.name.split(".")) for node in nodes]
