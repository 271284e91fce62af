"""Where the values of some arrays lie, in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowop.data.alignment import is_monotonic
from flowop.data.labelled import Dimension
from flowop.data.mesh import Association, MeshLoader
from flowop.data.units import find_conversion


def is_grid_line(line: np.ndarray) -> bool:
    return len(line) > 1 and is_monotonic(line)


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The lines of a tensor grid, or a cloud of points."""

    names: tuple[str, ...]
    """The arrays that they were read from."""
    shape: tuple[int, ...]
    """The sizes of the point axes of the arrays that lie on them."""
    lines: tuple[np.ndarray | None, ...] = ()
    """The positions along each axis of a grid, or None for an axis that has no coordinate."""
    cloud: np.ndarray | None = None
    """Otherwise ([samples,] points, dim), with rows of NaN as padding."""
    units: tuple[str, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    """The labels of a grid's axes."""
    weights: np.ndarray | None = None
    meshes: tuple[MeshLoader, ...] = ()
    association: Association = "point"
    point_count: int | None = None
    """If the cloud holds a mesh's points and then its cell centers: the size of the first part."""
    lengths: tuple[int, ...] = ()
    """Each sample's number of points, if the clouds came one by one."""

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def dim(self) -> int:
        return len(self.lines) or self.get_points().shape[-1]

    @property
    def is_per_sample(self) -> bool:
        return self.cloud is not None and self.cloud.ndim == 3

    def get_points(self) -> np.ndarray:
        if self.cloud is not None:
            return self.cloud
        lines = [line for line in self.lines if line is not None]
        if len(lines) < len(self.lines):
            raise ValueError(f"{self.name}: these are not the model's nodes, so every axis needs a coordinate")
        return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines))

    def get_valid_mask(self) -> np.ndarray | None:
        """Return which points are not padding, of shape (samples or 1, *shape), if any are."""
        if self.cloud is None or not (is_padding := np.isnan(self.cloud[..., 0])).any():
            return None
        return ~is_padding.reshape(-1, *self.shape)

    def measure_sizes(self) -> np.ndarray:
        """Return the longest side of each sample's bounding box, or of the one box."""
        points = self.get_points()
        return np.atleast_1d((np.nanmax(points, -2) - np.nanmin(points, -2)).max(-1))

    def equals(self, other: Self) -> bool:
        if self is other or self.shape != other.shape:
            return self is other
        if self.lines and other.lines:
            return all(np.array_equal(*pair) for pair in zip(self.lines, other.lines, strict=True))  # type: ignore[arg-type]
        return np.array_equal(self.get_points(), other.get_points(), equal_nan=True)

    def simplify(self) -> Self:
        """Return clouds that are all the same as one, and a cloud that is a tensor grid as its lines."""
        cloud = self.cloud
        if cloud is not None and cloud.ndim == 3:
            if not all(np.array_equal(points, cloud[0], equal_nan=True) for points in cloud[:0:-1]):
                return self
            weights = self.weights if self.weights is None or self.weights.ndim == 1 else self.weights[0]
            return replace(self, cloud=cloud[0], weights=weights, meshes=self.meshes[:1]).simplify()
        if cloud is None or len(self.shape) != self.dim or self.weights is not None or self.meshes:
            return self
        grid = cloud.reshape(*self.shape, self.dim)
        along = [np.moveaxis(grid[..., axis], axis, 0).reshape(size, -1) for axis, size in enumerate(self.shape)]
        if all((values == values[:, :1]).all() and is_grid_line(values[:, 0]) for values in along):
            return replace(self, cloud=None, lines=tuple(values[:, 0].astype(float) for values in along))
        return self

    def select(self, indices: np.ndarray) -> Self:
        """Return the coordinates of these samples."""
        lengths = tuple(self.lengths[i] for i in indices) if len(self.lengths) > 1 else self.lengths * len(indices)
        if self.cloud is None or not self.is_per_sample or np.array_equal(indices, np.arange(len(self.cloud))):
            return replace(self, lengths=lengths)
        weights = self.weights if self.weights is None or self.weights.ndim == 1 else self.weights[indices]
        meshes = tuple(self.meshes[i] for i in indices) if len(self.meshes) > 1 else self.meshes
        return replace(self, cloud=self.cloud[indices], weights=weights, meshes=meshes, lengths=lengths).simplify()

    def subsample(self, steps: Sequence[int]) -> Self:
        """Keep every nth point along each axis. A mesh's cells and weights do not hold for some of its points."""
        if max(steps, default=1) == 1:
            return self
        shape = tuple(-(-size // step) for size, step in zip(self.shape, steps, strict=True))
        if self.cloud is None:
            pairs = zip(self.lines, steps, strict=True)
            return replace(
                self, shape=shape, lines=tuple(None if line is None else line[::step] for line, step in pairs)
            )
        leading = self.cloud.shape[:-2]
        index = [slice(None)] * len(leading) + [slice(None, None, step) for step in steps]
        grid = self.cloud.reshape(*leading, *self.shape, self.dim)[tuple(index)]
        return replace(
            self, shape=shape, cloud=grid.reshape(*leading, -1, self.dim), weights=None, meshes=(), lengths=()
        )

    def drop_zero_coordinates(self, min_dim: int = 1) -> Self:
        """Remove trailing coordinates that are zero everywhere: mesh files store three even for a line or a plane."""
        dim = self.dim
        while self.cloud is not None and dim > min_dim and not np.nan_to_num(self.cloud[..., dim - 1]).any():
            dim -= 1
        return self if dim == self.dim else replace(self, cloud=self.get_points()[..., :dim], units=self.units[:dim])

    def convert_units(self, units: Sequence[str]) -> Self:
        factors = [find_conversion(self.name, *pair)[0] for pair in zip(self.units, units, strict=False)]
        if len(factors) != self.dim or all(factor == 1 for factor in factors):
            return self
        if self.cloud is None:
            pairs = zip(self.lines, factors, strict=True)
            return replace(self, lines=tuple(None if x is None else x * f for x, f in pairs), units=tuple(units))
        # Estimated weights replace those that were measured in other units.
        return replace(self, cloud=self.cloud * factors, units=tuple(units), weights=None, meshes=())

    def join_cell_centers(self, centers: Self) -> Self:
        """Return these points of a mesh, followed by its cell centers."""
        parts = [self.get_points(), centers.get_points()]
        # The centers of a bent mesh may all lie in a plane, and have lost their last coordinate.
        parts[1] = np.pad(parts[1], [(0, 0)] * (parts[1].ndim - 1) + [(0, self.dim - centers.dim)])
        cloud = np.concatenate(parts, -2)
        return replace(self, shape=cloud.shape[-2:-1], cloud=cloud, point_count=self.shape[0])

    def compute_weights(self) -> np.ndarray | None:
        """Return the quadrature weights of shape ([samples,] points), or None if they have to be estimated."""
        if not self.meshes:
            return self.weights
        cloud = self.get_points()
        weights = np.zeros((len(self.meshes), cloud.shape[-2]), cloud.dtype)
        parts: dict[Association, int] = {self.association: 0}
        if self.point_count is not None:
            parts["cell"] = self.point_count
        for row, load_mesh in zip(weights, self.meshes, strict=True):
            mesh = load_mesh()
            for association, start in parts.items():
                if (values := mesh.compute_weights(association)) is None:
                    return None
                row[start : start + len(values)] = values / len(parts)
        return weights if len(weights) > 1 else weights[0]
