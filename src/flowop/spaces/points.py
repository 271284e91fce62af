"""Scattered points with quadrature weights."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flowop.spaces.clouds import estimate_intrinsic_dim
from flowop.spaces.grid import Grid
from flowop.spaces.quadrature import compute_mesh_weights, estimate_weights_and_distances
from flowop.spaces.space import SampleIndices, Space
from flowop.spaces.subsampling import subsample_cloud


def _to_float_tensor(values: Tensor | ArrayLike) -> Tensor:
    """Convert to a float64 CPU tensor. Float32 is preserved, because per-sample clouds can exhaust memory."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(np.require(array, np.float32 if array.dtype == np.float32 else float, ["C", "W"]))
    return values.cpu() if values.dtype == torch.float32 else values.to("cpu", torch.float64)


class Points(Space):
    """One point cloud, or one for each sample, with quadrature weights.

    Args:
        coordinates: Shape (points, dim), or (samples, points, dim) for per-sample clouds. A point with a NaN
            coordinate is padding.
        weights: Shape (points,) or (samples, points), summing to the measure of the domain. Estimated by default.
        box: A grid that gives the extent and periodicity of each axis. By default, a non-periodic bounding box.

    >>> Points([[0.0], [4.0], [1.0], [float("nan")]]).weights().round(decimals=9).tolist()
    [0.5, 1.5, 2.0, 0.0]
    """

    def __init__(
        self, coordinates: Tensor | ArrayLike, weights: Tensor | ArrayLike | None = None, box: Grid | None = None
    ) -> None:
        positions = _to_float_tensor(coordinates)
        if positions.ndim not in (2, 3) or not positions.numel():
            raise ValueError(
                f"coordinates have shape {tuple(positions.shape)}, expected a non-empty ([samples,] points, dim)"
            )
        if positions.isinf().any():
            raise ValueError("coordinates contain infinity, expected finite values, or NaN for padding")
        self.is_per_sample = positions.ndim == 3
        valid_mask = ~positions.isnan().any(-1)
        if not valid_mask.all():
            if not valid_mask.any(-1).all():
                sample_index = int(valid_mask.any(-1).int().argmin())
                raise ValueError(f"coordinates of cloud {sample_index} are all NaN, expected at least one point")
            first_valid = positions.take_along_dim(valid_mask.byte().argmax(-1)[..., None, None], -2)
            positions, self.valid_mask = positions.where(valid_mask[..., None], first_valid), valid_mask
        self._coordinates = positions
        self._weights = None if weights is None else self._validate_weights(_to_float_tensor(weights))
        self._has_estimated_weights = weights is None
        self._intrinsic_dim: int | None = None
        self._estimate_cache: dict[int, Tensor] = {}
        # The result of `take` refers to the original object and its sample indices there, to use its cache.
        self._parent: tuple[Points, Tensor] | None = None
        self._set_box(box)

    def _validate_weights(self, weights: Tensor) -> Tensor:
        expected_shape = self._coordinates.shape[:-1]
        if weights.shape not in (self.shape, expected_shape):
            raise ValueError(
                f"weights have shape {tuple(weights.shape)}, expected one for each point: {tuple(expected_shape)}"
            )
        weights = weights if self.valid_mask is None else weights.where(self.valid_mask, 0)
        if not weights.isfinite().all():
            raise ValueError("weights contain NaN or infinity, expected finite values")
        return weights.expand(expected_shape)

    def _set_box(self, box: Grid | None) -> None:
        if box is None:
            all_points = self._coordinates.flatten(0, -2)
            spans = (all_points.amax(0) - all_points.amin(0).clamp(max=0)).tolist()
            box = Grid.regular([2] * self.dim, extent=[span or max(spans) or 1.0 for span in spans])
        if box.dim != self.dim:
            raise ValueError(f"box has {box.dim} axes, expected {self.dim}, the dimension of the coordinates")
        self.box, self.axes = box, box.axes

    @classmethod
    def gauss_legendre(cls, size: int, extent: float = 1.0) -> Self:
        """Build the Gauss–Legendre rule, which is exact for polynomials of degree below 2·size.

        Args:
            size: The number of points.
            extent: The length of the interval [0, extent].

        >>> rule = Points.gauss_legendre(2, extent=2)
        >>> round((rule.weights() @ rule.coordinates() ** 3).item(), 12)
        4.0
        """
        nodes, weights = np.polynomial.legendre.leggauss(size)
        return cls((nodes[:, None] + 1) * extent / 2, weights * extent / 2, Grid.regular([2], extent=extent))

    @classmethod
    def from_mesh(cls, coordinates: Tensor | ArrayLike, cells: Tensor | ArrayLike, box: Grid | None = None) -> Self:
        """Build the nodes of a simplicial mesh, with weights that are exact for linear functions.

        Args:
            coordinates: The nodes, as in `Points`.
            cells: Zero-based node indices of segments, triangles or tetrahedra, of shape (cells, 2 to 4).
            box: As in `Points`.
        """
        points, simplices = cls(coordinates, box=box), np.asarray(cells)
        clouds = points._coordinates.reshape(-1, *points.shape, points.dim).numpy()
        weights = np.stack([compute_mesh_weights(cloud, simplices).astype(cloud.dtype) for cloud in clouds])
        if points.valid_mask is not None:
            is_padding = ~points.valid_mask.numpy().reshape(len(clouds), -1).all(0)
            if len(invalid_nodes := np.intersect1d(simplices.astype(int), np.flatnonzero(is_padding))):
                raise ValueError(f"cells refer to node {invalid_nodes[0]} with NaN coordinates, expected finite ones")
        points._weights = torch.from_numpy(weights).reshape(points._coordinates.shape[:-1])
        points._has_estimated_weights, points._intrinsic_dim = False, simplices.shape[1] - 1
        return points

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._coordinates.shape[-2],)

    @property
    def dim(self) -> int:
        return self._coordinates.shape[-1]

    @property
    def cloud_count(self) -> int:
        return len(self._coordinates) if self.is_per_sample else 1

    @property
    def intrinsic_dim(self) -> int:
        """1 for a curve, 2 for a surface and 3 for a solid. Without a mesh, it is estimated from the first cloud."""
        if self._intrinsic_dim is None:
            if self._parent:
                self._intrinsic_dim = self._parent[0].intrinsic_dim
            else:
                self._intrinsic_dim = estimate_intrinsic_dim(self.take(0).get_valid_points()[1])
        return self._intrinsic_dim

    def coordinates(self) -> Tensor:
        return self._coordinates.double()

    def weights(self) -> Tensor:
        return self._get_stored_weights().double()

    def get_boundary_distances(self) -> Tensor:
        """Return each point's distance to the boundary of its cloud, or infinity if there is no boundary."""
        return self._get_estimate(1)

    def _get_stored_weights(self) -> Tensor:
        """Return the weights in their stored dtype, estimating them on first use."""
        if self._weights is None:
            self._weights = self._get_estimate(0)
        return self._weights

    def _get_estimate(self, component: int) -> Tensor:
        """Return the estimated weights (component 0) or boundary distances (1). Both are cached for each cloud."""
        parent, parent_indices = self._parent or (self, torch.arange(self.cloud_count))
        sample_indices, intrinsic_dim = parent_indices.flatten().tolist(), self.intrinsic_dim

        def estimate_cloud(sample_index: int) -> Tensor:
            valid_indices, cloud = parent.take(sample_index).get_valid_points()
            estimates = torch.zeros(2, *self.shape, dtype=self._coordinates.dtype)
            estimates.numpy()[:, valid_indices] = estimate_weights_and_distances(cloud, intrinsic_dim, self.axes)
            return estimates

        if uncached := list(set(sample_indices) - parent._estimate_cache.keys()):
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                parent._estimate_cache.update(zip(uncached, pool.map(estimate_cloud, uncached), strict=True))
        values = [parent._estimate_cache[sample_index][component] for sample_index in sample_indices]
        return (torch.stack(values) if values else torch.empty(0)).reshape(self._coordinates.shape[:-1])

    def check_batch_size(self, batch_size: int) -> None:
        if self.is_per_sample and batch_size != self.cloud_count:
            raise ValueError(f"values have {batch_size} samples, expected {self.cloud_count}, one for each point cloud")

    def take(self, sample_indices: SampleIndices) -> Self:
        """Return the clouds of some samples.

        Args:
            sample_indices: An index array or a slice. An integer returns one cloud, with no sample axis.
        """
        if not self.is_per_sample:
            return self
        if isinstance(sample_indices, Tensor):
            sample_indices = sample_indices.cpu()
        selected = torch.arange(self.cloud_count)[sample_indices]
        key = sample_indices if isinstance(sample_indices, slice | int) else selected
        subset = copy(self)
        subset._coordinates, subset.is_per_sample = self._coordinates[key], selected.ndim > 0
        subset.valid_mask = None if self.valid_mask is None or self.valid_mask[key].all() else self.valid_mask[key]
        subset._weights = None if self._weights is None else self._weights[key]
        subset._parent = (self._parent[0], self._parent[1][selected]) if self._parent else (self, selected)
        return subset

    def normalize(self, origin: Tensor | ArrayLike, scale: float, box: Grid) -> Self:
        """Return a copy with the coordinates (x − origin) / scale, and weights scaled to match.

        Args:
            origin: The point that maps to zero.
            scale: The length that maps to one.
            box: The box of the result.
        """
        normalized = copy(self)
        normalized._coordinates = (self._coordinates - _to_float_tensor(origin).to(self._coordinates)).div_(scale)
        normalized._intrinsic_dim, normalized._estimate_cache, normalized._parent = self.intrinsic_dim, {}, None
        normalized._set_box(box)
        # Estimated weights wrap around periodic axes, so they depend on the box.
        is_stale = self._has_estimated_weights and any(axis.periodic for axis in (*self.axes, *box.axes))
        normalized._weights = None if is_stale or self._weights is None else self._weights / scale**self.intrinsic_dim
        return normalized

    def thinned(self, count: int) -> tuple[Tensor, Points]:
        """Subsample each cloud. Each selected point takes the total weight of its cluster.

        Args:
            count: The maximum number of points in each cloud.

        Returns:
            The indices of the selected points, and those points.
        """
        if count < 1:
            raise ValueError(f"count={count}, expected at least 1 point")
        if count >= self.shape[0]:
            return torch.arange(self.shape[0]).expand(self._coordinates.shape[:-1]), self
        all_weights = self._get_stored_weights().reshape(self.cloud_count, -1).numpy()
        indices = np.zeros((self.cloud_count, count), int)
        weights = np.full((self.cloud_count, count), np.nan, all_weights.dtype)
        for sample_index in range(self.cloud_count):
            valid_indices, cloud = self.take(sample_index).get_valid_points()
            cloud_weights = all_weights[sample_index, valid_indices].astype(float)
            selected, cluster_weights = subsample_cloud(cloud, cloud_weights, count)
            indices[sample_index] = valid_indices[np.pad(selected, (0, count - len(selected)), "edge")]
            weights[sample_index, : len(selected)] = cluster_weights
        point_indices, point_weights = (
            torch.from_numpy(array if self.is_per_sample else array[0]) for array in (indices, weights)
        )
        coordinates = self._coordinates.take_along_dim(point_indices[..., None], -2)
        subsample = Points(
            coordinates.masked_fill(point_weights.isnan()[..., None], torch.nan), point_weights, self.box
        )
        subsample._intrinsic_dim = self.intrinsic_dim
        return point_indices, subsample
