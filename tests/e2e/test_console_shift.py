"""A shift's work across many loops, in Chromium: the overview, the queue, and what every page shares."""

import asyncio
import re
from itertools import cycle

import pytest
import pytest_asyncio
from playwright.async_api import expect

from plantgate.core.records import Mode, Phase
from plantgate.demo.run import Panel
from plantgate.service.http import serving
from plantgate.storage.accounts.store import AccountStore
from plantgate.web import live
from plantgate.web.demo import Demo
from support.browser import (
    SCREENS,
    button,
    each_width,
    log_in,
    look,
    new_page,
    picture,
    serious_findings,
    slow_timers,
    unhurried,
    visitor,
)
from support.peer import NAMESPACE, Peer
from support.policies import copy_policy, edit_manifest
from support.proxy import Proxy
from support.rigs import gateway_on, simulator
from support.sites import INTERVAL_S, TIME_SCALE, pump_site, write_site
from support.waiting import eventually
from support.web import PASSWORD, served

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]

NAMES = ["pump", "pump2", "pump3", "pump4"]
COUNT_TONES = """
() => {
window.tones = [];
const setValueAtTime = AudioParam.prototype.setValueAtTime;
AudioParam.prototype.setValueAtTime = function (hz, at) { tones.push(hz); return setValueAtTime.call(this, hz, at); };
}"""
NEXT_FRAME = "node => new Promise((drawn) => new MutationObserver(() => drawn()).observe(node, { childList: true }))"


def site(folder):
    """The later a loop's name, the less time its recommendations have. pump4 has no handshake."""

    def edit(site):
        for place, loop in enumerate(site["loops"].values()):
            loop["recommendation_ttl_s"] = 900 - 200 * place
        site["loops"]["pump4"]["handshake"] = "none"

    return unhurried(folder, edit, pumps=len(NAMES))


@pytest_asyncio.fixture(loop_scope="module")
async def page(visit):
    """An engineer at the overview."""
    page = await visit("erin", "/")
    await expect(rows(page)).to_have_text(NAMES)
    await expect(page.locator(".counts a")).to_have_count(0)
    return page


def rows(page):
    return page.locator("tbody .name a")


def toast(page):
    return page.locator(".toast")


def commands_sent(page):
    sent = []
    page.on("request", lambda request: request.method == "GET" or sent.append(request.url.rpartition("/")[2]))
    return sent


async def trip(web, *names):
    for name in names:
        await web.rig.engage(loop=name)
    for name in names:
        web.rig.sim.set_fault("bad-sensor", f"P{101 + NAMES.index(name)}")
    for name in names:
        await web.rig.tripped(name)
        await eventually(lambda name=name: web.rig.state(name).phase is Phase.IDLE, "the hand-back")


async def test_ten_loops_on_node_opcua_start_in_three_clicks_and_recover_in_two(browser, tmp_path):
    def edit(site):
        site["plants"]["rig"] |= {"endpoint": peer.endpoint, "namespace": NAMESPACE, "scan_s": INTERVAL_S}
        for number, loop in enumerate(site["loops"].values(), 101):
            del loop["permissives"]
            loop["inputs"]["target"] = {"node": f"s=PIC{number}.SP", "unit": "kPa", "valid": [0, 35]}
            speed = loop["outputs"]["speed"]
            loop["outputs"]["speed"] = {key: value for key, value in speed.items() if not key.endswith("_node")}

    with Peer(tmp_path / "peer", pumps=10, time_scale=TIME_SCALE) as peer:
        async with served(tmp_path, edit, pumps=10) as web, visitor(browser, web.address, "omar", "/") as page:
            for name in ("Select all 10", "To auto", "Put 10 loops in auto"):
                await button(page, name).click()
            await expect(toast(page)).to_contain_text(re.compile("Switched 10 of 10 loops.*pump10: Put in auto."))
            await eventually(lambda: peer.ask()["pumpsInControl"] == 10, "ten grants")
            await eventually(lambda: all(loop.view.in_control for loop in web.rig.gateway.loops.values()))

            peer.ask(target=40)
            await expect(page.locator(".notice")).to_have_text([re.compile("10 loops tripped.*still present")])
            await expect(toast(page)).to_be_hidden()
            await look(page, "ten-tripped")
            peer.ask(target=30)
            await expect(page.locator(".notice")).to_contain_text("The cause has cleared.")
            await eventually(lambda: peer.ask()["pumpsInControl"] == 0, "ten hand-backs")
            await eventually(lambda: all(loop.state.phase is Phase.IDLE for loop in web.rig.gateway.loops.values()))
            for name in ("Resume all", "Resume 10 loops"):
                await button(page, name).click()
            await expect(toast(page)).to_contain_text("Resumed 10 of 10 loops.")
            await eventually(lambda: peer.ask()["pumpsInControl"] == 10, "ten more grants")


