"""The journal's tools on a long journal: time and peak memory, and what they cost a gateway that is committing.

    nice -n 15 python benchmarks/journal.py [--decisions 1000000]

Needs Linux or macOS, and about 600 MB in the temporary folder for a million decisions.
"""

import argparse
import asyncio
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOPS = 10
LOAD_LOOPS, LOAD_PERIOD_S = 100, 0.1  # 1,000 decisions a second


def simulated(folder):
    """The starter site's pump in auto with a noisy sensor, and a new target every hour."""
    from plantgate.design.closed_loop import ClosedLoop
    from plantgate.service.site_file import load_site
    from plantgate_sim.pump import Pump

    loaded = load_site(folder / "site.toml")
    return ClosedLoop(loaded.site.loops["pump"], loaded.policies["pump"], Pump(noise=True), {"target": 30})


def setups(loop, count):
    from dataclasses import replace

    return [replace(loop.setup, name=f"pump{number}") for number in range(count)]


def fill(folder, decisions):
    """Each of the loops gets the same run, which ends now."""
    from contextlib import closing

    from plantgate.demo.starter import write_starter
    from plantgate.runtime.ports import Entry
    from plantgate.storage.journal.writer import SqliteJournal
    from plantgate.storage.state_dir import make_state_dir

    write_starter(folder)
    loop, steps = simulated(folder), decisions // LOOPS
    named, starts_at, entries = setups(loop, LOOPS), time.time() - 5 * steps, []
    with closing(SqliteJournal(make_state_dir(folder / "state"))) as journal:
        for step in range(steps):
            loop.held["target"] = (30, 10, 38, 20)[step // 720 % 4]
            beat = loop.step()
            entries += [Entry(setup, starts_at + beat.time_s, beat.record, beat.decision.events) for setup in named]
            if len(entries) >= 5000 or step == steps - 1:
                asyncio.run(journal.commit(entries, 60))
                journal.record_results([(entry, "ok", "") for entry in entries if entry.record.decision.writes])
                entries = []


def measure(title, *arguments):
    """Started from a process that has imported nothing heavy: a child's peak starts at its parent's size."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as said, tempfile.TemporaryFile() as bar:
        command = [sys.executable, "-m", "plantgate", *map(str, arguments)]
        child = subprocess.Popen(
            command, stdout=said, stderr=bar, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        said.seek(0), bar.seek(0)
        last_line, drawn = (said.read().decode().splitlines() or [""])[-1], bar.read()
    if child.returncode:
        sys.exit(f"{title} failed: {last_line} {drawn[-2000:].decode(errors='replace')}")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"{title:18} {time.perf_counter() - started:6.1f} s, CPU {usage.ru_utime + usage.ru_stime:6.1f} s, "
        f"peak {peak_mb:4.0f} MB, bar drawn {drawn.count(b'%'):4} times | {last_line:.60}",
        flush=True,
    )


async def beside_commits(folder):
    from contextlib import closing

    from plantgate.config.site import ServiceSpec
    from plantgate.runtime.ports import Entry
    from plantgate.service.evidence import scorecard_json
    from plantgate.service.upkeep import keep_up
    from plantgate.storage.journal.reader import History
    from plantgate.storage.journal.writer import SqliteJournal

    loop, state_dir = simulated(folder), folder / "state"
    named, record = setups(loop, LOAD_LOOPS), loop.step().record

    async def load(title, journal, work):
        task, waits, started = asyncio.ensure_future(work), [], time.perf_counter()
        while not task.done():
            began = time.perf_counter()
            await journal.commit([Entry(setup, time.time(), record) for setup in named], 60)
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(max(0, LOAD_PERIOD_S - waits[-1]))
        waits.sort()
        took_s = time.perf_counter() - started
        print(f"{title:18} {took_s:6.1f} s; commit median {waits[len(waits) // 2]:.1e} s, worst {waits[-1]:.1e} s")
        return task.result()

    def ten_scorecards():
        return [scorecard_json(state_dir, "pump0", loop.setup.policy_digest, 365) for _ in range(10)]

    with closing(SqliteJournal(state_dir)) as journal, History(state_dir) as history:
        await load("commits alone", journal, asyncio.sleep(10))
        print((await load("10 scorecards", journal, asyncio.to_thread(ten_scorecards)))[0]["basis"])
        before_mb = journal.path.stat().st_size / 1e6
        upkeep = asyncio.create_task(keep_up(journal, lambda: ServiceSpec(journal_max_mb=1)))
        await load("retention", journal, asyncio.sleep(10))
        upkeep.cancel()
        after_mb = journal.path.stat().st_size / 1e6
        print(f"It removed {history.pruned_through() / 10:,.0f} a second; file {before_mb:.0f} to {after_mb:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    decisions = parser.parse_args().decisions
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        filler = multiprocessing.Process(target=fill, args=(folder, decisions))
        filler.start()
        filler.join()
        site = folder / "site.toml"
        print(f"{decisions:,} decisions take {(folder / 'state/journal.db').stat().st_size / 1e6:.0f} MB")
        measure("replay", "replay", site)
        for title, arguments, name in (
            ("export CSV", ("export", site, "--out"), "out.csv"),
            ("export Parquet", ("export", site, "--out"), "out.parquet"),
            ("report, all of it", ("report", site, "--since", "400d", "--out"), "out.html"),
        ):
            measure(title, *arguments, folder / name)
            print(f"{'':18} wrote {(folder / name).stat().st_size / 1e6:.1f} MB")
            (folder / name).unlink()
        measure("backup", "backup", site, folder / "backup")
        asyncio.run(beside_commits(folder))


if __name__ == "__main__":
    main()
