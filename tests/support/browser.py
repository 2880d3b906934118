"""The machine's Chromium, and pages that note every error and every request that leaves the gateway."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from support.machine import require_program
from support.web import PASSWORD

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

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
