"""Ask the DCS for the loop, prove to it that the gateway lives, and give the loop back."""

from enum import StrEnum

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import WRITING_MODES, Event, EventKind, Mode, Phase, Scan, Values, Writes, Written
from plantgate.core.sensing.readings import Survey, is_unread, number
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Following, Handshake, Heartbeat

HEARTBEAT_WRAP = 32768
_FLAG = (None, 0, 1)
IDLE, ENGAGING, ENGAGED, RELEASING, RELEASED = Phase


class Trigger(StrEnum):
    REQUEST = "the mode allows writing, and nothing is wrong"
    TAKE = "the mode allows writing, and nothing is wrong, in a loop with no handshake"
    UNSENT = "the request was never sent"
    GRANT = "the DCS sets `in_control`"
    HAND_BACK = "the mode no longer allows writing"
    DROP = "the mode no longer allows writing, in a loop with no handshake"
    HEARD = "the DCS accepts the cleared `request`"
    GONE = "the DCS has let go, or the loop may be somebody else's"


# A trigger that is not listed for a phase is a fault in plantgate, and raises.
TRANSITIONS = {
    IDLE: {Trigger.REQUEST: ENGAGING, Trigger.TAKE: ENGAGED},
    ENGAGING: {Trigger.GRANT: ENGAGED, Trigger.UNSENT: IDLE, Trigger.HAND_BACK: RELEASING},
    ENGAGED: {Trigger.HAND_BACK: RELEASING, Trigger.DROP: IDLE},
    RELEASING: {Trigger.HEARD: RELEASED, Trigger.GONE: IDLE},
    RELEASED: {Trigger.GONE: IDLE},
}
_EVENTS = {
    Trigger.GRANT: EventKind.ENGAGE,
    Trigger.TAKE: EventKind.ENGAGE,
    Trigger.HAND_BACK: EventKind.HAND_BACK,
    Trigger.DROP: EventKind.HAND_BACK,
}
_CLAIMED = (ENGAGING, ENGAGED)


def settle(handshake: Handshake, scan: Scan) -> Handshake:
    """Take in what became of the last scan's writes."""
    if not (sent := handshake.sent):
        return handshake
    if scan.written in (Written.OK, Written.UNCOMMITTED) and sent.heartbeat is not None:
        handshake = handshake.but(heartbeat=handshake.heartbeat.but(landed_at=handshake.heartbeat.at))
    if scan.written is Written.OK and sent.setpoints:
        return handshake.but(following=Following(sent.setpoints, handshake.following.differs_since))
    if scan.written is Written.UNKNOWN and sent.setpoints:
        return handshake.but(following=handshake.following.but(unknown=sent.setpoints))
    if scan.written is Written.OK and sent.request is False:
        return _go(handshake, Trigger.HEARD)
    if scan.written in (Written.WITHHELD, Written.LATE) and sent.request:
        return _go(handshake, Trigger.UNSENT)
    return handshake


def examine(setup: Setup, handshake: Handshake, mode: Mode, scan: Scan) -> list[Finding]:
    """What is wrong with the DCS's side."""
    found: list[Finding] = []
    if not setup.spec.handshake:
        return found
    phase, timeout_s = handshake.phase, setup.engage_timeout_s
    in_control, heartbeat = number("in_control", scan.in_control, found), number("the heartbeat", scan.heartbeat, found)
    if scan.request not in _FLAG or in_control not in _FLAG:
        flags = {"request": scan.request, "in_control": in_control}
        odd = [f"{name} reads {value:g}" for name, value in flags.items() if value not in _FLAG]
        found.append(Finding(Condition.NOT_A_FLAG, ", ".join(odd)))
    elif phase in _CLAIMED and heartbeat is not None and not _is_ours(setup, handshake.heartbeat, scan):
        found.append(Finding(Condition.OTHER_WRITER, f"the heartbeat reads {heartbeat:g}, not this gateway's count"))
    elif phase is ENGAGED and in_control == 0:
        found.append(Finding(Condition.CONTROL_LOST))
    elif phase is IDLE and in_control and mode in WRITING_MODES:
        found.append(Finding(Condition.OTHER_WRITER, "in_control was already true"))
    elif phase is ENGAGING and not in_control and scan.now - handshake.requested_at >= timeout_s:
        found.append(Finding(Condition.ENGAGE_TIMEOUT, f"no grant within {timeout_s:g} s"))
    return found


