"""The figures on refinement and the early warning in docs/performance.md.

    python benchmarks/learning.py

Every run is seeded, and goes through `decide`. The tests run the same trials at a smaller size.
"""

import random
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, product, takewhile
from pathlib import Path

from plantgate.config.site import LoopSpec
from plantgate.core.records import Approve, Mode, Reject, SetMode, Written
from plantgate.demo.starter import EXAMPLES
from plantgate.design.closed_loop import Beat, ClosedLoop
from plantgate.design.refine.challenger import refine
from plantgate.runtime.early_warning import EarlyWarning
from plantgate.runtime.policy_runner import take_sample
from plantgate.runtime.ports import Entry
from plantgate.runtime.views import Moment
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.files import read_toml
from plantgate_policies import bundled
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy
from plantgate_sim.pump import Pump, steady_pressure_kpa

POLICY = load_policy(bundled.PUMP)
SPEC = LoopSpec.model_validate(read_toml(EXAMPLES / "pump/site.toml")["loops"]["pump"])
HISTORY_SEEDS, UNSEEN_SEEDS = range(3), range(1000, 1003)


def pump_loop(gain: float, seed: int, policy: Policy = POLICY) -> ClosedLoop:
    return ClosedLoop(SPEC, policy, Pump({"speed": 30}, gain=gain, seed=seed), {"target": 15})


def highest_target_kpa(gain: float) -> float:
    """Nearly what the pump can deliver, and clear of the site's trip at 44 kPa."""
    return min(0.95 * steady_pressure_kpa(60, gain), 36)


def operated(loop: ClosedLoop, seed: int, stands_for: int = 60) -> Iterator[Beat]:
    """An operator sets a new target, anywhere in the range, once in `stands_for` decisions on average."""
    chance, highest_kpa = random.Random(f"operator {seed}"), highest_target_kpa(loop.process.gain)
    while True:
        if chance.random() < 1 / stands_for:
            loop.held["target"] = chance.uniform(4, highest_kpa)
        yield loop.step()


def advised(loop: ClosedLoop, seed: int) -> Iterator[Beat]:
    """Advisory mode. The operator answers between decisions, often after several, and rejects one in ten."""
    chance, decisions = random.Random(f"answers {seed}"), operated(loop, seed)
    yield loop.scan(SetMode("operator", Mode.ADVISORY))
    loop.wait(SPEC.interval_s)
    while True:
        if (standing := loop.state.recommendation) and chance.random() < 0.4:
            yield loop.scan((Reject if chance.random() < 0.1 else Approve)("operator", standing.id))
            loop.wait(SPEC.interval_s * chance.uniform(1, 1.4))
        yield next(decisions)


def first_hours(hours: float, beats: Iterable[Beat]) -> Iterator[Beat]:
    return takewhile(lambda beat: beat.time_s < 3600 * hours, beats)


def write_journal(state_dir: Path, loop: ClosedLoop, beats: Iterable[Beat]) -> None:
    setup = replace(loop.setup, name="pump")
    entries = [Entry(setup, 1.7e9 + beat.time_s, beat.record, beat.decision.events) for beat in beats]
    state_dir.mkdir(exist_ok=True)
    journal = SqliteJournal(state_dir)
    journal.append(entries)
    journal.record_results([(entry, Written.OK, "") for entry in entries if entry.record.decision.writes])
    journal.close()


def refined(gain: float, hours: float, seed: int, operate: Callable[..., Iterator[Beat]] = operated) -> Policy:
    loop = pump_loop(gain, seed)
    with tempfile.TemporaryDirectory() as folder:
        write_journal(Path(folder), loop, first_hours(hours, operate(loop, seed)))
        with History(Path(folder)) as past:
            challenger = refine(past, "pump", POLICY)
    return build_policy(challenger.document, challenger.files)


def iae(policy: Policy, gain: float, seeds: Iterable[int] = UNSEEN_SEEDS, hours: float = 4) -> float:
    """In kPa·s an hour, under the same kind of operation. The error after each move counts for one interval."""
    per_hour = []
    for seed in seeds:
        loop, total = pump_loop(gain, seed, policy), 0.0
        for _ in first_hours(hours, operated(loop, seed)):
            total += abs(loop.process.true_values()["pressure"] - loop.held["target"]) * SPEC.interval_s
        per_hour.append(total / hours)
    return statistics.mean(per_hour)


def warnings(loop: ClosedLoop, beats: Iterable[Beat]) -> Iterator[Beat]:
    """The decisions that raised the early warning."""
    warning, before = EarlyWarning(POLICY, loop.setup), None
    for beat in beats:
        scan = beat.record.scan
        now = Moment(beat.time_s, loop.setup, POLICY, scan, beat.decision, beat.state)
        if warning.observe(before, now, take_sample(loop.setup, scan.inputs, scan.outputs)) and warning.text:
            yield beat
        before = now


def false_warnings(stands_for: int, hours: float, seed: int) -> int:
    loop = pump_loop(1, seed)
    return len(list(warnings(loop, first_hours(hours, operated(loop, seed, stands_for)))))


def gain_at_warning(gain_per_h: float, stands_for: int | None, seed: int) -> float | None:
    """An hour of good health, then a drift until a warning, a trip, or a gain outside 0.5 to 4.

    With no `stands_for`, the target stays at 30 kPa.
    """
    loop = pump_loop(1, seed)
    loop.held["target"] = 30

    def drifting(beats: Iterator[Beat]) -> Iterator[Beat]:
        while 0.5 <= loop.process.gain <= 4 and not loop.state.trip:
            yield next(beats)
            loop.process.gain = 1 + gain_per_h * max(0, loop.time_s / 3600 - 1)

    beats = drifting(operated(loop, seed, stands_for) if stands_for else iter(loop))
    return loop.process.gain if next(warnings(loop, beats), None) else None


def refinement_table() -> Iterator[str]:
    histories = [(8, operated), (24, operated), (24, advised)]
    yield "| Plant gain | Original IAE (kPa·s an hour) | 8 h of auto | 24 h of auto | 24 h of advisory |"
    yield "|---|--:|--:|--:|--:|"
    for gain in (0.5, 0.7, 1, 1.5, 2):
        original, cells = iae(POLICY, gain), []
        for hours, operate in histories:
            changes = [iae(refined(gain, hours, seed, operate), gain) / original - 1 for seed in HISTORY_SEEDS]
            cells.append(f"{statistics.mean(changes):+.1%} ({max(changes):+.1%})")
        yield f"| {gain} | {original:.0f} | {' | '.join(cells)} |"


def warning_tables(runs: int = 20) -> Iterator[str]:
    yield "| Healthy plant, a new target every | Hours | Warnings |\n|---|--:|--:|"
    for stands_for in (6, 60, 720):
        count = sum(false_warnings(stands_for, 24, seed) for seed in range(4))
        yield f"| {stands_for * SPEC.interval_s:g} s | {4 * 24} | {count} |"
    yield "\n| Drift of the gain | Target | Runs that warned | Gain at the warning (median) |\n|---|---|--:|--:|"
    for gain_per_h, stands_for in product((-0.1, 0.5), (None, 60)):
        gains = [gain for seed in range(runs) if (gain := gain_at_warning(gain_per_h, stands_for, seed))]
        target = f"new every {stands_for * SPEC.interval_s:g} s" if stands_for else "30 kPa"
        median = f"{statistics.median(gains):.2f}" if gains else "–"
        yield f"| {gain_per_h:+} an hour | {target} | {len(gains)} of {runs} | {median} |"


if __name__ == "__main__":
    for line in chain(warning_tables(), [""], refinement_table()):
        print(line, flush=True)
