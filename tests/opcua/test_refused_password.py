"""Many servers lock an account after a few wrong passwords, so each is sent once."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest
from asyncua.common.utils import ServiceError
from asyncua.server.internal_session import InternalSession, SessionState
from asyncua.ua import StatusCodes
from cryptography import x509

from plantgate.commissioning.check import live_problems
from plantgate.commissioning.drill.report import DrillReport
from plantgate.commissioning.drill.steps import run_drill
from plantgate.opcua.credentials import Credentials
from plantgate.opcua.identity import certificate_path
from plantgate.opcua.survey import Visit
from plantgate.opcua.trust import TrustList
from plantgate.runtime.ports import LinkError
from plantgate.service.site_file import load_site
from plantgate_common.problems import ProblemError
from plantgate_sim.options import Security
from support.rigs import gateway_on
from support.sites import pump_site, write_site
from support.waiting import eventually


@pytest.fixture
async def plant(simulate, state, tmp_path, caplog, request):
    """A secured simulator, and a site with the wrong password for it."""
    security = Security(tmp_path / "pki", "apc", "right")
    sim = await simulate(security=security, max_sessions=getattr(request, "param", 10))
    shutil.copy(certificate_path(state), tmp_path / "pki/trusted")
    TrustList(state).pin(sim.endpoint, x509.load_der_x509_certificate((tmp_path / "pki/server.der").read_bytes()))
    site = pump_site(sim.endpoint)
    site["plants"]["rig"] |= {"security": "best", "user": "apc", "password_file": "password", "timeout_s": 10}
    (tmp_path / "password").write_text("wrong")
    return SimpleNamespace(sim=sim, site=write_site(tmp_path, site), tries=lambda: caplog.text.count("Refused a user"))


async def test_a_gateway_tries_again_only_after_a_long_pause_or_with_a_new_password(plant, tmp_path, monkeypatch):
    async with gateway_on(plant.site, plant.sim, ready=False) as rig:
        link, connects = rig.gateway.scanners["rig"].link, []
        connect = link.plant.connect
        monkeypatch.setattr(link.plant, "connect", lambda *nodes: connects.append(1) or connect(*nodes))
        await eventually(lambda: len(connects) >= 4, "several attempts")
        assert plant.tries() == 1
        assert "refused the login" in link.failure
        assert "after 15 minutes" in link.failure

        with monkeypatch.context() as later:
            later.setattr("plantgate.opcua.login_guard.REFUSED_PAUSE_S", 0)
            await eventually(lambda: plant.tries() > 1, "the try after the pause")
        (tmp_path / "password").write_text("right")
        await eventually(lambda: not link.failure, "the link")


@pytest.mark.parametrize("plant", [10, 1], indirect=True, ids=["sessions to spare", "one session"])
async def test_a_password_that_goes_wrong_while_a_session_stands_is_sent_once(plant, plant_at, tmp_path, monkeypatch):
    async def reject_the_token(session, *arguments, activate=InternalSession.activate_session):
        try:
            return await activate(session, *arguments)
        except ServiceError:
            raise ServiceError(StatusCodes.BadIdentityTokenRejected) from None

    monkeypatch.setattr(InternalSession, "activate_session", reject_the_token)
    link = plant_at(plant.sim, security="best", user="apc", password_file="password")
    (tmp_path / "password").write_text("right")
    await link.connect([])
    (tmp_path / "password").write_text("wrong")
    for _ in range(3):
        with pytest.raises(LinkError, match="refused the login"):
            await link.connect([])
    assert plant.tries() == 1


async def test_a_server_that_will_not_move_a_session_does_not_pause_a_right_password(
    plant, plant_at, tmp_path, monkeypatch
):
    async def only_once(session, *arguments, activate=InternalSession.activate_session):
        if session.state is SessionState.Activated:
            refused.append(session)
            raise ServiceError(StatusCodes.BadUserAccessDenied)
        return await activate(session, *arguments)

    refused = []
    monkeypatch.setattr(InternalSession, "activate_session", only_once)
    (tmp_path / "password").write_text("right")
    link = plant_at(plant.sim, security="best", user="apc", password_file="password")
    for _ in range(2):
        await link.connect([])
    assert len(refused) == 1


@pytest.mark.parametrize(("answer_s", "told"), [(0.7, "refused the login"), (None, "2 logins in a row got no answer")])
async def test_a_wrong_password_that_gets_a_slow_answer_or_none_is_sent_twice(
    plant, plant_at, monkeypatch, answer_s, told
):
    async def slowly(session, *arguments, activate=InternalSession.activate_session):
        sent.append(session)
        if answer_s is None:
            session.channel._transport.abort()
        await asyncio.sleep(answer_s or 0)
        return await activate(session, *arguments)

    async def fails_with_a_pause():
        with pytest.raises(LinkError) as failure:
            await link.connect([])
        return told in str(failure.value) and "minutes" in str(failure.value)

    sent = []
    monkeypatch.setattr(InternalSession, "activate_session", slowly)
    link = plant_at(plant.sim, security="best", user="apc", password_file="password", timeout_s=0.5)
    await eventually(fails_with_a_pause, "the pause")
    assert [await fails_with_a_pause() for _ in range(3)] == [True] * 3
    assert 1 <= len(sent) <= 2


async def test_a_right_password_is_sent_again_at_once_after_a_login_that_the_link_cut(
    plant, plant_at, tmp_path, monkeypatch
):
    async def cut_twice(session, *arguments, activate=InternalSession.activate_session):
        if cuts:
            cuts.pop()
            session.channel._transport.abort()
        return await activate(session, *arguments)

    monkeypatch.setattr(InternalSession, "activate_session", cut_twice)
    (tmp_path / "password").write_text("right")
    link, cuts = plant_at(plant.sim, security="best", user="apc", password_file="password"), []
    for _ in range(2):
        await link.connect([])
        cuts += [1, 1]
        while cuts:
            with pytest.raises(LinkError, match="was lost"):
                await link.connect([])
    await link.connect([])


async def test_check_browse_and_drill_each_try_once(plant, state):
    loaded = load_site(plant.site)
    (problem,) = await live_problems(loaded)
    assert ("refused the login" in problem.cause, plant.tries()) == (True, 1)
    with pytest.raises(ProblemError, match="refused the login"):
        await Visit(loaded.site.plants["rig"], state).browse(Credentials("apc", "wrong"), None, "", 10)
    assert plant.tries() == 2
    with pytest.raises(ProblemError, match="refused the login"):
        await run_drill(loaded, DrillReport(loaded, "ada", show=lambda line: None))
    assert plant.tries() == 3
