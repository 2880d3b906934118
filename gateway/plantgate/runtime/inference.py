"""Asks policies away from the scan task, so that one which hangs or raises holds only its own loops."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain

from plantgate.core.conditions import Condition, Finding
from plantgate.runtime.ports import Clock
from plantgate_policies.policy import Answer, Policy, Question

Answers = Sequence[Answer | Finding]
Asked = Mapping[Policy, Sequence[Question]]
Call = Future[dict[Policy, Answers]]

_MANY = 8  # like policies. Fewer cost little, and each keeps a call of its own.


class Inference:
    def __init__(self, clock: Clock, deadline_s: float = 1) -> None:
        self._clock, self.deadline_s = clock, deadline_s
        self._overdue: list[tuple[Asked, Call]] = []

    async def ask(self, questions: Asked) -> dict[Policy, Answers]:
        calls = [(asked, self._start(asked)) for asked in self._share_out(questions)]
        if calls:
            await asyncio.wait([asyncio.wrap_future(call) for _, call in calls], timeout=self.deadline_s)
        answers: dict[Policy, Answers] = {}
        for asked, call in calls:
            if call.done():
                answers |= call.result()
            else:
                self._overdue.append((asked, call))
        late = Finding(Condition.POLICY_TIMEOUT, f"no answer within {self.deadline_s:g} s")
        return {policy: answers.get(policy) or [late] * len(asked) for policy, asked in questions.items()}

    def _share_out(self, questions: Asked) -> list[Asked]:
        """One call for each policy, or for many like ones.

        A policy still busy with an earlier scan's call is not asked again. While a shared call is busy, its policies
        are asked one by one, so that only the one at fault goes on without an answer.
        """
        self._overdue = [(asked, call) for asked, call in self._overdue if not call.done()]
        suspects = {policy for asked, _ in self._overdue for policy in asked}
        busy = {policy for asked, _ in self._overdue if len(asked) == 1 for policy in asked}
        groups: dict[object, dict[Policy, Sequence[Question]]] = {}
        for policy, asked in questions.items():
            if policy not in busy:
                groups.setdefault(policy if policy in suspects else policy.likeness or policy, {})[policy] = asked
        shared: list[Asked] = [group for group in groups.values() if len(group) >= _MANY]
        return shared + [{policy: group[policy]} for group in groups.values() if len(group) < _MANY for policy in group]

    def _start(self, asked: Asked) -> Call:
        call: Call = Future()
        self._clock.start_thread("policy", lambda: call.set_result(_answer_together(asked)))
        return call


def _answer_together(asked: Asked) -> dict[Policy, Answers]:
    """Never raises. If the shared call fails, each policy gets its own try."""
    if len(asked) > 1:
        owners = [policy for policy, questions in asked.items() for _ in questions]
        with suppress(Exception):
            answers = iter(owners[0].ask(list(chain.from_iterable(asked.values())), owners))
            return {policy: [next(answers) for _ in questions] for policy, questions in asked.items()}
    return {policy: answer(policy, questions) for policy, questions in asked.items()}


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
