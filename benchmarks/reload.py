"""Reload a site of loops in auto, on node-opcua, with one loop's limits and another's tags changed."""

import argparse
import re
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import tomli_w

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fleet.bench_site import fleet

from plantgate.config.templates import expand
from support.waiting import wait_until


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=100)
    loops = parser.parse_args().loops
    with tempfile.TemporaryDirectory() as folder, fleet(Path(folder), loops) as site, site.in_auto() as running:
        document = tomllib.loads(site.site.read_text())
        document["loops"] = tables = dict(expand(*document["loops"].popitem()))
        tables["pump101"]["outputs"]["speed"]["max_move"] = 5
        tables["pump102"]["inputs"]["target"]["node"] = "s=PIC103.SP"
        site.site.write_text(tomli_w.dumps(document))

        before, began = running.scrape(), time.monotonic()
        reply = running.api.post("/api/v1/site/reload").raise_for_status().json()
        took_s = time.monotonic() - began
        scans = running.scrape()["scans"]
        wait_until(lambda: time.sleep(0.5) or running.scrape()["scans"] > scans + 3, "three more scans")
        after, in_control = running.scrape(), site.peer.ask()["pumpsInControl"]
        missed, connects = (
            after["missed"] - before["missed"],
            re.findall(r"link_connects_total\{.*\} (.*)", running.text),
        )
    print(
        f"{loops} loops, reloaded in {took_s:.1f} s: handed back {reply['handed_back']}, {in_control} still in control,"
    )
    print(f"{missed:g} missed scans, {after['trips']:g} trips, {connects[0]} connection(s) in all")
    return (reply["handed_back"], in_control, missed, after["trips"]) != (["pump102"], loops - 1, 0, 0)


if __name__ == "__main__":
    sys.exit(main())
