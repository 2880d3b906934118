"""How a simulator is set up. Each field is also a flag of `plantgate sim`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.blocks.kinds import BlockKind
from plantgate_sim.dcs import Fallback

NAMESPACE = "urn:plantgate:sim"
MAX_GAIN = 10.0
MIN_GAIN = 0.01


class SimulatorError(ProblemError):
    """One problem that belongs to no file."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(Problem("", "", cause, remedy))


@dataclass(frozen=True)
class Security:
    """Encrypted endpoints only, trusted clients only, and no anonymous user."""

    folder: Path  # server.der, server.key, trusted/, users/ and rejected/; made if absent
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    trust_folder: Path | None = None  # in place of trusted/
    hostnames: tuple[str, ...] = ()  # for a new certificate, besides this machine's own

    def __post_init__(self) -> None:
        if bool(self.user) != bool(self.password):
            raise SimulatorError("a user needs both a name and a password", "Give both, or neither.")


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 0  # any free one

    plant: str = "pump"
    pumps: int = 1
    noise: bool = True
    seed: int = 0
    time_scale: float = 1.0  # process seconds in one real second; the DCS's timers stay in real seconds
    start_speed_hz: float | None = None
    gain: float = 1.0
    gain_drift_per_h: float = 0.0  # added to the gain in each hour of process time

    handshake: bool = True  # without one, the DCS always follows the remote setpoints
    block: BlockKind | str = BlockKind.PLANTGATE
    watchdog_s: float | None = 5.0
    auto_return: bool = False  # after a shed, the block returns to remote at the next sign of life
    fallback: Fallback | str = Fallback.HOLD
    commit: bool = False  # the DCS takes the remote setpoints only when the commit tag changes
    readback_delay_s: float = 0.0
    readback_step: float = 0.0

    refuse_timestamps: bool = False
    max_operations: int = 10_000  # nodes in one read, write or browse
    max_sessions: int = 100
    channel_lifetime_s: float = 3600.0
    shift_namespace: bool = False  # and put a decoy at the usual index
    security: Security | None = None

    def __post_init__(self) -> None:
        if problems := [Problem("", "", *found) for found in self._problems()]:
            raise ProblemError(*problems)

    def _problems(self) -> Iterator[tuple[str, str]]:
        # The plants need numpy, and `plantgate --help` needs only the defaults above.
        from plantgate_sim.plants import TWINS
        from plantgate_sim.pump import SPEED

        for name, value, low, high in (
            ("port", self.port, 0, 65535),
            ("number of pumps", self.pumps, 1, 2000),
            ("time scale", self.time_scale, 0.01, 1000),
            ("start speed", self.start_speed_hz, SPEED.low, SPEED.high),
            ("gain", self.gain, MIN_GAIN, MAX_GAIN),
            ("gain drift", self.gain_drift_per_h, -1000, 1000),
            ("watchdog time", self.watchdog_s, 0.1, 3600),
            ("read-back delay", self.readback_delay_s, 0, 600),
            ("read-back step", self.readback_step, 0, 10),
            ("operation limit", self.max_operations, 1, 1_000_000),
            ("session limit", self.max_sessions, 1, 1000),
            ("channel lifetime", self.channel_lifetime_s, 0.1, 86_400),
        ):
            if value is not None and not (math.isfinite(value) and low <= value <= high):
                yield f"the {name} cannot be {value:g}", f"Give a number from {low:g} to {high:,.0f}."
        if not self.host:
            yield "the host is empty", "Give an address, such as 127.0.0.1."
        if self.fallback not in list(Fallback):
            yield f"there is no fallback {self.fallback!r}", f"Choose from {', '.join(Fallback)}."
        if self.block not in list(BlockKind):
            yield f"there is no block {self.block!r}", f"Choose from {', '.join(BlockKind)}."
        elif not self.handshake and (self.block != BlockKind.PLANTGATE or self.auto_return):
            yield "a rig with no handshake has no block", "Leave out the block, or keep the handshake."
        if self.plant not in TWINS:
            yield f"there is no plant {self.plant!r}", f"Choose from {', '.join(TWINS)}."
        elif self.plant not in ("pump", "pump-pi") and self.pumps != 1:
            yield f"there is only one unit of {self.plant}", "Leave the number of pumps out."
        if self.plant != "pump" and self.start_speed_hz is not None:
            yield "only the plant pump has a start speed", "Leave it out."
        if self.plant == "pump-pi" and self.fallback == Fallback.PI:
            yield "pump-pi always runs its PI controller", "Choose the fallback hold, or safe for its own gains."
