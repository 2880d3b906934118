"""The files that the entries work on. Sizes are those of the small input.

fleet             100 loops and 10 accounts. Its journal has 2,000 decisions of one loop, with a trial and a step test,
                  and then 50 records of each loop, with a trip.
served            10 loops on the simulator
level             a tank whose loop decides every 20 s. The large one decides every 2 s.
history.csv       2,000 rows of a column with two inputs, a load and two outputs
table.txt         a Q-table of 2,010 rows
observations.csv  10,000 rows
"""

import asyncio
import logging
import shutil
import time
from datetime import UTC, datetime, timedelta

import numpy as np
from benchmarks.usage.commands import PASSWORD
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from scipy.signal import lfilter

from plantgate.core.experiments.step_test import plan_for
from plantgate.core.records import Mode, TrialPlan
from plantgate.demo.starter import write_starter
from plantgate.runtime.ports import ServerView
from plantgate.service.http import serving
from plantgate.service.upkeep import tally
from plantgate.storage.accounts.store import AccountStore
from support.journals import World, bench_on, timed_site
from support.sites import pump_site, write_site

SCAN_S, WATCHDOG_S = 5, 30


def make_inputs(folder, scale):
    logging.getLogger("plantgate").setLevel(logging.ERROR)
    shutil.rmtree(folder, ignore_errors=True)
    dice = np.random.default_rng(scale)
    asyncio.run(_fleet(folder / "fleet", scale, dice))

    served = pump_site("opc.tcp://127.0.0.1:PORT", interval_s=5, pumps=10 * scale)
    served["plants"]["rig"]["scan_s"] = 1
    write_site(folder / "served", served)
    level = write_starter(folder / "level", "level")
    level.write_text(level.read_text().replace("interval_s = 5", f"interval_s = {20 // scale}"))

    _history(folder / "history.csv", 2000 * scale, dice)
    errors, moves = np.linspace(-20, 20, 201).repeat(10 * scale), np.arange(-10, 11)
    np.savetxt(folder / "table.txt", -1 - (errors[:, None] / 2 + moves) ** 2 - dice.random((len(errors), 21)), "%.4f")
    rows = dice.uniform((-20, 0), (20, 45), (10_000 * scale, 2))
    np.savetxt(folder / "observations.csv", rows, "%.3f", ",", header="error,pressure", comments="")
    (folder / "authority.pem").write_bytes(_authority())
    return folder


class ShownWorld(World):
    """With what the routes ask of a link."""

    def servers(self):
        return [ServerView("opc.tcp://127.0.0.1:4840", True, "", None)]

    def certificate_expiry(self):
        return {}

    def set_timeout(self, timeout_s):
        pass


def running(site, loops, starts_at):
    """A gateway that scans only when it is told to, on a simulated plant with no socket."""
    return bench_on(site, ShownWorld(starts_at, pumps=loops, watchdog_s=WATCHDOG_S))


async def scans(bench, count):
    for _ in range(count):
        bench.world.advance(SCAN_S)
        await bench.scanner.scan()


def _slowly(site):
    site["plants"]["rig"] |= {"scan_s": SCAN_S, "stale_after_s": 3 * SCAN_S}
    for loop in site["loops"].values():
        loop["handshake"]["watchdog_s"] = loop["engage_timeout_s"] = WATCHDOG_S


async def _fleet(folder, scale, dice):
    site, starts_at = timed_site(folder, _slowly), time.time() - SCAN_S * 2000 * scale - 600
    async with running(site, 1, starts_at) as bench, serving(gateway := bench.gateway):
        await bench.ask(gateway.set_mode("pump", Mode.AUTO, "ada"))
        await scans(bench, 5)
        await bench.ask(gateway.start_trial("pump", TrialPlan(100 * SCAN_S, 14 * scale, 100, "greedy"), "ada"))
        for _ in range(14 * scale):
            await bench.ask(gateway.set_input("pump", "target", dice.uniform(15, 35), "ada"))
            await scans(bench, 100)
        await bench.ask(gateway.set_input("pump", "target", 25, "ada"))
        await scans(bench, 20)
        plan = plan_for(gateway.loop("pump").setup, (3,), 550 * scale * SCAN_S, alone=True)
        await bench.ask(gateway.start_experiment("pump", plan, "ada"))
        await scans(bench, 550 * scale + 25)

    shutil.rmtree(folder / "policies/greedy")
    site = timed_site(folder, _slowly, 100 * scale)
    async with running(site, 100 * scale, bench.world.wall()) as bench, serving(gateway := bench.gateway):
        every_loop = dict.fromkeys(gateway.loops)
        await bench.ask(gateway.set_modes(every_loop, Mode.AUTO, "ada", ""))
        await scans(bench, 20)
        bench.world.connected = False
        await scans(bench, 10)
        bench.world.connected = True
        await bench.linked()
        await bench.ask(gateway.resume(every_loop, "ada"))
        await scans(bench, 12)
        assert all(loop.state.mode is Mode.AUTO for loop in gateway.loops.values())
        await tally(gateway.journal)
    accounts = AccountStore(bench.state_dir)
    for number in range(5 * scale):
        accounts.add_token(f"program{number}", "viewer")
        accounts.add_user(f"user{number}", "engineer", PASSWORD)


def _history(path, rows, dice):
    def answer(signal, gain, lag, delay):
        return lfilter([0] * (delay + 1) + [gain / lag], [1, 1 / lag - 1], signal)

    steam, reflux, feed = (dice.choice((-1.0, 1.0), rows // held + 1).repeat(held)[:rows] for held in (47, 61, 83))
    top = answer(steam, -2, 14, 3) + answer(reflux, 3, 9, 1) + answer(feed, 1, 11, 5) + dice.normal(90, 0.1, rows)
    bottom = answer(steam, -3, 8, 2) + answer(reflux, 1, 12, 6) + answer(feed, 2, 7, 2) + dice.normal(9, 0.1, rows)
    with path.open("w") as file:
        print("time,steam (t/h),reflux (t/h),feed (t/h),top (%),bottom (%)", file=file)
        for minute, row in enumerate(zip(steam + 20, reflux + 30, feed + 50, top, bottom, strict=True)):
            at = datetime(2025, 3, 14, tzinfo=UTC) + timedelta(minutes=minute)
            print(at.isoformat(), *(f"{value:.3f}" for value in row), sep=",", file=file)


def _authority():
    key, name, now = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=Works"), datetime.now(UTC)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=30))
    made = made.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return made.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
