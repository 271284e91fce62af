"""The interface of a discretized domain, as operators use it."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from torch import Tensor

from flowop.spaces.axis import Axis

type SampleIndices = Tensor | np.ndarray | slice | int


class Space(ABC):
    """Points of a domain with a quadrature rule. A function on it has shape (batch, *shape, channels)."""

    axes: tuple[Axis, ...]
    """The extent and periodicity of the bounding box."""

    is_per_sample = False
    """Whether the points differ by sample. Coordinates and weights then have a leading sample axis."""

    valid_mask: Tensor | None = None
    """Shaped like the weights, and false at padding points. None if there is no padding."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The sizes of the point axes."""

    @property
    @abstractmethod
    def dim(self) -> int:
        """The number of coordinates of a point."""

    @abstractmethod
    def coordinates(self) -> Tensor:
        """Return float64 coordinates, of shape (*shape, dim)."""

    @abstractmethod
    def weights(self) -> Tensor:
        """Return float64 quadrature weights, of shape (*shape,). They sum to the measure of the domain."""

    def take(self, sample_indices: SampleIndices) -> Self:
        """Return the space of the samples at `sample_indices`."""
        return self

    def get_valid_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices and coordinates of the non-padding points. The space must not be per-sample."""
        coordinates = self.coordinates().detach().reshape(-1, self.dim).numpy()
        indices = np.arange(len(coordinates)) if self.valid_mask is None else self.valid_mask.numpy().nonzero()[0]
        return indices, coordinates[indices]

    def mask_padding(self, values: Tensor) -> Tensor:
        """Return `values` with zeros at the padding points, even where they were NaN."""
        return values if self.valid_mask is None else values.where(self.valid_mask.to(values.device)[..., None], 0)

    def check_batch_size(self, batch_size: int) -> None:  # noqa: B027
        """Raise `ValueError` if the space is per-sample and its sample count differs from `batch_size`."""

    def check_shape(self, values: Tensor | np.ndarray) -> None:
        """Raise `ValueError` unless `values` has shape (batch, *shape, channels)."""
        if values.shape[1:-1] != self.shape or values.ndim != len(self.shape) + 2:
            expected = ", ".join(map(str, ("batch", *self.shape, "channels")))
            raise ValueError(f"values have shape {tuple(values.shape)}, expected shape ({expected})")
        self.check_batch_size(values.shape[0])
