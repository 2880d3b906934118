"""`plantgate demo`: an ordinary site in a temporary folder, with the simulator in the same process."""

import asyncio
import logging
import secrets
import tomllib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import httpx
import tomli_w

from plantgate.demo import terminal
from plantgate.demo.starter import write_starter
from plantgate.runtime.gateway import Gateway
from plantgate.service.http import serving
from plantgate.service.run import on_signals, opened, scanning
from plantgate.service.site_file import load_site
from plantgate.storage.accounts.store import AccountStore
from plantgate.web.demo import LINK_PATH, Demo, Switches
from plantgate_common.problems import ProblemError
from plantgate_sim.faults import Fault
from plantgate_sim.options import Options
from plantgate_sim.server import Simulator, switch_tag

log = logging.getLogger("plantgate")

USER = "demo"
SHADOW_S = 3  # long enough to see a proposal that is not written


class Show(NamedTuple):
    example: str
    target: str
    value: float  # to try with curl
    speed: int = 1  # against real time


_SHOWS = {
    "pump": Show("pump", "target", 35),
    "tanks": Show("tanks", "level1_target", 15),
    "reactor": Show("reactor-learned", "concentration_target", 0.85, speed=13),
}


class Panel:
    """The simulator, as the console's demo panel works it."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    def switches(self) -> Switches:
        """From the simulator's own tags, which any OPC UA client may have changed, and to any gain."""

        def read(switch: str) -> Any:
            return self._simulator.read(switch_tag(switch, None))

        bad, frozen = read(f"Fault.{Fault.BAD_SENSOR}"), read(f"Fault.{Fault.FROZEN_SENSOR}")
        return Switches.model_construct(
            permit=read("Permit"),
            running=not read(f"Fault.{Fault.PUMP_STOPPED}"),
            sensor="bad" if bad else "frozen" if frozen else "good",
            gain=read("Gain"),
        )

    def set_switches(self, switches: Switches) -> None:
        simulator = self._simulator
        simulator.set_permit(switches.permit)
        simulator.set_gain(switches.gain)
        faults = {
            Fault.PUMP_STOPPED: not switches.running,
            Fault.BAD_SENSOR: switches.sensor == "bad",
            Fault.FROZEN_SENSOR: switches.sensor == "frozen",
        }
        for fault, on in faults.items():
            (simulator.set_fault if on else simulator.clear_fault)(fault)


async def run_demo(plant: str, port: int) -> None:
    ended, show = asyncio.Event(), _SHOWS[plant]
    async with AsyncExitStack() as stack:
        stack.enter_context(on_signals(ended.set))
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="plantgate-demo-", ignore_cleanup_errors=True)))
        simulator = await stack.enter_async_context(Simulator(Options(plant=plant, time_scale=show.speed)))
        loaded = load_site(_write_site(folder, plant, simulator.endpoint, port))
        accounts, password = AccountStore(loaded.state_dir), secrets.token_urlsafe(9)
        accounts.add_user(USER, "engineer", password)
        token = accounts.add_token(USER, "engineer")

        gateway = await stack.enter_async_context(opened(loaded))
        demo = Demo(Panel(simulator), USER, secrets.token_urlsafe(16))
        address = await stack.enter_async_context(_serving(gateway, demo))
        link = f"{address}{LINK_PATH}?code={demo.login_code}"
        terminal.welcome(plant, address, link, f"{USER}, password {password}", token, show.target, show.value)
        if show.speed > 1:
            log.info("the %s and its loop run %d times as fast as real ones", plant, show.speed)
        gateway.listen(terminal.show_scan)
        api = httpx.AsyncClient(base_url=address, headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        await stack.enter_async_context(api)

        scans = await stack.enter_async_context(scanning(gateway))
        scans.add_done_callback(lambda _: ended.set())
        switching = asyncio.create_task(_switch_to_auto(api, f"/api/v1/loops/{plant}"))
        await simulator.serve_until(ended)
        switching.cancel()
        with suppress(asyncio.CancelledError):
            await switching
    log.info("stopped")


@asynccontextmanager
async def _serving(gateway: Gateway, demo: Demo) -> AsyncIterator[str]:
    """The demo's user has no site file to mend."""
    try:
        async with serving(gateway, demo) as address:
            yield address
    except ProblemError as error:
        remedy = "Choose another port with --port."
        raise ProblemError(*(replace(found, file="", key="", remedy=remedy) for found in error.problems)) from None


def _write_site(folder: Path, plant: str, endpoint: str, port: int) -> Path:
    show = _SHOWS[plant]
    path = write_starter(folder, show.example)
    site = tomllib.loads(path.read_text(encoding="utf-8"))
    site["service"] = {"listen": f"127.0.0.1:{port}"}
    site["plants"]["rig"]["endpoint"] = endpoint
    inputs = site["loops"][plant]["inputs"]
    if plant == "pump":
        inputs["target"] = {"initial": 30, "unit": "kPa", "valid": [3, 40]}
    elif plant == "tanks":
        inputs["level1_target"]["initial"] = 14  # the tanks start at rest, where there would be nothing to see
    path.write_text(tomli_w.dumps(site), encoding="utf-8")
    for file in folder.rglob("*.toml") if show.speed > 1 else ():
        hurried = _hurried(tomllib.loads(file.read_text(encoding="utf-8")), show.speed)
        file.write_text(tomli_w.dumps(hurried), encoding="utf-8")
    return path


def _hurried(value: Any, speed: int, key: str = "") -> Any:
    """A site, model or policy with every time in it shortened. A time's key ends in _s."""
    if isinstance(value, dict):
        return {name: _hurried(item, speed, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_hurried(item, speed, key) for item in value]
    return value / speed if key.endswith("_s") else value


async def _switch_to_auto(api: httpx.AsyncClient, loop: str) -> None:
    """As any user would. If somebody has touched the mode by then, the revision has moved on, and they keep it."""
    try:
        revision = (await api.get(loop)).json()["revision"]
        while (await api.get("/readyz")).is_error:  # noqa: ASYNC110 (a client of the API can only poll)
            await asyncio.sleep(0.2)
        log.info("the loop is in shadow, as every site starts: it proposes, and writes nothing")
        await asyncio.sleep(SHADOW_S)
        change = {"mode": "auto", "expected_revision": revision, "reason": "The demo switches itself on."}
        if (await api.put(f"{loop}/mode", json=change)).is_error:
            log.info("the demo leaves the mode to you")
    except httpx.HTTPError as error:
        log.warning("the demo could not switch to auto (%r): do it from the console", error)
