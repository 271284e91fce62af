"""Detect an array that is another one rescaled, or is included in it. Such an input would give the output away."""

from collections.abc import Iterator

import numpy as np

from flowop.data.labelled import LabelledArray
from flowop.data.lazy import LazyArray

MAX_COMPARED_SAMPLES = 4
MAX_COMPARED_POINTS = 4096
MAX_COMPARED_CHANNELS = 256
MIN_CORRELATION = 1 - 1e-6


def _squeeze(array: LabelledArray) -> LazyArray:
    """Return the values with the samples first, and no other axis of length 1."""
    sample_axis = array.find_axis("sample")
    if sample_axis is None:
        is_record = all(dimension.kind for dimension in array.dimensions)
        values = array.values.insert_axis(0) if is_record else array.values
    else:
        values = array.values.transpose([sample_axis, *(axis for axis in range(array.ndim) if axis != sample_axis)])
    for axis in range(values.ndim - 1, 0, -1):
        values = values.drop_axis(axis) if values.shape[axis] == 1 else values
    return values


def _iterate_channel_views(values: LazyArray) -> Iterator[LazyArray]:
    """Yield the values as (samples, *points, channels), with no axis or each axis in turn as the channels."""
    yield values.insert_axis(values.ndim)
    for axis in range(1, values.ndim) if values.ndim > 2 else ():
        yield values.transpose([*(other for other in range(values.ndim) if other != axis), axis])


def _read_probe(view: LazyArray) -> np.ndarray:
    """Return (samples, points, channels) from a bounded block. The points of scalars are their samples."""
    if view.ndim == 2:
        return np.asarray(view.read((slice(0, MAX_COMPARED_POINTS), slice(None)))).real[None].astype(float)
    length = int(MAX_COMPARED_POINTS ** (1 / (view.ndim - 2)))
    points = [slice(0, size, -(-size // length)) for size in view.shape[1:-1]]
    block = np.asarray(view.read((slice(0, MAX_COMPARED_SAMPLES), *points, slice(0, MAX_COMPARED_CHANNELS))))
    return block.real.reshape(len(block), -1, block.shape[-1]).astype(float)


def _find_proportional_channels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each pair of channels, whether one is an affine function of the other in every sample."""
    correlations = []
    for sample in np.concatenate([first, second], -1):
        values = sample[np.isfinite(sample).all(1)]
        if len(values) > 4:
            with np.errstate(all="ignore"):
                correlations.append(np.abs(np.corrcoef(values.T))[: first.shape[-1], first.shape[-1] :])
    # A sample in which a channel is constant says nothing.
    lowest = np.fmin.reduce(correlations) if correlations else np.zeros((1, 1))
    return lowest > MIN_CORRELATION


def find_relation(first: LabelledArray, second: LabelledArray) -> str | None:
    """Return how `first` gives `second` away, as a phrase to put between their names, or None if it does not."""
    if not first.is_numeric or not second.is_numeric or not first.ndim or not second.ndim:
        return None
    headers = [set(array.dimensions[-1].labels) for array in (first, second)]
    if first.table and first.table == second.table and not headers[0].isdisjoint(headers[1]):
        return "shares columns with"
    second_views = list(_iterate_channel_views(_squeeze(second)))
    for first_view in _iterate_channel_views(_squeeze(first)):
        for second_view in second_views:
            if first_view.shape[:-1] != second_view.shape[:-1]:
                continue
            channel_counts = first_view.shape[-1], second_view.shape[-1]
            if min(channel_counts) > 16:
                continue
            is_proportional = _find_proportional_channels(_read_probe(first_view), _read_probe(second_view))
            is_included, includes = is_proportional.any(1).all(), is_proportional.any(0).all()
            if is_included or includes:
                return (
                    "is a rescaled copy of"
                    if is_included and includes
                    else "is included in"
                    if is_included
                    else "includes"
                )
    return None
