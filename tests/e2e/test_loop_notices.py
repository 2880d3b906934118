"""What a loop's page says of its state, which must not mislead."""

import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from plantgate.core.records import Mode
from plantgate_policies.saving import save_policy
from support.browser import button, go_to, look, region, unhurried
from support.policies import SPEED, document
from support.sites import INTERVAL_S
from support.waiting import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


@asynccontextmanager
async def site(folder):
    """pump2 has the manual's PID, which subtracts the pressure from its target, and stages.

    Only an operator switches pump3, which has no watchdog. The simulator's permit stands in for its remote switch.
    """
    error = {"name": "error", "input": "target", "minus": "pressure", "unit": "kPa"}
    save_policy(folder / "policies/pid", document("pid", [error], [SPEED], ki=0.6, interval_s=INTERVAL_S), {})

    def edit(site):
        header = {"node": "s=PT101.PV", "unit": "kPa", "valid": [-2, 60], "on_bad": {"keep_last_s": 600}}
        site["loops"]["pump2"]["inputs"]["header"] = header
        site["loops"]["pump2"]["policy"] = "policies/pid"
        speed = site["loops"]["pump2"]["outputs"]["speed"]
        staged = {"values": [30, 40, 50, 60], "min_dwell_s": 600}
        site["loops"]["pump2"]["outputs"]["speed"] = {key: speed[key] for key in ("node", "readback", "unit")} | staged
        by_hand = {"engage": [], "release": [], "in_control": "s=P103.Permit", "heartbeat": "none"}
        site["loops"]["pump3"]["handshake"] = by_hand

    async with unhurried(folder, edit, pumps=3) as web:
        web.rig.sim.set_permit(False, "P103")
        yield web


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


async def test_the_warning_after_stop_all_stays_until_the_dcs_is_seen_to_have_the_loop(web, page):
    toast, sim = page.locator(".toast"), web.rig.sim

    async def still_warns():
        for _ in range(2):  # by the second, the page has dealt with the first
            async with page.expect_response("**/with-dcs"):
                pass
        await expect(toast).to_contain_text("may not have taken over, so check there: pump3")

    sim.set_permit(True, "P103")
    await eventually(lambda: web.rig.view("pump3").left_in_remote)
    await button(page, "Stop all").click()
    await still_warns()
    sim.set_fault("controller-stopped")
    await eventually(lambda: any(found.condition == "plant_stale" for found in web.rig.view("pump3").findings))
    await still_warns()
    sim.clear_fault("controller-stopped")
    sim.set_permit(False, "P103")
    await expect(toast).to_contain_text("Stopped. The DCS has now taken over: pump3")
    await expect(page.locator(".toast.refused")).to_have_count(0)
    await look(page, "taken-over")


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
