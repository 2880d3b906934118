"""One watchdog that serves several loops: they beat as one, and must not keep alive a loop that nothing steers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from plantgate.core.authority import grant
from plantgate.core.authority.handshake import CLAIMED
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import WRITING_MODES, Phase, Written
from plantgate.runtime.loop import Loop, Step


def sharers(loops: Sequence[Loop]) -> list[list[Loop]]:
    """The loops of each watchdog that serves more than one."""
    by_node = defaultdict(list)
    for loop in loops:
        by_node[loop.wiring.heartbeat].append(loop)
    return [sharing for node, sharing in by_node.items() if node is not None and len(sharing) > 1]


class SharedWatchdog:
    def __init__(self, loops: Sequence[Loop]) -> None:
        self._loops = set(loops)
        self._last = max((loop.state.handshake.heartbeat for loop in loops), key=lambda beat: beat.at)

    @classmethod
    def among(cls, loops: Sequence[Loop]) -> list[Self]:
        return [cls(sharing) for sharing in sharers(loops)]

    def before(self, steps: Sequence[Step], now: float) -> None:
        """While the DCS keeps a loop that the gateway has let go of, the others must stop beating too."""
        steps = [step for step in steps if step.loop in self._loops]
        for step in steps:
            step.shared = self._last
            since = step.loop.lingers_since
            step.loop.lingers_since = (now if since is None else since) if _lingers(step) else None
        kept = [loop for loop in self._loops if loop.lingers_since is not None and now >= loop.lingers_until]
        if not kept:
            return
        fault = Finding(Condition.SHARED_WATCHDOG, ", ".join(sorted(loop.name for loop in kept)[:5]))
        for step in steps:
            state = step.loop.state
            minds = state.mode in WRITING_MODES or (state.trip and state.trip.condition is fault.condition)
            if minds or step.loop.inbox:  # a loop that only watches goes on watching
                step.faults += (fault,)

    def after(self, steps: Sequence[Step]) -> None:
        for step in steps:
            writes = step.outcome.decision.writes
            if step.loop in self._loops and writes and writes.beats:
                beat = step.outcome.state.handshake.heartbeat
                if step.written in (Written.OK, Written.UNCOMMITTED):
                    self._last = replace(beat, landed_at=beat.at)
                elif self._last.at != beat.at:
                    self._last = replace(beat, landed_at=self._last.landed_at)


def _lingers(step: Step) -> bool:
    spec, phase = step.loop.setup.spec.handshake, step.loop.state.phase
    if not spec or phase in CLAIMED:
        return False
    granted = grant.is_granted(spec, step.sensed.in_control)
    return phase is Phase.RELEASING if granted is None else granted
