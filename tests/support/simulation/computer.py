"""The `Journal` and `Clock` ports, on a simulated disk and the virtual clock."""

import asyncio
import copy
from collections import Counter

from plantgate.core.decide import decide
from plantgate.core.records import Written
from plantgate.runtime.ports import Clock, JournalError, Kept

_RETRY_S, _SLICES = 0.5, 10  # as in the real journal


class Computer:
    """What outlives a gateway. Faults set its attributes."""

    def __init__(self):
        self.kept, self.records = {}, 0
        self.on_store = lambda entries: None
        self.stalled_until = self.failing_until = self.hung_until = 0.0
        self.wall_offset_s = 1.8e9


class VirtualClock(Clock):
    def __init__(self, computer, process):
        self._computer, self._process, self._timeline = computer, process, process.timeline

    def now(self):
        return self._timeline.now

    def wall(self):
        return self._timeline.now + self._computer.wall_offset_s

    def nonce(self):
        return self._process.chance.getrandbits(48)

    def start_thread(self, name, work):
        self._process.call_at(max(self._timeline.now + 0.001, self._computer.hung_until), work)
        self._timeline.reach("policy")


class SimulatedJournal:
    """Like the real one, it stores jobs in order, and tries again those that nobody waits for. A crash loses them."""

    def __init__(self, computer, process):
        self._computer, self._process, self._timeline = computer, process, process.timeline
        self.head = self.damage = self.failure = ""
        self.removed_early = Counter()
        self._kept, self._jobs, self._busy = dict(computer.kept), [], False

    @property
    def is_idle(self):
        return not self._busy

    def kept(self, loop):
        return copy.deepcopy(self._kept.get(loop, Kept()))

    async def commit(self, entries, within_s):
        done = self._process.create_future()
        self._submit(self._store, entries, done)
        self._timeline.reach("commit")
        for _ in range(_SLICES):
            await asyncio.wait([done], timeout=within_s / _SLICES)
            if done.done():
                if failure := done.result():
                    raise JournalError(failure)
                return
        done.cancel()
        self.failure = f"no commit within {within_s:g} s"
        raise JournalError(self.failure)

    def append(self, entries):
        if entries:
            self._submit(self._store, entries)

    def record_results(self, results):
        if results:
            self._submit(self._store_results, results)

    def _submit(self, store, rows, done=None):
        self._jobs.append((store, rows, done))
        if not self._busy:
            self._busy = True
            self._process.call_soon(self._begin)

    def _begin(self):
        jobs, self._jobs = [job for job in self._jobs if not (job[2] and job[2].cancelled())], []
        self._process.call_later(self._process.chance.uniform(0.001, 0.02), self._end, jobs)

    def _end(self, jobs):
        computer, process = self._computer, self._process
        if not process.alive:
            return
        if self._timeline.now < computer.stalled_until:
            process.call_at(computer.stalled_until, self._end, jobs)
            return
        self.failure = "disk I/O error" if self._timeline.now < computer.failing_until else ""
        for store, rows, done in jobs:
            if not self.failure:
                store(rows)
            if done and not done.cancelled():
                done.set_result(self.failure)
                self._timeline.reach("committed")
        if self.failure:
            self._jobs[:0] = [job for job in jobs if not job[2]]
        if self.failure or self._jobs:
            process.call_later(_RETRY_S if self.failure else 0, self._begin)
        else:
            self._busy = False

    def _store(self, entries):
        self._computer.on_store(entries)
        for entry in entries:
            if entry.kept:
                self._computer.kept[entry.setup.name] = entry.kept
            if entry.record:
                entry.id = self._computer.records = self._computer.records + 1
                self._timeline.note("stored", entry.setup.name, self._facts(entry))

    def _store_results(self, results):
        for entry, result, _ in results:
            if entry.id and entry.record.decision.writes and entry.record.decision.writes.setpoints:
                unsent = result in (Written.WITHHELD, Written.LATE)
                self._timeline.note("result", entry.setup.name, entry.id, unsent)

    def _facts(self, entry):
        state, scan, decision = entry.record.state, entry.record.scan, entry.record.decision
        checked = entry.id % 8 == 0  # deciding every record twice would take a quarter of the run
        return {
            "id": entry.id,
            "now": scan.now,
            "verdict": str(decision.verdict),
            "setpoints": decision.writes and decision.writes.setpoints,
            "inputs": scan.inputs,
            "readbacks": tuple([output.readback for output in scan.outputs]),
            "digest": entry.setup.policy_digest,
            "proposed": decision.proposed,
            "limits": decision.limits,
            "events": [(str(event.kind), str(event.subject), event.who) for event in decision.events],
            "repeats": not checked or decide(entry.setup, state, scan).decision == decision,
        }
