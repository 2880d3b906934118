"""The machine's Chromium, and pages that note every error and every request that leaves the gateway."""

import os
import re
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from playwright.async_api import async_playwright, expect

from plantgate.web.pages import FOLDER
from support.machine import ROOT, require_program
from support.sites import INTERVAL_S
from support.waiting import eventually
from support.web import PASSWORD, served

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_AXE = ROOT / "tests/axe/node_modules/axe-core/axe.min.js"
SCREENS = {360: 740, 768: 1024, 1280: 800}
# How long a page waits for a frame before it disables its buttons, and how long it shows a message.
_TIMERS = {"api.js": "STALE_AFTER_MS", "shell.js": "NOTICE_MS"}
_LAID_OUT = """async (width) => {
  do await new Promise(requestAnimationFrame);
  while (!matchMedia(`(width: ${width}px)`).matches);
  await new Promise(requestAnimationFrame); // charts and the top bar follow a frame later
}"""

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


async def slow_timers(page):
    """On a busy machine they would run out by chance, and a click or a message would be lost."""
    for name, timer in _TIMERS.items():
        script = (FOLDER / name).read_text(encoding="utf-8")
        script, found = re.subn(rf"const {timer} = \d+;", f"const {timer} = 600000;", script)
        assert found, f"{name} has no {timer}"
        reply = {"body": script, "content_type": "text/javascript"}
        await page.route(f"**/console/{name}", lambda route, _, reply=reply: route.fulfill(**reply))


@asynccontextmanager
async def visitor(browser, address, name, path="/#/loops/pump", *, paused=False, **options):
    """A page that is logged in, and must end with no complaint. A `paused` one has its true timers, and no time."""
    async with await new_page(browser, address, **options) as page:
        if paused:  # before any timer is set, since a false clock cannot clear a real one
            await page.clock.install(time=0)
            await page.clock.pause_at(3600)
        else:
            await slow_timers(page)
        await log_in(page, name, path)
        yield page
        assert not page.complaints


def unhurried(folder, edit=None, **options):
    """`served`, with recommendations that neither expire nor are withdrawn as the pump settles."""

    def edit_all(site):
        site["plants"]["rig"]["scan_s"] = INTERVAL_S / 2
        for loop in site["loops"].values():
            loop["recommendation_ttl_s"] = 900
            loop["inputs"]["pressure"]["recommendation_drift"] = 100
        if edit:
            edit(site)

    return served(folder, edit_all, **options)


async def log_in(page, name, path="/#/loops/pump"):
    await page.goto(path)
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Password").fill(PASSWORD)
    await page.keyboard.press("Enter")
    await expect(button(page, "Stop all")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def stretch(page):
    """The span and the end of the time that the address names. `page.url` learns of a change a moment late."""
    asked = dict(part.split("=") for part in page.url.partition("?")[2].split("&") if part)
    return int(asked.get("span", 300)), "until" in asked and datetime.fromisoformat(asked["until"]).timestamp()


async def go_to(page, until, span_s=300):
    """Show the pump's page as of a fixed time, which no later row or point can push out of view."""
    await page.goto(f"/#/loops/pump?until={datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%S.%f}Z&span={span_s}")


async def point_at(page, when, *patterns):
    """Point at a moment in the first chart until the charts' tooltips match. A chart may move or be drawn anew."""
    plot = page.locator(".u-over").first

    async def told():
        (span_s, until), box = stretch(page), await plot.bounding_box()
        if not (box and until and 0 < until - when < span_s):
            return False
        for y in (31, 30):  # a pointer that has not moved tells a new chart nothing
            await plot.hover(position={"x": box["width"] * (1 - (until - when) / span_s), "y": y})
        tips = await page.locator(".u-over output").all_text_contents()
        return len(tips) >= len(patterns) and all(map(re.search, patterns, tips))

    await eventually(told, f"tooltips with {patterns}")


async def each_width(page):
    """Resize the page to a phone, a tablet and a laptop in turn."""
    for width, height in SCREENS.items():
        await page.set_viewport_size({"width": width, "height": height})
        await page.evaluate(_LAID_OUT, width)
        yield width


async def look(page, state):
    """At each width, the page fits and Stop all stays in reach."""
    async for width in each_width(page):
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
