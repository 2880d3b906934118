"""`plantgate check` against the live servers. It writes nothing to them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plantgate.config.rules import Breach
from plantgate.config.site import PlantSpec
from plantgate.core.decide import decide
from plantgate.core.records import Mode, Scan
from plantgate.core.sensing.plant_heartbeat import Pulse
from plantgate.core.state import Authority, State
from plantgate.opcua.credentials import credential_problems
from plantgate.opcua.plant import OpcUaPlant
from plantgate.runtime import checks
from plantgate.runtime.borrowing import MISFIT, Bulletin, Bulletins
from plantgate.runtime.clock_bit import watch_for_a_flip
from plantgate.runtime.gateway import LoadedSite
from plantgate.runtime.intake import Intake
from plantgate.runtime.policy_runner import make_setup
from plantgate.runtime.ports import Clock, LinkError, NodeFacts, Plant, Raw
from plantgate.runtime.wiring import LoopWiring, Wiring
from plantgate_common.problems import Problem

FIRST_VALUES_S = 5.0

# By the checks of the nodes.
_ALREADY_TOLD = ("BadNodeIdUnknown", "BadNotReadable", "BadUserAccessDenied", "BadTypeMismatch", MISFIT)
_WAITING = ("BadWaitingForInitialData", "UncertainInitialValue")
_NO_DATA = (*_WAITING, "BadNoCommunication", "BadNoData", "BadOutOfService", "BadResourceUnavailable")
_NOT_POLLED = (
    "If it turns Good while another client watches it, the server fetches only tags that a client has subscribed to: "
    "set the server to poll this one always. Otherwise check the server's link to the controller."
)


class _Visit(NamedTuple):
    server: OpcUaPlant
    breaches: list[Breach]
    facts: Sequence[NodeFacts]
    readings: Sequence[Raw]  # none if the server could not be read


async def live_problems(loaded: LoadedSite, note: Callable[[str], None] = lambda _: None) -> list[Problem]:
    plants = loaded.site.plants
    wirings = {name: Wiring.of(loaded.site, name) for name in plants}
    bulletins = {name: Bulletin(spec, wirings[name]) for name, spec in plants.items()}
    logins = {name: credential_problems(name, spec, loaded.path) for name, spec in plants.items()}
    found = [problem for problems in logins.values() for problem in problems]
    names = [name for name in plants if not logins[name]]
    rounds = await asyncio.gather(*(_visit_each(loaded, name, wirings[name], bulletins[name], note) for name in names))
    for plant, visits in zip(names, rounds, strict=True):
        for server, breaches, facts, readings in visits:
            for name, own in wirings[plant].loops.items() if readings else ():
                own.learn(facts)
                breaches.extend(checks.node_breaches(name, loaded.site.loops[name], plants[plant], own, facts))
                breaches.extend(_value_breaches(loaded, name, own, readings, bulletins))
            where = f"on {server.endpoint}, " if plants[plant].standby_endpoints else ""
            found += [Problem(str(loaded.path), key, where + cause, remedy) for key, cause, remedy in breaches]
    return found


async def _visit_each(
    loaded: LoadedSite, name: str, wiring: Wiring, bulletin: Bulletin, note: Callable[[str], None]
) -> list[_Visit]:
    visits = [await _visit(loaded, name, at, wiring, bulletin) for at in loaded.site.plants[name].endpoints]
    if not (serving := [visit for visit in visits if not visit.server.health.waits_as_a_spare]):
        return visits
    for spare in (visit.server for visit in visits if visit not in serving):
        note(f"{spare.endpoint} stands by with no data (ServiceLevel 1), so its tags were not checked")
    return serving


async def _visit(loaded: LoadedSite, name: str, endpoint: str, wiring: Wiring, bulletin: Bulletin) -> _Visit:
    spec = loaded.site.plants[name]
    plant = OpcUaPlant(name, spec, loaded.path, loaded.state_dir, endpoint)
    breaches: list[Breach] = []
    facts: Sequence[NodeFacts] = ()
    readings: Sequence[Raw] = ()
    try:
        facts = await plant.connect(wiring.nodes, wiring.polled)
        breaches += checks.heartbeat_breaches(name, spec, facts)
        await _wait_for_first_values(plant, spec)
        if wiring.heartbeat is not None and not breaches:
            breaches += await _pulse_breaches(plant, name, spec, wiring.heartbeat)
        readings = await plant.read()
        breaches += bulletin.check(facts)
        bulletin.post(readings, None, 0)
    except LinkError as error:
        breaches.append(Breach(f"plants.{name}", error.cause, error.remedy))
    finally:
        await plant.close()
    return _Visit(plant, breaches, facts, readings)


async def _wait_for_first_values(plant: Plant, spec: PlantSpec) -> None:
    """A server may start to fetch a tag from its controller only when it is first asked for it."""
    clock = Clock()
    deadline = clock.now() + max(spec.stale_s, FIRST_VALUES_S)
    while clock.now() < deadline:
        if not any(reading in _WAITING for reading in await plant.read()):
            return
        await asyncio.sleep(min(spec.scan_s, 0.2))


async def _pulse_breaches(plant: Plant, name: str, spec: PlantSpec, place: int) -> list[Breach]:
    clock, pulse = Clock(), Pulse()
    deadline = clock.now() + spec.stale_s
    reading: Raw = 0.0
    while clock.now() < deadline:
        pulse = pulse.after(reading := (await plant.read())[place], clock.now())
        if pulse.moved_at is not None:
            return []
        next_at = clock.now() + spec.scan_s  # at the pace of `run`
        pulse = await watch_for_a_flip(
            pulse, lambda: plant.read_one(place), clock, next_at, spec.scan_s, asyncio.Event()
        )
        await asyncio.sleep(0 if pulse.flipped else next_at - clock.now())
    if isinstance(reading, str):
        remedy = _NOT_POLLED if reading in _NO_DATA else "Check this tag on the server."
        return [Breach(f"plants.{name}.heartbeat", f"node {spec.heartbeat} reads {reading}", remedy)]
    cause = f"node {spec.heartbeat} did not move in {spec.stale_s:g} s"
    remedy = "Check that the controller is running and steps or toggles it, or raise stale_after_s if it is slower."
    return [Breach(f"plants.{name}.heartbeat", cause, remedy)]


def _value_breaches(
    loaded: LoadedSite, name: str, wiring: LoopWiring, readings: Sequence[Raw], bulletins: Bulletins
) -> Iterator[Breach]:
    """Whatever would hold the loop if it ran now, found by the code that would hold it. No substitute hides it."""
    loop = loaded.site.loops[name]
    setup = make_setup(name, loop, loaded.site.plants[loop.plant].scan_s, loaded.policies[name])
    held = {key: spec.initial for key, spec in loop.inputs.items() if spec.initial is not None}
    sensed, _ = Intake(name, loop, setup.scan_s).take(wiring, readings, held, bulletins, 0)
    scan = Scan(0, 0, **sensed._asdict())
    for finding in decide(setup, State(Authority(Mode.OFF)), scan).findings:
        if not finding.detail.endswith(_ALREADY_TOLD):
            remedy = _NOT_POLLED if finding.detail.endswith(_NO_DATA) else finding.remedy
            yield Breach(f"loops.{name}", finding.message, remedy)
