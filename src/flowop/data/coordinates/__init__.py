"""Positions in the user's units: reading them from arrays, and meshes from arrays of cells."""

from flowop.data.coordinates.cells import attach_cells
from flowop.data.coordinates.model import Coordinates
from flowop.data.coordinates.parsing import Expectation, parse_coordinates, parse_grid_lines

__all__ = ["Coordinates", "Expectation", "attach_cells", "parse_coordinates", "parse_grid_lines"]
