"""Ask the DCS for the loop, prove to it that the gateway lives, confirm what was written, and give the loop back.

    IDLE --authority--> ENGAGING --in_control--> ENGAGED
      ^                     |                       |
      +---- RELEASING <-----+---- no authority -----+

With `handshake = "none"` a loop goes straight between IDLE and ENGAGED.
"""

from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits.outputs import stay
from plantgate.core.records import WRITING_MODES, EventKind, Phase, Verdict, Written
from plantgate.core.sensing.readings import number
from plantgate.core.turn import Turn

HEARTBEAT_WRAP = 32768
_FLAG = (None, 0, 1)


def settle(turn: Turn) -> None:
    """Take in what became of the last scan's writes."""
    state, scan = turn.state, turn.scan
    sent, state.sent = state.sent, None
    if sent is None:
        return
    if sent.setpoints and scan.written is not Written.WITHHELD:
        state.lost_moves = 0 if scan.written is Written.OK else state.lost_moves + 1
    if scan.written is Written.OK:
        state.expected = sent.setpoints or state.expected
        state.released = sent.request is False
    elif scan.written in (Written.WITHHELD, Written.LATE):
        if sent.request:
            state.phase = Phase.IDLE  # the DCS never heard of it
        if scan.written is Written.LATE:
            turn.find(Condition.SCAN_LATE, scan.write_detail)
    elif scan.written is not Written.UNCOMMITTED:
        refused = scan.written is Written.REFUSED
        turn.find(Condition.WRITE_REFUSED if refused else Condition.WRITE_UNKNOWN, scan.write_detail)


def watch(turn: Turn) -> None:
    """Find what is wrong with the DCS's side of the handshake, and with the read-back."""
    state, scan, timeout_s = turn.state, turn.scan, turn.setup.engage_timeout_s
    if turn.setup.spec.handshake:
        in_control = number(turn, "in_control", scan.in_control)
        heartbeat = number(turn, "the heartbeat", scan.heartbeat)
        if odd := [(n, v) for n, v in (("request", scan.request), ("in_control", in_control)) if v not in _FLAG]:
            turn.find(Condition.NOT_A_FLAG, ", ".join(f"{name} reads {value:g}" for name, value in odd))
        elif state.phase in (Phase.ENGAGING, Phase.ENGAGED) and heartbeat is not None and not _heartbeat_is_ours(turn):
            turn.find(Condition.OTHER_WRITER, f"the heartbeat reads {heartbeat:g}, not this gateway's count")
        elif state.phase is Phase.ENGAGED and in_control == 0:
            turn.find(Condition.CONTROL_LOST)
        elif state.phase is Phase.IDLE and in_control and state.mode in WRITING_MODES:
            turn.find(Condition.OTHER_WRITER, "in_control was already true")
        elif state.phase is Phase.ENGAGING and not in_control and scan.now - state.requested_at >= timeout_s:
            turn.find(Condition.ENGAGE_TIMEOUT, f"no grant within {timeout_s:g} s")
    if state.phase is Phase.ENGAGED and state.expected:
        _confirm(turn, state.expected)
    elif state.phase is not Phase.ENGAGED and not turn.findings:
        for output, at in zip(turn.setup.outputs, turn.positions, strict=True):
            if stay(output, at) is None:
                turn.find(Condition.NO_ALLOWED_VALUE, f"the node of {output.name} cannot hold {at.readback:g}")


def advance(turn: Turn) -> None:
    """With authority: take the next step towards having the loop, or keep it."""
    state, scan = turn.state, turn.scan
    if state.phase is Phase.IDLE and not turn.findings:
        state.requested_at = scan.now
        if not turn.setup.spec.handshake:
            _engaged(turn)
        elif not (scan.in_control or turn.wait):
            _track(turn)
            state.phase, state.released = Phase.ENGAGING, False
            state.heartbeat, state.beats, state.found_heartbeat = scan.nonce, 0, scan.heartbeat
            turn.writes.request = True
    elif state.phase is Phase.ENGAGING and not turn.findings:
        if scan.in_control:
            _engaged(turn)
        elif not turn.wait:
            _track(turn)
    if turn.setup.spec.handshake and state.phase in (Phase.ENGAGING, Phase.ENGAGED):
        turn.writes.heartbeat = state.heartbeat = (state.heartbeat + 1) % HEARTBEAT_WRAP
        state.beats, state.beat_at = min(state.beats + 1, HEARTBEAT_WRAP), scan.now


def hand_back(turn: Turn) -> None:
    state = turn.state
    turn.writes.heartbeat = turn.writes.setpoints = turn.writes.request = None
    if state.phase in (Phase.ENGAGING, Phase.ENGAGED):
        state.phase = Phase.RELEASING if turn.setup.spec.handshake else Phase.IDLE
        state.released, state.expected, state.differs_since = False, None, None
        turn.note(EventKind.HAND_BACK)


def release(turn: Turn) -> None:
    """Clear `request` until the DCS has heard, but never once the loop may have become somebody else's."""
    state, scan = turn.state, turn.scan
    claim_lapsed = scan.now - state.beat_at > turn.setup.watchdog_s
    if state.released:
        if scan.in_control == 0 or claim_lapsed:
            state.phase = Phase.IDLE
    elif scan.request not in _FLAG:
        state.phase = Phase.IDLE  # somebody has put a value of their own there
    elif not claim_lapsed or (scan.in_control == 1 and _heartbeat_is_ours(turn)):
        turn.writes.request = False
    elif not isinstance(scan.in_control, str):
        state.phase = Phase.IDLE  # the DCS's watchdog has done it


def _engaged(turn: Turn) -> None:
    turn.state.phase, turn.state.steered_at = Phase.ENGAGED, turn.scan.now
    turn.note(EventKind.ENGAGE)


def _track(turn: Turn) -> None:
    """Copy the working setpoints to the remote ones, so that the grant makes no bump."""
    copies = map(stay, turn.setup.outputs, turn.positions)
    turn.decision.verdict = Verdict.TRACK
    turn.decision.values = turn.writes.setpoints = tuple(value for value in copies if value is not None)


def _heartbeat_is_ours(turn: Turn) -> bool:
    """A server may show a write some scans late, so any recent count will do, and at first the value found."""
    state, heartbeat, recent = turn.state, turn.scan.heartbeat, turn.setup.beats_per_watchdog
    if heartbeat is None or isinstance(heartbeat, str):
        return False
    behind = (state.heartbeat - heartbeat) % HEARTBEAT_WRAP
    return behind < min(state.beats, recent) or (heartbeat == state.found_heartbeat and state.beats <= recent)


def _confirm(turn: Turn, expected: tuple[float, ...]) -> None:
    setup, state, now = turn.setup, turn.state, turn.scan.now
    if len(turn.positions) < len(expected):
        return  # an unreadable read-back is a finding already
    for output, at, value in zip(setup.outputs, turn.positions, expected, strict=True):
        if abs(at.readback - value) > output.tolerance:
            if state.differs_since is None:
                state.differs_since = now - setup.scan_s
            detail = f"{output.name} is {at.readback:g} {output.spec.unit}, and {value:g} was written"
            if now - state.differs_since >= setup.readback_wait_s - setup.jitter_s:
                turn.find(Condition.READBACK_DIFFERS, detail)
            else:
                turn.wait = Finding(Condition.READBACK_PENDING, detail)
            return
    state.differs_since = None
