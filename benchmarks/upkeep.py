"""The upkeep path on plants whose gain has halved and whose dead time has doubled. Each takes about ten minutes.

    python benchmarks/upkeep.py [PLANT...] [--seed N] [--keep DIR]

It runs the commands of docs/upkeep.md against a real gateway, over OPC UA and in real time. So its plants are quick.
"""

import argparse
import asyncio
import logging
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from threading import Event, Thread

import numpy as np
import tomli_w

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from plantgate.design.evaluate.comparison import run_all
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.design.twins.serving import STEPS_IN_AN_INTERVAL, dcs_options, site_simulator
from plantgate.service.site_file import load_draft
from plantgate_policies.loading import load_policy
from plantgate_sim.options import Options
from support.processes import COMMAND, add_token, gateway_process
from support.waiting import wait_until

PAGE = (Path(__file__).parents[1] / "docs/upkeep.md").read_text(encoding="utf-8")
IDENTIFY, TRAIN, BENEFIT = map(shlex.split, re.findall(r"^plantgate (.*)", PAGE, re.M))
API = "/api/v1/loops/heater"
INTERVAL_S, TEST_S, AMPLITUDE = 0.25, 90, 8
REST, LIMITS, TARGETS = 60, {"min": 48, "max": 70}, (65, 55)
WITHIN, SCENARIOS, SEED = 0.1, 20, 2024  # no command draws scenarios from this seed

# The path from the valve before the change.
PLANTS = {
    "lag": {"gain": 0.8, "lags_s": [2], "dead_time_s": 0.5},
    "late": {"gain": -0.8, "lags_s": [1, 0.4], "dead_time_s": 1},
    "integrating": {"gain": 0.08, "integrates": True, "dead_time_s": 0.5},
}


def write_model(file, path):
    output = {"unit": "degC", "range": [30, 90], "rest": REST, "noise": [0.05, 0.05], "gain_error": 0.2}
    model = {"format": 2, "period_s": INTERVAL_S, "inputs": {"valve": {"unit": "%", "range": [0, 100]}}}
    outputs = {"temperature": output | {"max_offset": 60, "paths": {"valve": path}}}
    file.write_text(tomli_w.dumps(model | {"outputs": outputs}), encoding="utf-8")


def write_site(file, model, endpoint="opc.tcp://127.0.0.1:4840"):
    plant = {"endpoint": endpoint, "security": "none", "namespace": "urn:works", "heartbeat": "s=DCS.Heartbeat"}
    loop = {
        "plant": "dcs",
        "policy": "policies/old",
        "interval_s": INTERVAL_S,
        "max_hold_s": 20,
        "readback_wait_s": 2,
        "inputs": {
            "temperature": {"node": "s=TI1.PV", "unit": "degC", "valid": [0, 150], "target": "wanted"},
            "wanted": {"initial": REST, "unit": "degC", "valid": [52, 66]},
        },
        "outputs": {"valve": {"node": "s=V.SP", "readback": "s=V.WSP", "unit": "%", "range": [0, 100], "max_move": 10}},
        "handshake": {"request": "s=H1.Request", "heartbeat": "s=H1.Heartbeat", "in_control": "s=H1.InControl"},
        "constraints": {"model": model, "limits": {"temperature": LIMITS}},
    }
    plants = {"dcs": plant | {"scan_s": 0.05, "timeout_s": 5, "policy_deadline_s": 2}}
    site = {"service": {"listen": "127.0.0.1:0"}, "plants": plants, "loops": {"heater": loop}}
    file.write_text(tomli_w.dumps(site), encoding="utf-8")


def command(folder, *arguments):
    """`policy train` fails if its policy does not beat the PI. That policy is scored all the same."""
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    print("$ plantgate", *arguments, f"\n{done.stdout}{done.stderr}", flush=True)
    if done.returncode and "train" not in arguments:
        sys.exit("The upkeep path is broken.")
    return done.stdout


@contextmanager
def plant_on_loopback(site, model, seed):
    """As `plantgate sim --site` serves it. Gives its endpoint, and a list that fills with the true temperature."""
    loop, true, ready, over = read_loop(site), [], Event(), Event()
    binding = bind(open_twin(str(model)), loop, INTERVAL_S / STEPS_IN_AN_INTERVAL)
    options = Options(port=0, noise=True, seed=seed, **dcs_options(loop.spec))
    simulator = site_simulator(binding, load_draft(site).site.plants["dcs"], options)

    async def serve():
        async with simulator:
            ready.set()
            while not over.is_set():
                true.append(simulator.true_values()["temperature"])
                await asyncio.sleep(0.02)

    thread = Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        wait_until(ready.is_set, "the plant")
        yield simulator.endpoint, true
    finally:
        over.set()
        thread.join()


