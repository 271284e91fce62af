"""Where a dataset's fields lie: a space in the model's coordinates, and the way back to the user's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowop.data.mesh import MeshLoader
from flowop.options import Nodes
from flowop.spaces import Grid, Space


@dataclass(frozen=True)
class CoordinateTransform:
    """The model's coordinates are (x − origin) · direction / scale, so the domain's longest side is 1."""

    origin: tuple[float, ...]
    directions: tuple[int, ...]
    scale: float = 1.0
    units: tuple[str, ...] = ()
    """Of each of the user's coordinates, if they were labelled."""

    @classmethod
    def from_scale(cls, dim: int, scale: float = 1.0) -> Self:
        return cls((0.0,) * dim, (1,) * dim, scale)

    def to_user(self, coordinates: np.ndarray) -> np.ndarray:
        """Map model coordinates of shape (..., dim) to the user's."""
        return coordinates * self.directions * self.scale + self.origin


@dataclass(frozen=True, eq=False)
class Geometry:
    """A `Grid` or `Points`. A grid with no axes stands for plain vectors."""

    space: Space
    transform: CoordinateTransform
    shape: tuple[int, ...]
    """The point axes of the user's arrays. A curvilinear grid has several, where its space has one."""
    is_query_only: bool = False
    """Whether points that differ by sample only say where to predict, and are not an input of the model."""
    assumed_nodes: bool = False
    """Whether nothing but the default said that a bounded axis has nodes at both ends."""
    truncating_stride: tuple[int, ...] = ()
    """The stride, if the nodes that it kept span less than the file's domain."""
    point_count: int | None = None
    """If the space holds a mesh's points and then its cell centers: the size of the first part, with its padding."""

    # A schema stores the fields above. Those below describe one dataset.
    meshes: tuple[MeshLoader, ...] = ()
    """One mesh, one for each sample, or none."""
    has_estimated_weights: bool = False
    """Whether a cloud's quadrature weights come from its points, because it has no cells or weights."""
    node_order: tuple[np.ndarray | None, ...] = ()
    """For each axis that was reordered to match a model: the user's index of each node."""
    lengths: tuple[int, ...] = ()
    """If the points came as a list of clouds, their sizes. Results are then lists too."""
    alternative_nodes: tuple[Nodes, ...] = ()
    """Of a resized grid whose size speaks against `assumed_nodes`: the convention of each axis that it suggests."""

    @classmethod
    def for_vectors(cls) -> Self:
        return cls(Grid(()), CoordinateTransform.from_scale(0), ())

    def select(self, indices: np.ndarray) -> Self:
        """Return the geometry of these samples."""
        meshes = tuple(self.meshes[i] for i in indices) if len(self.meshes) > 1 else self.meshes
        lengths = tuple(self.lengths[i] for i in indices) if self.lengths else ()
        return replace(self, space=self.space.take(indices), meshes=meshes, lengths=lengths)


def get_bounding_grid(space: Space) -> Grid:
    """Return a grid itself, or the box of a cloud."""
    return space if isinstance(space, Grid) else Grid(space.axes)
