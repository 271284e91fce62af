"""Sparse matrices that interpolate from a grid or a point cloud to arbitrary points, using nearest neighbors."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from flowop.spaces.axis import Axis
from flowop.spaces.clouds import PrincipalFrame, append_periodic_images, deduplicate_points, wrap_periodic

STENCIL_SIZES = (1, 6, 12, 20)
"""The neighbor count of a cloud's stencil, indexed by dimension: twice the dimension of the quadratic polynomials."""

BLOCK_POINT_COUNT = 256
MAX_AMPLIFICATION = 8
"""A stencil that can amplify noise by more than this factor is recomputed with more distant neighbors."""


def _build_csr_matrix(column_indices: np.ndarray, weights: np.ndarray, column_count: int) -> sparse.csr_array:
    row_count, stencil_size = column_indices.shape
    row_offsets = np.arange(row_count + 1) * stencil_size
    return sparse.csr_array((weights.ravel(), column_indices.ravel(), row_offsets), shape=(row_count, column_count))


def _compute_lagrange_weights(axis: Axis, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the four nodes around each x, and their Lagrange polynomials evaluated at x."""
    node_count = axis.cell_count if axis.periodic else axis.size
    knots, node_indices = axis.coordinates()[:node_count], np.arange(node_count)
    if axis.periodic:
        periods, node_indices = np.divmod(np.arange(-2, node_count + 2), node_count)
        knots = knots[node_indices] + periods * axis.extent
    width = min(4, len(knots))
    knot_indices = (np.searchsorted(knots, x) - 2).clip(0, len(knots) - width) + np.arange(width)[:, None]
    stencil_knots, weights = knots[knot_indices], np.ones(knot_indices.shape)
    for shift in range(1, width):
        other_knots = np.roll(stencil_knots, shift, 0)
        weights *= (x - other_knots) / (stencil_knots - other_knots)
    return node_indices[knot_indices].T, weights.T


class GridStencils:
    """Tensor products of local cubic interpolants."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes

    def build_matrix(self, targets: np.ndarray) -> sparse.csr_array:
        indices, weights = np.zeros((len(targets), 1), int), np.ones((len(targets), 1))
        for axis, x in zip(self.axes, wrap_periodic(targets, self.axes).T, strict=True):
            axis_indices, axis_weights = _compute_lagrange_weights(axis, x)
            indices = (indices[:, :, None] * axis.size + axis_indices[:, None]).reshape(len(x), -1)
            weights = (weights[:, :, None] * axis_weights[:, None]).reshape(len(x), -1)
        return _build_csr_matrix(indices, weights, math.prod(axis.size for axis in self.axes))

    def compute_relative_distances(self, targets: np.ndarray) -> np.ndarray:
        distances = []
        for axis, x in zip(self.axes, targets.T, strict=True):
            widths = axis.get_cell_widths()
            distances.append(np.maximum(-x / widths[0], (x - axis.extent) / widths[-1]).clip(0) * (not axis.periodic))
        return np.linalg.norm(distances, axis=0)


def _compute_spline_weights(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, at the origin, of the spline Σ cⱼ|x − xⱼ|³ + quadratic, and each stencil's amplification.

    `offsets` holds the xⱼ, with shape (points, neighbors, dim). The amplification is the L¹ norm of the weights,
    plus a penalty for any error on linear functions.
    """
    point_count, neighbor_count, dim = offsets.shape
    offsets = offsets / (abs(offsets).max((1, 2), keepdims=True) + 1e-300)
    left, right = np.triu_indices(dim)
    constants = np.ones((point_count, neighbor_count, 1))
    monomials = np.concatenate([constants, offsets, offsets[..., left] * offsets[..., right]], 2)
    squared_norms = np.einsum("pkd,pkd->pk", offsets, offsets)
    squared_distances = abs(squared_norms[:, :, None] + squared_norms[:, None] - 2 * offsets @ offsets.mT)
    system_size = neighbor_count + monomials.shape[2]
    system = np.zeros((point_count, system_size, system_size))
    system[:, :neighbor_count, :neighbor_count] = squared_distances * np.sqrt(squared_distances)
    system[:, :neighbor_count, neighbor_count:] = monomials
    system[:, neighbor_count:, :neighbor_count] = monomials.mT
    # Regularization relaxes the monomials that are dependent on a curve or surface, the quadratic ones first.
    regularization = np.repeat([1e-10, 0, -1e-13, -1e-5], [neighbor_count, 1, dim, len(left)])
    system.reshape(point_count, -1)[:, :: system_size + 1] = regularization
    right_side = np.zeros((point_count, system_size, 1))
    right_side[:, :neighbor_count, 0], right_side[:, neighbor_count] = squared_norms * np.sqrt(squared_norms), 1
    weights = np.linalg.solve(system, right_side)[:, :neighbor_count, 0]
    linear_errors = abs(np.einsum("pk,pkd->pd", weights, offsets)).sum(1)
    return weights, abs(weights).sum(1) + 1e6 * linear_errors


class CloudStencils:
    """Local polyharmonic splines. Coincident points are merged, and their values averaged."""

    def __init__(self, cloud: np.ndarray, axes: Sequence[Axis]) -> None:
        if len(axes) > 3:
            raise ValueError(f"the points have {len(axes)} dimensions, expected at most 3 for interpolation")
        points, inverse_indices = deduplicate_points(wrap_periodic(cloud, axes))
        points, source_indices = append_periodic_images(points, axes)
        fractions = 1 / np.bincount(inverse_indices)[inverse_indices]
        self.averaging_matrix = sparse.csr_array((fractions, (inverse_indices, np.arange(len(cloud)))))[source_indices]
        self.axes, self.frame = axes, PrincipalFrame(points)
        self.frame.correct_anisotropy(points)
        self.tree = KDTree(self.frame.transform(points), balanced_tree=False)

    def build_matrix(self, targets: np.ndarray) -> sparse.csr_array:
        targets, rank = self.frame.transform(wrap_periodic(targets, self.axes)), self.frame.rank
        size = min(STENCIL_SIZES[rank], self.tree.n)
        distances, nearest = self.tree.query(targets)
        indices, weights = nearest[:, None].repeat(size, 1), np.eye(1, size).repeat(len(targets), 0)
        amplifications = np.where((distances > 1e-12) & (rank > 0), np.inf, 0)
        for candidate_count in sorted({min(size * factor, self.tree.n) for factor in (1, 4, 16, 64)}):
            # A wider stencil includes the nearest neighbors, and samples the others with an increasing stride.
            skips = np.round((candidate_count - size) * np.linspace(0, 1, size) ** 3).astype(int)
            pending = np.flatnonzero(amplifications > MAX_AMPLIFICATION)
            for start in range(0, len(pending), BLOCK_POINT_COUNT):
                block = pending[start : start + BLOCK_POINT_COUNT]
                neighbors = self.tree.query(targets[block], np.arange(size) + skips + 1)[1]
                offsets = (self.tree.data[neighbors] - targets[block, None])[..., :rank]
                new_weights, new_amplifications = _compute_spline_weights(offsets)
                is_better = new_amplifications < amplifications[block] / 2
                block = block[is_better]
                indices[block], weights[block] = neighbors[is_better], new_weights[is_better]
                amplifications[block] = new_amplifications[is_better]
        return _build_csr_matrix(indices, weights, self.tree.n) @ self.averaging_matrix

    def compute_relative_distances(self, targets: np.ndarray) -> np.ndarray:
        distances, nearest = self.tree.query(self.frame.transform(wrap_periodic(targets, self.axes)))
        if not self.frame.rank:
            return np.where(distances > 0, np.inf, 0)
        spacings = self.tree.query(self.tree.data, [min(2 * self.frame.rank + 1, self.tree.n)])[0][:, 0]
        # In a random cluster or a boundary layer, the nearest neighbors underestimate the spacing.
        return distances / np.maximum(spacings[nearest], spacings.mean())
