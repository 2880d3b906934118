"""The simplest path of a model that gives a step response."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from plantgate.core.constraints.model import MAX_DEAD_PERIODS, Path
from plantgate.core.constraints.sampled import Array, sampled, time_constants

_CLOSE = 0.001  # of the response's peak
_WORTH_MORE = 0.7  # a richer form must leave no more than this share of the misfit


def step_response(path: Path, period_s: float, periods: int) -> Array:
    """From the moment of a unit step, at each period. A bend is left out."""
    lags = time_constants(path.lags_s, path.damping)
    return path.gain * _curve(lags, path.lead_s, path.integrates, path.dead_time_s, period_s, periods)


def fit_path(response: Array, period_s: float, *, integrates: bool, noise: float = 0.0) -> Path:
    """`response` starts at the moment of a unit step."""
    peak, periods = np.abs(response).max(), len(response) - 1
    rise = np.abs(response) / peak
    start = max(0, int(np.argmax(rise > max(0.01, min(0.5, 4 * noise / peak)))) - 1)
    lag = max(0.3, 1.0 if integrates else int(np.argmax(rise > 0.63)) - start - 0.5)

    def solve(x: Array, form: str) -> tuple[Array, dict[str, Any]]:
        """`x` is the dead time and the logarithms of the lags, in periods. Gain and lead follow by least squares."""
        damping = math.exp(x[2]) if "damped" in form else None
        lags_s = tuple(period_s * np.exp(x[1:2] if damping else x[1:]))
        lags, dead_s = time_constants(lags_s, damping), x[0] * period_s
        columns = [_curve(lags, 0, integrates, dead_s, period_s, periods)]
        if "lead" in form:
            columns.append(_curve(lags, period_s, integrates, dead_s, period_s, periods) - columns[0])
        gain, *lead = weights = np.linalg.lstsq(np.transpose(columns), response)[0]
        lead_s = period_s * lead[0] / gain if lead and gain else 0.0
        found = {"gain": gain, "lags_s": lags_s, "damping": damping, "lead_s": lead_s, "dead_time_s": dead_s}
        return (weights @ columns - response) / peak, found

    best: tuple[float, dict[str, Any]] = math.inf, {}
    for form, guess in (
        ("lags", [lag]),
        ("lags", [0.8 * lag, 0.25 * lag]),
        ("damped", [lag, 0.6]),
        ("lead", [0.6 * lag, 0.3 * lag]),
        ("damped lead", [lag, 0.6]),
    ):
        low = [0, *[math.log(0.02)] * len(guess)]
        high = [min(periods, MAX_DEAD_PERIODS), math.log(2 * periods), math.log(0.99 if "damped" in form else periods)]
        high = high[: len(low)]
        fits = [
            least_squares(
                lambda x, form=form: solve(x, form)[0],
                np.clip([dead, *np.log(guess)], low, high),
                bounds=(low, high),
                max_nfev=40,
            )
            for dead in (start + 0.3, 0.5 * start + 0.01)
        ]
        misfit, found = solve(min(fits, key=lambda fit: fit.cost).x, form)
        if (size := float(np.sqrt(np.mean(misfit**2)))) < _WORTH_MORE * best[0]:
            best = size, found
        if best[0] < _CLOSE:
            break
    whole_s = round(best[1]["dead_time_s"] / period_s) * period_s
    if abs(best[1]["dead_time_s"] - whole_s) < 0.02 * period_s:
        best[1]["dead_time_s"] = whole_s
    return Path(integrates=integrates, **best[1])


def _curve(
    lags: Sequence[complex], lead_s: float, integrates: bool, dead_s: float, period_s: float, periods: int
) -> Array:
    past, taps = sampled(list(lags), lead_s, integrates, period_s)
    counts = np.arange(periods + 1)
    prompt = lfilter([0, *taps], [1, *np.negative(past)], np.ones(periods + 1)) + integrates * period_s * counts
    return np.asarray(np.interp(counts - dead_s / period_s, counts, prompt))
