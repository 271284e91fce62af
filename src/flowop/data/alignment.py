"""Match the order of dimensions and of their entries by label: between files, between arrays, and to a model."""

from collections.abc import Sequence

import numpy as np

from flowop.data.labelled import LabelledArray

FULL_CIRCLE = 360.0
POSITION_TOLERANCE = 0.02
"""A position within this fraction of a cell from a node is that node, as after rounding in a text file."""


def is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values.astype(float))
    return bool((steps > 0).all() or (steps < 0).all())


def match_dimensions(array: LabelledArray, names: Sequence[str]) -> LabelledArray:
    """Transpose `array` so that its dimensions are in the order of `names`, if it has just those dimensions."""
    present = [dimension.name for dimension in array.dimensions]
    if present == list(names) or sorted(present) != sorted(set(names)):
        return array
    return array.transpose([present.index(name) for name in names])


def match_labels(labels: Sequence[str], reference: Sequence[str]) -> np.ndarray | None:
    """Return the indices that put `labels` in the order of `reference`, or None if they are not the same labels."""
    if len(labels) != len(reference) or len(set(labels)) < len(labels) or set(labels) != set(reference):
        return None
    index_of = {label: index for index, label in enumerate(labels)}
    return np.array([index_of[label] for label in reference])


def match_positions(positions: np.ndarray, reference: np.ndarray, period: float | None = None) -> np.ndarray | None:
    """Return the indices that put `positions` in the order of `reference`, or None if they are not the same nodes.

    >>> match_positions(np.array([-180, -90, 0, 90]), np.array([0, 90, 180, 270]), 360).tolist()
    [2, 3, 0, 1]
    """
    if positions.shape != reference.shape:
        return None
    positions, reference = positions.astype(float), reference.astype(float)
    tolerance = POSITION_TOLERANCE * np.diff(np.sort(reference)).min() if len(reference) > 1 else 0
    if period and np.ptp(reference) < period:
        start = reference.min() - tolerance
        positions = (positions - start) % period + start
    indices = np.argsort(positions, kind="stable")[np.argsort(np.argsort(reference, kind="stable"))]
    return indices if (np.abs(positions[indices] - reference) <= tolerance).all() else None
