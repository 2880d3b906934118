"""Asks policies away from the scan task, so that one which hangs or raises holds only its own loops."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from plantgate.core.conditions import Condition, Finding
from plantgate.runtime.ports import Clock
from plantgate_policies.policy import Answer, Policy, Question

Answers = Sequence[Answer | Finding]


class Inference:
    def __init__(self, clock: Clock, deadline_s: float = 1) -> None:
        self._clock, self.deadline_s = clock, deadline_s
        self._overdue: dict[Policy, Future[Answers]] = {}

    async def ask(self, questions: Mapping[Policy, Sequence[Question]]) -> dict[Policy, Answers]:
        """One call for each policy. A policy still busy with an earlier scan's call is not asked again."""
        self._overdue = {policy: call for policy, call in self._overdue.items() if not call.done()}
        calls = {policy: self._start(policy, questions[policy]) for policy in questions if policy not in self._overdue}
        if calls:
            await asyncio.wait([asyncio.wrap_future(call) for call in calls.values()], timeout=self.deadline_s)
        answers = {policy: call.result() for policy, call in calls.items() if call.done()}
        self._overdue |= {policy: call for policy, call in calls.items() if policy not in answers}
        late = Finding(Condition.POLICY_TIMEOUT, f"no answer within {self.deadline_s:g} s")
        return {policy: answers.get(policy) or [late] * len(asked) for policy, asked in questions.items()}

    def _start(self, policy: Policy, questions: Sequence[Question]) -> Future[Answers]:
        call: Future[Answers] = Future()
        self._clock.start_thread("policy", lambda: call.set_result(answer(policy, questions)))
        return call


def answer(policy: Policy, questions: Sequence[Question]) -> Answers:
    """Never raises. If the batch fails, each question gets its own try, so that one loop's data fails one loop."""
    try:
        answers = policy.ask(questions)
        if len(answers) != len(questions):
            raise ValueError(f"{len(answers)} answers to {len(questions)} questions")
    except Exception as error:
        if len(questions) == 1:
            return [Finding(Condition.POLICY_ERROR, f"{type(error).__name__}: {error!s:.200}")]
        return [answer(policy, [question])[0] for question in questions]
    return answers
