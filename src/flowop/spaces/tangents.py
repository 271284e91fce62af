"""Quadrature on a curve or a surface: the measure of each point's Voronoi cell in its tangent space."""

import numpy as np
from scipy.spatial import KDTree

BLOCK_NEIGHBOR_COUNT = 2**15
"""The number of neighbors processed at once, chosen to fit the CPU cache."""

BASE_NEIGHBOR_COUNT = 16
"""A neighbor count that bounds nearly every cell."""

HEXAGON_NORMALS = np.exp(2j * np.pi * (np.arange(6) + 0.1) / 6)
"""The normals of the hexagon that clips an unbounded cell."""


def _measure_polygons(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the area of each polygon {v: q·v ≤ 1 for all its `normals` q}, and the length of each edge.

    Vectors are complex numbers. All polygons are traversed counterclockwise, one edge per iteration.
    """
    areas, lengths = np.zeros(len(normals)), np.zeros(normals.shape)
    active, edge = np.arange(len(normals)), abs(normals).argmax(1)
    # Rotate the nearest edge's normal onto the real axis, so that a traversal ends when it next points upward.
    normals = normals * np.exp(-1j * np.angle(normals[active, edge, None]))
    x, y, first_edge = normals.real.copy(), normals.imag.copy(), edge
    vertex, is_last_edge = 1 / normals[active, edge].conj(), np.zeros(len(active), bool)
    for _ in range(normals.shape[1] + 1):
        row_indices = np.arange(len(active))
        normal = normals[active, edge]
        direction = 1j * normal / abs(normal)
        rates = x * direction.real[:, None] + y * direction.imag[:, None]
        slacks = 1 - x * vertex.real[:, None] - y * vertex.imag[:, None]
        distances = np.full(x.shape, np.inf)
        np.divide(slacks, rates, distances, where=rates > 1e-9 * (abs(x) + abs(y)))
        next_edge = distances.argmin(1)
        step = np.where(is_last_edge, -vertex.imag, distances[row_indices, next_edge])
        areas[active] += step / abs(normal) / 2
        lengths[active, edge] += step
        is_active = ~is_last_edge
        is_last_edge = (direction.real > 1e-9) & (y[row_indices, next_edge] > -1e-9 * abs(x[row_indices, next_edge]))
        edge, vertex = np.where(is_last_edge, first_edge, next_edge), vertex + step * direction
        is_last_edge = is_last_edge[is_active]
        active, edge, first_edge, vertex, x, y = (a[is_active] for a in (active, edge, first_edge, vertex, x, y))
        if not len(active):
            break
    return areas, lengths


def _measure_voronoi_cells(offsets: np.ndarray, intrinsic_dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the measure of each cell, and a mask of the unbounded cells that more neighbors might bound.

    `offsets` has shape (points, neighbors, dim), with the nearest neighbor first.
    """
    squares = np.einsum("pkd,pkd->pk", offsets, offsets)[..., None]
    weighted_offsets = offsets / (squares + squares[:, min(2, squares.shape[1] - 1), None])
    tangents = np.linalg.eigh(weighted_offsets.mT @ offsets)[1][..., -intrinsic_dim:]
    # The bisector with a neighbor at offset d is the line q·v = 1, for q = 2d / |d|².
    normals, inverse_radius = 2 * offsets / squares @ tangents, squares[:, -1] ** -0.5
    if intrinsic_dim == 1:
        sides = normals * [1, -1]
        is_bounded = sides.max(1) > inverse_radius
        chords = np.sqrt(np.take_along_axis(squares[..., 0], sides.argmax(1), 1))
        return (is_bounded * chords).sum(1) / 2, ~is_bounded.all(1)
    # Beyond about half the last neighbor's distance, a more distant point may intersect the cell.
    normals = np.concatenate([normals[..., 0] + 1j * normals[..., 1], inverse_radius / 0.6 * HEXAGON_NORMALS], 1)
    areas, lengths = _measure_polygons(normals)
    clipped_lengths = lengths[:, -len(HEXAGON_NORMALS) :]
    outward = clipped_lengths @ HEXAGON_NORMALS
    # At a boundary point, the half of the cell on the unbounded side is outside the domain.
    boundary = np.flatnonzero(outward)
    boundary_normals = 1e5 * abs(normals[boundary]).max(1) * outward[boundary] / abs(outward[boundary])
    areas[boundary] = _measure_polygons(np.column_stack([normals[boundary], boundary_normals]))[0]
    # A few random neighbors can leave one side unbounded. Many neighbors do so only at a true boundary.
    if offsets.shape[1] <= BASE_NEIGHBOR_COUNT:
        return areas, clipped_lengths.sum(1) > 0
    return areas, abs(outward) < 0.5 * clipped_lengths.sum(1)


def estimate_manifold_weights(cloud: np.ndarray, intrinsic_dim: int) -> np.ndarray:
    """Return the length (`intrinsic_dim` 1) or area (2) associated with each point. The points must be unique."""
    tree, weights = KDTree(cloud, balanced_tree=False), np.zeros(len(cloud))
    pending = tree.indices
    # Nearest neighbors in an anisotropic mesh are collinear, so more of them are needed to bound a cell.
    neighbor_counts = (8, BASE_NEIGHBOR_COUNT) if intrinsic_dim == 1 else (BASE_NEIGHBOR_COUNT, 64, 256)
    for neighbor_count in sorted({min(count, len(cloud) - 1) for count in neighbor_counts}):
        unbounded = []
        for block in np.array_split(pending, 1 + len(pending) * neighbor_count // BLOCK_NEIGHBOR_COUNT):
            neighbors = tree.query(cloud[block], neighbor_count + 1)[1][:, 1:]
            offsets = cloud.take(neighbors, 0) - cloud[block, None]
            weights[block], is_unbounded = _measure_voronoi_cells(offsets, intrinsic_dim)
            unbounded.append(block[is_unbounded])
        if not len(pending := np.concatenate(unbounded)):
            break
    return weights
