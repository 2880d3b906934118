"""A loop's page on a phone, a tablet and a laptop: past moments, rival policies, and what must not mislead."""

import re
import time
import tomllib
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import tomli_w
from playwright.async_api import expect

from plantgate.core.records import Event, EventKind, Mode
from plantgate.demo.starter import write_starter
from plantgate.runtime.closing import Closing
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
from support.policies import SPEED, copy_policy, document, edit_manifest
from support.proxy import Proxy
from support.rigs import simulator
from support.sites import INTERVAL_S
from support.waiting import eventually
from support.web import PUMP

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
    """pump2 has the manual's PID, which subtracts the pressure from its target, and stages. The tanks have a proxy.

    Only an operator switches pump3, which has no watchdog. The simulator's permit stands in for its remote switch.
    """
    copy_policy(folder / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
    error = {"name": "error", "input": "target", "minus": "pressure", "unit": "kPa"}
    save_policy(folder / "policies/pid", document("pid", [error], [SPEED], ki=0.6, interval_s=INTERVAL_S), {})

    def edit(site):
        site["loops"]["pump"]["outputs"]["speed"]["max_move"] = 4
        header = {"node": "s=PT101.PV", "unit": "kPa", "valid": [-2, 60], "on_bad": {"keep_last_s": 600}}
        site["loops"]["pump2"]["inputs"]["header"] = header
        site["loops"]["pump2"]["policy"] = "policies/pid"
        speed = site["loops"]["pump2"]["outputs"]["speed"]
        staged = {"values": [30, 40, 50, 60], "min_dwell_s": 600}
        site["loops"]["pump2"]["outputs"]["speed"] = {key: speed[key] for key in ("node", "readback", "unit")} | staged
        by_hand = {"engage": [], "release": [], "in_control": "s=P103.Permit", "heartbeat": "none"}
        site["loops"]["pump3"]["handshake"] = by_hand
        site["plants"]["cellar"], site["loops"]["tanks"] = quick_tanks(folder, proxy.endpoint)

    async with (
        simulator(plant="tanks", time_scale=5, watchdog_s=60) as tanks,
        Proxy(urlsplit(tanks.endpoint).port) as proxy,
        unhurried(folder, edit, pumps=3) as web,
    ):
        web.proxy, web.tanks = proxy, tanks
        web.rig.sim.set_permit(False, "P103")
        yield web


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


async def test_the_measurement_is_what_the_site_says_and_a_substitute_is_plain(web, page):
    await page.goto("/#/loops/pump2")
    web.rig.sim.set_fault("pump-stopped", "P102")
    reading = page.locator(".input .reading").first
    await expect(reading).to_have_text(re.compile(r"Pressure0\.00kPaTarget30\.00"))
    await web.rig.gateway.set_mode("pump2", Mode.OFF, "ada")
    web.rig.sim.set_fault("bad-sensor", "P101")
    await expect(page.get_by_text("A substitute stands in for header")).to_be_visible()
    await expect(page.locator(".notices").first).to_contain_text("A permissive is not met: The pump is stopped.")
    await expect(page.get_by_text("Holding")).to_have_count(0)
    await look(page, "loop-off")


async def test_a_staged_output_reads_as_a_stage_and_the_log_names_its_dwell(web, page):
    await page.goto("/#/loops/pump2")
    await web.rig.gateway.set_input("pump2", "target", 40, "ada")
    await web.rig.engage(loop="pump2")
    await button(page, "Decisions").click()
    await expect(region(page, "Log")).to_contain_text("Speed: least time at a stage")
    await expect(page.locator(".output .reading > .value")).to_have_text(re.compile(r"^[45]0Hz$"))
    await expect(region(page, "Log")).to_contain_text("No move allowed")
    await look(page, "loop-staged")
    await web.rig.gateway.set_mode("pump2", Mode.OFF, "ada")


async def test_a_cause_that_cannot_be_seen_is_never_said_to_have_cleared(web, page):
    await page.goto("/#/loops/pump")
    await web.rig.gateway.set_input("pump", "target", 12, "ada")
    web.rig.sim.set_fault("write-refused", "P101")
    await web.rig.gateway.set_mode("pump", Mode.AUTO, "ada")
    notice, log = page.locator(".notice.trip"), region(page, "Log")
    await expect(notice).to_contain_text("refused a write: s=P101.RemoteSP")
    await expect(notice).to_contain_text("cannot see whether the cause has cleared")
    await expect(log.get_by_role("row").nth(1)).to_contain_text("Gateway let go")  # and no "Hold ended" after it
    for mode in ("Advisory", "Auto"):
        await expect(button(page, mode)).to_be_disabled()
    await go_to(page, web.rig.view().kept.tripped_at + 1)
    await button(page, "Decisions").click()
    await expect(log.get_by_role("row").filter(has_text="Write refused").first).to_contain_text("BadUserAccessDenied")
    await expect(log.get_by_role("row").filter(has_text="The DCS refused a write")).to_contain_text("Trip")
    await look(page, "loop-tripped")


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


async def test_a_loop_with_no_watchdog_is_marked_and_says_when_the_operator_must_switch_it(web, page):
    await page.goto("/#/loops/pump3")
    await expect(page.locator(".status")).to_contain_text("No watchdog: nothing takes this loop back")
    await button(page, "Advisory").click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("to remote in the DCS.*No watchdog"))
    await button(page, "Switch to advisory").click()
    await expect(page.locator(".notice")).to_contain_text(["Switch the loop to remote in the DCS."])
    web.rig.sim.set_permit(True, "P103")
    await expect(page.locator(".status")).to_contain_text("Control: Gateway")
    await button(page, "Off").click()
    await expect(page.locator(".status")).to_contain_text("Control: Nobody")
    await expect(page.locator(".notice")).to_have_text([re.compile("still in remote")])
    await look(page, "loop-left-in-remote")
    await button(page, "Stop all").click()
    await expect(page.locator(".toast.refused")).to_contain_text("may not have taken over, so check there: pump3")
    await button(page, "Dismiss").click()

    await page.get_by_role("link", name="1 left in remote").click()
    await expect(page.locator("tbody tr").first).to_contain_text(re.compile("pump3.*Left in remote.*No watchdog"))
    await expect(page.locator(".notice").first).to_contain_text("1 loop left in remotepump3")
    await look(page, "left-in-remote")
    web.rig.sim.set_permit(False, "P103")
    await expect(page.get_by_text("left in remote")).to_have_count(0)
    await button(page, "All").click()


