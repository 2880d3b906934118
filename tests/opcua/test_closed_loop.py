"""A whole gateway in control over real sockets."""

from itertools import pairwise

from support.peer import NAMESPACE, Peer
from support.proxy import Proxy
from support.rigs import gateway_on, simulator
from support.sites import TIME_SCALE, pump_site, write_site
from support.waiting import eventually

COUNTS_PER_HZ = 27648 / 60


async def test_a_silent_plant_and_a_dead_one_do_not_hold_up_a_third(tmp_path):
    async with simulator(pumps=3) as sim, Proxy(sim.port) as silent, Proxy(None) as dead:
        site = pump_site(sim.endpoint, pumps=3)
        for loop, name, proxy in (("pump2", "silent", silent), ("pump3", "dead", dead)):
            site["plants"][name] = site["plants"]["rig"] | {"endpoint": proxy.endpoint, "timeout_s": 100}
            site["loops"][loop]["plant"] = name
        async with gateway_on(write_site(tmp_path, site), sim, ready=False) as rig:
            live, stuck = rig.gateway.scanners["rig"], rig.gateway.scanners["silent"]
            await eventually(lambda: not (live.unready or stuck.unready), "two plants to be ready")
            silent.black_hole()
            scans = stuck.tally.scans
            try:
                await rig.engage()
                await eventually(lambda: abs(sim.true_values()["pressure"] - 30) < 0.1, "30 kPa")
                assert (stuck.link.failure, rig.state().trip) == ("", None)
                assert stuck.tally.scans <= scans + 1  # all that while, its one read was outstanding
                assert dead.accepted > 1
            finally:
                silent.heal()
                silent.cut()


async def test_a_setpoint_in_raw_counts_reaches_its_target_and_rounding_never_passes_a_limit(tmp_path):
    top_hz, max_move_hz = 23040.7 / COUNTS_PER_HZ, 2304.7 / COUNTS_PER_HZ  # the nearest count is past each
    with Peer(tmp_path / "peer", raw_counts=True, time_scale=TIME_SCALE) as peer:
        site = pump_site(peer.endpoint)
        site["plants"]["rig"]["namespace"] = NAMESPACE
        loop = site["loops"]["pump"]
        del loop["permissives"]
        loop["inputs"]["target"] = {"node": "s=PIC101.SP", "unit": "kPa", "valid": [0, 45]}
        loop["outputs"]["speed"] = {
            "node": "s=P101.RawSP",
            "readback": "s=P101.RawWorkingSP",
            "unit": "Hz",
            "scale": {"raw": [0, 27648], "value": [0, 60]},
            "range": [15, top_hz],
            "max_move": max_move_hz,
        }
        peer.ask(target=40)
        async with gateway_on(write_site(tmp_path, site), None) as rig:
            await rig.engage()
            await eventually(lambda: 23040 in peer.ask()["rawSetpoints"], "the top of the range")
            peer.ask(target=20)
            await eventually(lambda: abs(peer.ask()["pump"]["pressure"] - 20) < 0.1, "20 kPa")
            assert rig.state().trip is None
        written = peer.ask()["rawSetpoints"]
    assert (written[0], max(written)) == (40 * COUNTS_PER_HZ, 23040)
    assert max(abs(after - before) for before, after in pairwise(written)) == 2304
