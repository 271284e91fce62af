"""Modules that exported networks need and `torch.nn` lacks."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from flowop.flows.activations import Nonlinearity
from flowop.linear import Operator, Pointwise, Stencil
from flowop.linear.operator import Bindable, Map
from flowop.spaces import Space


class Residual(nn.Sequential):
    """z + scale · layers(z).

    Args:
        *layers: The modules of the residual branch.
        scale: The factor of the residual branch.
    """

    def __init__(self, *layers: nn.Module, scale: float = 1.0) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, z: Tensor) -> Tensor:
        return torch.add(z, super().forward(z), alpha=self.scale)


class ChannelsLast(nn.Sequential):
    """Applies channels-first layers to (batch, *points, channels)."""

    def forward(self, z: Tensor) -> Tensor:
        return super().forward(z.movedim(-1, 1)).movedim(1, -1)


class BoundModule(nn.Module):
    """identity_scale · z + scale · module(z) on one space, for modules that have no `torch.nn` counterpart."""

    def __init__(
        self, module: Map, space: Space | None = None, identity_scale: float = 0.0, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.module = deepcopy(module)
        self.space, self.identity_scale, self.scale = space, identity_scale, scale

    def forward(self, z: Tensor) -> Tensor:
        result = self.module(z, self.space) if isinstance(self.module, Bindable) else self.module(z)
        return self.identity_scale * z + self.scale * result


class Resolvent(nn.Module):
    """The activation that a nonlinearity gives at a fixed strength."""

    strength: Tensor

    def __init__(self, nonlinearity: Nonlinearity, strength: Tensor) -> None:
        super().__init__()
        self.nonlinearity = nonlinearity
        self.register_buffer("strength", strength.detach())

    def forward(self, y: Tensor) -> Tensor:
        return self.nonlinearity.solve(y, self.strength)


def build_linear_layer(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    return _copy_parameters(layer, weight, bias)


def _copy_parameters(layer: nn.Linear, weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer


def build_affine_layer(operator: Operator, space: Space | None, identity_scale: float, scale: float) -> nn.Module:
    """Return identity_scale · z + scale · (Wz + b), as a `torch.nn` layer where one exists."""
    if not isinstance(operator, Pointwise | Stencil):
        return BoundModule(operator, space, identity_scale, scale)
    identity = identity_scale * torch.eye(operator.in_channels, dtype=torch.float64).to(operator.weight)
    bias = None if operator.bias is None else scale * operator.bias
    if isinstance(operator, Pointwise):
        return build_linear_layer(identity + scale * operator.weight, bias)
    kernel = scale * operator.get_correlation_kernel().detach()
    center = identity.view(*identity.shape, *[1] * operator.dim)
    kernel += nn.functional.pad(center, [operator.radius] * 2 * operator.dim)
    convolution = getattr(nn, f"Conv{operator.dim}d")(
        operator.in_channels,
        operator.out_channels,
        2 * operator.radius + 1,
        padding=operator.radius,
        padding_mode=operator.padding,
        bias=bias is not None,
        device="meta",
    )
    return ChannelsLast(_copy_parameters(convolution, kernel, bias))
