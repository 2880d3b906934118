from plantgate.cli.tables import print_problems
from plantgate.commissioning.check import live_problems
from plantgate.service.site_file import load_site
from support.machine import free_port
from support.rigs import simulator
from support.sites import pump_site, write_site
from support.waiting import eventually


async def test_a_sound_site_has_no_problem_and_nothing_is_written(tmp_path):
    async with simulator() as sim:
        assert await live_problems(load_site(write_site(tmp_path, pump_site(sim.endpoint)))) == []
        assert (sim.write_count, sim.session_count) == (0, 0)


async def test_every_problem_on_every_plant_is_in_one_table(tmp_path, capsys):
    async with simulator(pumps=3) as sim:
        site = pump_site(sim.endpoint, pumps=3)
        site["plants"]["rig"]["stale_after_s"] = 0.3
        site["plants"]["dead"] = site["plants"]["rig"] | {"endpoint": f"opc.tcp://127.0.0.1:{free_port()}"}
        site["loops"]["pump"]["inputs"]["pressure"]["node"] = "s=[bold]Nothing"
        site["loops"]["pump"]["outputs"]["speed"]["node"] = "s=PT102.PV"
        site["loops"]["pump2"]["inputs"]["pressure"]["valid"] = [-2, 1]
        sim.set_fault("uncertain-sensor", "P103")
        beat = sim.read("DCS.Heartbeat")
        await eventually(lambda: sim.read("DCS.Heartbeat") != beat)
        sim.set_fault("controller-stopped")
        problems = await live_problems(load_site(write_site(tmp_path, site)))
    print_problems(tmp_path / "site.toml", problems)
    lines = capsys.readouterr().out.splitlines()[4:]
    expected = [
        ("plants.rig.heartbeat", "did not move"),
        ("loops.pump.inputs.pressure", "[bold]Nothing does not exist"),
        ("loops.pump.outputs.speed", "read-only"),
        ("loops.pump.outputs.speed", "is in kPa on the server, not Hz"),
        ("loops.pump2", "outside -2 to 1"),
        ("loops.pump3", "Uncertain"),
        ("plants.dead", "refused"),
    ]
    assert len(lines) == len(expected)
    for line, (key, words) in zip(lines, expected, strict=True):
        assert line.startswith(key)
        assert words in line
