"""Divide the training data into training, validation and calibration samples."""

from typing import NamedTuple

import numpy as np

from flowop.options import FitOptions
from flowop.surrogate.intervals import MIN_CALIBRATION_SAMPLES

DEFAULT_SECONDS = 75
"""About how long a fit without a budget takes on two cores."""
MIN_SAMPLES_FOR_CALIBRATION = 400
CALIBRATION_POINTS_PER_SECOND = 35_000
MAX_CALIBRATION_POINTS = 2**23


class Split(NamedTuple):
    """Sample indices, in random order."""

    training: np.ndarray
    validation: np.ndarray
    """The samples that choose a network's weights, and the model."""
    calibration: np.ndarray
    """The samples that no network sees, so that they can calibrate its intervals."""


def _choose_calibration_count(sample_count: int, point_count: int, options: FitOptions) -> int:
    """By default, as many as cost the fit almost no accuracy and no time."""
    if options.reserve is not None:
        max_count = max(MIN_CALIBRATION_SAMPLES, MAX_CALIBRATION_POINTS // point_count)
        return min(round(options.reserve * sample_count), max_count)
    affordable_count = int((options.seconds or DEFAULT_SECONDS) * CALIBRATION_POINTS_PER_SECOND / point_count)
    count = min(max(40, round(0.07 * sample_count)), 300, affordable_count)
    return count if sample_count >= MIN_SAMPLES_FOR_CALIBRATION and count >= MIN_CALIBRATION_SAMPLES else 0


def split_samples(sample_count: int, point_count: int, groups: np.ndarray | None, options: FitOptions) -> Split:
    """Split samples of `point_count` output points each. `groups`, numbered from 0 without gaps, stay whole."""
    rng = np.random.default_rng(options.seed)
    order = rng.permutation(sample_count)
    calibration_count = _choose_calibration_count(sample_count, point_count, options)
    max_validation_count = min(100, max(4, 2**18 // point_count))
    validation_count = max(sample_count // (33 if calibration_count else 20), min(sample_count // 5, 4))
    validation_count = max(1, min(validation_count, max_validation_count))

    ranks = np.arange(sample_count) if groups is None else rng.permutation(groups.max() + 1)[groups[order]]
    end_positions = [validation_count - 1, min(validation_count + calibration_count, sample_count) - 1]
    # At least two groups are left for training.
    last_validation_rank, last_calibration_rank = np.minimum(np.sort(ranks)[end_positions], ranks.max() - 2)
    is_validation, is_training = ranks <= last_validation_rank, ranks > last_calibration_rank
    return Split(
        order[is_training],
        order[is_validation][:max_validation_count],
        order[~is_validation & ~is_training][: 2 * calibration_count],
    )
