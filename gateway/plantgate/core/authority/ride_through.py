"""Ride through a fault of the link, the journal or the gateway that ends before the DCS's watchdog does.

The loop holds meanwhile, and nothing is sent again. It goes on after a scan with nothing wrong at all, which shows that
the DCS still follows, that the heartbeat is the gateway's own, and that the read-backs agree with a write of its own.
"""

from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.records import Phase, Scan, Written
from plantgate.core.sensing.plant_heartbeat import NO_BEAT_YET
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Handshake, Interruption

MOST_IN_A_WINDOW = 5
WINDOW_WATCHDOGS = 24


def assess(setup: Setup, handshake: Handshake, survey: Survey, scan: Scan) -> tuple[Handshake, Finding | None]:
    """The worst fault that cannot be ridden through, if any."""
    if handshake.phase is not Phase.ENGAGED or not setup.spec.handshake:
        return handshake, survey.fault
    now = scan.now
    interruption, silent_s = handshake.interruption, now - handshake.heartbeat.landed_at
    if silent_s < setup.watchdog_s and not (survey.faults or interruption):
        return handshake, None
    passing = [fault for fault in survey.faults if fault.consequence is Consequence.RIDE_THROUGH]
    if silent_s >= setup.watchdog_s:
        # Even if the DCS seems to follow: it may have let go and come back.
        paused = Finding(Condition.GATEWAY_PAUSED, f"it wrote no heartbeat for {silent_s:.1f} s")
        if not interruption and now - handshake.heartbeat.at >= 2 * setup.watchdog_s:
            return handshake, paused  # no scan waits that long, so a session that has ended is only the result
        if scan.written is Written.WITHHELD:  # behind another loop's request, on a link that is up again by now
            passing.append(Finding(Condition.LINK_DOWN, scan.write_detail))
        return handshake, passing[0] if passing else interruption.cause if interruption else paused
    if not (passing or interruption):
        return handshake, survey.fault

    if not interruption:
        recent = [at for at in handshake.interrupted_at if now - at < WINDOW_WATCHDOGS * setup.watchdog_s]
        if len(recent) >= MOST_IN_A_WINDOW:
            detail = f"{len(recent) + 1} in {now - recent[0]:.0f} s. {passing[0].message}"
            return handshake, Finding(Condition.REPEATED_FAULTS, detail)
        interruption = Interruption(passing[0], handshake.heartbeat.landed_at)
        handshake = handshake.but(interruption=interruption, interrupted_at=(*recent, now))
    elif not survey.hold:
        return handshake.but(interruption=None), None
    if passing and now - interruption.since >= setup.watchdog_s - setup.jitter_s:
        return handshake, passing[0]
    return handshake, next((fault for fault in survey.faults if fault not in (*passing, NO_BEAT_YET)), None)
