"""Integral operators ∫κ(x,y)z(y)dy that evaluate their kernel on pairs of points, in blocks."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flowop.heap import trim_heap
from flowop.linear.integral import IntegralOperator, get_flat_coordinates
from flowop.linear.operator import Map
from flowop.linear.perceptron import Activation, build_coordinate_perceptron
from flowop.linear.pointwise import create_uniform_parameter
from flowop.spaces import Grid, Space

MAX_BLOCK_VALUES = 2**22
"""The number of kernel features held in memory at once. With more, the backward pass recomputes them."""
HEAP_TRIM_INTERVAL = 8
"""The number of blocks between calls of `trim_heap`."""


class PairKernel(IntegralOperator):
    """A kernel that is a user-supplied function of `coordinate_count` coordinates, or a perceptron of them.

    A perceptron's last layer is affine, so κ = Σₕ φₕ Aₕ for its hidden units φ and a constant. The sum over
    points is taken before the matrices Aₕ are applied, so κ(x,y) is never materialized.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        coordinate_count: int,
        function: Callable[..., Tensor] | None,
        hidden: int,
        activation: Activation,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.function = function
        self.feature_count = hidden + 1 if function is None else out_channels * in_channels
        if function is None:
            self.hidden = build_coordinate_perceptron([coordinate_count, hidden, hidden], activation)
            self.hidden.append(activation())
            self.weight = create_uniform_parameter(hidden + 1, in_channels, out_channels, fan_in=hidden * in_channels)

    def compute_features(self, *arguments: Tensor) -> Tensor:
        """Return the φₕ, or the entries of `function`'s matrices, along the last axis."""
        pair_shape = torch.broadcast_shapes(*(argument.shape[:-1] for argument in arguments))
        arguments = tuple(argument.expand(*pair_shape, -1) for argument in arguments)
        if self.function is not None:
            return self.function(*arguments).reshape(*pair_shape, self.feature_count)
        return nn.functional.pad(self.hidden(torch.cat(arguments, -1)), (0, 1), value=1.0)

    def compute_pair_features(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the features of targets `x` (m, dim) and sources `y` (n, dim), of shape (m, n, features)."""
        return self.compute_features(x[:, None], y[None])

    def contract(self, features: Tensor, z: Tensor) -> Tensor:
        if self.function is not None:
            return torch.einsum("xyoi,byi->bxo", features.unflatten(-1, (-1, self.in_channels)), z)
        moments = torch.einsum("xyh,byi->xbhi", features, z)
        return (moments.flatten(2) @ self.weight.flatten(0, 1)).transpose(0, 1)

    def integrate_block(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        def integrate(z: Tensor) -> Tensor:
            return self.contract(self.compute_pair_features(x, y), z)

        if torch.compiler.is_exporting():
            return integrate(z)
        return checkpoint(integrate, z, use_reentrant=False, preserve_rng_state=False)

    def get_block_size(self, source_count: int) -> int:
        return max(1, MAX_BLOCK_VALUES // (max(1, source_count) * self.feature_count))

    def build_integrator(self, source: Space, target: Space) -> Map:
        if not (source.is_per_sample or target.is_per_sample):
            return self.build_shared_integrator(source, target)
        return lambda z: torch.cat(
            [self.build_shared_integrator(source.take(i), target.take(i))(z[i, None]) for i in range(len(z))]
        )

    def build_shared_integrator(self, source: Space, target: Space) -> Map:
        x, y = (get_flat_coordinates(space).to(self.reference_tensor) for space in (target, source))
        blocks = x.split(self.get_block_size(len(y)))
        if len(blocks) == 1:
            return partial(self.contract, self.compute_pair_features(x, y))

        def integrate(z: Tensor) -> Tensor:
            results = []
            for block_number, block in enumerate(blocks, 1):
                results.append(self.integrate_block(block, y, z))
                if block_number % HEAP_TRIM_INTERVAL == 0:
                    trim_heap()
            return torch.cat(results, 1)

        return integrate


class DenseKernel(PairKernel):
    """∫κ(x,y)z(y)dy over all pairs. Time is quadratic in the number of points, and memory is linear.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        dim: The dimension of the input points y.
        target_dim: The dimension of the output points x. By default `dim`.
        function: κ, from coordinates x and y (…, dim) to (…, out_channels, in_channels). By default a perceptron.
        hidden: The width of the perceptron's two hidden layers.
        activation: A factory for the perceptron's activation.

    >>> from flowop.spaces import Points
    >>> space = Points.gauss_legendre(2, extent=2)
    >>> kernel = DenseKernel(1, 1, function=lambda x, y: y)
    >>> kernel(torch.ones(1, 2, 1), space).flatten().round(decimals=5).tolist()
    [2.0, 2.0]
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 1,
        *,
        target_dim: int | None = None,
        function: Callable[[Tensor, Tensor], Tensor] | None = None,
        hidden: int = 32,
        activation: Activation = nn.GELU,
    ) -> None:
        super().__init__(in_channels, out_channels, dim + (target_dim or dim), function, hidden, activation)


