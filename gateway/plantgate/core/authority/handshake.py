"""Ask the DCS for the loop, keep it, and give it back.

The site file lists the writes that engage and release. Engaging makes one of them a scan, each behind a fresh copy of
the working setpoints, so that the DCS can act between two. A hand-back makes all of its own in one scan.
"""

from enum import StrEnum

from msgspec.structs import replace

from plantgate.config.handshake import HandshakeSpec, Watchdog
from plantgate.core.authority import grant, watchdog
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import WRITING_MODES, Event, EventKind, Phase, Scan, Values, Writes, Written
from plantgate.core.sensing.readings import Survey, is_unread, number
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Following, Handshake

PULSE_S = 0.2  # at least: a controller must see it in one of its cycles
IDLE, ENGAGING, ENGAGED, RELEASING, RELEASED = Phase


class Trigger(StrEnum):
    REQUEST = "the gateway wants the loop, and nothing is wrong"
    TAKE = "the gateway wants the loop, and nothing is wrong, in a loop with no handshake"
    UNSENT = "the first write of `engage` was never sent"
    GRANT = "`engage` is written, and `in_control` holds"
    HAND_BACK = "the gateway no longer wants the loop"
    DROP = "the gateway no longer wants the loop, in a loop with no handshake"
    HEARD = "the DCS accepts the writes of `release`"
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
CLAIMED = (ENGAGING, ENGAGED)
_LANDED = (Written.OK, Written.UNCOMMITTED)
_STEP_UNSENT = (Written.WITHHELD, Written.LATE, Written.UNCOMMITTED)
_READS_HEARTBEAT = (Watchdog.COUNTER, Watchdog.TOGGLE, Watchdog.ECHO)


def settle(handshake: Handshake, scan: Scan) -> Handshake:
    """Take in what became of the last scan's writes."""
    if not (sent := handshake.sent):
        return handshake
    if scan.written in _LANDED and sent.beats:
        handshake = handshake.but(heartbeat=replace(handshake.heartbeat, landed_at=handshake.heartbeat.at))
    if sent.resets and scan.written in (*_LANDED, Written.REFUSED):
        standing = [place for place in handshake.pulses if place not in sent.resets or place in sent.steps]
        handshake = handshake.but(pulses=tuple(standing))
    if sent.request and scan.written in _STEP_UNSENT:
        handshake = handshake.but(steps=handshake.steps - 1)
        return handshake if handshake.steps else _go(handshake, Trigger.UNSENT)
    if scan.written is Written.OK and sent.setpoints:
        return handshake.but(following=Following(sent.setpoints, handshake.following.differs_since))
    if scan.written is Written.UNKNOWN and sent.setpoints:
        return handshake.but(following=handshake.following.but(unknown=sent.setpoints))
    if scan.written is Written.OK and sent.request is False:
        return _go(handshake, Trigger.HEARD)
    return handshake


def examine(setup: Setup, handshake: Handshake, authority: Authority, scan: Scan) -> list[Finding]:
    """What is wrong with the DCS's side."""
    if not (spec := setup.spec.handshake):
        return []
    found, phase, granted = grant.unusable(spec, scan), handshake.phase, grant.is_granted(spec, scan.in_control)
    if found and found[-1].condition is Condition.NOT_A_FLAG:
        return found
    beat = number("the heartbeat", scan.heartbeat, found) if setup.watchdog in _READS_HEARTBEAT else None
    # A loop in shadow runs with the permit off, so that is no fault until it matters.
    if spec.permit and _minds_the_permit(authority) and (off := grant.permit_off(spec, scan)):
        found.append(off)
    elif phase in CLAIMED and beat is not None and not watchdog.may_be_ours(setup, handshake.heartbeat, scan):
        found.append(Finding(Condition.OTHER_WRITER, f"the heartbeat reads {beat:g}, not this gateway's count"))
    elif phase is ENGAGED and granted is False:
        found.append(Finding(Condition.CONTROL_LOST, grant.why_not(spec, scan)))
    elif phase is IDLE and granted and authority.mode in WRITING_MODES and spec.engage:
        found.append(Finding(Condition.OTHER_WRITER, "in_control was already true"))
    elif is_left_in_remote(setup, phase, authority, scan):
        found.append(Finding(Condition.LEFT_IN_REMOTE))
    elif phase is ENGAGING and _is_overdue(setup, spec, handshake, scan):
        detail = f"no grant within {setup.engage_timeout_s:g} s", grant.why_not(spec, scan) if granted is False else ""
        found.append(Finding(Condition.ENGAGE_TIMEOUT, ". ".join(filter(None, detail))))
    return found


