"""`plantgate check` against the live servers. It writes nothing to them."""

import asyncio
from collections.abc import Iterator, Sequence

from plantgate.config.rules import Breach
from plantgate.config.site import PlantSpec
from plantgate.core.decide import decide
from plantgate.core.records import Mode, Reading, Scan
from plantgate.core.sensing.plant_heartbeat import Pulse
from plantgate.core.state import Authority, State
from plantgate.opcua.credentials import credential_problems
from plantgate.opcua.plant import OpcUaPlant
from plantgate.runtime import checks
from plantgate.runtime.gateway import LoadedSite
from plantgate.runtime.policy_runner import make_setup
from plantgate.runtime.ports import Clock, LinkError, Plant
from plantgate.runtime.wiring import Wiring
from plantgate_common.problems import Problem

_ALREADY_TOLD = ("BadNodeIdUnknown", "BadNotReadable", "BadUserAccessDenied", "BadTypeMismatch")  # by the node checks


async def live_problems(loaded: LoadedSite) -> list[Problem]:
    found = await asyncio.gather(*(_plant_problems(loaded, name, spec) for name, spec in loaded.site.plants.items()))
    return [problem for problems in found for problem in problems]


async def _plant_problems(loaded: LoadedSite, name: str, spec: PlantSpec) -> list[Problem]:
    if problems := credential_problems(name, spec, loaded.path):
        return problems
    loops = {key: loop for key, loop in loaded.site.loops.items() if loop.plant == name}
    wiring, plant = Wiring(spec, loops), OpcUaPlant(name, spec, loaded.path, loaded.state_dir)
    breaches: list[Breach] = []
    try:
        facts = await plant.connect(wiring.nodes, wiring.polled)
        breaches += checks.heartbeat_breaches(name, spec, facts)
        if wiring.heartbeat is not None and not breaches:
            breaches += await _pulse_breaches(plant, name, spec, wiring.heartbeat)
        readings = await plant.read()
        for key, loop in loops.items():
            breaches += checks.node_breaches(key, loop, spec, wiring.loops[key], facts)
            breaches += _value_breaches(loaded, key, wiring, readings)
    except LinkError as error:
        breaches.append(Breach(f"plants.{name}", error.cause, error.remedy))
    finally:
        await plant.close()
    return [Problem(str(loaded.path), *breach) for breach in breaches]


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


def _value_breaches(loaded: LoadedSite, name: str, wiring: Wiring, readings: Sequence[Reading]) -> Iterator[Breach]:
    """Whatever would hold the loop if it ran now, found by the code that would hold it."""
    loop = loaded.site.loops[name]
    setup = make_setup(name, loop, loaded.site.plants[loop.plant].scan_s, loaded.policies[name])
    held = {key: spec.initial for key, spec in loop.inputs.items() if spec.initial is not None}
    scan = Scan(0, 0, **wiring.loops[name].sense(readings, held)._asdict())
    for finding in decide(setup, State(Authority(Mode.OFF)), scan).findings:
        if not finding.detail.endswith(_ALREADY_TOLD):
            yield Breach(f"loops.{name}", finding.message, finding.remedy)