@lru_cache(maxsize=4)
def _find_neighbors(
    source: Space, target: Space, radius: float, block_size: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return a permutation of the targets, and the source indices within `radius` of each block of them.

    The result is cached, because it cannot be computed during tracing.
    """
    x, source_tree = get_flat_coordinates(target).numpy(), KDTree(get_flat_coordinates(source).numpy())
    # The leaf order of a k-d tree is spatially local, so each block of targets has few neighbors.
    order = KDTree(x).indices
    blocks = np.split(x[order], range(block_size, len(x), block_size))
    neighbor_lists = (source_tree.query_ball_point(block, radius) for block in blocks)
    return order, [np.unique(np.concatenate(neighbors)).astype(int) for neighbors in neighbor_lists]


class RadiusKernel(PairKernel):
    """∫κ(x,y)z(y)dy over |x − y| ≤ radius. The cost is proportional to the number of such pairs.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        dim: The dimension of the points.
        radius: The cutoff distance.
        function: κ, from coordinates x and y (…, dim) to (…, out_channels, in_channels). By default a perceptron.
        hidden: The width of the perceptron's two hidden layers.
        activation: A factory for the perceptron's activation.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 1,
        *,
        radius: float,
        function: Callable[[Tensor, Tensor], Tensor] | None = None,
        hidden: int = 32,
        activation: Activation = nn.GELU,
    ) -> None:
        super().__init__(in_channels, out_channels, 2 * dim, function, hidden, activation)
        if not radius > 0:
            raise ValueError(f"radius={radius}, expected a positive number")
        # Grid nodes often lie exactly at the radius; the margin includes them regardless of rounding.
        self.cutoff = radius * (1 + 1e-9)

    def compute_pair_features(self, x: Tensor, y: Tensor) -> Tensor:
        is_near = (x[:, None] - y[None]).norm(dim=-1, keepdim=True) <= self.cutoff
        features = super().compute_pair_features(x.to(self.reference_tensor), y.to(self.reference_tensor))
        return features * is_near.to(self.reference_tensor)

    def build_shared_integrator(self, source: Space, target: Space) -> Map:
        x, y = get_flat_coordinates(target), get_flat_coordinates(source)
        block_size = min(32, self.get_block_size(len(y) // 8))
        order, neighbor_indices = _find_neighbors(source, target, self.cutoff, block_size)
        blocks = x[torch.tensor(order)].split(block_size)
        gather_indices = torch.from_numpy(np.concatenate(neighbor_indices))
        inverse_order = torch.from_numpy(order.argsort())

        def integrate(z: Tensor) -> Tensor:
            neighbor_values = z[:, gather_indices].split([len(indices) for indices in neighbor_indices], 1)
            results = [
                self.integrate_block(block, y[torch.from_numpy(indices)], values)
                for block, indices, values in zip(blocks, neighbor_indices, neighbor_values, strict=True)
            ]
            return torch.cat(results, 1)[:, inverse_order]

        return integrate


class Convolution(PairKernel):
    """∫W(x − y)z(y)dy over a bounded domain. It is not periodic: W is defined on all differences.

    On a uniform grid, the cost is that of a zero-padded FFT.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        dim: The dimension of the points.
        function: W, from offsets (…, dim) to (…, out_channels, in_channels). By default a perceptron.
        hidden: The width of the perceptron's two hidden layers.
        activation: A factory for the perceptron's activation.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 1,
        *,
        function: Callable[[Tensor], Tensor] | None = None,
        hidden: int = 32,
        activation: Activation = nn.GELU,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, function, hidden, activation)

    def compute_pair_features(self, x: Tensor, y: Tensor) -> Tensor:
        return self.compute_features(x[:, None] - y[None])

    def build_shared_integrator(self, source: Space, target: Space) -> Map:
        if not isinstance(source, Grid) or not source.uniform or target != source:
            return super().build_shared_integrator(source, target)
        sizes = [2 * size for size in source.shape]
        axes = tuple(range(1, source.dim + 1))
        offsets = [
            # The offset −size never pairs two nodes; clamping avoids evaluating W there.
            (torch.arange(2 * axis.size) - axis.size).roll(axis.size).clamp(min=1 - axis.size).double()
            * (axis.extent / axis.cell_count)
            for axis in source.axes
        ]
        offset_grid = torch.stack(torch.meshgrid(*offsets, indexing="ij"), -1)
        features = self.compute_features(offset_grid.to(self.reference_tensor))
        spectrum = torch.fft.rfftn(features[None].to(self.reference_tensor), dim=axes)[0]
        if self.function is None:
            matrices = torch.tensordot(spectrum, self.weight.to(spectrum), 1)
        else:
            matrices = spectrum.unflatten(-1, (-1, self.in_channels)).mT

        def integrate(z: Tensor) -> Tensor:
            modes = torch.fft.rfftn(z.unflatten(1, source.shape), s=sizes, dim=axes)
            padded = torch.fft.irfftn((modes.movedim(0, -2) @ matrices).movedim(-2, 0), s=sizes, dim=axes)
            return padded[(slice(None), *map(slice, source.shape))].flatten(1, -2)

        return integrate
