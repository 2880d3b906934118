"""A site as a rehearsal runs it: one loop, against the simulator on this machine, and apart from all that is real."""

from pathlib import Path
from typing import ClassVar

from plantgate.config.nodes import Node, parse_node
from plantgate.config.site import LoopSpec, PlantSpec, ServiceSpec, Site
from plantgate.config.tags import tags
from plantgate_common.problems import BadValueError

STATE_SUFFIX = "-rehearsal"
_SPARE_NAMESPACE = "urn:plantgate:rehearsal"

# Named one by one, so that no way to reach or log in to a plant can come along unnoticed.
_PLANT_KEYS = ("namespace", "scan_s", "heartbeat", "stale_after_s", "timeout_s", "policy_deadline_s")


class RehearsalPlantSpec(PlantSpec):
    rehearsal: ClassVar[bool] = True


def rehearsal_state_dir(site_file: Path) -> Path:
    return site_file.with_name(site_file.stem + STATE_SUFFIX)


def on_one_plant(site: Site, loop: LoopSpec) -> LoopSpec:
    """The loop as one simulator serves it. An input from another plant keeps its node id, unless that is taken."""
    own, inputs = site.plants[loop.plant], dict(loop.inputs)
    taken = {parse_node(node, own.namespace) for node in (own.heartbeat, *(tag.node for tag in tags(loop))) if node}
    for name, plant in loop.borrowed.items():
        node = parse_node(inputs[name].node or "", site.plants[plant].namespace)
        taken.add(node := Node(_SPARE_NAMESPACE, "s", name) if node in taken else node)
        inputs[name] = inputs[name].model_copy(update={"plant": None, "node": str(node)})
    return loop.model_copy(update={"inputs": inputs})


def rehearsal_of(site: Site, site_file: Path, port: int) -> Site:
    """The console moves up one port, so that it is never found in the real one's place, and never blocks that."""
    if site.service.state_dir.rstrip("/\\").lower().endswith(STATE_SUFFIX):
        raise BadValueError(f"service.state_dir ends in {STATE_SUFFIX}, as a rehearsal's own does", "Rename it.")
    if (site_file.parent / site.service.state_dir).resolve() == (own := rehearsal_state_dir(site_file)).resolve():
        raise BadValueError(f"service.state_dir leads to the same folder as {own.name}", "Give each its own folder.")
    plants = {
        name: RehearsalPlantSpec(
            endpoint=f"opc.tcp://127.0.0.1:{port}", security="none", **{key: getattr(spec, key) for key in _PLANT_KEYS}
        )
        for name, spec in site.plants.items()
        if any(loop.plant == name for loop in site.loops.values())
    }
    loops = {name: on_one_plant(site, loop) for name, loop in site.loops.items()}
    console_port = site.service.port and site.service.port % 65535 + 1
    service = ServiceSpec(listen=f"127.0.0.1:{console_port}", state_dir=own.name)
    return site.model_copy(update={"service": service, "plants": plants, "loops": loops})
