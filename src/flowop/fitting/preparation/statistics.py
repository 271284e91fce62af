"""Measure the statistics that normalize the variables of one role."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowop.data.geometry import Geometry
from flowop.data.indexing import split_into_chunks
from flowop.data.lazy import Array, LazyArray
from flowop.data.variable import Variable
from flowop.spaces import Points, Space
from flowop.surrogate.normalization import Normalizer, apply_log_transform, stack_channels

DOMINANT_MEAN_RATIO = 10
"""A mean field this many times larger than the variation about it is subtracted point by point."""
SUBSAMPLE_VALUES = 2**24
UNSEEN_CATEGORY_SCALE = 0.5
MAX_BOUNDARY_SEARCH_POINTS = 2**21
MAX_LOOPED_CHANNELS = 8
"""NumPy reduces over outer axes slowly if the innermost axis is this short."""


def _subsample_streamed(arrays: Sequence[Array], indices: np.ndarray) -> np.ndarray:
    """Return all `indices`, or for streamed data evenly spaced ones and those with the extremes of each vector."""
    if not any(isinstance(array, LazyArray) for array in arrays):
        return indices
    count = max(16, SUBSAMPLE_VALUES // max(math.prod(array.shape[1:]) for array in arrays))
    vectors = [array[indices] for array in arrays if isinstance(array, np.ndarray) and array.ndim == 2]
    extremes = [indices[find(values, 0)] for values in vectors for find in (np.argmin, np.argmax)]
    return np.unique(np.concatenate([np.sort(indices)[:: max(1, len(indices) // count)], *extremes]))


def _compute_skewness(values: np.ndarray) -> float:
    centered = values - values.mean()
    return float(np.mean(centered**3) / (centered.std() ** 3 or math.inf))


def _is_log_normal(values: np.ndarray, minimum: float, maximum: float) -> bool:
    """Return whether a channel is positive with a long tail that its logarithm lacks, as a permeability often is."""
    if not minimum > 0:
        return False
    subsample = values[:: max(1, min(len(values) // 16, values.size // 2**18))] / np.float64(maximum)
    subsample = subsample[~np.isnan(subsample)]
    logarithms = np.log(subsample.clip(1e-300))
    # A parameter that is swept over a decade or more is usually spaced evenly in its logarithm.
    min_skewness = 0.7 if values.ndim == 1 and maximum > 8 * minimum else 2
    has_long_tail = _compute_skewness(subsample) > min_skewness
    return has_long_tail and abs(_compute_skewness(logarithms)) < 0.7 and bool(logarithms.std() < 4)


def _choose_transforms(
    variables: Sequence[Variable], arrays: Sequence[Array], indices: np.ndarray, is_input: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each channel whether to take its logarithm, a unit in which its square is finite, and its range."""
    log_transformed, units, ranges = [], [], []
    for variable, array in zip(variables, arrays, strict=True):
        values = array[indices] if isinstance(array, LazyArray) else array
        allows_logarithm = is_input and not variable.categories and not variable.layout.is_complex
        for channel in np.moveaxis(values, -1, 0):
            minimum, maximum = float(np.fmin.reduce(channel, None)), float(np.fmax.reduce(channel, None))
            if math.isnan(minimum):
                raise ValueError(f"{variable.name}: every value of a channel is missing")
            log_transformed.append(allows_logarithm and _is_log_normal(channel, minimum, maximum))
            # Dividing by a power of two is exact.
            exponent = min(math.frexp(max(-minimum, maximum))[1], 1023)
            units.append(1.0 if log_transformed[-1] else 2.0**exponent)
            ranges.append((minimum, maximum))
    return np.array(log_transformed, bool), np.array(units, float), np.array(ranges, float).reshape(-1, 2).T


