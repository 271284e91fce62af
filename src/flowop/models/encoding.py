"""Features of the position, and the lift that adds them to the input."""

import math

import torch
from torch import Tensor, nn

from flowop.linear import Bias, Operator, Pointwise
from flowop.spaces import Grid, Points, Space


class PositionalEncoding(nn.Module):
    """A cosine and a sine of each coordinate, over a whole period on a periodic axis and half a period otherwise.

    Args:
        space: The grid or points whose axes give the extents and the periodicity.

    >>> PositionalEncoding(Grid.regular([9]))(torch.zeros(1, 1))
    tensor([[1., 0.]])
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        assert isinstance(space, Grid | Points)
        self.frequencies = [math.pi * (1 + axis.periodic) / axis.extent for axis in space.axes]

    def forward(self, x: Tensor) -> Tensor:
        phase = x * x.new_tensor(self.frequencies)
        return torch.cat([phase.cos(), phase.sin()], -1)


def build_position_network(space: Space, width: int) -> nn.Module:
    """Return a trainable function from the coordinates of `space` to `width` channels."""
    return nn.Sequential(PositionalEncoding(space), nn.Linear(2 * space.dim, width))


def build_lift(space: Space, in_channels: int, width: int) -> Operator:
    """Return an affine lift whose bias depends on position, so that a model can learn a fixed forcing or boundary."""
    if not space.dim:
        return Pointwise(in_channels, width)
    position_network = build_position_network(space, width)
    return Pointwise(in_channels, width, bias=False) + Bias(in_channels, width, function=position_network)
