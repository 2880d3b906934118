"""Every change of mode. Only a person's command raises one, and anything may lower it."""

from enum import StrEnum

from plantgate.core.authority.recommendations import withdraw
from plantgate.core.records import WRITING_MODES, Ending, Event, EventKind, Mode
from plantgate.core.state import Authority

OFF, SHADOW, ADVISORY, AUTO = Mode


class Lowering(StrEnum):
    STOP = "stop"
    TRIP = "trip"


STOP, TRIP = Lowering

# From each mode, where a person's request for a mode, a stop or a trip leads. What is not listed changes nothing.
TRANSITIONS: dict[Mode, dict[Mode | Lowering, Mode]] = {
    OFF: {SHADOW: SHADOW, ADVISORY: ADVISORY, AUTO: AUTO},
    SHADOW: {OFF: OFF, ADVISORY: ADVISORY, AUTO: AUTO},
    ADVISORY: {OFF: OFF, SHADOW: SHADOW, AUTO: AUTO, STOP: SHADOW, TRIP: SHADOW},
    AUTO: {OFF: OFF, SHADOW: SHADOW, ADVISORY: ADVISORY, STOP: SHADOW, TRIP: SHADOW},
}


def change(authority: Authority, cause: Mode | Lowering, reason: str, who: str = "") -> Authority:
    """The revision moves on even if the mode stays, and so voids a raise that was prepared before."""
    mode = TRANSITIONS[authority.mode].get(cause)
    unasked = isinstance(cause, Lowering) and not who  # a trip, or the gateway's own stop
    lost = authority.lasting_mode if authority.lasting_mode in WRITING_MODES else None
    resume_mode = (lost if mode else authority.resume_mode) if unasked else None
    authority = authority.but(revision=authority.revision + 1, resume_mode=resume_mode)
    if (experiment := authority.experiment) and (mode or isinstance(cause, Lowering)):
        if mode is ADVISORY and experiment.rests:  # a lowering must not take the loop from the DCS
            mode, reason = SHADOW, "The DCS had the loop when the trial ended, and keeps it."
        if isinstance(cause, Lowering):
            authority = authority.ended(Ending(cause), authority.trip.message if authority.trip else reason, who)
        else:
            authority = authority.ended(Ending.MODE, f"The mode was changed to {mode}.", who)
    if not mode:
        return authority
    entered = authority.after(
        Event(EventKind.MODE, mode, reason, who),
        mode=mode,
        unanswered_since=None,
        failures=(authority.failures[0], 0, 0),
    )
    return withdraw(entered, f"The mode changed to {mode}.")
