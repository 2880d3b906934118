"""A real Prometheus."""

import math
import subprocess
import time
from contextlib import asynccontextmanager, suppress

import httpx

from support.machine import free_port, require_program
from support.waiting import eventually


@asynccontextmanager
async def prometheus(config):
    """Runs in the folder of its configuration file. Yields a function that asks it."""
    listen = f"127.0.0.1:{free_port()}"
    command = [require_program("prometheus"), f"--config.file={config}", "--storage.tsdb.path=tsdb"]
    process = start(config.parent, *command, f"--web.listen-address={listen}", "--log.level=warn")
    try:
        async with httpx.AsyncClient(base_url=f"http://{listen}", timeout=30, trust_env=False) as client:

            async def is_ready():
                with suppress(httpx.TransportError):
                    return (await client.get("/-/ready")).is_success

            async def ask(query, *, since=None):
                """The labels of each series that has a finite value now, or had one since that time."""
                span = {"start": since, "end": time.time() + 0.25, "step": 0.25} if since else {}
                path = "/api/v1/query_range" if since else "/api/v1/query"
                reply = (await client.post(path, data={"query": query} | span)).json()
                assert reply["status"] == "success", (query, reply)
                return [
                    found["metric"]
                    for found in reply["data"]["result"]
                    if any(math.isfinite(float(value)) for _, value in found.get("values") or [found["value"]])
                ]

            await eventually(is_ready, "Prometheus to start")
            yield ask
    finally:
        process.kill()
        process.wait()


def start(folder, *command):
    return subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
