"""Trends keep the lowest and the highest value in each bucket of time, so that a spike of one scan always shows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Extremes = NDArray[Any]  # (bucket, low or high, series); NaN where there was no value
Line = list[float | None]
Trend = tuple[int, list[int], dict[tuple[str, str, str], tuple[Line, Line]]]
"""A bucket's width, each bucket's start, and the lows and highs of each series by its kind, name and unit."""


def empty(buckets: int, series: int, dtype: DTypeLike = np.float32) -> Extremes:
    return np.full((buckets, 2, series), np.nan, dtype)


def fold(bucket: Extremes, values: NDArray[Any]) -> None:
    """Widen one bucket to hold a value of each series. A NaN changes nothing."""
    low, high = bucket
    np.fmin(low, values, out=low)
    np.fmax(high, values, out=high)


def joined(groups: Extremes, axis: int) -> Extremes:
    """One bucket for all those along `axis`, which is an extra one ahead of the last two."""
    return np.stack([np.fmin.reduce(groups[..., 0, :], axis), np.fmax.reduce(groups[..., 1, :], axis)], axis=-2)


def gaps(times: ArrayLike, longest_wait: float) -> NDArray[np.intp]:
    """The places in `times` after which nothing is known for longer than the wait for the next value."""
    return np.flatnonzero(np.diff(times) > longest_wait)
