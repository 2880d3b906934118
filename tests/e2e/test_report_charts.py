"""A report's charts in a real browser, from the file alone."""

import numpy as np
import pytest
import pytest_asyncio
from playwright.async_api import expect

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.html_report import Section, write_report
from support.browser import new_page
from support.waiting import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]

MARKUP = "</script><img src=x><b>bold</b>"
RED_AT = """(canvas, shares) => {
  const { width, height, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const column = (share) => Array.from({ length: height }, (_, y) => 4 * (y * width + Math.round(share * width)));
  return shares.map((share) => column(share).some((at) => data[at] > 150 && data[at + 1] < 80));
}"""


@pytest_asyncio.fixture(loop_scope="module")
async def show(browser, tmp_path):
    async with await new_page(browser, tmp_path.as_uri()) as page:

        async def show(*charts):
            write_report(tmp_path / "report.html", "Title", [Section("Charts", [Figure([charts])])])
            await page.goto((tmp_path / "report.html").as_uri())
            await expect(page.locator("canvas")).to_have_count(len(charts))
            return page

        yield show
        assert not page.complaints


async def point_at(page, across, down=0.5):
    box = await page.locator(".u-over").first.bounding_box()
    await page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)


async def test_a_gap_is_blank_and_users_text_stays_text(show):
    curve = Curve(MARKUP, [0, 4, 4, 6, 10], [1, 2, np.nan, 2, 3], "line", "trip")
    page = await show(Chart(Axis(MARKUP, (0, 10)), Axis(MARKUP), [curve], MARKUP))

    async def drawn():
        return await page.locator("canvas").evaluate(RED_AT, [0.3, 0.53, 0.8]) == [True, False, True]

    await eventually(drawn, "a line with a gap")
    await point_at(page, 0.6)
    await expect(page.locator("output")).to_have_text(f"6 {MARKUP} 2")
    await expect(page.locator(".u-title, .u-label")).to_have_text([MARKUP, MARKUP])
    await expect(page.locator("img, b")).to_have_count(0)


async def test_a_column_shares_its_cursor_and_zoom_and_a_double_click_undoes_that(show):
    x = Axis("", (0, 100), offset_s=3600)
    page = await show(*(Chart(x, Axis(), [Curve(name, np.arange(101), np.arange(101))]) for name in "ab"))
    await point_at(page, 0.1)
    await page.mouse.down()
    await point_at(page, 0.3)
    await page.mouse.up()
    await point_at(page, 0.5)
    await expect(page.locator("output")).to_have_text([f"Thu 1 Jan 01:00:20 {name} 20" for name in "ab"])
    await page.locator(".u-over").first.dblclick()
    await point_at(page, 0.7)
    await expect(page.locator("output")).to_have_text([f"Thu 1 Jan 01:01:10 {name} 70" for name in "ab"])


async def test_a_heat_map_tells_the_cell_under_the_cursor(show):
    x, y = Axis("error", names=["low", "high"]), Axis("speed", names=["slow", "fast"])
    page = await show(Chart(x, y, cells=np.array([[1, 2], [3, np.nan]])))
    await point_at(page, 0.25, 0.25)
    await expect(page.locator("output")).to_have_text("error: low speed: fast 3")
    await point_at(page, 0.75, 0.25)
    await expect(page.locator("output")).to_be_hidden()


async def test_a_signal_with_no_good_value_leaves_the_other_charts_whole(show):
    blank = [Curve("none", [], [], "held"), Curve("bad", [0, 1], [np.nan, np.nan])]
    page = await show(*(Chart(Axis(), Axis(), curves) for curves in ([], blank, [Curve("flow", [1], [1], "dots")])))
    await point_at(page, 0.5)
    await expect(page.get_by_role("img", name="Chart of flow")).to_be_visible()
