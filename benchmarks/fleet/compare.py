"""plantgate beside the hand-written script and the floor, in turns, on one server."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from fleet.bench_site import SCRAPE_S, fleet, on_client_core
from plantgate.opcua.identity import certificate_path
from support.peer import PASSWORD, USER


@contextmanager
def rival(kind, site):
    """A function that runs it for some ticks, and gives the median CPU seconds of one."""
    command = [sys.executable, Path(__file__).with_name("rivals.py"), kind, site.peer.endpoint, str(site.loops)]
    env = os.environ | {"PEER_PASSWORD": PASSWORD, "RIVAL_USER": USER}
    if site.identity:
        certificate = certificate_path(site.state_dir)
        command.append(f"{certificate},{shutil.copy(certificate.with_suffix('.key'), site.state_dir / 'key.pem')}")
        env["RIVAL_URI"] = site.identity.uri
    with on_client_core():
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)

    def run(ticks):
        print(ticks, file=process.stdin, flush=True)
        return median(json.loads(process.stdout.readline()))

    with process:
        yield run


def compare(folder, loops, rounds, **options):
    costs = {"script": [], "floor": [], "plantgate": []}
    runs = []
    with fleet(folder, loops, **options) as site, rival("script", site) as script, rival("floor", site) as floor:
        script(1), floor(1)
        for _ in range(rounds):
            costs["script"].append(script(1 if loops >= 1000 else 3))  # at that size its tick takes several seconds
            costs["floor"].append(floor(3))
            with site.in_auto() as gateway:
                cpu, writes, journal = gateway.watch(2 * SCRAPE_S if loops >= 1000 else SCRAPE_S)
                costs["plantgate"].append(cpu)
                runs.append((gateway.scrape()["missed"], writes, journal, gateway.ready_s, gateway.memory_mb("VmHWM")))
    missed, writes, journal, ready_s, memory_mb = zip(*runs, strict=True)
    typical = {name: median(values) for name, values in costs.items()}
    return {
        "loops": loops,
        **options,
        "missed_scans": int(sum(missed)),
        "cpu_vs_script": round(typical["plantgate"] / typical["script"], 3),
        "cpu_vs_floor": round(typical["plantgate"] / typical["floor"], 3),
        "journal_bytes_per_decision": round(median(journal)) or None,  # one loop may not fill a page
        "cpu_ms": {name: [round(1000 * f(values), 1) for f in (median, min, max)] for name, values in costs.items()},
        "cpu_us_per_loop": round(typical["plantgate"] / loops * 1e6),
        "moves_per_loop_per_s": round(median(writes), 3),
        "ready_s": round(max(ready_s), 1),
        "peak_memory_mb": round(max(memory_mb)),
    }
