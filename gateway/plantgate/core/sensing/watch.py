"""What only a run of scans can show: a frozen or unresponsive input, a runaway, and cycling.

It learns from every scan, and most scans are not recorded. So it stands beside `decide`, and its findings go in with
the scan, like those on the plant heartbeat.
"""

import math
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import cast

from plantgate.core.conditions import Finding
from plantgate.core.records import Arm, Feedback, Mode, Phase, Reading, Substitute, Values, with_substitutes
from plantgate.core.sensing.cycling import Cycling
from plantgate.core.sensing.frozen import Stillness
from plantgate.core.sensing.response import Response
from plantgate.core.setup import Setup
from plantgate.core.state import State

_READBACK = attrgetter("readback")


class Watch:
    """One loop. Show it each scan that is in turn and has fresh data."""

    def __init__(self, setup: Setup) -> None:
        spec = setup.spec
        watched = {
            name: Stillness(name, given)
            for name, given in setup.inputs
            if spec.is_measured(name) or given.frozen_after_s
        }
        self._signals = [(setup.names.index(name), signal) for name, signal in watched.items()]
        # A formula may rightly stand still, as max(0, x) does. If it is controlled, it must still answer moves.
        worked_out = {
            name: Stillness(name, spec.inputs[name]) for name, _ in setup.targets if spec.inputs[name].formula
        }
        self._formulas = [(setup.names.index(name), signal) for name, signal in worked_out.items()]
        self._names, watched = setup.names, watched | worked_out
        self._responses = [
            Response(setup, name, target, watched[name]) for name, target in setup.targets if name in watched
        ]
        self._layout = (setup.names, setup.targets, setup.scan_s, tuple(watched))
        self._cycles = [Cycling(setup, index) for index in range(len(setup.outputs))]
        self._discrete = {index: output.tolerance for index, output in setup.discrete}
        self._readbacks: Values = ()
        self._arm = Arm.POLICY
        self.findings: tuple[Finding, ...] = ()
        self.cycling = ""  # the warning

    def retuned(self, setup: Setup) -> "Watch":
        """What it has learnt holds under new limits. It counts in scans, so it does not hold at another pace."""
        if (fresh := Watch(setup))._layout != self._layout:
            return fresh
        for _, signal in (*self._signals, *self._formulas):
            signal.retune(setup)
        for response in self._responses:
            response.retune(setup)
        for cycle in self._cycles:
            cycle.retune(setup)
        return self

    def see(
        self,
        state: State,
        inputs: tuple[Reading, ...],
        outputs: Sequence[Feedback],
        now: float,
        substitutes: tuple[Substitute, ...] = (),
        repeats: Collection[str] = (),
    ) -> None:
        """`inputs` are unfiltered. `repeats` names those that were not read afresh for this scan."""
        signals = self._signals
        if substitutes or repeats:
            self._miss(inputs, now)
            inputs, idle = with_substitutes(inputs, substitutes), {substitute.place for substitute in substitutes}
            signals = [(at, signal) for at, signal in signals if at not in idle and self._names[at] not in repeats]
        values, readbacks = cast("tuple[Values, Values]", (inputs, tuple(map(_READBACK, outputs))))
        if not _are_numbers(values + readbacks):
            self._miss(inputs, now)
            self.findings = ()  # that is a finding already
            return
        moved, switched = readbacks != self._readbacks, False
        if moved and self._discrete and self._readbacks:
            switched = any(abs(readbacks[at] - self._readbacks[at]) > 2 * near for at, near in self._discrete.items())
        self._readbacks = readbacks
        found = [signal.see(values[place], moved, now) for place, signal in signals]
        for place, signal in self._formulas:
            signal.see(values[place], moved, now)

        ours, arm = state.handshake.phase is Phase.ENGAGED, state.authority.arm
        in_auto = ours and state.authority.mode is Mode.AUTO
        same_arm, self._arm = arm is self._arm, arm  # two policies' swings are no cycle
        unsteered = in_auto and state.motion.hold is not None and state.steering is None
        for response in self._responses:
            found.append(response.dropped_out(values, ours and not switched))
            found += response.unanswered(values, readbacks, ours, now), response.running_away(values, unsteered, now)
        self.findings, self.cycling = tuple(filter(None, found)), ""
        for index, cycle in enumerate(self._cycles):
            if in_auto and moved:
                cycle.see(values, readbacks, now)
            # An output that makes up for another's change of stage swings for a reason.
            cycle.wait(in_auto and same_arm and (not switched or index in self._discrete), now)
            self.cycling = self.cycling or cycle.warning

    def _miss(self, inputs: tuple[Reading, ...], now: float) -> None:
        for place, signal in self._signals:
            if isinstance(reading := inputs[place], str) or not math.isfinite(reading):
                signal.miss(now)


def _are_numbers(readings: Values) -> bool:
    return str not in map(type, readings) and math.isfinite(sum(readings))
