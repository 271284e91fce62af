"""Meshes from an array that lists each cell's nodes."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from flowop.data.coordinates.model import Coordinates
from flowop.data.mesh import Mesh
from flowop.messages import format_option

MAX_CORNERS = 8
VTK_SIMPLICES = {2: 3, 3: 5, 4: 10}
VTK_QUADRILATERAL, VTK_HEXAHEDRON = 9, 12
TRIPLES = list(combinations(range(4), 3))
HEXAHEDRON_TETRAHEDRA = [[0, 6, first, second] for first, second in pairwise([1, 2, 3, 7, 4, 5, 1])]
"""Six tetrahedra that fill a hexahedron whose corners go around one face, and then around the opposite one."""


def _normalize_cells(name: str, cells: np.ndarray, point_count: int) -> np.ndarray:
    """Return the cells as (cells, corners), counting from zero."""
    cells = cells.T if len(cells) <= MAX_CORNERS < cells.shape[1] else cells
    cells = cells[~np.isnan(cells).all(1)]
    if cells.shape[1] not in (2, 3, 4, 8) or (cells != np.round(cells)).any():
        raise ValueError(
            f"{name}: expected 2, 3, 4 or 8 integers for each cell; without {format_option('cells')}, "
            "weights are estimated"
        )
    low, high = int(cells.min()), int(cells.max())
    if not (low == 0 and high < point_count) and not (low >= 1 and high == point_count):
        raise ValueError(f"{name}: the cells name the nodes {low} to {high}, but there are {point_count} points")
    if len(cells) > 20 and 10 * len(np.unique(cells[:, -1])) < point_count:
        raise ValueError(
            f"{name}: the last entry of each cell looks like a label, not a node: save the cells without it"
        )
    return cells.astype(int) - (low > 0)


def _are_quadrilaterals(cells: np.ndarray, dim: int) -> bool:
    """Tetrahedra share faces, whereas two quadrilaterals share at most two nodes."""
    if cells.shape[1] != 4 or dim == 2:
        return cells.shape[1] == 4
    faces = np.sort(cells[:, TRIPLES], -1).reshape(-1, 3)
    return len(cells) > 1 and len(np.unique(faces, axis=0)) == len(faces)


def _compute_simplex_sizes(corners: np.ndarray) -> np.ndarray:
    edges = corners[..., 1:, :] - corners[..., :1, :]
    return np.sqrt(np.linalg.det(edges @ edges.mT).clip(0)) / math.factorial(edges.shape[-2])


def _order_hexahedra(name: str, points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells in VTK's corner order, which they may have or that of a tensor product, and their volumes."""
    for order in ([0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 3, 2, 4, 5, 7, 6]) if points.shape[1] == 3 else ():
        parts = cells[:, order][:, HEXAHEDRON_TETRAHEDRA]
        volumes = np.linalg.det(points[parts[..., 1:]] - points[parts[..., :1]]) / 6
        # In a wrong order, the tetrahedra of a cell are flat or have both orientations.
        if ((volumes > 0).all(1) | (volumes < 0).all(1)).mean() > 0.5:
            return cells[:, order], np.abs(volumes.sum(1))
    raise ValueError(
        f"{name}: these cells of 8 nodes are not hexahedra; without {format_option('cells')}, weights are estimated"
    )


def _build_mesh(name: str, cloud: np.ndarray, cells: np.ndarray) -> Mesh:
    points = cloud[~np.isnan(cloud[:, 0])].astype(float)
    cells = _normalize_cells(name, cells, len(points))
    if cells.shape[1] == 8:
        (cells, sizes), cell_type = _order_hexahedra(name, points, cells), VTK_HEXAHEDRON
    elif _are_quadrilaterals(cells, points.shape[1]):
        # The four triangles cover a quadrilateral twice, in any corner order. Its diagonals are its longest pair.
        sizes, cell_type = _compute_simplex_sizes(points[cells[:, TRIPLES]]).sum(1) / 2, VTK_QUADRILATERAL
        lengths = _compute_simplex_sizes(points[cells[:, [[0, 2], [1, 3], [0, 3], [1, 2]]]])
        cells = np.where((lengths[:, :2].sum(1) < lengths[:, 2:].sum(1))[:, None], cells[:, [0, 1, 3, 2]], cells)
    else:
        sizes, cell_type = _compute_simplex_sizes(points[cells]), VTK_SIMPLICES[cells.shape[1]]
    offsets = np.arange(len(cells) + 1) * cells.shape[1]
    return Mesh(points, cells.ravel(), offsets, np.full(len(cells), cell_type, np.uint8), sizes)


def attach_cells(coordinates: Coordinates, name: str, cells: np.ndarray) -> Coordinates:
    """Return the coordinates with meshes. `cells` is (cells, k) or (k, cells), perhaps after a sample axis."""
    if coordinates.cloud is None:
        return coordinates
    if cells.ndim == 3 and all(np.array_equal(other, cells[0], equal_nan=True) for other in cells[1:]):
        cells = cells[0]
    clouds = coordinates.cloud if coordinates.is_per_sample else coordinates.cloud[None]
    if len(coordinates.shape) != 1 or cells.ndim not in (2, 3) or (cells.ndim == 3 and len(cells) != len(clouds)):
        raise ValueError(f"{name}: the shape {cells.shape} is not that of cells on points {coordinates.cloud.shape}")
    cells = np.broadcast_to(cells, (len(clouds), *cells.shape[-2:]))
    meshes = tuple(partial(_build_mesh, name, *pair) for pair in zip(clouds, cells, strict=True))
    return replace(coordinates, meshes=meshes, weights=None)
