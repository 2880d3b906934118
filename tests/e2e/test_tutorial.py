import os
import re
import shlex

import httpx
import pytest

from support.machine import ROOT
from support.processes import plantgate, started
from support.waiting import wait_until
from support.wheel import unpack_wheel

PASSWORD = "a long enough password"


@pytest.fixture
def installed(monkeypatch, tmp_path_factory):
    """Commands run from a wheel, or are the one in INSTALLED_PLANTGATE, which .ci/run installs from git."""
    if command := os.environ.get("INSTALLED_PLANTGATE"):
        monkeypatch.setattr("support.processes.COMMAND", [command])
        monkeypatch.delenv("PYTHONPATH", raising=False)
    else:
        monkeypatch.setenv("PYTHONPATH", str(unpack_wheel(tmp_path_factory.mktemp("wheel"))))


@pytest.mark.timeout(600)  # training has the cores to share with every other test
@pytest.mark.usefixtures("installed")
@pytest.mark.long
def test_the_tutorial_goes_from_a_csv_to_auto_in_five_commands(tmp_path):
    """As written, outside the checkout, but on free ports."""
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    commands = re.findall(r"```sh\nplantgate (.*)\n```", page)
    export, identify, train, simulate, add_user, run, upset = map(shlex.split, commands)
    assert re.findall(r"(?m)^plantgate (.*--.*)", (ROOT / "README.md").read_text(encoding="utf-8")) == commands[1:4]
    (tmp_path / export[-1]).write_text(plantgate(*export[:-2], cwd=tmp_path).stdout)
    site = re.search(r"```toml\n(.*?)```", page, re.S)[1]
    (tmp_path / "site.toml").write_text(f'{site}\n[service]\nlisten = "127.0.0.1:0"\n')
    for command in (identify, train):
        done = plantgate(*command, cwd=tmp_path, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
    with started(tmp_path / "sim.log", *simulate, "--port", 0, cwd=tmp_path) as simulator:
        port = simulator.says(r"--rehearse (\d+)")[1]
        done = plantgate(*add_user, cwd=tmp_path, input=f"{PASSWORD}\n")
        assert done.returncode == 0, done.stderr
        with (
            started(tmp_path / "run.log", *run[:-1], port, cwd=tmp_path) as gateway,
            httpx.Client(base_url=gateway.says(r"at (http://\S+)")[1], timeout=30, trust_env=False) as browser,
        ):
            wait_until(lambda: browser.get("/readyz").status_code == 200, "the gateway to be ready")
            session = browser.post("/api/v1/session", json={"name": "ada", "password": PASSWORD}).json()
            browser.headers["X-CSRF-Token"] = session["csrf_token"]
            assert browser.put("/api/v1/loops/tank/mode", json={"mode": "auto"}).status_code == 200
            assert browser.put("/api/v1/loops/tank/inputs/wanted", json={"value": 65}).status_code == 200

            def is_closing():
                loop = browser.get("/api/v1/loops/tank").json()
                assert not loop["trip"]
                return loop["steering"] == "policy" and loop["in_control"] and loop["outputs"]["valve"]["value"] < 47

            wait_until(is_closing, "the valve to close, so that the level rises", within_s=60)
            assert plantgate(*upset, "--port", port, cwd=tmp_path).returncode == 0
            wait_until(lambda: browser.get("/api/v1/loops/tank").json()["inputs"]["inflow"]["value"] > 65, "the upset")
