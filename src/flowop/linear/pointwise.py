"""One matrix, applied at every point."""

from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from flowop.linear.operator import Map, Operator
from flowop.spaces import Space


def copy_to_parameter(values: Tensor | ArrayLike, like: Tensor | None = None) -> nn.Parameter:
    """Return a trainable copy of `values`, with the dtype and device of `like`, or else a floating-point dtype."""
    tensor = torch.as_tensor(values, dtype=None if like is None else like.dtype).detach().clone()
    if like is not None:
        return nn.Parameter(tensor.to(like.device))
    return nn.Parameter(tensor if tensor.is_floating_point() else tensor.to(torch.get_default_dtype()))


def create_uniform_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    """Return a parameter drawn from U(−1/√fan_in, 1/√fan_in), as in `torch.nn.Linear`."""
    return nn.Parameter((2 * torch.rand(shape) - 1) / fan_in**0.5)


class Pointwise(Operator):
    """(Wz + b)(x) = W z(x) + b. It needs no space, so it also acts on vectors.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        bias: Whether to include b.

    >>> Pointwise.from_weights([[0, 1], [-1, 0]], [1, -1])(torch.tensor([1.0, -2.0])).tolist()
    [-1.0, -2.0]
    """

    def __init__(self, in_channels: int, out_channels: int, *, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels)
        self.weight = create_uniform_parameter(out_channels, in_channels, fan_in=in_channels)
        self.bias = create_uniform_parameter(out_channels, fan_in=in_channels) if bias else None

    @classmethod
    def from_weights(cls, weight: Tensor | ArrayLike, bias: Tensor | ArrayLike | None = None) -> Self:
        """Build the operator from copies of its parameters.

        Args:
            weight: W, of shape (out_channels, in_channels). Its floating-point dtype is preserved.
            bias: b, of shape (out_channels,), or None for no bias.
        """
        matrix = copy_to_parameter(weight)
        vector = None if bias is None else copy_to_parameter(bias, matrix)
        if matrix.ndim != 2:
            raise ValueError(f"weight has shape {tuple(matrix.shape)}, expected (out_channels, in_channels)")
        if vector is not None and vector.shape != matrix.shape[:1]:
            raise ValueError(f"bias has shape {tuple(vector.shape)}, expected ({len(matrix)},)")
        operator = cls(matrix.shape[1], matrix.shape[0])
        operator.weight, operator.bias = matrix, vector
        return operator

    def bind(self, space: Space | None) -> Map:
        return lambda z: nn.functional.linear(z, self.weight, self.bias)

    def get_minimal_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[-1:]
