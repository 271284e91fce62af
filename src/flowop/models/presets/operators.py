"""The classical neural operators: `fno`, `deeponet`, `integral-kernel` and `pure-integral`."""

import math
from typing import Literal

from msgspec import field
from torch import Tensor, nn

from flowop.linear import Bias, DenseKernel, LowRankKernel, Operator, Pointwise, RadiusKernel, Spectral, perceptron
from flowop.models.assembly import Chain
from flowop.models.deeponet import DeepONet
from flowop.models.encoding import build_lift
from flowop.models.integral import IntegralLayer, IntegralNetwork, PureIntegral
from flowop.models.presets.config import Modes, NetworkConfig, PositiveFloat, Signature
from flowop.spaces import Grid, Points, Space

QUADRATURE_SIZES = (32, 12, 6)
"""The nodes along each axis of the inner integrals of `pure-integral`, in one, two and three dimensions."""


class FnoConfig(NetworkConfig, frozen=True):
    """The hyperparameters of `fno`.

    Args:
        width: The number of latent channels.
        depth: The number of layers.
        modes: The number of Fourier modes along each axis.
    """

    modes: Modes = field(name="modes")


class IntegralKernelConfig(NetworkConfig, frozen=True):
    """The hyperparameters of `integral-kernel`.

    Args:
        width: The number of latent channels.
        depth: The number of layers.
        kernel: The form of the kernels.
        radius: The support of the radius kernel, as a fraction of the longest side of the domain.
    """

    kernel: Literal["low-rank", "dense", "radius"] = field(default="low-rank", name="kernel")
    radius: PositiveFloat = field(default=0.2, name="radius")


def build_fno(signature: Signature, config: FnoConfig) -> nn.Module:
    """Build layers gelu(Wz + ℱ⁻¹(R·ℱz) + b) between a lift and a projection.

    Li et al., "Fourier neural operator for parametric partial differential equations", 2021.

    >>> import torch
    >>> grid = Grid.regular([17])
    >>> model = build_fno(Signature(grid, grid, 2, 1), FnoConfig(width=8, depth=2, modes=(4,)))
    >>> model(torch.ones(5, 17, 2), grid).shape
    torch.Size([5, 17, 1])
    """
    width = config.width
    layers = []
    for index in range(config.depth):
        operator = Pointwise(width, width) + Spectral(width, width, config.modes)
        layers.append(IntegralLayer(operator, nn.GELU() if index < config.depth - 1 else None))
    lift = Chain(build_lift(signature.source, signature.in_channels, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
    return IntegralNetwork(lift, layers, perceptron([width, 2 * width, signature.out_channels]))


def build_deeponet(signature: Signature, config: NetworkConfig) -> nn.Module:
    """Build u(x) = Σₖ branchₖ(v) · trunkₖ(x) + b, with a sensor at every point of the source.

    Lu, Jin and Karniadakis, "DeepONet: learning nonlinear operators", 2019.

    >>> import torch
    >>> source, target = Grid.regular([17]), Grid.regular([6, 7])
    >>> model = build_deeponet(Signature(source, target, 2, 1), NetworkConfig(width=8, depth=2))
    >>> model(torch.ones(5, 17, 2), source, target).shape
    torch.Size([5, 6, 7, 1])
    """
    sensor_count = math.prod(signature.source.shape) * signature.in_channels
    hidden_sizes = [config.width] * config.depth
    return DeepONet.from_sizes(sensor_count, signature.target.dim, hidden_sizes, signature.out_channels)


def build_integral_kernel(signature: Signature, config: IntegralKernelConfig) -> nn.Module:
    """Build layers gelu(Wz + ∫κ(x, y)z(y)dy + b(x)). The last has no W if the target differs from the source.

    Kovachki et al., "Neural operator: learning maps between function spaces", 2023.

    >>> import torch
    >>> source, target = Grid.regular([17]), Grid.regular([6, 7])
    >>> model = build_integral_kernel(Signature(source, target, 2, 1), IntegralKernelConfig(width=8, depth=2))
    >>> model(torch.ones(5, 17, 2), source, target).shape
    torch.Size([5, 6, 7, 1])
    """
    width, dim, target_dim = config.width, signature.source.dim, signature.target.dim

    def build_global_kernel(output_dim: int) -> Operator:
        if config.kernel == "dense":
            return DenseKernel(width, width, dim, target_dim=output_dim, hidden=16)
        return LowRankKernel(width, width, dim, target_dim=output_dim, rank=16 * 2**dim)

    def build_kernel() -> Operator:
        if config.kernel == "radius":
            return RadiusKernel(width, width, dim, radius=config.radius, hidden=16)
        return build_global_kernel(dim)

    operators = [Pointwise(width, width) + build_kernel() + Bias(width, width, dim) for _ in range(config.depth)]
    if signature.target != signature.source:
        operators[-1] = build_global_kernel(target_dim) + Bias(width, width, target_dim)
    layers = [IntegralLayer(operator, nn.GELU()) for operator in operators]
    lift = perceptron([signature.in_channels, width, width])
    return IntegralNetwork(lift, layers, perceptron([width, 2 * width, signature.out_channels]))


class Sine(nn.Module):
    """The activation sin(z)."""

    def forward(self, z: Tensor) -> Tensor:
        return z.sin()


def _scale_linear_weights(network: nn.Module, factor: float) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data *= factor


def _build_quadrature_grid(source: Space) -> Grid:
    max_size = QUADRATURE_SIZES[source.dim - 1]
    if isinstance(source, Points):
        return source.box.resize([max_size] * source.dim)
    assert isinstance(source, Grid)
    return source.resize([min(max_size, size) for size in source.shape])


def build_pure_integral(signature: Signature, config: NetworkConfig) -> nn.Module:
    """Build the class NO_N, with N = depth: affine maps ∫κₜ(x, y)v(y)dy + bₜ(x) with no pointwise term.

    Kovachki et al., "Neural operator: learning maps between function spaces", 2023.

    >>> import torch
    >>> grid = Grid.regular([17])
    >>> model = build_pure_integral(Signature(grid, grid, 2, 1), NetworkConfig(width=4, depth=3))
    >>> model(torch.ones(5, 17, 2), grid).shape
    torch.Size([5, 17, 1])
    """
    model = PureIntegral.from_channels(
        [signature.in_channels, *[config.width] * config.depth, signature.out_channels],
        signature.source.dim,
        target_dim=signature.target.dim,
        activations=(nn.GELU, Sine, Sine),
        quadrature=_build_quadrature_grid(signature.source),
    )
    # With no pointwise term, the input's detail only outweighs the biases if the kernels are large and oscillatory.
    for module in model.modules():
        if isinstance(module, DenseKernel):
            _scale_linear_weights(module.hidden, 2)
            module.weight.data *= 5
        elif isinstance(module, Bias) and isinstance(module.function, nn.Sequential):
            _scale_linear_weights(module.function[-1], 0.1)
    return model
