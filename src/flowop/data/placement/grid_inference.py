"""Infer periodicity and the node convention from the values on a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowop.data.options import ReadOptions
from flowop.messages import format_option
from flowop.options import Nodes
from flowop.spaces import Grid

SAMPLED_VALUES = 2**20
PROFILE_NODES = 2**14


class AxisProfile(NamedTuple):
    """Root-mean-square sizes, along one axis, of one channel's variation between samples."""

    spread: np.ndarray
    """At each node."""
    differences: np.ndarray
    """From each node to the next. The last entry wraps around."""

    @property
    def is_smooth(self) -> bool:
        return bool(self.differences[:-1].mean() < 1.2 * self.spread.mean())

    @property
    def has_fixed_end(self) -> bool:
        """Whether an end hardly varies, as under a Dirichlet condition."""
        return bool(self.spread[[0, -1]].min() < 0.3 * np.median(self.spread) or not self.spread[0])

    @property
    def wraps_around(self) -> bool:
        across, beside = self.differences[-1], self.differences[[0, -2]].max()
        has_independent_ends = self.is_smooth and across > 1.3 * self.spread[[0, -1]].max()
        return bool(across <= 1.4 * beside) and not has_independent_ends and not self.has_fixed_end

    @property
    def repeats_first_node(self) -> bool:
        return bool(self.differences[-1] < 1e-3 * self.differences[0])

    def find_boundary_offsets(self) -> tuple[float, ...]:
        """Return how many cells beyond each end the variation, continued as a parabola, vanishes."""
        candidates, offsets = np.array([0, 0.5, 1]), []
        for nearest in (self.spread[:3], self.spread[:-4:-1]):
            continued = np.abs(np.polyval(np.polyfit([0, -1, -2], nearest, 2), candidates))
            vanishes = continued.min() < 0.25 * (nearest[1] - nearest[0])
            offsets.append(candidates[continued.argmin()] if vanishes else np.nan)
        return tuple(offsets)


def _compute_profiles(values: np.ndarray, axis: int) -> list[AxisProfile]:
    sample = np.moveaxis(values[:: max(1, min(len(values) // 16, values.size // SAMPLED_VALUES))], axis + 1, 0)
    if len(sample) > 8 * PROFILE_NODES:
        # The tests need the nodes at both ends, and only typical values between them.
        interior = sample[PROFILE_NODES : -PROFILE_NODES : len(sample) // PROFILE_NODES]
        sample = np.concatenate([sample[:PROFILE_NODES], interior, sample[-PROFILE_NODES:]])
    sample = np.nan_to_num(sample.astype(float) - sample[:, :1])
    sample -= sample.mean(1, keepdims=True)
    sample = sample.reshape(len(sample), -1, sample.shape[-1])
    sample /= np.abs(sample).max((0, 1)).clip(np.finfo(float).tiny)
    spreads, differences = (np.sqrt(np.square(part).mean(1)).T for part in (sample, np.roll(sample, -1, 0) - sample))
    # A channel that is constant along the axis says nothing about it.
    return [AxisProfile(*pair) for pair in zip(spreads, differences, strict=True) if pair[1].max() > 1e-9]


def _infer_bounded_nodes(profiles: Sequence[AxisProfile]) -> Nodes | None:
    """Return the convention that boundaries with a fixed value show, if any do."""
    offsets = {p.find_boundary_offsets() for p in profiles if p.is_smooth and len(p.spread) >= 8}
    if (0, 0) in offsets:
        return "ends"
    if ((0, 1) in offsets) != ((0.5, 0.5) in offsets):
        return "periodic" if (0, 1) in offsets else "centres"
    return None


def parse_periodic(value: str | bool | Sequence[bool] | None, dim: int) -> bool | Sequence[bool] | None:
    if not isinstance(value, str):
        return value
    word, letters = value.lower(), "xyz"[:dim]
    if word in ("all", "true", "none", "false"):
        return word in ("all", "true")
    if not set(word) <= set(letters):
        raise ValueError(f"{format_option('periodic', value)}: expected all, none or some of the letters {letters}")
    return [letter in word for letter in letters]


def infer_grid(
    arrays: Sequence[np.ndarray], shape: tuple[int, ...], options: ReadOptions, labels: Sequence[bool | None] = ()
) -> tuple[Grid, bool]:
    """Return the grid of `shape`, and whether only the default decided the nodes of some axis.

    Args:
        arrays: Values of shape (samples, *shape, channels).
        shape: The grid's shape.
        options: What the user states, which is not inferred.
        labels: Whether each axis is periodic, where the source says.
    """
    if not shape:
        return Grid(()), False
    profiles = [[p for array in arrays for p in _compute_profiles(array, axis)] for axis in range(len(shape))]
    periodic = parse_periodic(options.periodic, len(shape))
    if periodic is None:
        periodic = [
            (any(p.is_smooth for p in along) and all(p.wraps_around for p in along)) if label is None else label
            for along, label in zip(profiles, labels or [None] * len(shape), strict=True)
        ]
    nodes: list[Nodes | None] = list(options.nodes)
    for axis, along in () if nodes else zip(Grid.regular(shape, periodic=periodic).axes, profiles, strict=True):
        if axis.periodic:
            nodes.append("ends" if along and all(p.repeats_first_node for p in along) else "periodic")
        else:
            nodes.append(_infer_bounded_nodes(along))
    grid = Grid.regular(shape, periodic=periodic, extent=options.extent or 1.0, nodes=[n or "ends" for n in nodes])
    return grid, None in nodes
