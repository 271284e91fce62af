"""Discretized domains: grids, point clouds, quadrature and bases. Nothing here is trainable."""

from flowop.spaces.axis import Axis
from flowop.spaces.bases import Basis
from flowop.spaces.grid import Grid
from flowop.spaces.points import Points
from flowop.spaces.space import Space

__all__ = ["Axis", "Basis", "Grid", "Points", "Space"]
