"""The only path from a decision to the plant, and the last check on it."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from plantgate.config.handshake import HEARTBEAT_WRAP
from plantgate.config.nodes import Node
from plantgate.core.authority.handshake import hand_back_now
from plantgate.core.authority.watchdog import is_live
from plantgate.core.records import Phase, Scan, Written
from plantgate.runtime.link import Link
from plantgate.runtime.loop import Loop, Step
from plantgate.runtime.ports import ACCEPTED, Clock
from plantgate.runtime.wiring import Write

Parcel = tuple[Step, list[Write]]


class Writer:
    """Serves one scan, and only on the connection that the scan read from."""

    def __init__(self, link: Link, clock: Clock, nodes: Sequence[Node]) -> None:
        self._link, self._clock, self._nodes = link, clock, nodes
        self._connection = 0 if link.failure else link.connects
        self._accepted: set[int] = set()  # the places of writes that the server took without saying that they landed

    def _tag(self, at: int) -> Node:
        """Operators read this, and know a tag without its namespace."""
        return self._nodes[at]._replace(namespace=None)

    async def write(self, steps: Sequence[Step]) -> None:
        """Send the steps' writes, and note on each what became of them.

        A server may carry out one request in any order, and only in part. So a commit tag and each step of a handshake
        follow in requests of their own, once all before them is known to have landed.
        """
        writing = [(step, writes) for step in steps if (writes := step.outcome.decision.writes)]
        if shaking := [(step, writes) for step, writes in writing if writes.steps]:
            await self._look_again([step for step, _ in shaking if _rests_on_readings(step)])
        parcels = [
            (step, values)
            for step, writes in writing
            if not step.written and (values := step.loop.wiring.raw_writes(step.loop.setup, writes))
        ]
        await self._send(parcels)
        commits: list[Parcel] = [
            (step, [(commit, float(step.outcome.state.handshake.heartbeat.count % HEARTBEAT_WRAP))])
            for step, _ in parcels
            if (commit := step.loop.wiring.commit) is not None and step.written is Written.OK and _moves(step)
        ]
        await self._follow(await self._with_setpoints_landed(commits, parcels) if self._accepted else commits)
        for turn in range(max((len(writes.steps) for _, writes in shaking), default=0)):
            await self._follow(
                [
                    (step, [step.loop.wiring.raw_step(writes.steps[turn])])
                    for step, writes in shaking
                    if turn < len(writes.steps) and step.written in (None, Written.OK)
                ]
            )

    async def abandon(self, loops: Sequence[Loop]) -> None:
        """Hand back with no decision, for a scan task that has failed."""
        held = [loop for loop in loops if loop.state.phase is not Phase.IDLE and not loop.breaches]
        if not held or (readings := await self._link.read()) is None:
            return
        now, queues = self._clock.now(), []
        for loop in held:
            scan = Scan(now, 0, *loop.wiring.sense(readings, {}))
            if writes := hand_back_now(loop.setup, loop.state.handshake, scan):
                queues.append([loop.wiring.raw_step(place) for place in writes.steps])
        for values in zip_longest(*queues):
            await self._link.write([value for value in values if value])

    async def _look_again(self, steps: Sequence[Step]) -> None:
        """OPC UA cannot write on a condition. The next best is to have looked just before."""
        grounds = [(step, value) for step in steps for value in step.loop.wiring.grounds_for_release(step.scan)]
        if grounds and not self._link.failure:
            standing = await self._link.landed([value for _, value in grounds], 0)
            for (step, _), stands in zip(grounds, standing, strict=True):
                if not stands:
                    step.written, step.write_detail = Written.WITHHELD, "the DCS's mode had changed since it was read"

    async def _follow(self, parcels: list[Parcel]) -> None:
        begun = [step for step, _ in parcels if step.written]
        await self._send(parcels)
        for step in begun:
            if step.written in (Written.WITHHELD, Written.LATE):
                step.written = Written.UNCOMMITTED

    async def _with_setpoints_landed(self, commits: list[Parcel], parcels: list[Parcel]) -> list[Parcel]:
        """Those commits whose setpoints the nodes are seen to hold."""
        due = {id(step) for step, _ in commits}
        doubts = [
            (step, value)
            for step, values in parcels
            if id(step) in due
            for value in values[: len(step.loop.setup.outputs)]
            if value[0] in self._accepted
        ]
        if doubts:
            within_s = min(step.loop.setup.watchdog_s for step, _ in doubts) / 10
            landed = await self._link.landed([value for _, value in doubts], within_s)
            for (step, (at, _)), there in zip(doubts, landed, strict=True):
                if not there:
                    step.written, step.write_detail = Written.UNCOMMITTED, f"{self._tag(at)} did not take its value"
        return [commit for commit in commits if commit[0].written is Written.OK]

    async def _send(self, parcels: list[Parcel]) -> None:
        for request in _requests(parcels, self._link.plant.max_writes) if parcels else ():
            now = self._clock.now()
            cleared = [(step, values) for step, values in request if self._last_check(step, now)]
            if not cleared:
                continue
            sent = dict([value for _, values in cleared for value in values])  # loops may share a heartbeat
            statuses = await self._link.write(list(sent.items()))
            if statuses is None:
                for step, _ in cleared:
                    step.written, step.write_detail = Written.UNKNOWN, self._link.failure
                continue
            if any(statuses):
                self._accepted.update(at for at, status in zip(sent, statuses, strict=True) if status in ACCEPTED)
                statuses = ["" if status in ACCEPTED else status for status in statuses]
            if not any(statuses):
                for step, _ in cleared:
                    step.written = Written.OK
                continue
            refusals = dict(zip(sent, statuses, strict=True))
            for step, values in cleared:
                refused = [f"{self._tag(at)} ({status})" for at, _ in values if (status := refusals[at])]
                step.written, step.write_detail = Written.REFUSED if refused else Written.OK, ", ".join(refused)

    def _last_check(self, step: Step, now: float) -> bool:
        """Made as late as can be: the request is handed to the link in the same turn of the event loop."""
        loop, age_s = step.loop, now - step.scan.now
        if self._link.failure or self._link.connects != self._connection or loop.breaches:
            step.written, step.write_detail = Written.WITHHELD, "the link is down or unchecked"
        elif hands_back(step) and is_live(loop.setup, step.outcome.state.handshake.heartbeat, now):
            return True  # any reading that it rests on was just repeated, and the watchdog is still the gateway's
        elif age_s > loop.setup.watchdog_s / 2:
            step.written, step.write_detail = Written.LATE, f"its readings were {age_s:.2f} s old"
        elif _has_lapsed(step, now):
            step.written, step.write_detail = Written.LATE, "the DCS's watchdog ran out first"
        elif loop.inhibited(step.outcome.state.mode) and not hands_back(step):
            step.written, step.write_detail = Written.WITHHELD, "the mode was lowered first"
        else:
            return True
        return False


def hands_back(step: Step) -> bool:
    writes = step.outcome.decision.writes
    return writes is not None and writes.request is False


def _rests_on_readings(step: Step) -> bool:
    """Whether it hands back with more than the clearing of the gateway's own flags."""
    spec, writes = step.loop.setup.spec.handshake, step.outcome.decision.writes
    if not (spec and writes and writes.request is False):
        return False
    return not {len(spec.engage) + tag.release_at for tag in spec.mode_tags if tag.is_flag}.issuperset(writes.steps)


def _has_lapsed(step: Step, now: float) -> bool:
    """A heartbeat after a shed could bring back a block that returns to remote by itself."""
    setup, handshake = step.loop.setup, step.outcome.state.handshake
    engaged = handshake.phase is Phase.ENGAGED and setup.spec.handshake is not None
    return engaged and now - handshake.heartbeat.landed_at >= setup.watchdog_s


def _moves(step: Step) -> bool:
    writes = step.outcome.decision.writes
    return writes is not None and writes.setpoints is not None


def _requests(parcels: list[Parcel], max_writes: int) -> Iterator[list[Parcel]]:
    """As few requests as the server allows, each of whole loops, so that each loop gets a fresh last check."""
    request: list[Parcel] = []
    size = 0
    for parcel in parcels:
        if request and size + len(parcel[1]) > max_writes:
            yield request
            request, size = [], 0
        request.append(parcel)
        size += len(parcel[1])
    yield request
