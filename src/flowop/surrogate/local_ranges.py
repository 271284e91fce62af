"""How much a field varies around each of its points, which bounds the error of interpolating it."""

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial import KDTree

from flowop.spaces import Grid, Space

GRID_WINDOW = 5
NEIGHBOR_COUNT = 16


def compute_local_ranges(values: np.ndarray, space: Space) -> np.ndarray:
    """Return the maximum minus the minimum of `values` (*space.shape, channels) in each point's neighborhood."""
    if isinstance(space, Grid):
        modes, axes = ["wrap" if axis.periodic else "nearest" for axis in space.axes], tuple(range(space.dim))
        maxima, minima = (find(values, GRID_WINDOW, mode=modes, axes=axes) for find in (maximum_filter, minimum_filter))
        return maxima - minima
    points = space.coordinates().numpy().reshape(-1, space.dim)
    neighbors = KDTree(points).query(points, min(NEIGHBOR_COUNT, len(points)))[1].reshape(len(points), -1)
    return np.ptp(values[neighbors], 1)
