"""The whole job as docs/commissioning.md has it: encrypted, with a user name, against node-opcua."""

import os
import re
import shlex
import signal
import tomllib

import pytest

from support.peer import PASSWORD, USER, Peer
from support.processes import add_token, gateway_process, plantgate
from support.sites import INTERVAL_S, TIME_SCALE, write_site
from support.waiting import wait_until

WATCHDOG_S = 2


def site_from(listing):
    """A site file made of nothing but the lines that browse printed, and the engineer's limits."""
    node = {line.rpartition("s=")[2][:-1]: tomllib.loads(line)["node"] for line in re.findall("node = .*", listing)}
    site = tomllib.loads(listing[listing.index("[plants.") :])
    site["plants"]["plc"] |= {"scan_s": 0.1, "heartbeat": node["DCS.Heartbeat"], "policy_deadline_s": 2}
    speed = {"node": node["P101.RemoteSP"], "readback": node["P101.WorkingSP"]}
    tags = {"request": node["P101.Request"], "heartbeat": node["P101.Heartbeat"], "in_control": node["P101.InControl"]}
    loop = {
        "plant": "plc",
        "policy": "policies/pump",
        "interval_s": INTERVAL_S,
        "inputs": {
            "pressure": {"node": node["PT101.PV"], "unit": "kPa", "valid": [-2, 60]},
            "target": {"node": node["PIC101.SP"], "unit": "kPa", "valid": [0, 45]},
        },
        "outputs": {"speed": speed | {"unit": "Hz", "range": [15, 60], "max_move": 10}},
        "handshake": tags | {"watchdog_s": WATCHDOG_S},
    }
    return site | {"service": {"listen": "127.0.0.1:0"}, "loops": {"pump": loop}}


@pytest.mark.long
def test_from_an_address_to_a_closed_loop(tmp_path):
    secret = {"PLC_PASSWORD": PASSWORD}

    def run(*arguments, exit_code=0):
        done = plantgate(*arguments, cwd=tmp_path, env=os.environ | secret)
        assert done.returncode == exit_code, done.stdout + done.stderr
        return done.stdout + done.stderr

    options = {"policies": "Basic256Sha256", "watchdog_s": WATCHDOG_S, "time_scale": TIME_SCALE}
    with Peer(tmp_path / "peer", user=USER, **options) as peer:
        browse = ("browse", peer.endpoint, "--user", USER, "--password-env", "PLC_PASSWORD")
        run(*shlex.split(run(*browse, exit_code=1).rpartition("run: plantgate")[2]))
        peer.ask(trust=tmp_path / "state/certificates/client.der")
        site = write_site(tmp_path, site_from(run(*browse)))
        run("check", site)
        assert peer.ask()["writes"] == 0

        run("drill", site, "pump", "--yes")
        (report,) = tmp_path.glob("state/drill-pump-*.txt")
        assert report.read_text().count("PASS") == 7
        pump = peer.ask()["pump"]
        assert (pump["grants"], pump["sheds"], pump["working"]) == (3, 2, 40)

        with gateway_process(site, add_token(site), env=secret) as (gateway, api):
            assert peer.ask()["policies"] == ["Basic256Sha256"]
            api.put("/api/v1/loops/pump/mode", json={"mode": "auto"}).raise_for_status()
            for target in (35, 5, 20):
                peer.ask(target=target)
                wait_until(lambda target=target: abs(peer.ask()["pump"]["pressure"] - target) < 0.1, f"{target} kPa")
            shown = api.get("/api/v1/loops/pump").text + api.get("/metrics").text
            assert gateway.end(signal.SIGTERM) == 0
        wait_until(lambda: not peer.ask()["pump"]["inControl"], "the hand-back")
        end = peer.ask()
        assert abs(end["pump"]["pressure"] - 20) < 0.1
        assert (end["pump"]["sheds"], end["sessions"]) == (2, 0)

    assert PASSWORD not in shown + gateway.output
    assert not [path for path in tmp_path.glob("state/**/*.*") if PASSWORD.encode() in path.read_bytes()]
