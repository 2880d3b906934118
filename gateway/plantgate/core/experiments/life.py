"""How an experiment starts, goes on and ends, whatever its kind.

A restart ends one too, since nothing keeps it. `modes.change` ends it on a trip, a stop or another mode.
"""

from plantgate.core.authority import modes
from plantgate.core.experiments import trial
from plantgate.core.records import Ending, Event, EventKind, Mode, Phase, Scan, StartExperiment
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority

NONE_RUNS = "No trial or step test is running on this loop."


def obstacle(setup: Setup, authority: Authority, command: StartExperiment) -> str:
    """Why it cannot start, apart from what stands in the way of its mode. Or empty text."""
    if running := authority.experiment:
        return f"A {running.plan.name} is already running on this loop. End it first."
    return trial.obstacle(setup, command.plan)


def start(authority: Authority, command: StartExperiment, came_from: Mode, scan: Scan) -> Authority:
    """The loop is in the experiment's mode by now."""
    plan = command.plan
    started = authority.after(Event(EventKind.EXPERIMENT, plan.kind, trial.describe(plan), command.who))
    return trial.begin(started, plan, command.who, came_from, scan)


def advance(setup: Setup, authority: Authority, phase: Phase, survey: Survey, scan: Scan) -> Authority:
    """On every scan, after its commands."""
    if not (running := authority.experiment):
        return authority
    result = trial.advance(setup, authority, running, phase, survey, scan)
    return result if isinstance(result, Authority) else end(authority, *result)


def end(authority: Authority, ending: Ending, reason: str, who: str = "") -> Authority:
    """The loop goes back to the mode that it was started from. Cut short, it never takes the loop from the DCS."""
    if not (running := authority.experiment):
        return authority
    mode = Mode.SHADOW if running.rests and ending is not Ending.FINISHED else running.came_from
    return modes.change(authority.ended(ending, reason, who), mode, f"The {running.plan.name} has ended.", who)
