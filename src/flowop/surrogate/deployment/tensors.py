"""The tensors that a module takes and returns, and their conversion to and from canonical axis order."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowop.data.geometry import Geometry
from flowop.data.layout import Layout
from flowop.data.variable import Variable


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """One variable in the user's layout. Categories are one-hot, and complex values have a last axis of size 2."""

    variable: Variable
    geometry: Geometry
    frame_count: int | None = None
    """The size of the time axis, or None for a tensor without one."""

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def layout(self) -> Layout:
        if self.variable.categories:
            return Layout("sc", len(self.variable.categories), "float32")
        return self.variable.layout if self.frame_count else self.variable.layout.without_time()

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.layout.dtype).to_real()

    @property
    def batch_axis(self) -> int:
        return self.layout.axes.index("s")

    @property
    def _association_range(self) -> slice:
        count, size = self.geometry.point_count or 0, self.geometry.space.shape[0]
        return slice(0, count) if self.variable.association == "point" else slice(count, size)

    @property
    def _point_shape(self) -> tuple[int, ...]:
        """The sizes along x, y and z. An embedded input has size 1 along an axis that its layout lacks."""
        if self.variable.embedded_shape:
            return self.variable.embedded_shape
        if self.variable.association:
            return (self._association_range.stop - self._association_range.start,)
        return self.geometry.shape if self.variable.is_field else ()

    def get_shape(self, batch_size: int) -> tuple[int, ...]:
        """Return the size of each axis of the layout, and then 2 for the parts of a complex value."""
        sizes = dict(zip("xyz", self._point_shape, strict=False))
        sizes |= {"s": batch_size, "t": self.frame_count or 1, "c": self.layout.channels}
        return tuple(sizes.get(letter, 1) for letter in self.layout.axes) + (2,) * self.layout.is_complex

    @property
    def _canonical_order(self) -> list[int]:
        return self.layout.canonical_order + [len(self.layout.axes)] * self.layout.is_complex

    def _reorder_nodes(self, values: Tensor, *, inverse: bool) -> Tensor:
        if self.variable.is_field and not self.variable.embedded_shape:
            for axis, order in enumerate(self.geometry.node_order, 1):
                if order is not None:
                    indices = torch.from_numpy(np.argsort(order) if inverse else order.copy())
                    values = values.index_select(axis, indices.to(values.device))
        return values

    def to_canonical(self, values: Tensor) -> Tensor:
        """Check a tensor, and return it with the shape (batch · frames, *points, channels)."""
        if not isinstance(values, Tensor) or values.is_complex():
            hint = ": use torch.view_as_real" * self.layout.is_complex
            raise ValueError(f"{self.name}: expected a real tensor, got {getattr(values, 'dtype', type(values))}{hint}")
        if values.ndim != len(self.get_shape(1)) or values.shape != self.get_shape(values.shape[self.batch_axis]):
            expected = ", ".join("batch" if size < 0 else str(size) for size in self.get_shape(-1))
            raise ValueError(f"{self.name}: expected the shape ({expected}), got {tuple(values.shape)}")
        channel_count = self.variable.channel_count
        values = values.permute(self._canonical_order)
        values = self._reorder_nodes(values.reshape(-1, *self._point_shape, channel_count), inverse=False)
        if self.variable.association:
            points = self._association_range
            padding = (0, 0, points.start, self.geometry.space.shape[0] - points.stop)
            return torch.nn.functional.pad(values, padding, value=math.nan)
        shape = self.variable.embedded_shape or (self.geometry.space.shape if self.variable.is_field else ())
        return values.reshape(-1, *shape, channel_count)

    def from_canonical(self, values: Tensor) -> Tensor:
        """Invert `to_canonical`. The batch and the frames may also be two axes."""
        if self.variable.association:
            values = values[..., self._association_range, :]
        values = self._reorder_nodes(values.reshape(-1, *self._point_shape, self.variable.channel_count), inverse=True)
        order, sizes = self._canonical_order, self.get_shape(-1)
        return values.reshape([sizes[axis] for axis in order]).permute(np.argsort(order).tolist())
