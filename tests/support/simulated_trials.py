"""Many trials at once, on a heater that is slow, late and noisy, with the gateway's own schedule and statistics.

Its load has a daily cycle, a slow drift and upsets. The upsets are stronger by day than by night, and their strength
wanders from day to day. The price of heat has a daily cycle too.
"""

import math

import numpy as np
from scipy.optimize import brentq

from plantgate.core.experiments import trial
from plantgate.history.benefit.intervals import estimate
from plantgate.history.benefit.periods import Scoring
from plantgate.runtime.journal_reading import InputSummary, OutputSummary, Summary

INTERVAL_S, LAG_S, DELAY_STEPS, DAY_S = 30, 240, 2, 86400
PERIOD_S = trial.usual_period_s(INTERVAL_S)
SLUGGISH = 0.6  # the gain of the rival PI
SCORING = Scoring(
    Summary(
        "heater",
        INTERVAL_S,
        INTERVAL_S,
        "pi",
        "",
        inputs={
            "temperature": InputSummary("degC", (0, 150), max=62),
            "wanted": InputSummary("degC", (0, 150)),
            "price": InputSummary("EUR", (0, 500)),
        },
        outputs={"valve": OutputSummary("%", (0, 100), 100, delta=True)},
        targets=(("temperature", "wanted"),),
        cost_per_hour="price * valve / 100",
    )
)


def schedules(dice, trials, periods):
    """By trial and period, whether the active policy steers."""
    ours = np.zeros((trials, periods), bool)
    for row in ours:
        for period in range(periods):
            row[period] = trial.policy_steers(period, row[period - 1], int(dice.integers(2**48)))
    return ours


def run(gains, seed):
    """The scores by trial, period and measure, under a PI whose gain is given by trial and period."""
    dice, (trials, periods), steps = np.random.default_rng(seed), gains.shape, PERIOD_S // INTERVAL_S

    def wander(value, spread, memory_s):
        keep = math.exp(-INTERVAL_S / memory_s)
        return keep * value + spread * math.sqrt(1 - keep * keep) * dice.standard_normal(trials)

    hour, drift, mood = dice.uniform(0, math.tau, trials), dice.normal(0, 5, trials), dice.normal(0, 0.3, trials)
    upset, error, temperature = np.zeros(trials), np.zeros(trials), np.full(trials, 60.0)
    valves, scores = [50 + 10 * np.sin(hour) + drift] * (DELAY_STEPS + 1), []
    for period in range(periods):
        rows = []
        for _ in range(steps):
            hour = hour + math.tau * INTERVAL_S / DAY_S
            day = np.sin(hour)
            drift, mood, upset = wander(drift, 5, DAY_S), wander(mood, 0.3, DAY_S), wander(upset, 2, 900)
            load = 10 * day + drift + upset * np.exp(mood) * (1 + 0.5 * day)
            temperature += (10 + valves[0] - load - temperature) * (1 - math.exp(-INTERVAL_S / LAG_S))
            read = temperature + dice.normal(0, 0.1, trials)
            move = gains[:, period] * (60 - read - error + (60 - read) * INTERVAL_S / LAG_S)
            error, valves = 60 - read, [*valves[1:], np.clip(valves[-1] + move, 0, 100)]
            rows.append((read, 40 + 15 * day, valves[-1], valves[-1] - valves[-2]))
        read, price, valve, moves = np.array(rows[int(trial.SETTLING * steps) :]).transpose(1, 2, 0)
        values = {"temperature": read, "wanted": 60.0, "price": price, "valve": valve}
        scores.append(SCORING.score(values, {"valve": moves}, np.full(read.shape, float(INTERVAL_S))))
    return np.stack(scores, axis=1)


def gain_that_cuts_the_error_by(share, trials):
    """Each PI runs alone for a day, under the same loads."""

    def error(gain):
        return run(np.full((trials, 24), gain), seed=0)[:, 1:, 0].mean()

    wanted = (1 - share) * error(SLUGGISH)
    return brentq(lambda gain: error(gain) - wanted, SLUGGISH, 1.6, xtol=0.002)


def paired_scores(gain, trials, periods, seed):
    """For each trial, the scores of the PI with this gain and those of the sluggish one, by pair and measure."""
    turns = schedules(np.random.default_rng(seed), trials, periods)
    scores = run(np.where(turns, gain, SLUGGISH), seed + 1)
    return [(each[ours], each[~ours]) for each, ours in zip(scores, turns, strict=True)]


def at_the_end(ours, theirs):
    return estimate(ours, theirs, len(ours), finished=True)


def claims_at_any_look(ours, theirs):
    """Whether somebody who looks after every pair ever sees a difference, in any measure."""
    pairs = len(ours)
    looks = (estimate(ours[:seen], theirs[:seen], pairs, finished=seen == pairs) for seen in range(1, pairs + 1))
    return any(found.shown for look in looks for found in look)
