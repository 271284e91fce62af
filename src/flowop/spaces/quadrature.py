"""Quadrature weights, computed from a mesh or estimated from points alone."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.spatial import Delaunay, KDTree

from flowop.spaces.axis import Axis
from flowop.spaces.clouds import PrincipalFrame, append_periodic_images, deduplicate_points, is_lattice, wrap_periodic
from flowop.spaces.tangents import estimate_manifold_weights


def _compute_simplex_measures(cloud: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the length, area or volume of each simplex."""
    first, *others = (cloud.take(nodes, 0) for nodes in cells.T)
    edges = [other - first for other in others]
    if len(edges) == 1:
        return np.linalg.norm(edges[0], axis=1)
    if cloud.shape[1] == 2:
        return abs(edges[0][:, 0] * edges[1][:, 1] - edges[0][:, 1] * edges[1][:, 0]) / 2
    normals = np.cross(edges[0], edges[1])
    return np.linalg.norm(normals, axis=1) / 2 if len(edges) == 2 else abs((normals * edges[2]).sum(1)) / 6


def _sum_at_nodes(cells: np.ndarray, cell_values: np.ndarray, node_count: int) -> np.ndarray:
    """Return, for each node, the sum of `cell_values` over its cells."""
    return np.bincount(cells.ravel(), cell_values.repeat(cells.shape[1]), node_count)


def compute_mesh_weights(cloud: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Distribute each simplex's measure equally over its nodes. The rule is exact for linear functions."""
    node_count, dim = cloud.shape
    if dim > 3:
        raise ValueError(f"mesh coordinates have {dim} dimensions, expected at most 3")
    if cells.ndim != 2 or not len(cells) or not 2 <= cells.shape[1] <= dim + 1:
        raise ValueError(f"cells have shape {cells.shape}, expected a non-empty (cells, 2 to {dim + 1})")
    is_invalid = (cells < 0) | (cells >= node_count) | (cells != np.round(cells))
    if is_invalid.any():
        index = is_invalid.any(1).argmax()
        raise ValueError(f"cells[{index}]={cells[index].tolist()}, expected node indices in [0, {node_count - 1}]")
    cells = cells.astype(int)
    return _sum_at_nodes(cells, _compute_simplex_measures(cloud.astype(float), cells) / cells.shape[1], node_count)


def _find_interior_cells(cells: np.ndarray, radii: np.ndarray, measures: np.ndarray, node_count: int) -> np.ndarray:
    """Return a mask of the Delaunay simplices inside the domain.

    A simplex that spans a hole has a much larger circumradius than its neighbors.
    """
    # This mean is dominated by small radii, so the simplices in a hole barely raise it.
    mean_squares = _sum_at_nodes(cells, radii**-2, node_count) / (_sum_at_nodes(cells, radii**-4, node_count) + 1e-300)
    local_radii = np.sqrt(mean_squares)[cells.T].max(0)
    radius_ratios = radii / local_radii
    lower, upper = np.quantile(radius_ratios, [0.2, 0.7])
    irregularity = np.clip(np.log(upper / lower) / 0.15 - 1.2, 0, 1)
    # Random points have larger voids, and boundary slivers that are part of the domain.
    is_sliver = measures < 4 * irregularity * local_radii ** (cells.shape[1] - 1)
    return (radius_ratios < 1.7 + 1.1 * irregularity) | is_sliver


def _compute_lattice_weights(cloud: np.ndarray) -> np.ndarray:
    """Return the product of the trapezoid rules of the axes."""
    factors = []
    for nodes, node_indices in (np.unique(x, return_inverse=True) for x in cloud.T):
        factors.append(np.diff((nodes[1:] + nodes[:-1]) / 2, prepend=nodes[0], append=nodes[-1])[node_indices])
    return reduce(np.multiply, factors)


def _find_lattice_boundary(cloud: np.ndarray) -> np.ndarray:
    return ((cloud == cloud.min(0)) | (cloud == cloud.max(0))).any(1)


def _estimate_solid_weights(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lumped weights and the boundary mask of the Delaunay mesh, excluding holes and concavities."""
    node_count, dim = cloud.shape
    if dim == 1:
        return _compute_lattice_weights(cloud), _find_lattice_boundary(cloud)
    mesh = Delaunay(cloud)
    cells, planes = mesh.simplices.astype(int), mesh.equations
    # Each simplex is a facet of the points lifted onto a paraboloid, and the facet's plane gives its circumsphere.
    centers = planes[:, :dim] / (-2 * mesh.paraboloid_scale * np.minimum(planes[:, dim, None], -1e-30))
    radii, measures = np.linalg.norm(centers - cloud[cells[:, 0]], axis=1), _compute_simplex_measures(cloud, cells)
    is_interior = _find_interior_cells(cells, radii, measures, node_count)
    measures *= is_interior
    # Face i is opposite node i, so a node is on the boundary if any other face of its simplex is.
    is_boundary_face = is_interior[:, None] & ~np.append(is_interior, False)[mesh.neighbors]
    boundary_nodes = cells[is_boundary_face.sum(1, keepdims=True) > is_boundary_face]
    is_boundary = np.bincount(boundary_nodes, minlength=node_count) > 0
    # Cospherical points have no unique triangulation, so their total measure is distributed equally over them.
    spheres, sphere_indices = np.unique(planes @ np.exp(np.arange(dim + 2) / 7), return_inverse=True)
    if len(spheres) == len(cells):
        return _sum_at_nodes(cells, measures / (dim + 1), node_count), is_boundary
    pair_keys = np.sort(sphere_indices[:, None] * node_count + cells, axis=None)
    pair_spheres, pair_nodes = np.divmod(pair_keys[np.diff(pair_keys, prepend=-1) > 0], node_count)
    measures_per_node = np.bincount(sphere_indices, measures) / np.bincount(pair_spheres)
    return np.bincount(pair_nodes, measures_per_node[pair_spheres], node_count), is_boundary


def estimate_weights_and_distances(cloud: np.ndarray, intrinsic_dim: int, axes: Sequence[Axis]) -> np.ndarray:
    """Return an array of shape (2, points): the quadrature weights, and the distances to the nearest boundary point.

    A curve or surface embedded in a higher dimension is treated as having no boundary, so its distances are infinite.
    """
    if cloud.shape[1] > 3:
        raise ValueError(f"coordinates have {cloud.shape[1]} dimensions, expected at most 3 unless weights are given")
    points, inverse_indices = deduplicate_points(wrap_periodic(cloud, axes))
    unique_count = len(points)
    points, source_indices = append_periodic_images(points, axes)
    frame, is_boundary = PrincipalFrame(points), np.zeros(len(points), bool)
    if not frame.rank:
        weights = np.ones(1)
    elif is_lattice(points):
        weights, is_boundary = _compute_lattice_weights(points), _find_lattice_boundary(points)
    elif 0 < intrinsic_dim < frame.rank:
        weights = estimate_manifold_weights(points, intrinsic_dim)
    else:
        frame.correct_anisotropy(points)
        jacobian = np.linalg.norm(frame.matrix[:, : frame.rank], axis=0).prod()
        weights, is_boundary = _estimate_solid_weights(frame.transform(points)[:, : frame.rank])
        weights = weights / jacobian
    distances = KDTree(points[is_boundary[source_indices]], compact_nodes=False).query(points[:unique_count])[0]
    multiplicities = np.bincount(inverse_indices)[inverse_indices]
    return np.stack([weights[inverse_indices] / multiplicities, distances[inverse_indices]])
