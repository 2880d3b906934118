"""Discrete outputs over real sockets: a staged heater on a twin, and a switch on a Boolean node and on a bit."""

import tomllib
from itertools import pairwise

import tomli_w
from asyncua import Server, ua

from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import dcs_options, site_simulator
from plantgate.runtime.recording import repeat
from plantgate.service.site_file import load_draft
from plantgate_sim.options import Options
from support.heated_tank import MODEL, PI, SITE, write_site
from support.machine import free_port
from support.rigs import gateway_on
from support.waiting import eventually

INTERVAL_S, DWELL_S = 0.1, 0.35


def heater_site(folder, endpoint, valve, **loop):
    site = tomllib.loads(SITE)
    site["plants"]["dcs"] |= {"endpoint": endpoint, "security": "none", "scan_s": 0.05, "timeout_s": 5}
    site["plants"]["dcs"]["policy_deadline_s"] = 2
    site["loops"]["heater"] |= {"interval_s": INTERVAL_S, "max_hold_s": 20, "readback_wait_s": 5} | loop
    site["loops"]["heater"]["outputs"]["valve"] = {"node": "s=V", "readback": "s=R", "unit": "%"} | valve
    return write_site(folder, tomli_w.dumps(site), PI.replace("interval_s = 5", f"interval_s = {INTERVAL_S}"))


async def test_a_staged_heater_keeps_its_dwell_and_its_starts_across_a_restart(tmp_path):
    valve = {"values": [0, 30, 60, 90], "min_dwell_s": DWELL_S, "max_starts_per_hour": 2}
    handshake = {"request": "s=Request", "heartbeat": "s=Beat", "in_control": "s=InControl", "watchdog_s": 20}
    (tmp_path / "model.toml").write_text(MODEL.replace("[20]", "[1]"))
    site = heater_site(tmp_path, "opc.tcp://127.0.0.1:4840", valve, handshake=handshake)
    loop = read_loop(site)
    binding = bind(open_twin(str(tmp_path / "model.toml")), loop)
    async with site_simulator(binding, load_draft(site).site.plants["dcs"], Options(**dcs_options(loop.spec))) as sim:
        heater_site(tmp_path, sim.endpoint, valve, handshake=handshake)
        sim.set_value("wanted", 46)  # between the 34 and the 58 degC at which two stages rest
        for _ in range(2):
            async with gateway_on(site, sim) as rig:
                await rig.engage(loop="heater")
                limits = rig.gateway.loops["heater"].tally.limits
                await eventually(lambda limits=limits: limits["valve.max_starts_per_hour"], "the starts to run out")
                assert rig.state("heater").trip is None
    records = rig.decisions()
    moves = [
        (each.at, each.facts.readbacks[0], each.facts.values[0]) for each in records if each.facts.verdict == "move"
    ]
    assert {write.value for write in rig.setpoint_writes()} <= {0, 30, 60, 90}
    assert [after - before for _, before, after in moves if after > before] == [30, 30]
    assert min(later[0] - earlier[0] for earlier, later in pairwise(moves)) >= DWELL_S
    assert all(repeat(each) == each.facts for each in records)


async def test_a_switch_is_written_to_a_boolean_node_or_to_a_bit(tmp_path):
    endpoint, server = f"opc.tcp://127.0.0.1:{free_port()}", Server()
    await server.init()
    server.set_endpoint(endpoint)
    space, tags = await server.register_namespace("urn:works"), {}
    word = ua.Variant(0b101, ua.VariantType.UInt16)
    for name, value in {"T": 20.0, "W": 60.0, "F": 10.0, "On": False, "Word": word}.items():
        tags[name] = await server.nodes.objects.add_variable(ua.NodeId(name, space), name, value)
        await tags[name].set_writable()
    async with server:
        for node in ("s=On", {"id": "s=Word", "bit": 1}):
            site = heater_site(tmp_path, endpoint, {"node": node, "readback": node, "values": [False, True]})
            async with gateway_on(site, None) as rig:
                await rig.engage(loop="heater")
                await eventually(lambda: rig.view("heater").latest.scan.outputs[0].readback == 1, "it to go on")
                assert rig.state("heater").trip is None
        assert (await tags["On"].read_value(), await tags["Word"].read_value()) == (True, 0b111)