async def test_what_one_fault_tripped_is_selected_and_stays_marked_until_someone_decides(web, page):
    await trip(web, "pump2", "pump3")
    await expect(page.locator(".notice")).to_have_text([re.compile(r"2 loops tripped.*not Good.*pump2, pump3")])
    await button(page, "Select").click()
    await page.get_by_label("Select pump4").check()
    async for width in each_width(page):
        await rows(page).last.scroll_into_view_if_needed()
        await expect(button(page, "To advisory")).to_be_in_viewport(ratio=1)
        await picture(page, f"selected-{width}")
    await button(page, "To advisory").click()
    await expect(page.get_by_role("dialog")).to_contain_text("pump4No handshake")
    await look(page, "many-to-advisory")
    await button(page, "Put 3 loops in advisory").click()
    await expect(toast(page)).to_contain_text(re.compile("1 of 3 loops.*pump2, pump3: .*tripped.*pump4: Put in adv"))
    await look(page, "results")

    for name in ("Acknowledge", "Acknowledge 2 loops"):  # those that were refused are still selected
        await button(page, name).click()
    await expect(page.get_by_role("row").filter(has_text="To resume")).to_contain_text(["was auto"] * 2)
    await look(page, "to-resume")
    async for width in each_width(page):
        await rows(page).last.scroll_into_view_if_needed()
        await expect(page.locator("tbody .setpoint").last).to_be_in_viewport(ratio=1)
        await picture(page, f"rows-{width}")
    for name in ("Select", "To shadow", "Put 2 loops in shadow"):
        await button(page, name).click()
    await expect(page.locator(".notice")).to_have_count(0)
    await button(page, "Dismiss").click()


async def test_the_queue_is_by_time_left_is_answered_in_place_and_keeps_each_outcome(web, page):
    for name in NAMES[:3]:
        await web.rig.gateway.set_input(name, "target", 5, "ada")
        await web.rig.engage(Mode.ADVISORY, name)
    await page.get_by_role("link", name="3 recommendations").click()
    items = page.get_by_role("list", name="Waiting").get_by_role("listitem")
    await expect(items.locator("header a")).to_have_text(["pump3", "pump2", "pump"])
    await look(page, "queue")

    writes = len(web.rig.setpoint_writes())
    async for width in each_width(page):
        place = list(SCREENS).index(width)
        item = items.nth(place)
        await page.locator(".heading p").evaluate(NEXT_FRAME)  # which finds that the items have moved, and rests them
        name, shown = await item.locator("header a").inner_text(), await item.locator(".to").inner_text()
        await button(item, "Approve").dblclick()
        await expect(item.get_by_role("status")).to_contain_text("Approved by erin. It was written.")
        await expect(item.locator("header a")).to_have_text(name)
        written = web.rig.setpoint_writes()[writes + place :]
        assert [(write.tag, write.value) for write in written] == [
            (f"P{101 + NAMES.index(name)}.RemoteSP", pytest.approx(float(shown.split()[0]), abs=0.005))
        ]
    await look(page, "queue-answered")
    await page.reload()
    await expect(page.get_by_role("region", name="Closed lately").locator(".panel")).to_contain_text(["erin"] * 3)


async def test_no_row_moves_under_the_pointer_paging_misses_none_and_the_view_is_kept(web, page, monkeypatch):
    monkeypatch.setattr(live, "PAGE", 2)
    await expect(rows(page)).to_have_text(NAMES[:2])
    async for width in each_width(page):
        await web.calm()
        await expect(page.locator(".notice")).to_have_count(0)
        await rows(page).first.hover()
        await trip(web, "pump3")
        await page.locator(".notice.trip").wait_for()
        await expect(rows(page)).to_have_text(NAMES[:2])
        await picture(page, f"rows-held-{width}")
    await button(page, "Next").click()
    await page.mouse.move(0, 0)
    await expect(rows(page)).to_have_text(NAMES[2:])
    await button(page, "Sort again").click()
    await expect(rows(page)).to_have_text(["pump3", "pump"])

    await button(page, "Name").click()
    await page.get_by_label("Search").fill("rig")
    await expect(rows(page)).to_have_text(NAMES[:2])
    await button(page, "Next").click()
    async for _ in each_width(page):
        await rows(page).get_by_text("pump4").click()
        await page.get_by_role("link", name="Overview").click()
        await expect(rows(page)).to_have_text(NAMES[2:])
        await expect(page.get_by_label("Search")).to_have_value("rig")