def is_left_in_remote(setup: Setup, phase: Phase, authority: Authority, scan: Scan) -> bool:
    """With no watchdog, the DCS goes on following a remote setpoint that nobody writes."""
    if setup.watchdog or phase is not IDLE or authority.wants_the_loop or not (spec := setup.spec.handshake):
        return False
    return bool(grant.is_granted(spec, scan.in_control))


def obstacle(setup: Setup, phase: Phase, scan: Scan) -> Finding | None:
    """Why the loop cannot be asked for now, although nothing is wrong with it as it is."""
    if not (spec := setup.spec.handshake):
        return None
    if phase is IDLE and spec.engage and grant.is_granted(spec, scan.in_control):
        return Finding(
            Condition.OTHER_WRITER if setup.watchdog else Condition.LEFT_IN_REMOTE, "in_control is already true"
        )
    return grant.permit_off(spec, scan)


def advance(setup: Setup, handshake: Handshake, authority: Authority, survey: Survey, scan: Scan) -> Handshake:
    """Take the next step towards having the loop, or keep it. A lowering counts even if a raise came after it."""
    if authority.events and any(e.kind is EventKind.MODE and e.subject not in WRITING_MODES for e in authority.events):
        handshake = _hand_back(setup, handshake)
    if not authority.wants_the_loop:
        return _hand_back(setup, handshake)
    if not (spec := setup.spec.handshake):
        taking = handshake.phase is IDLE and not survey.fault
        return _go(handshake.but(requested_at=scan.now), Trigger.TAKE) if taking else handshake
    if handshake.phase is IDLE and not (survey.hold or obstacle(setup, IDLE, scan)):
        # A pulse that a crash left standing would make no edge, so each is ended first.
        begun = Handshake(IDLE, scan.now, watchdog.first(scan), events=handshake.events, pulses=spec.pulses)
        handshake = _go(begun.but(stepped_at=scan.now - 2 * PULSE_S), Trigger.REQUEST)
    elif handshake.phase is ENGAGING and _is_given(spec, handshake, scan):
        # Even on a bad scan, or a takeover next would go unseen.
        handshake = _go(handshake.but(modes=scan.modes), Trigger.GRANT)
    if handshake.phase not in CLAIMED or is_unread(scan):
        return handshake
    return handshake.but(heartbeat=watchdog.step(setup, handshake.heartbeat, scan))


def send(setup: Setup, handshake: Handshake, authority: Authority, setpoints: Values | None, scan: Scan) -> Handshake:
    """Every write that a scan makes is chosen here, and stands in the result's `sent`."""
    if not authority.wants_the_loop:
        handshake = _hand_back(setup, handshake)
    if not (spec := setup.spec.handshake):
        writes = Writes(setpoints=setpoints) if setpoints and handshake.phase is ENGAGED else None
    elif handshake.phase in CLAIMED:
        writes = None if is_unread(scan) else _while_claimed(setup, spec, handshake, setpoints, scan)
    elif handshake.phase is RELEASING and (steps := _releasable(setup, spec, handshake, scan)):
        writes = Writes(request=False, steps=steps, resets=handshake.pulses)
    else:
        resets = () if is_unread(scan) else _pulses_to_end(handshake, scan)
        writes = Writes(resets=resets) if resets else None
        if handshake.phase is not IDLE and _is_gone(setup, spec, handshake, scan):
            handshake = _go(handshake, Trigger.GONE)
    if spec and writes and writes.steps:
        handshake = _after_steps(spec, handshake, writes, scan.now)
    return handshake if writes is handshake.sent else handshake.but(sent=writes)


def hand_back_now(setup: Setup, handshake: Handshake, scan: Scan) -> Writes | None:
    """For a gateway that can no longer decide."""
    return send(setup, handshake, Authority(), None, scan).sent


