"""A site of like loops on the node-opcua server, and the real `plantgate run` on it."""

import json
import os
import re
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.trust import TrustList
from plantgate.storage.journal.schema import sqlite_uri
from plantgate_policies.bundled import PUMP
from support.peer import NAMESPACE, PASSWORD, USER, Peer
from support.policies import SAMPLES, copy_policy
from support.processes import add_token, gateway_process
from support.waiting import wait_until

CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORE, SERVER_CORE = {CORES[0]}, {CORES[-1]}
SCRAPE_S = 5

SITE = """
[service]
listen = "127.0.0.1:0"

[plants.plant]
endpoint = "{endpoint}"
{security}
namespace = "{namespace}"
scan_s = {period_s}
heartbeat = "s=DCS.Heartbeat"

[loops."pump{{n}}"]
each = {{ n = {{ start = 101, stop = {last} }} }}
plant = "plant"
policy = "policies/pump"
interval_s = {period_s}
inputs.pressure = {{ node = "s=PT{{n}}.PV", unit = "kPa", valid = [-2, 60], trip_above = 44 }}
inputs.target = {{ node = "s=PIC{{n}}.SP", unit = "kPa", valid = [0, 45] }}
handshake = {{ request = "s=P{{n}}.Request", heartbeat = "s=P{{n}}.Heartbeat", in_control = "s=P{{n}}.InControl" }}

[loops."pump{{n}}".outputs.speed]
node = "s=P{{n}}.RemoteSP"
readback = "s=P{{n}}.WorkingSP"
unit = "Hz"
range = [15, 60]
max_move = 10
"""


class Watched(NamedTuple):
    cpu: float  # seconds a second
    moves: float  # a loop a second
    journal_bytes: float  # a decision


def cpu_s(pid):
    """User and system time of all a process's threads, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)


@contextmanager
def on_client_core():
    """Processes that start in here inherit it."""
    os.sched_setaffinity(0, CLIENT_CORE)
    try:
        yield
    finally:
        os.sched_setaffinity(0, SERVER_CORE)


class Fleet:
    pumps_each = 1

    def __init__(self, folder, peer, loops, *, encrypted=False, onnx=False, period_s=1):
        self.peer, self.loops, self.state_dir = peer, loops, folder / "state"
        copy_policy(folder / "policies/pump", SAMPLES / "ppo" if onnx else PUMP, interval_s=period_s)
        login = f'security = "Basic256Sha256"\nuser = "{USER}"\npassword_env = "PEER_PASSWORD"'
        security = login if encrypted else 'security = "none"'
        self.site = folder / "site.toml"
        self.site.write_text(
            SITE.format(
                endpoint=peer.endpoint, security=security, namespace=NAMESPACE, period_s=period_s, last=100 + loops
            )
        )
        self.token = add_token(self.site)
        self.identity = load_identity(self.state_dir) if encrypted else None
        if encrypted:
            TrustList(self.state_dir).pin(peer.endpoint, peer.certificate)
            peer.ask(trust=certificate_path(self.state_dir))

    @contextmanager
    def in_auto(self):
        began = time.monotonic()
        os.sched_setaffinity(0, CLIENT_CORE)
        with gateway_process(self.site, self.token, ready=False, env={"PEER_PASSWORD": PASSWORD}) as (process, api):
            os.sched_setaffinity(0, SERVER_CORE)
            wait_until(lambda: api.get("/readyz").status_code == 200, "the gateway to be ready", within_s=120)
            running = Running(self, process, api, time.monotonic() - began)
            running.engage()
            yield running
            assert process.end(signal.SIGTERM) == 0, process.output[-2000:]

    def journal_size(self):
        """Bytes and decisions, as of the last commit."""
        with closing(sqlite3.connect(sqlite_uri(self.state_dir / "journal.db", "ro"), uri=True)) as db:
            size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return db.execute(f"SELECT ({size}), max(id) FROM decisions").fetchone()


class Running:
    def __init__(self, fleet, process, api, ready_s):
        self.fleet, self.pid, self.api, self.ready_s = fleet, process.popen.pid, api, ready_s

    def engage(self):
        def to_auto(number):
            headers = {"Authorization": f"Bearer {self.fleet.token}", "Content-Type": "application/json"}
            with closing(HTTPConnection(self.api.base_url.host, self.api.base_url.port, timeout=60)) as connection:
                connection.request("PUT", f"/api/v1/loops/pump{number}/mode", json.dumps({"mode": "auto"}), headers)
                reply = connection.getresponse()
                assert reply.status == 200, reply.read()

        with ThreadPoolExecutor(250) as pool:
            list(pool.map(to_auto, range(101, 101 + self.fleet.loops)))
        wait_until(
            lambda: self.fleet.peer.ask()["pumpsInControl"] == self.fleet.loops * self.fleet.pumps_each, "every grant"
        )
        scans = self.scrape()["scans"]
        wait_until(lambda: time.sleep(0.5) or self.scrape()["scans"] > scans + 1, "the first moves")

    def scrape(self):
        text = self.text = self.api.get("/metrics").text
        names = {"scans": "scans_total", "missed": "missed_scans_total", "trips": "trips_total"}
        return {key: total(text, f"plantgate_{name}") for key, name in names.items()}

    def watch(self, seconds):
        """Measure for this long, with /metrics scraped. The server counts the moves."""

        def counts():
            return (
                time.monotonic(),
                cpu_s(self.pid),
                self.fleet.peer.ask()["setpointWrites"],
                *self.fleet.journal_size(),
            )

        before = counts()
        for scrape in range(1, round(seconds / SCRAPE_S) + 1):
            assert self.scrape()["trips"] == 0, re.findall("plantgate_trip_info.*", self.text)[:3]
            time.sleep(max(0, before[0] + scrape * SCRAPE_S - time.monotonic()))
        elapsed, cpu, moves, size, decisions = (now - then for now, then in zip(counts(), before, strict=True))
        return Watched(cpu / elapsed, moves / elapsed / self.fleet.loops, size / decisions)

    def memory_mb(self, key="VmRSS"):
        return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024 / 1e6

    def buckets(self, name):
        """A histogram's cumulative counts, by upper bound."""
        lines = "\n".join(line for line in self.text.splitlines() if line.startswith(f"{name}_bucket"))
        samples = [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
        return {float(sample.labels["le"]): sample.value for sample in samples}


def total(text, name):
    return sum(map(float, re.findall(rf"^{name}\b\S* (\S+)$", text, re.M)))


@contextmanager
def fleet(folder, loops, kind=Fleet, **options):
    user = USER if options.get("encrypted") else False
    os.sched_setaffinity(0, SERVER_CORE)
    limits = {"max_operations": 100_000, "max_sessions": 1000, "time_scale": 5 / options.get("period_s", 1)}
    with Peer(folder / "peer", pumps=loops, vary=True, user=user, **limits) as peer:
        yield kind(folder, peer, loops, **options)
