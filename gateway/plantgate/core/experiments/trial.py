"""A trial: the active policy and a rival take turns, in pairs of periods. Chance decides the order in each."""

from plantgate.core.authority import grant
from plantgate.core.conditions import Condition, Consequence, Finding
from plantgate.core.records import Arm, Ending, Event, EventKind, Mode, Phase, Scan, TrialPlan
from plantgate.core.sensing.plant_heartbeat import NO_BEAT_YET
from plantgate.core.sensing.readings import Survey, is_unread
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Handshake, Motion, RunningTrial, Standby

PERIODS = 120
MOST_PERIODS = 1000
LONGEST_S = 90 * 86400
SETTLING = 0.25  # of a period
_SAMPLES_PER_INTERVAL = 3


def usual_period_s(interval_s: float) -> float:
    return max(3600, 120 * interval_s)


def reading_gap_s(setup: Setup) -> float:
    """Readings taken only at decisions would see a policy always at one point between its moves, and the DCS at any."""
    return setup.spec.interval_s / _SAMPLES_PER_INTERVAL


def obstacle(setup: Setup, plan: TrialPlan) -> str:
    if plan.rival is Arm.DCS:
        if not (spec := setup.spec.handshake):
            return "This loop has no handshake, so the DCS cannot be given its turn. Try it against another policy."
        if not (spec.engage and spec.release):
            return "Only an operator switches this loop's mode, so the gateway cannot take turns with the DCS."
    if plan.period_s < (least_s := 2 * max(setup.spec.interval_s, 2 * setup.scan_s)):
        return f"A period of {plan.period_s:g} s is too short for this loop. Give a period_s of {least_s:g} or more."
    if plan.settle_s > (most_s := plan.period_s - max(setup.spec.interval_s, 2 * setup.scan_s)):
        return f"A settling time of {plan.settle_s:g} s leaves nothing to score. Give a settle_s of {most_s:g} or less."
    if plan.periods * plan.period_s > LONGEST_S:
        return f"A trial may last {LONGEST_S // 86400} days at most. Give fewer periods, or shorter ones."
    return ""


def describe(plan: TrialPlan) -> str:
    against = "the DCS's own control" if plan.rival is Arm.DCS else plan.against
    return f"Against {against}, in {plan.periods} periods of {plan.period_s:g} s."


def policy_steers(period: int, steered_before: bool, nonce: int) -> bool:
    """Whether a period, counted from 0, is the active policy's."""
    return not steered_before if period % 2 else nonce % 2 == 1


def begin(authority: Authority, plan: TrialPlan, who: str, came_from: Mode, scan: Scan) -> Authority:
    return _enter(authority, RunningTrial(who, came_from, scan.now, plan), 0, scan)


def advance(
    setup: Setup, authority: Authority, trial: RunningTrial, phase: Phase, survey: Survey, scan: Scan
) -> Authority | tuple[Ending, str]:
    """The next state, or why the trial ends.

    A period outlasts a fault, and the handshake that began it. Else a short one would hide a grant that never came.
    """
    if trial.rests and not any(map(_is_passing, survey.faults)):
        trial = trial.but(seen_at=scan.now)
    is_over = scan.now - trial.since >= trial.plan.period_s - setup.jitter_s
    if (
        phase is Phase.IDLE
        and not survey.fault
        and (spec := setup.spec.handshake)
        and (trial.resting is None or is_over)
    ):
        trial = trial.but(resting=grant.holding(spec, scan), modes=scan.modes)
    if survey.fault or not is_over or phase is not (Phase.IDLE if trial.rests else Phase.ENGAGED):
        return authority.but(experiment=trial)
    if trial.period + 1 == trial.plan.periods:
        return Ending.FINISHED, f"All {trial.plan.periods} periods have run."
    return _enter(authority, trial, trial.period + 1, scan)


def fault_at_rest(
    setup: Setup, trial: RunningTrial, handshake: Handshake, survey: Survey, scan: Scan
) -> Finding | None:
    """The DCS's turn rides through what the policy's would. After a longer gap, a takeover may have gone unseen."""
    if (
        (spec := setup.spec.handshake)
        and not is_unread(scan)
        and (taken := grant.taken_over(spec, handshake, trial, scan))
    ):
        return taken
    if (unseen_s := scan.now - trial.seen_at) < setup.watchdog_s:
        return next((fault for fault in survey.faults if not _is_passing(fault)), None)
    paused = Finding(Condition.GATEWAY_PAUSED, f"it did not see the plant for {unseen_s:.1f} s")
    return next((fault for fault in survey.faults if fault.is_grave), paused)


def change_over(motion: Motion, before: Arm, after: Arm, now: float) -> Motion:
    """One policy's failures are not held against the other. The fallback's turn outlasts the DCS's."""
    standby = motion.standby if Arm.DCS in (before, after) else Standby()
    return motion.but(steered_at=now, decision_hold=None, aims={}, standby=standby.but(offsets=(), new_turn=True))


def _is_passing(fault: Finding) -> bool:
    return fault.consequence is Consequence.RIDE_THROUGH or fault == NO_BEAT_YET


def _enter(authority: Authority, trial: RunningTrial, period: int, scan: Scan) -> Authority:
    arm = Arm.POLICY if policy_steers(period, trial.arm is Arm.POLICY, scan.nonce) else trial.plan.rival
    event = Event(EventKind.PERIOD, arm, f"Period {period + 1} of {trial.plan.periods}.")
    return authority.after(
        event, experiment=trial.but(period=period, since=scan.now, arm=arm, seen_at=scan.now, modes=())
    )
