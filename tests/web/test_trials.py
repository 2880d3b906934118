"""Trials through the API and over OPC UA, against the simulator's own PI."""

import time

import pytest
import pytest_asyncio

from plantgate.web.schemas import time_text
from support.journals import command
from support.waiting import eventually
from support.web import PUMP, served

pytestmark = pytest.mark.asyncio(loop_scope="module")
TRIAL = f"{PUMP}/trial"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_web(tmp_path_factory):
    """The gateway's target is 24 kPa, and that of the DCS's PI 30, so there is a difference to find."""

    def edit(site):
        site["loops"]["pump"]["interval_s"] = 0.1
        site["loops"]["pump"]["inputs"]["target"]["initial"] = 24
        site["loops"]["pump"]["handshake"]["permit"] = "s=P101.Permit"

    async with served(tmp_path_factory.mktemp("site"), edit, fallback="pi") as web:
        yield web


@pytest.mark.parametrize(
    ("body", "status", "why"),
    [
        ({"periods": 5}, 422, "even number"),
        ({"period_s": "1h"}, 422, "period_s"),
        ({"period_s": 0}, 409, "too short"),
        ({"against": "../pump"}, 409, "no policy folder"),
    ],
)
async def test_a_bad_request_starts_nothing(web, body, status, why):
    reply = await web.engineer.post(TRIAL, json=body)
    assert (reply.status_code, why in reply.json()["detail"]) == (status, True)
    assert (await web.loop())["mode"] == "shadow"


async def test_with_no_body_it_has_sound_defaults_and_only_an_engineer_starts_or_ends_it(web):
    assert (await web.operator.post(TRIAL)).status_code == 403
    trial = (await web.engineer.post(TRIAL)).json()
    assert [trial[key] for key in ("against", "period_s", "periods", "settle_s")] == ["dcs", 3600, 120, 900]
    assert "period 1 of 120" in (await web.loop())["experiment"]["message"]
    assert f'kind="trial",arm="{trial["arm"]}"}} 1' in (await web.viewer.get("/metrics")).text
    assert (await web.operator.delete(TRIAL)).status_code == 403
    ended = (await web.engineer.delete(TRIAL)).json()
    assert (ended["running"], ended["ending"], ended["ended_by"]) == (False, "cancelled", "erin")
    assert (await web.engineer.delete(TRIAL)).status_code == 409
    assert (await web.viewer.get(f"{PUMP}/benefit")).json()["verdict"] == "not shown yet"


async def test_a_trial_against_the_dcs_ends_in_a_verdict(web, tmp_path):
    sheds = web.rig.sim.handshake.sheds
    await web.engineer.post(TRIAL, json={"against": "dcs", "period_s": 0.8, "periods": 10, "settle_s": 0.4})
    await eventually(lambda: not web.rig.state().experiment, "the trial's end")
    assert (await web.viewer.get(TRIAL)).json()["ending"] == "finished"
    assert (web.rig.state().mode, web.rig.sim.handshake.sheds) == ("shadow", sheds)
    error = (await web.viewer.get(f"{PUMP}/benefit")).json()["measures"][0]
    assert (error["verdict"], error["rival"]) == ("better", pytest.approx(6, abs=1))
    headline = "With policy pump in place of the DCS&#39;s own control"
    assert headline in (await web.viewer.get(f"{PUMP}/benefit/page")).text
    command("benefit", web.rig.site_file, "--loop", "pump", "--out", tmp_path / "page.html")
    assert headline in (tmp_path / "page.html").read_text(encoding="utf-8")


async def half_way(web, arm):
    """Into a period of that arm which is not the first, with the handshake at rest."""

    def is_there():
        state = web.rig.state()
        settled = state.phase == ("idle" if arm == "dcs" else "engaged")
        return state.experiment.period >= 1 and state.authority.arm == arm and settled

    await web.engineer.post(TRIAL, json={"period_s": 0.8, "periods": 100, "settle_s": 0.1})
    await eventually(is_there, f"a period of the {arm}")


async def never_engages_again(web):
    await eventually(lambda: web.rig.state().phase == "idle" and not web.rig.view().findings, "calm")
    assert (await web.operator.post(f"{PUMP}/acknowledge")).status_code == 200
    writes = web.rig.sim.write_count
    await web.rig.scans(35)  # more than two periods
    trial = (await web.viewer.get(TRIAL)).json()
    assert (trial["running"], trial["ending"], web.rig.state().mode) == (False, "trip", "shadow")
    assert web.rig.sim.write_count == writes


@pytest.mark.parametrize("arm", ["policy", "dcs"])
async def test_the_permit_switched_off_half_way_ends_it_for_good(web, arm):
    since = time_text(time.time())
    await half_way(web, arm)
    web.rig.sim.set_permit(False)
    assert (await web.rig.tripped()).condition == "permit_off"
    web.rig.sim.set_permit(True)
    await never_engages_again(web)
    factor = (await web.viewer.get(f"{PUMP}/service-factor", params={"since": since})).json()["total"]
    assert factor["interventions"]["takeover"] == 1


async def test_a_block_put_in_manual_in_the_dcs_period_is_left_in_manual(tmp_path):
    """MTP's first command would put it back in automatic."""

    def edit(site):
        loop = site["loops"]["pump"]
        loop["interval_s"] = 0.1
        loop["outputs"]["speed"] |= {"node": "s=P101.VExt", "readback": "s=P101.VOut"}
        loop["handshake"] = {
            "engage": [{"node": f"s=P101.{tag}", "value": True} for tag in ("StateAutOp", "SrcExtOp")],
            "release": [{"node": "s=P101.SrcIntOp", "value": True}],
            "in_control": [{"node": f"s=P101.{tag}", "equals": True} for tag in ("StateAutAct", "SrcExtAct")],
            "heartbeat": {"node": "s=P101.Watchdog", "kind": "toggle"},
        }

    async with served(tmp_path, edit, block="mtp") as web:
        await half_way(web, "dcs")
        web.rig.sim.set_fault("operator-takeover")
        assert (await web.rig.tripped()).condition == "control_lost"
        await never_engages_again(web)
