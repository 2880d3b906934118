"""The drill on handshakes of every shape, as `sim --site` serves them, and on blocks that an operator works too.

A drill spends its time waiting for watchdogs, so each test runs several at once.
"""

import asyncio

import pytest

from plantgate.commissioning.check import live_problems
from plantgate.commissioning.drill.report import Result
from plantgate.demo.starter import write_starter
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import dcs_options, site_simulator
from plantgate.service.site_file import load_draft, load_rehearsal
from plantgate_common.problems import ProblemError
from plantgate_sim.blocks.kinds import BlockKind
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator
from support import heated_tank
from support.drills import drill, results
from support.sites import pump_site, write_site
from support.waiting import eventually

WATCHDOG_S = 2
pytestmark = pytest.mark.usefixtures("no_pauses")
PASS, FAIL, NOT_RUN = Result.PASS, Result.FAIL, Result.NOT_RUN

BITS = """
engage = [{ node = { id = "s=Cmd", bit = 0 }, value = true, pulse = true }]
release = [{ node = { id = "s=Cmd", bit = 1 }, value = true, pulse = true }]
in_control = [{ node = { id = "s=Sts", index = 2, bit = 40 }, equals = true }]
permit = { id = "s=Sts", index = 2, bit = 3 }
heartbeat = { node = { id = "s=Cmd", bit = 7 }, kind = "toggle" }
"""
TEXT = """
engage = [{ node = "s=Mode", value = "RCAS" }]
release = [{ node = "s=Mode", value = "AUT" }]
in_control = [{ node = "s=Mode", one_of = ["ROUT", "RCAS"] }]
heartbeat = { node = "s=Echo", kind = "echo", source = "s=Count" }
"""
TWO_MODES = """
engage = [{ node = "s=Block", value = 2 }, { node = "s=Attribute", value = 5 }]
release = [{ node = "s=Attribute", value = 4 }]
in_control = [{ node = "s=Actual", equals = 2 }, { node = "s=Owner", equals = "PROGRAM" }]
heartbeat = { node = "s=Timer", kind = "reload", value = 2000 }
"""
BY_THE_OPERATOR = """
engage = []
release = []
in_control = [{ node = "s=Mode", equals = "RCAS" }]
heartbeat = { kind = "refresh" }
"""
UNWATCHED = """
request = "s=Request"
in_control = "s=Remote"
heartbeat = "none"
"""
FACEPLATE = """
[loops.heater.faceplate]
mode = "s=APC.Mode"
recommendation = "s=APC.Number"
recommended = { valve = "s=APC.Valve" }
approve = "s=APC.Approve"
"""


def own_simulator(folder, handshake, **options):
    """A heated tank whose values lie in arrays, with this handshake."""
    text = heated_tank.SITE.replace('heartbeat = "none"', 'heartbeat = { id = "s=Clock", bit = 5 }\nscan_s = 0.2')
    text = text.replace('handshake = "none"', 'permissives = [{ node = "s=Mode", one_of = ["AUT", "RCAS"] }]')
    for tag, place in (("T", '"s=AI", index = 0'), ("R", '"s=AI", index = 3'), ("V", '"s=AO", index = 1')):
        text = text.replace(f'"s={tag}"', f"{{ id = {place} }}")
    folder.mkdir()
    site = heated_tank.write_site(folder, f"{text}[loops.heater.handshake]\nwatchdog_s = {WATCHDOG_S}{handshake}")
    (folder / "model.toml").write_text(heated_tank.MODEL)
    loop = read_loop(site)
    binding, plant = bind(open_twin(str(folder / "model.toml")), loop), load_draft(site).site.plants["dcs"]
    return site, site_simulator(binding, plant, Options(**dcs_options(loop.spec), **options))


async def rehearse(all_ready, folder, handshake, **options):
    site, simulator = own_simulator(folder, handshake, **options)

    def operator(line):
        if line.startswith("Ask the operator to switch"):
            simulator.set_remote(True)

    async with simulator:
        assert await live_problems(load_rehearsal(site, simulator.port, None)) == []
        await all_ready.wait()  # starting a server holds up the event loop, which a drill would take for a pause
        return await drill(site, rehearse=simulator.port, show=operator), simulator


