"""A step test from the console, in Chromium."""

import pytest
from playwright.async_api import expect

from plantgate.core.records import Mode
from support.browser import button, look, serious_findings, visitor
from support.web import served


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.long
async def test_an_engineer_starts_a_step_test_sees_it_run_and_ends_it_with_enough_data(browser, tmp_path):
    def edit(site):
        site["loops"]["pump"] |= {"interval_s": 0.1, "recommendation_ttl_s": 900}

    async with served(tmp_path, edit) as web, visitor(browser, web.address, "erin") as page:
        panel, banner = page.get_by_role("region", name="Step test"), page.get_by_text("A step test is running.")

        async def start():
            await button(panel, "Start a step test").click()
            await page.get_by_label("Speed: step in Hz").fill("2")
            await page.get_by_label("Minutes").fill("10")
            await page.get_by_role("dialog").get_by_role("combobox").select_option("Set the policy aside")
            await button(page, "Start").click()
            await page.mouse.move(0, 0)  # a closed card stays for as long as the pointer is on it
            await expect(banner).to_contain_text("It steps speed by 2 Hz, for 600 s, with the policy set aside.")

        await expect(panel).to_contain_text("It needs advisory or auto.")
        await expect(button(panel, "Start a step test")).to_be_disabled()
        await web.rig.engage(Mode.ADVISORY)
        await start()
        await expect(page.get_by_role("region", name="Recommendation")).to_contain_text("+2.00\u00a0Hz · step test")
        await expect(panel).to_contain_text("Not enough data yet.")
        await button(page, "Stop all").click()
        await expect(panel).to_contain_text("It ended at")
        await expect(banner).to_be_hidden()

        await web.calm()
        await web.rig.engage()
        await start()
        await expect(panel).to_contain_text("It has enough data, and may be ended.", timeout=120_000)
        assert not await serious_findings(page)
        await button(page, "End it early").click()
        await button(page, "End it").click()
        await expect(panel).to_contain_text("by erin")
        await expect(panel).to_contain_text("plantgate identify SITE --loop pump")
        await look(page, "step-test-ended")
        assert (web.rig.state().experiment, web.rig.state().mode) == (None, Mode.AUTO)