@contextmanager
def operator(api):
    """Approves every recommendation."""

    def watch():
        while not over.wait(0.1):
            if recommendation := api.get(API).json()["recommendation"]:
                api.post(f"/api/v1/recommendations/{recommendation['id']}/approve")

    over, thread = Event(), Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class Engineer:
    def __init__(self, api):
        self._api = api

    def ask(self, method, path="", **body):
        reply = self._api.request(method, path if path.startswith("/api") else API + path, json=body or None)
        if reply.is_error:
            sys.exit(f"{method} {path}: {reply.text}")
        return reply.json()

    def watch(self, until, at_most_s):
        ends = time.monotonic() + at_most_s
        while not until(loop := self.ask("GET")) and time.monotonic() < ends:
            time.sleep(0.2)
        return loop

    def follow_targets(self, until, every_s=10):
        """Move the target to and fro until the loop's state passes a test."""
        for _, target in zip(range(30), cycle(TARGETS)):
            self.ask("PUT", "/inputs/wanted", value=target)
            if until(loop := self.watch(until, every_s)):
                return loop
        sys.exit("Nothing came of 30 changes of target.")

    def step_test(self):
        self.ask("POST", "/step-test", amplitude=AMPLITUDE, duration_s=TEST_S)
        self.watch(lambda loop: not loop["experiment"], 2 * TEST_S)
        return self.ask("GET", "/step-test")


def renew(folder, endpoint):
    site = folder / "site.toml"
    with gateway_process(site, add_token(site)) as (_, api), operator(api):
        engineer = Engineer(api)
        engineer.ask("PUT", "/mode", mode="auto")
        engineer.follow_targets(lambda loop: loop["trip"] or "has changed" in (loop["warning"] or ""))
        engineer.ask("PUT", "/inputs/wanted", value=REST)
        loop = engineer.watch(lambda loop: loop["trip"], 20)
        print("Warning:", loop["warning"], "\nTrip:", loop["trip"] and loop["trip"]["message"])
        if loop["trip"]:
            engineer.ask("POST", "/acknowledge")
            engineer.ask("PUT", "/mode", mode="advisory")
        test = engineer.step_test()
        print("Step test:", test["reason"], test["data"], "Alone." if test["alone"] else "Riding.")
        command(folder, *IDENTIFY)
        write_site(site, "new-model.toml", endpoint)
        engineer.ask("POST", "/api/v1/site/reload")
        command(folder, *TRAIN)
        engineer.ask("PUT", "/challenger", policy="renewed")
        engineer.ask("POST", "/trial", against="renewed", period_s=16, settle_s=0.5, periods=10)
        engineer.follow_targets(lambda loop: not loop["experiment"], every_s=8)
        print("Trial:", engineer.ask("GET", "/trial")["reason"])
        command(folder, *BENEFIT)
        engineer.ask("PUT", "/policy", policy="renewed")
        engineer.ask("PUT", "/mode", mode="auto")
        ends = time.monotonic() + 20
        loop = engineer.follow_targets(lambda loop: time.monotonic() > ends)
        if loop["trip"] or loop["warning"]:
            sys.exit(f"The renewed loop is not well: {loop['trip'] or loop['warning']}")
    command(folder, "replay", "site.toml")


def run(name, folder, seed):
    """Whether the path met its aim, and the table's row."""
    site, ideal, changed, path = folder / "site.toml", folder / "ideal.toml", folder / "changed.toml", PLANTS[name]
    write_model(folder / "old-model.toml", path)
    write_model(changed, path | {"gain": path["gain"] / 2, "dead_time_s": 2 * path["dead_time_s"]})
    write_site(site, "old-model.toml")
    write_site(ideal, changed.name)
    command(folder, "policy", "train", "--site", site.name, "--plant", "old-model.toml", "--out", "policies/old")
    with plant_on_loopback(site, changed, seed) as (endpoint, true):
        write_site(site, "old-model.toml", endpoint)
        renew(folder, endpoint)

    command(folder, "policy", "train", "--site", ideal.name, "--plant", changed.name, "--out", "policies/ideal")
    # Each policy runs behind the filter of its own site, and so of its own model.
    scenarios, errors, losses = None, {}, {}
    for policy, file in (("ideal", ideal), ("renewed", site), ("old", ideal)):
        source = ScenarioSource(bind(open_twin(str(changed)), read_loop(file)))
        scenarios = scenarios or list(map(source.draw(SCENARIOS, SEED, gain=1, dead_time=1).pick, range(SCENARIOS)))
        runs = run_all(source, {policy: load_policy(folder / "policies" / policy)}, scenarios)
        errors[policy] = np.mean([source.objective.in_steps(terms.error) for terms in runs.terms(policy)])
        losses[policy] = runs.losses(policy).mean()
    old, error, loss = errors["old"] / errors["ideal"], *(of["renewed"] / of["ideal"] for of in (errors, losses))
    inside = LIMITS["min"] <= min(true) and max(true) <= LIMITS["max"]
    row = f"| {name} | {old:.2f} | {error:.2f} | {loss:.2f} | {min(true):.1f} to {max(true):.1f} |"
    return inside and max(error, loss) <= 1 + WITHIN, row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=list(PLANTS))
    parser.add_argument("--seed", type=int, default=0, help="of the sensor's noise")
    parser.add_argument("--keep", type=Path, help="a new folder for the sites, models and journals")
    arguments, results = parser.parse_args(), []
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.plants:
            (folder := Path(arguments.keep or scratch, name).resolve()).mkdir(parents=True)
            results.append(run(name, folder, arguments.seed))
    print("| Plant | Old policy's IAE | Renewed policy's IAE | Its loss | True temperature |\n|---|--:|--:|--:|--:|")
    print(*(row for _, row in results), sep="\n")
    return not all(met for met, _ in results)


if __name__ == "__main__":
    sys.exit(main())
