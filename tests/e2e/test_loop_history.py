"""A loop's past on its page: trends, the log, the service factor and the records of rival policies."""

import re
import time
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from plantgate.core.records import Event, EventKind
from plantgate.runtime.ports import Entry
from plantgate.web import history
from plantgate_policies.saving import save_policy
from support.browser import (
    button,
    each_width,
    go_to,
    look,
    picture,
    point_at,
    region,
    serious_findings,
    stretch,
    unhurried,
    visitor,
)
from support.policies import SPEED, copy_policy, document
from support.sites import INTERVAL_S
from support.waiting import eventually
from support.web import PUMP

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


def site(folder):
    copy_policy(folder / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
    error = {"name": "error", "input": "target", "minus": "pressure", "unit": "kPa"}
    save_policy(folder / "policies/pid", document("pid", [error], [SPEED], ki=0.6, interval_s=INTERVAL_S), {})
    return unhurried(folder, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(max_move=4), pumps=2)


def local(unix_s):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(unix_s)).removesuffix(":00")


async def expect_stretch(page, span_s, until):
    await eventually(lambda: stretch(page) == (span_s, until), f"{span_s} s up to {until} in the address")
    return stretch(page)[1]


async def trip(web, fault):
    await web.rig.gateway.set_input("pump", "target", 10 if web.rig.sim.true_values()["pressure"] > 22 else 35, "ada")
    await web.rig.engage()
    web.rig.sim.set_fault(fault, "P101")
    await web.rig.tripped()
    return web.rig.view().kept.tripped_at


async def test_the_service_factor_of_the_site_and_of_a_loop_ranks_what_was_lost(web, page):
    async def counted():
        return "not Good" in (await web.viewer.get("/api/v1/service-factor?days=30")).text

    await trip(web, "bad-sensor")
    await eventually(counted, "the journal to have it")  # the page reads it only once a minute
    await page.goto("/#/")
    await page.get_by_role("link", name="Service factor").click()
    await expect(region(page, "The site")).to_contain_text(re.compile(r"\d% in control.*Why time was lost.*not Good"))
    await expect(region(page, "The site")).to_contain_text(re.compile("Not counted as possible.*Before the loop was"))
    await look(page, "service")
    assert await serious_findings(page) == []
    await region(page, "Loops").get_by_role("link", name="pump", exact=True).click()
    panel = page.locator(".panel.service")
    async with page.expect_response("**/pump/service-factor?days=1") as asked:
        await button(panel, "24 h").click()
    factor = (await (await asked.value).json())["total"]["service_factor"]
    await expect(panel.locator(".factor")).to_have_text(f"{round(100 * factor, 1):g}%")
    async for width in each_width(page):
        await panel.scroll_into_view_if_needed()
        await picture(page, f"loop-service-{width}")


async def test_the_labels_of_marks_that_are_close_together_never_overlap(page):
    written = await page.evaluate("""async () => {
      const { drawChart } = await import("/console/chart.js");
      const [node, written] = [document.body.appendChild(document.createElement("div")), new Set()];
      node.style.width = "600px";
      const marks = [[1, "Start"], [13, "Advisory"], [60, "Auto"]].map(([x, label]) => ({ x, label, trip: false }));
      drawChart(node, { x: { range: [0, 100] }, y: { range: [0, 1] }, height: 100, marks });
      node.querySelector("canvas").getContext("2d").fillText = (text) => written.add(text);
      await new Promise(requestAnimationFrame);
      node.remove();
      return marks.map(({ label }) => label).filter((label) => written.has(label));
    }""")
    assert written == ["Start", "Auto"]


async def test_a_trips_row_leads_to_its_moment_and_the_address_shows_the_same(web, page):
    tripped_at = await trip(web, "bad-sensor")
    log = region(page, "Log")
    await expect(page.locator(".notice.trip")).to_contain_text("The cause is still present.")
    await expect(button(page, "Resume")).to_be_disabled()
    await expect(page.get_by_text("frozen")).to_have_count(0)
    await expect(log.get_by_role("row").nth(1)).to_contain_text("Gateway let go")  # the last row to push it down
    await log.get_by_role("row").filter(has_text="TripgatewayA value is not Good").get_by_role("link").first.click()
    await expect_stretch(page, 300, pytest.approx(tripped_at + 60, abs=0.01))
    await page.reload()
    async for _ in each_width(page):
        await expect(log.locator("[aria-current]").filter(has_text="Trip").last).to_be_visible()
        await point_at(page, tripped_at, "Trip: A value is not Good", "Speed setpoint")  # the cursor is shared
    await look(page, "loop-moment")
    await eventually(lambda: time.time() > tripped_at + 3)
    await point_at(page, tripped_at + 2, "Pressure: no good value")
    web.rig.sim.clear_fault("bad-sensor")
    await expect(page.locator(".notice.trip")).to_contain_text("The cause has cleared.")


