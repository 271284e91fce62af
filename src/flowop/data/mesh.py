"""A mesh's cells, in VTK's representation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Association = Literal["point", "cell"]


@dataclass(frozen=True, eq=False)
class Mesh:
    """Cell `i` joins the points `connectivity[offsets[i]:offsets[i + 1]]`. Lengths are in the user's units."""

    points: np.ndarray
    connectivity: np.ndarray
    offsets: np.ndarray
    cell_types: np.ndarray
    """VTK's type number of each cell."""
    cell_sizes: np.ndarray
    """Volumes, or else areas, or else lengths. Cells of a lower dimension than the mesh have zero."""

    def _sum_at_points(self, cell_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.connectivity, np.repeat(cell_values, np.diff(self.offsets)), len(self.points))

    def compute_weights(self, association: Association) -> np.ndarray | None:
        """Return the quadrature weights of the points or the cells, or None if no cell has a size."""
        if not self.cell_sizes.any():
            return None
        if association == "cell":
            return self.cell_sizes
        return self._sum_at_points(self.cell_sizes / np.diff(self.offsets).clip(1))

    def average_to_cells(self, point_values: np.ndarray) -> np.ndarray:
        """Map values of shape (points, channels) to (cells, channels)."""
        sums = np.add.reduceat(point_values[self.connectivity], self.offsets[:-1], dtype=float)
        return sums / np.diff(self.offsets)[:, None]

    def average_to_points(self, cell_values: np.ndarray) -> np.ndarray:
        """Map values of shape (cells, channels) to (points, channels)."""
        counts = self._sum_at_points(np.ones(len(cell_values))).clip(1)
        return np.stack([self._sum_at_points(channel) / counts for channel in cell_values.T], -1)


MeshLoader = Callable[[], Mesh]
"""Returns a mesh, from memory or from its file: the cells of hundreds of large meshes need not stay resident."""
