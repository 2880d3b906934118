"""Tells a gateway that did not listen from a server that did not answer."""

import asyncio

_TICK_S = 0.05


class StallMeter:
    """Adds up the time for which the event loop did not run, from its making until `stop`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._stalled_s = 0.0
        self._timer = self._loop.call_later(_TICK_S, self._tick)

    @property
    def stalled_s(self) -> float:
        return self._stalled_s + max(0, self._loop.time() - self._timer.when())

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        if (late_s := self._loop.time() - self._timer.when()) > _TICK_S:  # less is an ordinary busy loop
            self._stalled_s += late_s
        self._timer = self._loop.call_later(_TICK_S, self._tick)
