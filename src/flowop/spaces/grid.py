"""Tensor-product grids, uniform or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowop.options import Nodes
from flowop.spaces.axis import Axis
from flowop.spaces.space import Space


@dataclass(frozen=True)
class Grid(Space):
    """A tensor-product grid.

    Args:
        axes: One `Axis` for each dimension.

    >>> Grid.regular((5, 8), periodic=(False, True), extent=(2, 3)).weights().sum().item()
    6.0
    """

    axes: tuple[Axis, ...]

    @classmethod
    def regular(
        cls,
        shape: Sequence[int],
        *,
        periodic: bool | Sequence[bool] = False,
        extent: float | Sequence[float] = 1.0,
        nodes: Nodes | Sequence[Nodes] | None = None,
    ) -> Self:
        """Build a uniform grid. Each keyword takes one value, or one for each axis.

        Args:
            shape: The number of nodes along each axis.
            periodic: Whether the axis is periodic.
            extent: The length of the axis.
            nodes: The node convention, as in `Axis`. By default "periodic" on periodic axes and "ends" on others.
        """

        def broadcast_to_axes(name: str, value: object) -> list:
            values = np.atleast_1d(np.asarray(value)).tolist()
            if len(values) not in (1, len(shape)):
                raise ValueError(f"{name} has {len(values)} values, expected 1 or one for each of {len(shape)} axes")
            return values * (len(shape) // len(values))

        settings = (
            broadcast_to_axes("extent", extent),
            broadcast_to_axes("periodic", periodic),
            broadcast_to_axes("nodes", nodes),
        )
        return cls(
            tuple(
                Axis(size, float(length), bool(is_periodic), convention or ("periodic" if is_periodic else "ends"))
                for size, length, is_periodic, convention in zip(shape, *settings, strict=True)
            )
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def dim(self) -> int:
        return len(self.axes)

    @property
    def uniform(self) -> bool:
        return all(axis.uniform for axis in self.axes)

    def coordinates(self) -> Tensor:
        mesh = np.meshgrid(*(axis.coordinates() for axis in self.axes), indexing="ij")
        return torch.from_numpy(np.stack(mesh, -1))

    def weights(self) -> Tensor:
        return torch.from_numpy(reduce(np.multiply.outer, (axis.weights() for axis in self.axes), np.ones(())))

    def resize(self, shape: Sequence[int]) -> Grid:
        """Return a grid of the same domain with `shape` nodes along its axes."""
        return Grid(tuple(axis.resize(size) for axis, size in zip(self.axes, shape, strict=True)))
