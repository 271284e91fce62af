"""`spaces.resampling.interpolate` as differentiable linear maps, built once for a pair of spaces."""

import math
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from flowop.spaces import Axis, Grid, Space
from flowop.spaces.resampling import interpolate, iterate_stencils

MAX_DENSE_AXIS_SIZE = 256
MAX_DENSE_MATRIX_SIZE = 2**17
MAX_TABULATED_AXIS_SIZE = 2**16
"""Beyond this, a spline's tables outweigh a chunk of samples, so they are built only for gradients or tracing."""


def _is_recording() -> bool:
    return torch.is_grad_enabled() or torch.compiler.is_compiling()


def _to_tensor(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device, like.dtype if array.dtype.kind == "f" else None)


class _DenseSpline:
    """A cubic spline along the last axis, as a matrix."""

    def __init__(self, source: Axis, target: Axis) -> None:
        matrix = interpolate(np.eye(source.size)[..., None], Grid((source,)), Grid((target,)))[..., 0]
        # The tails of a spline decay into subnormal numbers, on which products are many times slower.
        self.matrix = np.where(abs(matrix) > 1e-14, matrix, 0)

    def __call__(self, values: Tensor) -> Tensor:
        return values @ _to_tensor(self.matrix, values)


class _TridiagonalSpline:
    """The same spline in linear time and memory. Parallel cyclic reduction solves for its slopes at the knots."""

    def __init__(self, source: Axis, target: Axis) -> None:
        self.is_periodic, self.knot_count = source.periodic, source.cell_count if source.periodic else source.size
        knots, widths, x = source.coordinates()[: self.knot_count], source.get_cell_widths(), target.coordinates()
        # Row i is lower·s[i−1] + diagonal·s[i] + upper·s[i+1] = Σ weights·(the differences across two cells).
        cells = np.arange(self.knot_count) + np.array([[-1], [0]])
        if not self.is_periodic:
            cells[:, 0], cells[:, -1] = (1, 0), (len(widths) - 1, len(widths) - 2)
        self.cells = cells % len(widths)
        upper, lower = widths[self.cells]
        diagonal, weights = 2 * (lower + upper), 3 * np.stack([lower / upper, upper / lower])
        if not self.is_periodic:
            for row, outer, inward, outward in ((0, 1, upper, lower), (-1, 0, lower, upper)):
                # The not-a-knot condition, between the outer cell and the one next to it.
                near, far = widths[self.cells[[outer, 1 - outer], row]]
                diagonal[row], inward[row], outward[row] = far, near + far, 0
                weights[[outer, 1 - outer], row] = (3 * near + 2 * far) * far / near, near**2 / far
                weights[:, row] /= near + far
        self.weights = weights / diagonal
        self.reductions = self._plan_reductions(lower / diagonal, upper / diagonal)

        x = (x - knots[0]) % source.extent + knots[0] if self.is_periodic else x
        left = (np.searchsorted(knots, x, "right") - 1).clip(0, len(widths) - 1)
        t, width = (x - knots[left]) / widths[left], widths[left]
        self.neighbors = np.stack([left, (left + 1) % self.knot_count])
        self.value_weights = np.stack([(1 + 2 * t) * (1 - t) ** 2, t**2 * (3 - 2 * t)])
        self.slope_weights = np.stack([width * t * (1 - t) ** 2, width * t**2 * (t - 1)])

    @staticmethod
    def _plan_reductions(lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
        """Return the weights of each row and its two neighbors, for steps that each square the off-diagonals."""
        reductions: list[np.ndarray] = []
        while max(abs(lower).max(), abs(upper).max()) > 1e-15:
            shift = 2 ** len(reductions)
            scale = 1 / (1 - lower * np.roll(upper, shift) - upper * np.roll(lower, -shift))
            reductions.append(np.stack([scale, -scale * lower, -scale * upper]))
            lower, upper = reductions[-1][1] * np.roll(lower, shift), reductions[-1][2] * np.roll(upper, -shift)
        return reductions

    def __call__(self, values: Tensor) -> Tensor:
        def combine(terms: Tensor, indices: np.ndarray, weights: np.ndarray) -> Tensor:
            first, second = (terms[..., _to_tensor(row, terms)] for row in indices)
            return torch.addcmul(first * _to_tensor(weights[0], terms), second, _to_tensor(weights[1], terms))

        values = values[..., : self.knot_count]
        differences = values.roll(-1, -1) - values
        slopes = combine(differences, self.cells, self.weights)
        for level, reduction in enumerate(self.reductions):
            center, before, after = _to_tensor(reduction, slopes)
            shift = 2**level % self.knot_count
            slopes = (slopes * center).addcmul(slopes.roll(shift, -1), before).addcmul(slopes.roll(-shift, -1), after)
        return combine(values, self.neighbors, self.value_weights) + combine(slopes, self.neighbors, self.slope_weights)


class Resampler:
    """Maps (batch, *source.shape, channels) to the target's points. This base class is the identity."""

    max_distances = np.zeros(1)
    """For each cloud: the largest distance of a target point from the source, in local spacings."""

    def __call__(self, values: Tensor) -> Tensor:
        return values


class _GridResampler(Resampler):
    def __init__(self, source: Grid, target: Grid) -> None:
        self.source, self.target = source, target

    @cached_property
    def _splines(self) -> dict[int, _DenseSpline | _TridiagonalSpline]:
        splines = {}
        for index, (old, new) in enumerate(zip(self.source.axes, self.target.axes, strict=True), 1):
            is_small = old.size <= MAX_DENSE_AXIS_SIZE and old.size * new.size <= MAX_DENSE_MATRIX_SIZE
            if old != new:
                splines[index] = (_DenseSpline if is_small or old.size < 5 else _TridiagonalSpline)(old, new)
        return splines

    def __call__(self, values: Tensor) -> Tensor:
        if max(*self.source.shape, *self.target.shape) > MAX_TABULATED_AXIS_SIZE and not _is_recording():
            return torch.from_numpy(interpolate(values.numpy(force=True), self.source, self.target)).to(values)
        result = values.double()
        for axis, spline in self._splines.items():
            result = spline(result.movedim(axis, -1).contiguous()).movedim(-1, axis)
        return result.to(values.dtype).contiguous()


class _StencilResampler(Resampler):
    """A sparse matrix, which is block-diagonal over the samples if either space is per-sample."""

    def __init__(self, source: Space, target: Space) -> None:
        self.shape, self.is_per_sample = target.shape, source.is_per_sample or target.is_per_sample
        source_size, target_size = math.prod(source.shape), math.prod(target.shape)
        blocks, distances = [], []
        for index, (_, source_indices, stencils, points) in enumerate(iterate_stencils(source, target)):
            target_indices, coordinates = points.get_valid_points()
            distances.append(stencils.compute_relative_distances(coordinates).max())
            matrix, row_sizes = sparse.csr_array(stencils.build_matrix(coordinates)), np.zeros(target_size, int)
            row_sizes[target_indices] = np.diff(matrix.indptr)
            blocks.append(((source_indices + index * source_size)[matrix.indices], matrix.data, row_sizes))
        self.max_distances = np.array(distances)
        self.columns, self.weights, self.row_sizes = map(np.concatenate, zip(*blocks, strict=True))

    @cached_property
    def _padded_rows(self) -> tuple[np.ndarray, np.ndarray]:
        is_used = np.arange(self.row_sizes.max()) < self.row_sizes[:, None]
        columns, weights = np.full(is_used.shape, self.columns[0]), np.zeros(is_used.shape)
        columns[is_used], weights[is_used] = self.columns, self.weights
        return columns, weights

    def __call__(self, values: Tensor) -> Tensor:
        channel_count = values.shape[-1]
        flat = values.reshape(1, -1, channel_count) if self.is_per_sample else values.flatten(1, -2)
        if _is_recording():
            columns, weights = (_to_tensor(array, flat) for array in self._padded_rows)
            result = (flat[:, columns] * weights[..., None]).sum(2)
        else:
            # This kernel stores no value for each neighbor, but has no second derivative and exports poorly.
            offsets = self.row_sizes.cumsum() - self.row_sizes
            columns, offsets, weights = (_to_tensor(array, flat) for array in (self.columns, offsets, self.weights))
            table = flat.transpose(0, 1).flatten(1).contiguous()
            result = torch.nn.functional.embedding_bag(columns, table, offsets, mode="sum", per_sample_weights=weights)
            result = result.unflatten(1, (-1, channel_count)).transpose(0, 1)
        return result.reshape(-1, *self.shape, channel_count)


def build_resampler(source: Space, target: Space) -> Resampler:
    """Return the interpolation between two spaces of one domain. Its result is zero at the target's padding."""
    if source == target:
        return Resampler()
    if isinstance(source, Grid) and isinstance(target, Grid):
        return _GridResampler(source, target)
    return _StencilResampler(source, target)