async def test_a_sites_own_handshake_passes_unless_its_block_returns_or_has_no_watchdog(tmp_path):
    sound = [BITS + FACEPLATE, TEXT, TWO_MODES, BY_THE_OPERATOR]
    ready = asyncio.Barrier(len(sound) + 3)
    *passed, by_pulse, by_operator, unwatched = await asyncio.gather(
        *(rehearse(ready, tmp_path / str(at), handshake) for at, handshake in enumerate(sound)),
        rehearse(ready, tmp_path / "pulse", BITS, auto_return=True),
        rehearse(ready, tmp_path / "operator", BY_THE_OPERATOR, auto_return=True),
        rehearse(ready, tmp_path / "unwatched", UNWATCHED),
    )
    for report, simulator in passed:
        assert (report.result, report.not_as_found) == (PASS, ""), report.text()
        assert simulator.handshake.grants == 3
        assert not [write for write in simulator.writes if "APC" in write.tag or "faceplate" in write.tag]
    for report, simulator in (by_pulse, by_operator):
        assert results(report) == [PASS, PASS, PASS, FAIL, NOT_RUN, NOT_RUN], report.text()
        assert "returned to remote when the heartbeat came back" in report.text()
        assert (report.handed_back, simulator.handshake.in_control) == (True, False)
    assert not by_pulse[1].handshake.request
    assert (unwatched[0].result, results(unwatched[0])) == (FAIL, [PASS, PASS, FAIL])
    assert "a dead gateway would keep this loop" in unwatched[0].text()


async def test_the_drill_puts_back_the_mode_that_it_found_but_never_over_an_operators(tmp_path):
    async def drilled(name, block="rcas", after=None, **options):
        """The operator takes over once the drill has ended the step `after`."""
        path = write_starter(tmp_path / name, "level", BlockKind(block))
        text = path.read_text().replace("watchdog_s = 5", f"watchdog_s = {WATCHDOG_S}")
        path.write_text(text.replace("[plants.rig]", "[plants.rig]\nscan_s = 0.2"))
        async with Simulator(Options(plant="level", block=block, watchdog_s=WATCHDOG_S, **options)) as simulator:

            def operator(line):
                if after and line.startswith(after):
                    simulator.set_fault("operator-takeover")
                    simulator.rig.scan(0)

            if block == "rcas":
                simulator.set("TK601.MODE.TARGET", 48)
            report = await drill(path, rehearse=simulator.port, show=operator)
        return report, simulator.read("TK601.MODE.TARGET" if block == "rcas" else "TK601.StateOpAct")

    quiet, returning, *taken = await asyncio.gather(
        drilled("quiet"),
        drilled("returning", auto_return=True),
        drilled("engaged", after="Engage  "),
        drilled("between", after="Hand back"),
        drilled("silent", after="Engage again"),
        drilled("module", "mtp", after="Hand back"),
    )
    assert (quiet[0].result, quiet[1]) == (PASS, 48), quiet[0].text()
    assert (returning[0].result, returning[1]) == (FAIL, 48)
    assert "can return to remote by itself" in returning[0].text()
    assert [(report.result, mode) for report, mode in taken] == [(FAIL, 8)] * 3 + [(FAIL, True)]
    assert "before the drill, s=TK601.MODE.TARGET was 48" in taken[1][0].text()


async def test_a_shared_watchdog_is_not_fed_while_another_of_its_loops_is_in_remote(tmp_path):
    async with Simulator(Options(pumps=2, watchdog_s=None)) as simulator:
        site = pump_site(simulator.endpoint, pumps=2)
        site["loops"]["pump2"]["handshake"] |= {"heartbeat": "s=P101.Heartbeat"}
        simulator.set("P102.Heartbeat", 1)
        simulator.set_remote(True, "P102")
        await eventually(lambda: simulator.read("P102.InControl"))
        with pytest.raises(ProblemError, match="also serves pump2"):
            await drill(write_site(tmp_path, site), "pump")
        assert simulator.write_count == 0
