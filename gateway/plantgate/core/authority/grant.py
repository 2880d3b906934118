"""What the DCS's tags say of who has the loop, and so how much of a hand-back is still the gateway's to write."""

from msgspec.structs import replace

from plantgate.config.handshake import HandshakeSpec, ModeTag
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Scan, WordReading
from plantgate.core.sensing import words
from plantgate.core.state import Handshake, RunningTrial

_FLAG = (0, 1)
_OUT_OF_DATE = (Condition.PLANT_PAUSED, Condition.PLANT_STALE)
_UNKNOWN = "UncertainLastUsableValue"


def is_granted(spec: HandshakeSpec, in_control: tuple[WordReading, ...]) -> bool | None:
    """None if that cannot be read."""
    granted: bool | None = True
    for test, reading in zip(spec.in_control, in_control, strict=True):
        if isinstance(reading, str):
            granted = None
        elif not words.matches(reading, test.accepted):
            return False
    return granted


def why_not(spec: HandshakeSpec, scan: Scan) -> str:
    """Nothing for a lone flag, which can only be off."""
    if len(spec.in_control) == 1 and spec.in_control[0].is_flag and not spec.in_control[0].message:
        return ""
    tests = zip(spec.in_control, scan.in_control, strict=True)
    return ", and ".join(words.failure(test, read) for test, read in tests if not words.matches(read, test.accepted))


def permit_off(spec: HandshakeSpec, scan: Scan) -> Finding | None:
    if not spec.permit or scan.permit is None or isinstance(scan.permit, str):
        return None
    if words.matches(scan.permit, spec.permit.accepted):
        return None
    return Finding(Condition.PERMIT_OFF, spec.permit.message or "")


def unusable(spec: HandshakeSpec, scan: Scan) -> list[Finding]:
    """Tags that cannot be read, and flags that hold something else, which may be a mode that somebody chose."""
    found: list[Finding] = []
    odd = []
    for test, reading in zip(spec.in_control, scan.in_control, strict=True):
        if words.is_good("in_control", reading, found) and test.is_flag and not words.matches(reading, _FLAG):
            odd.append(f"in_control reads {words.shown(reading)}")
    for tag, reading in zip(spec.mode_tags, scan.modes, strict=True):
        if not tag.is_flag:
            words.is_good(tag.node, reading, found)
        elif not _can_clear(reading):
            odd.insert(0, f"{'request' if spec.request else tag.node} reads {words.shown(reading)}")
    if spec.permit:
        words.is_good("the permit", scan.permit, found)
    return [*found, Finding(Condition.NOT_A_FLAG, ", ".join(odd))] if odd else found


def as_now_known(spec: HandshakeSpec, scan: Scan) -> Scan:
    """A server that has lost its controller goes on showing the mode that was, which an operator may have changed."""
    if not any(fault.condition in _OUT_OF_DATE for fault in scan.faults):
        return scan
    modes = [reading if tag.is_flag else _UNKNOWN for tag, reading in zip(spec.mode_tags, scan.modes, strict=True)]
    return replace(scan, in_control=(_UNKNOWN,) * len(scan.in_control), modes=tuple(modes))


def still_ours(spec: HandshakeSpec, handshake: Handshake, scan: Scan) -> tuple[int, ...]:
    """The places of those writes of `release` that overwrite nothing that an operator has chosen.

    Clearing the gateway's own flag is always safe. While the DCS follows the gateway, so is the rest, unless somebody
    has already asked for another mode. Once it does not, a mode is taken back only if it is as the gateway left it.
    """
    held = dict(zip(spec.mode_tags, scan.modes, strict=True))
    at_grant = dict(zip(spec.mode_tags, handshake.modes or (), strict=False))
    written = {tag: read for tag, read in held.items() if not tag.is_flag and tag.engage_at < handshake.steps}
    if is_granted(spec, scan.in_control):
        rest = not any(_is_chosen(tag, reading, at_grant.get(tag)) for tag, reading in written.items())
        modes = rest
    else:
        rest, modes = False, all(words.matches(reading, (tag.engaged,)) for tag, reading in written.items())
    ours = {
        tag.release_at: _can_clear(reading) if tag.is_flag else modes and tag in written
        for tag, reading in held.items()
    }
    return tuple([len(spec.engage) + place for place in range(len(spec.release)) if ours.get(place, rest)])


def holding(spec: HandshakeSpec, scan: Scan) -> tuple[int, ...]:
    """The places of those tests of `in_control` that hold."""
    tests = enumerate(zip(spec.in_control, scan.in_control, strict=True))
    return tuple([place for place, (test, reading) in tests if words.matches(reading, test.accepted)])


def taken_over(spec: HandshakeSpec, handshake: Handshake, trial: RunningTrial, scan: Scan) -> Finding | None:
    """Whether an operator has changed the mode in the DCS's own turn. To engage again would overrule that."""
    at_grant = dict(zip(spec.mode_tags, handshake.modes or (), strict=False))
    as_found = dict(zip(spec.mode_tags, trial.modes, strict=False))
    changed = [
        (tag.node, reading)
        for tag, reading in zip(spec.mode_tags, scan.modes, strict=True)
        if reading != as_found.get(tag) and _is_chosen(tag, reading, at_grant.get(tag))
    ]
    held = holding(spec, scan)
    changed += [(spec.in_control[at].node, scan.in_control[at]) for at in trial.resting or () if at not in held]
    told = [f"{node} went to {words.shown(read)}" for node, read in changed if not isinstance(read, str)]
    return Finding(Condition.CONTROL_LOST, f"{', and '.join(told)} in the DCS's own turn") if told else None


def _is_chosen(tag: ModeTag, reading: WordReading, at_grant: WordReading | None) -> bool:
    """A command word that the DCS clears by itself had been cleared by the time of the grant."""
    return isinstance(reading, str) or not (reading == at_grant or words.matches(reading, (tag.engaged, tag.released)))


def _can_clear(reading: WordReading) -> bool:
    return isinstance(reading, str) or words.matches(reading, _FLAG)  # a Boolean is not even read
