"""Replays a large journal in parts, on several cores."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager

from plantgate.history.reading import Progress
from plantgate.history.replay.verify import Replayed, replay, replay_records
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import Audit, Past
from plantgate_common.problems import Problem, ProblemError

PART = 20_000  # records, which take about as long as a process takes to start
MOST_JOBS = 4  # by default: each takes memory, perhaps from a gateway in the same container

PastOpener = Callable[[], AbstractContextManager[Past]]  # which can be pickled

_past: Past  # in each of the pool's processes. It stays open, so that a loop's settings are read once.


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_JOBS)


def replay_in_parts(
    open_past: PastOpener, loop: str | None, span: Span, progress: Progress, head: str, jobs: int
) -> Replayed:
    """It gives what `replay` gives, and is just that for a small journal."""
    with open_past() as past:
        if jobs == 1 or (parts := past.count(loop, *span) // PART) < 3:
            return replay(past, loop, span, progress, head=head)
        result, ids = Replayed(past.pruned_through(), span == Span()), past.ids(*span)
    size = len(ids) // parts + 1
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _begin, (open_past,))
    try:
        whole = pool.submit(_audit, None, head) if result.whole or head else None
        waiting = deque(pool.submit(_replay, loop, span, ids[at : at + size]) for at in range(0, len(ids), size))
        while waiting:
            result.extend(part := waiting.popleft().result())
            for _ in range(part.verified):
                progress()
        result.take((whole or pool.submit(_audit, result.ids, head)).result())
    except BrokenProcessPool:
        cause = "one of the replay's processes was ended, perhaps for lack of memory"
        raise ProblemError(Problem("", "--jobs", cause, "Try again with --jobs 1.")) from None
    except BaseException:  # Ctrl-C must not wait for the audit of a whole journal. They only read.
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise
    finally:
        pool.shutdown()
    return result


def _begin(open_past: PastOpener) -> None:
    """It gives way to a gateway, leaves Ctrl-C to the command, and never outlives that."""
    global _past

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    if hasattr(os, "nice"):
        os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    _past = open_past().__enter__()


def _replay(loop: str | None, span: Span, ids: range) -> Replayed:
    return replay_records(_past, loop, span, ids)


def _audit(ids: range | None, head: str) -> Audit:
    return _past.audit(ids, head)
