import re
import shlex
import signal
import socket

import httpx
import pytest

from support.processes import plantgate, started
from support.waiting import wait_until


def paste(curl_line):
    """Send what a printed curl line would."""
    words = shlex.split(curl_line)
    options = dict(zip(words[1:-1:2], words[2:-1:2], strict=True))
    headers = dict([options["-H"].split(": ")]) | {"Content-Type": "application/x-www-form-urlencoded"}
    return httpx.request(
        options.get("-X", "GET"), words[-1], headers=headers, content=options.get("-d"), trust_env=False
    )


def test_the_demo_goes_from_shadow_to_auto_trips_from_its_panel_and_leaves_nothing_behind(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    env = {"TMPDIR": str(scratch), "PYTHONUNBUFFERED": ""}
    with started(tmp_path / "demo.log", "demo", "--port", 0, env=env) as demo:
        demo.says(r"(?s)shadow .* would set speed.*mode auto by demo.*auto +pressure .* target .* sets speed")
        read, target, _ = re.findall(r"curl .*", demo.output)
        assert paste(read).json()["in_control"]
        assert paste(target).json()["inputs"]["target"]["value"] == 35

        address, link = demo.says(r"Address +(\S+)\s+Console +(\S+)").groups()
        with httpx.Client(base_url=f"{address}/api/v1", trust_env=False) as browser:
            assert browser.get(f"{link}x").headers["location"] == "/#link-used"
            assert browser.get(link).headers["location"] == "/#/loops/pump"
            assert "set-cookie" not in browser.get(link).headers
            browser.headers["X-CSRF-Token"] = browser.get("/session").json()["csrf_token"]
            assert browser.patch("/demo/plant", json={"permit": False}).json()["sensor"] == "good"
            assert wait_until(lambda: paste(read).json()["trip"])["condition"] == "permit_off"
            browser.patch("/demo/plant", json={"permit": True})
            browser.post("/loops/pump/acknowledge")
            browser.put("/loops/pump/mode", json={"mode": "auto"})
            wait_until(lambda: paste(read).json()["in_control"])
        assert demo.end(signal.SIGTERM) == 0
        assert re.search(r"shutting down.*\n.*hand_back\n.*stopped\n$", demo.output)
    assert not list(scratch.iterdir())


@pytest.mark.long
def test_the_tanks_demo_starts_and_ends_on_ctrl_c(tmp_path):
    with started(tmp_path / "demo.log", "demo", "--port", 0, "--plant", "tanks") as demo:
        demo.says(r"level4 .* pump2 ")
        assert paste(re.findall(r"curl .*", demo.output)[1]).json()["inputs"]["level1_target"]["value"] == 15
        assert demo.end(signal.SIGINT) == 0
        assert "Traceback" not in demo.output


def test_a_port_in_use_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = plantgate("demo", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert re.fullmatch(r"cannot listen on 127.0.0.1:\d+ \(.*\). Choose another port with --port.\n", done.stderr)


@pytest.mark.long
def test_the_reactor_demo_is_steered_by_its_learned_policy(tmp_path):
    with started(tmp_path / "demo.log", "demo", "--port", 0, "--plant", "reactor") as demo:
        demo.says(r"auto +concentration .* sets coolant")
        loop = paste(re.findall(r"curl .*", demo.output)[0]).json()
        assert (loop["steering"], loop["policy"]["kind"]) == ("policy", "neural")
        assert demo.end(signal.SIGINT) == 0
