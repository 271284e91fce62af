"""Norms that cannot overflow, and the detection of values that are zero up to round-off."""

import numpy as np

from flowop.data.variable import Variable

ZERO_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
"""Relative to an output's magnitude. It holds for float64 too, which often stores the results of a float32 solver."""
MIN_GAP = 1e3
"""Round-off lies this factor below the smallest real sample. An output that spans decades has no such gap."""
MAX_ROUNDOFF = 1e-3
"""A larger value is round-off only in a minority of the samples, since an outlier can inflate the magnitude."""
NOISE_TOLERANCE = 1e-12
MAX_RESOLVED_ERROR = 0.5
"""A truth that is predicted to within this fraction is no round-off, however small it is."""


def compute_norms(values: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms along the last axis, also where the squares overflow or underflow."""
    if values.shape[-1] == 1:
        return np.abs(values[..., 0])
    with np.errstate(over="ignore", under="ignore"):
        norms = np.asarray(np.sqrt(np.vecdot(values, values)))
    is_extreme = ~((norms > 1e-140) & (norms < 1e140))
    if is_extreme.any():
        magnitudes = np.abs(values[is_extreme]).max(-1, keepdims=True).clip(np.finfo(float).tiny, np.finfo(float).max)
        norms[is_extreme] = np.linalg.norm(values[is_extreme] / magnitudes, axis=-1) * magnitudes[:, 0]
    return norms


def get_precision(variable: Variable) -> float:
    """Return the relative difference below which two values of `variable` are equal up to round-off."""
    return float(np.clip(np.finfo(variable.layout.dtype).eps, 1e-14, np.finfo(np.float32).eps))


def is_negligible(size: float, magnitude: float) -> bool:
    return bool(size <= min(ZERO_TOLERANCE * magnitude, MAX_ROUNDOFF))


def find_zero_truths(sizes: np.ndarray, errors: np.ndarray, magnitude: float) -> np.ndarray:
    """Return which truths are zero, exactly or up to round-off.

    Args:
        sizes: The root mean square of each truth.
        errors: That of each error.
        magnitude: That of the training outputs, or 0 if it is unknown.

    >>> find_zero_truths(np.array([1, 0.1, 1e-17, 0]), np.full(4, 1e-3), 1).tolist()
    [False, False, True, True]
    >>> bool(find_zero_truths(np.logspace(0, -12, 13), np.full(13, 1e-3), 1).any())
    False
    """
    magnitude = magnitude or sizes.max()
    levels = np.sort(np.append(sizes, magnitude))[::-1]
    is_below_gap = (levels[1:] <= ZERO_TOLERANCE * magnitude) & (levels[1:] <= levels[:-1] / MIN_GAP)
    is_minority = np.arange(len(levels) - 1, 0, -1) < sizes.size / 2
    threshold = levels[1:][is_below_gap & (is_minority | (levels[1:] <= MAX_ROUNDOFF))].max(initial=0)
    return (sizes == 0) | ((sizes <= threshold) & (errors > MAX_RESOLVED_ERROR * sizes))


def find_decayed_frames(sizes: np.ndarray, errors: np.ndarray, start_sizes: np.ndarray) -> np.ndarray:
    """Return which of the (frames, samples) have decayed to the round-off of an earlier frame of their trajectory."""
    peaks = np.maximum(np.maximum.accumulate(sizes, 0), start_sizes)
    return (sizes <= ZERO_TOLERANCE * peaks) & (errors > MAX_RESOLVED_ERROR * sizes)


def is_noise(size: float, error: float, magnitude: float, largest_magnitude: float) -> bool:
    """Whether an output was round-off in training too: tiny, also beside the largest output, and unpredictable.

    Args:
        size: The root mean square of its truth.
        error: That of its error.
        magnitude: That of its training values.
        largest_magnitude: The largest `magnitude` of all outputs.
    """
    return max(size, magnitude) < NOISE_TOLERANCE * min(1, largest_magnitude) and error > MAX_RESOLVED_ERROR * size
