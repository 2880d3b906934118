"""An on/off loop in advisory, worked from the faceplate that `sim --site` serves."""

import tomllib

import pytest
import tomli_w
from asyncua import Client, ua

from plantgate.core.records import Mode
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import dcs_options, site_simulator
from plantgate.service.site_file import load_draft
from plantgate_sim.options import Options
from support.heated_tank import MODEL, PI, SITE, write_site
from support.rigs import gateway_on
from support.waiting import eventually

HANDSHAKE = {
    "engage": [{"node": "s=Target", "value": 80}],
    "release": [{"node": "s=Target", "value": 16}],
    "in_control": [{"node": "s=Actual", "equals": 64}],
    "heartbeat": {"node": "s=Beat", "kind": "toggle"},
    "watchdog_s": 20,
}
FACEPLATE = {"mode": "s=Mode", "recommendation": "s=Number", "recommended": {"valve": "s=Next"}, "approve": "s=Yes"}


def switch_site(folder, endpoint, node):
    site = tomllib.loads(SITE)
    site["plants"]["dcs"] |= {"endpoint": endpoint, "security": "none", "scan_s": 0.05, "timeout_s": 5}
    site["plants"]["dcs"]["policy_deadline_s"] = 2
    loop = site["loops"]["heater"]
    loop |= {"interval_s": 0.1, "max_hold_s": 20, "readback_wait_s": 5, "handshake": HANDSHAKE, "faceplate": FACEPLATE}
    loop["outputs"]["valve"] = {"node": node, "readback": "s=IsOn", "unit": "%", "values": [False, True]}
    return write_site(folder, tomli_w.dumps(site), PI.replace("interval_s = 5", "interval_s = 0.1"))


@pytest.mark.parametrize("node", ["s=On", {"id": "s=Word", "bit": 3}])
async def test_sim_set_approve_switches_the_output_on(tmp_path, node):
    (model := tmp_path / "model.toml").write_text(MODEL.replace("[20, 80]", "[0, 0.8]").replace("0.8,", "30,"))
    site = switch_site(tmp_path, "opc.tcp://127.0.0.1:4840", node)
    loop, plant = read_loop(site), load_draft(site).site.plants["dcs"]
    options = Options(**dcs_options(loop.spec), noise=False)
    async with site_simulator(bind(open_twin(str(model)), loop), plant, options) as sim, Client(sim.endpoint) as screen:
        space = await screen.get_namespace_index("urn:works")

        async def shown(name):
            return await screen.get_node(ua.NodeId(name, space)).read_value()

        sim.set_value("wanted", 70)
        async with gateway_on(switch_site(tmp_path, sim.endpoint, node), sim) as rig:
            await rig.engage(Mode.ADVISORY, "heater")
            await eventually(
                lambda: any(write.tag == "faceplate.recommendation" and write.value for write in sim.writes)
            )
            assert (await shown("Mode"), await shown("Next")) == (2, 1)
            assert await shown("IsOn") is False
            sim.set_value("approve", await shown("Number"))
            await eventually(lambda: rig.view("heater").latest.scan.outputs[0].readback == 1, "it to go on")
            assert await shown("IsOn") is True
