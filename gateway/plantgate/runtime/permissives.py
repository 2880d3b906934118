"""Tells the journal for how long a loop's permissives were not met. The service factor leaves that time out."""

from collections.abc import Sequence

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Event, EventKind, Scan
from plantgate.core.sensing.readings import is_unread
from plantgate.runtime.journal_reading import MET_FOR_S


class PermissiveLog:
    def __init__(self) -> None:
        self.unmet_at: float | None = None  # when one last was, until the journal has heard that all are met

    def observe(self, scan: Scan, findings: Sequence[Finding]) -> Event | None:
        unmet = next((finding for finding in findings if finding.condition is Condition.PERMISSIVE), None)
        if unmet:
            told, self.unmet_at = self.unmet_at is not None, scan.now
            return None if told else Event(EventKind.PERMISSIVE, "unmet", unmet.message)
        if self.unmet_at is None:
            return None
        if is_unread(scan) or any(isinstance(reading, str) for reading in scan.permissives):
            self.unmet_at = scan.now
        elif scan.now - self.unmet_at > MET_FOR_S:
            self.unmet_at = None
            return Event(EventKind.PERMISSIVE, "", f"Every permissive has been met for {MET_FOR_S} s.")
        return None
