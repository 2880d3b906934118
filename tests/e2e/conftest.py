"""For the browser tests. A module shares its `site(folder)` and a browser, and each test has pages of its own."""

from contextlib import AsyncExitStack

import pytest_asyncio
from playwright.async_api import expect

from plantgate.core.records import Mode
from support.browser import button, chromium, visitor


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def web(request, tmp_path_factory, browser):
    """After the browser, whose start would hold up the first scans."""
    async with request.module.site(tmp_path_factory.mktemp("site")) as web:
        yield web


@pytest_asyncio.fixture(loop_scope="module")
async def visit(web, browser):
    """Calms the plant, and gives a function that logs someone in at a new page."""
    await web.calm()
    for name, loop in web.rig.gateway.loops.items():
        if loop.state.mode is Mode.OFF:
            await web.rig.gateway.set_mode(name, Mode.SHADOW, "test")
    async with AsyncExitStack() as pages:
        yield lambda *args, **options: pages.enter_async_context(visitor(browser, web.address, *args, **options))


@pytest_asyncio.fixture(loop_scope="module")
async def page(visit):
    """An operator at the pump's page."""
    page = await visit("omar")
    await expect(button(page, "Shadow")).to_have_attribute("aria-pressed", "true")
    return page
