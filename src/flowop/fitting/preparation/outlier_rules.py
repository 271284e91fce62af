"""Decide which values of one channel are fill values or outliers, from the minimum and maximum of each sample.

A heavy tail is continuous, whereas a bad value is separated from all others by a gap that the tail does not explain.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_REPEATED_DIGITS = [digit * (10**count - 1) // 9 for digit in (7, 8, 9) for count in range(3 + (digit < 9), 8)]
_DECIMAL_NINES = [10**count - 10.0**-places for count in (2, 3, 4, 5) for places in range(1, 8 - count)]
_INTEGER_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**32 - 1]
FILL_MAGNITUDES = np.array([99, 999.25, *_REPEATED_DIGITS, *_DECIMAL_NINES, *_INTEGER_LIMITS], np.float32)
MIN_REPEATED_MAGNITUDE = 1e4
MIN_HUGE_MAGNITUDE = 1e19
"""From this magnitude, an extreme may be a fill value even if it occurs once, or among constant values."""
MIN_POSITIVE_FILL_GAP = 1e7
MIN_NEGATIVE_FILL_GAP = 1e3
MAX_FILL_ROUNDS = 4

MIN_GAP = 30
TAIL_GAP_FACTOR = 10
"""A Pareto tail has a logarithmic gap of this many times its mean excess with a probability of exp(-10)."""
TAIL_SAMPLES = 20
MIN_TAIL_SAMPLES = 3
MAX_OUTLIER_FRACTION = 0.05
ROUNDOFF_MAGNITUDE = 1e-10


class ChannelRule(NamedTuple):
    """The range of a channel's valid values, and what marks the others."""

    minimum: float
    maximum: float
    fill_values: tuple[float, ...]
    max_magnitude: float


def is_conventional_fill(values: np.ndarray) -> np.ndarray:
    """Return which values are -9999, 32767 or the like. Of the two-digit values, only the negative ones count."""
    with np.errstate(over="ignore"):
        return np.isin(np.abs(values).astype(np.float32), FILL_MAGNITUDES) & ((values < 0) | (values > 100))


def is_fill_value(value: float, minimum: float, maximum: float) -> bool:
    """Return whether a suspected fill value is far enough from the range of the other values."""
    distance, magnitude = max(minimum - value, value - maximum), max(-minimum, maximum)
    if is_conventional_fill(np.array(value)):
        # Measured or computed values hardly ever equal one by chance, but counts and saturated integers may.
        is_continuous = abs(value) >= 999 and not (minimum.is_integer() or maximum.is_integer())
        min_distance = max((0.5 if is_continuous else 2) * (maximum - minimum), abs(value) / 3)
        return distance > min_distance or (value <= -999 and minimum >= 0)
    # A constant, a zero background or a sweep over decades may be far from a genuine value.
    if not magnitude or (minimum == maximum and abs(value) < MIN_HUGE_MAGNITUDE):
        return False
    span = maximum / minimum if minimum > 0 else 1
    return abs(value) > magnitude * (MIN_NEGATIVE_FILL_GAP if value < 0 else max(MIN_POSITIVE_FILL_GAP, span))


def _find_suspects(extremes: np.ndarray) -> list[float]:
    """Return the conventional fill values among the extremes, and the overall extremes if they are repeated or huge."""
    values, counts = np.unique(extremes[~np.isnan(extremes)], return_counts=True)
    is_large = np.abs(values) >= np.where(counts > 1, MIN_REPEATED_MAGNITUDE, MIN_HUGE_MAGNITUDE)
    is_large[1:-1] = False
    return values[is_large | is_conventional_fill(values)].tolist()


