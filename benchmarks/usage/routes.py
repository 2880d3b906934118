"""Each route, over HTTP, of a gateway that scans only while a request waits for that.

The figure is the CPU time of the whole process, so it has the client's in it, and any scan that was waited for.
"""

import asyncio
import gc
import logging
import shutil
import tempfile
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

from benchmarks.usage.commands import PASSWORD
from benchmarks.usage.inputs import running, scans

from plantgate.demo.run import Panel
from plantgate.service.http import serving
from plantgate.storage.accounts.store import AccountStore
from plantgate.web.demo import Demo
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator
from support.sites import write_site
from support.web import client

API, LOOP = "/api/v1", "/api/v1/loops/{loop}"
EVERY_LOOP = ["every loop"]


class Route(NamedTuple):
    line: str
    body: dict | None = None
    scans: int = 0  # that come first, and are not timed


# An entry may need the state that those above it have left.
ROUTES = [
    Route("GET /healthz"),
    Route("GET /readyz"),
    Route("GET /metrics"),
    Route("GET /"),
    Route("GET /docs"),
    Route("GET /docs/examples"),
    Route("GET /openapi.json"),
    Route("GET /console/{name}"),
    Route(f"GET {API}/plants"),
    Route(f"GET {API}/loops"),
    Route(f"GET {LOOP}"),
    Route(f"GET {LOOP}/decisions?limit=1000"),
    Route(f"GET {LOOP}/events?limit=1000"),
    Route(f"GET {LOOP}/trend"),
    Route(f"GET {LOOP}/trend?span_s=604800"),
    Route(f"GET {LOOP}/scorecard"),
    Route(f"GET {LOOP}/trial"),
    Route(f"GET {LOOP}/benefit"),
    Route(f"GET {LOOP}/benefit/page"),
    Route(f"GET {LOOP}/step-test"),
    Route(f"GET {API}/service-factor"),
    Route(f"GET {LOOP}/service-factor"),
    Route(f"GET {LOOP}/policies"),
    Route(f"PUT {LOOP}/challenger", {"policy": "greedy"}),
    Route(f"DELETE {LOOP}/challenger"),
    Route(f"PUT {LOOP}/policy", {"policy": "greedy"}),
    Route(f"POST {LOOP}/policy/rollback"),
    Route(f"PUT {LOOP}/inputs/{{name}}", {"value": 5}),
    Route(f"POST {API}/mode", {"loops": EVERY_LOOP, "mode": "advisory"}),
    Route(f"GET {API}/console/overview", scans=5),
    Route(f"GET {API}/console/summary"),
    Route(f"GET {API}/console/queue"),
    Route(f"GET {API}/console/loops/{{loop}}"),
    Route(f"GET {API}/console/roster"),
    Route(f"GET {API}/console/with-dcs"),
    Route(f"GET {API}/console/sparklines?loop=pump&" + "&".join(f"loop=pump{n}" for n in range(2, 26))),
    Route(f"GET {API}/recommendations/{{id}}"),
    Route(f"POST {API}/recommendations/{{id}}/approve"),
    Route(f"POST {API}/recommendations/{{id}}/reject"),
    Route(f"PUT {LOOP}/mode", {"mode": "auto"}),
    Route(f"POST {LOOP}/trial", {"against": "greedy"}, scans=2),
    Route(f"DELETE {LOOP}/trial"),
    Route(f"POST {LOOP}/step-test", {"amplitude": 2, "duration_s": 600}, scans=2),
    Route(f"DELETE {LOOP}/step-test"),
    Route(f"POST {API}/site/reload"),
    Route(f"POST {LOOP}/acknowledge"),
    Route(f"POST {API}/acknowledge", {"loops": EVERY_LOOP}),
    Route(f"POST {API}/resume", {"loops": EVERY_LOOP}),
    Route(f"POST {API}/stop", scans=3),
    Route(f"POST {API}/session", {"name": "user0", "password": PASSWORD}),
    Route(f"GET {API}/session"),
    Route(f"DELETE {API}/session"),
    Route(f"GET {API}/demo/plant"),
    Route(f"PATCH {API}/demo/plant", {"gain": 1.1}),
    Route("GET /demo/login?code=once"),
]


def time_routes(inputs, words):
    if not any(word in route.line for word in words for route in ROUTES):
        return {}
    logging.getLogger("plantgate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        figures = asyncio.run(_time(shutil.copytree(inputs / "fleet", Path(scratch, "fleet")) / "site.toml"))
    return {title: found for title, found in figures.items() if any(word in title for word in words)}


async def _time(site_file):
    site = tomllib.loads(site_file.read_text())
    async with running(site_file, len(site["loops"]), time.time() - 60) as bench:
        token = AccountStore(bench.state_dir).add_token("ada", "engineer")
        async with Simulator(Options(port=0)) as simulator:
            demo = Demo(Panel(simulator), "user0", "once")
        async with serving(bench.gateway, demo) as address, client(address, token) as api:
            site["loops"]["pump2"]["outputs"]["speed"]["max_move"] = 5  # for the reload to find
            write_site(site_file.parent, site)
            await scans(bench, 2)
            gc.freeze()  # as `plantgate run` does
            gc.set_threshold(100_000)
            figures = {"one scan in shadow, for comparison": f"{await _scan(bench):7.1f}{'':8}"}
            for route in ROUTES:
                await scans(bench, route.scans)
                if "{id}" in route.line:
                    await bench.recommendation()
                if route.line == f"POST {LOOP}/acknowledge":
                    await _trip_all(bench)
                calls = [await _call(bench, api, route) for _ in range(3 if route.line.startswith("GET") else 1)]
                figures[route.line] = f"{calls[0]:7.1f} " + (f"{min(calls[1:]):7.1f}" if calls[1:] else f"{'':7}")
    return figures


async def _trip_all(bench):
    bench.world.connected = False
    await scans(bench, 10)
    bench.world.connected = True
    await bench.linked()


async def _scan(bench):
    bench.world.advance(1)
    started = time.process_time()
    await bench.scanner.scan()
    return 1000 * (time.process_time() - started)


async def _call(bench, api, route):
    method, path = route.line.split()
    loops, offered = bench.gateway.loops, bench.state.recommendation
    path = path.format(loop="pump", name="target" if "inputs" in path else "index.html", id=offered and offered.id)
    body = route.body and {key: list(loops) if value is EVERY_LOOP else value for key, value in route.body.items()}

    async def request():
        async with api.stream(method, path, json=body) as reply:
            if "event-stream" in reply.headers.get("content-type", ""):
                async for chunk in reply.aiter_bytes():
                    if chunk.endswith(b"\n\n"):
                        return
            await reply.aread()
            assert not reply.is_error, f"{route.line}: {reply.text}"

    started, plant_s = time.process_time(), 0.0
    task = asyncio.create_task(request())
    while not (await asyncio.wait([task], timeout=0.1))[0]:
        if method != "GET" and (bench.scanner.changes or any(loop.inbox for loop in loops.values())):
            before = time.process_time()
            bench.world.advance(1)
            plant_s += time.process_time() - before
            await bench.scanner.scan()
    await task
    return 1000 * (time.process_time() - started - plant_s)
