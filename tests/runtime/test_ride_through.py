"""Short faults over a real socket. The watchdog is 5 s. benchmarks/outages.py tries 100 loops on default timings."""

import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import pytest

from plantgate.core.records import Mode
from plantgate.runtime.gateway import RefusedError
from plantgate.service.reloading import make_reloader
from plantgate_common.problems import ProblemError
from plantgate_policies.saving import save_policy
from support.policies import ERROR, SPEED, document
from support.proxy import Proxy
from support.rigs import gateway_on, running_rig, simulator
from support.sites import INTERVAL_S, pump_site, write_site
from support.waiting import eventually


@asynccontextmanager
async def behind_a_proxy(folder, **options):
    async with simulator(**options) as sim, Proxy(urlsplit(sim.endpoint).port) as proxy:
        site = pump_site(proxy.endpoint)
        site["plants"]["rig"]["timeout_s"] = 1.5
        async with gateway_on(write_site(folder, site), sim) as rig:
            await rig.engage()
            yield rig, proxy


async def goes_on(rig, cause):
    await eventually(lambda: rig.gateway.loops["pump"].tally.holds[cause], "a hold")
    await rig.gateway.set_input("pump", "target", 15, "ada")
    await eventually(lambda: abs(rig.sim.true_values()["pressure"] - 15) < 1, "the new target")
    assert (rig.state().mode, rig.state().trip, rig.sim.handshake.grants) == (Mode.AUTO, None, 1)


async def test_a_reset_connection_trips_nothing(tmp_path):
    async with behind_a_proxy(tmp_path) as (rig, proxy):
        await rig.scans(5)
        proxy.cut()
        await eventually(lambda: rig.gateway.scanners["rig"].link.connects == 2)
        await goes_on(rig, next(iter(rig.gateway.loops["pump"].tally.holds), "link_down"))


async def test_a_write_that_is_held_up_in_the_network_trips_nothing_and_never_lands(tmp_path):
    async with behind_a_proxy(tmp_path) as (rig, proxy):
        proxy.hold_write(b"RemoteSP")
        await goes_on(rig, "write_unknown")
        await proxy.release_write()
        await rig.scans(10)
        assert (rig.state().trip, abs(rig.sim.true_values()["pressure"] - 15) < 1) == (None, True)


async def test_a_journal_that_stalls_trips_nothing(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.engage()
        with closing(sqlite3.connect(rig.gateway.journal.path, isolation_level=None, timeout=10)) as other:
            other.execute("BEGIN IMMEDIATE")
            await eventually(lambda: rig.state().hold and rig.state().hold.condition == "journal_failed")
        await eventually(lambda: not rig.state().hold)
        await goes_on(rig, "journal_failed")


def averaging(folder, samples):
    observations = [ERROR | {"average": samples}]
    save_policy(folder, document("linear", observations, [SPEED], gain=[[0.1]], interval_s=INTERVAL_S), {})


async def test_a_pause_is_named_and_costs_neither_the_history_nor_the_loop(tmp_path, caplog):
    averaging(tmp_path / "policies/pump", 3)
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"].pop("max_hold_s")) as rig:
        loop = rig.gateway.loops["pump"]
        assert loop.setup.max_hold_s > loop.setup.watchdog_s > 10 * INTERVAL_S
        await rig.engage()
        await eventually(lambda: loop.state.motion.steering)
        holds, decided_at = loop.tally.holds["history_short"], loop.state.motion.decided_at
        pauses = [1.2]  # as SIGSTOP would, just after a scan
        rig.gateway.listen(lambda _: pauses and asyncio.get_running_loop().call_soon(time.sleep, pauses.pop()))
        await eventually(lambda: loop.state.motion.decided_at > decided_at + 1.2)
        assert (loop.state.mode, loop.tally.holds["history_short"]) == (Mode.AUTO, holds)
    assert "the gateway was paused" in caplog.text


async def test_a_policy_that_would_trip_for_want_of_history_is_kept_out_of_auto(tmp_path):
    async with simulator() as sim:
        site = pump_site(sim.endpoint)
        site_file = write_site(tmp_path, site)
        averaging(tmp_path / "policies/slow", 1000)
        async with gateway_on(site_file, sim) as rig:
            await rig.engage()
            with pytest.raises(RefusedError, match=r"s more of history.*challenger"):
                await rig.gateway.activate("pump", "slow", "erin")
            site["loops"]["pump"]["policy"] = "policies/slow"
            write_site(tmp_path, site)
            with pytest.raises(ProblemError, match="s more of history"):
                await make_reloader(rig.gateway).reload("erin")
        async with gateway_on(site_file, sim) as rig:
            assert "s more of history" in (await rig.gateway.resume({"pump": None}, "ada"))["pump"]
            with pytest.raises(RefusedError, match="in shadow until then"):
                await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
            site["loops"]["pump"]["fallback"] = "policies/pump"
            write_site(tmp_path, site)
            await make_reloader(rig.gateway).reload("erin")
            assert await rig.gateway.resume({"pump": None}, "ada") == {"pump": ""}


async def test_the_decisions_of_many_loops_are_spread_over_the_scans_of_an_interval(tmp_path):
    async with simulator(pumps=45) as sim:
        site = pump_site(sim.endpoint, pumps=45, interval_s=1)
        site["plants"]["rig"]["scan_s"] = 0.2
        async with gateway_on(write_site(tmp_path, site), sim) as rig:
            decided = []
            rig.gateway.listen(lambda views: decided.append(sum(view.decided is view.latest for view in views)))
            await eventually(lambda: sum(decided) > 2 * 45)
    assert max(decided) <= 20
