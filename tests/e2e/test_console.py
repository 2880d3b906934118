"""The console in Chromium, against a real gateway and simulator. Any console error or outside request fails a test.

The few that are not marked `long` prove its safety.
"""

import asyncio
import re
import shutil
from contextlib import asynccontextmanager, suppress
from datetime import datetime

import pytest
from playwright.async_api import expect

from plantgate.config.site import PlantSpec
from plantgate.core.records import EventKind, Mode
from plantgate.demo.starter import EXAMPLES
from plantgate.web import live
from support.browser import button, each_width, go_to, look, picture, point_at, region, unhurried, visitor
from support.policies import copy_policy, edit_manifest
from support.sites import INTERVAL_S
from support.waiting import eventually
from support.web import PUMP, served

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "<img src=//elsewhere.invalid/x><b>bold</b>"


def site(folder):
    """pump2's recommendations soon expire, and pump3 may not pass 22 kPa."""
    copy_policy(folder / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
    model = (EXAMPLES / "pump-model.toml").read_text(encoding="utf-8")
    (folder / "model.toml").write_text(re.sub(r"period_s = .*", f"period_s = {INTERVAL_S}", model), encoding="utf-8")

    def edit(site):
        site["loops"]["pump"]["outputs"]["speed"]["max_move"] = 4
        site["loops"]["pump2"]["recommendation_ttl_s"] = 3
        site["loops"]["pump3"]["constraints"] = {"model": "model.toml", "limits": {"pressure": {"max": 22}}}

    return unhurried(folder, edit, pumps=3)


@asynccontextmanager
async def cable(address):
    """Another address for the gateway, and an event. While that is clear, nothing passes and no error tells of it."""
    plugged, ends = asyncio.Event(), []
    plugged.set()

    async def carry(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                await plugged.wait()
                writer.write(data)
        writer.close()

    async def connect(near_reader, near):
        far_reader, far = await asyncio.open_connection("127.0.0.1", address.rpartition(":")[2])
        ends.extend((near, far))
        await asyncio.gather(carry(near_reader, far), carry(far_reader, near))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", plugged
        finally:
            plugged.set()
            for end in ends:
                end.close()


def card(page):
    return region(page, "Recommendation")


@pytest.mark.long
async def test_a_fallback_that_steers_is_named_and_its_proposals_are_its_own(browser, tmp_path):
    narrow = copy_policy(tmp_path / "policies/narrow", interval_s=INTERVAL_S, selection="greedy")
    edit_manifest(narrow, "^minus.*", r"\g<0>\ntrained = [100, 200]")

    def edit(site):
        site["loops"]["pump"] |= {"fallback": site["loops"]["pump"]["policy"], "policy": "policies/narrow"}

    async with served(tmp_path, edit) as web, visitor(browser, web.address, "omar") as page:
        await web.rig.engage()
        await expect(page.get_by_text("The policy takes over again once it has answers.")).to_be_visible()
        await expect(page.get_by_role("row", name=re.compile("Fallback, steering"))).to_contain_text("Hz")
        await expect(page.get_by_role("row", name=re.compile("narrow Active"))).not_to_contain_text("Hz")


async def test_an_operator_goes_to_advisory_approves_and_sees_the_pump_move(web, page):
    await page.get_by_label("New target").fill("35,5")
    await page.keyboard.press("Enter")
    await expect(page.locator(".entry")).to_contain_text("35.50 kPa")
    await button(page, "Advisory").click()
    await expect(page.get_by_role("region", name="Scorecard")).to_contain_text("Changed by a limit")
    assert web.rig.state().mode is Mode.SHADOW
    await button(page, "Switch to advisory").click()

    await expect(card(page)).to_contain_text("Speed may move by at most 4 Hz")
    await expect(card(page)).to_contain_text("Q-table rows")
    await expect(page).to_have_title("(1 recommendation) pump · plantgate")
    shown = (await card(page).locator(".to").inner_text()).split()[0]
    await button(page, "Approve").click()
    await expect(card(page)).to_contain_text("Approved by omar. It was written.")
    await expect(page.locator(".output .reading > .value")).to_have_text(f"{shown}Hz")
    assert web.rig.sim.read("P101.WorkingSP") == pytest.approx(float(shown), abs=0.005)
    await expect(page.get_by_role("row", name=re.compile("Approved omar"))).to_be_visible()
    await expect(page.locator(".output .plot").get_by_role("img", name="move")).to_be_visible()

    await button(page, "Shadow").click()  # lowering asks nothing
    await eventually(lambda: web.rig.state().mode is Mode.SHADOW)


async def test_a_rejection_writes_nothing_and_markup_in_a_reason_stays_text(web, page):
    await web.recommendation()
    writes = len(web.rig.setpoint_writes())
    await page.get_by_label("Reason for rejecting").fill(MARKUP)
    await button(page, "Reject").click()
    await expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    await button(page, "Auto").click()
    await expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    await page.keyboard.press("Escape")
    assert (len(web.rig.setpoint_writes()), web.rig.state().mode) == (writes, Mode.ADVISORY)

    async def marked():
        marks = (await web.viewer.get(f"{PUMP}/trend")).json()["marks"]
        return next((mark for mark in marks if mark["subject"] == "off"), None)

    await web.rig.gateway.set_mode("pump", Mode.OFF, "omar", MARKUP)
    at = datetime.fromisoformat((await eventually(marked, "the journal to have it"))["at"]).timestamp()
    await go_to(page, at + 30, 60)
    await point_at(page, at, re.escape(f"Off: omar: {MARKUP}"))


@pytest.mark.long
async def test_an_expired_card_stays_under_the_pointer_and_cannot_approve_the_next(web, page):
    await page.goto("/#/loops/pump2")
    await web.rig.engage(Mode.ADVISORY, "pump2")
    await card(page).locator(".moves").hover()
    await expect(card(page)).to_contain_text("Expired: Nobody answered in time. Nothing was written.")
    await web.rig.gateway.set_input("pump2", "target", 5, "erin")
    await web.rig.scans(28)  # longer than a card lingers once the pointer has left
    await expect(card(page).locator(".to")).to_have_text("50.00 Hz")
    await expect(button(page, "Approve")).to_be_disabled()
    click_and_look = "link => (link.click(), !document.querySelector('.approve:enabled'))"
    assert await button(page, "Show the new one").evaluate(click_and_look), "a double click would approve it"
    await expect(card(page).locator(".to")).to_have_text(re.compile(r"3\d\.\d\d"))


@pytest.mark.long
async def test_of_two_operators_racing_one_writes_and_the_other_is_told(web, browser, page):
    async with visitor(browser, web.address, "erin") as rival:
        await web.recommendation()
        writes, both_clicked = len(web.rig.setpoint_writes()), asyncio.Barrier(2)

        async def at_the_same_time(route):
            await both_clicked.wait()
            await route.continue_()

        for each in (page, rival):
            await each.route("**/approve", at_the_same_time, times=1)
            await button(each, "Approve").click()
        for each in (page, rival):
            await expect(card(each).get_by_role("status")).to_contain_text("It was written.")
        await expect(card(page).get_by_role("status")).to_be_focused()

        async def the_loser_is_told():
            won, lost = sorted([await card(each).get_by_role("status").inner_text() for each in (page, rival)])
            return lost == f"Your answer came too late. {won}"

        await eventually(the_loser_is_told)
        assert len(web.rig.setpoint_writes()) == writes + 1
        late = page if "too late" in await card(page).get_by_role("status").inner_text() else rival
        await late.evaluate(
            "() => { Date.now = () => 0; }"
        )  # the card lingers, though resizing takes the pointer off it
        async for width in each_width(late):
            await (outcome := card(late).get_by_role("status")).hover()
            await expect(outcome).to_contain_text("too late")
            link, title = button(late, "Show the new one"), card(late).get_by_role("heading", name="Recommendation")
            await expect(link).to_be_visible()
            beside = "(link, title) => link.getBoundingClientRect().top < title.getBoundingClientRect().bottom"
            assert await link.evaluate(beside, await title.element_handle()), "the link pushes the buttons down"
            await picture(late, f"loop-too-late-{width}")


@pytest.mark.long
async def test_a_slow_reply_to_another_command_does_not_close_the_card(web, page):
    answered, let_through = asyncio.Event(), asyncio.Event()

    async def slowly(route):
        response = await route.fetch()
        answered.set()
        await let_through.wait()
        await route.fulfill(response=response)

    await page.route("**/inputs/target", slowly, times=1)
    await page.get_by_label("New target").fill("35")
    await page.keyboard.press("Enter")
    await answered.wait()
    await web.recommendation()
    await expect(card(page).locator(".left")).to_contain_text("left")
    let_through.set()
    await expect(page.get_by_label("New target")).to_be_empty()
    assert not await card(page).get_by_role("status").inner_text()


@pytest.mark.long
async def test_the_card_shows_the_forecast_and_names_the_constraint(web, page):
    await page.goto("/#/loops/pump3")
    await web.rig.engage(Mode.ADVISORY, "pump3")
    await expect(card(page)).to_contain_text("Pressure must stay below 22 kPa")
    await expect(card(page).get_by_role("img", name="max 22 kPa")).to_be_visible()


@pytest.mark.long
async def test_a_trip_leads_the_overview_says_what_to_do_and_is_acknowledged(web, page):
    await page.goto("/#/")
    await web.rig.engage(loop="pump2")
    web.rig.sim.set_fault("bad-sensor", "P102")
    await expect(page.locator("tbody tr").first).to_contain_text(re.compile("pump2.*Tripped.*Bad"))
    await page.keyboard.press("/")
    await page.keyboard.type("p2")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.locator("tbody").get_by_role("link", name="pump2").click()
    await expect(page.locator(".notice.trip")).to_contain_text(re.compile(r"Tripped at \d\d:.*Check the instrument"))
    web.rig.sim.clear_fault("bad-sensor", "P102")
    await expect(page.locator(".notice.trip")).to_contain_text("The cause has cleared.Acknowledge the trip.")
    await button(page, "Acknowledge").click()
    await expect(page.locator(".notice.trip")).to_have_count(0)
    assert web.rig.state("pump2").mode is Mode.SHADOW


@pytest.mark.long
async def test_a_warning_shows_by_the_value_trend_and_leads_a_paged_overview_that_fits(web, page, monkeypatch):
    warned = web.rig.gateway.loops["pump3"]._warning
    monkeypatch.setattr(type(warned), "text", property(lambda self: "The plant has drifted." * (self is warned)))
    await page.goto("/#/loops/pump3")
    await expect(page.locator(".notice.warning")).to_contain_text("The plant has drifted.")
    await expect(page.locator(".worth .plot").get_by_role("img", name="value")).to_be_visible()
    monkeypatch.setattr(live, "PAGE", 2)
    await page.goto("/#/")
    await expect(page.locator("tbody tr").first).to_contain_text(re.compile("pump3.*Warning"))

    await page.get_by_role("link", name="pump3").evaluate("link => link.append('_'.padEnd(59, 'x'))")
    async for width in each_width(page):
        overflow = await page.locator(".scroll").evaluate("node => node.scrollWidth - node.clientWidth")
        assert overflow == 0, f"at {width} px the longest name pushes the values out of view"
    await look(page, "longest-name")
    await button(page, "Next").click()
    await expect(page.locator(".pager")).to_contain_text(re.compile("3.3 of 3"))
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_stop_all_takes_one_click_even_over_an_open_question(web, page):
    await web.recommendation()
    await expect(button(page, "Advisory")).to_have_attribute("aria-pressed", "true")
    await button(page, "Auto").click()
    await button(page, "Stop all").click()
    await expect(page.get_by_text("Stopped.")).to_be_visible()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert web.rig.state().mode is Mode.SHADOW
    await eventually(lambda: (EventKind.STOP, "omar") in [(event.kind, event.who) for event in web.rig.events("pump")])


async def test_a_viewer_sees_the_recommendation_and_can_do_nothing(web, browser):
    await web.calm()
    async with visitor(browser, web.address, "vera") as page:
        await web.recommendation()
        await expect(card(page)).to_contain_text("The policy saw")
        await web.rig.scans(8)  # longer than a new card's buttons take to wake
        for name in ("Approve", "Reject", "Auto", "Shadow", "Set", "Stop all"):
            await expect(button(page, name)).to_be_disabled()
        await button(page, "Log out").click()
        await expect(button(page, "Log in")).to_be_visible()
        await page.goto("/docs")
        await expect(page.get_by_role("heading", name="/api/v1/stop")).to_be_visible()
        await expect(page.get_by_text("The names in the examples are made up.")).to_be_visible()


@pytest.mark.long
async def test_an_engineer_sees_both_proposals_activates_and_rolls_back(web, browser):
    await web.calm()
    async with visitor(browser, web.address, "erin") as page:
        await expect(page.get_by_role("option")).to_have_text(["greedy"])
        copy_policy(web.rig.gateway.loaded.path.parent / "policies/later", interval_s=INTERVAL_S)
        await expect(page.get_by_role("option")).to_have_text(["greedy", "later"])
        sent = []
        page.on("request", lambda request: request.method == "GET" or sent.append(request.method))
        async for width in each_width(page):
            if sent:
                await button(page, "Remove challenger").click()
            await button(page, "Try as challenger").dblclick()
            await button(page, "Remove challenger").hover()
            await picture(page, f"challenger-{width}")
        await expect(page.get_by_role("region", name="Policy")).to_contain_text(re.compile("Hzgreedy.*Challenger.*Hz"))

        async def has_a_record():
            return (await web.viewer.get(f"{PUMP}/scorecard?of=challenger")).json()["seconds_in_mode"]["challenger"]

        await eventually(has_a_record)
        assert sent == ["PUT", "DELETE", "PUT", "DELETE", "PUT"]
        for step, active in (("Activate challenger", "greedy"), ("Roll back to pump", "pump")):
            await button(page, step).click()
            if active == "greedy":
                await expect(page.get_by_role("region", name="Scorecard")).to_contain_text(re.compile(r"Challenger \d"))
            await button(page, "Activate").click()
            await expect(page.get_by_role("region", name="Policy")).to_contain_text(f"{active}Active")

        policies = web.rig.gateway.loaded.path.parent / "policies"
        copy_policy(policies / "edited", interval_s=INTERVAL_S)
        for name in ("edited", "pump"):
            (await web.engineer.put(f"{PUMP}/policy", json={"policy": name})).raise_for_status()
        shutil.copytree(policies / "greedy", policies / "edited", dirs_exist_ok=True)
        await page.reload()
        await button(page, "Roll back to edited").click()
        await button(page, "Activate").click()
        await expect(page.get_by_text("The files of edited have changed since it last ran")).to_be_visible()
        assert (await web.loop())["policy"]["name"] == "pump"


async def test_a_page_that_loses_the_gateway_is_stale_within_3_s_and_recovers(web, browser):
    await web.calm()
    async with cable(web.address) as (address, plugged), visitor(browser, address, "omar", paused=True) as page:
        await expect(button(page, "Auto")).to_be_enabled()
        plugged.clear()
        await web.rig.scans(4)
        await page.clock.run_for(3000)
        await expect(page.get_by_text("No contact with the gateway")).to_be_visible()
        await expect(button(page, "Auto")).to_be_disabled()
        await expect(page.locator(".reading > .value").first).to_have_css("text-decoration-line", "line-through")
        await button(page, "Stop all").click()
        await page.clock.run_for(3000)
        await expect(page.locator(".toast")).to_contain_text("Stop all is not confirmed.")
        plugged.set()
        await expect(page.locator(".toast")).to_contain_text("Stopped.")
        await page.clock.resume()
        await expect(button(page, "Auto")).to_be_enabled()
        await expect(page.get_by_text("No contact with the gateway")).to_be_hidden()


@pytest.mark.long
async def test_a_rehearsal_says_so_on_the_page_and_in_its_title(visit, page, monkeypatch):
    await expect(page.get_by_text("Rehearsal.")).to_have_count(0)
    monkeypatch.setattr(PlantSpec, "rehearsal", True)
    rehearsal = await visit("omar")
    await expect(rehearsal.get_by_text("This plant is simulated")).to_be_visible()
    await expect(rehearsal).to_have_title(re.compile("rehearsal"))


@pytest.mark.long
async def test_an_engineer_runs_a_trial_and_an_operator_sees_who_steers(web, visit, page):
    (await web.engineer.put(f"{PUMP}/challenger", json={"policy": "greedy"})).raise_for_status()
    erin = await visit("erin")
    await button(erin, "Start a trial").click()
    await erin.get_by_label("Against").select_option("greedy")
    await erin.get_by_label("Minutes in a period").fill("5")
    await look(erin, "trial-dialog")
    await button(erin, "Start").click()
    await expect(page.get_by_text(re.compile("in period 1 of 120. Policy (pump|greedy) steers now"))).to_be_visible()
    await expect(button(page, "End it early")).to_have_count(0)
    assert web.rig.state().experiment.plan.period_s == 300
    await look(erin, "trial")
    await page.goto("/#/")
    await expect(page.locator("tr .badge.experiment")).to_have_text("Trial")

    await button(erin, "Activate challenger").click()
    await expect(erin.get_by_role("dialog")).to_contain_text("This ends the trial for good.")
    await button(erin, "Cancel").click()
    await button(erin, "End it early").click()
    await button(erin, "End it").click()
    await expect(button(erin, "Shadow")).to_have_attribute("aria-pressed", "true")
    await web.rig.gateway.journal.commit([], 30)  # the report is read once
    await button(erin, "Show the benefit").click()
    async with erin.expect_popup() as opened:
        await erin.get_by_role("link", name="Open the full page").click()
    await expect((await opened.value).get_by_text("The trial ended early, in period 1 of 120")).to_be_visible()
