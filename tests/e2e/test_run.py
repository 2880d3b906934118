"""`plantgate run` and `check` as real processes, against a simulator in this one."""

import asyncio
import json
import signal
import socket
from contextlib import ExitStack

import pytest

from support.machine import free_port
from support.processes import add_token, gateway_process, plantgate
from support.rigs import simulator
from support.sites import pump_site, write_site
from support.waiting import eventually


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


async def start(stack, site_file, token, **options):
    return await asyncio.to_thread(stack.enter_context, gateway_process(site_file, token, **options))


async def engage(api, sim):
    reply = await asyncio.to_thread(api.put, "/api/v1/loops/pump/mode", json={"mode": "auto"})
    assert reply.status_code == 200, reply.text
    await eventually(lambda: sim.handshake.in_control)


async def test_a_signal_hands_back_and_a_kill_is_caught_by_the_watchdog(tmp_path, stack):
    async with simulator(watchdog_s=3) as sim:
        site_file = write_site(tmp_path, pump_site(sim.endpoint))
        token = add_token(site_file)
        for number in (signal.SIGTERM, signal.SIGINT):
            process, api = await start(stack, site_file, token, env={"PLANTGATE_JSON_LOGS": "1"})
            await engage(api, sim)
            assert await asyncio.to_thread(process.end, number) == 0
            await eventually(lambda: not sim.handshake.in_control)
            assert (sim.handshake.sheds, sim.writes[-1].tag) == (0, "P101.Request")
            assert "loop pump: mode auto by ada" in [
                json.loads(line)["message"] for line in process.output.splitlines()
            ]

        process, api = await start(stack, site_file, token)
        await engage(api, sim)
        second = await asyncio.to_thread(plantgate, "run", site_file)
        assert (second.returncode, second.stderr.count("\n")) == (1, 1)
        assert "already using this state folder" in second.stderr
        process.end(signal.SIGKILL)
        await eventually(lambda: sim.handshake.shed_alarm)
        count = sim.write_count

        process, api = await start(stack, site_file, token)
        beat = sim.read("DCS.Heartbeat")
        await eventually(lambda: sim.read("DCS.Heartbeat") - beat > 40)
        loop = api.get("/api/v1/loops/pump").json()
        assert (loop["mode"], loop["in_control"], sim.write_count) == ("shadow", False, count)


def test_a_port_in_use_gets_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site = pump_site(f"opc.tcp://127.0.0.1:{free_port()}")
        site["service"]["listen"] = f"127.0.0.1:{taken.getsockname()[1]}"
        done = plantgate("run", write_site(tmp_path, site))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert site["service"]["listen"] in done.stderr
    assert "in use" in done.stderr


def test_init_writes_a_site_that_checks_and_a_wrong_one_gets_no_traceback(tmp_path):
    assert plantgate("init", tmp_path / "new").returncode == 0
    site_file = tmp_path / "new/site.toml"
    assert plantgate("check", site_file.parent, "--offline").returncode == 0
    site_file.write_text(site_file.read_text().replace("[15, 60]", "[60, 15]").replace('"Hz"', '"rpm"'))
    done = plantgate("check", site_file, "--offline")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    done = plantgate("run", site_file, "--json-logs")
    assert (done.returncode, [json.loads(line)["level"] for line in done.stderr.splitlines()]) == (1, ["error"] * 2)
