"""Loops of two pumps each, whose policy always asks for more than their constraints allow."""

import os
import re
import tomllib

import tomli_w

from fleet.bench_site import SERVER_CORE, Fleet, total
from support.peer import Peer

INTERVAL_S, LAG_S, MAX_KPA = 5, 100, 30  # so the filter looks 61 decisions ahead
PAIRS = {"pressure": "speed", "pressure2": "speed2"}


def model():
    """The peer's pump curve, about 40 Hz."""
    path = {"gain": 0.951, "bend": [0.01218], "lags_s": [LAG_S]}
    pressure = {
        "unit": "kPa",
        "range": [0, 42],
        "rest": 17.43,
        "noise": [0.1, 0.1],
        "gain_error": 0.2,
        "max_offset": 40,
    }
    return {
        "format": 2,
        "period_s": INTERVAL_S,
        "inputs": {speed: {"unit": "Hz", "range": [15, 60], "rest": 40} for speed in PAIRS.values()},
        "outputs": {name: pressure | {"paths": {speed: path}} for name, speed in PAIRS.items()},
    }


def always_up():
    return {
        "format": 1,
        "kind": "linear",
        "interval_s": INTERVAL_S,
        "gain": [[0.0], [0.0]],
        "observations": [{"name": "pressure", "input": "pressure", "unit": "kPa"}],
        "actions": [{"output": speed, "unit": "Hz", "type": "delta", "u0": 5} for speed in PAIRS.values()],
    }


class PressingFleet(Fleet):
    pumps_each = 2

    def __init__(self, folder, peer, loops):
        super().__init__(folder, peer, loops)
        site = tomllib.loads(self.site.read_text())
        (loop,) = site["loops"].values()
        loop["each"]["m"] = {"start": 101 + loops, "stop": 100 + 2 * loops}
        for table, name in (("inputs", "pressure"), ("outputs", "speed")):
            loop[table][f"{name}2"] = tomllib.loads(tomli_w.dumps(loop[table][name]).replace("{n}", "{m}"))
        limits = {name: {"max": MAX_KPA} for name in PAIRS}
        loop |= {"policy": "up", "interval_s": INTERVAL_S, "constraints": {"model": "model.toml", "limits": limits}}
        (folder / "up").mkdir()
        for name, document in (("site.toml", site), ("model.toml", model()), ("up/policy.toml", always_up())):
            (folder / name).write_text(tomli_w.dumps(document))


def pressing(folder, loops="1000", minutes="5"):
    os.sched_setaffinity(0, SERVER_CORE)
    options = {"pairs": True, "jitter": 0.1, "max_operations": 100_000, "time_scale": 0.5 / LAG_S}
    with (
        Peer(folder / "peer", pumps=2 * int(loops), **options) as peer,
        PressingFleet(folder, peer, int(loops)).in_auto() as gateway,
    ):

        def counts():
            missed = gateway.scrape()["missed"]
            pressed = re.findall(r'^plantgate_limit\w+\{.*"pressure\.max".* (\S+)$', gateway.text, re.M)
            return missed, total(gateway.text, "plantgate_decisions_total"), sum(map(float, pressed))

        gateway.watch(3 * INTERVAL_S)  # until each has reached its limits
        before = counts()
        cpu = gateway.watch(seconds := 60 * float(minutes)).cpu
        missed, decisions, pressed = (now - then for now, then in zip(counts(), before, strict=True))
        return {
            "loops": int(loops),
            "missed_scans": int(missed),
            "missed_while_engaging": int(before[0]),
            "decisions_of_those_due": round(decisions / (int(loops) * seconds / INTERVAL_S), 3),
            "decisions_on_a_limit": round(pressed / decisions, 3),
            "cpu_ms": round(1000 * cpu),
            "memory_mb": round(gateway.memory_mb()),
            "ready_s": round(gateway.ready_s, 1),
        }
