"""An advisory loop on the DCS's own screens."""

import asyncio

import pytest

from plantgate.core.conditions import Condition
from plantgate.core.records import Mode
from plantgate.runtime.gateway import RefusedError
from support.rigs import gateway_on
from support.tag_server import heaters_on, tag_server
from support.waiting import eventually

FACEPLATE = {key: f"s={key}" for key in ("mode", "condition", "recommendation", "approve", "reject")}
LOOP = {"faceplate": FACEPLATE | {"recommended": {"valve": "s=recommended"}}, "valve": {"readback": "s=V"}}


@pytest.fixture
async def tags(stack):
    screen = dict.fromkeys(FACEPLATE, 0) | {"recommended": 0.0}
    return await stack.enter_async_context(tag_server(T=50.0, W=55.0, F=10.0, V=40.0, **screen))


@pytest.fixture
def site(tmp_path, tags):
    return heaters_on(tmp_path, tags.endpoint, heater=LOOP)


def next_number(tags, after=0):
    return tags.until("recommendation", lambda number: number not in (0, after))


def answers(rig):
    return [(event.kind, event.who) for event in rig.events() if event.kind in ("approve", "reject")]


async def test_an_advisory_loop_is_run_from_tags_alone_and_an_approval_works_once(site, tags):
    async with gateway_on(site, None) as rig:
        await tags.until("mode", lambda mode: mode == 1)
        await rig.engage(Mode.ADVISORY, "heater")
        first = await next_number(tags)
        assert (await tags.get("mode"), await tags.get("V"), await tags.get("recommended")) == (2, 40, 41.5)
        await tags.set("approve", first)
        await tags.until("V", lambda valve: valve == 41.5)

        second = await next_number(tags, first)
        await rig.scans(5)
        await tags.set("reject", second)
        await next_number(tags, second)
        assert await tags.get("V") == 41.5

        await tags.set("T", 500.0)
        await tags.until("condition", lambda number: number == Condition.OUT_OF_RANGE.number)
        await tags.until("mode", lambda mode: mode == 1)
        await tags.until("recommendation", lambda number: number == 0)
    assert await tags.get("mode") == 0
    assert answers(rig) == [("approve", "DCS dcs"), ("reject", "DCS dcs")]


async def test_a_number_left_from_before_a_restart_approves_nothing(site, tags, monkeypatch):
    monkeypatch.setattr("plantgate.runtime.ports.Clock.nonce", lambda _: 41)  # so both runs start from one number
    async with gateway_on(site, None) as rig:
        await rig.engage(Mode.ADVISORY, "heater")
        old = await next_number(tags)
    await tags.set("approve", old)
    async with gateway_on(site, None) as rig:
        await rig.engage(Mode.ADVISORY, "heater")
        assert await next_number(tags) != old
        await rig.scans(5)
    assert (await tags.get("V"), answers(rig)) == (40, [])


async def test_of_an_approval_in_the_console_and_one_in_the_dcs_at_once_one_writes(site, tags):
    number = 0
    async with gateway_on(site, None) as rig:
        await rig.engage(Mode.ADVISORY, "heater")
        for turn in range(1, 7):
            number = await next_number(tags, number)
            standing = (await eventually(lambda: rig.state("heater").recommendation)).id
            await tags.set("approve", number)
            await rig.scans(turn % 2)
            (outcome,) = await asyncio.gather(rig.gateway.approve(standing, "ada"), return_exceptions=True)
            assert outcome is None or isinstance(outcome, RefusedError)
            await tags.until("V", lambda valve, turn=turn: valve == pytest.approx(40 + 1.5 * turn))
        await rig.scans(3)
    assert len(answers(rig)) == sum(each.facts.verdict == "approved" for each in rig.decisions()) == 6
    assert {who for _, who in answers(rig)} == {"ada", "DCS dcs"}


async def test_no_number_is_shown_while_its_value_cannot_be_and_the_loop_goes_on(site, tags, caplog):
    async with gateway_on(site, None) as rig:
        await tags.nodes["recommended"].set_writable(False)
        await rig.engage(Mode.ADVISORY, "heater")
        await eventually(lambda: "did not take faceplate.recommended.valve" in caplog.text)
        await rig.scans(3)
        assert (await tags.get("recommendation"), rig.state("heater").trip) == (0, None)
        await tags.nodes["recommended"].set_writable()
        await next_number(tags)
        assert await tags.get("recommended") == 41.5


async def test_an_answered_number_is_taken_down_although_no_other_follows(site, tags):
    async with gateway_on(site, None) as rig:
        await rig.engage(Mode.ADVISORY, "heater")
        number = await next_number(tags)
        await tags.set("W", 52.5)  # the open one stands, and the next move is too small to ask for
        await rig.scans(6)
        await tags.set("approve", number)
        await tags.until("recommendation", lambda number: number == 0)
    assert answers(rig) == [("approve", "DCS dcs")]


async def test_numbers_are_shown_again_after_one_that_the_dcs_refused(site, tags, caplog):
    async with gateway_on(site, None) as rig:
        await tags.nodes["recommendation"].set_writable(False)
        await rig.engage(Mode.ADVISORY, "heater")
        await eventually(lambda: "did not take faceplate.recommendation" in caplog.text)
        await rig.gateway.reject(rig.state("heater").recommendation.id, "ada", "")
        await rig.scans(3)
        await tags.nodes["recommendation"].set_writable()
        await tags.set("approve", await next_number(tags))
        await tags.until("V", lambda valve: valve == 41.5)


@pytest.mark.parametrize("namespace", ["", "ns=2;"])
async def test_a_loop_that_fails_its_check_says_so_and_takes_its_number_down(tmp_path, tags, monkeypatch, namespace):
    monkeypatch.setattr("plantgate.runtime.link.RECHECK_S", 0.05)
    faceplate = LOOP["faceplate"] | {key: namespace + node for key, node in FACEPLATE.items()}
    async with gateway_on(heaters_on(tmp_path, tags.endpoint, heater=LOOP | {"faceplate": faceplate}), None) as rig:
        await rig.engage(Mode.ADVISORY, "heater")
        await next_number(tags)
        await tags.nodes["V"].set_writable(False)
        link = rig.gateway.scanners["dcs"].link
        link.suspects = range(len(link.facts))  # a new connection would ask too, but trip on the lost link first
        await tags.until("condition", lambda number: number == Condition.CHECK_FAILED.number)
        await tags.until("mode", lambda mode: mode == 1)
        await tags.until("recommendation", lambda number: number == 0)
    assert (await tags.get("mode"), await tags.get("V")) == (0, 40)


@pytest.mark.parametrize(("mode", "broken"), [("s=mode", "mode"), ("ns=2;s=mode", "V")])
async def test_no_tag_is_written_that_failed_or_whose_namespace_index_is_unproven(tmp_path, tags, caplog, mode, broken):
    await tags.set("mode", 3)
    await tags.nodes[broken].set_writable(False)
    site = heaters_on(tmp_path, tags.endpoint, heater=LOOP | {"faceplate": LOOP["faceplate"] | {"mode": mode}})
    async with gateway_on(site, None, ready=False):
        await tags.until("condition", lambda number: number == Condition.CHECK_FAILED.number)
    assert await tags.get("mode") == 3
    assert "did not take" not in caplog.text
