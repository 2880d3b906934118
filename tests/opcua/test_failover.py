"""Two node-opcua servers in front of one plant."""

from contextlib import ExitStack

from support.machine import free_port
from support.peer import NAMESPACE, Peer
from support.rigs import gateway_on
from support.sites import TIME_SCALE, pump_site, write_site
from support.waiting import eventually


async def test_killing_the_active_server_trips_nothing(tmp_path):
    with ExitStack() as peers:
        port = free_port()
        standby = peers.enter_context(
            Peer(tmp_path / "b", share_plant=port, time_scale=TIME_SCALE, shift_namespace=True)
        )
        first = peers.enter_context(Peer(tmp_path / "a", borrow_plant=port))
        site = pump_site(first.endpoint)
        site["plants"]["rig"] |= {"namespace": NAMESPACE, "standby_endpoints": [standby.endpoint], "scan_s": 0.125}
        loop = site["loops"]["pump"]
        del loop["permissives"]
        loop["outputs"]["speed"] = {key: value for key, value in loop["outputs"]["speed"].items() if "_node" not in key}
        async with gateway_on(write_site(tmp_path, site), None) as rig:
            await rig.engage()
            await eventually(lambda: abs(standby.ask()["pump"]["pressure"] - 30) < 0.1, "30 kPa")
            assert standby.ask()["writes"] == 0

            first.process.kill()
            await rig.gateway.set_input("pump", "target", 20, "ada")
            await eventually(lambda: rig.state().trip or abs(standby.ask()["pump"]["pressure"] - 20) < 0.1, "20 kPa")
            assert rig.state().trip is None
            seen = standby.ask()
            assert (seen["pump"]["grants"], seen["pump"]["sheds"], seen["pumpsInControl"]) == (1, 0, 1)
            assert seen["decoyWrites"] == 0
