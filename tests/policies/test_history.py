"""What a policy remembers across an outage."""

import pytest

from plantgate_policies.history import PolicyHistory
from plantgate_policies.saving import build_policy
from support.policies import ERROR, SPEED, document

LAGGED = {**ERROR, "name": "before", "lag": 3}
SUM = {**ERROR, "name": "total", "sum": {"clip": [-99, 99]}}
POLICY = build_policy(document("linear", [LAGGED, SUM], [SPEED], gain=[[1, 1]], interval_s=1), {})


def decide(history, now, speed=40):
    sample = {"pressure": 30 + now, "target": 30, "speed": speed}
    (answer,) = POLICY.ask([question := history.question(sample, now)])
    history.advance(sample, answer, now)
    return question.samples, answer.observations


def full_history(outage_s):
    history = PolicyHistory(POLICY, 1, outage_s)
    for now in range(4):
        assert history.full_in_s(now) == 3 - now
        decide(history, now)
    return history


@pytest.mark.parametrize("back_at", [7, 13])
def test_the_samples_that_an_outage_took_are_filled_in_and_a_sum_stands_still(back_at):
    history = full_history(outage_s=5)
    samples, seen = decide(history, back_at, speed=45)
    assert [sample["speed"] for sample in samples] == [45] * 4
    assert seen == pytest.approx((back_at - 3, 3 + back_at))
    assert decide(history, back_at + 1)[1][0] == pytest.approx(back_at - 2)


@pytest.mark.parametrize(("outage_s", "back_at"), [(5, 14), (0, 7), (5, 2)])
def test_a_longer_break_or_one_with_no_watchdog_empties_the_history(outage_s, back_at):
    history = full_history(outage_s)
    assert history.full_in_s(back_at) == 3
    assert decide(history, back_at)[1] == ()
