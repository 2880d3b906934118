"""Step tests through the API and over OPC UA, and the model that comes of one."""

import asyncio

import pytest
import pytest_asyncio

from plantgate.core.records import Mode
from plantgate.demo.starter import EXAMPLES
from plantgate.service.site_file import load_model
from plantgate_sim.pump import steady_pressure_kpa
from support.journals import command
from support.waiting import eventually
from support.web import PUMP, served

pytestmark = pytest.mark.asyncio(loop_scope="module")
TEST = f"{PUMP}/step-test"
USUAL = {"amplitude": 3, "duration_s": 600}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_web(tmp_path_factory):
    def edit(site):
        site["loops"]["pump"]["interval_s"] = 0.1

    async with served(tmp_path_factory.mktemp("site"), edit, gain=0.75) as web:
        yield web


@pytest.mark.parametrize(
    ("body", "status", "why"),
    [
        (USUAL, 409, "needs advisory or auto"),
        ({"amplitude": 3}, 422, "duration_s"),
        (USUAL | {"amplitude": -3}, 422, "amplitude"),
        (USUAL | {"amplitude": {"valve": 3}}, 422, "which are speed"),
        (USUAL | {"amplitude": [3, 3]}, 422, "which are speed"),
    ],
)
async def test_a_bad_request_starts_nothing(web, body, status, why):
    reply = await web.engineer.post(TEST, json=body)
    assert (reply.status_code, why in reply.json()["detail"]) == (status, True)
    assert ((await web.loop())["mode"], (await web.viewer.get(TEST)).status_code) == ("shadow", 404)


async def test_only_an_engineer_starts_or_ends_it_and_an_operator_sees_whose_step_it_is(web):
    await web.rig.engage(Mode.ADVISORY)
    assert (await web.operator.post(TEST, json=USUAL)).status_code == 403
    started = (await web.engineer.post(TEST, json=USUAL | {"amplitude": {"speed": 3}})).json()
    assert [started[key] for key in ("running", "amplitude", "enough_data")] == [True, {"speed": 3}, False]
    await eventually(lambda: web.rig.state().recommendation, "a step")
    loop = await web.loop()
    assert (loop["steering"], loop["recommendation"]["step_test"]) == ("test", True)
    assert "speed by 3 Hz, for 600 s, riding on the policy" in loop["experiment"]["message"]
    assert (await web.operator.delete(TEST)).status_code == 403
    ended = (await web.engineer.delete(TEST)).json()
    assert (ended["running"], ended["ending"], ended["ended_by"]) == (False, "cancelled", "erin")
    assert (await web.engineer.delete(TEST)).status_code == 409


async def test_it_says_when_it_has_enough_and_identify_then_shows_the_change(web, tmp_path):
    await web.rig.engage()
    await web.engineer.post(TEST, json={"amplitude": 2, "duration_s": 14, "alone": True})
    start = web.rig.state().experiment.setpoints[0]
    async with asyncio.timeout(30):
        while not (test := (await web.viewer.get(TEST)).json())["enough_data"]:
            assert test["running"], test
            await web.rig.scans(5)
    await web.engineer.delete(TEST)

    site, new = web.rig.site_file, tmp_path / "new.toml"
    said = await asyncio.to_thread(
        command, "identify", site, "--loop", "pump", "--out", new, "--old", EXAMPLES / "pump-model.toml"
    )
    assert "times" in next(line for line in said.output.splitlines() if "speed to pressure, gain: was" in line)
    model = load_model(new)
    rest, path = model.inputs["speed"].at_rest, model.outputs["pressure"].paths["speed"]
    assert rest == pytest.approx(start, abs=2)
    assert path.gain == pytest.approx(
        steady_pressure_kpa(rest + 0.5, 0.75) - steady_pressure_kpa(rest - 0.5, 0.75), 0.1
    )
    assert (await asyncio.to_thread(command, "replay", site)).exit_code == 0
