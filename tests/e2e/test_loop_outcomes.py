"""What a recommendation's card keeps once it has closed."""

import re

import pytest
from playwright.async_api import expect

from plantgate.runtime.closing import Closing
from support.browser import button, each_width, look, picture, region, unhurried

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


def site(folder):
    return unhurried(folder, lambda site: site["loops"]["pump"]["outputs"]["speed"].update(max_move=4))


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
    await web.rig.scans(28)  # longer than a closed card lingers
    outcome = region(page, "Recommendation").get_by_role("status")
    async for width in each_width(page):
        await expect(outcome).to_contain_text("check in the DCS")
        await outcome.hover()  # so nothing covers it
        await picture(page, f"loop-unanswered-{width}")
