"""What an array's values suggest about its axes."""

from functools import cached_property

import numpy as np

from flowop.data.lazy import LazyArray

PROBE_VALUES = 2**19
PROBE_LENGTH = 512
RELATED = 0.5
"""Neighbours along an axis are related if its roughness is below this."""


def read_central_block(array: LazyArray) -> np.ndarray:
    """Return a block from the middle of the array, small enough to read at no cost."""
    index, remaining = [slice(None)] * array.ndim, float(PROBE_VALUES)
    for done, axis in enumerate(np.argsort(array.shape)):
        length = max(1, min(array.shape[axis], PROBE_LENGTH, int(remaining ** (1 / (array.ndim - done)))))
        start = (array.shape[axis] - length) // 2
        index[axis], remaining = slice(start, start + length), remaining / length
    return np.asarray(array.read(tuple(index)))


def _subtract_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return values - np.nansum(values, axis, keepdims=True) / np.isfinite(values).sum(axis, keepdims=True)


class AxisStatistics:
    """Statistics of a central block. Missing and infinite values are ignored."""

    def __init__(self, array: LazyArray) -> None:
        self.array = array

    @cached_property
    def values(self) -> np.ndarray:
        values = read_central_block(self.array).real.astype(float)
        values[np.isinf(values)] = np.nan
        return values

    def compute_roughness(self, axis: int) -> float:
        """Return about 0 if neighbours along `axis` are alike, 1 if they are independent, NaN if nothing varies."""
        with np.errstate(all="ignore"):
            values = _subtract_mean(self.values, axis)
            values /= np.nan_to_num(np.abs(values)).max()
            differences = np.diff(values, axis=axis)
            change, variance = (np.nansum(part**2) / np.isfinite(part).sum() for part in (differences, values))
            return float(change / (2 * variance))

    def prefers_sample_axis(self, candidate: int, other: int) -> bool:
        """Whether the values are independent along `candidate`, as samples are, and smooth along `other`."""
        if min(self.array.shape[candidate], self.array.shape[other]) <= 4:
            return False
        other_roughness = np.nan_to_num(self.compute_roughness(other), nan=np.inf)
        return bool(self.compute_roughness(candidate) > max(RELATED, 3 * other_roughness))

    def is_uncorrelated(self, axis: int, sample_axis: int) -> bool:
        """Whether neighbours along `axis` vary independently between samples, as parameters do and a field does not."""
        sample_count = self.values.shape[sample_axis]
        with np.errstate(all="ignore"):
            centered = np.moveaxis(_subtract_mean(self.values, sample_axis), axis, -1)
            table = np.nan_to_num(centered.reshape(-1, self.values.shape[axis]))
            table /= np.abs(table).max(0)
            table /= table.std(0)
            correlations = np.abs((table[:, 1:] * table[:, :-1]).mean(0))
        correlations = correlations[np.isfinite(correlations)]
        return sample_count > 2 and len(correlations) > 0 and bool(np.median(correlations) < 0.2 + sample_count**-0.5)
