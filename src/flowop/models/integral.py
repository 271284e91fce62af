"""Integral-kernel neural operators: the general layer, and the class NO_N."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self, cast

from torch import Tensor, nn

from flowop.linear import Bias, DenseKernel, Operator
from flowop.linear.operator import Map
from flowop.linear.perceptron import Activation, build_coordinate_perceptron
from flowop.models.assembly import apply_in_full_precision, bind_module
from flowop.spaces import Space


class IntegralLayer(nn.Module):
    """σ(Wv + ∫κ(x,y)v(y)dy + b(x)).

    Args:
        operator: The sum of the terms. Without the pointwise term W, the layer can map onto other points.
        activation: σ. By default the layer is affine.

    >>> from flowop.linear import LowRankKernel, Pointwise
    >>> layer = IntegralLayer(Pointwise(4, 8) + LowRankKernel(4, 8) + Bias(4, 8), nn.GELU())
    """

    def __init__(self, operator: Operator, activation: Map | None = None) -> None:
        super().__init__()
        self.operator = operator
        self.activation = activation or nn.Identity()

    def forward(self, v: Tensor, space: Space, target: Space | None = None) -> Tensor:
        return self.activation(self.operator.between(space, target or space)(v))


class IntegralNetwork(nn.Module):
    """A pointwise lift, integral layers and a pointwise projection. The last layer maps onto `target`.

    Args:
        lift: Maps the input channels to those of the first layer.
        layers: One or more integral layers.
        projection: Maps the channels of the last layer to the output channels.
    """

    def __init__(self, lift: nn.Module, layers: Sequence[IntegralLayer], projection: nn.Module) -> None:
        super().__init__()
        if not layers:
            raise ValueError("layers is empty, expected at least one IntegralLayer")
        self.lift, self.layers, self.projection = lift, nn.ModuleList(layers), projection

    def forward(self, v: Tensor, space: Space, target: Space | None = None) -> Tensor:
        *inner, last = self.layers
        z = bind_module(self.lift, space)(v)
        for layer in inner:
            z = layer(z, space)
        return apply_in_full_precision(self.projection, last(z, space, target), target or space, like=v)


class PureIntegral(nn.Module):
    """The class NO_N: N affine maps Sₜ(v) = ∫κₜv + bₜ, then one `output` integral with no bias.

    The activation acts on v₂ … v_{N−1} only, so NO₂ is affine.

    Args:
        layers: The N ≥ 2 affine maps.
        output: The last integral operator.
        activation: The activation between the affine maps.
        quadrature: The space of the inner integrals, by default that of the input. With a fixed one, the cost is
            linear in the numbers of input and output points.
    """

    def __init__(
        self, layers: Sequence[Operator], output: Operator, activation: Map, quadrature: Space | None = None
    ) -> None:
        super().__init__()
        if len(layers) < 2:
            raise ValueError(f"layers has length {len(layers)}, expected N ≥ 2 affine maps")
        self.layers = cast(list[Operator], nn.ModuleList(layers))
        self.output, self.activation, self.quadrature = output, activation, quadrature

    @classmethod
    def from_channels(
        cls,
        channels: Sequence[int],
        dim: int = 1,
        *,
        target_dim: int | None = None,
        activations: tuple[Activation, Activation, Activation] = (nn.GELU, nn.GELU, nn.GELU),
        hidden: int = 32,
        quadrature: Space | None = None,
    ) -> Self:
        """Build the kernels and biases as perceptrons.

        Args:
            channels: The channel counts q₀, …, q_N, q_out.
            dim: The number of coordinates of an input point.
            target_dim: The number of coordinates of an output point, by default `dim`.
            activations: σ₁ between the maps, σ₂ in their kernels and biases, and σ₃ in the output kernel.
            hidden: The hidden size of the perceptrons.
            quadrature: The space of the inner integrals.
        """
        state, inner, outer = activations
        layers = [
            DenseKernel(before, after, dim, hidden=hidden, activation=inner)
            + Bias(before, after, function=build_coordinate_perceptron([dim, hidden, after], inner))
            for before, after in pairwise(channels[:-1])
        ]
        output = DenseKernel(channels[-2], channels[-1], dim, target_dim=target_dim, hidden=hidden, activation=outer)
        return cls(layers, output, state(), quadrature)

    def forward(self, v: Tensor, space: Space, target: Space | None = None) -> Tensor:
        inner = self.quadrature or space
        for index, layer in enumerate(self.layers):
            v = layer.between(inner if index else space, inner)(self.activation(v) if index >= 2 else v)
        return self.output.between(inner, target or space)(v)
