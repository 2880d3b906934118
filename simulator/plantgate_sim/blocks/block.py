"""Who has the loop. Every kind of block follows these rules, and differs only in the tags that ask and answer.

deploy/plc/ holds the same logic in Structured Text. Change the two together.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import StrEnum

from plantgate_sim.blocks.watchdogs import BlockWatchdog
from plantgate_sim.rig_tag import RigTag


class Shed(StrEnum):
    """Why the DCS took the loop back."""

    WATCHDOG = "the gateway's heartbeat stood still"
    PERMIT = "the permit went off"
    OPERATOR = "the operator took over"


class Block(ABC):
    """A kind of block turns writes to its tags into `request`, and shows `in_control` in its own words."""

    setpoint_tags = ("RemoteSP", "WorkingSP")  # what it calls an output's remote and working setpoints
    momentary = False  # it obeys a command at once or not at all, and does not compare its setpoints

    def __init__(self, watchdog: BlockWatchdog, *, auto_return: bool = False) -> None:
        """With `auto_return` a request outlives the watchdog, so the next sign of life gets the loop."""
        self.watchdog, self.auto_return = watchdog, auto_return
        self.request = self.in_control = False
        self.permit = True
        self.shed_alarm = False  # from a shed to the next grant
        self.last_shed: Shed | None = None
        self.grants = self.sheds = 0
        self._request_age_s = 0.0
        self._manual = False

    @abstractmethod
    def tags(self) -> Iterator[RigTag]:
        """Its own tags, named without the unit."""

    def switch(self, remote: bool) -> None:
        """The operator switches the block to its remote setpoint, or back."""
        self.request = remote

    def scan(self, dt_s: float, *, setpoints_agree: bool, manual: bool) -> None:
        alive = self.watchdog.scan(dt_s)
        if not self.request:
            self.in_control = False
        elif self.in_control:
            if manual:
                self._shed(Shed.OPERATOR)
            elif not self.permit:
                self._shed(Shed.PERMIT)
            elif not alive:
                self._shed(Shed.WATCHDOG)
        elif alive and self.permit and (setpoints_agree or self.momentary) and not manual:
            self.in_control, self.shed_alarm = True, False
            self.grants += 1
        elif self.momentary or (not alive and self._request_age_s >= self.watchdog.limit_s):
            # Left standing, a dead gateway's request would be granted to whoever next moves the heartbeat.
            self.request = self.auto_return
        self._request_age_s = self._request_age_s + dt_s if self.request else 0.0
        if manual != self._manual:
            self._manual = manual
            self._show_takeover(manual)

    def _show_takeover(self, on: bool) -> None:  # noqa: B027 (not every block has a mode for it)
        """The operator has taken the block, or has given it back to the DCS's own control."""

    def _shed(self, reason: Shed) -> None:
        # Clearing the request is what makes a grant happen only once for each.
        self.request = self.auto_return and reason is Shed.WATCHDOG
        self.in_control, self.shed_alarm, self.last_shed = False, True, reason
        self.sheds += 1
