"""An operator in Chromium at a site of 1,000 loops: how soon the console answers, and whether scans are missed."""

import asyncio
import time

from playwright.async_api import expect

from fleet.bench_site import fleet
from plantgate.storage.accounts.store import AccountStore
from plantgate.web.live import PAGE
from support.browser import button, chromium, log_in, new_page, picture
from support.web import PASSWORD

LOADS = 5


async def timed(action, then):
    began = time.monotonic()
    await action
    await then.wait_for()
    return round(time.monotonic() - began, 2)


async def operate(gateway, loops):
    missed, counted = {}, gateway.scrape()["missed"]

    def count_missed(phase):
        missed[phase] = int(gateway.scrape()["missed"] - counted) - sum(missed.values())

    async with chromium() as browser:
        page = await new_page(browser, str(gateway.api.base_url).rstrip("/"))
        await log_in(page, "omar", "/")
        names, many = page.locator("tbody .name a"), f"{loops:,}"
        filled = page.locator("tbody tr").nth(PAGE - 1).get_by_text("kPa").first
        seconds = {"overview": [await timed(page.reload(), filled) for _ in range(LOADS)]}
        await picture(page, "thousand")

        seen = set()
        for first in range(0, loops, PAGE):
            await expect(page.locator(".pager")).to_contain_text(f"{first + 1}\N{EN DASH}")
            seen |= set(await names.all_inner_texts())
            if first + PAGE < loops:
                await button(page, "Next").click()
        search = page.get_by_label("Search")
        seconds["search"] = await timed(search.fill(f"pump{100 + loops}"), page.get_by_text("1\N{EN DASH}1 of 1"))
        await search.clear()
        seconds["service factor"] = await timed(page.goto("/#/service"), page.get_by_text("Counted up to"))
        await picture(page, "thousand-service")
        count_missed("overview")

        for mode in ("advisory", "shadow"):
            await page.goto("/#/")
            for name in (f"Select all {many}", f"To {mode}"):
                await button(page, name).click()
            await expect(yes := button(page, f"Put {many} loops in {mode}")).to_be_enabled()
            seconds[f"all to {mode}"] = await timed(yes.click(), page.get_by_text(f"Switched {many} of {many} loops"))
            if mode == "advisory":
                seconds["queue"] = await timed(page.goto("/#/queue"), button(page, "Approve").nth(PAGE - 1))
                await picture(page, "thousand-queue")
                await asyncio.sleep(10)  # to see what an open queue costs the scans
            count_missed(f"all to {mode}")
        assert not page.complaints, page.complaints
    return {"seconds": seconds, "loops_seen_by_paging": len(seen), "missed_scans": missed}


def console(folder, loops="1000"):
    with fleet(folder, int(loops)) as site:
        AccountStore(site.state_dir).add_user("omar", "operator", PASSWORD)
        with site.in_auto() as gateway:
            return {"loops": site.loops} | asyncio.run(operate(gateway, site.loops))