async def test_a_dcs_that_stays_in_remote_despite_its_watchdog_is_not_said_to_be_in_control(web, page):
    loop = web.rig.gateway.loops["pump"]
    await button(page, "Sound off").click()
    await page.evaluate("() => { OscillatorNode.prototype.stop = () => (window.sounded = true); }")
    with pytest.MonkeyPatch.context() as patch:  # the simulator's own watchdog never fails
        sense = type(loop.wiring).sense

        def in_remote(wiring, *args):
            sensed = sense(wiring, *args)
            return sensed._replace(in_control=(1.0,)) if wiring is loop.wiring else sensed

        patch.setattr(type(loop.wiring), "sense", in_remote)
        await expect(page.locator(".status")).to_contain_text("Control: Not this gateway")
        await expect(page.locator(".notice")).to_contain_text(["Nobody steers, unless another program does"])
        await expect(page.locator(".modes")).to_contain_text("first switch the loop out of remote")
        await expect(button(page, "Auto")).to_be_disabled()
        await eventually(lambda: page.evaluate("window.sounded"), "a sound")
    await button(page, "Sound on").click()
    await expect(page.locator(".status")).to_contain_text("Control: DCS")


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
    await expect(log).to_contain_text("The journal has nothing older.")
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


async def test_an_outcome_stays_and_a_half_typed_reason_goes_on_to_the_next_card(web, page):
    first, card = await web.recommendation(), region(page, "Recommendation")
    await card.get_by_label("Reason for rejecting").fill("Too much at o")
    await web.rig.gateway.approve(first["id"], "DCS rig")
    await expect(card.get_by_role("status")).to_have_text("Approved by DCS rig. It was written.")
    await page.keyboard.type("nce")
    await button(page, "Show the new one").click()
    await expect(card.get_by_label("Reason for rejecting")).to_have_value("Too much at once")
    await look(page, "loop-next-card")
    await card.locator(".moves").hover()  # or the next card soon takes its place
    await expect(button(page, "Reject")).to_be_enabled()
    await button(page, "Reject").press("Enter")
    await expect(card.get_by_role("status")).to_be_focused()
    await expect(card.get_by_role("status")).to_contain_text("Rejected by omar: Too much at once. Nothing was written.")
    await web.rig.gateway.stop_all("ada")
    await page.reload()
    await expect(card).to_contain_text(re.compile(r"The last one, closed at .* Nothing was written\."))


async def test_an_unanswered_approval_stays_on_its_card_if_the_gateway_has_forgotten_it(web, page, monkeypatch):
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await web.recommendation()
    monkeypatch.setattr(Closing, "of", lambda *_: None)  # as after a restart
    monkeypatch.setattr(web.rig.gateway.loops["pump"], "_closed", None)
    await page.route("**/approve", lose_the_reply, times=1)
    await button(page, "Approve").click()
    await page.mouse.move(0, 0)
    await web.rig.scans(14)  # of the tanks too, which takes longer than a closed card lingers
    await expect(region(page, "Recommendation").get_by_role("status")).to_contain_text("check in the DCS")


async def test_the_tanks_card_opens_with_no_jump_and_shows_its_reasons_and_forecasts(web, page):
    await page.goto("/#/loops/tanks")
    await web.rig.engage(Mode.ADVISORY, "tanks")
    card, trends = region(page, "Recommendation"), region(page, "Trends")
    await expect(card).to_contain_text("None is waiting.")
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


async def test_a_ride_through_says_how_long_it_may_last(web, page):
    await page.goto("/#/loops/tanks")
    await web.rig.engage(Mode.AUTO, "tanks")
    web.proxy.black_hole()
    web.proxy.cut()
    await expect(page.locator(".notice.hold")).to_contain_text(re.compile(r"Riding through.*link.*clears by \d\d:"))
    await look(page, "loop-riding")
    web.proxy.heal()
    web.proxy.cut()