def advance(setup: Setup, handshake: Handshake, authority: Authority, survey: Survey, scan: Scan) -> Handshake:
    """Take the next step towards having the loop, or keep it. A lowering counts even if a raise came after it."""
    if authority.events and any(e.kind is EventKind.MODE and e.subject not in WRITING_MODES for e in authority.events):
        handshake = _hand_back(setup, handshake)
    if not authority.wants_the_loop:
        return _hand_back(setup, handshake)
    if handshake.phase is IDLE and not setup.spec.handshake and not survey.fault:
        handshake = _go(handshake.but(requested_at=scan.now), Trigger.TAKE)
    elif handshake.phase is IDLE and not (survey.hold or scan.in_control):
        first = Heartbeat(scan.nonce, found=scan.heartbeat, landed_at=scan.now)
        handshake = _go(handshake.but(requested_at=scan.now, heartbeat=first), Trigger.REQUEST)
    elif handshake.phase is ENGAGING and scan.in_control == 1:  # even on a bad scan, or a takeover next would go unseen
        handshake = _go(handshake, Trigger.GRANT)
    if not (setup.spec.handshake and handshake.phase in _CLAIMED) or is_unread(scan):
        return handshake
    last = handshake.heartbeat
    count, beats = (last.count + 1) % HEARTBEAT_WRAP, min(last.beats + 1, HEARTBEAT_WRAP)
    return handshake.but(heartbeat=last.but(count=count, beats=beats, at=scan.now))


def send(setup: Setup, handshake: Handshake, mode: Mode, setpoints: Values | None, scan: Scan) -> Handshake:
    """Every write that a scan makes is chosen here, and stands in the result's `sent`."""
    if mode not in WRITING_MODES:
        handshake = _hand_back(setup, handshake)
    beat, writes = handshake.heartbeat, None
    if handshake.phase in _CLAIMED and setup.spec.handshake:
        writes = None if is_unread(scan) else Writes(beat.count, setpoints, request=True if beat.beats == 1 else None)
    elif handshake.phase is ENGAGED and setpoints:
        writes = Writes(setpoints=setpoints)
    elif handshake.phase is RELEASING and _may_release(setup, beat, scan):
        writes = Writes(request=False)
    elif _is_gone(setup, handshake, scan):
        handshake = _go(handshake, Trigger.GONE)
    return handshake if writes is handshake.sent else handshake.but(sent=writes)


def is_live(setup: Setup, heartbeat: Heartbeat, now: float) -> bool:
    """Whether the DCS's watchdog can still be running on the gateway's last beat."""
    return now - heartbeat.at <= setup.watchdog_s


def _go(handshake: Handshake, trigger: Trigger) -> Handshake:
    events = (*handshake.events, Event(_EVENTS[trigger])) if trigger in _EVENTS else handshake.events
    return handshake.but(phase=TRANSITIONS[handshake.phase][trigger], events=events)


def _hand_back(setup: Setup, handshake: Handshake) -> Handshake:
    if handshake.phase not in _CLAIMED:
        return handshake
    forgetting = handshake.but(following=Following(), interruption=None, interrupted_at=())
    return _go(forgetting, Trigger.HAND_BACK if setup.spec.handshake else Trigger.DROP)


def _may_release(setup: Setup, heartbeat: Heartbeat, scan: Scan) -> bool:
    """Never once the loop may have become somebody else's, or over a value that somebody has put in `request`."""
    ours = is_live(setup, heartbeat, scan.now) or (scan.in_control == 1 and _is_ours(setup, heartbeat, scan))
    return ours and scan.request in _FLAG


def _is_gone(setup: Setup, handshake: Handshake, scan: Scan) -> bool:
    if handshake.phase is RELEASED:
        return scan.in_control == 0 or not is_live(setup, handshake.heartbeat, scan.now)
    # While `in_control` cannot be read, a hand-back may yet be owed.
    return handshake.phase is RELEASING and (scan.request not in _FLAG or not isinstance(scan.in_control, str))


def _is_ours(setup: Setup, ours: Heartbeat, scan: Scan) -> bool:
    """A server may show a write some scans late, so any recent count will do, and at first the value found."""
    # Around a fault there are scans out of turn, and each of them adds a beat.
    read, recent = scan.heartbeat, setup.beats_per_watchdog * (2 if scan.faults else 1)
    if read is None or isinstance(read, str):
        return False
    return (ours.count - read) % HEARTBEAT_WRAP < min(ours.beats, recent) or (
        read == ours.found and ours.beats <= recent
    )
