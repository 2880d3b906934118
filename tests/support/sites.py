"""Site folders for the simulated pump, quick enough for tests."""

import tomllib
from pathlib import Path

import tomli_w

from plantgate.demo.starter import EXAMPLES
from support.policies import copy_policy

SCAN_S, INTERVAL_S = 0.05, 0.25
TIME_SCALE = 40  # for the simulator: the pump then settles well within INTERVAL_S


def pump_site(endpoint="opc.tcp://127.0.0.1:4840", *, interval_s=INTERVAL_S, pumps=1):
    """The starter site as a dict, with no permit, and a target that the gateway holds. It allows for a busy machine."""
    text = (EXAMPLES / "pump/site.toml").read_text(encoding="utf-8")
    site = tomllib.loads(text)
    site["service"]["listen"] = "127.0.0.1:0"
    site["plants"]["rig"] |= {"endpoint": endpoint, "scan_s": SCAN_S, "timeout_s": 5, "policy_deadline_s": 2}
    for number in range(1, pumps + 1):
        loop = tomllib.loads(text.replace("101.", f"{100 + number}."))["loops"]["pump"]
        loop |= {"interval_s": interval_s, "max_hold_s": 20, "readback_wait_s": 2}
        del loop["handshake"]["permit"]
        loop["inputs"]["target"] = {"initial": 30, "unit": "kPa", "valid": [3, 40]}
        site["loops"]["pump" if number == 1 else f"pump{number}"] = loop
    return site


def write_site(folder, site):
    """Write the site file, and the bundled policy at the first loop's interval unless it is there already."""
    folder = Path(folder)
    if not (folder / "policies/pump").exists():
        copy_policy(folder / "policies/pump", interval_s=next(iter(site["loops"].values()))["interval_s"])
    path = folder / "site.toml"
    (draft := folder / "site.new").write_text(tomli_w.dumps(site), encoding="utf-8")
    draft.replace(path)  # a reload may be reading it
    return path
