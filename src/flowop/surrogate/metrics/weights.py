"""The weight of each point in RMSE, MAE and R²."""

import re
from functools import reduce

import numpy as np

from flowop.data.geometry import Geometry
from flowop.spaces import Grid

_LATITUDE_UNITS = re.compile(r"degrees?_?(n|north)", re.IGNORECASE)


def _compute_latitude_factors(geometry: Geometry, axis: int, coordinates: np.ndarray) -> np.ndarray | float:
    """Return the cosine of the model's `coordinates` along `axis` if that is a latitude, and otherwise 1."""
    transform = geometry.transform
    if axis >= len(transform.units) or not _LATITUDE_UNITS.fullmatch(transform.units[axis]):
        return 1.0
    degrees = transform.origin[axis] + transform.directions[axis] * transform.scale * coordinates
    return np.cos(np.radians(degrees)).clip(0)


def compute_error_weights(geometry: Geometry, indices: np.ndarray) -> np.ndarray | None:
    """Return the cell size of each point times the cosine of its latitude, or None if the points count equally.

    Args:
        geometry: That of the outputs.
        indices: The samples to return weights for.

    Returns:
        An array of shape (samples or 1, points), with the point axes flattened.
    """
    space = geometry.space
    if isinstance(space, Grid):
        # The end nodes of a uniform axis count fully, so that its errors are the plain means.
        factors = [
            (np.ones(axis.size) if axis.uniform else axis.weights())
            * _compute_latitude_factors(geometry, index, axis.coordinates())
            for index, axis in enumerate(space.axes)
        ]
        is_uniform = all((factor == 1).all() for factor in factors)
        return None if is_uniform else reduce(np.multiply.outer, factors).reshape(1, -1)
    if geometry.is_query_only and geometry.has_estimated_weights:
        return None
    space = space.take(indices)
    weights, coordinates = space.weights().numpy(), space.coordinates().numpy()
    for axis in range(space.dim):
        weights = weights * _compute_latitude_factors(geometry, axis, coordinates[..., axis])
    return weights.reshape(-1, space.shape[0])
