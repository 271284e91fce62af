"""Linear lifts and readouts between images of different sizes, and from images to vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Dense(nn.Module):
    """Any linear map between two shapes.

    Args:
        in_shape: The shape of an input, without the batch axis.
        out_shape: The shape of an output, without the batch axis.
        bias: Whether to add a trainable bias.

    >>> Dense((28, 28, 8), (10,))(torch.ones(5, 28, 28, 8)).shape
    torch.Size([5, 10])
    """

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], *, bias: bool = False) -> None:
        super().__init__()
        self.in_shape, self.out_shape = tuple(in_shape), tuple(out_shape)
        self.linear = nn.Linear(math.prod(in_shape), math.prod(out_shape), bias)

    def forward(self, z: Tensor) -> Tensor:
        if z.shape[1:] != self.in_shape:
            raise ValueError(f"the samples have shape {tuple(z.shape[1:])}, expected in_shape={self.in_shape}")
        return self.linear(z.flatten(1)).unflatten(1, self.out_shape)


class Resize(nn.Module):
    """A trainable matrix along each image axis, initialized to linear interpolation. Channels are unchanged.

    Args:
        in_size: The number of pixels along each axis of the input.
        out_size: The number of pixels along each axis of the output.

    >>> Resize((8, 8), (16, 12))(torch.ones(5, 8, 8, 3)).shape
    torch.Size([5, 16, 12, 3])
    """

    def __init__(self, in_size: Sequence[int], out_size: Sequence[int]) -> None:
        super().__init__()
        self.matrices = nn.ParameterList(
            nn.functional.interpolate(torch.eye(old)[None], new, mode="linear")[0]
            for old, new in zip(in_size, out_size, strict=True)
        )

    def forward(self, z: Tensor) -> Tensor:
        for axis, matrix in enumerate(self.matrices, 1):
            z = (z.movedim(axis, -1) @ matrix).movedim(-1, axis)
        return z
