"""Random projections of the samples, which preserve the distances between them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.indexing import split_into_chunks
from flowop.data.lazy import Array
from flowop.data.options import Role

INPUT_ROLES: tuple[Role, ...] = ("input", "trajectory", "parameters", "forcing")
MAX_SKETCH_WIDTH = 256
MIN_SKETCH_WIDTH = 32
MAX_SKETCH_VALUES = 2**21
CHUNK_VALUES = 2**20
MAX_SCALE_SAMPLES = 64
LOGARITHMIC_RANGE = 30
"""A positive parameter whose maximum exceeds its minimum by this factor is compared by its logarithm."""


class Selection(NamedTuple):
    """Some samples of a dataset."""

    dataset: FunctionDataset
    indices: np.ndarray


def list_arrays(dataset: FunctionDataset, roles: Sequence[Role] = INPUT_ROLES) -> list[Array]:
    """Return the values of these roles, and the points if they are an input."""
    arrays = [variable.values for variable in dataset.get_variables(*roles) if variable.values is not None]
    geometry = dataset.input_geometry
    if geometry.space.is_per_sample and not geometry.is_query_only:
        points, valid_mask = geometry.space.coordinates().numpy(force=True), geometry.space.valid_mask
        arrays.append(points if valid_mask is None else np.where(valid_mask.numpy()[..., None], points, np.nan))
    return arrays


def has_only_vectors(dataset: FunctionDataset) -> bool:
    return all(array.ndim == 2 for array in list_arrays(dataset))


def _replace_non_finite(values: np.ndarray, replacement: np.ndarray | float) -> np.ndarray:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, replacement)


def _measure_channels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each channel of (samples, points, channels), and the typical norm of a sample's deviation."""
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0).astype(float).clip(-1e100, 1e100)
    point_means = values.sum(0) / is_finite.sum(0).clip(min=1)
    means = values.sum((0, 1)) / is_finite.sum((0, 1)).clip(min=1)
    deviations = np.sqrt(np.square((values - point_means) * is_finite).sum(1).mean(0))
    # Round-off in a constant channel must not count as much as the variation of the others.
    scales = np.maximum(deviations, 1e-5 * np.sqrt(np.square(values).sum(1).mean(0)))
    return means, np.where(scales > 0, scales, 1)


def project_rows(rows: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    """Return a count sketch: column k of `rows`, times its weight, is added to column k modulo `width`."""
    length = rows.shape[1]
    if length <= width:
        return rows * weights[:length]
    end = length - length % width
    sketch = np.einsum("ijk,jk->ik", rows[:, :end].reshape(len(rows), -1, width), weights[:end].reshape(-1, width))
    sketch[:, : length - end] += rows[:, end:] * weights[end:length]
    return sketch


def generate_signs(count: int, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng(seed).random(count) < 0.5, -1.0, 1.0)


def _sketch_vectors(values: np.ndarray, width: int, seed: int) -> np.ndarray:
    values = values.astype(float)
    minima, maxima = values.min(0), values.max(0)
    is_logarithmic = (minima > 0) & (maxima / LOGARITHMIC_RANGE > minima)
    values[:, is_logarithmic] = np.log(values[:, is_logarithmic])
    means, scales = _measure_channels(values[:, None])
    return project_rows(_replace_non_finite(values, means), generate_signs(len(scales), seed) / scales, width)


def _sketch_fields(parts: Sequence[tuple[Array, np.ndarray]], width: int, seed: int) -> np.ndarray:
    """Of meshes, the parts may differ in their padding, which does not affect the sketch."""
    first, first_indices = parts[0]
    channel_count, length = first.shape[-1], max(math.prod(array.shape[1:]) for array, _ in parts)
    count = min(MAX_SCALE_SAMPLES, max(4, CHUNK_VALUES // 4 // length))
    subsample = first[np.random.default_rng(0).permutation(first_indices)[:count]]
    scales = _measure_channels(subsample.reshape(len(subsample), -1, channel_count))[1]
    weights = generate_signs(length, seed) / np.tile(scales, length // channel_count)
    sketches = []
    for array, indices in parts:
        for chunk in split_into_chunks(len(indices), length, CHUNK_VALUES):
            rows = _replace_non_finite(array[indices[chunk]].reshape(len(chunk), -1), 0)
            sketch = project_rows(rows, weights, width)
            sketches.append(np.pad(sketch, ((0, 0), (0, min(width, length) - sketch.shape[1]))))
    return np.concatenate(sketches)


def compute_sketches(selections: Sequence[Selection], roles: Sequence[Role] = INPUT_ROLES) -> np.ndarray:
    """Return a row for each selected sample, to which every value contributes. Each channel has about unit variance."""
    sample_count = sum(len(selection.indices) for selection in selections)
    width = int(np.clip(MAX_SKETCH_VALUES // sample_count, MIN_SKETCH_WIDTH, MAX_SKETCH_WIDTH))
    columns = [np.zeros((sample_count, 0))]
    for seed, arrays in enumerate(zip(*(list_arrays(dataset, roles) for dataset, _ in selections), strict=False)):
        parts = [(array, indices) for array, (_, indices) in zip(arrays, selections, strict=True)]
        if arrays[0].ndim == 2:
            columns.append(_sketch_vectors(np.concatenate([array[indices] for array, indices in parts]), width, seed))
        else:
            columns.append(_sketch_fields(parts, width, seed))
    sketches = np.concatenate(columns, 1).clip(-1e100, 1e100)
    return project_rows(sketches, np.ones(sketches.shape[1]), 2 * width)
