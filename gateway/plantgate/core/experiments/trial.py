"""A trial: the active policy and a rival take turns, in pairs of periods. Chance decides the order in each."""

from plantgate.core.records import Arm, Ending, Event, EventKind, Mode, Scan, TrialPlan
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, RunningTrial


def obstacle(setup: Setup, plan: TrialPlan) -> str:
    if plan.rival is Arm.DCS and not setup.spec.handshake:
        return "This loop has no handshake, so the DCS cannot be given its turn. Try it against another policy."
    return ""


def describe(plan: TrialPlan) -> str:
    against = "the DCS's own control" if plan.rival is Arm.DCS else plan.against
    return f"Against {against}, in {plan.periods} periods of {plan.period_s:g} s."


def policy_steers(period: int, steered_before: bool, nonce: int) -> bool:
    """Whether a period, counted from 0, is the active policy's."""
    return not steered_before if period % 2 else nonce % 2 == 1


def begin(authority: Authority, plan: TrialPlan, who: str, came_from: Mode, scan: Scan) -> Authority:
    return _enter(authority, RunningTrial(who, came_from, scan.now, plan), 0, scan)


def advance(setup: Setup, authority: Authority, trial: RunningTrial, scan: Scan) -> Authority | tuple[Ending, str]:
    if scan.now - trial.since < trial.plan.period_s - setup.jitter_s:
        return authority
    if trial.period + 1 == trial.plan.periods:
        return Ending.FINISHED, f"All {trial.plan.periods} periods have run."
    return _enter(authority, trial, trial.period + 1, scan)


def _enter(authority: Authority, trial: RunningTrial, period: int, scan: Scan) -> Authority:
    arm = Arm.POLICY if policy_steers(period, trial.arm is Arm.POLICY, scan.nonce) else trial.plan.rival
    event = Event(EventKind.PERIOD, arm, f"Period {period + 1} of {trial.plan.periods}.")
    return authority.after(event, experiment=trial.but(period=period, since=scan.now, arm=arm))