def _find_fill_values(extremes: np.ndarray, measure_others: Callable[[list[float]], np.ndarray]) -> list[float]:
    """Exclude all suspects before judging any, since one fill value can hide another."""
    suspects: list[float] = []
    fill_values: list[float] = []
    for _ in range(MAX_FILL_ROUNDS):
        if not (new_suspects := _find_suspects(extremes)):
            break
        suspects += new_suspects
        extremes = measure_others(suspects)
        if np.isnan(extremes).all():
            break
        # A suspect that is not a fill value is one of the other values.
        minimum, maximum = float(np.nanmin(extremes)), float(np.nanmax(extremes))
        fill_values = []
        for value in sorted(suspects, key=lambda value: (is_conventional_fill(np.array(value)), abs(value))):
            if is_fill_value(value, minimum, maximum):
                fill_values.append(value)
            else:
                minimum, maximum = min(minimum, value), max(maximum, value)
        if not set(fill_values) & set(new_suspects):
            break
    return fill_values


def _compute_min_gap(peaks: np.ndarray) -> float:
    """Return the factor by which an outlier exceeds the first of these descending magnitudes."""
    logarithms = np.log(np.unique(peaks)[-TAIL_SAMPLES - 1 :])
    mean_excess = (logarithms[1:] - logarithms[0]).mean() if len(logarithms) > 1 else 0
    return max(MIN_GAP, math.exp(min(TAIL_GAP_FACTOR * mean_excess, 700)))


def _find_max_magnitude(extremes: np.ndarray) -> float:
    """Return the largest valid magnitude: the top of the tail of the samples' peaks, times the gap that it permits."""
    all_peaks = np.abs(extremes).max(0)
    peaks = np.sort(all_peaks[all_peaks > 0])[::-1]
    if len(peaks) < MIN_TAIL_SAMPLES:
        return math.inf
    max_count = min(max(1, int(MAX_OUTLIER_FRACTION * len(all_peaks))), len(peaks) - MIN_TAIL_SAMPLES)
    gap_counts = np.flatnonzero(peaks[:max_count] / MIN_GAP > peaks[1 : max_count + 1]) + 1
    for count in [*gap_counts[::-1].tolist(), 0]:
        top, others = float(peaks[count]), extremes[:, all_peaks <= peaks[count]]
        # Next to a constant a value is the second of two, and next to round-off it is the first that is not zero.
        is_roundoff = top < ROUNDOFF_MAGNITUDE * min(1, peaks[0])
        limit = math.inf if others.min() == others.max() or is_roundoff else top * _compute_min_gap(peaks[count:])
        if not count or peaks[count - 1] > limit:
            return limit
    raise AssertionError("the last count is zero")


def may_have_bad_values(extremes: np.ndarray) -> np.ndarray:
    """Return for each channel whether `fit_channel_rule` could reject any of `extremes` (2, samples, channels)."""
    values = np.sort(np.nan_to_num(extremes).reshape(-1, extremes.shape[-1]), 0)
    thresholds = np.where(values[[0, -1]] == values[[1, -2]], MIN_REPEATED_MAGNITUDE, MIN_HUGE_MAGNITUDE)
    has_suspect = (np.abs(values[[0, -1]]) >= thresholds).any(0) | is_conventional_fill(values).any(0)
    peaks = np.sort(np.nan_to_num(np.abs(extremes).max(0)), 0)
    return has_suspect | (peaks[-1] / MIN_GAP > peaks[-1 - max(1, int(MAX_OUTLIER_FRACTION * len(peaks)))])


def fit_channel_rule(extremes: np.ndarray, measure_others: Callable[[list[float]], np.ndarray]) -> ChannelRule:
    """Return the rule of one channel.

    Args:
        extremes: The minimum and maximum of each sample, of shape (2, samples). NaN for a sample without values.
        measure_others: Returns `extremes` without the listed values.
    """
    fill_values = _find_fill_values(extremes, measure_others)
    extremes = measure_others(fill_values) if fill_values else extremes
    max_magnitude = _find_max_magnitude(extremes)
    valid = extremes[:, np.abs(extremes).max(0) <= max_magnitude]
    minimum, maximum = (float(valid.min()), float(valid.max())) if valid.size else (math.nan, math.nan)
    return ChannelRule(minimum, maximum, tuple(fill_values), max_magnitude)
