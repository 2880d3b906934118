"""The fallback, the filter and the watch together, on plants that punish standing still."""

import runpy
import tomllib
from collections import deque

import numpy as np
import pytest
import tomli_w

from plantgate.core.records import Mode
from plantgate.demo.starter import write_starter
from plantgate.design.closed_loop import ClosedLoop
from plantgate.service.site_file import load_site
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.saving import build_policy, save_policy
from plantgate_sim.pump import Pump
from plantgate_sim.reactor import Reactor
from support.machine import ROOT
from support.policies import ERROR, SPEED, document
from support.rigs import gateway_on, simulator
from support.sites import pump_site, write_site
from support.waiting import eventually

identified = runpy.run_path(str(ROOT / "benchmarks/upsets.py"))["identified"]
frozen_run = runpy.run_path(str(ROOT / "benchmarks/sensors.py"))["frozen_run"]


def faster(table, times):
    """A model's document, with every time in it that much shorter."""
    if isinstance(table, dict):
        return {
            key: np.divide(value, times).tolist() if key.endswith("_s") else faster(value, times)
            for key, value in table.items()
        }
    return table


def reactor_site(folder, fallback, speed_up=1, endpoint="opc.tcp://127.0.0.1:4840"):
    """Its policy was never trained on a feed above 353 K, and its temperature must stay under 329 K."""
    path = write_starter(folder, "reactor")
    site, interval_s = tomllib.loads(path.read_text(encoding="utf-8")), 26 / speed_up
    error = {"name": "error", "input": "concentration", "minus": "concentration_target", "unit": "mol/L"}
    feed = {"name": "feed", "input": "feed_temperature", "unit": "K", "trained": [347, 353]}
    actions = [{"output": "coolant", "unit": "K", "type": "delta"}]
    timing = {"interval_s": interval_s}
    save_policy(folder / "policies/narrow", document("linear", [error, feed], actions, gain=[[-13, 0]]) | timing)
    save_policy(folder / "policies/spare", document("pid", [error], actions, kp=30, ki=13) | timing)
    model = identified("reactor", "temperature", True, 0)
    (folder / "hot.toml").write_text(tomli_w.dumps(faster(model.model_dump(exclude_defaults=True), speed_up)))
    site["service"] = {"listen": "127.0.0.1:0"}
    site["plants"]["rig"] |= {"endpoint": endpoint, "scan_s": interval_s / 5, "policy_deadline_s": 2}
    loop = site["loops"]["reactor"]
    loop.pop("fallback", None)
    loop |= timing | {"policy": "policies/narrow"} | ({"fallback": "policies/spare"} if fallback else {})
    loop["constraints"] = {"model": "hot.toml", "limits": {"temperature": {"max": 329}}}
    loop["handshake"] |= {"watchdog_s": max(5, interval_s), "engage_timeout_s": 30}
    path.write_text(tomli_w.dumps(site), encoding="utf-8")
    return path


@pytest.mark.parametrize("feed_k", [356, 358])
@pytest.mark.parametrize("fallback", [False, True])
def test_a_reactor_whose_policy_abstains_from_a_hot_feed_does_not_ignite(tmp_path, feed_k, fallback):
    site = load_site(reactor_site(tmp_path, fallback))
    for seed in range(3):
        plant, hottest, steering = Reactor(seed=seed), 0, set()
        parts = (site.site.loops["reactor"], site.policies["reactor"], plant, {"concentration_target": 0.877})
        loop = ClosedLoop(*parts, site.models["reactor"], fallback=site.fallbacks.get("reactor"))
        for decision in range(80):
            steering.add(loop.scan().decision.steering)
            if decision == 20:
                plant.set_loads({"feed_temperature": feed_k})
            for _ in range(4):
                loop.wait(26 / 4)
                hottest = max(hottest, plant.true_values()["temperature"])
        assert hottest < 330
        assert steering - {None} == {"policy", "fallback" if fallback else "filter"}
        assert not (fallback and loop.state.trip)


@pytest.mark.parametrize("fallback", [False, True])
async def test_nor_does_it_over_opc_ua(tmp_path, fallback):
    async with simulator(plant="reactor", noise=True, time_scale=26) as sim:
        async with gateway_on(reactor_site(tmp_path, fallback, 26, sim.endpoint), sim) as rig:
            seen = []
            rig.gateway.listen(lambda _: seen.append(sim.true_values()["temperature"]))
            await rig.engage(Mode.AUTO, "reactor")
            await eventually(lambda: rig.state("reactor").steering == "policy")
            sim.set_value("feed_temperature", 358)
            await eventually(lambda: rig.state("reactor").steering == ("fallback" if fallback else "filter"))
            await rig.scans(35)
        assert max(seen) < 330
        assert ("fallback" if fallback else "filter") in {stored.facts.steering for stored in rig.decisions()}


class LatePump(Pump):
    """Its reading is one decision old."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.readings = deque(maxlen=2)

    def measure(self):
        self.readings.append(super().measure())
        return self.readings[0]


def test_the_bundled_table_cycles_on_a_late_reading_and_its_fallback_calms_the_loop(tmp_path):
    spec = load_site(write_site(tmp_path, pump_site(interval_s=5))).site.loops["pump"]
    gentle = build_policy(document("pid", [ERROR], [SPEED], ki=-0.2))
    loop = ClosedLoop(spec, load_policy(PUMP), LatePump(seed=1), {"target": 27}, fallback=gentle)
    beats = [loop.step() for _ in range(150)]
    pressures = [beat.true["pressure"] for beat in beats]
    takeover = [beat.decision.steering for beat in beats].index("fallback")
    assert takeover < 60
    assert max(pressures[takeover - 10 : takeover]) - min(pressures[takeover - 10 : takeover]) > 3
    assert max(pressures[-30:]) - min(pressures[-30:]) < 1.5
    assert (loop.state.steering, loop.state.motion.standby.cause.condition) == ("fallback", "cycling")


def test_a_frozen_sensor_trips_the_pump_before_the_pressure_has_gone_far():
    for seed in range(15):
        condition, _, distance_kpa = frozen_run(seed)
        assert (condition, distance_kpa < 3) == ("frozen", True)
