"""Prove to the DCS that the gateway lives, in the way that its watchdog wants."""

import math

from plantgate.config.handshake import HEARTBEAT_WRAP, Watchdog
from plantgate.core.records import Heartbeat, Scan, Values
from plantgate.core.setup import Setup
from plantgate.core.state import Following


def first(scan: Scan) -> Heartbeat:
    """It starts at random, so that two gateways do not count alike."""
    return Heartbeat(scan.nonce, found=scan.heartbeat, landed_at=scan.now)


def step(setup: Setup, own: Heartbeat, scan: Scan) -> Heartbeat:
    """This scan's beat. Loops that share a watchdog all go on from the same last one, and so write the same value."""
    last = _last(setup, own, scan)
    count = last.count + 1
    # The first beat only seems to have landed: the watchdog's time is counted from the start.
    if setup.watchdog is Watchdog.TOGGLE and not (last.beats > 1 and last.landed_at == last.at):
        count += (count % 2) == scan.heartbeat  # the last flip may not have landed, so flip what the tag shows
    # With no watchdog to miss them, the gateway's own scans are all that say how long it has been away.
    landed_at = own.landed_at if setup.watchdog else scan.now
    count %= math.lcm(setup.heartbeat_wrap, HEARTBEAT_WRAP)
    return Heartbeat(count, min(last.beats + 1, HEARTBEAT_WRAP), scan.now, last.found, landed_at)


def signal(setup: Setup, beat: Heartbeat, following: Following, scan: Scan) -> tuple[float | None, Values | None]:
    """What carries the beat: a value for the heartbeat's node, or else the unchanged setpoints."""
    match setup.watchdog:
        case Watchdog.COUNTER | Watchdog.TOGGLE:
            return beat.count % setup.heartbeat_wrap, None
        case Watchdog.ECHO:
            return scan.heartbeat if isinstance(scan.heartbeat, float) and math.isfinite(scan.heartbeat) else None, None
        case Watchdog.RELOAD:
            return setup.reload_value, None
        case Watchdog.REFRESH if not following.unknown or following.differs_since is None:
            return None, following.expected  # but not over a move that got no answer, and seems to have landed
    return None, None


def is_live(setup: Setup, heartbeat: Heartbeat, now: float) -> bool:
    """Whether the DCS's watchdog can still be running on the gateway's last beat."""
    return now - heartbeat.at <= setup.watchdog_s


def may_be_ours(setup: Setup, own: Heartbeat, scan: Scan) -> bool:
    """Only a counter can show a second writer.

    A server may show a write some scans late, so any recent count will do, and at first the value found.
    """
    if setup.watchdog is not Watchdog.COUNTER:
        return True
    read, ours = scan.heartbeat, scan.shared or own
    if read is None or isinstance(read, str):
        return False
    # Around a fault or a hand-back there are scans out of turn, and each of them adds a beat.
    recent = setup.beats_per_watchdog * (2 if scan.faults or scan.shared else 1)
    return (ours.count - read) % setup.heartbeat_wrap < min(ours.beats, recent) or (
        read == ours.found and ours.beats <= recent
    )


def _last(setup: Setup, own: Heartbeat, scan: Scan) -> Heartbeat:
    return scan.shared if scan.shared and is_live(setup, scan.shared, scan.now) else own
