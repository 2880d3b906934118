"""Many like policies are asked in one call, and each still answers for itself."""

import threading

import numpy as np
import pytest

from plantgate.runtime.inference import Inference
from plantgate.runtime.ports import Clock
from plantgate_policies.neural import Weights
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from support.policies import ERROR, PRESSURE, SPEED, document, table_policy


class CountingClock(Clock):
    threads = 0

    def start_thread(self, name, work):
        self.threads += 1
        super().start_thread(name, work)


def table(chance, grid=(-10, 0, 10), action="delta"):
    """With ties, and rows that were never trained."""
    q = chance.integers(-2, 0, (6, 3)) * (chance.random((6, 1)) < 0.8)
    observations = [ERROR | {"grid": list(grid)}, PRESSURE | {"edges": [20]}]
    actions = [SPEED | {"type": action, "values": [20, 30, 40]}]
    return table_policy(q.astype(float), observations, actions, selection="interpolated")


def table_of_setpoints(chance):
    return table(chance, action="absolute")


def pid(chance):
    error = ERROR | {"trained": [-chance.uniform(5, 20), 20]}
    return build_policy(document("pid", [error], [SPEED], kp=chance.random(), ki=chance.random()))


def network(chance):
    weights = Weights(*map(chance.standard_normal, [(4, 1), (4, 3), (0, 3), (3,), (3, 1), (0, 1)]))
    observations = [ERROR | {"std": chance.uniform(1, 3)}, PRESSURE | {"change": 1}]
    return build_policy(
        document("neural", observations, [SPEED], file="w.json", depth=2), {"w.json": weights.to_json()}
    )


def questions_for(policies, chance):
    def question():
        samples = [{"pressure": chance.uniform(5, 35), "target": 20, "speed": chance.uniform(20, 40)} for _ in "ab"]
        discrete = frozenset(["speed"] if chance.random() < 0.3 else [])
        return Question(samples[chance.random() < 0.2 :], discrete=discrete)

    return {policy: [question() for _ in range(chance.integers(1, 5))] for policy in policies}


def plain(answers):
    return {
        policy: [each._replace(memory=np.asarray(each.memory).tolist()) for each in own]
        for policy, own in answers.items()
    }


@pytest.mark.parametrize("kind", [table, table_of_setpoints, pid, network])
async def test_like_policies_share_one_call_and_answer_as_they_do_alone(kind, monkeypatch):
    chance, clock = np.random.default_rng(0), CountingClock()
    questions = questions_for([kind(chance) for _ in range(12)] + [table(chance, grid=(-5, 0, 5))], chance)
    alone = {policy: policy.ask(own) for policy, own in questions.items()}
    monkeypatch.setattr(list(questions)[5], "ask", None)  # it is not asked by itself
    assert plain(await Inference(clock, 60).ask(questions)) == plain(alone)
    assert clock.threads == 2


async def test_one_of_many_like_policies_that_raises_fails_alone():
    chance = np.random.default_rng(0)
    questions = questions_for([table(chance) for _ in range(12)], chance)
    broken = list(questions)[3]
    broken.rule.best_value = None
    answers = await Inference(Clock(), 60).ask(questions)
    assert {finding.condition for finding in answers.pop(broken)} == {"policy_error"}
    assert answers == {policy: policy.ask(questions[policy]) for policy in answers}


async def test_one_of_many_like_policies_that_hangs_costs_the_others_one_answer():
    chance, released, inference = np.random.default_rng(0), threading.Event(), Inference(Clock(), 0.05)
    hung, *others = questions = questions_for([table(chance) for _ in range(12)], chance)
    hung.ask = lambda *_: released.wait(60)
    try:
        answers = await inference.ask(questions)
        assert {finding.condition for own in answers.values() for finding in own} == {"policy_timeout"}
        await inference.ask({hung: questions[hung]})
        inference.deadline_s = 60
        answers = await inference.ask(questions)
        assert answers.pop(hung)[0].condition == "policy_timeout"
        assert answers == {policy: policy.ask(questions[policy]) for policy in others}
    finally:
        released.set()
