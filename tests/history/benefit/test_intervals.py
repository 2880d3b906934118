import numpy as np
import pytest
from scipy import stats

from plantgate.core.experiments.trial import PERIODS
from plantgate.history.benefit.intervals import estimate
from support import simulated_trials as simulated

DICE = np.random.default_rng(1)
THEIRS = DICE.uniform(8, 12, (12, 1))
OURS = 0.9 * THEIRS + DICE.normal(0, 0.5, (12, 1))


def test_the_interval_is_that_of_the_paired_t_test_and_the_share_agrees_with_it():
    (found,) = estimate(OURS, THEIRS, 12, finished=True)
    assert found.interval == pytest.approx(stats.ttest_rel(OURS[:, 0], THEIRS[:, 0]).confidence_interval(0.96))
    for share in found.relative:
        assert stats.ttest_rel(OURS[:, 0], (1 + share) * THEIRS[:, 0]).pvalue == pytest.approx(0.04)


def test_more_measures_and_an_early_look_each_widen_it():
    def width(ours, theirs, planned, finished):
        low, high = estimate(ours, theirs, planned, finished=finished)[0].interval
        return high - low

    four = np.tile(OURS, 4), np.tile(THEIRS, 4)
    assert width(OURS, THEIRS, 12, True) < width(*four, 12, True) < width(*four, 24, False)


def test_a_cost_that_is_a_profit_keeps_its_sign_and_one_near_zero_has_no_share():
    (profit,) = estimate(-THEIRS, -OURS, 12, finished=True)
    assert profit.relative[0] < profit.share < profit.relative[1] < 0
    (even,) = estimate(OURS - 10, THEIRS - 10, 12, finished=True)
    assert (even.shown, even.share) == (True, None)


def test_nothing_is_shown_by_two_pairs_or_by_rounding():
    assert not estimate(OURS[:2] - 5, THEIRS[:2], 2, finished=True)[0].shown
    assert not estimate(np.full((9, 1), 0.1 + 0.2), np.full((9, 1), 0.3), 9, finished=True)[0].shown
    assert not estimate(np.zeros((9, 1)), np.zeros((9, 1)), 9, finished=True)[0].shown


def test_a_trial_of_the_length_that_it_advises_shows_the_change_four_times_in_five():
    dice = np.random.default_rng(2)
    noise = dice.normal(0, 1, (20, 1))
    (first,) = estimate(9.4 + (noise - noise.mean()) / noise.std(ddof=1), np.full((20, 1), 10.0), 20, finished=True)
    again = dice.normal(9.4, 1, (400, first.pairs_needed, 1))
    shown = [estimate(ours, np.full_like(ours, 10), len(ours), finished=True)[0].shown for ours in again]
    assert np.mean(shown) == pytest.approx(0.8, abs=0.06)


def test_with_drift_and_a_daily_cycle_a_policy_seldom_differs_from_itself():
    trials = simulated.paired_scores(simulated.SLUGGISH, 200, 24, seed=3)
    assert np.mean([any(found.shown for found in simulated.at_the_end(*each)) for each in trials]) <= 0.07


def test_a_gain_of_a_fifth_is_covered_and_found_at_the_default_length():
    fifth_better = 0.907  # the gain that benchmarks/trials.py finds
    errors = [simulated.at_the_end(*each)[0] for each in simulated.paired_scores(fifth_better, 100, PERIODS, seed=4)]
    assert np.mean([found.relative[0] <= -0.2 <= found.relative[1] for found in errors]) >= 0.9
    assert np.mean([found.shown and found.change < 0 for found in errors]) >= 0.8
