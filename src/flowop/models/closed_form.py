"""Regressions between orthonormal bases, whose weights are solved for and not trained."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from flowop.models.basis import BasisModel
from flowop.spaces import Space


def compute_mixed_kernel(a: Tensor, b: Tensor, mixture_weights: Tensor) -> Tensor:
    """Return a weighted sum of a Gaussian, a Matérn 5/2, a linear and a constant kernel between rows of `a` and `b`.

    The first suits analytic maps, the second rougher ones, and the third extrapolates trends.
    """
    products = a @ b.T
    squared_distances = (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * products).clamp(min=1e-30)
    scaled_distances = (5 * squared_distances).sqrt()
    matern = (1 + scaled_distances + 5 * squared_distances / 3) * (-scaled_distances).exp()
    gaussian = (-squared_distances / 2).exp()
    weights = mixture_weights
    return weights[0] * gaussian + weights[1] * matern + weights[2] * products + weights[3]


class KernelRidge(nn.Module):
    """f(a) = m + Σᵢ k(s ⊙ a, cᵢ) wᵢ, where k is `compute_mixed_kernel`.

    Args:
        center_count: The number of centers cᵢ, which are scaled features of training samples or of synthetic ones.
        in_features: The length of a.
        out_features: The length of f(a).
    """

    centers: Tensor
    weights: Tensor
    scales: Tensor
    mixture_weights: Tensor
    mean: Tensor

    def __init__(self, center_count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.register_buffer("centers", torch.zeros(center_count, in_features))
        self.register_buffer("weights", torch.zeros(center_count, out_features))
        self.register_buffer("scales", torch.ones(in_features))
        self.register_buffer("mixture_weights", torch.ones(4))
        self.register_buffer("mean", torch.zeros(out_features))

    def forward(self, a: Tensor) -> Tensor:
        return compute_mixed_kernel(a * self.scales, self.centers, self.mixture_weights) @ self.weights + self.mean


class LowRankAffine(nn.Module):
    """f(a) = LᵀDa + b. With many channels, these factors are far smaller than their product.

    Args:
        in_features: The length of a.
        rank: The number of rows of D and L.
        out_features: The length of f(a).
    """

    directions: Tensor
    loadings: Tensor
    bias: Tensor

    def __init__(self, in_features: int, rank: int, out_features: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(rank, in_features))
        self.register_buffer("loadings", torch.zeros(rank, out_features))
        self.register_buffer("bias", torch.zeros(out_features))

    def forward(self, a: Tensor) -> Tensor:
        return a @ self.directions.T @ self.loadings + self.bias


class ClosedForm(BasisModel):
    """A `BasisModel` that computes in float64, because an accurate regression has large weights that cancel."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let `.to()` and `.float()` move the weights to another device, but not round them."""

        def move_in_float64(values: Tensor) -> Tensor:
            moved = fn(values)
            return moved if moved.dtype == torch.float64 else values.to(moved.device, torch.float64)

        return super()._apply(move_in_float64, recurse)

    def forward(self, v: Tensor, space: Space | None = None, target: Space | None = None, **settings: Any) -> Tensor:
        return super().forward(v.double(), space, target).to(v.dtype)