async def test_a_ctrl_click_opens_another_tab_and_leaves_this_one(page):
    async for _ in each_width(page):
        for target in (rows(page).first, page.locator("tbody .state").first):
            async with page.context.expect_page() as opened:
                await target.click(modifiers=["ControlOrMeta"])
            await (tab := await opened.value).wait_for_url("**/loops/pump", wait_until="commit")
            await tab.close()
            assert "loops" not in await page.evaluate("location.hash")


async def test_a_double_click_sends_one_command_and_leaves_no_warning(web, page):
    await page.goto("/#/loops/pump")
    sent = commands_sent(page)
    async for width in each_width(page):
        await web.calm()
        await trip(web, "pump")
        await button(page, "Acknowledge").dblclick()
        await expect(page.locator(".notice.trip")).to_have_count(0)
        await expect(page.locator(".toast.refused:visible")).to_have_count(0)
        await picture(page, f"acknowledged-{width}")
        await page.get_by_label("New target").fill(str(width // 40))
        await button(page, "Set").dblclick()
        await expect(page.get_by_label("New target")).to_be_empty()
    assert sent == ["acknowledge", "target"] * 3

    let_through = asyncio.Event()

    async def slowly(route):
        await let_through.wait()
        await route.continue_()

    await page.route("**/inputs/target", slowly, times=1)
    await page.get_by_label("New target").fill("30")
    for _ in range(2):  # impatient, and too far apart to be a double click
        await button(page, "Set").click()
    let_through.set()
    await expect(page.get_by_label("New target")).to_be_empty()
    assert len(sent) == 7
    await expect(page.locator(".toast.refused:visible")).to_have_count(0)


async def test_a_double_tap_never_reaches_what_the_first_tap_opened(web, browser):
    await web.calm()
    async with visitor(browser, web.address, "omar", has_touch=True) as page:
        sent, touch = commands_sent(page), await page.context.new_cdp_session(page)

        async def tap(target, at_s):
            box, events = await target.bounding_box(), []
            point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
            for kind, points in (("touchStart", [point]), ("touchEnd", [])):
                events.append({"type": kind, "touchPoints": points, "timestamp": at_s})
            # Together, since a wait between them would make it a long press.
            await asyncio.gather(*(touch.send("Input.dispatchTouchEvent", event) for event in events))
            return point

        async for _ in each_width(page):
            await button(page, "Auto").hover()  # so it is in view, uncovered and still
            now_s = await page.evaluate("Date.now() / 1000")
            point = await tap(button(page, "Auto"), now_s)
            yes = button(page, "Switch to auto")
            await expect(yes).to_be_enabled()  # the worst case: awake, and just where the finger is
            place = f"position: fixed; left: {point['x'] - 9}px; top: {point['y'] - 9}px; width: 18px; height: 18px"
            await yes.evaluate("(yes, css) => (yes.style.cssText = css)", f"{place}; min-height: 0; padding: 0")
            await tap(yes, now_s + 0.2)
            await expect(page.get_by_role("dialog")).to_be_visible()
            await page.keyboard.press("Escape")
            await expect(page.locator("dialog")).to_have_count(0)
        assert sent == []


async def test_two_keys_stop_all_from_inside_a_dialog_and_close_it(web, page):
    await page.goto("/#/loops/pump")
    async for _ in each_width(page):
        await web.rig.engage(Mode.ADVISORY)
        await expect(button(page, "Advisory")).to_have_attribute("aria-pressed", "true")
        await button(page, "Auto").click()
        await page.get_by_label("Reason (optional)").fill("half a")
        for key in ("F2", "Enter"):
            await page.keyboard.press(key)
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await expect(toast(page)).to_contain_text("Stopped.")
        assert web.rig.state().mode is Mode.SHADOW
        await page.evaluate("scrollTo(0, 0)")
        control = await page.locator(".status", has_text="Control:").bounding_box()
        assert (await toast(page).bounding_box())["y"] > control["y"] + control["height"]
        await web.calm()


async def test_a_trip_sounds_with_a_tune_of_its_own(web, page):
    await page.evaluate(COUNT_TONES)
    names = iter(NAMES)
    async for _ in each_width(page):
        await button(page, "Sound off").click()
        trial = await eventually(lambda: page.evaluate("tones.splice(0)"), "a sound to try")
        await trip(web, next(names))
        heard = await eventually(lambda: page.evaluate("tones.splice(0)"), "a sound")
        await button(page, "Sound on").click()
        assert heard != trial


async def test_an_ended_login_gives_its_reason_and_says_that_stop_all_was_lost(web, browser):
    web.accounts.add_user("lena", "operator", PASSWORD)
    async with await new_page(browser, web.address) as page:
        await page.route("**/api/v1/console/**", lambda route: None)  # so that the command is the first to be refused
        await log_in(page, "lena", "/")
        web.accounts.remove_user("lena")
        await button(page, "Stop all").click()
        told = "Your login has ended. The account lena was removed. Your last command was not carried out."
        await expect(page.get_by_role("alert")).to_have_text(told)
        await look(page, "login")
        assert await serious_findings(page) == []


async def test_the_overview_shows_a_fallback_a_substitute_and_a_ride_through_and_the_demo_strip_follows(
    browser, tmp_path
):
    narrow = copy_policy(tmp_path / "policies/narrow", interval_s=INTERVAL_S, selection="greedy")
    edit_manifest(narrow, "^minus.*", r"\g<0>\ntrained = [100, 200]")
    async with simulator(pumps=3, watchdog_s=60) as sim, Proxy(sim.port) as cable:
        site = pump_site(cable.endpoint, pumps=2)
        site["plants"]["rig"]["scan_s"] = INTERVAL_S / 2
        site["loops"]["pump"] |= {"fallback": "policies/pump", "policy": "policies/narrow"}
        header = {"node": "s=PT103.PV", "unit": "kPa", "valid": [-2, 60], "on_bad": {"keep_last_s": 300}}
        site["loops"]["pump2"]["inputs"]["header"] = header
        for loop in site["loops"].values():
            loop["handshake"]["watchdog_s"] = loop["max_hold_s"] = 60
        async with (
            gateway_on(write_site(tmp_path, site), sim) as rig,
            serving(rig.gateway, Demo(Panel(sim), "omar", None)) as address,
            await new_page(browser, address) as page,
        ):
            AccountStore(rig.gateway.loaded.state_dir).add_user("omar", "operator", PASSWORD)
            await slow_timers(page)
            await log_in(page, "omar", "/")
            await expect(button(page, "Good")).to_have_attribute("aria-pressed", "true")
            for name in rig.gateway.loops:
                await rig.engage(loop=name)
            sim.set_fault("bad-sensor", "P103")
            await expect(button(page, "Bad")).to_have_attribute("aria-pressed", "true")
            await expect(page.locator("tbody .state")).to_contain_text(["Fallback", "stands in for header until"])
            await expect(page.locator(".totals .badge")).to_have_text(["1 steered by a fallback", "1 on a substitute"])
            await look(page, "fallback-and-substitute")
            assert await serious_findings(page) == []

            cable.black_hole()
            cable.cut()
            await expect(page.locator("tbody .state")).to_contain_text(["Riding through"] * 2)
            await expect(page.locator(".totals")).to_contain_text("2 riding through")
            await look(page, "riding-through")
            cable.heal()
            cable.cut()
            assert not page.complaints


@pytest.mark.timeout(400)
async def test_axe_finds_nothing_serious_on_any_page_or_dialog(web, page):
    found, views = [], cycle([(1280, "light"), (360, "dark")])

    async def check(state):
        """A run is costly, so the two views take turns."""
        await look(page, state)
        width, theme = next(views)
        await page.set_viewport_size({"width": width, "height": SCREENS[width]})
        await page.emulate_media(color_scheme=theme)
        await expect(page.locator("html")).to_have_attribute("data-theme", theme)
        found.extend(await serious_findings(page))
        await picture(page, f"{state}-{theme}")
        await page.emulate_media(color_scheme="light")

    await web.recommendation()
    await trip(web, "pump2", "pump3")
    await web.rig.gateway.acknowledge("pump3", "ada")
    for path, ready in (("queue", "Approve"), ("loops/pump2", "Acknowledge"), ("loops/pump", "Approve")):
        await page.goto(f"/#/{path}")
        await expect(button(page, ready)).to_be_enabled()
        await check(path.replace("/", "-"))
    for path, opener in (("loops/pump", "Auto"), ("", "Resume all"), ("", "Reload site file")):
        await page.goto(f"/#/{path}")
        await button(page, opener).click()
        await expect(page.locator("dialog .primary")).to_be_enabled()
        await check(f"dialog-{opener}")
        await page.locator("dialog").get_by_role("button", name="Reload" if "Reload" in opener else "Cancel").click()
    await expect(page.get_by_text("Site file reloaded")).to_be_visible()
    await check("overview")
    await page.goto("/docs")
    await expect(page.locator("pre", has_text="/loops/pump/mode")).to_contain_text(f'PUT "{web.address}/api/v1/')
    await expect(page.get_by_role("row", name=re.compile("^value required number"))).to_be_visible()
    await expect(page.locator("pre", has_text="amplitude")).to_contain_text('{"speed": 2.2}')
    await check("api")
    assert not found, "\n".join(sorted(set(found)))
