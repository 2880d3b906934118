"""The tuned-gains example, over real OPC UA sockets."""

import tomli_w

from plantgate.demo.starter import write_starter
from plantgate_common.files import read_toml
from support.policies import edit_manifest
from support.rigs import gateway_on, simulator
from support.waiting import eventually


async def test_the_policy_retunes_the_dcs_controller_within_limits(tmp_path):
    site_file = write_starter(tmp_path, "pump-pi")
    edit_manifest(tmp_path / "policies/gains", r"^interval_s = .*", "interval_s = 0.1")
    async with simulator(plant="pump-pi", time_scale=10) as sim:
        site = read_toml(site_file)
        site["plants"]["rig"] |= {"endpoint": sim.endpoint, "scan_s": 0.05, "timeout_s": 5, "policy_deadline_s": 2}
        site["loops"]["gains"] |= {"interval_s": 0.1, "max_hold_s": 20, "readback_wait_s": 2}
        site_file.write_text(tomli_w.dumps(site), encoding="utf-8")
        async with gateway_on(site_file, sim) as rig:
            await rig.engage(loop="gains")
            await eventually(lambda: sim.read("PIC101.Kp.WorkingSP") > 0.19, "the policy's own kp")
            await eventually(lambda: sim.read("PIC101.Ki.WorkingSP") < 0.31, "a low ki, at rest")
            sim.set("PIC101.SP", 6)
            # The pump answers a change of speed least at low pressure, and the policy makes up for it.
            await eventually(lambda: sim.read("PIC101.Ki.WorkingSP") > 0.99, "a higher ki")
            await eventually(lambda: abs(sim.true_values()["pressure"] - 6) < 0.1, "the new target")
            assert rig.view("gains").in_control
            writes = rig.setpoint_writes()
    limits = {"PIC101.Kp.RemoteSP": (0, 0.2), "PIC101.Ki.RemoteSP": (0.1, 1.3)}
    assert {write.tag for write in writes} == limits.keys()
    assert all(limits[write.tag][0] <= write.value <= limits[write.tag][1] for write in writes)
