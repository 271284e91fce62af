"""One axis of a tensor grid or of a bounding box."""

import math
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from scipy.interpolate import PchipInterpolator

from flowop.options import Nodes

ENDPOINT_TOLERANCE = 1e-9
"""A node within this fraction of the extent from an endpoint of its axis is at that endpoint."""


@dataclass(frozen=True)
class Axis:
    """The nodes of one axis of a grid, on the interval [0, extent].

    Args:
        size: The number of nodes.
        extent: The length of the interval.
        periodic: Whether functions are periodic along the axis. This is independent of `nodes`.
        nodes: The node convention: "ends" includes both endpoints, "centres" uses the cell centres, and "periodic"
            omits the right endpoint. With `positions`, it is derived from the endpoints that they include.
        positions: Strictly increasing node coordinates. By default the nodes are uniform.

    >>> Axis(4, nodes="centres").coordinates().tolist()
    [0.125, 0.375, 0.625, 0.875]
    >>> Axis(3, extent=4, positions=(0, 1, 4)).weights().tolist()
    [0.5, 2.0, 1.5]
    """

    size: int
    extent: float = 1.0
    periodic: bool = False
    nodes: Nodes = "ends"
    positions: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.positions is not None:
            self._set_positions(np.asarray(self.positions, float))
        if self.nodes not in get_args(Nodes):
            raise ValueError(f"nodes={self.nodes!r}, expected one of {', '.join(get_args(Nodes))}")
        if self.cell_count < 1:
            min_size = 1 + (self.nodes == "ends")
            raise ValueError(f"axis size={self.size}, expected at least {min_size} with nodes={self.nodes!r}")
        if not 0 < self.extent < math.inf:
            raise ValueError(f"extent={self.extent}, expected a positive finite number")

    def _set_positions(self, positions: np.ndarray) -> None:
        if positions.shape != (self.size,) or not self.size:
            raise ValueError(f"positions have shape {positions.shape}, expected ({self.size},) and at least one node")
        if not (is_increasing := np.diff(positions) > 0).all():
            index = int(is_increasing.argmin())
            raise ValueError(
                f"positions[{index}:{index + 2}]={positions[index : index + 2].tolist()}, "
                "expected strictly increasing values"
            )
        left_margin, right_margin = positions[0], self.extent - positions[-1]
        tolerance = ENDPOINT_TOLERANCE * self.extent
        if not min(left_margin, right_margin) >= -tolerance:
            raise ValueError(f"positions span [{positions[0]}, {positions[-1]}], expected values in [0, {self.extent}]")
        nodes = "centres" if left_margin > tolerance else "periodic" if right_margin > tolerance else "ends"
        object.__setattr__(self, "positions", tuple(positions.tolist()))
        object.__setattr__(self, "nodes", nodes)

    @property
    def uniform(self) -> bool:
        return self.positions is None

    @property
    def cell_count(self) -> int:
        return self.size - (self.nodes == "ends")

    @property
    def resolved_cell_count(self) -> float:
        """The extent divided by the largest cell width."""
        return self.cell_count if self.uniform else round(self.extent / float(self.get_cell_widths().max()), 6)

    def get_cell_widths(self) -> np.ndarray:
        """Return the distances between adjacent nodes. On a periodic axis, the last one wraps around."""
        nodes = self.coordinates()
        if self.periodic or self.size == 1:
            nodes = np.append(nodes[: self.cell_count], nodes[0] + self.extent)
        return np.diff(nodes)

    def coordinates(self) -> np.ndarray:
        """Return the coordinates of the nodes."""
        if not self.uniform:
            return np.array(self.positions)
        return (np.arange(self.size) + 0.5 * (self.nodes == "centres")) * (self.extent / self.cell_count)

    def weights(self) -> np.ndarray:
        """Return the weights of the trapezoid rule, or of the midpoint rule for cell centres."""
        if not self.uniform:
            nodes = self.coordinates()
            start = (nodes[0] + nodes[-1] - self.extent) / 2 if self.periodic else 0
            return np.diff((nodes[1:] + nodes[:-1]) / 2, prepend=start, append=start + self.extent)
        spacing = self.extent / self.cell_count
        weights = np.full(self.size, spacing)
        if self.nodes == "ends":
            weights[[0, -1]] /= 2
        elif self.nodes == "periodic" and not self.periodic:
            # The last cell has no right node, so its left node takes its whole width.
            weights[0] -= spacing / 2
            weights[-1] += spacing / 2
        return weights

    def resize(self, size: int) -> Axis:
        """Return an axis with the same interval and grading, and `size` nodes."""
        if self.uniform or size == self.size:
            return replace(self, size=size)
        nodes = self.coordinates()
        # The margins at the two endpoints, in units of cells, are preserved.
        margins = np.array([nodes[0], self.extent - nodes[-1]])
        has_margin = margins > ENDPOINT_TOLERANCE * self.extent
        left_margin, right_margin = np.minimum(margins / self.get_cell_widths()[[0, -1]], 1) * has_margin

        def compute_fractions(node_count: int) -> np.ndarray:
            return (np.arange(node_count) + left_margin) / ((node_count - 1 + left_margin + right_margin) or 1)

        knots, indices = np.unique(np.concatenate([compute_fractions(self.size), [0, 1]]), return_index=True)
        grading = PchipInterpolator(knots, np.append(nodes, [0, self.extent])[indices])
        return replace(self, size=size, positions=tuple(grading(compute_fractions(size)).clip(0, self.extent)))
