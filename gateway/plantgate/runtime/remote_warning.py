"""Warns once of a loop that the DCS keeps in remote in spite of its watchdog. A loop with none holds instead."""

from plantgate.core.authority.grant import as_now_known, is_granted
from plantgate.core.conditions import MEANINGS, Condition
from plantgate.core.records import Event, EventKind, WordReading
from plantgate.runtime.views import LoopView

_LEFT = MEANINGS[Condition.LEFT_IN_REMOTE]


class RemoteWarning:
    def __init__(self) -> None:
        self.raised = False
        self.out_of_remote: tuple[WordReading, ...] | None = ()  # while `in_control` reads this, there is no news
        self._first_look_at: float | None = None

    def observe(self, view: LoopView) -> Event | None:
        """A mode that cannot be read neither raises the warning nor clears it."""
        setup, scan = view.latest.setup, view.latest.scan
        if not (setup.watchdog and (spec := setup.spec.handshake)):
            self.out_of_remote = scan.in_control
            return None
        if self._first_look_at is None:
            self._first_look_at = scan.now
        let_go = is_granted(spec, as_now_known(spec, scan).in_control) is False
        self.out_of_remote = scan.in_control if let_go else None
        if self.raised and (let_go or view.latest.state.authority.wants_the_loop):
            self.raised = False
            return Event(EventKind.WARNING, "cleared", "The loop is no longer left in remote.")
        # The watchdog may still be running on the last beat of a gateway that was killed just before this one started.
        too_soon = not view.latest.state.handshake.heartbeat.beats and scan.now - self._first_look_at < setup.watchdog_s
        if not (self.raised or too_soon) and view.left_in_remote:
            self.raised = True
            return Event(EventKind.WARNING, "raised", f"{_LEFT.message}. {_LEFT.remedy}")
        return None
