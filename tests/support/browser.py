"""The machine's Chromium, and pages that note every error and every request that leaves the gateway."""

import os
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from support.machine import ROOT, require_program
from support.web import PASSWORD

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_AXE = ROOT / "tests/axe/node_modules/axe-core/axe.min.js"
SCREENS = {360: 740, 768: 1024, 1280: 800}

expect.set_options(timeout=30_000)


@asynccontextmanager
async def chromium():
    path = require_program("chromium", "chromium-browser", "google-chrome")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


async def new_page(browser, address, **options):
    """`page.complaints` gathers what must not happen. The browser's own note of a refused request is not one."""
    page = await browser.new_page(base_url=address, **{"viewport": {"width": 1400, "height": 900}} | options)
    page.complaints = []

    def logged(message):
        if message.type in ("error", "warning") and not message.text.startswith("Failed to load resource"):
            page.complaints.append(message.text)

    def answered(response):
        if response.status >= 400 and response.status not in (401, 409):
            page.complaints.append(f"{response.status} from {response.url}")

    page.on("console", logged)
    page.on("response", answered)
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: request.url.startswith(address) or page.complaints.append(request.url))
    return page


async def log_in(page, name, path="/#/loops/pump"):
    await page.goto(path)
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Password").fill(PASSWORD)
    await page.keyboard.press("Enter")
    await expect(button(page, "Stop all")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def each_width(page):
    """Resize the page to a phone, a tablet and a laptop in turn."""
    for width, height in SCREENS.items():
        await page.set_viewport_size({"width": width, "height": height})
        yield width


async def look(page, state):
    """At each width, the page fits and Stop all stays in reach."""
    async for width in each_width(page):
        await page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, state
        counts = "[...document.querySelectorAll('.counts')].every((bar) => bar.scrollWidth <= bar.clientWidth)"
        assert await page.evaluate(counts), f"{state}: the top bar's counts are cut off"
        if await (stop := button(page, "Stop all")).count():
            await page.evaluate("scrollTo(0, 1e6)")
            await expect(stop).to_be_in_viewport(ratio=1)
            await page.evaluate("scrollTo(0, 0)")
        await picture(page, f"{state}-{width}")


async def picture(page, name):
    """Only if PLANTGATE_SCREENSHOTS names a folder for it."""
    if folder := os.environ.get("PLANTGATE_SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/{name}.png")


async def serious_findings(page):
    """What axe-core holds to be serious or critical, in the page as it stands."""
    require_program("node")
    assert _AXE.exists(), "axe-core is not installed: run `npm ci --prefix tests/axe`"
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(_AXE.read_text(encoding="utf-8"))
    found = await page.evaluate("axe.run({ resultTypes: ['violations'] }).then((result) => result.violations)")
    return [
        f"{rule['id']}: {node['html']:.150} {node['failureSummary']}"
        for rule in found
        for node in rule["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
