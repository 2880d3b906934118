"""plantgate's cost, against node-opcua in a process of its own. docs/performance.md has the method and the figures.

    python benchmarks/bench.py                 beside a hand-written script and the floor, at 1 to 1,000 loops
    python benchmarks/bench.py one 2000 1       one such comparison: loops, rounds, and `encrypted` or `onnx`
    python benchmarks/bench.py hold 1000 30    this many loops for this many minutes: missed scans and memory
    python benchmarks/bench.py hold 6000 10 6  the same, with the loops shared among six plants
    python benchmarks/bench.py pressing 1000 5  the same, for loops of two outputs that press on their constraints
    python benchmarks/bench.py policies 200 3  loops that each have their own policy, against one shared: loops, rounds
    python benchmarks/bench.py plants 100 3    plants of one loop each: plants, rounds
    python benchmarks/bench.py fast            one loop at 20 decisions a second
    python benchmarks/bench.py crowd           100 loops under consoles, a long trend query and a login flood
    python benchmarks/bench.py console 1000    an operator in Chromium, who pages through and commands every loop

The last line of each is JSON.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fleet.bench_site import fleet
from fleet.compare import compare
from fleet.console import console
from fleet.crowd import crowd
from fleet.pressing import pressing
from fleet.shapes import ManyPlants, plants, policies

RUNS = [
    (1, 3, {}),
    (10, 3, {}),
    (100, 3, {}),
    (1000, 1, {"encrypted": True}),
    (1000, 1, {"onnx": True}),
    (1000, 3, {}),
]


def everything(folder):
    print("CPU in ms a second: median (least to most) of the rounds")
    for number, (loops, rounds, options) in enumerate(RUNS):
        result = compare(folder / str(number), loops, rounds, **options)
        costs = "  ".join(f"{name} {cost} ({low} to {high})" for name, (cost, low, high) in result["cpu_ms"].items())
        figures = ", ".join(f"{key} {value}" for key, value in result.items() if key not in ("loops", "cpu_ms"))
        print(f"{loops:>5} loops  {costs}\n{'':13}{figures}", flush=True)
    return result


def hold(folder, loops="1000", minutes="30", plants=None):
    memory_mb = []
    options = {"kind": ManyPlants, "plants": int(plants)} if plants else {}
    with fleet(folder, int(loops), **options) as site, site.in_auto() as gateway:
        for minute in range(1, int(minutes) + 1):
            cpu, moves, journal_bytes = gateway.watch(60)
            memory_mb.append(round(gateway.memory_mb(), 1))
            missed = int(gateway.scrape()["missed"])
            print(
                f"minute {minute}: {cpu:.0%} of a core, {memory_mb[-1]} MB, {moves:.3f} moves, {missed} missed",
                flush=True,
            )
    result = {"loops": site.loops, "missed_scans": missed, "ready_s": round(gateway.ready_s, 1)}
    return result | {"journal_bytes_per_decision": round(journal_bytes), "memory_mb": memory_mb}


def fast(folder, period_s=0.05):
    with fleet(folder, 1, period_s=period_s) as site, site.in_auto() as gateway:
        cpu, writes, _ = gateway.watch(60)
        counts = gateway.scrape()
        delays = gateway.buckets("plantgate_scan_start_delay_seconds")
    ticks = max(delays.values()) + counts["missed"]
    return {
        "scans": int(ticks),
        "missed_scans": int(counts["missed"]),
        "started_within_a_tenth": round(delays[period_s / 10] / ticks, 4),
        "moves_per_s": round(writes, 1),
        "cpu_ms": round(1000 * cpu),
    }


def one(folder, loops, rounds="1", *options):
    return compare(folder, int(loops), int(rounds), **dict.fromkeys(options, True))


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["everything"]
    runs = (everything, hold, pressing, policies, plants, fast, crowd, console, one)
    scenarios = {scenario.__name__: scenario for scenario in runs}
    if name not in scenarios:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(scenarios[name](Path(scratch), *arguments)))
