"""Getting a unit back into service from the console."""

import re
import tomllib

import pytest
from playwright.async_api import expect

from plantgate.core.records import Mode, Phase
from plantgate_sim.faults import Fault
from support.browser import button, log_in, new_page, slow_timers
from support.sites import write_site
from support.waiting import eventually
from support.web import served

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


async def test_one_confirmed_action_resumes_every_loop_that_can_be(browser, tmp_path):
    async with served(tmp_path, pumps=3) as web, await new_page(browser, web.address) as page:
        rig = web.rig
        await slow_timers(page)
        for name, mode in {"pump": Mode.AUTO, "pump2": Mode.ADVISORY, "pump3": Mode.AUTO}.items():
            await rig.engage(mode, name)
        rig.sim.set_fault(Fault.BAD_SENSOR)
        for name in rig.gateway.loops:
            await rig.tripped(name)
        for unit, name in {"P101": "pump", "P102": "pump2"}.items():
            rig.sim.clear_fault(Fault.BAD_SENSOR, unit)
            await eventually(lambda name=name: not rig.view(name).findings, "the sensor to mend")
        await eventually(lambda: all(loop.state.phase is Phase.IDLE for loop in rig.gateway.loops.values()))
        await rig.gateway.acknowledge("pump", "omar")

        assert (await web.loop())["resume_mode"] == "auto"

        await log_in(page, "omar", "/")
        await expect(page.get_by_role("row").filter(has_text="To resume")).to_contain_text("was auto")
        await button(page, "Resume all").click()
        await button(page, "Resume 3 loops").click()
        await expect(page.get_by_role("status")).to_contain_text(re.compile("Resumed 2 of 3 loops.*pump3: .*not Good"))
        assert [loop.state.mode for loop in rig.gateway.loops.values()] == ["auto", "advisory", "shadow"]
        assert rig.state("pump3").trip
        assert rig.state("pump3").resume_mode is Mode.AUTO
        assert page.complaints == []


async def test_the_console_reloads_the_site_file_and_its_pages_trends_and_metrics_follow(browser, tmp_path):
    async with (
        served(tmp_path, pumps=2) as web,
        await new_page(browser, web.address) as page,
        await new_page(browser, web.address) as watcher,
    ):
        for each in (page, watcher):
            await slow_timers(each)
        await log_in(page, "erin", "/")
        await log_in(watcher, "omar")
        await expect(watcher.get_by_placeholder("3 to 40")).to_be_visible()
        site = tomllib.loads(web.rig.site_file.read_text(encoding="utf-8"))
        site["loops"]["second"] = site["loops"].pop("pump2")
        site["loops"]["pump"]["inputs"]["target"]["valid"] = [3, 35]

        for max_move, told in ((-1, "Nothing has changed"), (5, "3 changes, 0 loops handed back")):
            site["loops"]["pump"]["outputs"]["speed"]["max_move"] = max_move
            write_site(tmp_path, site)
            await button(page, "Reload site file").click()
            await button(page, "Reload").click()
            await expect(page.get_by_text(told)).to_be_visible()
        await expect(page.get_by_role("link", name="second")).to_be_visible()
        await expect(page.get_by_role("link", name="pump2")).to_have_count(0)
        await expect(watcher.get_by_placeholder("3 to 35")).to_be_visible()
        await expect(watcher.get_by_text("outputs.speed.max_move: 10 to 5")).to_be_visible()

        async def has_a_trend(name):
            return any((await web.viewer.get(f"/api/v1/loops/{name}/trend")).json()["series"][0]["low"])

        for name in ("pump", "second"):
            await eventually(lambda name=name: has_a_trend(name), f"a trend of {name}")
        metrics = (await web.viewer.get("/metrics")).text
        assert ('loop="second"' in metrics, 'loop="pump2"' in metrics) == (True, False)
        assert [text for text in page.complaints + watcher.complaints if "loop=pump2" not in text] == []
