"""The base class of integral operators, and those whose cost is linear in the number of points."""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from flowop.linear.operator import Map, Operator
from flowop.linear.perceptron import build_coordinate_perceptron
from flowop.linear.pointwise import create_uniform_parameter
from flowop.spaces import Space


def get_flat_coordinates(space: Space) -> Tensor:
    return space.coordinates().reshape(-1, space.dim)


def evaluate_at_points(function: Callable[[Tensor], Tensor], space: Space, like: Tensor) -> Tensor:
    """Evaluate a function of position, with shape (clouds, points, values). Shared points count as one cloud."""
    values = function(get_flat_coordinates(space).to(like))
    return values.unflatten(0, (-1, math.prod(space.shape)))


class IntegralOperator(Operator):
    """An operator defined by functions of position, so it can map onto other points or another domain."""

    reference_tensor: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        # Tracks `.to()`, so that coordinates get the module's dtype and device even if it has no parameters.
        self.register_buffer("reference_tensor", torch.empty(0), persistent=False)

    @abstractmethod
    def build_integrator(self, source: Space, target: Space) -> Map:
        """Return the map from quadrature-weighted values (batch, points, channels) to the flattened targets."""

    def between(self, source: Space, target: Space) -> Map:
        weights = source.weights().reshape(-1, math.prod(source.shape), 1).to(self.reference_tensor)
        integrate = self.build_integrator(source, target)

        def apply(z: Tensor) -> Tensor:
            source.check_shape(z)
            target.check_batch_size(z.shape[0])
            return integrate(source.mask_padding(z).flatten(1, -2) * weights).unflatten(1, target.shape)

        return apply

    def bind(self, space: Space | None) -> Map:
        space = self.require_space(space, Space)  # type: ignore[type-abstract]
        return self.between(space, space)

    def forward(self, z: Tensor, space: Space | None = None, target: Space | None = None) -> Tensor:
        return (self.bind(space) if space is None or target is None else self.between(space, target))(z)


class Bias(IntegralOperator):
    """A position-dependent bias b(x), with W = 0, to be added to another operator.

    Args:
        in_channels: The channel count of the input, whose values are ignored.
        out_channels: The channel count of the output.
        dim: The dimension of the output points.
        function: Maps coordinates (points, dim) to values (points, out_channels). By default a perceptron.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 1,
        *,
        function: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.function = build_coordinate_perceptron([dim, 32, out_channels]) if function is None else function

    def build_integrator(self, source: Space, target: Space) -> Map:
        values = evaluate_at_points(self.function, target, self.reference_tensor)
        return lambda z: values.expand(z.shape[0], -1, self.out_channels)


class LowRankKernel(IntegralOperator):
    """∫κ(x,y)z(y)dy with κ(x,y) = Σᵣ φᵣ(x) ψᵣ(y) Aᵣ, for perceptrons φ and ψ and matrices Aᵣ.

    The cost is linear in the number of points.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        dim: The dimension of the input points y.
        target_dim: The dimension of the output points x. By default `dim`.
        rank: The number of terms.
        hidden: The width of the two hidden layers of φ and ψ.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 1,
        *,
        target_dim: int | None = None,
        rank: int = 32,
        hidden: int = 64,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.source_functions = build_coordinate_perceptron([dim, hidden, hidden, rank])
        self.target_functions = build_coordinate_perceptron([target_dim or dim, hidden, hidden, rank])
        self.weight: nn.Parameter = create_uniform_parameter(rank, in_channels, out_channels, fan_in=in_channels)

    def build_integrator(self, source: Space, target: Space) -> Map:
        source_basis = evaluate_at_points(self.source_functions, source, self.reference_tensor).mT
        target_basis = evaluate_at_points(self.target_functions, target, self.reference_tensor)

        def integrate(z: Tensor) -> Tensor:
            moments = torch.bmm(source_basis.expand(z.shape[0], -1, -1), z)
            coefficients = torch.bmm(moments.transpose(0, 1), self.weight).transpose(0, 1)
            return torch.bmm(target_basis.expand(z.shape[0], -1, -1), coefficients)

        return integrate
