"""The drill against a sound DCS, and against each way to get one wrong."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.commissioning.drill.report import Result
from plantgate.core.records import Verdict
from plantgate.storage.journal.reader import History
from plantgate.storage.state_dir import exclusive
from plantgate_common.problems import ProblemError
from plantgate_sim import dcs
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator
from support import audit
from support.drills import drill, results
from support.processes import started
from support.sites import pump_site, write_site
from support.waiting import eventually

WATCHDOG_S = 1.5
pytestmark = pytest.mark.usefixtures("no_pauses")
PASS, FAIL, NOT_RUN = Result.PASS, Result.FAIL, Result.NOT_RUN


@asynccontextmanager
async def rig(folder, **options):
    async with Simulator(Options(**{"noise": False, "watchdog_s": WATCHDOG_S} | options)) as sim:
        site = pump_site(sim.endpoint)
        site["plants"]["rig"]["scan_s"] = 0.1
        site["loops"]["pump"] |= {"readback_wait_s": 0.3, "engage_timeout_s": 2}
        site["loops"]["pump"]["handshake"]["watchdog_s"] = WATCHDOG_S
        yield sim, write_site(folder, site)


async def test_a_sound_dcs_passes_and_its_setpoint_never_moves(tmp_path):
    async with rig(tmp_path) as (sim, site):
        report = await drill(site)
    assert (report.result, results(report), report.trip) == (PASS, [PASS] * 6, ""), report.text()
    assert (sim.handshake.grants, sim.handshake.sheds, sim.handshake.in_control, sim.session_count) == (3, 2, False, 0)
    written = audit.setpoint_writes(sim.writes)
    assert {write.value for write in written} == {40}
    with History(tmp_path / "state") as history:
        copies = [stored for stored in history.decisions() if stored.facts.verdict == Verdict.TRACK]
        assert {stored.event.who for stored in history.events()} == {"", "drill (ada)"}
    assert not audit.unrecorded(written, [audit.Record(c.at, "P101", *c.facts.values) for c in copies])


async def test_a_dcs_with_no_watchdog_fails_and_is_handed_back(tmp_path):
    async with rig(tmp_path, watchdog_s=None) as (sim, site):
        report = await drill(site)
    assert (report.result, results(report)) == (FAIL, [PASS, PASS, PASS, FAIL, NOT_RUN, NOT_RUN]), report.text()
    assert "a dead gateway would keep this loop" in report.text()
    assert report.handed_back
    assert not sim.handshake.in_control


async def test_a_watchdog_slower_than_the_site_file_says_fails(tmp_path):
    async with rig(tmp_path, watchdog_s=2.8) as (_, site):
        report = await drill(site)
    assert report.result is FAIL
    assert "but handshake.watchdog_s is 1.5" in report.text()


async def test_a_dcs_that_leaves_the_request_standing_fails(tmp_path):
    async with rig(tmp_path, auto_return=True) as (sim, site):
        report = await drill(site)
    assert report.result is FAIL
    assert "request stayed on" in report.text()
    assert not sim.handshake.request


async def test_a_bump_at_the_grant_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(dcs.Setpoint, "move_to", lambda self, value: setattr(self, "working", value + 3))
    async with rig(tmp_path) as (_, site):
        report = await drill(site)
    assert results(report) == [FAIL] + [NOT_RUN] * 5
    assert "Bump: speed 3 Hz" in report.text()


async def test_a_trip_that_is_not_the_drills_own_is_left_for_an_operator(tmp_path):
    async with rig(tmp_path) as (sim, site):
        sim.set_permit(False)
        report = await drill(site)
        assert results(report) == [FAIL] + [NOT_RUN] * 5
        assert "did not grant control" in report.trip
        writes = sim.write_count
        with pytest.raises(ProblemError, match="It has tripped"):
            await drill(site)
        assert sim.write_count == writes


async def test_ctrl_c_hands_back_a_silenced_loop_and_still_writes_the_report(tmp_path):
    async with rig(tmp_path, watchdog_s=None) as (sim, site):
        with started(tmp_path / "log", "drill", site, "pump", "--yes", "--out", tmp_path / "report.txt") as process:
            await eventually(lambda: "Engage again" in process.output, "the heartbeat to be stopped")
            assert sim.handshake.in_control
            assert await asyncio.to_thread(process.end, signal.SIGINT) == 1
        assert (sim.handshake.in_control, sim.handshake.request, sim.handshake.sheds) == (False, False, 0)
    assert "Result:    INTERRUPTED" in (tmp_path / "report.txt").read_text(), process.output
    assert "The DCS has the loop." in process.output
    assert "Traceback" not in process.output


def test_the_drill_does_not_start_unasked_or_beside_a_gateway_or_over_a_file(tmp_path):
    def refusal(*arguments, typed=None):
        result = CliRunner().invoke(app, ["drill", str(site), *map(str, arguments)], input=typed)
        assert result.exit_code == 1
        return result.output + str(result.exception)

    document = pump_site("opc.tcp://127.0.0.1:0", pumps=2)
    document["loops"]["pump2"]["handshake"] = "none"
    site = write_site(tmp_path, document)
    assert "Name one of them: pump, pump2." in refusal("--yes")
    assert "nothing to drill" in refusal("pump2", "--yes")
    assert "Aborted" in refusal("pump", typed="\n")
    assert "add --yes" in refusal("pump", typed="")
    assert not (tmp_path / "state").exists()
    assert "cannot be created" in refusal("pump", "--yes", "--out", site)
    with exclusive(tmp_path / "state"):
        assert "another plantgate process" in refusal("pump", "--yes")
    assert not list(tmp_path.glob("state/drill-*"))
