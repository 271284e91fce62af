"""Resampling between two spaces of one domain: by cubic splines between grids, and otherwise by local stencils."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from scipy.interpolate import CubicSpline
from torch import Tensor

from flowop.spaces.axis import Axis
from flowop.spaces.grid import Grid
from flowop.spaces.points import Points
from flowop.spaces.space import Space
from flowop.spaces.stencils import CloudStencils, GridStencils

MAX_DENSE_RESTRICTION_SIZE = 2**22


def _build_spline(values: np.ndarray, axis_index: int, source: Axis) -> CubicSpline:
    knots = source.coordinates()
    if source.periodic:
        knots = np.append(knots[: source.cell_count], knots[0] + source.extent)
        values = values.take(np.arange(source.cell_count + 1) % source.cell_count, axis_index)
    return CubicSpline(knots, values, axis_index, "periodic" if source.periodic else "not-a-knot")


def _interpolate_axis(values: np.ndarray, axis_index: int, source: Axis, target: Axis) -> np.ndarray:
    return _build_spline(values, axis_index, source)(target.coordinates())


def _find_changed_axes(source: Grid, target: Grid) -> list[tuple[int, Axis, Axis]]:
    """Return each pair of axes that differ, preceded by its index in an array with a leading batch axis."""
    pairs = enumerate(zip(source.axes, target.axes, strict=True), 1)
    return [(index, first, second) for index, (first, second) in pairs if first != second]


def iterate_stencils(
    source: Space, target: Space
) -> Iterator[tuple[slice, np.ndarray, CloudStencils | GridStencils, Space]]:
    """Yield (sample slice, valid source indices, stencils, target space) for each distinct pair of point sets."""
    if source.dim != target.dim:
        raise ValueError(f"the target points have {target.dim} dimensions, expected {source.dim} as in the source")
    cloud_counts = [
        space.cloud_count for space in (source, target) if isinstance(space, Points) and space.is_per_sample
    ]
    for index in range(max(cloud_counts, default=1)):
        if source.is_per_sample or index == 0:
            source_indices, cloud = source.take(index).get_valid_points()
            stencils = CloudStencils(cloud, source.axes) if isinstance(source, Points) else GridStencils(source.axes)
        yield slice(index, index + 1) if cloud_counts else slice(None), source_indices, stencils, target.take(index)


def interpolate(values: np.ndarray, source: Space, target: Space) -> np.ndarray:
    """Interpolate functions onto other points of the same domain.

    Args:
        values: Functions of shape (batch, *source.shape, channels).
        source: The points of `values`.
        target: The points of the result, which is zero at their padding.

    >>> cloud = Points([[0.0], [0.3], [1.0]])
    >>> interpolate(np.array([[[1.0], [1.6], [3.0]]]), cloud, Grid.regular([3])).round(6).ravel().tolist()
    [1.0, 2.0, 3.0]
    """
    if source is target:
        return values
    if isinstance(source, Grid) and isinstance(target, Grid):
        for axis_index, source_axis, target_axis in _find_changed_axes(source, target):
            values = _interpolate_axis(values, axis_index, source_axis, target_axis)
        return values
    source.check_shape(values)
    target.check_batch_size(len(values))
    batch_size, channels = len(values), values.shape[-1]
    flat_values = values.reshape(batch_size, math.prod(source.shape), channels)
    result = np.zeros((batch_size, math.prod(target.shape), channels), np.result_type(values, np.float32))
    for sample_slice, source_indices, stencils, sample_target in iterate_stencils(source, target):
        target_indices, coordinates = sample_target.get_valid_points()
        source_values = flat_values[sample_slice].transpose(1, 0, 2)[source_indices]
        matrix = stencils.build_matrix(coordinates).astype(result.dtype)
        target_values = matrix @ source_values.reshape(len(source_indices), -1)
        target_values = target_values.reshape(len(target_indices), *source_values.shape[1:])
        result[sample_slice, target_indices] = target_values.transpose(1, 0, 2)
    return result.reshape(batch_size, *target.shape, channels)


@lru_cache(maxsize=4)
def _build_restriction_matrix(fine: Axis, coarse: Axis) -> Tensor:
    unknown_count = coarse.cell_count if coarse.periodic else coarse.size
    # The tails of a spline decay into subnormal numbers, on which products are many times slower.
    splines = torch.from_numpy(_interpolate_axis(np.eye(unknown_count), 0, coarse, fine)).hardshrink(1e-14)
    weighted = splines.T * torch.from_numpy(fine.weights())
    matrix = torch.linalg.inv(weighted @ splines) @ weighted
    return matrix.hardshrink(1e-14)[torch.arange(coarse.size) % unknown_count]


@lru_cache(maxsize=4)
def _build_restriction_factors(fine: Axis, coarse: Axis) -> tuple[np.ndarray, sparse.sparray]:
    """Return the restriction matrix as a small dense factor, and a sparse one that takes moments in each interval."""
    unknown_count = coarse.cell_count if coarse.periodic else coarse.size
    spline = _build_spline(np.eye(unknown_count), 0, coarse)
    knots, positions = spline.x, fine.coordinates()
    positions = knots[0] + (positions - knots[0]) % coarse.extent if coarse.periodic else positions
    intervals = (np.searchsorted(knots, positions, "right") - 1).clip(0, len(knots) - 2)
    monomials = np.vander(positions - knots[intervals], 4)
    indices, pointers = 4 * intervals[:, None] + np.arange(4), 4 * np.arange(fine.size + 1)
    evaluation, moments = (
        sparse.csr_array((entries.ravel(), indices.ravel(), pointers), (fine.size, 4 * (len(knots) - 1)))
        for entries in (monomials, monomials * fine.weights()[:, None])
    )
    coefficients = spline.c.transpose(1, 0, 2).reshape(-1, unknown_count)
    gram = coefficients.T @ ((moments.T @ evaluation) @ coefficients)
    return np.linalg.solve(gram, coefficients.T)[np.arange(coarse.size) % unknown_count], moments.T


def _restrict_long_axis(values: Tensor, axis_index: int, fine: Axis, coarse: Axis) -> Tensor:
    """Restrict in time and memory that are linear in the size of `fine`."""
    dense_factor, moments = _build_restriction_factors(fine, coarse)
    by_node = values.movedim(axis_index, 0)
    restricted = dense_factor @ (moments @ by_node.reshape(fine.size, -1).numpy(force=True))
    return torch.from_numpy(restricted).to(values).view(-1, *by_node.shape[1:]).movedim(0, axis_index)


def restrict(values: Tensor, fine: Grid, coarse: Grid) -> Tensor:
    """Return the values on `coarse` whose spline is the L² projection of `values` on `fine`.

    Unlike striding, this preserves the position of a discontinuity between coarse nodes.
    """
    for axis_index, fine_axis, coarse_axis in _find_changed_axes(fine, coarse):
        if fine_axis.size * coarse_axis.size > MAX_DENSE_RESTRICTION_SIZE:
            values = _restrict_long_axis(values, axis_index, fine_axis, coarse_axis)
            continue
        # Streamed samples are restricted inside a training step, which may run under autocast.
        with torch.autocast(values.device.type, enabled=False):
            matrix = _build_restriction_matrix(fine_axis, coarse_axis).to(values)
            values = torch.tensordot(values, matrix, ([axis_index], [1]))
        values = values.movedim(-1, axis_index)
    return values.contiguous()
