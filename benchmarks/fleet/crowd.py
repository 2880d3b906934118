"""100 loops in auto under 20 consoles, 7-day trend queries and a login flood, all on loopback."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count

import numpy as np

from fleet.bench_site import fleet
from plantgate.service.site_file import load_site
from plantgate.storage.accounts.store import AccountStore
from plantgate.storage.journal.writer import SqliteJournal
from plantgate.storage.trends.samples import keys_of
from plantgate.storage.trends.store import Trends

LOOPS, CONSOLES, FLOODERS, STOPS = 100, 20, 8, 5
WEEK_S = 7 * 86400


def record_a_week(site):
    SqliteJournal(site.state_dir).close()  # trends with no journal beside them look like a lost journal
    spec = load_site(site.site).site
    trends, width = Trends(site.state_dir, spec), sum(len(keys_of(loop)) for loop in spec.loops.values())
    for at in np.arange(time.time() - WEEK_S, time.time(), 600):
        trends.add("plant", at, np.random.default_rng(0).random(width, np.float32))
        time.sleep(0.005)  # its writer drops what it cannot keep up with
    trends.close().result()


class Crowd:
    def __init__(self, address):
        self.address, self.over, self.replies = address, threading.Event(), Counter()

    def ask(self, method, path, token=None, body=None, source="127.0.0.1"):
        connection = HTTPConnection(self.address.host, self.address.port, timeout=60, source_address=(source, 0))
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        connection.request(method, f"/api/v1{path}", body and json.dumps(body), headers)
        return closing(connection)

    def stream(self, path, token):
        with self.ask("GET", path, token) as connection:
            reply = connection.getresponse()
            while not self.over.is_set():
                if reply.readline().startswith(b"data:"):
                    self.replies["frames"] += 1

    def poll(self, name, path, token, every_s):
        while not self.over.wait(every_s):
            with self.ask("GET", path, token) as connection:
                reply = connection.getresponse()
                reply.read()
                self.replies[f"{name} {reply.status}"] += 1

    def flood(self, number):
        """Ever new names from many addresses, so that the throttle cannot spare the gateway the hashing."""
        for attempt in count():
            login = {"name": f"user{number}x{attempt}", "password": "a wrong guess"}
            with self.ask("POST", "/session", body=login, source=f"127.0.{number}.{2 + attempt % 250}") as connection:
                self.replies[f"login {connection.getresponse().status}"] += 1
            if self.over.is_set():
                return


def crowd(folder):
    with fleet(folder, LOOPS) as site:
        record_a_week(site)
        accounts = AccountStore(site.state_dir)
        accounts.add_user("operator", "operator", "not the flood's guess")
        tokens = [accounts.add_token(f"console{number}", "viewer") for number in range(CONSOLES)]
        page = "&".join(f"loop=pump{101 + number}" for number in range(25))
        with site.in_auto() as gateway, ThreadPoolExecutor(2 * CONSOLES + FLOODERS + 1) as pool:
            people = Crowd(gateway.api.base_url)
            jobs = [pool.submit(people.flood, number) for number in range(FLOODERS)]
            jobs.append(pool.submit(people.poll, "week", f"/loops/pump101/trend?span_s={WEEK_S}", tokens[0], 0))
            for number, token in enumerate(tokens):
                loop = f"/loops/pump{101 + number}"
                feed, trend = (loop, f"{loop}/trend") if number % 2 else ("/overview", f"/console/sparklines?{page}")
                jobs.append(pool.submit(people.stream, f"/console{feed}", token))
                jobs.append(pool.submit(people.poll, "trend", trend, token, 2))
            try:
                stops_s = []
                for _ in range(STOPS):
                    cpu, moves, _ = gateway.watch(10)
                    began = time.monotonic()
                    gateway.api.post("/api/v1/stop").raise_for_status()
                    stops_s.append(round(time.monotonic() - began, 3))
                    gateway.engage()
                missed = int(gateway.scrape()["missed"])
            finally:
                people.over.set()
            for job in jobs:
                job.result()
    result = {"loops": LOOPS, "missed_scans": missed, "stop_all_s": stops_s, "moves_per_loop_per_s": round(moves, 3)}
    return result | {"cpu_ms": round(1000 * cpu), "replies": dict(people.replies)}