def _accumulate_moments(
    arrays: Sequence[Array], indices: np.ndarray, space: Space, transform: Callable[[Tensor], Tensor], units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the mean, variance and count of valid values at each point, and the count if none were missing.

    Points that differ by sample are pooled.
    """
    pooled_axes = (0, 1) if space.is_per_sample else (0,)
    origin, expected_count = None, 0
    counts, sums, square_sums = np.zeros((3, 1))
    for chunk in split_into_chunks(len(indices), math.prod(space.shape) * max(1, len(units))):
        chunk_space = space.take(indices[chunk])
        values = transform(stack_channels(arrays, indices[chunk], chunk_space))
        deviations = values.div_(torch.from_numpy(units)).numpy()
        # Sums of deviations from a value in the data do not cancel, however large the offset is.
        if origin is None:
            origin = np.nan_to_num(np.fmax.reduce(deviations, pooled_axes))
        deviations -= origin
        is_missing = np.isnan(deviations)
        deviations[is_missing] = 0
        counts, sums = counts + (~is_missing).sum(pooled_axes), sums + deviations.sum(pooled_axes)
        square_sums = square_sums + np.square(deviations, out=deviations).sum(pooled_axes)
        shape, valid_mask = deviations.shape[:-1], chunk_space.valid_mask
        expected_count += math.prod(shape) if valid_mask is None else int(valid_mask.expand(shape).sum())
    assert origin is not None
    mean_deviations = sums / counts.clip(1)
    return origin + mean_deviations, square_sums / counts.clip(1) - mean_deviations**2, counts, expected_count


def fit_normalizer(
    variables: Sequence[Variable],
    space: Space,
    indices: np.ndarray,
    *,
    is_input: bool = False,
    log_shifts: Mapping[int, float] | None = None,
) -> Normalizer:
    """Measure the samples at `indices` in float64.

    An input is log-transformed if its distribution suggests it. Of an output, the channels in `log_shifts` are.
    """
    arrays = [variable.values for variable in variables if variable.values is not None]
    indices = _subsample_streamed(arrays, indices)
    log_transformed, units, value_range = _choose_transforms(variables, arrays, indices, is_input)
    shifts = np.zeros(len(units))
    for channel, shift in (log_shifts or {}).items():
        log_transformed[channel], units[channel], shifts[channel] = True, 1.0, shift
    transform = partial(apply_log_transform, log_transformed=log_transformed, shifts=shifts)
    means, variances, counts, expected_count = _accumulate_moments(arrays, indices, space, transform, units)

    point_axes = () if space.is_per_sample else tuple(range(len(space.shape)))
    valid_mask = counts > 0
    point_weights = valid_mask / valid_mask.sum(point_axes).clip(1)
    global_mean = (means * point_weights).sum(point_axes)
    mean = np.where(valid_mask, means, global_mean)
    sample_variance = (variances * point_weights).sum(point_axes).clip(0)
    spatial_variance = (np.square(mean - global_mean) * point_weights).sum(point_axes)
    # Rounding in the mean of a constant must not count as variation.
    spatial_variance = np.where(np.ptp(mean, axis=point_axes) > 1e-14 * np.abs(global_mean), spatial_variance, 0)
    global_mean = np.where(spatial_variance > 0, global_mean, mean.max(point_axes))
    is_pointwise = spatial_variance > DOMINANT_MEAN_RATIO**2 * sample_variance
    offset = np.where(is_pointwise, mean, global_mean) * units
    scale = np.sqrt(sample_variance + np.where(is_pointwise, 0, spatial_variance)) * units

    # A category may occur only outside `indices`. With a scale of zero, its samples would be rejected as changed.
    is_category = np.array([bool(v.categories) for v in variables for _ in range(v.channel_count)], bool)
    scale = np.where(is_category & (scale == 0), UNSEEN_CATEGORY_SCALE, scale)
    has_missing = counts.sum(point_axes) < expected_count
    statistics = mean * units, offset, scale, log_transformed, has_missing, valid_mask
    return Normalizer(tuple(variables), space, *statistics, value_range=value_range, log_shifts=shifts)


def measure_extremes(values: np.ndarray, leading_axis_count: int = 1) -> np.ndarray:
    """Return the minimum and maximum of the valid values in float64, with the shape (2, *leading axes, channels)."""
    axes, functions = tuple(range(leading_axis_count, values.ndim - 1)), (np.fmin, np.fmax)
    if values.shape[-1] > MAX_LOOPED_CHANNELS:
        return np.array([function.reduce(values, axes) for function in functions], float)
    channels = np.moveaxis(values, -1, 0)
    return np.array([np.stack([function.reduce(c, axes) for c in channels], -1) for function in functions], float)


def fit_frame_normalizer(variables: Sequence[Variable], space: Space, indices: np.ndarray) -> Normalizer:
    """Like `fit_normalizer` for variables with a time axis, on frames from across the trajectories at `indices`."""
    arrays = [variable.values for variable in variables if variable.values is not None]
    frame_size = max((math.prod(array.shape[2:]) for array in arrays), default=1)
    frame_count = arrays[0].shape[1] if arrays else 1
    stride = max(1, frame_count * frame_size * min(len(indices), 16) // (SUBSAMPLE_VALUES // 4))
    indices = np.sort(indices[: max(16, SUBSAMPLE_VALUES // 4 // (frame_size * frame_count))])
    frame_variables = [
        replace(variable, values=np.concatenate([array[index][0, ::stride] for index in indices[:, None]]))
        for variable, array in zip(variables, arrays, strict=True)
    ]
    frame_owners = np.repeat(indices, len(range(0, frame_count, stride)))
    normalizer = fit_normalizer(
        frame_variables, space.take(frame_owners), np.arange(len(frame_owners) if arrays else 1)
    )
    loaded = [array for array in arrays if isinstance(array, np.ndarray)]
    if arrays and len(loaded) == len(arrays):
        normalizer = replace(normalizer, value_range=np.concatenate([measure_extremes(a, 0) for a in loaded], -1))
    return replace(normalizer, variables=tuple(variables), space=space)


def uses_boundary_distance(geometry: Geometry) -> bool:
    """Return whether the geometry is an input whose boundary is found with its weights, or is quick to find."""
    space = geometry.space
    if not isinstance(space, Points) or not space.is_per_sample or geometry.is_query_only:
        return False
    is_small = space.dim <= 2 and space.cloud_count * space.shape[0] <= MAX_BOUNDARY_SEARCH_POINTS
    return geometry.has_estimated_weights or is_small
