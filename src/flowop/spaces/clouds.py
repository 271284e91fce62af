"""Analysis of one point cloud of shape (points, dim): duplicates, periodic images, principal axes and dimension."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from flowop.spaces.axis import Axis

NEIGHBORHOOD_COUNT = 128
"""The number of neighborhoods sampled to estimate a property of a whole cloud."""

MIN_ASPECT_RATIO = 0.25
"""A neighborhood spans a principal direction only if its spread there exceeds this fraction of the largest."""


def wrap_periodic(cloud: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Return the points with each periodic coordinate reduced to [0, extent)."""
    # The offset also wraps a right endpoint that was rounded down.
    columns = [
        x - axis.extent * np.floor(x / axis.extent + 1e-7) if axis.periodic else x
        for x, axis in zip(cloud.T, axes, strict=True)
    ]
    return np.stack(columns, 1)


def deduplicate_points(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique points, sorted by their coordinates, and the index among them of each input point."""
    keys = np.round((cloud - cloud.min(0)) / (np.ptp(cloud, axis=0).max() or 1), 11)
    order = np.lexsort(keys.T)
    is_first = np.append(True, (np.diff(keys[order], axis=0) != 0).any(1))
    inverse_indices = np.empty(len(cloud), int)
    inverse_indices[order] = is_first.cumsum() - 1
    return cloud[order[is_first]], inverse_indices


def append_periodic_images(cloud: np.ndarray, axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points followed by their periodic images near the box, and the input index of each."""
    source_indices = np.arange(len(cloud))
    margin = 1 if len(axes) == 1 else max(0.15, 4 * len(cloud) ** (-1 / len(axes)))
    for axis_index, axis in enumerate(axes):
        if axis.periodic:
            fractions, shift = cloud[:, axis_index] / axis.extent, axis.extent * np.eye(len(axes))[axis_index]
            is_low, is_high = fractions < margin, fractions >= 1 - margin
            cloud = np.concatenate([cloud, cloud[is_low] + shift, cloud[is_high] - shift])
            source_indices = np.concatenate([source_indices, source_indices[is_low], source_indices[is_high]])
    return cloud, source_indices


def is_lattice(cloud: np.ndarray) -> bool:
    """Return whether unique points form a complete tensor-product grid, with at least two nodes along each axis."""
    sizes = [len(np.unique(x)) for x in cloud.T]
    return math.prod(sizes) == len(cloud) and min(sizes) > 1


def _compute_aspect_ratios(cloud: np.ndarray, neighbor_counts: Sequence[int]) -> np.ndarray:
    """Return the principal spreads of sampled neighborhoods over their largest: (counts, neighborhoods, dim)."""
    centers = cloud[(np.arange(NEIGHBORHOOD_COUNT) * 0.618034 % 1 * len(cloud)).astype(int)]
    tree = KDTree(cloud, balanced_tree=False, compact_nodes=False)
    neighbors = cloud[tree.query(centers, min(max(neighbor_counts), len(cloud)))[1]]
    offsets = [neighbors[:, :count] - neighbors[:, :count].mean(1, keepdims=True) for count in neighbor_counts]
    spreads = np.sqrt(abs(np.linalg.eigvalsh([offset.mT @ offset for offset in offsets])))[..., ::-1]
    return spreads / spreads[..., :1]


class PrincipalFrame:
    """An affine transform to coordinates in which the neighborhoods of a cloud are roughly isotropic.

    The first `rank` transformed coordinates span the cloud.
    """

    def __init__(self, cloud: np.ndarray) -> None:
        self.center = cloud.mean(0)
        offsets = cloud - self.center
        variances, directions = np.linalg.eigh(offsets.T @ offsets / len(cloud))
        self.spreads, self.directions = np.sqrt(abs(variances[::-1])), directions[:, ::-1]
        # A spread within the rounding error of float32 coordinates counts as zero.
        noise = np.minimum(2e-7 * abs(cloud).max(0) @ abs(self.directions), 1e-3 * self.spreads[0])
        self.rank = int(np.cumprod(self.spreads > np.maximum(noise, 1e-7 * self.spreads[0])).sum())
        self.matrix = (self.directions if self.rank < len(self.center) else np.eye(self.rank)) / (self.spreads[0] or 1)

    def transform(self, cloud: np.ndarray) -> np.ndarray:
        return (cloud - self.center) @ self.matrix

    def whiten(self, cloud: np.ndarray) -> np.ndarray:
        return (cloud - self.center) @ self.directions[:, : self.rank] / self.spreads[: self.rank]

    def correct_anisotropy(self, cloud: np.ndarray) -> None:
        """Make the transform whiten a thin cloud, unless its neighborhoods are already isotropic."""
        if self.rank > 1 and self.spreads[0] > 3 * self.spreads[self.rank - 1]:
            original_ratio, whitened_ratio = (
                np.median(_compute_aspect_ratios(points, [6 * self.rank])[0, :, -1])
                for points in (self.transform(cloud)[:, : self.rank], self.whiten(cloud))
            )
            if whitened_ratio > max(MIN_ASPECT_RATIO, original_ratio - 0.15):
                self.matrix = self.directions / self.spreads[np.minimum(np.arange(len(self.spreads)), self.rank - 1)]


def estimate_intrinsic_dim(cloud: np.ndarray) -> int:
    """Return 1 if the points sample a curve, 2 for a surface and 3 for a solid."""
    cloud, _ = deduplicate_points(cloud)
    frame = PrincipalFrame(cloud)
    if frame.rank < 2 or is_lattice(cloud):
        return frame.rank
    min_count = 5 * frame.rank - 2
    # Nearest neighbors in an anisotropic mesh are collinear, so larger neighborhoods are also used if still local.
    neighbor_counts = [min_count, *(count for count in (24, 48, 96, 192) if count <= len(cloud) / 32)]
    ratios = np.quantile(_compute_aspect_ratios(frame.whiten(cloud), neighbor_counts).max(0), 0.35, 0)
    # Whitening separates a thin strip into curves, so the original cloud is also tested.
    # Small clouds are exempt, because a coarse airfoil would be misclassified as such a strip.
    if len(cloud) > 200:
        original_ratios = _compute_aspect_ratios(frame.transform(cloud)[:, : frame.rank], [min_count])[0]
        ratios = np.maximum(ratios, np.quantile(original_ratios, 0.2, 0))
    return int((ratios > MIN_ASPECT_RATIO).sum())
