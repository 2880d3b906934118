import re
import shlex
import signal
import socket

import httpx
import pytest
from asyncua import Client, ua
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.commissioning.check import live_problems
from plantgate.config.rehearsal import rehearsal_state_dir
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import dcs_options, site_simulator
from plantgate.service.site_file import load_draft, load_rehearsal
from plantgate_common.problems import ProblemError
from plantgate_sim import server
from plantgate_sim.options import Options
from support.heated_tank import MODEL, PI, write_site
from support.processes import add_token, plantgate, started
from support.waiting import eventually, wait_until

# Every kind of id and namespace, raw counts, a login that cannot be had, and a console that cannot be served here.
SITE = """
[service]
listen = "127.0.0.1:0"
tls_certificate = "absent.pem"
tls_key = "absent.key"

[plants.dcs]
endpoint = "opc.tcp://127.0.0.1:PORT"
user = "apc"
password_file = "absent.txt"
namespace = "urn:works"
scan_s = 0.1
stale_after_s = 10
timeout_s = 10
policy_deadline_s = 5
heartbeat = "ns=5;i=1"

[loops.heater]
plant = "dcs"
policy = "pi"
interval_s = 0.2
max_hold_s = 30
readback_wait_s = 10
permissives = [{ node = 'ns=3;s="DB 1"."Stopped"', equals = false }, { node = "s=FIC.Mode", equals = 48 }]

[loops.heater.inputs]
temperature = { node = "ns=5;i=2", unit = "degC", valid = [0, 150], target = "wanted", scale = COUNTS }
wanted = { node = "s=TIC", unit = "degC", server_unit = "°C", valid = [30, 90] }
flow = { node = "nsu=urn:other;g=72962b91-fa75-4ae6-8d28-b404dc7daf63", unit = "m3/h", valid = [0, 40] }
bearing = { node = "b=M/RbKBsRVkePCePcx24oRA==", unit = "degC", valid = [0, 200], trip_above = 80 }
position = { node = "s=TIC.Out.Working", unit = "%", valid = [0, 100] }

[loops.heater.outputs.valve]
node = "s=TIC.Out"
readback = "s=TIC.Out.Working"
unit = "%"
scale = COUNTS
readback_scale = "none"
range = [10, 90]
max_move = 10
low_limit_node = "s=Low"
high_limit_node = "s=High"
windup_high_node = "s=Wound"

[loops.heater.handshake]
request = "ns=1;s=Request"
heartbeat = "ns=1;s=Beat"
in_control = "ns=1;s=Remote"
commit = "ns=1;s=Commit"
watchdog_s = 20
""".replace("COUNTS", "{ raw = [0, 27648], value = [0, 200] }")


@pytest.fixture
def site(tmp_path):
    """The site's own endpoint is a socket of this test's, which must never be called."""
    with socket.create_server(("127.0.0.1", 0)) as real:
        (tmp_path / "model.toml").write_text(MODEL.replace("[20]", "[0.8]"))
        text = SITE.replace("PORT", str(real.getsockname()[1]))
        yield write_site(tmp_path, text, PI.replace("interval_s = 5", "interval_s = 0.2"))
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()
    assert not (tmp_path / "state").exists()


def simulator_of(site, **options):
    loop = read_loop(site)
    binding = bind(open_twin(str(site.with_name("model.toml"))), loop)
    return site_simulator(binding, load_draft(site).site.plants["dcs"], Options(**dcs_options(loop.spec), **options))


def test_the_printed_command_runs_the_unedited_site_on_its_twin(site):
    arguments = ("sim", "--site", site, "--plant", site.with_name("model.toml"), "--port", 0)
    with started(site.with_name("sim.log"), *arguments) as simulator:
        port = simulator.says(r"To change flow, wanted, bearing.*--port (\d+)")[1]
        command = shlex.split(re.search(r"plantgate (run .*)", simulator.output)[1])
        token = add_token(rehearsal_state_dir(site))
        with started(site.with_name("run.log"), *command) as gateway:
            address, headers = gateway.says(r"at (http://\S+)")[1], {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False) as api:
                wait_until(lambda: api.get("/readyz").status_code == 200, "the gateway to be ready")
                assert api.get("/api/v1/session").json()["rehearsal"] is True
                assert "REHEARSAL" in gateway.output

                def loop():
                    return api.get("/api/v1/loops/heater").json()

                def engaged():
                    change = {"mode": "auto", "expected_revision": loop()["revision"]}
                    return api.put("/api/v1/loops/heater/mode", json=change).is_success

                wait_until(engaged, "auto")
                assert plantgate("sim", "set", "wanted", 60, "--port", port).returncode == 0

                def inputs():
                    return {name: item["value"] for name, item in loop()["inputs"].items()}

                wait_until(lambda: abs(inputs()["temperature"] - 60) < 0.5, "the new target", within_s=60)
                assert inputs()["position"] == pytest.approx(62.5, abs=5)
            assert gateway.end(signal.SIGTERM) == 0


async def test_the_sites_own_nodes_pass_its_check_and_show_raw_counts(site):
    async with simulator_of(site, noise=False) as simulator, Client(simulator.endpoint) as reader:
        rehearsal = load_rehearsal(site, simulator.port, None)
        assert await live_problems(rehearsal) == []
        temperature = reader.get_node(ua.NodeId(2, 5))
        assert await temperature.read_value() == pytest.approx(50 / 200 * 27648)
        simulator.set_value("flow", 20)
        await eventually(lambda: simulator.true_values()["temperature"] < 48, "the load to act")
        simulator.set_fault("pump-stopped", "HEATER")
        await eventually(lambda: not simulator.unit.running, "the stop")
        assert "Stopped" in str(await live_problems(rehearsal))


async def test_a_rehearsal_opens_no_session_with_any_other_server(site, monkeypatch):
    monkeypatch.setattr(server, "SIMULATOR_URI", "urn:works:dcs")
    async with simulator_of(site) as other:
        monkeypatch.setattr(other._server, "create_session", pytest.fail)
        (problem,) = await live_problems(load_rehearsal(site, other.port, None))
    assert "is not plantgate's simulator" in problem.cause


def test_a_rehearsal_has_its_own_console_and_state_and_no_login(site):
    site.write_text(site.read_text().replace('"127.0.0.1:0"', '"0.0.0.0:8443"'))
    rehearsal = load_rehearsal(site, 4841, None)
    plant = rehearsal.site.plants["dcs"]
    assert (plant.endpoint, plant.user, plant.password_file) == ("opc.tcp://127.0.0.1:4841", None, None)
    assert (rehearsal.site.service.listen, rehearsal.state_dir.name) == ("127.0.0.1:8444", "site-rehearsal")
    site.write_text(site.read_text().replace("[service]", '[service]\nstate_dir = "./site-rehearsal/"'))
    with pytest.raises(ProblemError, match="state_dir"):
        load_rehearsal(site, 4841, None)


def test_a_rehearsal_does_not_follow_a_link_into_the_real_state_folder(site):
    rehearsal_state_dir(site).symlink_to("state")
    with pytest.raises(ProblemError, match="same folder"):
        load_rehearsal(site, 4841, None)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--host", "127.0.0.2"], "127.0.0.1 only"),
        (["--pumps", "2"], "does not go"),
        (["--fallback", "pi"], "no fallback"),
    ],
)
def test_a_flag_that_cannot_apply_to_a_site_is_refused(site, flags, said):
    done = CliRunner().invoke(app, ["sim", "--site", str(site), "--plant", str(site.with_name("model.toml")), *flags])
    assert said in str(done.exception)
