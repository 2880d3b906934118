"""Threads that are used again, since starting one costs more than asking a small policy does."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_S = 30


class Workers:
    """Unlike in a ThreadPoolExecutor, work that hangs holds up neither other work nor the exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, name: str, work: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name=name, daemon=True).start()
        self._jobs.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_S)()
            except Empty:
                if self._idle.acquire(blocking=False):  # or else this thread has just been promised some work
                    return
            else:
                self._idle.release()
