"""Feeds one loop's decisions to `core.surprise`."""

from plantgate.core.records import Arm, Event, EventKind, Mode, Steering, Verdict
from plantgate.core.sensing.early_warning import Surprise, after_decision
from plantgate.core.setup import Setup
from plantgate.runtime.views import Moment
from plantgate_policies.history import Sample
from plantgate_policies.policy import Policy


class EarlyWarning:
    """It learns what is usual for one policy, so a new policy gets a new one."""

    def __init__(self, policy: Policy, setup: Setup) -> None:
        self._policy, self._surprise = policy, Surprise()
        self._targets = list(dict.fromkeys(target for _, target in setup.targets))
        outputs = list(setup.spec.outputs)
        self._driven = [(action.output, outputs.index(action.output)) for action in policy.manifest.actions]

    @property
    def text(self) -> str:
        return self._surprise.warning

    def observe(self, before: Moment | None, now: Moment, sample: Sample) -> Event | None:
        """Take in a decision, given the one before it. The event, if the warning was raised or cleared."""
        proposal, discount, warned = now.scan.proposal, self._policy.manifest.discount, self.text
        if discount is None or not proposal or now.state.authority.step_test:  # its value does not foresee the steps
            return None
        reward = None
        if before and _steered(before, now) and proposal.value is not None:
            moves = [sample[name] - float(before.scan.outputs[place].readback) for name, place in self._driven]
            reward = self._policy.reward(proposal.observations, moves)
        self._surprise = after_decision(
            self._surprise,
            steering=reward is not None,
            now=now.scan.now,
            interval_s=now.setup.spec.interval_s,
            value=proposal.value,
            reward=reward,
            discount=discount,
            targets=tuple(map(sample.__getitem__, self._targets)),
        )
        if bool(warned) == bool(self.text):
            return None
        return Event(EventKind.WARNING, "raised" if self.text else "cleared", self.text)


def _steered(before: Moment, now: Moment) -> bool:
    acted = before.decision.verdict is Verdict.MOVE or before.decision.verdict is Verdict.STAY
    acted = acted and before.decision.steering is Steering.POLICY
    acted = acted and before.state.authority.arm is now.state.authority.arm is Arm.POLICY
    in_auto = before.state.mode is now.state.mode is Mode.AUTO
    return acted and in_auto and before.state.handshake.requested_at == now.state.handshake.requested_at
