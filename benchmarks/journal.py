"""A journal's size, the cost of writing and replaying it, and what readers and retention cost a gateway's commits.

    python benchmarks/journal.py [--decisions 1000000] [--loops 10]

Needs Linux, and about 200 MB in the temporary folder for a million decisions.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from usage.commands import Command, measure

RUNS = 10  # which differ in their noise and targets. Further loops repeat them.
LOAD_LOOPS, LOAD_PERIOD_S = 100, 0.1  # 1,000 decisions a second


def simulated(folder, seed=0):
    """The starter site's pump in auto with a noisy sensor, and a new target every hour."""
    from plantgate.design.closed_loop import ClosedLoop
    from plantgate.service.site_file import load_site
    from plantgate_sim.pump import Pump

    loaded = load_site(folder / "site.toml")
    return ClosedLoop(loaded.site.loops["pump"], loaded.policies["pump"], Pump(noise=True, seed=seed), {"target": 30})


def setups(loop, count):
    from dataclasses import replace

    return [replace(loop.setup, name=f"pump{number}") for number in range(count)]


def fill(folder, decisions, loops):
    """One commit for each scan, as a gateway makes them. The run ends now."""
    from contextlib import closing

    from plantgate.core.records import Event, EventKind
    from plantgate.demo.starter import write_starter
    from plantgate.runtime.ports import Entry
    from plantgate.service.upkeep import tally
    from plantgate.storage.journal.writer import SqliteJournal
    from plantgate.storage.state_dir import make_state_dir

    write_starter(folder)
    runs, steps = [simulated(folder, seed) for seed in range(min(RUNS, loops))], decisions // loops
    named, starts_at = setups(runs[0], loops), time.time() - 5 * steps
    start = [Event(EventKind.START, "shadow"), Event(EventKind.MODE, "auto", who="ada"), Event(EventKind.ENGAGE)]

    async def write(journal):
        def so_far():
            """The writer's CPU time, and the journal's size."""
            found, size = [], "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            journal.maintain(
                lambda link: found.extend((time.thread_time(), *link.db.execute(size).fetchone()))
            ).result()
            return found

        await journal.commit([Entry(setup, starts_at, None, start) for setup in named], 60)
        before = so_far()
        for step in range(steps):
            for number, run in enumerate(runs):
                run.held["target"] = (30, 10, 38, 20)[(step // 720 + number) % 4]
            beats = zip(named, itertools.cycle([run.step() for run in runs]))
            entries = [
                Entry(setup, starts_at + each.time_s, each.record, each.decision.events) for setup, each in beats
            ]
            await journal.commit(entries, 60)
            journal.record_results([(entry, "ok", "") for entry in entries if entry.record.decision.writes])
        cpu_s, size = (after - then for after, then in zip(so_far(), before, strict=True))
        print(f"{decisions:,} decisions of {loops:,} loops: {size / decisions:.0f} bytes and ", end="")
        print(f"{1e6 * cpu_s / decisions:.1f} µs each to write", flush=True)
        await tally(journal)

    with closing(SqliteJournal(make_state_dir(folder / "state"))) as journal:
        asyncio.run(write(journal))


def replay(folder, decisions):
    for jobs in sorted({1, min(4, len(os.sched_getaffinity(0)))}):
        started = time.perf_counter()
        cpu_s, peak_mb = measure(Command(f"replay site.toml --jobs {jobs}"), folder)
        rates = f"{decisions / (time.perf_counter() - started):,.0f} a second, {decisions / cpu_s:,.0f} a second of CPU"
        print(f"Replay with --jobs {jobs}: {rates}, {peak_mb:.0f} MB a process", flush=True)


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
    parser.add_argument("--loops", type=int, default=10)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        filler = multiprocessing.Process(target=fill, args=(folder, asked.decisions, asked.loops))
        filler.start()
        filler.join()
        replay(folder, asked.decisions)
        asyncio.run(beside_commits(folder))


if __name__ == "__main__":
    main()
