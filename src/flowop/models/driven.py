"""A flow along the one axis of the data, driven by the input: for responses to a load history."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from flowop.spaces import Axis, Space

STENCIL_RADIUS = 2
"""The second differences of the input are features at this many nodes to either side."""
INTEGRATION_LENGTH = 12
"""The length of the axis in the readout's integral, which keeps that integral near unit magnitude."""


class DrivenFlow(nn.Module):
    """dz/dx = i ⊙ g − (1 − f) ⊙ z, whose gates depend on z and v, and u = R(z, v) + ∫Sz.

    Its Euler steps on the training nodes are an LSTM. On a bounded axis the state starts at zero. On a periodic
    axis it first warms up over half a period.

    Args:
        in_channels: The number of channels of v.
        width: The number of channels of z.
        out_channels: The number of channels of u.
        build_readout: Returns R for a number of input features.
        axis: The axis to run along.
        difference_scales: The typical first and second differences of v. If set, the gates and R also see v′ and v″.

    >>> DrivenFlow(2, 16, 3, lambda size: nn.Linear(size, 3), Axis(20))(torch.ones(5, 20, 2)).shape
    torch.Size([5, 20, 3])
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        out_channels: int,
        build_readout: Callable[[int], nn.Module],
        axis: Axis,
        difference_scales: tuple[float, float] | None = None,
    ) -> None:
        super().__init__()
        feature_count = in_channels * (3 + 2 * STENCIL_RADIUS if difference_scales else 1)
        self.axis, self.difference_scales = axis, difference_scales
        self.lstm = nn.LSTM(feature_count, width, batch_first=True)
        self.readout = build_readout(feature_count + width)
        self.integrand = None if axis.periodic else nn.Linear(width, out_channels)
        if self.integrand is not None:
            # Training is much faster from a zero integral, and from time constants of up to half the axis.
            self.integrand.weight.data.zero_()
            self.integrand.bias.data.zero_()
            forget_gate_bias = self.lstm.get_parameter("bias_ih_l0").data[width : 2 * width]
            forget_gate_bias.copy_(torch.linspace(-1, math.log(max(1, axis.cell_count / 2)), width))

    def _compute_features(self, v: Tensor, warmup_count: int) -> Tensor:
        axis = self.axis

        def get_indices(shift: int, max_index: int = axis.size - 1) -> Tensor:
            indices = torch.arange(shift - warmup_count, shift + axis.size, device=v.device)
            return indices % axis.cell_count if axis.periodic else indices.clamp(0, max_index)

        if not self.difference_scales:
            return v[:, get_indices(0)]
        first_scale, second_scale = self.difference_scales
        differences = torch.cat([v[:, 1:], v[:, :1]], 1) - v
        # Beyond the ends of a bounded axis, the input is extrapolated linearly.
        shifts = range(-STENCIL_RADIUS - 1, STENCIL_RADIUS + 1)
        shifted = [differences[:, get_indices(shift, axis.size - 2)] for shift in shifts]
        slope = (shifted[STENCIL_RADIUS] + shifted[STENCIL_RADIUS + 1]) / (2 * first_scale)
        curvatures = [(after - before) / (2 * second_scale) for before, after in pairwise(shifted)]
        return torch.cat([v[:, get_indices(0)], slope, *curvatures], -1)

    def forward(self, v: Tensor, space: Space | None = None, target: Space | None = None) -> Tensor:
        warmup_count = self.axis.cell_count // 2 if self.axis.periodic else 0
        features = self._compute_features(v, warmup_count)
        with torch.autocast(v.device.type, enabled=False):
            state = self.lstm(features)[0][:, warmup_count:]
            u = self.readout(torch.cat([features[:, warmup_count:], state], -1))
            if self.integrand is None:
                return u
            return u + self.integrand(state).cumsum(1) * (INTEGRATION_LENGTH / self.axis.cell_count)
