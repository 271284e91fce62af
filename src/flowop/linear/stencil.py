"""The convolutions of a CNN."""

from typing import Literal, Self

from numpy.typing import ArrayLike
from torch import Tensor, nn

from flowop.linear.operator import Map, Operator
from flowop.linear.pointwise import copy_to_parameter, create_uniform_parameter
from flowop.spaces import Space

Padding = Literal["zeros", "circular"]


class Stencil(Operator):
    """(Wz + b)[i] = Σₛ W[s] z[i − s] + b, over offsets s from −radius to radius along each axis.

    This is a true convolution, whereas `torch.nn.Conv2d` computes a cross-correlation. Offsets are in pixels, so
    the operator depends on the resolution.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        radius: The largest offset along an axis.
        dim: The number of point axes, from 1 to 3.
        padding: "zeros" or "circular".

    >>> import torch
    >>> Stencil.from_weights([[[1, 2, 3]]])(torch.tensor([[[0.0], [1], [0]]])).flatten().tolist()
    [1.0, 2.0, 3.0]
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, radius: int = 1, dim: int = 2, padding: Padding = "zeros"
    ) -> None:
        super().__init__(in_channels, out_channels)
        if dim not in (1, 2, 3):
            raise ValueError(f"dim={dim}, expected 1, 2 or 3")
        if radius < 0:
            raise ValueError(f"radius={radius}, expected a non-negative integer")
        if padding not in ("zeros", "circular"):
            raise ValueError(f"padding={padding!r}, expected 'zeros' or 'circular'")
        self.radius, self.dim, self.padding = radius, dim, padding
        fan_in = in_channels * (2 * radius + 1) ** dim
        self.weight = create_uniform_parameter(out_channels, in_channels, *[2 * radius + 1] * dim, fan_in=fan_in)
        self.bias: nn.Parameter | None = create_uniform_parameter(out_channels, fan_in=fan_in)

    @classmethod
    def from_weights(
        cls, weight: Tensor | ArrayLike, bias: Tensor | ArrayLike | None = None, *, padding: Padding = "zeros"
    ) -> Self:
        """Build the operator from copies of its parameters.

        Args:
            weight: W, of shape (out_channels, in_channels, *offsets), with one odd size for all offset axes.
            bias: b, of shape (out_channels,), or None for no bias.
            padding: "zeros" or "circular".
        """
        kernel = copy_to_parameter(weight)
        if len(set(kernel.shape[2:])) != 1 or kernel.shape[-1] % 2 == 0:
            raise ValueError(
                f"weight has shape {tuple(kernel.shape)}, expected (out_channels, in_channels, 2k + 1, …, 2k + 1)"
            )
        radius, dim = kernel.shape[-1] // 2, kernel.ndim - 2
        operator = cls(kernel.shape[1], kernel.shape[0], radius=radius, dim=dim, padding=padding)
        operator.weight, operator.bias = kernel, None if bias is None else copy_to_parameter(bias, kernel)
        return operator

    def get_correlation_kernel(self) -> Tensor:
        """Return the flipped weight, as PyTorch's convolution layers expect it."""
        return self.weight.flip(tuple(range(2, self.weight.ndim)))

    def bind(self, space: Space | None) -> Map:
        if space is not None and (space.is_per_sample or space.valid_mask is not None):
            raise ValueError("space has padded or per-sample points, expected a grid: Stencil offsets are in pixels")
        kernel = self.get_correlation_kernel()
        correlate = getattr(nn.functional, f"conv{self.dim}d")
        is_circular = self.padding == "circular"

        def apply(z: Tensor) -> Tensor:
            if z.ndim != self.dim + 2:
                raise ValueError(f"z has shape {tuple(z.shape)}, expected batch, {self.dim} point axes and channels")
            z = z.movedim(-1, 1)
            if is_circular:
                z = nn.functional.pad(z, [self.radius] * (2 * self.dim), mode="circular")
            return correlate(z, kernel, self.bias, padding=0 if is_circular else self.radius).movedim(1, -1)

        return apply

    def get_minimal_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*(min(size, 2 * self.radius + 1) for size in shape[:-1]), shape[-1])
