"""Compare a model with trivial predictions, sample by sample, so that no outlier decides the result."""

import numpy as np

from flowop.surrogate.metrics.roundoff import compute_norms

MEAN, MEDIAN, PERSISTENCE = "the training mean", "the median of the samples", "persistence"
MAX_ERROR_RATIO = 0.95
"""A model is better than a baseline if it has less than this fraction of its error."""
TRIMMED_FRACTION = 0.1
MAX_SAMPLE_RATIO = 10
MIN_MEDIAN_SAMPLES = 4
MIN_MEDIAN_ADVANTAGE = 1.5
MAX_MEDIAN_SAMPLES = 32
MAX_PROBE_COUNT = 1024
GOLDEN_RATIO = (5**0.5 - 1) / 2


def compute_error_ratio(errors: np.ndarray, baseline_errors: np.ndarray) -> float:
    """Return a robust ratio of the model's mean error to the baseline's, or 0 without samples.

    The samples that are furthest from the baseline are left out, and the model's largest errors are clipped.

    >>> round(compute_error_ratio(np.array([0.1, 0.1, 0.1, 1e20]), np.array([1, 1, 1, 1e20])), 3)
    0.1
    """
    if not len(errors):
        return 0.0
    trimmed_count = max(int(TRIMMED_FRACTION * len(errors)), len(errors) > 2)
    indices = np.argsort(baseline_errors, kind="stable")[: len(errors) - trimmed_count]
    typical_error = baseline_errors[indices].mean()
    return float(errors[indices].clip(max=MAX_SAMPLE_RATIO * typical_error).mean() / typical_error)


def select_failed_baseline(ratios: dict[str, float]) -> str:
    """Return the first baseline that the model does not outperform, or an empty string."""
    # The median is compared on few samples, and can win by chance. It counts only if the mean is clearly worse.
    is_median_reliable = ratios[MEDIAN] > MIN_MEDIAN_ADVANTAGE * ratios[MEAN]
    names = [name for name in (MEAN, PERSISTENCE, MEDIAN) if name != MEDIAN or is_median_reliable]
    return next((name for name in names if ratios[name] >= MAX_ERROR_RATIO), "")


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median along the first axis, ignoring NaN. `np.nanmedian` is slow, and warns of an empty set."""
    ordered, counts = np.sort(values, 0), (~np.isnan(values)).sum(0, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, index, 0)[0] for index in ((counts - 1) // 2, counts // 2))
    return lower / 2 + upper / 2


class MedianBaseline:
    """Holds some values of some samples, chosen independently of the chunks, to compare with their median field.

    Outliers in training can move the mean so far that any model outperforms it.
    """

    def __init__(self) -> None:
        self.sample_count = 0
        self.indices = np.empty(0, int)
        self._values: list[np.ndarray] = []

    def update(self, prediction: np.ndarray, truth: np.ndarray) -> None:
        """Add arrays of shape (frames, samples, points, channels)."""
        frame_count, sample_count, point_count, _ = truth.shape
        probes = np.arange(min(frame_count * point_count, MAX_PROBE_COUNT))
        if frame_count * point_count > MAX_PROBE_COUNT:
            probes = (probes * GOLDEN_RATIO % 1 * frame_count * point_count).astype(int)
        frames, points = np.divmod(probes, point_count)
        indices = np.append(self.indices, self.sample_count + np.arange(sample_count))
        # A golden-ratio sequence does not alias with the period of a sweep.
        selected = np.argsort(indices * GOLDEN_RATIO % 1)[:MAX_MEDIAN_SAMPLES]
        old_count = len(self.indices)
        self._values = [
            self._values[position]
            if position < old_count
            else np.stack([array[frames, position - old_count, points] for array in (prediction, truth)])
            for position in selected
        ]
        self.indices, self.sample_count = indices[selected], self.sample_count + sample_count

    def compute_ratio(self, channels: slice, is_counted: np.ndarray, precision: float) -> float:
        """Return `compute_error_ratio` for the median. Each half of the samples is predicted by the other's.

        Args:
            channels: Those of one output.
            is_counted: For each of all samples, whether to compare on it.
            precision: The relative error below which the median is exact, so that no model could do better.
        """
        if len(self.indices) < MIN_MEDIAN_SAMPLES:
            return 0.0
        prediction, truth = np.stack([values[..., channels].reshape(2, -1) for values in self._values], 1)
        medians = np.empty_like(truth)
        medians[::2], medians[1::2] = _compute_median(truth[1::2]), _compute_median(truth[::2])
        terms = np.stack([prediction - truth, medians - truth, truth])
        errors, median_errors, sizes = compute_norms(np.where(np.isnan(terms).any(0), 0, terms))
        is_compared = is_counted[self.indices] & (median_errors > precision * sizes)
        return compute_error_ratio(errors[is_compared], median_errors[is_compared])
