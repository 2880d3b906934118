"""`plantgate check` against the live servers. It writes nothing to them."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plantgate.config.rules import Breach
from plantgate.config.site import PlantSpec
from plantgate.core.decide import decide
from plantgate.core.records import Mode, Reading, Scan
from plantgate.core.sensing.plant_heartbeat import Pulse
from plantgate.core.state import Authority, State
from plantgate.opcua.credentials import credential_problems
from plantgate.opcua.plant import OpcUaPlant
from plantgate.runtime import checks
from plantgate.runtime.borrowing import MISFIT, Bulletin, Bulletins
from plantgate.runtime.gateway import LoadedSite
from plantgate.runtime.intake import Intake
from plantgate.runtime.policy_runner import make_setup
from plantgate.runtime.ports import Clock, LinkError, NodeFacts, Plant
from plantgate.runtime.wiring import LoopWiring, Wiring
from plantgate_common.problems import Problem

# By the checks of the nodes.
_ALREADY_TOLD = ("BadNodeIdUnknown", "BadNotReadable", "BadUserAccessDenied", "BadTypeMismatch", MISFIT)


async def live_problems(loaded: LoadedSite) -> list[Problem]:
    plants = loaded.site.plants
    wirings = {name: Wiring.of(loaded.site, name) for name in plants}
    bulletins = {name: Bulletin(spec, wirings[name]) for name, spec in plants.items()}
    visits = await asyncio.gather(*(_visit(loaded, name, wirings[name], bulletins[name]) for name in plants))
    found: list[Problem] = []
    for wiring, (problems, facts, readings) in zip(wirings.values(), visits, strict=True):
        found += problems
        for name, own in wiring.loops.items() if readings else ():
            loop = loaded.site.loops[name]
            breaches = checks.node_breaches(name, loop, plants[loop.plant], own, facts)
            breaches += _value_breaches(loaded, name, own, readings, bulletins)
            found += [Problem(str(loaded.path), *breach) for breach in breaches]
    return found


class _Visit(NamedTuple):
    problems: list[Problem]
    facts: Sequence[NodeFacts] = ()
    readings: Sequence[Reading] = ()  # none if the plant could not be read


async def _visit(loaded: LoadedSite, name: str, wiring: Wiring, bulletin: Bulletin) -> _Visit:
    spec = loaded.site.plants[name]
    if problems := credential_problems(name, spec, loaded.path):
        return _Visit(problems)
    plant = OpcUaPlant(name, spec, loaded.path, loaded.state_dir)
    breaches: list[Breach] = []
    facts: Sequence[NodeFacts] = ()
    readings: Sequence[Reading] = ()
    try:
        facts = await plant.connect(wiring.nodes, wiring.polled)
        breaches += checks.heartbeat_breaches(name, spec, facts)
        if wiring.heartbeat is not None and not breaches:
            breaches += await _pulse_breaches(plant, name, spec, wiring.heartbeat)
        readings = await plant.read()
        breaches += bulletin.check(facts)
        bulletin.post(readings, None, 0)
    except LinkError as error:
        breaches.append(Breach(f"plants.{name}", error.cause, error.remedy))
    finally:
        await plant.close()
    return _Visit([Problem(str(loaded.path), *breach) for breach in breaches], facts, readings)


async def _pulse_breaches(plant: Plant, name: str, spec: PlantSpec, place: int) -> list[Breach]:
    clock, pulse = Clock(), Pulse()
    deadline = clock.now() + spec.stale_s
    while clock.now() < deadline:
        pulse = pulse.after((await plant.read())[place], clock.now())
        if pulse.moved_at is not None:
            return []
        await asyncio.sleep(spec.scan_s)  # as `run` will: a clock bit can look still at that pace
    cause = f"node {spec.heartbeat} did not move in {spec.stale_s:g} s"
    remedy = "Check that the controller is running and steps it as a counter, or raise stale_after_s if it is slower."
    return [Breach(f"plants.{name}.heartbeat", cause, remedy)]


def _value_breaches(
    loaded: LoadedSite, name: str, wiring: LoopWiring, readings: Sequence[Reading], bulletins: Bulletins
) -> Iterator[Breach]:
    """Whatever would hold the loop if it ran now, found by the code that would hold it. No substitute hides it."""
    loop = loaded.site.loops[name]
    setup = make_setup(name, loop, loaded.site.plants[loop.plant].scan_s, loaded.policies[name])
    held = {key: spec.initial for key, spec in loop.inputs.items() if spec.initial is not None}
    sensed, _ = Intake(name, loop, setup.scan_s).take(wiring, readings, held, bulletins, 0)
    scan = Scan(0, 0, **sensed._asdict())
    for finding in decide(setup, State(Authority(Mode.OFF)), scan).findings:
        if not finding.detail.endswith(_ALREADY_TOLD):
            yield Breach(f"loops.{name}", finding.message, finding.remedy)
