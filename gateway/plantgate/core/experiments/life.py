"""How an experiment starts, goes on and ends, whatever its kind.

A restart ends one too, since nothing keeps it. `modes.change` ends it on a trip, a stop or another mode.
"""

from plantgate.core.authority import modes
from plantgate.core.authority.recommendations import withdraw
from plantgate.core.experiments import step_test, trial
from plantgate.core.records import Ending, Event, EventKind, Mode, Phase, Scan, StartExperiment, StepTestPlan
from plantgate.core.sensing.readings import Survey
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, RunningStepTest

NONE_RUNS = "No trial or step test is running on this loop."


def obstacle(setup: Setup, authority: Authority, command: StartExperiment, survey: Survey) -> str:
    """Why it cannot start, apart from what stands in the way of its mode. Or empty text."""
    if running := authority.experiment:
        return f"A {running.plan.name} is already running on this loop. End it first."
    if isinstance(command.plan, StepTestPlan):
        return step_test.obstacle(setup, command.plan, authority.mode, survey)
    return trial.obstacle(setup, command.plan)


def start(
    setup: Setup, authority: Authority, command: StartExperiment, came_from: Mode, survey: Survey, scan: Scan
) -> Authority:
    """The loop is in the experiment's mode by now."""
    plan = command.plan
    text = step_test.describe(setup, plan) if isinstance(plan, StepTestPlan) else trial.describe(plan)
    started = withdraw(authority, f"A {plan.name} has begun.").after(
        Event(EventKind.EXPERIMENT, plan.kind, text, command.who)
    )
    if isinstance(plan, StepTestPlan):
        return started.but(
            experiment=RunningStepTest(command.who, came_from, scan.now, plan, survey.inputs, survey.setpoints)
        )
    return trial.begin(started, plan, command.who, came_from, scan)


def advance(setup: Setup, authority: Authority, phase: Phase, survey: Survey, scan: Scan) -> Authority:
    """On every scan, after its commands."""
    if not (running := authority.experiment):
        return authority
    if isinstance(running, RunningStepTest):
        result = step_test.ending(setup, running, survey, scan.now) or authority
    else:
        result = trial.advance(setup, authority, running, phase, survey, scan)
    return result if isinstance(result, Authority) else end(authority, *result)


def end(authority: Authority, ending: Ending, reason: str, who: str = "") -> Authority:
    """The loop goes back to the mode that it was started from. Cut short, it never takes the loop from the DCS."""
    if not (running := authority.experiment):
        return authority
    mode = Mode.SHADOW if running.rests and ending is not Ending.FINISHED else running.came_from
    over = f"The {running.plan.name} has ended."
    return modes.change(withdraw(authority, over).ended(ending, reason, who), mode, over, who)
