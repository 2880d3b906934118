"""What people ask of a loop, and why it may be refused.

A raise needs a scan with nothing wrong and no trip latched. A lowering is never refused. A command is void if a later
one in the same scan takes away the authority that it needs.
"""

from collections.abc import Iterable

from plantgate.core.authority import handshake, modes, recommendations
from plantgate.core.authority.consequences import Attempt, judge
from plantgate.core.conditions import Condition, Finding
from plantgate.core.experiments import life
from plantgate.core.records import (
    WRITING_MODES,
    Acknowledge,
    AnyCommand,
    Approve,
    EndExperiment,
    Ending,
    Event,
    EventKind,
    Mode,
    Phase,
    Reject,
    Resume,
    Scan,
    SetMode,
    SettingsChanged,
    StartExperiment,
    Stop,
)
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority

NOTHING_TO_RESUME = "There is nothing to resume: no trip or restart has taken this loop out of its mode."
CHANGED = "The loop has changed since you saw it. Look at it again."
_VOID = "A later command lowered the mode first."


def lowers(commands: Iterable[AnyCommand], mode: Mode) -> bool:
    """Whether any of the commands would take a loop out of `mode`, downwards."""
    causes = (modes.STOP if isinstance(c, Stop) else c.mode for c in commands if isinstance(c, Stop | SetMode))
    return any(modes.TRANSITIONS[mode].get(cause, mode).below(mode) for cause in causes)


def obey(
    setup: Setup, authority: Authority, phase: Phase, survey: Survey, scan: Scan
) -> tuple[Authority, tuple[str, ...]]:
    """Also gives, for each command, why it was refused: empty text if it was carried out."""
    refusals: tuple[str, ...] = ()
    barred = handshake.obstacle(setup, phase, scan) if scan.commands else None
    for place, command in enumerate(scan.commands):
        later = scan.commands[place + 1 :]
        match command:
            case SetMode():
                result = _set_mode(authority, command, later, survey, barred)
            case Resume():
                result = _resume(authority, command, later, survey, barred)
            case Stop():
                stopped = authority.after(Event(EventKind.STOP, "", command.reason, command.who))
                result = modes.change(stopped, modes.STOP, command.reason or "Stop all.", command.who)
            case Acknowledge():
                result = _acknowledge(authority, command, survey)
            case Approve() if lowers(later, Mode.ADVISORY):
                result = _VOID
            case Approve() if any(isinstance(each, StartExperiment) for each in later):
                result = "A trial or step test was asked for at the same moment."
            case Approve() | Reject():
                result = recommendations.answer(setup, authority, command, survey)
            case StartExperiment():
                result = _start(setup, authority, command, later, survey, barred, scan)
            case EndExperiment() if authority.experiment and command.kind in ("", authority.experiment.plan.kind):
                result = life.end(authority, Ending.CANCELLED, "It was ended early.", command.who)
            case EndExperiment():
                result = life.NONE_RUNS
            case SettingsChanged():
                result = _outdate(authority, Ending.RELOAD, "The site file changed.", command.who)
            case _:
                fresh = judge(setup, authority, Attempt.DECISION, None)
                result = _outdate(fresh, Ending.POLICY, "The policy changed.", command.who)
        if isinstance(result, str):
            refused = Event(EventKind.REFUSE, str(command.__struct_config__.tag), result, command.who)
            authority, refusals = authority.after(refused), (*refusals, result)
        else:
            authority, refusals = result, (*refusals, "")
    return authority, refusals


def _set_mode(
    authority: Authority, command: SetMode, later: Iterable[AnyCommand], survey: Survey, barred: Finding | None
) -> Authority | str:
    if authority.mode.below(command.mode):
        if lowers(later, command.mode):
            return _VOID
        if command.expected_revision not in (None, authority.revision):
            return CHANGED
        if command.mode in WRITING_MODES and authority.trip:
            return f"The loop has tripped. {authority.trip.message} Acknowledge the trip first."
        obstacle = survey.fault or barred
        if command.mode in WRITING_MODES and obstacle:
            return f"{obstacle.message} {obstacle.remedy}"
    return modes.change(authority, command.mode, command.reason, command.who)


def _start(
    setup: Setup,
    authority: Authority,
    command: StartExperiment,
    later: Iterable[AnyCommand],
    survey: Survey,
    barred: Finding | None,
    scan: Scan,
) -> Authority | str:
    if refusal := life.obstacle(setup, authority, command, survey):
        return refusal
    if command.expected_revision not in (None, authority.revision):
        return CHANGED
    asked = SetMode(command.who, command.plan.mode_from(authority.mode), f"For a {command.plan.name}.")
    ready = _set_mode(authority, asked, later, survey, barred)
    return ready if isinstance(ready, str) else life.start(setup, ready, command, authority.mode, survey, scan)


def _outdate(authority: Authority, ending: Ending, reason: str, who: str) -> Authority:
    """What was offered or begun under other settings does not hold under these."""
    changed = recommendations.withdraw(authority.but(revision=authority.revision + 1), reason)
    return life.end(changed, ending, reason, who)


def _resume(
    authority: Authority, command: Resume, later: Iterable[AnyCommand], survey: Survey, barred: Finding | None
) -> Authority | str:
    if command.expected_revision != authority.revision:
        return CHANGED
    if not (mode := authority.resume_mode):
        return NOTHING_TO_RESUME
    cleared = _acknowledge(authority, Acknowledge(command.who), survey) if authority.trip else authority
    if isinstance(cleared, str):
        return cleared
    return _set_mode(cleared, SetMode(command.who, mode, command.reason or "Resumed."), later, survey, barred)


def _acknowledge(authority: Authority, command: Acknowledge, survey: Survey) -> Authority | str:
    if not (trip := authority.trip):
        return "There is no trip to acknowledge."
    if any(event.kind is EventKind.TRIP for event in authority.events):
        return f"The loop has only just tripped. {trip.message}"
    if unrecorded := next((fault for fault in survey.faults if fault.condition is Condition.JOURNAL_FAILED), None):
        return f"{unrecorded.message} {unrecorded.remedy}"
    event = Event(EventKind.ACKNOWLEDGE, trip.condition, who=command.who)
    return authority.after(event, trip=None, revision=authority.revision + 1)
