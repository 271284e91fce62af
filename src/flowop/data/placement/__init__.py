"""From coordinates to geometries: new ones for training data, and a model's own for new data."""

from flowop.data.placement.conforming import conform_geometries
from flowop.data.placement.creation import create_geometries

__all__ = ["conform_geometries", "create_geometries"]
