"""Index maps: the node that each pixel shows. One map serves the truth, the prediction and the error.

A map has the shape (pixel rows from the bottom, pixel columns), and holds indices into the flattened values.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree

IMAGE_SIZE = 300
NO_NODE = -1
RADIUS_FRACTION = 0.75
"""A node's radius, as a fraction of the distance to its third nearest neighbor, or the seventh in 3D."""
MIN_HOLE_RADII = 1.5
"""An uncovered region is a hole if part of it is this many radii from any node. Other regions are filled."""
MAX_DRAWN_NODES = 20_000
MAX_ASPECT_RATIO = 4


def _get_pixel_centers(low: float, high: float, pixel_count: int) -> np.ndarray:
    return low + (high - low) * (np.arange(pixel_count) + 0.5) / pixel_count


def _get_image_size(width: float, height: float) -> tuple[int, int]:
    """Return the width and height in pixels, to scale unless the aspect ratio is extreme."""
    ratio = width / height if width and height else MAX_ASPECT_RATIO if width else 1
    ratio = np.clip(ratio, 1 / 2, MAX_ASPECT_RATIO)
    return round(IMAGE_SIZE * min(ratio, 1)), round(IMAGE_SIZE / max(ratio, 1))


def _get_viewport(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """Return the lower and upper corners of an image of these (points, 2), and its size."""
    sides = np.ptp(points, axis=0)
    margin = 0.03 * np.where(sides, sides, sides.max() or 1)
    return points.min(0) - margin, points.max(0) + margin, _get_image_size(*sides)


def _find_nearest_nodes(positions: np.ndarray, pixel_count: int) -> np.ndarray:
    order = np.argsort(positions)
    nodes = positions[order]
    midpoints = (nodes[1:] + nodes[:-1]) / 2
    low, high = (2 * nodes[0] - midpoints[0], 2 * nodes[-1] - midpoints[-1]) if len(midpoints) else (0, 0)
    return order[np.searchsorted(midpoints, _get_pixel_centers(low, high, pixel_count))]


def _compute_radii(tree: KDTree, node_indices: np.ndarray) -> np.ndarray:
    distances, _ = tree.query(tree.data[node_indices], [min(2**tree.m, tree.n)])
    return RADIUS_FRACTION * distances[:, 0]


def rasterize_grid(x: np.ndarray, y: np.ndarray, *, to_scale: bool = True) -> np.ndarray:
    """Return the index map of the tensor grid with these horizontal and vertical positions."""
    width, height = _get_image_size(np.ptp(x), np.ptp(y)) if to_scale else (IMAGE_SIZE, IMAGE_SIZE * 3 // 4)
    return _find_nearest_nodes(x, width) * len(y) + _find_nearest_nodes(y, height)[:, None]


def rasterize_cloud(cloud: np.ndarray, plane: tuple[int, int] = (0, 1), origin: np.ndarray | None = None) -> np.ndarray:
    """Return the index map of a planar cloud, or of the slice of a solid one along the axes `plane` at `origin`."""
    low, high, size = _get_viewport(cloud[:, plane])
    pixel_positions = np.zeros((size[1], size[0], cloud.shape[1])) + (0 if origin is None else origin)
    pixel_positions[..., plane] = np.stack(np.meshgrid(*map(_get_pixel_centers, low, high, size, strict=True)), -1)
    tree = KDTree(cloud, balanced_tree=False, compact_nodes=False)
    min_radius = 1.2 * ((high - low) / size).max()
    # The bound keeps the search quick inside holes.
    sampled_radii = _compute_radii(tree, np.arange(0, tree.n, 1 + tree.n // 2000))
    distances, nodes = tree.query(pixel_positions, distance_upper_bound=2 * max(sampled_radii.max(), min_radius))
    visible_nodes, inverse = np.unique(np.minimum(nodes, tree.n - 1), return_inverse=True)
    distances /= _compute_radii(tree, visible_nodes).clip(min_radius)[inverse]
    regions, _ = ndimage.label(distances > 1)
    return np.where(np.isin(regions, regions[distances > MIN_HOLE_RADII]), NO_NODE, nodes)


def rasterize_curvilinear_grid(nodes: np.ndarray) -> np.ndarray:
    """Return the index map of (rows, columns, 2) nodes. Each fills its dual cell, however thin."""
    low, high, size = _get_viewport(nodes.reshape(-1, 2))
    stride = int(np.ceil(np.sqrt(nodes[..., 0].size / MAX_DRAWN_NODES)))
    selection = np.ix_(*(np.unique([*range(0, count, stride), count - 1]) for count in nodes.shape[:2]))
    padded = np.pad((nodes[selection] - low) / (high - low) * size, ((1, 1), (1, 1), (0, 0)), "edge")
    corners = (padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]) / 4
    cells = np.concatenate([corners[:-1, :-1], corners[1:, :-1], corners[1:, 1:], corners[:-1, 1:]], -1)
    node_indices = np.ravel_multi_index(selection, nodes.shape[:2])
    image = Image.new("I", size, NO_NODE)
    canvas = ImageDraw.Draw(image)
    for node_index, cell in zip(node_indices.flat, cells.reshape(-1, 8).tolist(), strict=True):
        canvas.polygon(cell, int(node_index))
    return np.asarray(image)


def rasterize_surface(cloud: np.ndarray, plane: tuple[int, int], side: float) -> np.ndarray:
    """Return the index map of a surface in 3D, projected onto the axes `plane` from the side with the sign `side`."""
    low, high, size = _get_viewport(cloud[:, plane])
    node_indices = np.random.default_rng(0).permutation(len(cloud))[:MAX_DRAWN_NODES]
    # Nearer nodes are drawn last.
    node_indices = node_indices[np.argsort(side * cloud[node_indices, 3 - sum(plane)])]
    nodes = cloud[node_indices]
    radii = 1.1 * _compute_radii(KDTree(nodes), np.arange(len(nodes)))
    pixel_radii = (radii[:, None] / (high - low) * size).clip(1)
    centers = (nodes[:, plane] - low) / (high - low) * size
    boxes = np.hstack([centers - pixel_radii, centers + pixel_radii])
    image = Image.new("I", size, NO_NODE)
    canvas = ImageDraw.Draw(image)
    for node_index, box in zip(node_indices.tolist(), boxes.tolist(), strict=True):
        canvas.ellipse(box, node_index)
    return np.asarray(image)