def _minds_the_permit(authority: Authority) -> bool:
    tripped_by_it = authority.trip is not None and authority.trip.condition is Condition.PERMIT_OFF
    return authority.mode in WRITING_MODES or tripped_by_it


def _is_given(spec: HandshakeSpec, handshake: Handshake, scan: Scan) -> bool:
    """Where the operator switches the mode, the gateway's part is to have copied the working setpoints."""
    asked = handshake.steps == len(spec.engage) if spec.engage else handshake.following.expected is not None
    return asked and bool(grant.is_granted(spec, scan.in_control))


def _is_overdue(setup: Setup, spec: HandshakeSpec, handshake: Handshake, scan: Scan) -> bool:
    waited_s = scan.now - max(handshake.stepped_at, handshake.requested_at)
    return waited_s >= setup.engage_timeout_s and not _is_given(spec, handshake, scan)


def _while_claimed(
    setup: Setup, spec: HandshakeSpec, handshake: Handshake, setpoints: Values | None, scan: Scan
) -> Writes | None:
    beat, refresh = watchdog.signal(setup, handshake.heartbeat, handshake.following, scan)
    refresh = (setpoints or refresh) if setup.watchdog is Watchdog.REFRESH else None
    if handshake.phase is ENGAGING and setpoints and not handshake.pulses and handshake.steps < len(spec.engage):
        return Writes(beat, setpoints, True, (handshake.steps,), refresh=refresh)
    resets = _pulses_to_end(handshake, scan)
    nothing = beat is None and not (setpoints or refresh or resets)
    return None if nothing else Writes(beat, setpoints, resets=resets, refresh=refresh)


def _pulses_to_end(handshake: Handshake, scan: Scan) -> tuple[int, ...]:
    return handshake.pulses if scan.now - handshake.stepped_at >= PULSE_S else ()


def _after_steps(spec: HandshakeSpec, handshake: Handshake, writes: Writes, now: float) -> Handshake:
    """A step counts as made unless the next scan learns that it was never sent."""
    pulses = tuple([place for place in spec.pulses if place in handshake.pulses or place in writes.steps])
    return handshake.but(steps=handshake.steps + bool(writes.request), stepped_at=now, pulses=pulses)


def _go(handshake: Handshake, trigger: Trigger) -> Handshake:
    events = (*handshake.events, Event(_EVENTS[trigger])) if trigger in _EVENTS else handshake.events
    return handshake.but(phase=TRANSITIONS[handshake.phase][trigger], events=events)


def _hand_back(setup: Setup, handshake: Handshake) -> Handshake:
    if handshake.phase not in CLAIMED:
        return handshake
    forgetting = handshake.but(following=Following(), interruption=None, interrupted_at=())
    return _go(forgetting, Trigger.HAND_BACK if setup.spec.handshake else Trigger.DROP)


def _releasable(setup: Setup, spec: HandshakeSpec, handshake: Handshake, scan: Scan) -> tuple[int, ...]:
    """Nothing once the loop may have become somebody else's."""
    scan = grant.as_now_known(spec, scan)
    ours = watchdog.is_live(setup, handshake.heartbeat, scan.now) or (
        grant.is_granted(spec, scan.in_control) and watchdog.may_be_ours(setup, handshake.heartbeat, scan)
    )
    return grant.still_ours(spec, handshake, scan) if ours or not setup.watchdog else ()


def _is_gone(setup: Setup, spec: HandshakeSpec, handshake: Handshake, scan: Scan) -> bool:
    granted = grant.is_granted(spec, grant.as_now_known(spec, scan).in_control)
    live = watchdog.is_live(setup, handshake.heartbeat, scan.now)
    if handshake.phase is RELEASED:  # a DCS that waits for no heartbeat of this loop's gets as long to act
        waits = (scan.shared or not setup.watchdog) and scan.now - handshake.stepped_at <= setup.watchdog_s
        return granted is False or not (live or waits)
    if granted is None or (granted and not setup.watchdog and spec.release):
        return False  # a hand-back may yet be owed
    # A grant may still be on its way, and must then be handed back.
    return not live or (not granted and (handshake.modes is not None or not handshake.steps))