async def test_the_trends_zoom_and_pan_and_come_back_to_now(page):
    async for _ in each_width(page):
        await button(page, "1 h").click()
        await button(page, "Earlier").click()
        until = await expect_stretch(page, 3600, pytest.approx(time.time() - 1800, abs=60))
        await button(page, "Zoom in").click()
        await expect_stretch(page, 1800, pytest.approx(until - 900, abs=0.01))
        await button(page, "Back to now").click()
        await expect_stretch(page, 1800, False)

    await button(page, "Earlier").click()
    until = await expect_stretch(page, 1800, pytest.approx(time.time() - 900, abs=60))
    await page.reload()  # so that no reply for an earlier view draws the chart anew amid the drag
    plot = page.locator(".u-over").first
    await point_at(page, until - 900, "no good value")
    box = await plot.bounding_box()
    await page.mouse.down()
    await page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 30, steps=3)
    await page.mouse.up()
    await expect_stretch(page, pytest.approx(450, abs=10), pytest.approx(until - 450, abs=10))
    await page.keyboard.down("Control")
    await page.mouse.wheel(0, -100)
    await page.keyboard.up("Control")
    await eventually(lambda: stretch(page)[0] < 350, "the wheel to zoom in")


async def test_a_bucket_is_told_as_a_range_and_an_old_moment_has_the_journals_own_readings(web, page, monkeypatch):
    tripped_at = await trip(web, "pump-stopped")
    await eventually(lambda: web.rig.view().latest.scan.inputs[0] < 0.001)
    await go_to(page, tripped_at + 600, 28800)
    await point_at(page, tripped_at, r"(?s)^Between .* and .*Pressure \S+ to \d")

    monkeypatch.setattr(history, "time", SimpleNamespace(time=lambda: time.time() + 3 * 86400))
    await button(page, "Go to…").click()
    await page.get_by_label("Go to a moment").fill(local(tripped_at))
    await button(page, "Go").click()
    await button(page, "5 min").click()
    await point_at(page, tripped_at, r"(?s)^Recorded at .*Pressure \S+ kPa.*Between .* to \d")
    await look(page, "loop-old-moment")


async def test_the_log_goes_back_to_its_first_row_and_then_says_so(web, page):
    loop, now = web.rig.gateway.loops["pump2"], time.time()
    notes = [Event(EventKind.INPUT, "target", f"note {number}", "ada") for number in range(100)]
    await web.rig.gateway.journal.commit([Entry(loop.setup, now, None, notes)], 30)  # a page ends amid one time
    await page.goto("/#/loops/pump2")
    log = region(page, "Log")
    rows = log.locator("tbody tr")
    await expect(rows).to_have_count(40)
    while await button(page, "Show older").is_visible():
        before = await rows.count()
        await button(page, "Show older").click()
        await expect(rows).not_to_have_count(before)
    async for width in each_width(page):
        await (ending := log.get_by_text("The journal has nothing older.")).scroll_into_view_if_needed()
        await expect(ending).to_be_in_viewport(ratio=0.9)
        await picture(page, f"log-end-{width}")
    await expect(log.get_by_role("row").last).to_contain_text("Gateway started")
    assert await log.get_by_role("cell", name="note").all_inner_texts() == [note.text for note in reversed(notes)]


async def test_a_viewer_compares_policies_and_sees_the_challengers_line_and_column(web, browser):
    await web.calm()
    gateway = web.rig.gateway
    await gateway.activate("pump", "greedy", "erin")
    await gateway.roll_back("pump", "erin")
    await gateway.set_challenger("pump", "pid", "erin")
    async with visitor(browser, web.address, "vera") as viewer:
        await expect(region(viewer, "Log")).to_contain_text("Policy rolled back")
        await button(viewer, "Decisions").click()
        await expect(viewer.get_by_role("columnheader", name="Challenger")).to_be_visible()
        purple = """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((red, i) => i % 4 == 0 && Math.min(red, data[i + 2]) > data[i + 1] + 80).length;
        }"""

        async def line_shows():
            return await viewer.locator(".output canvas").evaluate(purple) > 20

        async def has_a_record():
            return (await web.viewer.get(f"{PUMP}/scorecard?of=challenger")).json()["seconds_in_mode"]["challenger"]

        await eventually(line_shows, "the challenger's line")
        await eventually(has_a_record)
        await viewer.get_by_text("Compare policies").click()
        cards = viewer.get_by_role("group", name="Scorecards")
        heads = ["Policy", "Active: pump", "Challenger: pid", "Previous: greedy"]
        await expect(cards.get_by_role("columnheader")).to_have_text(heads)
        await expect(cards.get_by_role("row", name="Changed by a limit")).to_contain_text(re.compile(r"\d%.*\d%"))
        await look(viewer, "loop-compare")
        assert await serious_findings(viewer) == []
    await gateway.set_challenger("pump", None, "erin")
