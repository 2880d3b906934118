"""A loop's settings at one time: its part of the site file, its policy's identity, and what the server said."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from plantgate.config.handshake import HEARTBEAT_WRAP, Watchdog
from plantgate.config.site import InputSpec, LoopSpec, OutputSpec
from plantgate.core.constraints.lookahead import Lookahead, Reach
from plantgate.core.constraints.model import Model
from plantgate.core.limits.encoding import INTEGERS, Encoding

HOUR_S = 3600
_ROUND_STEPS = [digit * 10.0**power for power in range(4, -7, -1) for digit in (5, 2.5, 2, 1)]


@dataclass(frozen=True)
class Output:
    name: str
    spec: OutputSpec
    encoding: Encoding
    delta: bool  # the policy gives a move, not a setpoint
    tolerance: float  # a read-back this near a write confirms it
    trivial: float  # a smaller move is not worth an operator's time
    grains: tuple[float, ...]  # the steps to which a DCS may round the read-back, coarsest first
    stages: tuple[float, ...] = ()  # the values of a discrete output, lowest first

    def with_unit(self, number: str) -> str:
        """A discrete output may have none."""
        return f"{number} {self.spec.unit}".rstrip()


def stage_rounding(stages: tuple[float, ...]) -> float:
    """How far from a stage a node may hold it, and still mean that stage and no other."""
    return min(high - low for low, high in pairwise(stages)) / 100


@dataclass(frozen=True)
class Setup:
    name: str
    spec: LoopSpec
    scan_s: float
    policy: str  # its folder
    policy_digest: str
    deltas: tuple[bool, ...]
    data_types: tuple[tuple[str, str], ...]  # of each output's node and read-back
    model: Model | None = None
    targets: tuple[tuple[str, str], ...] = ()  # as the site declares them; if it does not, what the policy compares
    fallback_digest: str = ""
    fallback_deltas: tuple[bool, ...] = ()
    heartbeat_type: str = "Int16"

    def with_data_types(self, data_types: tuple[tuple[str, str], ...], heartbeat_type: str) -> "Setup":
        """The filter takes long to build, and does not depend on them."""
        changed = replace(self, data_types=data_types, heartbeat_type=heartbeat_type)
        vars(changed)["lookahead"] = self.lookahead
        return changed

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.spec.inputs, *self.spec.outputs)

    @cached_property
    def inputs(self) -> tuple[tuple[str, InputSpec], ...]:
        return tuple(self.spec.inputs.items())

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        outputs = []
        for (name, spec), delta, types in zip(self.spec.outputs.items(), self.deltas, self.data_types, strict=True):
            span, encoding = spec.range[1] - spec.range[0], Encoding(types[0], spec.scale)
            if spec.values:
                near = stage_rounding(spec.values)
                outputs.append(
                    Output(name, spec, encoding, delta, spec.readback_tolerance or near, near, (), spec.values)
                )
                continue
            # Wide enough for a DCS that rounds, and narrow enough that a full move which never landed shows.
            rounding = max(min(span / 400, spec.max_move / 2), 0.51 * Encoding(types[1], spec.readback_scale).count)
            trivial = spec.min_recommended_move or min(span / 100, spec.max_move / 2)
            coarsest = 0 if spec.readback_tolerance else min(span / 40, spec.max_move)
            grains = tuple(step for step in _ROUND_STEPS if rounding < step <= coarsest)
            outputs.append(Output(name, spec, encoding, delta, spec.readback_tolerance or rounding, trivial, grains))
        return tuple(outputs)

    @cached_property
    def discrete(self) -> tuple[tuple[int, Output], ...]:
        """The outputs that have stages, each with its place."""
        return tuple((index, output) for index, output in enumerate(self.outputs) if output.stages)

    @cached_property
    def lookahead(self) -> Lookahead | None:
        if not (self.model and (constraints := self.spec.constraints)):
            return None
        limits = {name: (bounds.min, bounds.max) for name, bounds in constraints.limits.items()}
        reaches = list(map(self._reach, self.spec.outputs.values()))
        horizon, interval_s = constraints.horizon, self.spec.interval_s
        return Lookahead(self.model, limits, list(self.spec.outputs), horizon, reaches, interval_s)

    def _reach(self, output: OutputSpec) -> Reach:
        if not output.values:
            return Reach(output.range, output.max_move)
        dwell = self.decisions_after(output.min_dwell_s or 0)
        for_a_start = math.ceil(HOUR_S / self.spec.interval_s) if output.max_starts_per_hour else 0
        return Reach(output.range, output.max_move, dwell, dwell * (len(output.values) - 1) + for_a_start)

    def decisions_after(self, dwell_s: float) -> int:
        """From one change of stage to the next. A dwell begins when the read-back shows the change."""
        return math.ceil((dwell_s + self.readback_wait_s) / self.spec.interval_s) if dwell_s else 1

    @cached_property
    def watchdog(self) -> Watchdog | None:
        """A Boolean cannot count, so it toggles."""
        if not (heartbeat := self.spec.handshake and self.spec.handshake.heartbeat):
            return None
        flips = heartbeat.kind is Watchdog.COUNTER and self.heartbeat_type == "Boolean"
        return Watchdog.TOGGLE if flips else heartbeat.kind

    @cached_property
    def heartbeat_wrap(self) -> int:
        heartbeat = self.spec.handshake and self.spec.handshake.heartbeat
        highest = min(INTEGERS.get(self.heartbeat_type, (0, HEARTBEAT_WRAP))[1], HEARTBEAT_WRAP - 1)
        return 2 if self.watchdog is Watchdog.TOGGLE else (heartbeat and heartbeat.wrap) or highest + 1

    @cached_property
    def reload_value(self) -> float:
        heartbeat = self.spec.handshake and self.spec.handshake.heartbeat
        return (heartbeat and heartbeat.value) or math.ceil(self.watchdog_s)

    @cached_property
    def watchdog_s(self) -> float:
        """A rig with no handshake has no watchdog, but its scans grow old all the same."""
        return self.spec.handshake.watchdog_s if self.spec.handshake else max(5, 3 * self.scan_s)

    @cached_property
    def beats_per_watchdog(self) -> int:
        return math.ceil(self.watchdog_s / self.scan_s) + 1

    @cached_property
    def engage_timeout_s(self) -> float:
        return self.spec.grant_within_s

    @cached_property
    def max_hold_s(self) -> float:
        """By default long enough for a fault that is ridden through, and for the decision after it."""
        return self.spec.max_hold_s or max(10 * self.spec.interval_s, self.outage_s + 5 * self.spec.interval_s)

    @cached_property
    def outage_s(self) -> float:
        """The longest fault that the loop rides through."""
        return self.spec.handshake.watchdog_s if self.spec.handshake else 0

    @cached_property
    def readback_wait_s(self) -> float:
        return self.spec.readback_wait_s or max(1, 3 * self.scan_s)

    @cached_property
    def jitter_s(self) -> float:
        """Without this allowance, a scan that starts a millisecond early would put a deadline off by a whole scan."""
        return self.scan_s / 10
