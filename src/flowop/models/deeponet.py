"""DeepONet (Lu, Jin and Karniadakis): a branch network on fixed sensors, and a trunk on coordinates."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from flowop.linear.integral import evaluate_at_points
from flowop.linear.perceptron import build_coordinate_perceptron, perceptron
from flowop.spaces import Space


class DeepONet(nn.Module):
    """u(x) = Σₖ branchₖ(v at the sensors) · trunkₖ(x) + b, with separate branch outputs for each channel.

    Args:
        branch: Maps the flattened input to terms × `out_channels` coefficients.
        trunk: Maps coordinates to one value for each term.
        out_channels: The number of output channels.

    >>> from flowop.spaces import Grid
    >>> model = DeepONet.from_sizes(20, dim=2, hidden=[32, 32])
    >>> model(torch.ones(5, 20, 1), Grid.regular([20]), Grid.regular([6, 7])).shape
    torch.Size([5, 6, 7, 1])
    """

    def __init__(self, branch: nn.Module, trunk: nn.Module, out_channels: int = 1) -> None:
        super().__init__()
        self.branch, self.trunk = branch, trunk
        self.bias = nn.Parameter(torch.zeros(out_channels))

    @classmethod
    def from_sizes(cls, sensors: int, dim: int, hidden: Sequence[int], out_channels: int = 1) -> Self:
        """Build the branch and the trunk as perceptrons.

        Args:
            sensors: The number of input values in one sample.
            dim: The number of coordinates of an output point.
            hidden: The sizes of the hidden layers. The last is the number of terms.
            out_channels: The number of output channels.
        """
        branch = perceptron([sensors, *hidden, hidden[-1] * out_channels])
        return cls(branch, build_coordinate_perceptron([dim, *hidden]).append(nn.GELU()), out_channels)

    def forward(self, v: Tensor, space: Space, target: Space | None = None) -> Tensor:
        target = target or space
        target.check_batch_size(v.shape[0])
        functions = evaluate_at_points(self.trunk, target, self.bias).squeeze(0)
        coefficients = self.branch(space.mask_padding(v).flatten(1)).unflatten(1, (len(self.bias), -1))
        return (coefficients @ functions.mT).mT.unflatten(1, target.shape) + self.bias
