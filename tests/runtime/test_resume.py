import asyncio

import pytest

from plantgate.core.records import Mode
from plantgate.service import evidence
from support.journals import World, bench_on, timed_site
from support.rigs import running_rig


@pytest.mark.parametrize("crash", [False, True])
async def test_the_mode_that_a_restart_took_is_remembered_until_a_person_decides(tmp_path, crash):
    site, world = timed_site(tmp_path), World(1.8e9)
    async with bench_on(site, world, crash=crash) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(3)
        assert bench.state.resume_mode is None
    for _ in range(2):
        world.advance(10)
        async with bench_on(site, world, crash=crash) as bench:
            assert (bench.state.mode, bench.state.resume_mode) == (Mode.SHADOW, Mode.AUTO)
    async with bench_on(site, world, crash=crash) as bench:
        await bench.ask(bench.gateway.resume({"pump": None}, "omar"))
        await bench.run(3)
        assert (bench.state.mode, bench.state.phase) == (Mode.AUTO, "engaged")
        await bench.ask(bench.gateway.stop_all("omar"))
    async with bench_on(site, world) as bench:
        assert bench.state.resume_mode is None


async def test_a_resume_that_waits_for_its_evidence_yields_to_a_later_stop(tmp_path):
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"].update(require_for_auto={})) as rig:
        await rig.engage()
        await rig.gateway.stop_all("")
        with evidence._ONE_AT_A_TIME:
            resuming = asyncio.create_task(rig.gateway.resume({"pump": None}, "ada"))
            await rig.scans(2)
            assert not resuming.done()
            await rig.gateway.stop_all("bob")
        assert "has changed since" in (await resuming)["pump"]
        assert rig.state().mode is Mode.SHADOW
