"""What each axis of a user's array means, and the way to and from (samples[, time], *grid, channels)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

AXIS_ORDER = "stxyzc"
GRID_LETTERS = "xyz"
UNUSED_AXIS = "1"


@dataclass(frozen=True)
class Layout:
    """`axes` has a letter for each axis: s, t, x, y, z, c, or 1 for an unused axis of length 1.

    A model sees a complex channel as two real ones, with the real part first.
    """

    axes: str
    channels: int
    """The size of the user's channel axis, or 1 if there is none."""
    dtype: str
    """The type of predictions: float32, float64, complex64 or complex128."""

    @cached_property
    def dim(self) -> int:
        """The number of point axes. A vector has none."""
        return sum(letter in GRID_LETTERS for letter in self.axes)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @cached_property
    def canonical_order(self) -> list[int]:
        """The user's axes in canonical order, with the unused ones last."""
        return sorted(range(len(self.axes)), key=lambda axis: (AXIS_ORDER + UNUSED_AXIS).index(self.axes[axis]))

    @cached_property
    def point_axes(self) -> list[int]:
        """The user's axes that are x, y and z."""
        return [self.axes.index(letter) for letter in GRID_LETTERS if letter in self.axes]

    def describe(self) -> str:
        words = {"s": "samples", "t": "time", "c": f"{self.channels} channel{'s' * (self.channels != 1)}"}
        return "(" + ", ".join(words.get(letter, letter) for letter in self.axes) + ")"

    def with_dim(self, dim: int) -> Layout:
        """Return this layout with another number of point axes, as when a grid is queried at scattered points."""
        if not self.dim or dim == self.dim:
            return self
        first = min(self.point_axes)
        rest = "".join(letter for letter in self.axes[first:] if letter not in GRID_LETTERS)
        return replace(self, axes=self.axes[:first] + GRID_LETTERS[:dim] + rest)

    def without_time(self) -> Layout:
        return replace(self, axes=self.axes.replace("t", ""))

    def get_point_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.point_axes)

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        fixed_sizes = {"c": self.channels, UNUSED_AXIS: 1}
        pairs = zip(self.axes, shape, strict=False)
        if len(shape) != len(self.axes) or any(size != fixed_sizes.get(letter, size) for letter, size in pairs):
            implied = "" if "c" in self.axes else " and one channel"
            raise ValueError(f"{name}: expected the axes {self.describe()}{implied}, got the shape {shape}")

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Return real values of shape (samples[, time], *grid, model channels) in this layout and type."""
        if self.is_complex:
            values = values[..., 0::2] + 1j * values[..., 1::2]
        values = values if "c" in self.axes else values[..., 0]
        values = values.reshape(values.shape + (1,) * self.axes.count(UNUSED_AXIS))
        return np.ascontiguousarray(values.transpose(np.argsort(self.canonical_order).tolist()), self.dtype)
