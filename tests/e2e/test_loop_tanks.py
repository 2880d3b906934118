"""The page of a loop with two outputs, a permit and a link that can be cut."""

import re
import tomllib
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
import tomli_w
from playwright.async_api import expect

from plantgate.core.records import Mode
from plantgate.demo.starter import write_starter
from support.browser import button, each_width, look, region, unhurried
from support.policies import edit_manifest
from support.proxy import Proxy
from support.rigs import simulator
from support.waiting import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


def quick_tanks(folder, endpoint):
    """The starter's plant and loop, five times as fast."""
    site = tomllib.loads(write_starter(folder / "tanks", "tanks").read_text(encoding="utf-8"))
    edit_manifest(folder / "tanks/policy", r"^interval_s = .*", "interval_s = 1")
    model = folder / "tanks/model.toml"
    model.write_text(tomli_w.dumps(tomllib.loads(model.read_text(encoding="utf-8")) | {"period_s": 1}))
    loop = site["loops"]["tanks"] | {"plant": "cellar", "policy": "tanks/policy", "interval_s": 1}
    loop["recommendation_ttl_s"] = 900
    loop["handshake"]["watchdog_s"] = loop["max_hold_s"] = 60
    loop["constraints"]["model"] = "tanks/model.toml"
    return site["plants"]["rig"] | {"endpoint": endpoint, "scan_s": 0.25, "policy_deadline_s": 2}, loop


@asynccontextmanager
async def site(folder):
    def edit(site):
        site["plants"]["cellar"], site["loops"]["tanks"] = quick_tanks(folder, proxy.endpoint)

    async with (
        simulator(plant="tanks", time_scale=5, watchdog_s=60) as tanks,
        Proxy(urlsplit(tanks.endpoint).port) as proxy,
        unhurried(folder, edit) as web,
    ):
        web.proxy, web.tanks = proxy, tanks
        await eventually(lambda: web.rig.view("tanks").decided and not web.rig.state("tanks").hold, "enough history")
        yield web


async def test_the_tanks_card_opens_with_no_jump_and_shows_its_reasons_and_forecasts(web, page):
    await page.goto("/#/loops/tanks")
    await web.rig.engage(Mode.ADVISORY, "tanks")
    card, trends = region(page, "Recommendation"), region(page, "Trends")
    await expect(card).to_contain_text("None is waiting. The policy sees no move worth making.")
    await expect(page.locator(".notice")).to_have_count(0)
    await look(page, "loop-tanks-none")

    async def places():
        """Of the trends, from the top of the page's own content. A card gives up spare room when it is resized."""
        place = """node => {
            node.closest(".loop").querySelector(".card").style.minHeight = "";
            return node.offsetTop - node.closest(".loop").offsetTop;
        }"""
        return [await trends.evaluate(place) async for _ in each_width(page)]

    before = await places()
    await web.rig.gateway.set_input("tanks", "level1_target", 15, "ada")
    await expect(card.locator("canvas")).to_have_count(4)
    assert await places() == pytest.approx(before, abs=1)
    for part in (card.locator(".to"), card.locator(".facts"), card.locator("canvas")):
        await expect(part.last).to_be_in_viewport(ratio=1)
    await look(page, "loop-tanks-card")


async def test_a_permit_that_is_off_is_named_and_nothing_is_offered_until_it_is_on(web, page):
    await page.goto("/#/loops/tanks")
    await web.rig.engage(loop="tanks")
    web.tanks.set_permit(False)
    await web.rig.tripped("tanks")
    await web.rig.scans(6)
    await expect(page.locator(".notice.trip")).to_contain_text(re.compile("permit is off.*still present"))
    await look(page, "loop-permit-off")
    await button(page, "Acknowledge").click()
    await expect(page.locator(".notice")).to_contain_text(["To resume it, first switch the permit on in the DCS."])
    for name in ("Resume", "Advisory", "Auto"):
        await expect(button(page, name)).to_be_disabled()

    await page.goto("/#/")
    await expect(page.get_by_role("row", name="tanks")).to_contain_text("Permit off")
    await button(page, "Resume all").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Its permit is off, so it will be refused.")
    await page.goto("/#/loops/tanks")
    web.tanks.set_permit(True)
    await expect(button(page, "Resume")).to_be_enabled()


async def test_a_ride_through_says_how_long_it_may_last(web, page):
    await page.goto("/#/loops/tanks")
    await web.rig.engage(Mode.AUTO, "tanks")
    web.proxy.black_hole()
    web.proxy.cut()
    await expect(page.locator(".notice.hold")).to_contain_text(re.compile(r"Riding through.*link.*clears by \d\d:"))
    await look(page, "loop-riding")
    web.proxy.heal()
    web.proxy.cut()
