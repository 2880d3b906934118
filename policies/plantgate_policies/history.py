"""What a policy remembers of one loop. Live running, simulation, replay and training all feed it through this class."""

import math
from collections import deque
from collections.abc import Mapping

from plantgate_policies.observations import Sums
from plantgate_policies.policy import Answer, Policy, Question

Sample = Mapping[str, float]


class PolicyHistory:
    """The samples of recent decisions, and the memory: a recurrent policy's, and any sums.

    A break clears them all, unless it is an outage that the loop can ride through. Then the memory stands still, and
    the missed samples are filled in.
    """

    def __init__(
        self, policy: Policy, scan_s: float, outage_s: float = 0, discrete: frozenset[str] = frozenset()
    ) -> None:
        self._needed, self._discrete = policy.history - 1, discrete
        self._outputs = {action.output for action in policy.manifest.actions}
        self._past: deque[Sample] = deque(maxlen=self._needed)
        self._memory: object = None
        self._summed = [place for place, item in enumerate(policy.manifest.observations) if item.sum]
        self._sums: Sums = {}
        self._sampled_at = -math.inf
        self._interval_s = policy.manifest.interval_s
        self.pace(scan_s, outage_s)

    def pace(self, scan_s: float, outage_s: float) -> None:
        self._period_s = self._interval_s - scan_s / 10
        # An approval can put a decision off by up to one interval. A longer gap is a break.
        self._max_gap_s = 2 * self._interval_s + scan_s
        # After an outage, it takes a few scans to see that the plant is sound.
        self._max_outage_s = self._max_gap_s + (outage_s and outage_s + 2 * scan_s)

    def question(self, sample: Sample, now: float) -> Question:
        self._mind_gap(now)
        samples = (*self._past, *self._missed(sample, now), sample)
        return Question(samples[-self._needed - 1 :], self._memory, self._sums, self._discrete)

    def full_in_s(self, now: float) -> float:
        """How long it will be until the policy has all the samples that it needs."""
        return (self._needed - (0 if self._is_broken(now) else len(self._past))) * self._interval_s

    def advance(self, sample: Sample, answer: Answer | None, now: float) -> None:
        """Call once a decision has been made on the sample. A question that was set aside leaves no trace."""
        self._take(sample, now)
        if not answer:
            self.reset_memory()
            return
        self._memory = answer.memory
        if self._summed and (seen := answer.observations):
            self._sums = {**self._sums, **{place: seen[place] for place in self._summed if math.isfinite(seen[place])}}

    def is_spaced(self, now: float) -> bool:
        """Whether a sample taken now would stand one interval after the last."""
        return not self._past or now - self._sampled_at >= self._period_s

    def keep_up(self, sample: Sample, now: float) -> None:
        """While a loop engages and makes no decisions, its history goes on."""
        if now - self._sampled_at >= self._period_s:
            self._mind_gap(now)
            self._take(sample, now)

    def reset_memory(self) -> None:
        """On starting to steer: what a policy remembers of moves that were never made would mislead it."""
        self._memory, self._sums = None, {}

    def _take(self, sample: Sample, now: float) -> None:
        self._past.extend((*self._missed(sample, now), sample))
        self._sampled_at = now

    def _missed(self, sample: Sample, now: float) -> list[Sample]:
        """Inputs lie on a straight line. The setpoints took the last move, and have stood still since."""
        if not (self._past and self._max_gap_s < now - self._sampled_at <= self._max_outage_s):
            return []
        last, steps = self._past[-1], round((now - self._sampled_at) / self._interval_s)
        return [
            {
                name: value if name in self._outputs else value + (last[name] - value) * back / steps
                for name, value in sample.items()
            }
            for back in range(min(steps - 1, self._needed), 0, -1)
        ]

    def _is_broken(self, now: float) -> bool:
        return not 0 <= now - self._sampled_at <= self._max_outage_s

    def _mind_gap(self, now: float) -> None:
        if self._is_broken(now):
            self._past.clear()
            self.reset_memory()
