"""Keeps a long read of the journal from delaying the scans."""

import time

_WORK_S, _REST_S = 0.001, 0.001


class Pace:
    """Python lets a busy thread keep the GIL for 5 ms, and a scan needs it back after every call to a socket or to
    SQLite. Resting half the time lets a scan through almost as if nothing else ran."""

    def __init__(self) -> None:
        self._rest_at = time.perf_counter() + _WORK_S

    def rest(self) -> None:
        if time.perf_counter() >= self._rest_at:
            time.sleep(_REST_S)
            self._rest_at = time.perf_counter() + _WORK_S
