"""What a policy remembers of one loop. Live running, simulation, replay and training all feed it through this class."""

import math
from collections import deque
from collections.abc import Mapping

from plantgate_policies.observations import Sums
from plantgate_policies.policy import Answer, Policy, Question

Sample = Mapping[str, float]


class PolicyHistory:
    """The samples of recent decisions, and the memory: a recurrent policy's, and any sums. A gap clears them all."""

    def __init__(self, policy: Policy, scan_s: float) -> None:
        self._past: deque[Sample] = deque(maxlen=policy.history - 1)
        self._memory: object = None
        self._summed = [place for place, item in enumerate(policy.manifest.observations) if item.sum]
        self._sums: Sums = {}
        self._sampled_at = -math.inf
        self._interval_s = policy.manifest.interval_s
        self.pace(scan_s)

    def pace(self, scan_s: float) -> None:
        self._period_s = self._interval_s - scan_s / 10
        # An approval can put a decision off by up to one interval. A longer gap is a break.
        self._max_gap_s = 2 * self._interval_s + scan_s

    def question(self, sample: Sample, now: float) -> Question:
        self._mind_gap(now)
        return Question((*self._past, sample), self._memory, self._sums)

    def advance(self, sample: Sample, answer: Answer | None, now: float) -> None:
        """Call once a decision has been made on the sample. A question that was set aside leaves no trace."""
        self._past.append(sample)
        self._sampled_at = now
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
            self._past.append(sample)
            self._sampled_at = now

    def reset_memory(self) -> None:
        """On starting to steer: what a policy remembers of moves that were never made would mislead it."""
        self._memory, self._sums = None, {}

    def _mind_gap(self, now: float) -> None:
        if not 0 <= now - self._sampled_at <= self._max_gap_s:
            self._past.clear()
            self.reset_memory()
