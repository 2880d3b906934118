import math
import random

import pytest

from plantgate.core.sensing.early_warning import LEARNING_STEPS, Surprise, after_decision


def run(state, rewards, *, targets=lambda step: (30.0,), gap_s=5.0, **changes):
    """The states after each step. With a value of -10 and a discount of 0.9, a reward of -1 is no surprise."""
    states = []
    for step, reward in enumerate(rewards):
        given = {"steering": True, "value": -10.0, "reward": reward, "targets": targets(step)} | changes
        state = after_decision(state, now=state.at + gap_s, interval_s=5, discount=0.9, **given)
        states.append(state)
    return states


def ordinary(count, spread=0.5):
    chance = random.Random(0)
    return [chance.gauss(-1, spread) for _ in range(count)]


def warns(states):
    return any(state.warning for state in states)


@pytest.fixture
def learnt():
    return run(Surprise(), ordinary(300))[-1]


def test_ordinary_steps_never_warn():
    assert not warns(run(Surprise(), ordinary(5000)))


def test_a_sustained_surprise_warns_until_it_has_passed(learnt):
    bad = run(learnt, [-20.0] * 3000)
    assert not warns(bad[:5])
    assert all("worse than the policy expects" in state.warning for state in bad[30:])
    after = run(bad[-1], ordinary(100))
    assert after[5].warning
    assert not after[-1].warning


def test_a_warning_fades_once_the_policy_no_longer_steers(learnt):
    idle = run(run(learnt, [-20.0] * 50)[-1], [None] * 300, steering=False)
    assert idle[100].warning
    assert not idle[-1].warning


def test_a_few_huge_surprises_do_not_warn(learnt):
    assert not warns(run(learnt, ([-1e6] * 4 + ordinary(30)) * 10))


def test_doing_better_than_expected_does_not_warn(learnt):
    assert not warns(run(learnt, [20.0] * 200))


def test_the_same_steps_are_no_surprise_in_a_loop_that_was_always_rough(learnt):
    rough = run(Surprise(), ordinary(300, spread=40))[-1]
    assert warns(run(learnt, [-20.0] * 100))
    assert not warns(run(rough, [-20.0] * 100))


def test_nothing_is_judged_before_the_loop_has_a_history():
    assert not warns(run(Surprise(), ordinary(10) + [-20.0] * (LEARNING_STEPS - 10)))


def test_steps_after_a_target_change_are_not_judged(learnt):
    rewards = ([-200.0] * 3 + [-1.0] * 2) * 40
    assert warns(run(learnt, rewards))
    assert not warns(run(learnt, rewards, targets=lambda step: (20.0 + step // 5 % 2,)))


def test_a_target_that_always_moves_does_not_silence_the_warning():
    states = run(Surprise(), ordinary(400) + [-20.0] * 50, targets=lambda step: (30 + math.sin(step),))
    assert states[-1].warning


@pytest.mark.parametrize("changes", [{"steering": False}, {"gap_s": 10.0}, {"value": None}, {"value": math.inf}])
def test_steps_that_say_nothing_of_the_policy_are_left_out(learnt, changes):
    last = run(learnt, [-20.0] * 100, **changes)[-1]
    assert (last.warning, last.evidence, last.steps) == ("", 0, learnt.steps)


def test_numbers_that_are_not_finite_leave_no_trace(learnt):
    state = run(learnt, [None, math.nan, -math.inf], targets=lambda step: (math.nan,))[-1]
    assert run(state, [-20.0] * 50)[-1].warning
