import re
import shlex

import httpx

from support.machine import ROOT
from support.processes import plantgate, started
from support.waiting import wait_until

PASSWORD = "a long enough password"


def test_the_tutorial_goes_from_a_csv_to_auto_in_five_commands(tmp_path):
    """As written, but on free ports."""
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    export, identify, train, simulate, add_user, run = map(shlex.split, re.findall(r"```sh\nplantgate (.*)\n```", page))
    (tmp_path / export[-1]).write_text(plantgate(*export[:-2]).stdout)
    site = re.search(r"```toml\n(.*?)```", page, re.S)[1]
    (tmp_path / "site.toml").write_text(f'{site}\n[service]\nlisten = "127.0.0.1:0"\n')
    for command in (identify, train):
        done = plantgate(*command, cwd=tmp_path)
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
